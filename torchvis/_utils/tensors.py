"""Tensor operations that several packages share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .devices import is_eager


def map_chunks(function: Callable[..., Any], *tensors: Tensor, size: int, dim: int = 0) -> Any:
    """Applies a function to aligned chunks of tensors, and concatenates the results.

    Chunking bounds the memory of intermediate results. Under tracing, where sizes may be
    symbolic, the function is called once.

    Arguments:
        function: Takes one chunk of each tensor, and returns a tensor or a sequence of tensors.
        tensors: The inputs, of equal length along ``dim``.
        size: The length of a chunk. Values below 1 count as 1.
        dim: The dimension that is split and concatenated.

    >>> map_chunks(lambda x: x - x[0], torch.arange(5), size=2)
    tensor([0, 1, 0, 1, 0])
    """
    size = max(size, 1)
    if not is_eager() or tensors[0].shape[dim] <= size:
        return function(*tensors)
    chunks = zip(*(tensor.split(size, dim) for tensor in tensors), strict=True)
    results = [function(*chunk) for chunk in chunks]
    if isinstance(results[0], Tensor):
        return torch.cat(results, dim)
    return tuple(torch.cat(parts, dim) for parts in zip(*results))


def compute_soft_clip_gain(x: Tensor) -> Tensor:
    """Returns the gain ``g`` that bounds ``g * x`` to (-2, 2). The product's slope is ``g**3``."""
    return (1 + x.square() / 4).rsqrt()
