"""Imports of libraries that have no build for every supported Python version."""

import importlib
from typing import Any


def import_dependency(name: str, purpose: str) -> Any:
    """Imports a library that is installed only on Python 3.14.

    Arguments:
        name: The library.
        purpose: The operation that requires it, for the error message.
    """
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} requires {name}, which is not installed and has no build for Python 3.15; "
            "install torchvis with Python 3.14",
            name=name,
        ) from error
