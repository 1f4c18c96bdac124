"""More distributions with known information: curved, clustered, bounded, heavy-tailed, warped."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special, stats
from tasks import (
    LN2,
    MONTE_CARLO,
    Mixture,
    Rng,
    Task,
    build_pair_covariance,
    draw_covariance,
    draw_student,
    log2det,
    make_banana,
    make_divergence,
    make_elliptical,
    make_mixture_channel,
    make_mixture_divergence,
    make_mixture_total_correlation,
    make_student_pair,
    warp_samples,
)

NORMAL = stats.norm.entropy() / LN2


def rotate_samples(fixed: Rng, x: np.ndarray) -> np.ndarray:
    return x @ stats.ortho_group.rvs(x.shape[1], random_state=fixed) if x.shape[1] > 1 else x


def make_sources(fixed: Rng, rng: Rng, n: int, d: int, law: stats.rv_continuous) -> Task:
    x = law.rvs((n, d), random_state=rng)
    return Task("entropy", (rotate_samples(fixed, x),), d * float(law.entropy()) / LN2)


def make_roll(fixed: Rng, rng: Rng, n: int, d: int, thickness: float) -> Task:
    """A spiral of one and a half turns, drawn out along further uniform columns."""
    angle = rng.uniform(1.5 * np.pi, 4.5 * np.pi, n)
    radius = angle + thickness * rng.standard_normal(n)
    x = np.c_[radius * np.cos(angle), radius * np.sin(angle), 10 * rng.random((n, d - 2))]
    stretch = np.log2(np.linspace(1.5 * np.pi, 4.5 * np.pi, 10_001)).mean()
    truth = np.log2(3 * np.pi * thickness) + NORMAL + stretch + (d - 2) * np.log2(10)
    return Task("entropy", (rotate_samples(fixed, x),), truth)


def make_shell(fixed: Rng, rng: Rng, n: int, d: int, inner: float) -> Task:
    """Uniform between two spheres."""
    z = rng.standard_normal((n, d))
    radius = rng.uniform(inner**d, 1, (n, 1)) ** (1 / d)
    ball = (d / 2 * np.log(np.pi) - special.gammaln(d / 2 + 1)) / LN2
    x = 2 * radius * z / np.linalg.norm(z, axis=1, keepdims=True)
    return Task("entropy", (x,), ball + d + np.log2(1 - inner**d))


def make_waves(fixed: Rng, rng: Rng, n: int, d: int) -> Task:
    """Each column is a sine of the one before it, plus noise."""
    x = rng.standard_normal((n, d))
    for j in range(1, d):
        x[:, j] = np.sin(2.5 * x[:, j - 1]) + 0.4 * x[:, j]
    return Task("entropy", (x,), d * NORMAL + (d - 1) * np.log2(0.4))


def make_funnel(fixed: Rng, rng: Rng, n: int, d: int) -> Task:
    x = rng.standard_normal((n, d))
    x[:, 1:] *= np.exp(x[:, :1])
    return Task("entropy", (x,), d * NORMAL)


def make_dirichlet(fixed: Rng, rng: Rng, n: int, d: int, alpha: float) -> Task:
    marginals = d * stats.beta(alpha, d * alpha).entropy()
    truth = (marginals - stats.dirichlet(np.full(d + 1, alpha)).entropy()) / LN2
    return Task("total_correlation", (rng.dirichlet(np.full(d + 1, alpha), n)[:, :d],), truth)


def make_copula(fixed: Rng, rng: Rng, n: int, d: int, df: float) -> Task:
    task = make_elliptical(fixed, rng, n, "total_correlation", d, df)
    x = task.samples[0] / np.median(np.abs(task.samples[0]), 0)
    x[:, 0::3], x[:, 1::3], x[:, 2::3] = (
        np.exp(x[:, 0::3] / 4),
        x[:, 1::3] ** 3,
        np.arctan(x[:, 2::3]),
    )
    return Task(task.quantity, (x,), task.truth)


def draw_mixture(fixed: Rng, d: int, k: int, spread: float) -> Mixture:
    shapes = np.array([draw_covariance(fixed, d) + 0.02 * np.eye(d) for _ in range(k)])
    return Mixture(fixed.dirichlet(np.full(k, 5)), spread * fixed.standard_normal((k, d)), shapes)


def make_clustered(
    fixed: Rng, rng: Rng, n: int, quantity: str, d: int, k: int, spread: float
) -> Task:
    p = draw_mixture(fixed, d, k, spread)
    if quantity == "total_correlation":
        return make_mixture_total_correlation(fixed, rng, n, p)
    if quantity == "kl_divergence":
        return make_mixture_divergence(fixed, rng, n, p, draw_mixture(fixed, d, k, spread))
    if quantity == "channel":
        return make_mixture_channel(fixed, rng, n, p, 0.1)
    if quantity == "entropy":
        return Task(quantity, (p.sample(rng, n),), p.entropy(fixed))
    x, halves = p.sample(fixed, MONTE_CARLO), (slice(0, d // 2), slice(d // 2, d))
    log_marginals = sum(
        Mixture(p.weights, p.means[:, h], p.covariances[:, h, h]).log2_density(x[:, h])
        for h in halves
    )
    x, truth = p.sample(rng, n), (p.log2_density(x) - log_marginals).mean()
    return Task("mutual_information", tuple(x[:, h] for h in halves), truth)


def make_transformed_pair(
    fixed: Rng, rng: Rng, n: int, d: int, rho: float, transform: Callable
) -> Task:
    z = draw_student(rng, build_pair_covariance(d, rho), np.inf, n)
    pair = tuple(transform(fixed, half) for half in (z[:, :d], z[:, d:]))
    return Task("mutual_information", pair, -d / 2 * np.log2(1 - rho**2))


def swirl_samples(fixed: Rng, x: np.ndarray) -> np.ndarray:
    z = (x[:, 0] + 1j * x[:, 1]) * np.exp(0.4j * (x**2).sum(1))
    return np.c_[z.real, z.imag, x[:, 2:]]


def shear_samples(fixed: Rng, x: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[:, 1::2] += 0.7 * x[:, 0::2] ** 2
    return rotate_samples(fixed, x)


def make_noisy_function(
    fixed: Rng, rng: Rng, n: int, d: int, function: Callable, noise: float
) -> Task:
    """Columns of y are a function of one rotated column of x each, plus Gaussian noise."""
    mass, edges = np.histogram(
        function(fixed.standard_normal(4_000_000)) + noise * fixed.standard_normal(4_000_000), 4000
    )
    entropy = stats.entropy(mass, base=2) + np.log2(edges[1] - edges[0])
    x = rng.standard_normal((n, d))
    y = function(x) + noise * rng.standard_normal((n, d))
    return Task(
        "mutual_information", (rotate_samples(fixed, x), y), d * (entropy - NORMAL - np.log2(noise))
    )


def make_sparse_pair(fixed: Rng, rng: Rng, n: int, d: int) -> Task:
    """Two of many columns are related."""
    z = draw_student(rng, build_pair_covariance(2, 0.8), np.inf, n)
    x, y = (np.c_[half, rng.standard_t(5, (n, d - 2))] for half in (z[:, :2], z[:, 2:]))
    return Task("mutual_information", (x, y), -np.log2(1 - 0.8**2))


def make_independent_curves(fixed: Rng, rng: Rng, n: int) -> Task:
    pair = (make_banana(fixed, rng, n, 4).samples[0], draw_mixture(fixed, 5, 6, 1).sample(rng, n))
    return Task("mutual_information", pair, 0.0)


def make_product_divergence(
    fixed: Rng, rng: Rng, n: int, d: int, p: stats.rv_continuous, q: stats.rv_continuous
) -> Task:
    x = p.rvs(1_000_000, random_state=fixed)
    z = rotate_samples(fixed, np.vstack([law.rvs((n, d), random_state=rng) for law in (p, q)]))
    return Task("kl_divergence", (z[:n], z[n:]), d * (p.logpdf(x) - q.logpdf(x)).mean() / LN2)


def make_lognormal(fixed: Rng, rng: Rng, n: int, d: int) -> Task:
    cov = 0.5 * np.eye(d) + 0.5
    x = rotate_samples(fixed, np.exp(0.6 * draw_student(rng, cov, np.inf, n)))
    return Task("entropy", (x,), d * (NORMAL + np.log2(0.6)) + log2det(cov) / 2)


T, H, MI, KL = "total_correlation", "entropy", "mutual_information", "kl_divergence"
FURTHER: dict[str, Callable[[Rng, Rng, int], Task]] = {
    "h spiral 2": partial(make_roll, d=2, thickness=0.1),
    "h roll 3": partial(make_roll, d=3, thickness=0.2),
    "h banana 20": partial(make_banana, d=20),
    "h waves 8": partial(make_waves, d=8),
    "h funnel 10": partial(make_funnel, d=10),
    "h shell 3": partial(make_shell, d=3, inner=0.9),
    "h ball 10": partial(make_shell, d=10, inner=0.0),
    "h arcsine 1": partial(make_sources, d=1, law=stats.beta(0.5, 0.5)),
    "h exponential 20": partial(make_sources, d=20, law=stats.expon()),
    "h cauchy 5": partial(make_sources, d=5, law=stats.cauchy()),
    "h lognormal 8": partial(make_lognormal, d=8),
    "h clusters 2": partial(make_clustered, quantity=H, d=2, k=20, spread=20),
    "h clusters 50": partial(make_clustered, quantity=H, d=50, k=5, spread=0.5),
    "T clusters 10": partial(make_clustered, quantity=T, d=10, k=12, spread=2),
    "T dirichlet 6": partial(make_dirichlet, d=6, alpha=1.0),
    "T cauchy 4": partial(make_elliptical, quantity=T, d=4, df=1),
    "T student copula 15": partial(make_copula, d=15, df=6),
    "I clusters 4": partial(make_clustered, quantity=MI, d=8, k=8, spread=1),
    "I clustered channel 6": partial(make_clustered, quantity="channel", d=6, k=8, spread=1),
    "I cauchy 2": partial(make_student_pair, d=2, df=1, rho=0.3),
    "I swirl 3": partial(make_transformed_pair, d=3, rho=0.8, transform=swirl_samples),
    "I shear 4": partial(make_transformed_pair, d=4, rho=0.9, transform=shear_samples),
    "I warped 25": partial(make_transformed_pair, d=25, rho=0.6, transform=warp_samples),
    "I sine 1": partial(make_noisy_function, d=1, function=lambda x: np.sin(4 * x), noise=0.1),
    "I square 6": partial(make_noisy_function, d=6, function=np.square, noise=0.3),
    "I sparse 25": partial(make_sparse_pair, d=25),
    "I independent curves": make_independent_curves,
    "KL clusters 5": partial(make_clustered, quantity=KL, d=5, k=4, spread=1),
    "KL bounded 4": partial(make_product_divergence, d=4, p=stats.beta(3, 3), q=stats.uniform()),
    "KL tails 8": partial(make_product_divergence, d=8, p=stats.laplace(0.5), q=stats.t(2)),
    "KL warped 20": partial(make_divergence, d=20, shift=0.3, rho=0.2, is_warped=True),
    "KL far 5": partial(make_divergence, d=5, shift=2.0, rho=0.3, is_warped=False),
}


def make_helix(fixed: Rng, rng: Rng, n: int, d: int, noise: float) -> Task:
    """A uniform column, and noisy sines of it at rising frequencies."""
    t = rng.uniform(0, 2 * np.pi, (n, 1))
    k = np.arange(d - 1)
    x = np.c_[t, np.sin(t * (1 + k // 2) + k * np.pi / 2) + noise * rng.standard_normal((n, d - 1))]
    return Task(
        H, (rotate_samples(fixed, x),), np.log2(2 * np.pi) + (d - 1) * (NORMAL + np.log2(noise))
    )


def make_chessboard(fixed: Rng, rng: Rng, n: int, side: int) -> Task:
    x = side * rng.random((n, 2))
    x[:, 1] = 2 * rng.integers(side // 2, size=n) + x[:, 0] // 1 % 2 + rng.random(n)
    return Task(T, (x,), 1.0)


def make_volatility(fixed: Rng, rng: Rng, n: int, d: int) -> Task:
    """Each column's spread grows with the size of the one before it."""
    x, log_scales = rng.standard_normal((max(n, MONTE_CARLO), d)), 0.0
    for j in range(1, d):
        scale = np.sqrt(0.1 + 0.9 * x[:, j - 1] ** 2)
        x[:, j], log_scales = scale * x[:, j], log_scales + np.log2(scale).mean()
    return Task(H, (x[:n],), d * NORMAL + log_scales)


def make_uniform_channel(fixed: Rng, rng: Rng, n: int, d: int, noise: float) -> Task:
    x = rng.random((n, d))
    pair = rotate_samples(fixed, x), rotate_samples(fixed, x + noise * rng.random((n, d)))
    return Task(MI, pair, d * (noise / 2 / LN2 - np.log2(noise)))


def apply_elementwise(function: Callable) -> Callable:
    return lambda fixed, x: function(x)


def add_oscillations(x: np.ndarray) -> np.ndarray:
    return x + 0.4 * np.sin(x) + 0.2 * np.sin(1.7 * x + 1) + 0.03 * np.sin(3.3 * x - 2.5)


# Written after the estimator's design was fixed.
UNSEEN: dict[str, Callable[[Rng, Rng, int], Task]] = {
    "h helix 3": partial(make_helix, d=3, noise=0.05),
    "h helix 7": partial(make_helix, d=7, noise=0.1),
    "h volatility 12": partial(make_volatility, d=12),
    "h pareto 1": partial(make_sources, d=1, law=stats.pareto(0.8)),
    "h cube 50": partial(make_sources, d=50, law=stats.uniform(0, 2)),
    "h bimodal 12": partial(make_sources, d=12, law=stats.dweibull(3)),
    "T chessboard 2": partial(make_chessboard, side=6),
    "T clusters 30": partial(make_clustered, quantity=T, d=30, k=20, spread=0.7),
    "T dirichlet 3": partial(make_dirichlet, d=3, alpha=0.6),
    "I uniform channel 5": partial(make_uniform_channel, d=5, noise=0.3),
    "I wiggly 5": partial(
        make_transformed_pair, d=5, rho=0.7, transform=apply_elementwise(add_oscillations)
    ),
    "I cubed 15": partial(
        make_transformed_pair, d=15, rho=0.5, transform=apply_elementwise(lambda x: x**3)
    ),
    "I student 20": partial(make_student_pair, d=20, df=3, rho=0.2),
    "I absolute 3": partial(make_noisy_function, d=3, function=np.abs, noise=0.2),
    "KL gamma 1": partial(make_product_divergence, d=1, p=stats.gamma(4), q=stats.expon(0, 3)),
    "KL logistic 30": partial(
        make_product_divergence, d=30, p=stats.norm(0.3, 1.3), q=stats.logistic()
    ),
}
