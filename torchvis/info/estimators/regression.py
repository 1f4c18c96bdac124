"""Regressions of one set of columns on another. Each returns the residuals of all rows."""

import torch
from torch import Tensor

from ..._utils.tensors import compute_soft_clip_gain, map_chunks

# Least squares is reweighted up to this many times, while a residual norm exceeds six times the
# median, which no Gaussian one does.
REWEIGHTING_ITERATIONS, OUTLIER_RATIO = 3, 6
# Ridge terms relative to the Gram matrix, a little above float64 and float32 rounding.
LINEAR_RIDGE, LINK_RIDGE = 1e-13, 1e-6
# Keeps divisions finite, also in float32.
MIN_DIVISOR = 1e-20
# A link is a polynomial of this degree, which fits a saturation or a few oscillations.
LINK_DEGREE = 9
# Gauss-Newton uses this many rows, and stops when the log variance falls by under the tolerance.
LINK_ROWS, LINK_ITERATIONS, LINK_TOLERANCE = 20_000, 8, 1e-3
# The basis of this many columns is in memory at once.
LINK_CHUNK_COLUMNS = 8


def compute_linear_residual(x: Tensor, y: Tensor, split: int) -> Tensor:
    """Fits least squares to the first ``split`` rows, reweighted against heavy-tailed noise."""
    features = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    weights = torch.ones_like(y[:split, :1])
    for _ in range(REWEIGHTING_ITERATIONS):
        coefficients = _solve_least_squares(features[:split] * weights, y[:split] * weights)
        residual = y - features @ coefficients
        scale = residual[:split].abs().mean(0).clamp(min=MIN_DIVISOR)
        norms = (residual[:split] / scale).norm(dim=1, keepdim=True)
        if norms.max() < OUTLIER_RATIO * norms.median():
            break
        weights = (2 * norms.median() / norms).nan_to_num(1).clamp(max=1)
    return residual


def compute_link_residual(x: Tensor, y: Tensor, split: int) -> Tensor:
    """Fits each column of ``y`` as a smooth function of one projection of whitened ``x``.

    The projections start from least squares, and take Gauss-Newton steps.
    """
    all_inputs, all_targets = x.float().T.contiguous(), y.float().T.contiguous()
    row_count = min(split, LINK_ROWS)
    inputs, targets = all_inputs[:, :row_count], all_targets[:, :row_count]
    inverse_gram = (inputs @ inputs.T).inverse()
    best = directions = targets @ inputs.T @ inverse_gram
    cost = torch.full_like(targets[:, 0], torch.inf)
    for _ in range(LINK_ITERATIONS):
        directions = directions / directions.norm(dim=1, keepdim=True).clamp(min=MIN_DIVISOR)
        residual, slopes = _fit_links(directions @ inputs, targets, row_count)
        new_cost = residual.square().mean(1).log()
        best = directions.where((new_cost < cost)[:, None], best)
        if (cost - new_cost).clamp(min=0).mean() < LINK_TOLERANCE:
            break
        cost = torch.minimum(cost, new_cost)
        step = (residual * slopes) @ inputs.T @ inverse_gram
        curvature = slopes.square().mean(1, keepdim=True).clamp(min=MIN_DIVISOR)
        directions = directions + step / curvature
    residuals = map_chunks(
        lambda t, y: _fit_links(t, y, split)[0],
        best @ all_inputs,
        all_targets,
        size=LINK_CHUNK_COLUMNS,
    )
    return residuals.T.to(y)


def _solve_least_squares(features: Tensor, targets: Tensor) -> Tensor:
    gram = features.T @ features
    ridge = LINEAR_RIDGE * gram.diagonal() + MIN_DIVISOR
    return torch.linalg.solve(gram + ridge.diag(), features.T @ targets)


def _fit_links(t: Tensor, targets: Tensor, row_count: int) -> tuple[Tensor, Tensor]:
    """Returns residuals and slopes of polynomials in soft-clipped ``t``, on the first rows."""
    gain = compute_soft_clip_gain(t)
    bounded = t * gain / 2
    # Chebyshev polynomials stay well conditioned in single precision.
    basis = t.new_empty(len(t), LINK_DEGREE + 1, t.shape[1])
    basis[:, 0], basis[:, 1] = 1, bounded
    for k in range(2, LINK_DEGREE + 1):
        torch.addcmul(-basis[:, k - 2], bounded, basis[:, k - 1], value=2, out=basis[:, k])
    training = basis[..., :row_count]
    gram = (training @ training.mT).double()
    gram += LINK_RIDGE * gram[:, :1, :1] * torch.eye(LINK_DEGREE + 1).to(gram)
    weights = torch.linalg.solve(gram, (training @ targets[:, :row_count, None]).double()).float()
    j = torch.arange(LINK_DEGREE + 1, device=t.device)
    derivative = (2 * j * ((j > j[:, None]) & ((j - j[:, None]) % 2 == 1))).float()
    derivative[0] /= 2
    values, slopes = (torch.cat([weights, derivative @ weights], 2).mT @ basis).unbind(1)
    return targets - values, slopes * gain**3 / 2
