"""The checks that keep one training run from overwriting or resuming another."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from .._utils.outputs import (
    EVENT_FILES,
    REPORT_FILES,
    TRAINING_FILES,
    OutputDirectory,
    list_input_files,
)

FINGERPRINT = "data.sha256"
# Contents are sampled, so that a data set of millions of files is checked in seconds.
HASHED_FILE_COUNT = 1000
HASHED_BYTE_COUNT = 2**18


def claim_run_directory(directory: OutputDirectory, config: str, writes_report: bool) -> None:
    """Records a run's settings and data, unless the directory has results of other ones.

    Arguments:
        directory: The run's output directory.
        config: The run's settings, as YAML.
        writes_report: Whether the run writes tables and figures.
    """
    directory.check_writable(*TRAINING_FILES, FINGERPRINT, *(REPORT_FILES if writes_report else ()))
    settings, path = yaml.safe_load(config), directory.path
    fingerprint = _compute_fingerprint(settings.get("data"))
    if any((path / name).exists() for name in ("last.ckpt", "settings.yaml")):
        previous = yaml.safe_load(_read_text(path / "config.yaml", default="{}"))
        if any(_has_changed(previous.get(key), settings.get(key)) for key in ("model", "data")):
            raise ValueError(f"{path} contains a run with other settings; choose another --out")
        if _read_text(path / FINGERPRINT, default=fingerprint) != fingerprint:
            raise ValueError(f"{path} contains a run on other data files; choose another --out")
    directory.reserve("last.ckpt", "hparams.yaml", EVENT_FILES)
    directory.write_text("config.yaml", config)
    directory.write_text(FINGERPRINT, fingerprint)


def _read_text(path: Path, default: str) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else default


def _has_changed(previous: Any, current: Any) -> bool:
    """Ignores settings that only one of two releases has, so that earlier runs resume."""
    if isinstance(previous, dict) and isinstance(current, dict):
        return any(_has_changed(previous[key], current[key]) for key in previous.keys() & current)
    return previous != current


def _compute_fingerprint(data_settings: Any) -> str:
    """Hashes names, sizes and contents. Without timestamps, a copy of the data is equal."""
    files = [
        file
        for path in _find_paths(data_settings)
        for file in (list_input_files(path) if path.is_dir() else [path])
    ]
    digest = hashlib.sha256(ascii([(file.name, file.stat().st_size) for file in files]).encode())
    for file in files[:: len(files) // HASHED_FILE_COUNT + 1]:
        with file.open("rb") as stream:
            digest.update(stream.read(HASHED_BYTE_COUNT))
    return digest.hexdigest()


def _find_paths(value: Any) -> Iterator[Path]:
    """Yields the existing paths among the settings, except the cache that the run writes."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value) if key != "cache"]
    if isinstance(value, list):
        for item in value:
            yield from _find_paths(item)
    elif isinstance(value, str) and value and Path(value).exists():
        yield Path(value)
