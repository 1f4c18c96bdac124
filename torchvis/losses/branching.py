"""Branches on a tensor's value only where that costs no host synchronisation."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._utils.checks import is_satisfied
from .._utils.devices import is_eager, is_fake_mode


def is_readable(x: Tensor) -> bool:
    """Returns whether reading ``x`` neither waits for an accelerator nor breaks a graph."""
    return x.is_cpu and is_eager() and not is_fake_mode()


def select_branch(
    condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]
) -> Tensor:
    """Returns the result of one function. If ``condition`` is not readable, both are evaluated."""
    if is_readable(condition):
        return if_true() if is_satisfied(condition) else if_false()
    return torch.where(condition, if_true(), if_false())
