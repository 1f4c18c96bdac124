"""The base class of flow steps, and the tensor operations that they share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._utils.tensors import map_chunks
from ...layers.base import Layer
from ...layers.chain import compute_normal_log_prob
from ...layers.state import Fitted

# Intermediate results of this many values stay in the CPU cache, which about doubles the speed.
CPU_CHUNK_VALUES = 2**16
# An accelerator is limited by kernel launches instead, so it takes much larger chunks.
ACCELERATOR_CHUNK_VALUES = 2**25
MIN_CHUNK_ROWS = 16


class Step(Fitted, Layer):
    """A fitted layer on samples ``(N, d)``.

    A subclass implements ``_forward_and_log_det`` and ``_inverse``.
    """

    def compute_log_prob(self, x: Tensor) -> Tensor:
        """Returns the log-density ``(N,)`` of ``x`` in a flow that ends with this step."""
        z, log_det = self._forward_and_log_det(x)
        return compute_normal_log_prob(z) + log_det

    def _forward(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[0]

    def _log_det(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[1]


def get_chunk_values(x: Tensor) -> int:
    """Returns how many intermediate values a chunk may have on the device of ``x``."""
    return CPU_CHUNK_VALUES if x.is_cpu else ACCELERATOR_CHUNK_VALUES


def map_row_chunks(function: Callable[[Tensor], Any], x: Tensor, values_per_row: int) -> Any:
    """Applies a function to chunks of rows, each row needing ``values_per_row`` of memory."""
    return map_chunks(function, x, size=max(get_chunk_values(x) // values_per_row, MIN_CHUNK_ROWS))


def sort_columns(x: Tensor) -> Tensor:
    """Returns ``(d, N)``: each column of ``x`` in ascending order."""
    if not x.is_cpu:
        return x.T.sort().values
    columns = x.T.detach().clone(memory_format=torch.contiguous_format)
    columns.numpy().sort()  # NumPy's vectorised sort is over ten times faster than PyTorch's.
    return columns
