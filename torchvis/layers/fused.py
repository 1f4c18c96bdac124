"""Support for autograd functions with a hand-written first derivative."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._utils.devices import has_tangent, is_eager, is_fake_mode


def can_fuse(*tensors: Tensor) -> bool:
    """Returns whether no compiler, function transform or forward-mode derivative is active."""
    return is_eager() and not is_fake_mode() and not has_tangent(*tensors)


def needs_reference_backward(gradient: Tensor) -> bool:
    """Returns whether this backward pass is itself differentiated or vectorised."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(gradient)
    return torch.is_grad_enabled() or is_batched or not can_fuse(gradient)


def differentiate_reference(
    function: Callable[..., Tensor], inputs: Sequence[Tensor | None], gradient: Tensor
) -> tuple[Tensor | None, ...]:
    """Backpropagates ``gradient`` through ``function(*inputs)`` with autograd.

    Returns:
        A gradient for each input, or ``None`` for those that require none.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the derivatives partial where one input depends on another.
        views = [x if x is None else x.view_as(x) for x in inputs]
        variables = [x for x in views if x is not None and x.requires_grad]
        output = function(*views)
    gradients = iter(torch.autograd.grad(output, variables, gradient, create_graph=create_graph))
    return tuple(next(gradients) if x is not None and x.requires_grad else None for x in views)
