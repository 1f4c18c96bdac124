"""Atomic and spreadsheet-safe file output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which is renamed to ``path`` on success."""
    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or remove it first")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def escape_formula(cell: object) -> object:
    """Prevents a spreadsheet from evaluating a CSV cell as a formula.

    >>> escape_formula("=1+1.png"), escape_formula(-2.5)
    ("'=1+1.png", -2.5)
    """
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
