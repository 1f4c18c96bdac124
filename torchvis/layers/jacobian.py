"""Log-determinants from autograd, for modules that have no analytic one."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._utils.tensors import map_chunks

# The number of Jacobian entries that are computed at once.
CHUNK_SIZE = 2**20
# One float32 Jacobian of this size takes 1 GiB.
MAX_DIMENSIONS = 16_384


def autograd_log_det(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Returns ``ln |det dy/dx|`` for each item of a batch, in nats, with shape ``(B,)``.

    Arguments:
        module: Maps each item independently, and preserves its number of values.
        x: ``(B, ...)``, with at most 16,384 values per item. The cost is cubic in that number.

    >>> autograd_log_det(torch.exp, torch.tensor([[1.0, 2.0]]))
    tensor([3.])
    """
    d = x.shape[1:].numel()
    if d > MAX_DIMENSIONS:
        raise ValueError(f"got {d} values per item, expected at most {MAX_DIMENSIONS}; use patches")
    if not len(x):
        return x.new_zeros(0)

    def evaluate_row(row: Tensor) -> Tensor:
        y = module(row.reshape(1, *x.shape[1:]))
        if y.numel() != d:
            raise ValueError(
                f"the module maps {d} values to {y.numel()}, expected as many out as in"
            )
        return y.flatten()

    jacobian = torch.vmap(torch.func.jacrev(evaluate_row, chunk_size=max(CHUNK_SIZE // d, 1)))
    rows = x.reshape(len(x), d)
    return map_chunks(lambda x: jacobian(x).slogdet().logabsdet, rows, size=CHUNK_SIZE // d**2)


def forward_and_log_det(module: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """Runs any module on ``x``, with its own log-determinant if it has one, else autograd's."""
    if hasattr(module, "forward_and_log_det"):
        return module.forward_and_log_det(x)
    y = module(x)
    return y, module.log_det(x) if hasattr(module, "log_det") else autograd_log_det(module, x)
