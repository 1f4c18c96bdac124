"""Writes an experiment's tables, figures and notes to files and to TensorBoard."""

import html
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml
from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from .._utils.files import escape_formula
from .._utils.outputs import EVENT_FILES, OutputDirectory


def create_subplots(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4, 3), **options: Any
) -> tuple[Figure, Any]:
    """Like ``pyplot.subplots`` without a window. ``size`` is that of one panel, in inches."""
    figure = Figure((size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


class Report:
    """A context manager that writes results to one directory, each file atomically.

    Arguments:
        folder: The output directory.
        settings: Written to ``settings.yaml`` and to TensorBoard.
        force: Whether to replace files that torchvis did not write.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as path, Report(Path(path), {}) as report:
    ...     report.table("squares", pd.DataFrame({"n": [3], "square": [9]}))
    >>> report.as_dict()["squares"]
    [{'n': 3, 'square': 9}]
    """

    def __init__(self, folder: Path, settings: dict[str, Any], force: bool = False) -> None:
        self.folder, self.settings = folder, settings
        self.directory = OutputDirectory(folder, force)
        self.tables: dict[str, pd.DataFrame] = {}
        self.notes: list[str] = []

    def __enter__(self) -> Self:
        self.directory.write_text(
            "settings.yaml", yaml.safe_dump(self.settings, allow_unicode=True)
        )
        self.directory.reserve(EVENT_FILES)
        self.writer = SummaryWriter(self.folder)
        settings = pd.DataFrame(self.settings.items(), columns=["setting", "value"])
        self.writer.add_text("settings", _format_markdown(settings))
        return self

    def __exit__(self, *_: object) -> None:
        with self.writer:
            if self.notes:
                self.directory.write_text("notes.txt", "\n".join(self.notes) + "\n")
                self.writer.add_text("notes", "\n\n".join(map(html.escape, self.notes)))

    def table(self, name: str, table: pd.DataFrame, show: bool = True) -> None:
        """Writes ``name.csv``, without the index. With ``show``, it is also printed and logged."""
        self.directory.write_text(
            f"{name}.csv", table.map(escape_formula).to_csv(index=False, lineterminator="\n")
        )
        if show:
            self.tables[name] = table
            self.writer.add_text(name, _format_markdown(table))

    def figure(self, name: str, figure: Figure) -> None:
        """Writes ``figure`` to ``name.png`` and to TensorBoard."""
        with self.directory.write(f"{name}.png") as temporary_path:
            figure.savefig(temporary_path)
        self.writer.add_figure(name, figure, close=False)

    def curve(self, tag: str, values: "pd.Series | list[float]") -> None:
        """Logs ``values`` as the TensorBoard scalar ``tag``, one step each."""
        for step, value in enumerate(values):
            self.writer.add_scalar(tag, value, step)

    def note(self, text: str) -> None:
        """Appends ``text`` to ``notes.txt``."""
        self.notes.append(text)

    def as_text(self) -> str:
        """Returns the shown tables and the notes, for a terminal."""
        tables = [
            f"{name}\n{table.to_string(index=False, float_format=_format_cell)}"
            for name, table in self.tables.items()
        ]
        return "\n\n".join(tables + self.notes)

    def as_dict(self) -> dict[str, Any]:
        """Returns the shown tables, the notes and the output directory, for JSON."""
        tables = {name: table.to_dict("records") for name, table in self.tables.items()}
        return {**tables, "notes": self.notes, "folder": str(self.folder)}


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3f}" if abs(value) >= 0.01 or value == 0 else f"{value:.2g}"


def _format_markdown(table: pd.DataFrame) -> str:
    def format_row(cells: Any) -> str:
        escaped = (html.escape(_format_cell(cell)).replace("|", "&#124;") for cell in cells)
        return "| " + " | ".join(escaped) + " |"

    rows = map(format_row, table.itertuples(index=False))
    return "\n".join([format_row(table.columns), "|---" * table.shape[1] + "|", *rows])
