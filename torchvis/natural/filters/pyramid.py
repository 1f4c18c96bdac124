"""The steerable pyramid, in the Fourier domain."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._utils.checks import as_float
from ..._utils.devices import is_eager

Shape = tuple[int, ...]
# Pixels per inverse FFT on a CPU; larger chunks exceed the cache.
CHUNK_PIXELS = 2**18
# 16 scales reduce 65,536 pixels to one; 16 orientations is also the limit of pyrtools.
MAX_SCALES = MAX_ORIENTATIONS = 16
# Keeps the logarithm and the direction of the zero frequency finite.
MIN_FREQUENCY = 1e-12


class Subbands(NamedTuple):
    """The coefficients of a :class:`SteerablePyramid`.

    >>> highpass, bands, lowpass = SteerablePyramid(scales=1)(torch.rand(8, 8))
    >>> highpass.shape, bands[0].shape, lowpass.shape
    (torch.Size([8, 8]), torch.Size([4, 8, 8]), torch.Size([4, 4]))
    """

    highpass: Tensor
    """The high-pass residual, ``(..., H, W)``."""
    bands: list[Tensor]
    """The oriented bands from fine to coarse, each ``(..., orientations, h, w)``."""
    lowpass: Tensor
    """The low-pass residual, ``(..., h, w)``."""


class SteerablePyramid(nn.Module):
    r"""Decomposes images by scale and orientation, with exact reconstruction.

    With :math:`\rho` in cycles per pixel, band :math:`k` of :math:`K` at scale :math:`s` is

    .. math:: (-i)^{K-1} \alpha \cos^{K-1}(\theta - \pi k / K) \,
        \cos\left(\frac{\pi}{2} \log_2 \frac{\rho}{2^{-s-2}}\right)

    within an octave of its peak at :math:`2^{-s-2}`. Band 0 is tuned to vertical gratings, and
    boundaries are periodic. At even sizes the coefficients equal those of pyrtools'
    ``SteerablePyramidFreq``; at odd sizes pyrtools shifts its frequencies by half a bin, and does
    not reconstruct exactly.

    Shape: any ``(..., H, W)`` in, :class:`Subbands` out, in ``float32`` at least.

    Arguments:
        scales: The number of octave scales, from 0 to 16.
        orientations: :math:`K`, from 1 to 16.
        downsample: Whether scale :math:`s` keeps every :math:`2^s`-th sample, times :math:`4^s`.
            Without it, the subbands hold exactly the image's energy.

    >>> pyramid, x = SteerablePyramid(scales=2), torch.rand(1, 3, 32, 32)
    >>> [tuple(band.shape) for band in pyramid(x).bands]
    [(1, 3, 4, 32, 32), (1, 3, 4, 16, 16)]
    >>> torch.allclose(pyramid.inverse(pyramid(x)), x, atol=1e-5)
    True
    """

    def __init__(self, scales: int = 4, orientations: int = 4, downsample: bool = True) -> None:
        super().__init__()
        if not (0 <= scales <= MAX_SCALES and 1 <= orientations <= MAX_ORIENTATIONS):
            raise ValueError(
                f"got scales={scales} and orientations={orientations}, expected 0 to {MAX_SCALES} "
                f"scales and 1 to {MAX_ORIENTATIONS} orientations"
            )
        self.scales, self.orientations, self.downsample = scales, orientations, downsample

    def forward(self, x: Tensor) -> Subbands:
        """Decomposes the images ``x`` of shape ``(..., H, W)``."""
        highpass, *bands, lowpass = self._compute_levels(x, range(-1, self.scales + 1))
        return Subbands(highpass.squeeze(-3), bands, lowpass.squeeze(-3))

    def bands(self, x: Tensor, scales: Sequence[int]) -> list[Tensor]:
        """Computes the oriented bands of selected scales only.

        Arguments:
            x: Images, ``(..., H, W)``.
            scales: Scale indices in ascending order; 0 is the finest.

        Returns:
            One tensor ``(..., orientations, h, w)`` per scale.
        """
        if not scales or list(scales) != [s for s in range(self.scales) if s in scales]:
            raise ValueError(
                f"got scales={scales}, expected ascending indices from 0 to {self.scales - 1}"
            )
        return list(self._compute_levels(x, scales))

    def inverse(self, subbands: Subbands) -> Tensor:
        """Reconstructs the images ``(..., H, W)`` from ``subbands``."""
        highpass, bands, lowpass = subbands
        coefficients = [
            as_float(b) for b in (highpass.unsqueeze(-3), *bands, lowpass.unsqueeze(-3))
        ]
        plan = self._get_plan(coefficients[0], range(-1, self.scales + 1))
        shapes = [tuple(band.shape[-3:]) for band in coefficients]
        if shapes != (expected := [(len(level.filters), *level.shape) for level in plan]):
            raise ValueError(f"got subbands of shapes {shapes}, expected {expected}")
        gains = [math.prod(level.shape) / math.prod(plan[0].shape) for level in plan]
        return _apply_adjoint_filters(coefficients, plan, gains, plan[0].shape)

    def _compute_levels(self, x: Tensor, levels: Sequence[int]) -> tuple[Tensor, ...]:
        x = as_float(x)
        if x.ndim < 2 or 0 in x.shape[-2:]:
            raise ValueError(f"got shape {tuple(x.shape)}, expected images (..., H, W)")
        decompose = _Analysis.apply if x.requires_grad and is_eager() else _apply_filters
        return decompose(x, self._get_plan(x, levels))

    def _get_plan(self, x: Tensor, levels: Sequence[int]) -> tuple["_Level", ...]:
        band_counts = tuple(
            (level, self.orientations if 0 <= level < self.scales else 0) for level in levels
        )
        # The compiler warns about lru_cache, and traces the construction of the filters anyway.
        build_plan = _build_plan if torch.compiler.is_compiling() else _build_cached_plan
        return build_plan(x.shape[-2:], band_counts, self.downsample, x.dtype, x.device)


@dataclass(frozen=True)
class _Level:
    shape: Shape
    filters: Tensor
    """Half spectra, divided by the pixel count so that the FFTs need no scaling pass."""
    sign: int
    """``conj(filters) / filters``: 1 for real filters and -1 for imaginary ones."""


@torch.inference_mode(False)  # Cached inference tensors could not be used in training.
def _build_plan(
    image_shape: Shape,
    band_counts: tuple[tuple[int, int], ...],
    downsample: bool,
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[_Level, ...]:
    """Builds the filters for images of ``image_shape``.

    ``band_counts`` pairs each level with its number of oriented bands, which is 0 for a residual.
    Level -1 is the high-pass residual.
    """
    options: dict[str, Any] = {"dtype": dtype, "device": device}
    plan = []
    for level, band_count in band_counts:
        height, width = (-(-length // 2 ** (max(level, 0) * downsample)) for length in image_shape)
        frequency_y = torch.fft.fftfreq(height, image_shape[0] / height, **options)[:, None]
        frequency_x = torch.fft.rfftfreq(width, image_shape[1] / width, **options)
        radius = (frequency_y**2 + frequency_x**2).sqrt().clamp(min=MIN_FREQUENCY)
        min_octave, max_octave = (-1 if band_count or level < 0 else 0), (0 if level < 0 else 1)
        octaves = (radius.log2() + level + 2).clamp(min_octave, max_octave)
        gains = ((1 - octaves.abs()) * (math.pi / 2)).sin()[None] / (height * width)
        order = max(band_count - 1, 0)
        if order:
            angles = torch.arange(band_count, **options)[:, None, None] * (math.pi / band_count)
            alpha = 2**order / math.sqrt(band_count * math.comb(2 * order, order))
            cosines = (frequency_x * angles.cos() + frequency_y * angles.sin()) / radius
            gains = cosines**order * (alpha * gains)
        plan.append(_Level((height, width), gains * (-1j) ** order, (-1) ** order))
    return tuple(plan)


# Four entries cover the forward and inverse plans of a training and a validation size.
_build_cached_plan = lru_cache(maxsize=4)(_build_plan)


def _apply_filters(x: Tensor, plan: Sequence[_Level]) -> tuple[Tensor, ...]:
    spectrum, bands = _compute_rfft2(x.reshape(-1, 1, *x.shape[-2:])), []
    for level in plan:
        height, column_count = level.filters.shape[1:]
        if (height, column_count) != spectrum.shape[-2:]:
            spectrum = torch.cat(list(_select_low_frequencies(spectrum, height, column_count)), -2)
        band_count = len(level.filters)
        chunk_size = max(CHUNK_PIXELS // math.prod(level.shape), 1) if x.is_cpu else sys.maxsize
        if len(spectrum) * band_count <= chunk_size:
            band = _compute_irfft2(spectrum * level.filters, level.shape)
        else:
            pairs = product(
                spectrum.split(max(chunk_size // band_count, 1)), level.filters.split(chunk_size)
            )
            band = torch.cat([_compute_irfft2(s * f, level.shape).flatten(0, 1) for s, f in pairs])
        bands.append(band.view(*x.shape[:-2], band_count, *level.shape))
    return tuple(bands)


def _apply_adjoint_filters(
    bands: Sequence[Tensor], plan: Sequence[_Level], gains: Sequence[float], shape: Shape
) -> Tensor:
    """Sums the filtered ``bands``. With ``gains`` of 1, this is the adjoint of the analysis."""
    size = (*bands[0].shape[:-3], shape[0], shape[1] // 2 + 1)
    spectrum = bands[0].new_zeros(size, dtype=plan[0].filters.dtype)
    for band, level, gain in zip(bands, plan, gains, strict=True):
        spectra = _compute_rfft2(band).mul_(level.filters).sum(-3)
        blocks = (_select_low_frequencies(x, *spectra.shape[-2:]) for x in (spectrum, spectra))
        for target, source in zip(*blocks, strict=True):
            target.add_(source, alpha=gain * level.sign)
    return _compute_irfft2(spectrum, shape)


class _Analysis(torch.autograd.Function):
    """The analysis, with its adjoint as the backward pass: twice as fast as autograd's."""

    forward = staticmethod(_apply_filters)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.shape, ctx.plan = inputs[0].shape[-2:], inputs[1]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None]:
        used = [pair for pair in zip(gradients, ctx.plan, strict=True) if pair[0] is not None]
        if not used:
            return None, None
        bands, plan = zip(*used, strict=True)
        return _apply_adjoint_filters(bands, plan, [1] * len(plan), ctx.shape), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor, ...]:
        return _apply_filters(tangents[0], ctx.plan)


def _select_low_frequencies(spectrum: Tensor, height: int, column_count: int) -> Iterator[Tensor]:
    """Yields views of the two blocks of a half spectrum that a downsampled image retains."""
    for start, row_count in ((0, (height + 1) // 2), (-(height // 2), height // 2)):
        yield spectrum.narrow(-2, start, row_count).narrow(-1, 0, column_count)


def _compute_rfft2(x: Tensor) -> Tensor:
    # PyTorch's FFTs raise an error on an empty batch.
    if not x.numel():
        return x[..., : x.shape[-1] // 2 + 1].to(x.dtype.to_complex())
    return torch.fft.rfft2(x)


def _compute_irfft2(spectrum: Tensor, shape: Shape) -> Tensor:
    if not spectrum.numel():
        return spectrum.real.reshape(*spectrum.shape[:-2], *shape)
    return torch.fft.irfft2(spectrum, shape, norm="forward")
