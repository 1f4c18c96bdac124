"""Power spectra of images, and marginal statistics of their subbands."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from ..._utils.checks import ImageRange, ValueRange, as_float
from ...layers.colour.luma import compute_luma

BINS_PER_OCTAVE = 3
# Smaller images have too few frequency bins for a fit.
MIN_IMAGE_SIZE = 32
# The Hann window leaks the mean into frequencies below this many cycles per image.
MIN_CYCLES_PER_IMAGE = 3
# Pixels cropped from each border of a response, where the FFT wraps around.
MAX_MARGIN = 32
# Clamping the filter's gain avoids subnormal numbers, which are slow.
MIN_LOG2_GAIN = -60
# A generalized Gaussian's exponent is searched in [1 / MAX_EXPONENT, MAX_EXPONENT].
MAX_EXPONENT = 10
LOG_EXPONENT_TOLERANCE = 1e-3


class Spectrum(NamedTuple):
    """The result of :func:`power_spectrum`.

    >>> frequencies, power, exponent = power_spectrum(torch.rand(2, 3, 64, 64))
    >>> frequencies.shape, power.shape, exponent.shape
    (torch.Size([11]), torch.Size([2, 11]), torch.Size([2]))
    """

    frequencies: Tensor
    """In cycles per pixel, ``(F,)``."""
    power: Tensor
    """``(B, F)``; white noise gives its variance."""
    exponent: Tensor
    """The :math:`p` of :math:`1 / f^p`, ``(B,)``; NaN for a constant image."""


class GeneralizedGaussian(NamedTuple):
    r"""The density :math:`\propto e^{-|c / s|^p}`.

    >>> GeneralizedGaussian(scale=1, exponent=1).log_prob(torch.tensor(0.0)).exp()  # Laplace
    tensor(0.5000)
    """

    scale: float
    """:math:`s`, in the units of the coefficients."""
    exponent: float
    """:math:`p`: 2 for a Gaussian and 1 for a Laplace density."""

    def log_prob(self, c: Tensor) -> Tensor:
        """Returns the log-density of each coefficient in ``c``, in nats."""
        constant = math.log(2 * self.scale) + math.lgamma(1 + 1 / self.exponent)
        return -((c / self.scale).abs() ** self.exponent) - constant


def power_spectrum(
    images: Tensor, highest: float = 0.25, value_range: ValueRange = None
) -> Spectrum:
    """Averages the power of the luma over rings a third of an octave wide, and fits a power law.

    A Hann window suppresses the discontinuity between opposite borders.

    Arguments:
        images: sRGB or grey, ``(B, 3 or 1, H, W)`` or unbatched, at least 32 x 32.
        highest: The highest fitted frequency, in cycles per pixel. The default excludes the top
            octave, which optics and compression attenuate.
        value_range: The values of black and white, or ``"imagenet"``; by default [0, 1].

    >>> spectrum = power_spectrum(torch.rand(1, 256, 256))
    >>> abs(float(spectrum.exponent)) < 0.5
    True
    """
    grey = _compute_zero_mean_luma(images, value_range)
    height, width = grey.shape[1:]
    window = torch.outer(*(torch.hann_window(n).to(grey) for n in (height, width)))
    power = torch.fft.rfft2(grey * window).abs().square().flatten(1) / window.square().sum()
    radius = torch.hypot(*_make_frequency_grid(grey)).flatten()
    in_band = (radius >= MIN_CYCLES_PER_IMAGE / min(height, width)) & (radius < 0.5)
    rings = (-BINS_PER_OCTAVE * radius[in_band].log2()).long()
    # One pass sums each ring's bin count, log-frequency and power per image.
    rows = torch.cat([torch.ones_like(radius)[None], radius.log()[None], power])
    rows = rows[:, in_band].double()
    sums = rows.new_zeros(len(rows), int(rings.max()) + 1).index_add_(1, rings, rows).flip(1)
    means = (sums[1:] / sums[0])[:, sums[0] > 0].to(grey)
    frequencies, power = means[0].exp(), means[1:]
    fit_mask = frequencies <= highest
    x = means[0, fit_mask] - means[0, fit_mask].mean()
    return Spectrum(frequencies, power, -(power[:, fit_mask].log() * x).sum(1) / (x @ x))


def kurtosis(x: Tensor) -> Tensor:
    """Returns the fourth central moment divided by the squared variance, which is 3 for a Gaussian.

    Arguments:
        x: Samples along the last dimension, ``(..., N)``. The result has shape ``(...)``.

    >>> kurtosis(torch.tensor([-1.0, 0.0, 0.0, 1.0]))
    tensor(2.)
    """
    x = as_float(x)
    squares = (x - x.mean(-1, keepdim=True)).square()
    return (squares / squares.mean(-1, keepdim=True)).square().mean(-1)


def kurtosis_by_bandwidth(
    images: Tensor,
    bandwidths: Sequence[float],
    frequency: float = 0.125,
    value_range: ValueRange = None,
) -> Tensor:
    """Returns the kurtosis of vertical, odd-symmetric log-Gabor responses (after Field 1987).

    Arguments:
        images: sRGB or grey, ``(B, 3 or 1, H, W)`` or unbatched, at least 32 x 32.
        bandwidths: Full widths at half maximum, in octaves. The orientation bandwidth is
            proportional, so that the filter is circular in log-polar coordinates.
        frequency: The peak frequency of the filters, in cycles per pixel.
        value_range: The values of black and white, or ``"imagenet"``; by default [0, 1].

    Returns:
        ``(B, len(bandwidths))``.

    >>> kurtosis_by_bandwidth(torch.rand(1, 256, 256), [1, 2]).round()  # Gaussian responses
    tensor([[3., 3.]])
    """
    grey = _compute_zero_mean_luma(images, value_range)
    if not (0 < frequency < 0.5 and len(bandwidths) and min(bandwidths) > 0):
        raise ValueError(
            f"got bandwidths={bandwidths} and frequency={frequency}, expected bandwidths above 0 "
            "octaves and a frequency between 0 and 0.5 cycle per pixel"
        )
    frequency_y, frequency_x = _make_frequency_grid(grey)
    distance = (torch.hypot(frequency_y, frequency_x) / frequency).log2() ** 2
    distance = distance + (torch.atan2(frequency_y, frequency_x) / math.log(2)) ** 2
    spectrum = torch.fft.rfft2(grey) * 1j * frequency_x.sign()
    margin = min(min(grey.shape[1:]) // 4, MAX_MARGIN)
    kurtoses = []
    for bandwidth in bandwidths:
        gains = torch.exp2((-4 * distance / bandwidth**2).clamp(min=MIN_LOG2_GAIN))
        response = torch.fft.irfft2(spectrum * gains, grey.shape[1:])
        kurtoses.append(kurtosis(response[:, margin:-margin, margin:-margin].flatten(1)))
    return torch.stack(kurtoses, 1)


def fit_generalized_gaussian(coefficients: Tensor) -> GeneralizedGaussian:
    """Fits the scale, and an exponent from 0.1 to 10, by maximum likelihood.

    Arguments:
        coefficients: Samples of any shape from a density that is centred on 0.

    >>> round(fit_generalized_gaussian(torch.randn(100_000)).exponent)
    2
    """
    magnitudes = as_float(coefficients).detach().abs().flatten()
    if not (magnitudes.isfinite().all() and magnitudes.any()):
        raise ValueError(
            "got coefficients that are all 0, or NaN or inf; expected finite, non-zero values"
        )
    peak = float(magnitudes.max())
    log_magnitudes = (magnitudes / peak).log()

    def fit_scale(exponent: float) -> GeneralizedGaussian:
        moment = float((log_magnitudes * exponent).exp_().mean())
        return GeneralizedGaussian(peak * (exponent * moment) ** (1 / exponent), exponent)

    def compute_loss(log_exponent: float) -> float:
        scale, exponent = fit_scale(math.exp(log_exponent))
        return 1 / exponent + math.log(scale) + math.lgamma(1 + 1 / exponent)

    bounds = -math.log(MAX_EXPONENT), math.log(MAX_EXPONENT)
    optimum = minimize_scalar(
        compute_loss, bounds=bounds, options={"xatol": LOG_EXPONENT_TOLERANCE}
    )
    return fit_scale(math.exp(optimum.x))


def _compute_zero_mean_luma(images: Tensor, value_range: ValueRange) -> Tensor:
    grey = compute_luma(images, ImageRange(value_range))
    if min(grey.shape[1:]) < MIN_IMAGE_SIZE or not len(grey):
        raise ValueError(
            f"got shape {tuple(images.shape)}, expected images of at least "
            f"{MIN_IMAGE_SIZE} pixels per side"
        )
    # Subtracting one pixel first makes a constant image exactly 0, whatever the rounding.
    grey = grey - grey[:, :1, :1]
    return grey - grey.mean((1, 2), keepdim=True)


def _make_frequency_grid(grey: Tensor) -> tuple[Tensor, Tensor]:
    frequency_y, frequency_x = torch.fft.fftfreq(grey.shape[1]), torch.fft.rfftfreq(grey.shape[2])
    return frequency_y[:, None].to(grey), frequency_x.to(grey)
