"""Compressive saturation of the opponent channels."""

import torch
from torch import Tensor

from ..base import ColourLayer, sum_per_sample
from ..channels import broadcast_channels
from ..power import apply_signed_power, compute_log_slope, invert_signed_power
from ..state import Positive, Values, cache_if_frozen


class Saturation(ColourLayer):
    r"""Weber-like saturation, :math:`y = \mathrm{sign}(x)\, m\, |x / m|^\gamma` (Malo 2020, 2.1).

    Within :math:`\epsilon m` of zero, a parabola of the same value and slope replaces the power.

    Shape: ATD ``(B, 3, ...)`` in and out.

    Arguments:
        exponent: :math:`\gamma`, between 0 and 2; one, or one per channel.
        anchor: :math:`m`, the input that maps to itself; one, or one per channel.
        knee: :math:`\epsilon`, as a fraction of the anchor.
        learnable: Whether the exponent and the anchor are trained.

    >>> Saturation()(torch.tensor([[0.5, 0.02, -0.03]]))
    tensor([[ 0.3789,  0.0200, -0.0300]])
    """

    def __init__(
        self,
        exponent: Values = 0.6,
        anchor: Values = (0.25, 0.02, 0.03),
        knee: float = 1e-3,
        learnable: bool = False,
    ) -> None:
        super().__init__()
        exponents = torch.as_tensor(exponent, dtype=torch.float64).expand(3)
        self.exponent = Positive("exponent", exponents, learnable, limit=2)
        self.anchor = Positive("anchor", anchor, learnable)
        self.knee = Positive("knee", knee)

    @cache_if_frozen
    def _get_curve(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the gain, exponent and knee of each channel."""
        exponent, anchor = self.exponent(like), self.anchor(like).expand(3)
        return anchor ** (1 - exponent), exponent, self.knee(like) * anchor

    def _broadcast_curve(self, x: Tensor) -> list[Tensor]:
        return [broadcast_channels(values, x) for values in self._get_curve(x)]

    def _forward(self, x: Tensor) -> Tensor:
        gain, exponent, knee = self._broadcast_curve(x)
        return apply_signed_power(x, exponent, knee) * gain

    def _inverse(self, y: Tensor) -> Tensor:
        gain, exponent, knee = self._broadcast_curve(y)
        return invert_signed_power(y / gain, exponent, knee)

    def _log_det(self, x: Tensor) -> Tensor:
        gain, exponent, knee = self._broadcast_curve(x)
        return sum_per_sample(compute_log_slope(x, exponent, knee) + gain.log())
