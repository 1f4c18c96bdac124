"""Lossless coding of an alpha channel: differences along both axes, then bzip2."""

import bz2

import numpy as np
import torch
from torch import Tensor

from .container import ALPHA_DEPTHS, create_invalid_error

_FLOAT_DEPTH = ALPHA_DEPTHS[-1]


def encode_alpha(alpha: Tensor) -> tuple[int, bytes]:
    """Returns the smallest depth that holds a float ``(H, W)`` alpha exactly, and its bytes."""
    values = alpha.float().cpu().contiguous().numpy()
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError(
            f"got alpha from {values.min():.4g} to {values.max():.4g}, expected [0, 1]"
        )
    for depth in ALPHA_DEPTHS:
        dtype = f"<u{depth // 8}"
        if depth == _FLOAT_DEPTH:
            samples = values.view(dtype)
        else:
            samples = (values * (2**depth - 1)).round().astype(dtype)
        if np.array_equal(_convert_to_float(samples, depth), values):
            break
    for axis in (0, 1):  # Unsigned differences wrap around, so the sums restore the samples.
        samples = np.diff(samples, axis=axis, prepend=samples.dtype.type(0))
    return depth, bz2.compress(samples.tobytes())


def decode_alpha(data: bytes, depth: int, height: int, width: int) -> Tensor:
    """Returns the ``float32`` ``(height, width)`` alpha that :func:`encode_alpha` coded."""
    size, decompressor = height * width * depth // 8, bz2.BZ2Decompressor()
    try:
        # The limit keeps a small file from expanding to more memory than its image needs.
        raw = decompressor.decompress(data, max_length=size + 1)
    except OSError:
        raw = b""
    if len(raw) != size or not decompressor.eof or decompressor.unused_data:
        raise create_invalid_error("its alpha channel does not match its header")
    samples = np.frombuffer(raw, f"<u{depth // 8}").reshape(height, width)
    for axis in (0, 1):
        samples = samples.cumsum(axis, dtype=samples.dtype)
    values = _convert_to_float(samples, depth)
    if not ((values >= 0) & (values <= 1)).all():
        raise create_invalid_error("its alpha channel is outside [0, 1]")
    return torch.from_numpy(values)


def _convert_to_float(samples: np.ndarray, depth: int) -> np.ndarray:
    if depth == _FLOAT_DEPTH:
        return samples.view("<f4")
    return samples.astype(np.float32) / (2**depth - 1)
