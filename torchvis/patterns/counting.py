"""Binarization of images, and the encoding and counting of their patches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._utils.checks import ImageRange, ValueRange
from ..layers.colour.luma import compute_luma

# The 25 bits of a 5 x 5 pattern fit an int32 code and a lookup table of 32 MB.
MAX_SIZE = 5
# A batch is processed in chunks of about this many pixels, which fit the cache.
CHUNK_PIXELS = 2**18
# Codes of up to this many bits are stored as int16.
INT16_BITS = 15
# With fewer pixels, summing the 2**15 bins of stacked patches costs more than stacking saves.
MIN_STACKED_PIXELS = 2**16
# Merging fewer table entries than this is dominated by the fixed cost of the calls.
MIN_MERGE_SIZE = 2**16

Images = Tensor | Iterable[Tensor]


class PatternCounts(NamedTuple):
    """A sparse histogram of binary patterns.

    >>> count_patterns(torch.eye(3)[None], size=2).counts
    tensor([1, 1, 2])
    """

    codes: Tensor
    """The codes that occur, ascending, ``(N,)``. Pixel ``(i, j)`` is bit ``i * size + j``."""
    counts: Tensor
    """The number of patches with each code, ``(N,)``."""
    size: int
    """The side length of a pattern, in pixels."""


def check_size(size: int) -> None:
    """Raises a ``ValueError`` unless ``size`` is a supported side length."""
    if not isinstance(size, int) or not 1 <= size <= MAX_SIZE:
        raise ValueError(f"got size {size!r}, expected an integer from 1 to {MAX_SIZE}")


def split_batch(images: Tensor) -> tuple[Tensor, ...]:
    """Splits a batch into chunks. Any other input is one chunk, which is validated later."""
    if not isinstance(images, Tensor) or images.ndim != 4:
        return (images,)
    return images.split(max(CHUNK_PIXELS // max(images.shape[2:].numel(), 1), 1))


def threshold_at_median(images: Tensor, image_range: ImageRange) -> tuple[Tensor, Tensor]:
    """Returns the binary images ``(B, H, W)`` as ``uint8``, and each image's range of luma."""
    grey = compute_luma(images, image_range).detach()
    flat = grey.flatten(1)
    low, high = flat.amin(1), flat.amax(1)
    # NumPy's vectorised selection and comparison are several times faster than PyTorch's on a CPU.
    if on_cpu := flat.device.type == "cpu":
        median = torch.from_numpy(_find_lower_medians(flat.numpy()))
    else:
        median = flat.median(1).values
    # If the median is the maximum, as on a white page, the pixels at the median become 1.
    threshold_value = torch.where(median == high, median.nextafter(low), median)[:, None, None]
    bits = (
        torch.from_numpy(grey.numpy() > threshold_value.numpy())
        if on_cpu
        else grey > threshold_value
    )
    return bits.view(torch.uint8), high - low


def _find_lower_medians(rows: np.ndarray) -> np.ndarray:
    """Returns the lower median of each row of floats."""
    index = (rows.shape[1] - 1) // 2
    # Integers partition twice as fast. Read as integers, non-negative floats keep their order and
    # lie above all negative ones, so a median that is not negative is exact.
    integers = rows.view(f"i{rows.itemsize}")
    medians = np.partition(integers, index)[:, index]
    if (medians < 0).any():
        return np.partition(rows, index)[:, index]
    return medians.view(rows.dtype)


def binarise(images: Tensor, value_range: ValueRange = None) -> Tensor:
    """Returns a boolean mask ``(B, 1, H, W)`` of the pixels above their image's median luma.

    Arguments:
        images: sRGB or grey, ``(B, 3 or 1, H, W)`` or unbatched.
        value_range: The values of black and white, or ``"imagenet"``; by default [0, 1].

    >>> binarise(torch.tensor([[[0.1, 0.9, 0.3, 0.4]]]))
    tensor([[[[False,  True, False,  True]]]])
    """
    return threshold_at_median(images, ImageRange(value_range))[0].bool()[:, None]


def encode_patches(bits: Tensor, size: int, stack_count: int = 1) -> Tensor:
    """Returns the code of every ``size`` x ``size`` patch of the binary images ``(B, H, W)``.

    With ``stack_count`` above 1, a code covers that many vertically consecutive patches, which
    share all rows but one with the next. Patches after the last complete stack are omitted.
    """
    height, width = (max(length - size + 1, 0) for length in bits.shape[1:])
    height -= height % stack_count
    row_count = size + stack_count - 1
    row_codes = bits[..., :width].clone()
    for j in range(1, size):
        row_codes.add_(bits[..., j : j + width], alpha=1 << j)
    row_codes = row_codes.to(torch.int16 if size * row_count <= INT16_BITS else torch.int32)
    codes = row_codes[:, :height:stack_count].clone()
    for i in range(1, row_count):
        codes.add_(row_codes[:, i : i + height : stack_count], alpha=1 << size * i)
    return codes


def decode_patterns(codes: Tensor, size: int = 3) -> Tensor:
    """Converts codes to boolean patterns ``(N, size, size)``.

    Arguments:
        codes: Integers ``(N,)``, in which pixel ``(i, j)`` is bit ``i * size + j``.
        size: The side length of a pattern, in pixels.

    >>> decode_patterns(torch.tensor([7]))[0].int().tolist()
    [[1, 1, 1], [0, 0, 0], [0, 0, 0]]
    """
    bit_indices = torch.arange(size * size, device=codes.device).reshape(size, size)
    return (codes[:, None, None] >> bit_indices & 1).bool()


def count_patterns(images: Images, size: int = 3, value_range: ValueRange = None) -> PatternCounts:
    """Counts the patterns of all overlapping patches of the binarised images.

    Arguments:
        images: A batch ``(B, 3 or 1, H, W)``, or any iterable of images or batches, which is read
            once. Memory grows with the number of distinct patterns, not of images.
        size: The side length of a pattern, from 1 to 5 pixels.
        value_range: The values of black and white, or ``"imagenet"``; by default [0, 1].

    >>> count_patterns(torch.eye(4)[None])
    PatternCounts(codes=tensor([ 34, 136, 273]), counts=tensor([1, 1, 2]), size=3)
    """
    check_size(size)
    tables: list[tuple[Tensor, Tensor]] = []
    pending_count = 0
    for bits in _binarise_chunks(images, size, ImageRange(value_range)):
        tables.append(_count_chunk(bits, size))
        pending_count += len(tables[-1][0])
        # Merging only once the new entries outnumber the merged ones keeps the total work linear.
        if pending_count > max(len(tables[0][0]), MIN_MERGE_SIZE):
            tables, pending_count = [merge_counts(tables)], 0
    if not tables:
        raise ValueError(f"got no patches, expected an image of at least {size} x {size} pixels")
    # The outputs of unique_consecutive keep a storage of the input's length, with an uninitialised
    # tail that torch.save would write.
    codes, counts = merge_counts(tables)
    return PatternCounts(codes.clone(), counts.clone(), size)


def _binarise_chunks(images: Images, size: int, image_range: ImageRange) -> Iterator[Tensor]:
    """Yields the binary images of each chunk that has at least one patch."""
    for batch in [images] if isinstance(images, Tensor) else images:
        for chunk in split_batch(batch):
            bits, luma_range = threshold_at_median(chunk, image_range)
            if not luma_range.isfinite().all():
                raise ValueError("got an image with NaN or inf, expected finite pixels")
            if len(bits) and min(bits.shape[1:]) >= size:
                yield bits


def _count_chunk(bits: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Returns the ascending codes that occur in ``bits``, and their counts."""
    if size < MAX_SIZE:
        histogram = _compute_histogram(bits, size)
        codes = histogram.nonzero()[:, 0]
        return codes, histogram[codes]
    codes = encode_patches(bits, size).flatten()
    codes = torch.from_numpy(np.sort(codes.numpy())) if codes.is_cpu else codes.sort().values
    codes, counts = codes.unique_consecutive(return_counts=True)
    return codes.long(), counts


def _compute_histogram(bits: Tensor, size: int) -> Tensor:
    """Returns the count of every possible code, ``(2 ** size**2,)``.

    ``bincount`` is serial and dominates the cost, so it counts stacks of patches (three per code
    at size 3). The histogram of each patch in the stack is a marginal of that joint histogram.
    """
    bin_count, stack_count = 2**size**2, INT16_BITS // size - size + 1
    if stack_count < 2 or bits.numel() < MIN_STACKED_PIXELS:
        return encode_patches(bits, size).flatten().bincount(minlength=bin_count)
    codes = encode_patches(bits, size, stack_count)
    joint = codes.flatten().bincount(minlength=bin_count << size * (stack_count - 1))
    remainder = encode_patches(bits[:, codes.shape[1] * stack_count :], size)
    histogram = remainder.flatten().bincount(minlength=bin_count)
    for index in range(stack_count):
        histogram += joint.view(-1, bin_count, 1 << size * index).sum(0).sum(1)
    return histogram


def merge_counts(tables: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Sums ``tables``, each a pair of ascending codes and their counts."""
    if len(tables) == 1:
        return tables[0]
    codes, counts = map(torch.cat, zip(*tables, strict=True))
    codes, order = codes.sort()
    codes, indices = codes.unique_consecutive(return_inverse=True)
    return codes, torch.zeros_like(codes).index_add_(0, indices, counts[order])
