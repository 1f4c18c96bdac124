"""The LLAB colour appearance model. Its constants are those of colour-science 0.4.7."""

import math

import torch
from torch import Tensor

from ..base import ColourLayer, sum_per_sample
from ..chain import Chain
from ..channels import stack_channels
from ..power import apply_signed_power, compute_log_slope, invert_signed_power
from ..state import Coefficient, Positive, Values
from .appearance import EPSILON, WHITE, Appearance, compute_power, validate_white
from .cielab import CubeRoot
from .spaces import ColourMatrix

BRADFORD = torch.tensor(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]],
    dtype=torch.float64,
)
REFERENCE_WHITE = torch.tensor([95.05, 100.0, 108.88], dtype=torch.float64)
KNEE = 0.008856
# Enough for float64 precision in the inverse of the blue adaptation.
NEWTON_STEPS = 8
# Bounds a Newton step for imaginary colours, where the elasticity can approach 0.
MIN_ELASTICITY = 0.1


class BlueAdaptation(ColourLayer):
    r"""Raises blue, relative to luminance, to a power: :math:`B' = g B |B / Y|^{\beta - 1}`.

    Arguments:
        white: The Bradford responses to the white, ``(3,)``.
        reference: Those to the reference white.
    """

    def __init__(self, white: Tensor, reference: Tensor) -> None:
        super().__init__()
        exponent = (white[2] / reference[2]) ** 0.0834
        self.exponent = Positive("exponent", exponent)
        self.gain = Positive("gain", reference[2] / white[2] ** exponent)
        # Red and green are already adapted, so their weights in luminance undo that gain.
        inverse_gains = torch.cat([white[:2] / reference[:2], white.new_ones(1)])
        self.to_luminance = Coefficient(BRADFORD.inverse()[1] * inverse_gains)

    def _compute_luminance(self, x: Tensor, blue: Tensor) -> Tensor:
        r, g, b = self.to_luminance(x)
        return r * x[:, 0] + g * x[:, 1] + b * blue

    def _compute_gain(self, luminance: Tensor, blue: Tensor) -> Tensor:
        ratio = (blue.abs() + EPSILON) / (luminance.abs() + EPSILON)
        return self.gain(blue) * compute_power(ratio, self.exponent(blue) - 1)

    def _compute_elasticity(self, luminance: Tensor, blue: Tensor) -> Tensor:
        """Returns the derivative of ln B' by ln B."""
        fraction = (
            self.to_luminance(blue)[2] * blue * luminance.sign() / (luminance.abs() + EPSILON)
        )
        return 1 + (self.exponent(blue) - 1) * (blue.abs() / (blue.abs() + EPSILON) - fraction)

    def _forward(self, x: Tensor) -> Tensor:
        blue = x[:, 2] * self._compute_gain(self._compute_luminance(x, x[:, 2]), x[:, 2])
        return stack_channels([x[:, 0], x[:, 1], blue], x)

    def _inverse(self, y: Tensor) -> Tensor:
        log_gain = self.gain(y).log()
        for _ in range(NEWTON_STEPS):
            blue = y[:, 2] / log_gain.exp()
            luminance = self._compute_luminance(y, blue)
            error = self._compute_gain(luminance, blue).log() - log_gain
            log_gain = log_gain + error / self._compute_elasticity(luminance, blue).clamp(
                min=MIN_ELASTICITY
            )
        return stack_channels([y[:, 0], y[:, 1], y[:, 2] / log_gain.exp()], y)

    def _log_det(self, x: Tensor) -> Tensor:
        arguments = self._compute_luminance(x, x[:, 2]), x[:, 2]
        return sum_per_sample(
            (self._compute_gain(*arguments) * self._compute_elasticity(*arguments)).abs().log()
        )


class LlabOpponents(ColourLayer):
    """Maps three cube roots to lightness and to CIELAB's a and b, with compressed chroma.

    Arguments:
        luminance: That of the white, in cd/m².
        background: The background's luminance, in percent of the white's.
    """

    def __init__(self, luminance: float, background: float) -> None:
        super().__init__()
        log_luminance = math.log10(Positive("luminance", luminance).start)
        self.gain = Positive("colourfulness", 1 + 0.47 * log_luminance - 0.057 * log_luminance**2)
        contrast = Positive("background", background, limit=100).start / 100
        self.exponent = Positive("exponent", 1 + contrast.sqrt())

    def _compute_colourfulness(self, lightness: Tensor) -> Tensor:
        return 25 * self.gain(lightness) * (0.7 + lightness * (0.02 - 0.0002 * lightness))

    def _compute_opponents(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns lightness; then a, b and their norm, each a twentieth of CIELAB's."""
        a, b = 25 * (x[:, 0] - x[:, 1]), 10 * (x[:, 1] - x[:, 2])
        lightness = 116 * apply_signed_power(x[:, 1], self.exponent(x), EPSILON) - 16
        return lightness, a, b, (a * a + b * b + EPSILON**2).sqrt()

    def _forward(self, x: Tensor) -> Tensor:
        lightness, a, b, chroma = self._compute_opponents(x)
        gain = self._compute_colourfulness(lightness) * chroma.log1p() / chroma
        return stack_channels([lightness, gain * a, gain * b], x)

    def _inverse(self, y: Tensor) -> Tensor:
        a, b = (y[:, 1:] / self._compute_colourfulness(y[:, :1])).unbind(1)
        chroma = (a * a + b * b + EPSILON**2).sqrt()
        gain = chroma.expm1() / chroma
        root = invert_signed_power((y[:, 0] + 16) / 116, self.exponent(y), EPSILON)
        return stack_channels([root + gain * a / 25, root, root - gain * b / 10], y)

    def _log_det(self, x: Tensor) -> Tensor:
        lightness, _, _, chroma = self._compute_opponents(x)
        area = (
            self._compute_colourfulness(lightness) ** 2 * chroma.log1p() / (chroma * (1 + chroma))
        )
        slope = compute_log_slope(x[:, 1], self.exponent(x), EPSILON)
        return sum_per_sample(slope + (116 * 25 * 10 * area).log())


class LLAB(Appearance):
    r"""LLAB for an average surround (Luo, Lo and Kuo 1996, as used in Malo 2022, section 4).

    Its stages are ``cones``, the Bradford responses adapted to D65, and ``opponents``, which is
    CIELAB with lightness raised to :math:`1 + \sqrt{Y_b / 100}` and a logarithmic chroma.

    The model gives no colourfulness at a lightness of 127.5, well above white, so hue and chroma
    cannot be recovered at that one level.

    Shape: XYZ ``(B, 3, ...)`` in, with white at Y = 100; ``(L, A, B)`` out.

    Arguments:
        white: The XYZ of the white, with Y at 100.
        luminance: That of the white, in cd/m².
        background: :math:`Y_b`, in percent of the white.

    >>> LLAB((95.05, 100, 108.88), 31.83, 20)(torch.tensor([[57.06, 43.06, 31.96]])).round()
    tensor([[61., 52., 21.]])
    """

    def __init__(
        self, white: Values = WHITE, luminance: float = 100.0, background: float = 20.0
    ) -> None:
        xyz = validate_white(white, absolute=True)
        source, reference = BRADFORD @ xyz / xyz[1], BRADFORD @ REFERENCE_WHITE / 100
        gains = torch.cat([reference[:2] / source[:2], source.new_ones(1)])
        cones = Chain(ColourMatrix(gains[:, None] * BRADFORD), BlueAdaptation(source, reference))
        opponents = Chain(
            ColourMatrix(BRADFORD.inverse()),
            CubeRoot(REFERENCE_WHITE, KNEE),
            LlabOpponents(luminance, background),
        )
        super().__init__(cones, opponents)
