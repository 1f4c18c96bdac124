"""Helpers that keep code exact and free of host synchronisation on every device."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual


def is_eager() -> bool:
    """Returns whether Python may branch on a tensor's values or sizes."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def has_tangent(*tensors: Tensor) -> bool:
    """Returns whether forward-mode differentiation tracks any of the tensors."""
    return any(unpack_dual(tensor).tangent is not None for tensor in tensors)


def needs_derivative(*tensors: Tensor) -> bool:
    """Returns whether autograd, in either mode, records operations on any of the tensors."""
    is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return is_recorded or has_tangent(*tensors)


def is_fake_mode() -> bool:
    """Returns whether new tensors hold no data, so that they must not be cached."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def disable_autocast(like: Tensor) -> contextlib.AbstractContextManager:
    """Returns a context without autocast on the device of ``like``, which may be ``meta``."""
    if like.is_meta or not torch.is_autocast_enabled(like.device.type):
        return contextlib.nullcontext()
    return torch.autocast(like.device.type, enabled=False)


def get_constant(values: Any, like: Tensor) -> Tensor:
    """Returns nested tuples of numbers as a read-only tensor with the dtype and device of ``like``.

    ``like.new_tensor(values)`` synchronises with an accelerator in every call; this copies once.

    >>> get_constant((1, 2), torch.zeros(()))
    tensor([1., 2.])
    """
    if not is_eager() or is_fake_mode():
        return torch.tensor(values, dtype=like.dtype, device=like.device)
    return _create_constant(values, like.dtype, like.device)


@functools.lru_cache(maxsize=1024)
def _create_constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Autograd could not save an inference tensor later.
        return torch.tensor(values, dtype=dtype, device=device)


def _is_tf32_enabled(for_convolution: bool) -> bool:
    backend: Any = torch.backends.cudnn if for_convolution else torch.backends.cuda
    return (backend.conv if for_convolution else backend.matmul).fp32_precision == "tf32"


# The effect of torch.compiler.assume_constant_result, which takes seconds to import.
_is_tf32_enabled._dynamo_marked_constant = True  # type: ignore[attr-defined]


def get_exact_dtype(like: Tensor, for_convolution: bool = False) -> torch.dtype:
    """Returns the dtype in which a product of ``like`` is not rounded to TensorFloat-32.

    A local ``float64`` product also covers the backward pass, and changes no global setting.
    """
    is_rounded = like.is_cuda and like.dtype == torch.float32 and _is_tf32_enabled(for_convolution)
    return torch.float64 if is_rounded else like.dtype


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Returns ``left @ right`` in full precision, also where TensorFloat-32 is enabled."""
    if (dtype := get_exact_dtype(left)) == left.dtype:
        return left @ right
    return (left.to(dtype) @ right.to(dtype)).to(left.dtype)
