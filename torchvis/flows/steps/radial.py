"""Radial Gaussianization, for spherically symmetric distributions such as balls and shells."""

from typing import Self

import torch
from torch import Tensor

from .base import Step, map_row_chunks
from .marginal import fit_marginal
from .spline import compute_knots, evaluate_spline, invert_spline

# The chi distribution is tabulated at these normal scores: quarter steps out to p = 1e-9.
MAX_SCORE, SCORE_COUNT = 6, 49
# The splines act on one value per row, with about this many intermediate results.
VALUES_PER_ROW = 16
# Keeps the logarithm finite at the origin, also in float32.
MIN_SQUARED_RADIUS = 1e-30


class Radial(Step):
    """Keeps each sample's direction, and gives its norm the chi distribution of a Gaussian's."""

    knots: Tensor
    gaussian_knots: Tensor

    def __init__(self) -> None:
        super().__init__("knots", "gaussian_knots")

    def fit(self, x: Tensor) -> Self:
        """Fits the distribution of the norms of whitened samples ``x``, ``(N, d)``."""
        from scipy.special import gammaincinv

        self.knots = fit_marginal(_compute_log_radius(x).T).knots
        scores = torch.linspace(-MAX_SCORE, MAX_SCORE, SCORE_COUNT, dtype=torch.float64)[None]
        squares = 2 * gammaincinv(x.shape[1] / 2, torch.special.ndtr(scores).numpy())
        log_radii = torch.from_numpy(squares).log() / 2
        self.gaussian_knots = compute_knots(log_radii, scores).to(x.device)
        return self

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return map_row_chunks(self._transform_chunk, x, VALUES_PER_ROW)

    def _inverse(self, z: Tensor) -> Tensor:
        return map_row_chunks(self._invert_chunk, z, VALUES_PER_ROW)

    def _transform_chunk(self, x: Tensor) -> tuple[Tensor, Tensor]:
        old, target = _compute_log_radius(x), self.gaussian_knots.to(x)
        score, slope = evaluate_spline(self.knots.to(x), old)
        new = invert_spline(target, score)
        log_det = x.shape[1] * (new - old) + (slope / evaluate_spline(target, new)[1]).log()
        return x * (new - old).exp().T, log_det[0]

    def _invert_chunk(self, z: Tensor) -> Tensor:
        new = _compute_log_radius(z)
        old = invert_spline(self.knots.to(z), evaluate_spline(self.gaussian_knots.to(z), new)[0])
        return z * (old - new).exp().T


def _compute_log_radius(x: Tensor) -> Tensor:
    return (x.square().sum(1)[None] + MIN_SQUARED_RADIUS).log() / 2
