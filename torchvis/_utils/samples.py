"""The conversion and validation of samples that flows, estimators and losses share."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

# The fewest rows that leave two for validation and ten for a fit.
MIN_SAMPLES = 12
# Covariance factorisations take cubic time: about a minute at this dimension.
MAX_DIMENSIONS = 4096


def as_rows(x: Tensor) -> Tensor:
    """Returns ``(N, d)``. A vector is one column; a feature map has a sample at each position."""
    return x.reshape(x.numel(), 1) if x.ndim < 2 else x.movedim(1, -1).flatten(0, -2)


def check_shapes(*samples: Tensor, paired: bool = True) -> None:
    """Rejects samples ``(N, d)`` that are too few, too wide or, if ``paired``, of unequal count."""
    lengths, widths = [len(x) for x in samples], [x.shape[1] for x in samples]
    if paired and len(set(lengths)) > 1:
        raise ValueError(f"got {' and '.join(map(str, lengths))} samples, expected as many of each")
    d = sum(widths) if paired else max(widths)
    if min(lengths) < max(d + 2, MIN_SAMPLES) or not min(widths):
        raise ValueError(
            f"got {min(lengths)} samples of {d} dimensions, expected at least "
            f"{max(d + 2, MIN_SAMPLES)}; samples are the rows, so transpose or add samples"
        )
    if d > MAX_DIMENSIONS:
        raise ValueError(f"got {d} dimensions, expected at most {MAX_DIMENSIONS}; project or crop")


def check_finite(x: Tensor) -> None:
    """Rejects samples ``(N, d)`` with NaN or infinite values, and gives the number of such rows."""
    if not torch.stack(x.aminmax()).isfinite().all():
        row_count = int((~x.isfinite()).any(1).sum())
        raise ValueError(
            f"got missing values, NaN or inf in {row_count} of {len(x)} samples, expected none; "
            "drop those rows"
        )


def convert_to_tensor(x: Any) -> Tensor:
    """Returns a tensor or an array of real numbers as a tensor. Masked values become NaN."""
    if not isinstance(x, Tensor):
        array = np.asarray(x)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"got samples of type {array.dtype}, expected real numbers")
        if isinstance(x, np.ma.MaskedArray) and x.mask.any():
            array = np.where(x.mask, np.nan, array)
        x = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    if x.is_complex():
        raise TypeError(f"got samples of type {x.dtype}, expected real numbers")
    return x.detach()


def promote_to_float(x: Tensor) -> Tensor:
    """Widens half precision to ``float32``, and integers to ``float64``."""
    return (
        x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x.double()
    )


def as_samples(x: Any) -> Tensor:
    """Returns a tensor or an array as finite floats ``(N, d)``, or rejects it."""
    x = promote_to_float(as_rows(convert_to_tensor(x)))
    check_shapes(x)
    check_finite(x)
    return x


def create_generator(seed: int, purpose: str) -> torch.Generator:
    """Returns a stream that is independent of the user's own draws with the same seed."""
    return torch.Generator().manual_seed(zlib.crc32(f"{purpose} {seed}".encode()))


def draw_permutation(n: int, seed: int) -> Tensor:
    """Returns a reproducible permutation of ``range(n)``."""
    return torch.randperm(n, generator=create_generator(seed, "order"))


@contextmanager
def disable_grad_and_autocast(x: Tensor) -> Iterator[None]:
    """Makes a fit independent of the caller's gradient mode, autocast and TensorFloat-32."""
    matmul = torch.backends.cuda.matmul
    uses_tf32 = x.is_cuda and matmul.fp32_precision == "tf32"
    if uses_tf32:
        matmul.fp32_precision = "ieee"
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(x.device.type, enabled=False),
        ):
            yield
    finally:
        if uses_tf32:
            matmul.fp32_precision = "tf32"
