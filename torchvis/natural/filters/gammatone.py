"""The gammatone filter bank, a linear model of the cochlea."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.checks import as_float
from ...layers.state import FullPrecisionModule
from .fft_size import find_fft_size

# Glasberg and Moore's equivalent rectangular bandwidth, with SciPy's constants, in Hz:
# ERB(f) = MIN_ERB * (1 + f / ERB_CORNER).
MIN_ERB = 24.7
ERB_CORNER = MIN_ERB * 9.26449
# Gives a fourth-order gammatone a bandwidth of one ERB.
BANDWIDTH_FACTOR = 1.019
# The signal length per FFT block, in filter lengths; the overlap then adds an eighth to the cost.
BLOCK_FILTER_LENGTHS = 8
# After this many time constants the envelope is below 1e-6 of its peak.
DECAY_TIME_CONSTANTS = 24


class Gammatone(FullPrecisionModule):
    r"""Causal gammatone filters, evenly spaced in ERB number, each with unit gain at its centre.

    .. math:: g(t) \propto t^3 e^{-2 \pi \, 1.019 \, \mathrm{ERB}(f_c) \, t} \cos(2 \pi f_c t)

    Shape: ``(..., T)`` in, ``(..., channels, T)`` out, in ``float32`` at least.

    Arguments:
        channels: The number of filters.
        low: The lowest centre frequency, in Hz.
        high: The highest centre frequency, in Hz; below ``rate / 2``.
        rate: The sample rate, in Hz.

    Attributes:
        frequencies: The centre frequencies in Hz, ``(channels,)``.
        taps: The impulse responses, ``(channels, length)``.

    >>> bank = Gammatone()
    >>> tone = torch.sin(2 * torch.pi * bank.frequencies[10] * torch.arange(4000) / bank.rate)
    >>> bank(tone.float())[9:12, 2000:].amax(1).round(decimals=2)
    tensor([0.0800, 1.0000, 0.1200])
    """

    frequencies: Tensor
    taps: Tensor

    def __init__(
        self, channels: int = 16, low: float = 205, high: float = 4768, rate: int = 22050
    ) -> None:
        super().__init__()
        if not (channels >= 1 and 0 < low <= high < rate / 2):
            raise ValueError(
                f"got channels={channels}, low={low} and high={high}, expected channels >= 1 and "
                f"0 < low <= high < {rate / 2:g} Hz, half the rate"
            )
        self.rate = rate
        start, stop = math.log(ERB_CORNER + low), math.log(ERB_CORNER + high)
        centres = torch.linspace(start, stop, channels, dtype=torch.float64).exp() - ERB_CORNER
        decay = 2 * math.pi * BANDWIDTH_FACTOR * MIN_ERB * (1 + centres[:, None] / ERB_CORNER)
        t = (
            torch.arange(math.ceil(DECAY_TIME_CONSTANTS * rate / decay[0]), dtype=torch.float64)
            / rate
        )
        phase = 2 * math.pi * centres[:, None] * t
        # Clamping the exponent avoids subnormal numbers in the tails, which are slow.
        taps = t**3 * (-decay * t).clamp(min=-2 * DECAY_TIME_CONSTANTS).exp() * phase.cos()
        gains = (taps * (1j * phase).exp()).sum(1, keepdim=True).abs()
        self.register_buffer("frequencies", centres, persistent=False)
        self.register_buffer("taps", taps / gains, persistent=False)

    def forward(self, sounds: Tensor) -> Tensor:
        """Filters ``sounds`` of shape ``(..., T)`` with every channel."""
        x = as_float(sounds)
        if x.ndim == 0:
            raise ValueError("got a scalar, expected sounds (..., T)")
        if not x.numel():
            return x.unsqueeze(-2).expand(*x.shape[:-1], len(self.taps), -1)
        # Overlap-save, in blocks of a few filter lengths: time is linear in the sound's length.
        length, overlap = x.shape[-1], min(self.taps.shape[1], x.shape[-1]) - 1
        fft_size = find_fft_size(overlap + min(length, BLOCK_FILTER_LENGTHS * self.taps.shape[1]))
        hop_length = fft_size - overlap
        blocks = F.pad(x, (overlap, -length % hop_length)).unfold(-1, fft_size, hop_length)
        filters = torch.fft.rfft(self.taps[:, : overlap + 1].to(x), fft_size)
        outputs = [
            torch.fft.irfft(spectrum.unsqueeze(-2) * filters, fft_size)[..., overlap:]
            for spectrum in torch.fft.rfft(blocks).unbind(-2)
        ]
        outputs[-1] = outputs[-1][..., : length - hop_length * (len(outputs) - 1)]
        return torch.cat(outputs, -1)
