"""Regularised canonical correlation analysis. Against labels it is discriminant analysis."""

from typing import NamedTuple

import torch
from torch import Tensor

from .folds import Fold
from .inputs import WhitenedInputs, multiply_matrices

# Ridge terms for standardised columns. They are tried in order until the held-out score falls.
RIDGES = (0.0, 0.003, 0.03, 0.15, 0.6, 2.5, 10.0)
# Up to this width, and with this many rows per dimension, no ridge is needed.
UNREGULARISED_WIDTH, UNREGULARISED_ROWS_PER_DIMENSION = 16, 100
# Keeps the Cholesky factorisation defined when a direction varies only in held-out rows.
MIN_RIDGE = 1e-5
# A component must gain this many nats on the held-out rows in total: two standard errors.
MIN_COMPONENT_GAIN = 2.0
# Correlations are clipped to this, the limit of float32.
MAX_CORRELATION = 1 - 1e-6
# A correlation is corrected for its fitting error only if it is four standard errors above 0.
MIN_CHI_SQUARE = 16
# A component is a harmonic if a quadratic in the previous ones explains this fraction of its
# variance. The test uses this many rows, and up to this many previous components.
MIN_HARMONIC_FRACTION, HARMONIC_ROWS, MAX_HARMONIC_INPUTS = 0.4, 3000, 33


class Projection(NamedTuple):
    """The canonical components that are significant on held-out rows.

    Attributes:
        x: The components of the first variable for all rows, ``(N, k)``, standardised.
        y: Those of the second.
        correlations: Their correlations ``(k,)`` on the held-out rows.
        ridge: The ridge term.
        score: The held-out information in nats, if the components were Gaussian.
    """

    x: Tensor
    y: Tensor
    correlations: Tensor
    ridge: float
    score: float


def fit_projection(
    x: WhitenedInputs, y: WhitenedInputs, fold: Fold, max_components: int, ridge: float | None
) -> Projection:
    """Fits the canonical components to the training rows.

    Arguments:
        x: The first variable.
        y: The second variable.
        fold: The training and the held-out rows.
        max_components: The most components to keep. At least one is kept.
        ridge: The ridge term, or ``None`` to select it on the held-out rows.
    """
    x_held_out, y_held_out = x.white[fold.held_out], y.white[fold.held_out]
    cross = multiply_matrices(x.white[fold.training].T, y.white[fold.training]) / len(fold.training)
    covariances = [_compute_training_covariance(v, fold) for v in (x, y)]
    width = max(len(covariance) for covariance in covariances if covariance is not None)
    is_small = width <= min(UNREGULARISED_WIDTH, len(x.white) / UNREGULARISED_ROWS_PER_DIMENSION)
    best, best_weights = None, (cross, cross)
    for candidate in [ridge] if ridge is not None else RIDGES[: 1 if is_small else None]:
        roots = [
            None
            if covariance is None
            else _factorise_covariance(covariance, candidate / v.variances)
            for covariance, v in zip(covariances, (x, y))
        ]
        weights = _solve_canonical_weights(cross, roots, max_components)
        u, v = multiply_matrices(x_held_out, weights[0]), multiply_matrices(y_held_out, weights[1])
        correlations = torch.cosine_similarity(u - u.mean(0), v - v.mean(0), 0)
        correlations = correlations.clamp(0, MAX_CORRELATION)
        gains = -(-correlations.square()).log1p() / 2 - MIN_COMPONENT_GAIN / len(u)
        score, last = gains.cumsum(0).max(0)
        if best is not None and score < best.score - MIN_COMPONENT_GAIN**2 / len(u):
            break
        if best is None or score > best.score:
            best = Projection(u, v, correlations[: last + 1], candidate, float(score))
            best_weights = weights[0][:, : last + 1], weights[1][:, : last + 1]
    assert best is not None
    u, v = (multiply_matrices(v.white, w) for v, w in zip((x, y), best_weights))
    tiny = torch.finfo(u.dtype).tiny
    return best._replace(x=u / u.std(0).clamp(min=tiny), y=v / v.std(0).clamp(min=tiny))


def estimate_fitting_loss(projection: Projection, fold: Fold) -> Tensor:
    """Returns the nats ``(k,)`` that each component loses on held-out rows to its fitting error.

    The squared correlations of the training and the held-out rows have opposite biases of about
    equal size, so their midpoint is that of the population. A weak component gets no correction.
    """
    u, v = projection.x[fold.training], projection.y[fold.training]
    in_sample = torch.cosine_similarity(u - u.mean(0), v - v.mean(0), 0).square()
    held_out = projection.correlations.square()
    midpoint = ((in_sample + held_out) / 2).clamp(max=MAX_CORRELATION)
    losses = ((-held_out).log1p() - (-midpoint).log1p()) / 2
    return losses * (held_out > in_sample / 2) * (held_out * len(fold.held_out) > MIN_CHI_SQUARE)


def count_nonharmonic_components(u: Tensor) -> int:
    """Returns how many components ``(N, k)`` precede one that is quadratic in those before it."""
    u = u[:HARMONIC_ROWS].double()
    u = u - u.mean(0)
    for k in range(1, min(u.shape[1], MAX_HARMONIC_INPUTS)):
        first, second = torch.triu_indices(k, k, device=u.device)
        design = torch.cat([torch.ones_like(u[:, :1]), u[:, first] * u[:, second]], 1)
        if design.shape[1] > len(u) / 2:
            break
        gram = multiply_matrices(design.T, design) + torch.eye(design.shape[1]).to(u)
        residual = u[:, k] - design @ torch.linalg.solve(gram, u[:, k] @ design)
        variance = residual.square().sum() / (len(u) - design.shape[1])
        if variance < (1 - MIN_HARMONIC_FRACTION) * u[:, k].var():
            return k
    return u.shape[1]


def _compute_training_covariance(x: WhitenedInputs, fold: Fold) -> Tensor | None:
    """Subtracts the held-out rows from the identity. Class indicators need no whitening."""
    if x.variances.isinf().all():
        return None
    held_out = x.white[fold.held_out]
    covariance = -multiply_matrices(held_out.T, held_out)
    covariance.diagonal().add_(len(x.white))
    return covariance / len(fold.training)


def _factorise_covariance(covariance: Tensor, ridges: Tensor) -> Tensor:
    return torch.linalg.cholesky(covariance.double() + (ridges + MIN_RIDGE).diag()).float()


def _solve_canonical_weights(
    cross: Tensor, roots: list[Tensor | None], count: int
) -> tuple[Tensor, Tensor]:
    """Returns the leading singular vectors of the whitened cross-covariance, unwhitened."""

    def divide_by_root(root: Tensor | None, b: Tensor, is_transposed: bool = False) -> Tensor:
        if root is None:
            return b
        return torch.linalg.solve_triangular(
            root.T if is_transposed else root, b, upper=is_transposed
        )

    matrix = divide_by_root(roots[1], divide_by_root(roots[0], cross).T).T
    is_wide = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if is_wide else matrix
    right = torch.linalg.eigh(multiply_matrices(tall.T, tall)).eigenvectors[:, -count:].flip(1)
    left, right = (right, tall @ right) if is_wide else (tall @ right, right)
    return divide_by_root(roots[0], left, True), divide_by_root(roots[1], right, True)
