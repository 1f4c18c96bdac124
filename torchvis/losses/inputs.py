"""Converts the arguments of a loss to rows of samples, and tells labels from continuous values."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._utils.samples import MIN_SAMPLES, as_rows
from .branching import select_branch
from .covariance import block_zero_shift, reduce_width, standardize_columns
from .partition import Partition

# A column of whole floats is a label if its classes have at least this many samples on average.
MIN_MEAN_CLASS_SIZE = 4

Variable = Tensor | Partition
"""Standardised continuous columns, or the classes of a label."""


def convert_batches(batches: Sequence[Any], gather: bool) -> list[Tensor]:
    """Returns paired batches as ``(N, d)`` tensors on one device, in at least ``float32``."""
    tensors = [_convert_to_tensor(batch) for batch in batches]
    device = next((x.device for x in tensors if x.device.type != "cpu"), tensors[0].device)
    # Integers (B, H, W) beside a feature map (B, C, H, W) are one label per position.
    grids = [(x.shape[0], *x.shape[2:]) for x in tensors if x.ndim > 2]
    tensors = [x.flatten() if tuple(x.shape) in grids else x for x in tensors]
    samples = [as_rows(x).to(device, non_blocking=True) for x in tensors]
    samples = [x.float() if x.is_floating_point() and x.itemsize < 4 else x for x in samples]
    if any(len(x) != len(samples[0]) for x in samples):
        raise ValueError(
            f"got {' and '.join(str(len(x)) for x in samples)} samples, expected equal counts; "
            "a feature map has one sample per position, so pool or flatten it to get one per image"
        )
    if gather and dist.is_available() and dist.is_initialized():
        samples = [_gather_rows(x) for x in samples]
    for x in samples:
        if len(x) < MIN_SAMPLES or not x.shape[1]:
            raise ValueError(
                f"got {len(x)} samples of {x.shape[1]} dimensions, expected at least "
                f"{MIN_SAMPLES} samples of 1 dimension; use larger batches, with drop_last=True"
            )
    return samples


def _convert_to_tensor(batch: Any) -> Tensor:
    if not isinstance(batch, Tensor):
        array = np.asarray(batch)
        if array.dtype.kind in "OSU":
            if not all(isinstance(value, str | bytes) for value in array.flat):
                raise TypeError("got labels that are missing or of mixed types, expected strings")
            # A checksum gives a string the same code on every rank.
            keys = [zlib.crc32(str(value).encode()) for value in array.flat]
            array = np.array(keys, dtype=np.int64).reshape(array.shape)
        batch = torch.from_numpy(array.copy())
    if batch.is_complex():
        raise TypeError(f"got samples of type {batch.dtype}, expected real numbers or labels")
    return batch


def _gather_rows(x: Tensor) -> Tensor:
    """Concatenates the rows of all ranks. Each rank must have equally many."""
    x = x if x.is_floating_point() else x.long()
    local, rank_count = x.detach().contiguous(), dist.get_world_size()
    parts = [torch.empty_like(local) for _ in range(rank_count)]
    dist.all_gather(parts, local)
    if x.requires_grad:
        # Every rank computes the same loss and DDP averages the gradients, so their sum needs
        # this factor, and no communication.
        parts[dist.get_rank()] = local + rank_count * (x - local)
    return torch.cat(parts)


def get_float_dtype(samples: Sequence[Tensor]) -> torch.dtype:
    """Returns the dtype of the computation: that of the first continuous argument."""
    return next((x.dtype for x in samples if x.is_floating_point()), torch.float32)


def select_labels(
    x: Tensor, on_labels: Callable[[Partition], Tensor], on_continuous: Callable[[Tensor], Tensor]
) -> Tensor:
    """Returns the result of the function that suits the kind of ``x``."""
    if not x.is_floating_point():
        return on_labels(Partition.from_labels(x))
    if x.requires_grad:
        return on_continuous(x)
    if x.shape[1] == 1:
        partition = Partition.from_labels(x)
        class_count = partition.count_classes()
        has_few_classes = (class_count > 1) & (class_count * MIN_MEAN_CLASS_SIZE <= len(x))
        is_label = (x.frac() == 0).all() & has_few_classes
    else:
        maxima, classes = x.max(1, keepdim=True)
        partition = Partition.from_labels(classes)
        is_label = ((maxima == 1) & (x.abs().sum(1, keepdim=True) == 1)).all()
    return select_branch(is_label, lambda: on_labels(partition), lambda: on_continuous(x))


def dispatch_on_labels(function: Callable[..., Tensor], samples: Sequence[Tensor]) -> Tensor:
    """Calls ``function`` with each of ``samples`` as a :data:`Variable`."""
    dtype = get_float_dtype(samples)
    standardized: dict[int, Tensor] = {}

    def get_standardized(index: int) -> Tensor:
        if index not in standardized:
            standardized[index] = reduce_width(
                standardize_columns(block_zero_shift(samples[index])).to(dtype)
            )
        return standardized[index]

    def bind_variables(*variables: Variable) -> Tensor:
        if (index := len(variables)) == len(samples):
            return function(*variables)
        return select_labels(
            samples[index],
            lambda partition: bind_variables(*variables, partition.convert_sizes(dtype)),
            lambda _: bind_variables(*variables, get_standardized(index)),
        )

    return bind_variables()
