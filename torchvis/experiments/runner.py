"""Runs an experiment as a grid of independent cells, which are kept once finished."""

import dataclasses
import hashlib
import json
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import yaml
from jsonargparse import ArgumentError, ArgumentParser
from tqdm import tqdm

from .._utils.files import PathLike, write_atomically
from .._utils.outputs import REPORT_FILES, OutputDirectory, list_input_files
from ..configs import find_config
from ..reporting.report import Report

Cell = dict[str, Any]

# Part of every run hash, so stored cells are reused only while it stays the same.
CELL_FORMAT = "0.1.0"


@dataclasses.dataclass
class Experiment(ABC):
    """A subclass is a dataclass whose fields are its settings, in plain JSON types.

    Arguments:
        data: Files or directories; by default the embedded photographs.
        seed: Seeds every random draw.
    """

    data: list[str] = dataclasses.field(default_factory=list)
    seed: int = 0

    def files(self) -> list[str]:
        """Returns the files and directories that the results depend on."""
        return self.data

    @abstractmethod
    def cells(self) -> list[Cell]:
        """Returns the keyword arguments of each call to :meth:`compute`, in plain JSON types."""

    @abstractmethod
    def compute(self, *args: Any, **cell: Any) -> Cell:
        """Returns one cell's results: Python numbers, strings, lists, dictionaries or tensors."""

    @abstractmethod
    def report(self, results: list[Cell], report: Report) -> None:
        """Writes tables and figures. Each result also holds the arguments of its cell."""


def load(name: str, options: Sequence[str] = ()) -> Experiment:
    """Builds the experiment that a config names under ``experiment``, with the settings beside.

    Arguments:
        name: A shipped config, or a YAML file.
        options: Paths of data, and ``--setting value`` pairs that override the config.

    >>> load("measure", ["--samples=500"]).samples
    500
    """
    settings = yaml.safe_load(find_config("reproduce", name).read_text(encoding="utf-8"))
    if not isinstance(settings, dict) or "experiment" not in settings:
        raise ValueError(f"{name} names no experiment; add a line `experiment: module.Class`")
    experiment_class = pkgutil.resolve_name(settings.pop("experiment"))
    if not (isinstance(experiment_class, type) and issubclass(experiment_class, Experiment)):
        raise ValueError(f"{name} names {experiment_class!r}, expected a subclass of Experiment")
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_argument("paths", nargs="*", default=[])
    parser.add_class_arguments(experiment_class)
    try:
        parsed = parser.parse_args(list(options), parser.parse_object(settings)).as_dict()
    except ArgumentError as error:
        raise ValueError(str(error)) from None
    parsed["data"] = parsed.get("paths") or parsed["data"]
    return experiment_class(
        **{field.name: parsed[field.name] for field in dataclasses.fields(experiment_class)}
    )


def run(experiment: Experiment, out: PathLike | None = None) -> Report | None:
    """Computes the cells that ``out`` lacks, and writes the report there.

    Under ``torchrun`` or Lightning Fabric the ranks partition the cells, and need a shared ``out``.

    Arguments:
        experiment: The experiment, with its settings.
        out: The output directory; by default one in ``runs/``, named by the settings and data.

    Returns:
        The report, or ``None`` on a rank other than 0.

    >>> run(load("measure"), "runs/mine").tables["information"]  # doctest: +SKIP
    """
    name = type(experiment).__name__
    settings = {"experiment": name, **dataclasses.asdict(experiment)}
    directory, run_hash = _select_directory(experiment, settings, out)
    cells = experiment.cells()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("gloo", timeout=timedelta(days=7))
    rank, world_size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    def get_path(cell: Cell) -> Path:
        return directory / "cells" / f"{run_hash}-{_hash_json(cell)}.pt"

    missing = [cell for cell in cells[rank::world_size] if not get_path(cell).exists()]
    with tqdm(missing, name, unit="cell", disable=rank > 0, delay=1) as progress:
        for cell in progress:
            result = experiment.compute(**cell)
            OutputDirectory(directory).reserve("cells/*.pt")
            with write_atomically(get_path(cell), overwrite=True) as temporary_path:
                torch.save(result, temporary_path)
    if world_size > 1:
        dist.barrier()
    if rank > 0:
        return None
    results = [cell | torch.load(get_path(cell), weights_only=True) for cell in cells]
    with Report(directory, settings) as report:
        experiment.report(results, report)
    return report


def _select_directory(
    experiment: Experiment, settings: dict[str, Any], out: PathLike | None
) -> tuple[Path, str]:
    """Returns the output directory and the run hash, or rejects a directory of other results."""
    candidates = []
    # Runs stored by version 0.1 also hashed hidden files.
    for include_hidden in (False, True):
        fingerprint = _list_file_stats(experiment.files(), include_hidden)
        run_hash = _hash_json([settings, fingerprint, CELL_FORMAT])
        directory = Path(out or f"runs/{settings['experiment'].lower()}-{run_hash[:8]}")
        if _read_run_hashes(directory) == {run_hash}:
            return directory, run_hash
        candidates.append((directory, run_hash))
    directory, run_hash = candidates[0]
    if _read_run_hashes(directory) or (directory / "settings.yaml").exists():
        raise ValueError(
            f"{directory} contains results of other data or settings; "
            "choose another --out, or remove it"
        )
    OutputDirectory(directory).check_writable(*REPORT_FILES)
    return directory, run_hash


def _read_run_hashes(directory: Path) -> set[str]:
    return {path.name.split("-")[0] for path in directory.glob("cells/[!.]*.pt")}


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _list_file_stats(paths: list[str], include_hidden: bool) -> list[tuple[str, int, int]]:
    """Changes with the data, so that a cell computed from other files is never reused."""
    files = (
        file
        for path in map(Path, paths)
        for file in (list_input_files(path, include_hidden) if path.is_dir() else [path])
    )
    return [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]
