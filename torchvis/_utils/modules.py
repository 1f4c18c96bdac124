"""Evaluation mode and weight files of modules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

import torch
from torch import nn

from .files import PathLike

# What torch.load and load_state_dict raise on a file of another kind.
_LOAD_ERRORS = (AttributeError, EOFError, LookupError, RuntimeError, TypeError, UnpicklingError)


@contextmanager
def use_eval_mode(module: Any) -> Iterator[None]:
    """Runs a callable in evaluation mode without gradients, and restores each submodule's mode."""
    submodules = module.modules() if isinstance(module, nn.Module) else ()
    modes = {submodule: submodule.training for submodule in submodules}
    for submodule in modes:
        submodule.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for submodule, mode in modes.items():
            submodule.training = mode


def load_weights(path: PathLike, load_state: Callable[[Any], object], expected: str) -> Any:
    """Reads a weights file without executing code, and rejects a file of another kind.

    Arguments:
        path: The file.
        load_state: Receives the file's contents, as ``module.load_state_dict`` does.
        expected: Describes the expected file, for the error message.

    Returns:
        The result of ``load_state``.
    """
    try:
        return load_state(torch.load(path, "cpu", weights_only=True))
    except _LOAD_ERRORS as error:
        raise ValueError(
            f"{path} does not contain matching weights; expected {expected}"
        ) from error
