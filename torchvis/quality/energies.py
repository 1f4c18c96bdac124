"""The parameter-free statistics of a pair: local energies in opponent bands, and pixel errors."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._utils.devices import get_constant, is_eager, is_fake_mode, needs_derivative
from ..layers.channels import apply_channel_matrix
from .filters import NARROW, WIDE, blur_planes

# Luma, red-green and yellow-blue. The sRGB encoding approximates the cones' saturation.
OPPONENT = ((0.299, 0.587, 0.114), (1.0, -1.0, 0.0), (0.4, 0.4, -0.8))
# The mean of the channels and two colour differences: a rotation, so it preserves squared errors.
ORTHONORMAL = (
    (3**-0.5, 3**-0.5, 3**-0.5),
    (2**-0.5, -(2**-0.5), 0.0),
    (6**-0.5, 6**-0.5, -2 * 6**-0.5),
)
# From the reference and the error to the image, the reference and the error.
SIGNALS = ((1.0, 1.0), (1.0, 0.0), (0.0, 1.0))
# From the three opponent energies to those of luma and of colour.
LUMA_AND_COLOUR = ((1.0, 0.0, 0.0), (0.0, 1.0, 1.0))

_COMMON_BANDS = ("edges", "colour edges", "lightness", "colour")
BANDS = ((*_COMMON_BANDS, "grain", "detail"), _COMMON_BANDS, _COMMON_BANDS)
"""The bands of each scale."""
SPACINGS = (4, 8, 16)
"""The distance between the samples of each scale, in pixels."""
# Brings the amplitude of the top two octaves to that of the edges.
OCTAVE_GAIN = 4.0

# Without a gradient, larger images are processed in strips of about this size.
STRIP_PIXEL_COUNT = 2**20
# The radius of the coarsest filter, rounded up to its spacing, and the shortest useful strip.
STRIP_MARGIN, MIN_STRIP_HEIGHT = 48, 384
# The number of samples over which the taper fades towards the border.
TAPER_WIDTH = 4


class ScaleEnergies(NamedTuple):
    """The local energies of one scale.

    Arguments:
        values: ``(B, 3, bands, h, w)``, of the image, the reference and the error.
        weights: ``(B or 1, h, w)``, the weight of each sample in the pooling.
        is_reference_constant: Whether the reference's energies need no gradient.
    """

    values: Tensor
    weights: Tensor
    is_reference_constant: bool = False


class Strip(NamedTuple):
    """Rows of an image: ``rows`` with a margin, of which ``start`` to ``stop`` are its own."""

    rows: slice
    start: int
    stop: int | None

    def crop_margin(self, x: Tensor, spacing: int = 1) -> Tensor:
        """Removes the margin from a result whose samples are ``spacing`` pixels apart."""
        if self.rows == slice(None):
            return x
        stop = None if self.stop is None else (self.stop - self.rows.start) // spacing
        return x[..., (self.start - self.rows.start) // spacing : stop, :]


def split_strips(*images: Tensor) -> list[Strip]:
    """Returns one strip, or several where that bounds the memory of intermediate results."""
    height, width = images[0].shape[2:]
    if is_eager() and not needs_derivative(*images):
        step = max(STRIP_PIXEL_COUNT // width, MIN_STRIP_HEIGHT) // SPACINGS[-1] * SPACINGS[-1]
        if height > 2 * step:
            return [
                Strip(
                    slice(max(start - STRIP_MARGIN, 0), start + step + STRIP_MARGIN),
                    start,
                    start + step if start + step < height else None,
                )
                for start in range(0, height, step)
            ]
    return [Strip(slice(None), 0, None)]


def iterate_energies(
    image: Tensor, reference: Tensor, border_taper: Tensor
) -> Iterator[list[ScaleEnergies]]:
    """Yields the energies of every scale, for each strip from top to bottom.

    Arguments:
        image: ``(B or 1, 3, H, W)``.
        reference: ``(B or 1, 3, H, W)``.
        border_taper: A scalar: 0 weighs each sample by its area, and 1 fades towards the border.
    """
    weights = [
        torch.outer(*(_get_axis_weights(n, spacing, border_taper) for n in image.shape[2:]))[None]
        for spacing in SPACINGS
    ]
    is_constant = is_eager() and not needs_derivative(reference)
    for strip in split_strips(image, reference):
        part = reference[:, :, strip.rows]
        scales = compute_energies(part, image[:, :, strip.rows] - part)
        values = [strip.crop_margin(*scale) for scale in zip(scales, SPACINGS)]
        yield [
            ScaleEnergies(
                value, weight.narrow(1, strip.start // spacing, value.shape[3]), is_constant
            )
            for value, weight, spacing in zip(values, weights, SPACINGS)
        ]


def compute_energies(reference: Tensor, error: Tensor) -> list[Tensor]:
    """Returns ``(B, 3, bands, h, w)`` for each scale: the image, the reference and the error.

    ``edges`` are gradients, and ``lightness`` and ``colour`` local means. ``grain`` and ``detail``
    are the top two octaves of luma, which are not subsampled, so that they favour no pixel grid.
    """
    luma_matrix = (tuple(OCTAVE_GAIN * weight for weight in OPPONENT[0]),)
    luma = [_mix_channels(luma_matrix, x) for x in (reference, error)]
    planes = [_mix_channels(OPPONENT, blur_planes(x, WIDE, 2)) for x in (reference, error)]
    octaves = _compute_octave_energies(torch.cat(torch.broadcast_tensors(*luma), 1))
    level = torch.stack(torch.broadcast_tensors(*planes), 1)
    scales: list[Tensor] = []
    for _ in BANDS:
        edges = _join_colours(_compute_gradient_energy(level)).flatten(1, 2)
        parts = [level.flatten(1, 2), edges, *([] if scales else octaves)]
        subsampled = blur_planes(torch.cat(parts, 1), WIDE, 2)  # One convolution for all.
        level, edges, *finest = subsampled.split([part.shape[1] for part in parts], 1)
        level = level.unflatten(1, (2, 3))
        # Without a second blur, JPEG's edges, 8 pixels apart, would alias on the finest samples.
        edges = (edges if scales else blur_planes(edges)).unflatten(1, (3, 2))
        means = _join_colours(_square_values(_mix_channels(SIGNALS, level)))
        scales.append(torch.cat([edges, means, *(x[:, :, None] for x in finest)], 2))
    return scales


def compute_pixel_errors(image: Tensor, reference: Tensor) -> Tensor:
    """Returns ``(B, 2, 3)``: the error and its top octave, along each axis of ``ORTHONORMAL``.

    The Euclidean norm over the last dimension is the root mean square over pixels and channels.
    """
    row_norms = []
    for strip in split_strips(image, reference):
        parts = split_pixel_error(image[:, :, strip.rows] - reference[:, :, strip.rows])
        norms = [torch.linalg.vector_norm(part, dim=3, keepdim=True) for part in parts]
        row_norms.append(strip.crop_margin(torch.stack(norms, 1)))
    # Row by row, since one running sum over millions of pixels would lose precision.
    joined = torch.cat(row_norms, 3) if len(row_norms) > 1 else row_norms[0]
    return torch.linalg.vector_norm(joined, dim=(3, 4)) / (3 * math.prod(image.shape[2:])) ** 0.5


def split_pixel_error(error: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the error along the axes of ``ORTHONORMAL``, and its negated top octave."""
    rotated = _mix_channels(ORTHONORMAL, error)
    return rotated, blur_planes(rotated) - rotated


def _compute_octave_energies(luma: Tensor) -> list[Tensor]:
    energies = []
    for dilation in (1, 2):
        smooth = blur_planes(luma, dilation=dilation)
        squares = _square_values(_mix_channels(SIGNALS, luma - smooth))
        energies.append(blur_planes(squares, NARROW, 2))
        luma = smooth
    return energies


def _compute_gradient_energy(level: Tensor) -> Tensor:
    """Maps ``(B, 2, 3, h, w)`` to the squared gradient magnitudes, ``(B, 3, 3, h, w)``."""
    padded = F.pad(level.flatten(1, 2), (1, 1, 1, 1), mode="replicate").unflatten(1, (2, 3))
    rows, columns = padded[..., 1:-1, :], padded[..., 1:-1]
    horizontal = _mix_channels(SIGNALS, rows[..., 2:] - rows[..., :-2])
    vertical = _mix_channels(SIGNALS, columns[..., 2:, :] - columns[..., :-2, :])
    return _square_values(horizontal).add_(_square_values(vertical))


def _square_values(x: Tensor) -> Tensor:
    """Squares a temporary tensor, in place where no gradient needs it."""
    return x.mul_(x) if is_eager() and not needs_derivative(x) else x.square()


def _mix_channels(matrix: tuple[tuple[float, ...], ...], x: Tensor) -> Tensor:
    return apply_channel_matrix(get_constant(matrix, x), x)


def _join_colours(energy: Tensor) -> Tensor:
    return _mix_channels(LUMA_AND_COLOUR, energy.flatten(0, 1)).unflatten(0, energy.shape[:2])


def _get_axis_weights(length: int, spacing: int, border_taper: Tensor) -> Tensor:
    is_cacheable = is_eager() and not is_fake_mode()
    create = _create_cached_axis_weights if is_cacheable else _create_axis_weights
    return torch.lerp(
        *create(length, spacing, border_taper.dtype, border_taper.device), border_taper
    )


def _create_axis_weights(
    length: int, spacing: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Returns the fraction of each sample's cell that is inside the image, and the taper."""
    count = length
    for _ in range(spacing.bit_length() - 1):
        count = count // 2 + 1
    upper = torch.arange(count, dtype=dtype, device=device) + 0.5
    area = upper.clamp(max=(length - 0.5) / spacing) - (upper - 1).clamp(min=-0.5 / spacing)
    taper = (torch.minimum(upper, count - upper) / TAPER_WIDTH).clamp(max=1) ** 3
    return area.relu(), taper


# Autograd could not save an inference tensor later.
_create_cached_axis_weights = functools.lru_cache(1024)(
    torch.inference_mode(False)(_create_axis_weights)
)
