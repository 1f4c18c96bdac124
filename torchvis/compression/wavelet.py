"""The CDF 9/7 wavelet, in place, which decomposes the block means into coarser scales."""

import torch
from torch import Tensor

LEVEL_COUNT = 4
_LIFTING_WEIGHTS = (-1.586134342, -0.052980118, 0.882911076, 0.443506852)
_GAIN = 1.149604399  # Makes the transform nearly orthonormal.


def _apply_lifting(planes: Tensor, dim: int, inverse: bool) -> None:
    """Applies one level along ``dim``: low-pass at even indices, high-pass at odd ones."""
    lines = planes.movedim(dim, 0)
    if len(lines) < 2:
        return
    even, odd = lines[0::2], lines[1::2]
    if inverse:
        even, odd = even / _GAIN, odd * _GAIN
    # The padding mirrors the borders.
    for step in reversed(range(4)) if inverse else range(4):
        weight = -_LIFTING_WEIGHTS[step] if inverse else _LIFTING_WEIGHTS[step]
        if step % 2 == 0:
            padded = torch.cat([even, even[-1:]])
            odd = odd.add((padded[:-1] + padded[1:])[: len(odd)], alpha=weight)
        else:
            padded = torch.cat([odd[:1], odd, odd[-1:]])
            even = even.add((padded[:-1] + padded[1:])[: len(even)], alpha=weight)
    if not inverse:
        even, odd = even * _GAIN, odd / _GAIN
    lines[0::2], lines[1::2] = even, odd


def decompose_planes(planes: Tensor) -> Tensor:
    """Returns the coefficients of ``(..., h, w)`` planes of any size, interleaved in place.

    >>> planes = torch.rand(3, 5, 18)
    >>> torch.allclose(recompose_planes(decompose_planes(planes)), planes, atol=1e-4)
    True
    """
    planes = planes.clone(memory_format=torch.contiguous_format)
    for level in range(LEVEL_COUNT):
        for dim in (-1, -2):
            _apply_lifting(planes[..., :: 2**level, :: 2**level], dim, inverse=False)
    return planes


def recompose_planes(planes: Tensor) -> Tensor:
    """Inverts :func:`decompose_planes`."""
    planes = planes.clone(memory_format=torch.contiguous_format)
    for level in reversed(range(LEVEL_COUNT)):
        for dim in (-2, -1):
            _apply_lifting(planes[..., :: 2**level, :: 2**level], dim, inverse=True)
    return planes


def compute_level_flags(rows: Tensor, columns: Tensor) -> Tensor:
    """Returns whether each position is coarser than level 1, 2, ...: ``(..., LEVEL_COUNT)``."""
    return torch.stack([(rows | columns) % 2 ** (k + 1) == 0 for k in range(LEVEL_COUNT)], dim=-1)
