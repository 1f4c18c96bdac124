"""Tasks with known information beyond those of network_tasks.py: other embeddings, curved
manifolds, and pairs of single columns. The interface is that of tasks.py.
"""

from functools import partial

import numpy as np
from further_tasks import (
    make_chessboard,
    make_clustered,
    make_noisy_function,
    make_roll,
    make_sources,
    make_transformed_pair,
)
from network_tasks import (
    MUTUAL_INFORMATION,
    append_noise,
    embed_linear,
    embed_relu,
    make_labels,
    make_parity,
    make_periodic,
    make_views,
)
from scipy import linalg, special, stats
from tasks import (
    Rng,
    Task,
    build_pair_covariance,
    draw_student,
    make_banana,
    make_elliptical,
    make_student_pair,
)


def apply_layers(fixed: Rng, latent: np.ndarray, widths: list[int], activation) -> np.ndarray:
    for width in widths:
        weights = fixed.standard_normal((latent.shape[1], width)) / np.sqrt(latent.shape[1])
        latent = activation(latent @ weights + 0.3 * fixed.standard_normal(width))
    return latent


def embed_gelu(fixed: Rng, latent: np.ndarray, width: int) -> np.ndarray:
    """Three GELU layers."""
    return apply_layers(fixed, latent, [width] * 3, lambda z: 1.5 * z * special.ndtr(z))


def embed_sphere(fixed: Rng, latent: np.ndarray, width: int) -> np.ndarray:
    """A tanh layer normalised to unit length, as a contrastive encoder's output is."""
    hidden = apply_layers(fixed, latent, [width], np.tanh)
    return hidden / np.linalg.norm(hidden, axis=1, keepdims=True)


def embed_fourier(fixed: Rng, latent: np.ndarray, width: int) -> np.ndarray:
    """Random Fourier features."""
    return apply_layers(fixed, latent, [width], lambda z: np.cos(1.5 * z + 1))


def embed_sparse(fixed: Rng, latent: np.ndarray, width: int) -> np.ndarray:
    """A ReLU layer in which a sixth of the units are active."""
    return apply_layers(fixed, latent, [width], lambda z: np.maximum(z - 1, 0))


def make_shell_labels(fixed, rng, n, latent_dim, embed, width):
    """The label is the tercile of the norm of three coordinates, so all class means are equal."""
    latent = rng.standard_normal((n, latent_dim))
    labels = (3 * stats.chi2(3).cdf((latent[:, :3] ** 2).sum(1))).astype(int)
    return Task(MUTUAL_INFORMATION, (embed(fixed, latent, width), labels), np.log2(3))


def make_regression(fixed, rng, n, latent_dim, correlation, embed, width):
    """A skewed scalar target that depends on one latent coordinate."""
    latent = rng.standard_normal((n, latent_dim))
    target = correlation * latent[:, 0] + np.sqrt(1 - correlation**2) * rng.standard_normal(n)
    truth = -np.log2(1 - correlation**2) / 2
    return Task(MUTUAL_INFORMATION, (embed(fixed, latent, width), np.exp(target)), truth)


def make_class_views(fixed, rng, n, class_count, embed, width):
    """Two embeddings that share only a class, which each of them determines."""
    labels = rng.integers(class_count, size=n)
    codes = 8 * np.eye(class_count)[labels]
    latents = [(codes + rng.standard_normal(codes.shape)) / 3 for _ in range(2)]
    views = tuple(embed(fixed, latent, width) for latent in latents)
    return Task(MUTUAL_INFORMATION, views, np.log2(class_count))


def make_checkerboard(fixed, rng, n, side, nuisance_dim):
    x = rng.random((n, 2))
    labels = (side * x).astype(int).sum(1) % 2
    return Task(MUTUAL_INFORMATION, (append_noise(rng, x, nuisance_dim), labels), 1.0)


EMBEDDING_TASKS = {
    "I labels 20, gelu 256": partial(
        make_labels, class_count=20, signal_dim=6, nuisance_dim=10, separation=1.5, width=256,
        embed=embed_gelu,
    ),
    "I labels 2, sphere 128": partial(
        make_labels, class_count=2, signal_dim=3, nuisance_dim=13, separation=0.8, width=128,
        embed=embed_sphere,
    ),
    "I labels 300, sparse 384": partial(
        make_labels, class_count=300, signal_dim=16, nuisance_dim=8, separation=1.5, width=384,
        embed=embed_sparse,
    ),
    "I shells, relu 128": partial(make_shell_labels, latent_dim=8, width=128, embed=embed_relu),
    "I regression, gelu 256": partial(
        make_regression, latent_dim=12, correlation=0.9, width=256, embed=embed_gelu
    ),
    "I views, gelu 256": partial(
        make_views, shared_dim=3, private_dim=7, correlation=0.8, width=256, embed=embed_gelu
    ),
    "I views, sphere 128": partial(
        make_views, shared_dim=6, private_dim=10, correlation=0.7, width=128, embed=embed_sphere
    ),
    "I views, fourier 128": partial(
        make_views, shared_dim=2, private_dim=2, correlation=0.9, width=128, embed=embed_fourier
    ),
    "I views, sparse 24": partial(
        make_views, shared_dim=1, private_dim=1, correlation=0.8, width=24, embed=embed_relu
    ),
    "I strong views, sparse 256": partial(
        make_views, shared_dim=8, private_dim=4, correlation=0.95, width=256, embed=embed_sparse
    ),
    "I strong views, linear 160": partial(
        make_views, shared_dim=40, private_dim=120, correlation=0.9, width=160, embed=embed_linear
    ),
    "I class views, relu 256": partial(
        make_class_views, class_count=10, width=256, embed=embed_relu
    ),
    "I parity 4 of 24": partial(make_parity, order=4, nuisance_dim=20),
    "I checkerboard 6, 10 nuisance": partial(make_checkerboard, side=6, nuisance_dim=10),
    "I periodic 20, 15 nuisance": partial(make_periodic, frequency=20, nuisance_dim=15),
}  # fmt: skip


def make_swiss_roll(fixed, rng, n, has_height):
    """A uniform variable rolled into a planar spiral, against a correlated scalar."""
    u = special.ndtr(draw_student(rng, build_pair_covariance(1, 0.75), np.inf, n))
    angle = 1.5 * np.pi * (1 + 2 * u[:, 0])
    x = np.c_[angle * np.cos(angle), angle * np.sin(angle), rng.random((n, int(has_height)))]
    return Task(MUTUAL_INFORMATION, (x, u[:, 1:]), -np.log2(1 - 0.75**2) / 2)


def make_spiral(fixed, rng, n, d):
    """Gaussians with two correlated pairs, rotated by an angle that grows with the squared norm."""
    z = draw_student(rng, build_pair_covariance(2, 0.8), np.inf, n)
    pair = []
    for axis, half in enumerate((z[:, :2], z[:, 2:])):
        x = append_noise(rng, half, d - 2)
        plane = (x[:, axis] + 1j * x[:, axis + 1]) * np.exp(1j * (x**2).sum(1) / d)
        x[:, axis], x[:, axis + 1] = plane.real, plane.imag
        pair.append(x)
    return Task(MUTUAL_INFORMATION, tuple(pair), -np.log2(1 - 0.8**2))


def lengthen_tails(fixed: Rng, x: np.ndarray) -> np.ndarray:
    return np.sinh(2 * x) @ linalg.expm(0.3 * fixed.standard_normal((x.shape[1],) * 2))


MANIFOLD_TASKS = {
    "I swiss roll 2": partial(make_swiss_roll, has_height=False),
    "I swiss roll 3": partial(make_swiss_roll, has_height=True),
    "I spiral 3": partial(make_spiral, d=3),
    "I spiral 5": partial(make_spiral, d=5),
    "I spiral 25": partial(make_spiral, d=25),
    "I long tails 3": partial(make_transformed_pair, d=3, rho=0.7, transform=lengthen_tails),
    "I student 3, df 1": partial(make_student_pair, d=3, df=1, rho=0.0),
}

PLANAR_TASKS = {
    "T gaussian 2": partial(make_elliptical, quantity="total_correlation", d=2, df=np.inf),
    "T student 2": partial(make_elliptical, quantity="total_correlation", d=2, df=3),
    "T chessboard 4 x 4": partial(make_chessboard, side=4),
    "T clusters 2": partial(make_clustered, quantity="total_correlation", d=2, k=5, spread=2),
    "h banana 2": partial(make_banana, d=2),
    "h exponential 2": partial(make_sources, d=2, law=stats.expon()),
    "h roll 2": partial(make_roll, d=2, thickness=0.3),
    "I student 1": partial(make_student_pair, d=1, df=2, rho=0.6),
    "I square 1": partial(make_noisy_function, d=1, function=np.square, noise=0.2),
    "I cosine 1": partial(make_noisy_function, d=1, function=lambda x: np.cos(3 * x), noise=0.2),
    "I periodic 1": partial(make_periodic, frequency=3, nuisance_dim=0),
}
