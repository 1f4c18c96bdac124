"""Independent component analysis."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.tensors import compute_soft_clip_gain
from ..steps.base import sort_columns
from ..steps.linear import Linear, fit_whitening

# Rows. The matrix has d² entries, so a thousand rows per dimension determine it. Narrow samples
# are cheap, and get more.
ROWS_PER_DIMENSION, MIN_VALUES, MIN_ROWS = 1000, 100_000, 20_000

# FastICA only initialises the Newton iterations, so a coarse solution is enough.
INITIAL_ITERATIONS, INITIAL_TOLERANCE = 25, 1e-3

# Newton iterations, the step sizes of their line search, and the least gain as a fraction of
# d² / N, which is twice what fitting noise gains.
MAX_NEWTON_ITERATIONS, STEP_SIZES, MIN_GAIN_FRACTION = 25, (1, 0.4, 0.1), 0.25
# The floor on the determinant of a 2 x 2 Hessian block, which is 0 for two Gaussian sources.
MIN_DETERMINANT = 0.05

# Score functions are ridge-regularised polynomials of this many terms, and decay beyond
# SCORE_DECAY_SCALE standard deviations as those of heavy-tailed densities do.
SCORE_TERMS, SCORE_RIDGE, SCORE_DECAY_SCALE = 9, 1e-6, 10
# Sources are clipped to this many standard deviations for their mean.
MEAN_CLIP_LIMIT = 8
# (E sqrt|z|)² of a standard Gaussian.
GAUSSIAN_ROOT_MOMENT = 0.676
# Keep divisions finite in float32, and logarithms in float64.
MIN_SCALE, MIN_SPACING = 1e-20, 1e-300


def fast_ica(white: Tensor, iterations: int = 200, tolerance: float = 1e-4) -> Tensor:
    """Returns the rotation ``R`` for which ``white @ R`` has the least Gaussian columns.

    This is symmetric FastICA with the tanh contrast, started from the identity.

    Arguments:
        white: Samples ``(N, d)`` with zero mean and identity covariance.
        iterations: The largest number of fixed-point iterations.
        tolerance: Iteration stops once one minus the cosine between the old and the new value of
            every column of ``R`` is below this.

    Returns:
        An orthogonal matrix ``(d, d)``.

    >>> sources = torch.rand(5000, 2, generator=torch.Generator().manual_seed(0)) - 0.5
    >>> mixing = torch.tensor([[0.8, 0.6], [-0.6, 0.8]])
    >>> (mixing @ fast_ica(12**0.5 * sources @ mixing)).abs().round()
    tensor([[1., 0.],
            [0., 1.]])
    """
    rotation = torch.eye(white.shape[1]).to(white)
    for _ in range(iterations):
        g = (white @ rotation).tanh_()
        update = white.T @ g / len(white) - rotation * (1 - g.square_().mean(0))
        u, _, vh = torch.linalg.svd(update)
        rotation, previous = u @ vh, rotation
        if 1 - (rotation * previous).sum(0).abs().min() < tolerance:
            break
    return rotation


def fit_ica(x: Tensor) -> Linear:
    """Fits maximum-likelihood ICA with adaptive source densities, most Gaussian source first.

    FastICA initialises it. Newton steps without the orthogonality constraint then make it
    statistically efficient for skewed, bounded and heavy-tailed sources.
    """
    whitening, d = fit_whitening(x), x.shape[1]
    white = whitening(x[: max(ROWS_PER_DIMENSION * d, MIN_VALUES // d, MIN_ROWS)]).float()
    matrix = _initialise_unmixing(white[:MIN_ROWS])
    sources, cost = _evaluate_unmixing(white, matrix)
    for _ in range(MAX_NEWTON_ITERATIONS):
        direction = _compute_newton_direction(sources)
        normalised = matrix / _compute_root_scale(white @ matrix)
        for step_size in STEP_SIZES:
            candidate = normalised @ torch.linalg.matrix_exp(-step_size * direction)
            new_sources, new_cost = _evaluate_unmixing(white, candidate)
            if new_cost < cost:
                break
        else:
            break
        gain, matrix, sources, cost = cost - new_cost, candidate, new_sources, new_cost
        if gain < MIN_GAIN_FRACTION * d**2 / len(white):
            break
    matrix = matrix / (white @ matrix).std(0)
    order = estimate_spacing_entropies(white @ matrix).argsort(descending=True)
    return Linear().set_parameters(whitening.centre, whitening.matrix @ matrix[:, order].double())


def estimate_spacing_entropies(x: Tensor) -> Tensor:
    """Returns each column's entropy in nats, from the spacings of its order statistics."""
    n, columns = len(x), sort_columns(x)
    m = max(round(n ** (1 / 3)), 1)
    # Spacings span fewer ranks towards the ends, where the density changes fastest.
    tail = 2 ** torch.arange(m.bit_length()) - 1
    ranks = torch.cat([tail, torch.arange(m, n - m, m), n - 1 - tail]).clamp(0, n - 1).unique()
    counts = ranks.diff().to(x.device, torch.float64)
    widths = columns[:, ranks].double().diff().clamp(min=MIN_SPACING)
    return (widths.log() - counts.digamma()) @ counts / (n - 1) + counts.new_tensor(n + 1).digamma()


def _initialise_unmixing(white: Tensor) -> Tensor:
    """Runs FastICA with norms clipped to twice their median, since it is not robust to outliers."""
    centred = white - white.median(0).values
    radii = centred.norm(dim=1, keepdim=True)
    clipped = centred * (2 * radii.median() / radii).nan_to_num(1).clamp(max=1)
    whitening = fit_whitening(clipped)
    rotation = fast_ica(whitening(clipped), INITIAL_ITERATIONS, INITIAL_TOLERANCE)
    return whitening.matrix.float() @ rotation


def _compute_root_scale(y: Tensor) -> Tensor:
    """Returns a scale that is finite for Cauchy columns, and 1 for standard Gaussian ones."""
    return y.abs().sqrt_().mean(0).square().clamp(min=MIN_SCALE) / GAUSSIAN_ROOT_MOMENT


def _evaluate_unmixing(white: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the standardised sources, and the negative log-likelihood per sample."""
    y = white @ matrix
    sources = y / _compute_root_scale(y)
    cost = estimate_spacing_entropies(y).sum() - matrix.slogdet().logabsdet
    return sources - sources.clamp(-MEAN_CLIP_LIMIT, MEAN_CLIP_LIMIT).mean(0), cost


def _compute_newton_direction(sources: Tensor) -> Tensor:
    """Returns the relative gradient, preconditioned by a block-diagonal Hessian."""
    y = sources.T.contiguous()
    score = _fit_score_functions(y)
    gradient, curvature = y @ score.T / len(sources), y.square() @ score.square().T / len(sources)
    determinant = (curvature * curvature.T - 1).clamp(min=MIN_DETERMINANT)
    direction = ((curvature.T * gradient - gradient.T) / determinant).fill_diagonal_(0)
    return direction / torch.linalg.matrix_norm(direction, 2).clamp(min=1)


def _fit_score_functions(y: Tensor) -> Tensor:
    """Returns ``-d ln p / dy`` at sources ``(d, N)``, fitted by score matching."""
    n, gain = y.shape[1], compute_soft_clip_gain(y)
    bounded = y * gain / 2  # Within (-1, 1), so that its powers are bounded too.
    powers = y.new_empty(len(y), SCORE_TERMS, n)
    powers[:, 0] = 1
    for k in range(1, SCORE_TERMS):
        torch.mul(powers[:, k - 1], bounded, out=powers[:, k])
    slopes = (powers[:, :-1] @ (gain**3 / 2)[..., None]).double()[..., 0] / n
    slopes = F.pad(slopes * torch.arange(1, SCORE_TERMS, device=y.device), (1, 0))
    gram = (powers @ powers.mT).double() / n + SCORE_RIDGE * torch.eye(SCORE_TERMS).to(y)
    score = (torch.linalg.solve(gram, slopes).float()[:, None] @ powers)[:, 0]
    return score * (1 + y.square() / SCORE_DECAY_SCALE**2).rsqrt()
