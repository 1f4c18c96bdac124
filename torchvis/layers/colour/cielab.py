"""The CIELAB colour space."""

import numpy as np
import torch
from torch import Tensor

from ..base import ColourLayer, sum_per_sample
from ..channels import broadcast_channels
from ..state import Positive, Values
from .appearance import WHITE, Appearance, is_eager_cpu_no_grad, validate_white
from .spaces import ColourMatrix

TO_LAB = torch.tensor([[0, 116, 0], [500, -500, 0], [0, 200, -200]], dtype=torch.float64)


def _compute_cube_root(x: Tensor) -> Tensor:
    # PyTorch has no cube root, and NumPy's is seven times faster than a power.
    return torch.from_numpy(np.cbrt(x.numpy())) if is_eager_cpu_no_grad(x) else x ** (1 / 3)


class CubeRoot(ColourLayer):
    """The cube root of each ratio to white, with a linear segment from 4/29 at 0 to the knee.

    Arguments:
        white: The XYZ of the white.
        knee: The ratio at which the cube root begins.
    """

    def __init__(self, white: Values, knee: float = (6 / 29) ** 3) -> None:
        super().__init__()
        self.white = Positive("white", white)
        self.knee, self.slope = knee, (knee ** (1 / 3) - 4 / 29) / knee

    def _forward(self, x: Tensor) -> Tensor:
        ratio = x * broadcast_channels(1 / self.white(x), x)
        clamped = ratio.clamp(min=self.knee)
        return _compute_cube_root(clamped).add_(ratio - clamped, alpha=self.slope)

    def _inverse(self, y: Tensor) -> Tensor:
        ratio = torch.where(y > self.knee ** (1 / 3), y**3, (y - 4 / 29) / self.slope)
        return ratio * broadcast_channels(self.white(y), y)

    def _log_det(self, x: Tensor) -> Tensor:
        white = broadcast_channels(self.white(x), x)
        root = (x / white).clamp(min=self.knee) ** (-2 / 3) / 3
        return sum_per_sample((root.where(x / white > self.knee, self.slope) / white).log())


class LabOpponents(ColourMatrix):
    """Lightness and the differences between the three cube roots."""

    def __init__(self) -> None:
        super().__init__(TO_LAB)

    def _forward(self, x: Tensor) -> Tensor:
        y = super()._forward(x)
        y[:, 0].sub_(16)
        return y

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(y) + 16 / 116


class CIELAB(Appearance):
    r"""CIE 1976 L*a*b*, with :math:`f` the cube root of the ratio to white (Malo 2022, section 4).

    .. math:: L = 116 f_Y - 16, \quad a = 500 (f_X - f_Y), \quad b = 200 (f_Y - f_Z)

    Its stages are ``cones``, which gives the three :math:`f`, and ``opponents``.

    Shape: XYZ ``(B, 3, ...)`` in, with white at Y = 100; ``(L, a, b)`` out.

    Arguments:
        white: The XYZ of the white, on the scale of the input.

    >>> CIELAB(white=(95.05, 100, 108.88))(torch.tensor([[57.06, 43.06, 31.96]]))
    tensor([[71.5957, 44.2227, 18.1093]])
    """

    def __init__(self, white: Values = WHITE) -> None:
        super().__init__(CubeRoot(validate_white(white)), LabOpponents())
