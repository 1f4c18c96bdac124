"""Runs the experiments of a whole paper as one."""

import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, override

from ..reporting.report import Report
from .agreement import LayerCorrelations
from .estimation import Estimation
from .runner import Cell, Experiment, load


@dataclass
class Paper(Estimation):
    """Runs several experiments into one output directory, with these settings applied to each.

    Arguments:
        parts: The name of each experiment's config, and the settings that override it.
        only: The names of the parts to run; by default all.
        database: A database of human quality scores, for the parts that need one.

    >>> Paper(parts={"malo2020-density": {}}).cells()
    [{'part': 'malo2020-density'}]
    """

    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    only: list[str] = field(default_factory=list)
    database: str | None = None

    @override
    def files(self) -> list[str]:
        return [*super().files(), *([self.database] if self.database else [])]

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """The experiment of each selected part."""
        if not set(self.only) <= set(self.parts):
            raise ValueError(f"got only {self.only}, expected some of {', '.join(self.parts)}")
        return {name: self._load_part(name) for name in self.only or self.parts}

    def _load_part(self, name: str) -> Experiment:
        part = load(
            name, [f"--{key}={json.dumps(value)}" for key, value in self.parts[name].items()]
        )
        if isinstance(part, LayerCorrelations):
            return replace(part, data=[self.database] if self.database else [])
        shared_fields = [f.name for f in fields(Estimation)]
        if not isinstance(part, Estimation):
            shared_fields = [key for key in ("seed", "realizations") if hasattr(part, key)]
        return replace(part, **{key: getattr(self, key) for key in shared_fields})

    def _is_runnable(self, part: Experiment) -> bool:
        return bool(self.database) or not isinstance(part, LayerCorrelations)

    @override
    def cells(self) -> list[Cell]:
        parts = {name: part for name, part in self.experiments.items() if self._is_runnable(part)}
        return [{"part": name, **cell} for name, part in parts.items() for cell in part.cells()]

    @override
    def compute(self, part: str, **cell: Any) -> Cell:
        return self.experiments[part].compute(**cell)

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        for name, part in self.experiments.items():
            if self._is_runnable(part):
                part.report([result for result in results if result["part"] == name], report)
            else:
                report.note(f"{name} was skipped; pass human scores with --database.")
        report.notes = list(dict.fromkeys(report.notes))
