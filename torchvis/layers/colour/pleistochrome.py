"""Equalisation of each colour channel."""

from typing import Self

from torch import Tensor

from ..base import ColourLayer, sum_per_sample
from ..channels import stack_channels
from ..state import Fitted
from .equalisation import (
    Metric,
    compute_knots,
    integrate_density,
    interpolate_tables,
    separate_ties,
    validate_metric,
)
from .fitting import prepare_colours


class Pleistochrome(Fitted, ColourLayer):
    r"""Matches each channel's response curve to its density :math:`p` (Malo 2022, section 2).

    .. math:: y = \int_{-\infty}^x p^\gamma \Big/ \int_{-\infty}^\infty p^\gamma

    The fitted colours span [0, 1], and beyond them the curves are extrapolated linearly. They
    follow the data's quantiles, where the paper approximates them by "exponential functions".

    Shape: ATD ``(B, 3, ...)`` in and out.

    Arguments:
        metric: ``"infomax"`` makes the responses uniform (:math:`\gamma = 1`). ``"error"`` gives
            the least squared error under output noise (1/3). ``"length"`` only rescales (0).

    >>> import torch
    >>> Pleistochrome().fit(torch.randn(100_000, 3))(torch.ones(1, 3)).round(decimals=2)
    tensor([[0.8400, 0.8400, 0.8400]])
    """

    knots: Tensor
    levels: Tensor

    def __init__(self, metric: Metric = "infomax") -> None:
        super().__init__("knots", "levels")
        self.metric = validate_metric(metric)

    def fit(self, colours: Tensor) -> Self:
        """Fits the three curves to at least 16 ``colours``, ``(B, 3, ...)``."""
        knots = compute_knots(prepare_colours(self, colours).T)
        levels = integrate_density(knots, self.metric)
        self.knots = knots.to(colours.device)
        self.levels = separate_ties(levels / levels[:, -1:]).to(colours.device)
        return self

    def _apply_curves(self, x: Tensor, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the mapped colours and the slopes."""
        self.check_fitted()
        channels = x.transpose(0, 1)
        y, slope = interpolate_tables(channels.flatten(1), source.to(x), target.to(x))
        y, slope = y.reshape_as(channels), slope.reshape_as(channels)
        return stack_channels(y.unbind(), x), slope.transpose(0, 1)

    def _forward(self, x: Tensor) -> Tensor:
        return self._apply_curves(x, self.knots, self.levels)[0]

    def _inverse(self, y: Tensor) -> Tensor:
        return self._apply_curves(y, self.levels, self.knots)[0]

    def _log_det(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[1]

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, slope = self._apply_curves(x, self.knots, self.levels)
        # The zero term propagates NaN inputs and the autograd graph to a piecewise constant.
        return y, sum_per_sample(slope.log() + 0 * x)
