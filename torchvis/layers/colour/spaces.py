"""Linear colour spaces: cone responses and opponent channels."""

import math
from typing import Literal

import torch
from torch import Tensor

from ..._utils.checks import ImageRange, ValueRange
from ..base import ColourLayer, sum_over_positions, sum_per_sample
from ..channels import apply_channel_matrix
from ..state import Invertible, Values, cache_if_frozen

Space = Literal["srgb", "xyz", "lms"]

# IEC 61966-2-1, as tabulated by colour-science.
RGB_TO_XYZ = torch.tensor(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]],
    dtype=torch.float64,
)
SRGB_KNEE, SRGB_SLOPE, SRGB_OFFSET, SRGB_EXPONENT = 0.04045, 12.92, 0.055, 2.4
# Least squares from the CIE 1931 observer to the Stockman-Sharpe 2 degree cones, 400-700 nm.
XYZ_TO_LMS = torch.tensor(
    [[0.2683, 0.8466, -0.0349], [-0.3859, 1.1649, 0.1029], [0.0212, -0.0245, 0.5341]],
    dtype=torch.float64,
)
# Jameson and Hurvich, as coded in Jorgvt/PerceptualTests.
XYZ_TO_ATD = torch.tensor([[0, 1, 0], [1, -1, 0], [0, 0.4, -0.4]], dtype=torch.float64)
D65 = (XYZ_TO_LMS @ RGB_TO_XYZ).sum(1)
"""The cone responses to sRGB's white."""


def _split_srgb(encoded: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logarithm of the base of sRGB's power, and 1 where that branch applies."""
    # A float mask and relu are several times faster than torch.where on a CPU.
    excess = (encoded - SRGB_KNEE).relu()
    log_base = (excess + (SRGB_KNEE + SRGB_OFFSET)).div_(1 + SRGB_OFFSET).log()
    return log_base, excess.detach().sign()


def decode_srgb(encoded: Tensor) -> Tensor:
    """Converts sRGB of any shape to linear light. Both branches extend beyond [0, 1]."""
    log_base, mask = _split_srgb(encoded)
    return torch.lerp(encoded / SRGB_SLOPE, log_base.mul_(SRGB_EXPONENT).exp_(), mask)


def encode_srgb(linear: Tensor) -> Tensor:
    """Converts linear light to sRGB; the inverse of :func:`decode_srgb`."""
    knee = SRGB_KNEE / SRGB_SLOPE
    power = (1 + SRGB_OFFSET) * linear.clamp(min=knee) ** (1 / SRGB_EXPONENT) - SRGB_OFFSET
    return torch.lerp(SRGB_SLOPE * linear, power, (linear.detach() - knee).relu_().sign())


class ColourMatrix(ColourLayer):
    """Multiplies every colour by an invertible matrix.

    Arguments:
        matrix: ``(3, 3)``.
        learnable: Whether the matrix is trained.
    """

    def __init__(self, matrix: Values, learnable: bool = False) -> None:
        super().__init__()
        self.matrix = Invertible(matrix, learnable)

    @cache_if_frozen
    def _get_inverse_matrix(self, like: Tensor) -> Tensor:
        return torch.linalg.inv_ex(self.matrix(like)).inverse

    @cache_if_frozen
    def _get_matrix_log_det(self, like: Tensor) -> Tensor:
        return self.matrix(like).slogdet().logabsdet

    def _forward(self, x: Tensor) -> Tensor:
        return apply_channel_matrix(self.matrix(x), x)

    def _inverse(self, y: Tensor) -> Tensor:
        return apply_channel_matrix(self._get_inverse_matrix(y), y)

    def _log_det(self, x: Tensor) -> Tensor:
        return sum_over_positions(self._get_matrix_log_det(x), x)


class LMS(ColourMatrix):
    """Stockman-Sharpe cone responses (Malo 2020, section 2.1), for a white of luminance 1.

    Shape: ``(B, 3, ...)`` in and out.

    Arguments:
        source: The colour space of the input: ``"srgb"``, ``"xyz"`` with white at Y = 1, or
            ``"lms"``.
        learnable: Whether the matrix is trained.
        value_range: ``(black, white)`` of float sRGB inputs, or ``"imagenet"``. By default it is
            [0, 1], and inputs that appear to be in another range are rejected.

    >>> LMS()(torch.ones(1, 3))
    tensor([[1.0636, 0.9102, 0.5773]])
    """

    def __init__(
        self, source: Space = "srgb", learnable: bool = False, value_range: ValueRange = None
    ) -> None:
        matrices = {"srgb": XYZ_TO_LMS @ RGB_TO_XYZ, "xyz": XYZ_TO_LMS, "lms": torch.eye(3)}
        if source not in matrices:
            raise ValueError(f"got source {source!r}, expected one of {', '.join(matrices)}")
        if source != "srgb" and value_range is not None:
            raise ValueError(f"got value_range with source {source!r}, expected it only for 'srgb'")
        super().__init__(matrices[source], learnable)
        self.encoded = source == "srgb"
        self.image_range = ImageRange(value_range)

    def _converts_uint8(self) -> bool:
        return self.encoded

    def _validate_input(self, x: Tensor, backwards: bool) -> Tensor:
        if self.encoded and not backwards:
            return self.image_range.to_unit(x)
        return super()._validate_input(x, backwards)

    def _forward(self, x: Tensor) -> Tensor:
        return super()._forward(decode_srgb(x) if self.encoded else x)

    def _inverse(self, y: Tensor) -> Tensor:
        linear = super()._inverse(y)
        return self.image_range.from_unit(encode_srgb(linear)) if self.encoded else linear

    def _log_det(self, x: Tensor) -> Tensor:
        if not self.encoded:
            return super()._log_det(x)
        # The logarithm of the power's slope, relative to that of the linear branch.
        log_base, mask = _split_srgb(x)
        log_factor = math.log(SRGB_EXPONENT * SRGB_SLOPE / (1 + SRGB_OFFSET))
        log_ratio = (log_base * (SRGB_EXPONENT - 1) + log_factor) * mask
        linear_log_det = -math.log(SRGB_SLOPE**3 * math.prod(self.image_range.span))
        constant = self._get_matrix_log_det(x) + linear_log_det
        return sum_over_positions(constant, x) + sum_per_sample(log_ratio)


class ATD(ColourMatrix):
    """Jameson-Hurvich achromatic, red-green and yellow-blue channels (Malo 2020, section 2.1).

    Shape: ``(B, 3, ...)`` in and out.

    Arguments:
        adapted: Whether the input is relative to a white, as the output of :class:`VonKries` is.
            Greys then have no T and no D. Otherwise it is plain cone responses.
        learnable: Whether the matrix is trained.

    >>> ATD()(torch.tensor([[0.2726, 0.0994, 0.0240]]))  # sRGB's red
    tensor([[0.2141, 0.2096, 0.0789]])
    """

    def __init__(self, adapted: bool = True, learnable: bool = False) -> None:
        matrix = XYZ_TO_ATD @ XYZ_TO_LMS.inverse()
        # T and D vanish at the equal-energy white, so adapted whites are mapped to it.
        super().__init__(matrix * XYZ_TO_LMS.sum(1) if adapted else matrix, learnable)
