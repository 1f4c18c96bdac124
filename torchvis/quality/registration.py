"""Registration of an image to its reference by translation, rotation and scale.

Positions are complex numbers ``x + iy`` in pixels from the image centre, so a warp is
``position -> factor * position + shift``.
"""

import cmath
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._utils.checks import ValueRange, is_satisfied
from .._utils.devices import get_constant, is_eager
from .._utils.tensors import map_chunks
from .base import PairValidator
from .filters import WIDE, blur_planes

# Smaller images have too few samples for four parameters, and count as aligned.
MIN_SIDE_LENGTH = 16
# The pyramid ends at about this size, where the candidates below are one pixel apart.
SEARCH_SIDE_LENGTH = 80
CANDIDATE_FACTORS = tuple(
    cmath.rect(1.05**scale_index, math.radians(5 * angle_index))
    for scale_index in range(-5, 6)
    for angle_index in range(-5, 6)
)
# Finer pyramid levels than this cost memory and add no useful precision.
MAX_LEVEL_PIXEL_COUNT = 2**21
SAMPLE_COUNT = 2**13
ITERATION_COUNT = 5
# Local contrast below this is not amplified, since it is mostly noise.
CONTRAST_FLOOR = 0.01
# Residuals above this fraction of the local contrast are outliers, such as a static frame.
OUTLIER_RESIDUAL = 0.5
# Keeps the normal equations regular for flat images and gratings.
DAMPING = 1e-4
# Distortions alone bias the estimate by less than this RMS displacement, in pixels of the finest
# level.
MIN_DISPLACEMENT = 0.2
# On n positions of unrelated images, the best of all warps removes less than this over sqrt(n) of
# the squared residual. That is 15% on a large image.
CHANCE_REDUCTION = 14.0
RESAMPLING_CHUNK_PIXEL_COUNT = 2**20


class Warp(NamedTuple):
    """The similarity transform, about the centre, that maps a reference onto an image.

    Arguments:
        shift_x: Pixels to the right, ``(B,)``.
        shift_y: Pixels downwards, ``(B,)``.
        rotation: Degrees anticlockwise, ``(B,)``.
        scale: The magnification, ``(B,)``.

    >>> Warp(*torch.tensor([[2.0], [0.0], [0.0], [1.0]])).is_identity()
    tensor([False])
    """

    shift_x: Tensor
    shift_y: Tensor
    rotation: Tensor
    scale: Tensor

    def is_identity(self) -> Tensor:
        """Returns ``(B,)`` booleans, true where the pair is aligned."""
        return (self.shift_x == 0) & (self.shift_y == 0) & (self.rotation == 0) & (self.scale == 1)


@torch.no_grad()
def estimate_warp(image: Tensor, reference: Tensor, value_range: ValueRange = None) -> Warp:
    """Estimates the translation, rotation and scale of an image relative to its reference.

    A correlation search covers shifts of up to a quarter of the size, rotations of 25 degrees and
    scales from 0.8 to 1.25. Robust Gauss-Newton steps on a pyramid refine its result. A warp that
    is below 0.2 pixels, or that explains little of the difference, is returned as the identity.

    Shape: two of ``(B, 3, H, W)``; four of ``(B,)`` out, with ``B = 1`` for single images.

    Arguments:
        image: The image to register.
        reference: Its reference; one reference may serve a batch.
        value_range: As for :class:`PerceptualDistance`.

    >>> reference = torch.rand(3, 48, 48)
    >>> estimate_warp(reference.roll(2, -1), reference).shift_x.round(decimals=1)
    tensor([2.])
    """
    with PairValidator(value_range).prepare_pair(image, reference) as pair:
        return register_pair(*pair)


def undo_warp(image: Tensor, reference: Tensor, warp: Warp) -> Tensor:
    """Resamples an image onto the pixel grid of its reference, differentiably.

    Shape: two of ``(B, 3, H, W)`` in [0, 1]; ``(B, 3, H, W)`` out.

    Arguments:
        image: The image to resample. Where its warp is the identity, it is returned unchanged.
        reference: Fills the pixels that the image does not cover.
        warp: The result of :func:`estimate_warp`.

    >>> reference = torch.rand(1, 3, 48, 48)
    >>> image = reference.roll(2, -1)
    >>> restored = undo_warp(image, reference, estimate_warp(image, reference))
    >>> bool((restored - reference).abs().max() < 0.05)
    True
    """
    with PairValidator().prepare_pair(image, reference) as pair:
        return resample_image(*pair, warp)


@torch.no_grad()
def register_pair(image: Tensor, reference: Tensor) -> Warp:
    """Implements :func:`estimate_warp` for validated batches."""
    size = image.shape[2:]
    grey = torch.cat(torch.broadcast_tensors(image.mean(1, True), reference.mean(1, True)), 1)
    if min(size) < MIN_SIDE_LENGTH or not len(grey):
        zeros = grey.new_zeros(len(grey))
        return Warp(zeros, zeros, zeros, zeros + 1)
    levels = _build_pyramid(grey.nan_to_num_(0, 0, 0))
    factor, shift = _search_candidates(levels[-1], size)
    for features in reversed(levels):
        level = _Level(features, size)
        for _ in range(ITERATION_COUNT):
            factor, shift = level.refine_warp(factor, shift)
    displacement = torch.hypot(shift.abs(), (factor - 1).abs() * compute_rms_radius(size))
    is_warped = displacement > MIN_DISPLACEMENT * level.pixel_size
    is_warped &= level.is_significant(factor, shift)
    factor, shift = factor[:, 0].where(is_warped[:, 0], 1), shift[:, 0].where(is_warped[:, 0], 0)
    return Warp(shift.real, shift.imag, 0 - factor.angle().rad2deg(), factor.abs())


def resample_image(image: Tensor, reference: Tensor, warp: Warp) -> Tensor:
    """Implements :func:`undo_warp` for validated batches."""
    image, reference = torch.broadcast_tensors(image, reference)
    is_identity, size = warp.is_identity(), image.shape[2:]
    if image.is_cpu and is_eager() and is_satisfied(is_identity.all()):
        return image
    shift_x, shift_y, rotation, scale = (field.to(image)[:, None, None] for field in warp)
    factor, shift = torch.polar(scale, -rotation.deg2rad()), torch.complex(shift_x, shift_y)
    rows, columns = (_get_coordinates(length, length, image) for length in size)

    def resample_rows(rows: Tensor, original: Tensor, fill: Tensor) -> Tensor:
        positions = factor * torch.complex(columns, rows[0, 0]) + shift
        values, is_covered = _sample_image(image, positions, size)
        return original.where(is_identity[:, None, None, None], values.where(is_covered, fill))

    row_count = RESAMPLING_CHUNK_PIXEL_COUNT // size[1]
    return map_chunks(
        resample_rows, rows.view(1, 1, -1, 1), image, reference, size=row_count, dim=2
    )


def compute_rms_radius(size: torch.Size) -> float:
    """Returns the root mean square distance of an image's pixels from its centre."""
    return ((size[0] ** 2 + size[1] ** 2) / 12) ** 0.5


class _Level:
    """One pyramid level, with the reference's values and Jacobian at a grid of positions."""

    def __init__(self, features: Tensor, size: torch.Size) -> None:
        self.image, self.size = features[:, :1].contiguous(), size
        reference, (height, width) = features[:, 1], features.shape[2:]
        self.pixel_size, self.radius = size[0] / height, compute_rms_radius(size)
        # An odd stride visits every phase of a codec's blocks.
        stride = round((height * width / SAMPLE_COUNT) ** 0.5) | 1
        before, centre, after = (slice(i, i - 2 or None, stride) for i in range(3))
        rows = _get_coordinates(height, size[0], features)[centre, None]
        columns = _get_coordinates(width, size[1], features)[centre]
        self.positions = torch.complex(columns, rows).flatten()
        self.window = _compute_window(rows, columns, size).flatten()
        self.reference = reference[:, centre, centre].flatten(1)
        gradient = torch.complex(
            (reference[:, centre, after] - reference[:, centre, before]) * width / size[1] / 2,
            (reference[:, after, centre] - reference[:, before, centre]) * height / size[0] / 2,
        ).flatten(1)
        moment = gradient * self.positions.conj() / self.radius
        # In float64, which TensorFloat-32 does not round.
        self.jacobian = torch.view_as_real(torch.stack([moment, gradient], 2)).flatten(2).double()

    def refine_warp(self, factor: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        """Makes one inverse compositional step, with Cauchy weights on the residuals."""
        residual, is_covered = self._compute_residual(factor * self.positions + shift)
        weights = self.window * is_covered / (1 + (residual / OUTLIER_RESIDUAL).square())
        weighted = (weights[..., None] * self.jacobian).mT
        normal = weighted @ self.jacobian
        diagonal = normal.diagonal(dim1=1, dim2=2)
        diagonal += DAMPING * (diagonal.mean(1, keepdim=True) + DAMPING)
        step = torch.linalg.solve_ex(normal, weighted @ residual[..., None].double()).result
        step = torch.complex(step[:, ::2], step[:, 1::2]).to(factor.dtype)
        factor = factor / (1 + step[:, 0] / self.radius)
        return factor, shift - factor * step[:, 1]

    def is_significant(self, factor: Tensor, shift: Tensor) -> Tensor:
        """Returns whether the warp reduces the squared residual by more than chance."""
        warped, is_covered = self._compute_residual(factor * self.positions + shift)
        unwarped, _ = self._compute_residual(self.positions.expand(len(factor), -1))
        after, before = ((x.square() * is_covered).sum(1, True) for x in (warped, unwarped))
        return after < before * (1 - CHANCE_REDUCTION * is_covered.sum(1, True).rsqrt())

    def _compute_residual(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        values, is_covered = _sample_image(self.image, positions[:, None], self.size)
        return values[:, 0, 0] - self.reference, is_covered[:, 0, 0]


def _build_pyramid(grey: Tensor) -> list[Tensor]:
    """Returns band-pass images of unit local contrast, from fine to coarse."""
    levels = []
    while True:
        height, width = grey.shape[2:]
        is_last = (
            height * width <= SEARCH_SIDE_LENGTH**2 or min(height, width) < 2 * MIN_SIDE_LENGTH
        )
        if is_last or height * width <= MAX_LEVEL_PIXEL_COUNT:
            smooth = blur_planes(grey)
            band = smooth - blur_planes(smooth, WIDE, dilation=2)
            variance = blur_planes(band.square(), WIDE, dilation=2)
            levels.append(band.mul_(variance.add_(CONTRAST_FLOOR**2).rsqrt_()))
        if is_last:
            return levels
        grey = F.interpolate(grey, (height // 2, width // 2), mode="bilinear", antialias=True)


def _search_candidates(features: Tensor, size: torch.Size) -> tuple[Tensor, Tensor]:
    """Returns the factor and shift, each ``(B, 1)``, of the highest cross-correlation."""
    height, width = features.shape[2:]
    rows = _get_coordinates(height, size[0], features)[:, None]
    columns = _get_coordinates(width, size[1], features)
    window = _compute_window(rows, columns, size)
    parts = get_constant(tuple((z.real, z.imag) for z in CANDIDATE_FACTORS), features)
    factors = torch.view_as_complex(parts)
    positions = factors[:, None, None] * torch.complex(columns, rows)
    positions = positions.flatten(0, 1).expand(len(features), -1, -1)
    candidates, is_covered = _sample_image(features[:, :1], positions, size, "bilinear")
    candidates = (candidates * is_covered)[:, 0].unflatten(1, (-1, height)) * window
    spectrum = torch.fft.rfft2(candidates) * torch.fft.rfft2(features[:, 1:] * window).conj()
    correlation = torch.fft.irfft2(spectrum, (height, width))
    correlation /= torch.linalg.vector_norm(candidates, dim=(2, 3), keepdim=True) + DAMPING
    index = correlation.flatten(1).argmax(1, keepdim=True)
    row = (index // width + height // 2) % height - height // 2
    column = (index + width // 2) % width - width // 2
    factor = factors[index // (height * width)]
    return factor, factor * (column * size[1] / width + 1j * row * size[0] / height)


def _compute_window(rows: Tensor, columns: Tensor, size: torch.Size) -> Tensor:
    """Returns a Hann window, which suppresses the border and a static frame."""
    return ((math.pi * rows / size[0]).cos() * (math.pi * columns / size[1]).cos()).square()


def _get_coordinates(count: int, length: int, like: Tensor) -> Tensor:
    """Returns the centres of ``count`` cells that divide ``length`` pixels."""
    index = torch.arange(count, dtype=like.dtype, device=like.device)
    return (index - (count - 1) / 2) * (length / count)


def _sample_image(
    image: Tensor, positions: Tensor, size: torch.Size, mode: str = "bicubic"
) -> tuple[Tensor, Tensor]:
    """Interpolates at ``(B, h, w)`` positions, and returns also which lie inside the image."""
    grid = torch.view_as_real(positions) / get_constant((size[1] / 2, size[0] / 2), image)
    values = F.grid_sample(image, grid, mode, "border", align_corners=False)
    return values, (torch.maximum(*grid.abs().unbind(-1)) <= 1)[:, None]
