"""Finding input files."""

import functools
import os
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from .._utils.files import PathLike
from .._utils.outputs import list_input_files

MAX_LISTED_NAMES = 5


def find_files(
    paths: PathLike | Iterable[PathLike],
    suffixes: Collection[str],
    unsupported_suffixes: Collection[str] = (),
) -> list[Path]:
    """Lists input files in a fixed order.

    Arguments:
        paths: Files, which are listed whatever their suffix, and directories, which are searched
            recursively. Hidden files and the outputs of commands are excluded.
        suffixes: The lower-case suffixes to list in directories.
        unsupported_suffixes: The suffixes of input files that cannot be decoded. A warning names
            such files.
    """
    files: list[Path] = []
    for path in list_paths(paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if path.is_file():
            files.append(path)
            continue
        candidates = list_input_files(path)
        matches = [file for file in candidates if file.suffix.lower() in suffixes]
        skipped = [file for file in candidates if file.suffix.lower() in unsupported_suffixes]
        skip_message = f"skipped {len(skipped)} in unsupported formats: {format_names(skipped)}"
        if not matches:
            raise ValueError(
                f"{path} holds no file that ends in {', '.join(sorted(suffixes))}"
                + (f"; {skip_message}" if skipped else "")
            )
        if skipped:
            warnings.warn(f"found {len(matches)} files, and {skip_message}", stacklevel=3)
        files += matches
    return files


def list_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Converts one path or several to a list."""
    return [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def format_names(names: Sequence[object]) -> str:
    """Lists the first few names, for a message.

    >>> format_names("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    remaining_count = len(names) - MAX_LISTED_NAMES
    listed = ", ".join(map(str, names[:MAX_LISTED_NAMES]))
    return f"{listed} and {remaining_count} more" if remaining_count > 0 else listed


def normalize_name(name: str) -> str:
    """Returns a key that is equal for names that differ only in case or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def create_file_finder(root: Path) -> Callable[[str], Path | None]:
    """Returns a case-insensitive search for a path relative to ``root``, with cached listings."""

    @functools.cache
    def list_directory(directory: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        for entry in sorted(directory.iterdir()) if directory.is_dir() else []:
            entries.setdefault(normalize_name(entry.name), []).append(entry)
        return entries

    def find_file(name: str) -> Path | None:
        path = root
        for part in PurePosixPath(name.replace("\\", "/")).parts:
            if (path / part).exists():
                path /= part
                continue
            matches = list_directory(path).get(normalize_name(part))
            if not matches:
                return None
            if len(matches) > 1:
                raise ValueError(f"{name!r} matches both {matches[0]} and {matches[1]}; rename one")
            path = matches[0]
        return path.resolve() if path.is_file() else None

    return find_file
