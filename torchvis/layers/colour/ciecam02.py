"""The CIECAM02 colour appearance model. Its constants are those of colour-science 0.4.7."""

import math
from typing import override

import torch
from torch import Tensor

from ..._utils.devices import get_constant
from ..base import ColourLayer, sum_per_sample
from ..chain import Chain
from ..channels import stack_channels
from ..power import apply_signed_power, compute_log_slope, invert_signed_power
from ..state import Positive, Values
from .appearance import EPSILON, WHITE, Appearance, compute_power, validate_white
from .spaces import ColourMatrix

CAT02 = torch.tensor(
    [[0.7328, 0.4296, -0.1624], [-0.7036, 1.6975, 0.0061], [0.0030, 0.0136, 0.9834]],
    dtype=torch.float64,
)
HUNT_POINTER_ESTEVEZ = torch.tensor(
    [[0.38971, 0.68898, -0.07868], [-0.22981, 1.18340, 0.04641], [0, 0, 1]], dtype=torch.float64
)
TO_OPPONENTS = torch.tensor(
    [[2, 1, 1 / 20], [1, -12 / 11, 1 / 11], [1 / 9, 1 / 9, -2 / 9]], dtype=torch.float64
)
# Chroma is relative to R + G + 21 B / 20, which is A + BLACK_POOL plus these multiples of a and b.
POOL_A, POOL_B, BLACK_POOL = -11 / 23, -108 / 23, 0.305
MAX_RESPONSE, SEMISATURATION, EXPONENT = 400, 27.13, 0.42
CHROMA_EXPONENT = 0.9
# In cd/m², a millionth of the threshold of vision. Below it, dark colours approach EPSILON.
MIN_LUMINANCE = 1e-12


class ConeCompression(ColourLayer):
    """The saturating cone response, without the standard's offset of 0.1.

    Arguments:
        knee: The magnitude below which a parabola replaces the power.
    """

    def __init__(self, knee: float) -> None:
        super().__init__()
        self.knee = knee

    def _forward(self, x: Tensor) -> Tensor:
        power = apply_signed_power(x, get_constant(EXPONENT, x), self.knee)
        return (power / (power.abs() + SEMISATURATION)).mul_(MAX_RESPONSE)

    def _inverse(self, y: Tensor) -> Tensor:
        power = SEMISATURATION * y / (MAX_RESPONSE - y.abs())
        return invert_signed_power(power, get_constant(EXPONENT, y), self.knee)

    def _log_det(self, x: Tensor) -> Tensor:
        curve = x, get_constant(EXPONENT, x), self.knee
        denominator = apply_signed_power(*curve).abs() + SEMISATURATION
        slope = MAX_RESPONSE * SEMISATURATION / denominator**2
        return sum_per_sample(slope.log() + compute_log_slope(*curve))

    @override
    def in_range(self, y: Tensor) -> Tensor:
        return sum_per_sample(y.abs() >= MAX_RESPONSE) == 0


class Correlates(ColourLayer):
    """Maps the achromatic signal, a and b to lightness and the two components of chroma.

    Arguments:
        white: The achromatic signal of the white.
        background: The background's luminance, as a fraction of the white's.
    """

    def __init__(self, white: Tensor, background: Tensor) -> None:
        super().__init__()
        self.white = Positive("white", white)
        self.exponent = Positive("exponent", 0.69 * (1.48 + background.sqrt()))
        induction = 50000 / 13 * 0.725 * background**-0.2 / 4
        self.gain = Positive("gain", induction**CHROMA_EXPONENT * (1.64 - 0.29**background) ** 0.73)

    def _compute_lightness_gains(self, achromatic: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the ratio of lightness to the achromatic signal, and its factor in chroma."""
        magnitude = achromatic.abs().clamp(min=EPSILON)
        root = compute_power(magnitude / self.white(magnitude), self.exponent(magnitude) / 2)
        return 100 * root * root / magnitude, self.gain(magnitude) * root

    def _compute_gains(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the gain of A, the gain of a and b, and the pool that chroma is relative to."""
        achromatic, a, b = x.unbind(1)
        lightness, chroma = self._compute_lightness_gains(achromatic)
        norm, weighted_norm = _compute_norms(a, b)
        pool = achromatic.abs().add(a, alpha=POOL_A).add_(b, alpha=POOL_B).relu() + BLACK_POOL
        return lightness, chroma * compute_power(weighted_norm / pool, CHROMA_EXPONENT) / norm, pool

    def _forward(self, x: Tensor) -> Tensor:
        lightness, chroma, _ = self._compute_gains(x)
        return stack_channels([lightness, chroma, chroma], x) * x

    def _solve_input(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the input for ``y``, and a margin that is positive only if one exists."""
        achromatic = self.white(y) * invert_signed_power(y[:, 0] / 100, self.exponent(y), EPSILON)
        a, b = (y[:, 1:] / self._compute_lightness_gains(achromatic)[1][:, None]).unbind(1)
        norm, weighted_norm = _compute_norms(a, b)
        gain_per_pool = norm ** (1 / CHROMA_EXPONENT) / weighted_norm
        margin = 1 - gain_per_pool * (POOL_A * a + POOL_B * b)
        gain = gain_per_pool * ((achromatic.abs() + BLACK_POOL) / margin).clamp(min=BLACK_POOL)
        return stack_channels([achromatic, gain * a, gain * b], y), margin

    def _inverse(self, y: Tensor) -> Tensor:
        return self._solve_input(y)[0]

    @override
    def in_range(self, y: Tensor) -> Tensor:
        return sum_per_sample(self._solve_input(y)[1] <= 0) == 0

    def _log_det(self, x: Tensor) -> Tensor:
        lightness, chroma, pool = self._compute_gains(x)
        pool_ratio = torch.where(pool > BLACK_POOL, (x[:, 0].abs() + BLACK_POOL) / pool, 1)
        radial = CHROMA_EXPONENT * pool_ratio
        return sum_per_sample((self.exponent(x) * lightness * radial).log() + 2 * chroma.log())


def _compute_norms(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the norm of (a, b), and its product with the eccentricity cos(h + 2) + 3.8."""
    norm = (a * a).addcmul(b, b).add_(EPSILON**2).sqrt()
    return norm, (3.8 * norm).add_(a, alpha=math.cos(2)).sub_(b, alpha=math.sin(2))


class CIECAM02(Appearance):
    r"""CIECAM02 for an average surround (Moroney 2002, as used in Malo 2022, section 4).

    Its stages are ``cones``, the adapted and compressed responses less their offset of 0.1, and
    ``opponents``, which gives lightness :math:`J` and chroma :math:`C` at the hue :math:`h`.

    For some imaginary colours the standard divides by 0, or gives a negative chroma. There the
    divisor is kept at or above that of black, and chroma positive, so that they too invert.

    Shape: XYZ ``(B, 3, ...)`` in, with white at Y = 100; :math:`(J, C \cos h, C \sin h)` out.

    Arguments:
        white: The XYZ of the white, with Y at 100.
        luminance: :math:`L_A`, that of the adapting field, in cd/m²; at least 1e-12.
        background: :math:`Y_b`, on the scale of the white.

    >>> CIECAM02((95.05, 100, 108.88), 31.83, 20)(torch.tensor([[57.06, 43.06, 31.96]])).round()
    tensor([[66., 46., 16.]])
    """

    def __init__(
        self, white: Values = WHITE, luminance: float = 20.0, background: float = 20.0
    ) -> None:
        xyz, field = validate_white(white, absolute=True), Positive("luminance", luminance).start
        if field < MIN_LUMINANCE:
            raise ValueError(f"got luminance = {field:g}, expected at least {MIN_LUMINANCE} cd/m²")
        degree = 1 - (-(field + 42) / 92).exp() / 3.6
        k = (5 * field + 1) ** -4
        level = k * field + 0.1 * (1 - k) ** 2 * (5 * field) ** (1 / 3)  # F_L
        gains = degree * xyz[1] / (CAT02 @ xyz) + 1 - degree
        adaptation = HUNT_POINTER_ESTEVEZ @ CAT02.inverse() @ (gains[:, None] * CAT02)
        # The compression's inputs scale with F_L, so a fixed knee would cover them in dim light.
        compression = ConeCompression(knee=EPSILON * min(float(level), 1))
        cones = Chain(ColourMatrix(level / 100 * adaptation), compression)
        fraction = Positive("background", background, limit=float(xyz[1])).start / xyz[1]
        correlates = Correlates(TO_OPPONENTS[0] @ cones(xyz), fraction)
        opponents = Chain(ColourMatrix(TO_OPPONENTS), correlates)
        super().__init__(cones, opponents)
