"""Operations on dimension 1 of ``(B, C, ...)`` that preserve the memory format."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._utils.devices import is_eager, multiply_matrices, needs_derivative

# With fewer positions, one large product is far faster than a batch of small ones.
MIN_BATCHED_POSITIONS = 64
# A CPU loop over fewer adjacent values than this is not vectorised.
MIN_VECTOR_LENGTH = 16
# Below this many values, a faster kernel does not repay its set-up.
MIN_TUNED_SIZE = 2**15
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)


def is_channels_last(x: Tensor) -> bool:
    """Returns whether the channels of each position are adjacent in memory."""
    return x.ndim > 2 and x.shape[1] > 1 and x.stride(1) == 1 and not x.is_contiguous()


def broadcast_channels(values: Tensor, x: Tensor) -> Tensor:
    """Shapes ``(C,)`` or ``(B, C)`` values to broadcast against ``x``."""
    has_short_rows = x.ndim > 2 and x.shape[1] < MIN_VECTOR_LENGTH and x.is_cpu and is_eager()
    if has_short_rows and values.ndim and is_channels_last(x) and x.numel() >= MIN_TUNED_SIZE:
        # Repeating the values along the width lets a kernel loop over whole rows of the image.
        rows = (values[..., None, :] * values.new_ones(x.shape[-1], 1)).mT
        return rows.view(values.shape + (1,) * (x.ndim - 3) + x.shape[-1:])
    return values.reshape(values.shape + (1,) * (x.ndim - 2))


def stack_channels(channels: Sequence[Tensor], like: Tensor) -> Tensor:
    """Stacks tensors ``(B, ...)`` along dimension 1, in the memory format of ``like``."""
    if is_channels_last(like):
        return torch.stack(list(channels), -1).movedim(-1, 1)
    return torch.stack(list(channels), 1)


def apply_channel_matrix(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiplies each group of ``n`` channels of ``(B, C, ...)`` by an ``(m, n)`` matrix.

    >>> apply_channel_matrix(torch.tensor([[1.0, 1.0]]), torch.arange(4.0)[None])
    tensor([[1., 5.]])
    """
    group_count, size = x.shape[1] // matrix.shape[1], matrix.shape[1]
    if not x.is_cpu and x.shape[1] == size <= 3:
        return accumulate_columns(matrix, x)
    keeps_rows = x.ndim == 2 or is_channels_last(x)
    if keeps_rows or (is_eager() and x.shape[2:].numel() < MIN_BATCHED_POSITIONS):
        rows = x.movedim(1, -1)
        product = _multiply_dense(rows.unflatten(-1, (group_count, size)).flatten(0, -2), matrix.mT)
        y = product.view(*rows.shape[:-1], group_count * len(matrix)).movedim(-1, 1)
        return y if keeps_rows else y.contiguous()
    groups = x.flatten(2).unflatten(1, (group_count, size)).flatten(0, 1)
    if is_eager() and len(groups) == 1:
        product = _multiply_dense(matrix.contiguous(), groups[0])
    else:
        product = multiply_matrices(matrix.expand(groups.shape[0], -1, -1), groups)
    return product.view(x.shape[0], group_count * len(matrix), *x.shape[2:])


def accumulate_columns(matrix: Tensor, x: Tensor) -> Tensor:
    """Applies a narrow matrix with elementwise kernels, which a compiler fuses.

    On a GPU they are also faster than a matrix product, and never rounded to TensorFloat-32.
    """
    if is_channels_last(x):
        rows = accumulate_columns(matrix, x.movedim(1, -1).flatten(0, -2))
        return rows.view(x.shape[0], *x.shape[2:], len(matrix)).movedim(-1, 1)
    columns = matrix.mT.reshape(matrix.shape[::-1] + (1,) * (x.ndim - 2))
    (column, channel), *rest = zip(columns.unbind(), x.split(1, 1))
    y = channel * column
    for column, channel in rest:
        y = torch.addcmul(y, channel, column)
    return y


def sum_outer_products(left: Tensor, right: Tensor, size: int) -> Tensor:
    """Sums ``l r^T`` over the positions and groups of ``size`` channels of two ``(1, C, ...)``."""
    if is_channels_last(left):
        left, right = (x.movedim(1, -1).reshape(-1, size) for x in (left, right))
        return _multiply_dense(left.T, right)
    left, right = (x.flatten(2).view(-1, size, x.shape[2:].numel()) for x in (left, right))
    if len(left) == 1:
        return _multiply_dense(left[0], right[0].T)
    return multiply_matrices(left, right.mT).sum(0)


def _multiply_dense(left: Tensor, right: Tensor) -> Tensor:
    """Multiplies two matrices, with oneDNN where possible: MKL is 2.5x slower on AMD CPUs."""
    if (
        HAS_ONEDNN
        and left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and is_eager()
        and min(*left.shape, right.shape[1]) >= MIN_VECTOR_LENGTH
        and max(left.numel(), right.numel()) >= MIN_TUNED_SIZE
        and left.is_contiguous()
        and (right.is_contiguous() or right.mT.is_contiguous())  # Other strides are 1000x slower.
        and not needs_derivative(left, right)
        and not torch.is_autocast_enabled("cpu")
    ):
        return torch.ops.mkldnn._linear_pointwise(left, right.mT, None, "none", [], "")
    return multiply_matrices(left, right)
