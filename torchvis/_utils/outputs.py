"""Ownership of output files, so that no command overwrites a user's file or reads its own."""

import glob
import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from .files import PathLike, write_atomically

# One JSON line per write: [glob pattern, SHA-256 of the contents, or null for any contents].
# It is only appended to, which is safe for concurrent ranks and for a killed process.
MANIFEST = ".torchvis-outputs"

EVENT_FILES = "events.out.tfevents.*"
REPORT_FILES = ("settings.yaml", "notes.txt", "*.csv", "*.png")
TRAINING_FILES = ("config.yaml", "hparams.yaml", "last.ckpt", "weights.pt", "codec.pt")
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}

Entry = tuple[str, str | None]


class OutputDirectory:
    """A directory in which a command replaces only files that a command wrote.

    Arguments:
        path: The directory, which is created on the first write.
        force: Whether any file may be replaced.
    """

    def __init__(self, path: PathLike, force: bool = False) -> None:
        self.path, self.force = Path(path), force

    @contextmanager
    def write(self, name: str) -> Iterator[Path]:
        """Yields a temporary path, which becomes the file ``name`` on success."""
        self.check_writable(glob.escape(name))
        with write_atomically(self.path / name, overwrite=True) as temporary_path:
            yield temporary_path
            self._append_entry((glob.escape(name), _hash_file(temporary_path)))

    def write_text(self, name: str, text: str) -> None:
        """Writes the file ``name`` in UTF-8."""
        with self.write(name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def reserve(self, *patterns: str) -> None:
        """Records the files that match as outputs, for those that another library writes."""
        for pattern in patterns:
            if (pattern, None) not in _read_entries(self.path, manifest_only=True):
                self._append_entry((pattern, None))

    def check_writable(self, *patterns: str) -> None:
        """Rejects a file that matches a pattern, unless it is an unmodified output."""
        entries = _read_entries(self.path)
        for path in () if self.force else self._find_matches(patterns):
            hashes = _get_hashes(entries, path.relative_to(self.path))
            if None not in hashes and not (hashes and _hash_file(path) in hashes):
                cause = (
                    "was modified since torchvis wrote it"
                    if hashes
                    else "is not an output of torchvis"
                )
                raise FileExistsError(f"{path} {cause}; choose another --out, or move the file")

    def check_unused(self, *patterns: str) -> None:
        """Rejects any file that matches a pattern, for a command that does not resume."""
        for path in () if self.force else self._find_matches(patterns):
            raise FileExistsError(f"{path} exists; choose another --out, or pass --force")

    def _find_matches(self, patterns: tuple[str, ...]) -> list[Path]:
        matches = (path for pattern in patterns for path in sorted(self.path.glob(pattern)))
        return [path for path in matches if not path.name.startswith(".")]

    def _append_entry(self, entry: Entry) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        manifest = self.path / MANIFEST
        entries = [entry] if manifest.exists() else [*_read_entries(self.path), entry]
        with manifest.open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(entry) + "\n" for entry in entries))


def list_input_files(directory: PathLike, include_hidden: bool = False) -> list[Path]:
    """Lists the files below a directory in sorted order, without the outputs of commands.

    A symbolic link to a directory is followed, and each directory is visited once.

    Arguments:
        directory: The root.
        include_hidden: Whether to list dotfiles and metadata such as ``Thumbs.db``.
    """
    files: list[Path] = []
    visited: set[Path] = set()
    # Links are queued last, so that a directory is listed under its own name if possible.
    queue: list[tuple[Path, list[tuple[Path, list[Entry]]]]] = [(Path(directory), [])]
    while queue:
        parent, manifests = queue.pop(0)
        if (resolved := parent.resolve()) in visited:
            continue
        visited.add(resolved)
        if entries := _read_entries(parent):
            manifests = [*manifests, (parent, entries)]
        for child in sorted(os.scandir(parent), key=lambda child: child.name):
            path = parent / child.name
            if not include_hidden and (child.name[0] == "." or child.name.lower() in SYSTEM_FILES):
                continue
            if child.is_dir():
                queue.insert(len(queue) if child.is_symlink() else 0, (path, manifests))
            elif child.is_symlink() and not path.exists():
                warnings.warn(f"{path} is a broken symbolic link, and is skipped", stacklevel=2)
            elif child.is_file() and not any(
                _get_hashes(entries, path.relative_to(root)) for root, entries in manifests
            ):
                files.append(path)
    return sorted(files)


def _read_entries(directory: Path, manifest_only: bool = False) -> list[Entry]:
    if (directory / MANIFEST).is_file():
        lines = (directory / MANIFEST).read_text(encoding="utf-8").splitlines()
        return [tuple(json.loads(line)) for line in lines]
    return [] if manifest_only else _infer_entries(directory)


def _infer_entries(directory: Path) -> list[Entry]:
    """Migrates a run directory of version 0.1, which has no manifest."""
    patterns: list[str] = []
    if _has_keys(directory / "config.yaml", "checkpoint_every", "trainer"):
        patterns += TRAINING_FILES
    settings = directory / "settings.yaml"
    if any(directory.glob(EVENT_FILES)) and (
        _has_keys(settings, "experiment", "seed") or _has_keys(settings, "database")
    ):
        patterns += REPORT_FILES
        if _has_keys(settings, "targets", "limits"):  # The images of `reproduce pattern-stimuli`.
            patterns += ["*/[0-9][0-9][0-9]*.png"]
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    names = [glob.escape(path.relative_to(directory).as_posix()) for path in paths]
    return [(name, None) for name in (*names, EVENT_FILES, "cells/*.pt")] if names else []


def _has_keys(path: Path, *keys: str) -> bool:
    lines = path.read_bytes().splitlines() if path.is_file() else []
    return {key.encode() for key in keys} <= {line.partition(b":")[0] for line in lines}


def _get_hashes(entries: list[Entry], relative_path: Path) -> set[str | None]:
    return {value for pattern, value in entries if fnmatchcase(relative_path.as_posix(), pattern)}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
