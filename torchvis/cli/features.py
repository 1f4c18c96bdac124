"""The ``features`` command."""

import reprlib
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import commands, echo_json, json_option

if TYPE_CHECKING:
    import pandas as pd

MAX_LISTED_COLUMNS = 30


@commands.command(name="features")
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@click.option("--count", type=click.IntRange(min=0), default=10, help="The most columns to select.")
@click.option("--seed", default=0, help="Seeds the noise that breaks ties.")
@json_option
def rank_features(table: Path, target: str, count: int, seed: int, as_json: bool) -> None:
    """Rank and select the columns of a table by their information about one column.

    TABLE is a CSV, TSV or Excel file. For each column, `bits` is its mutual information with the
    target, and `rows` counts the rows where neither is missing. `selected` numbers the columns
    that add significant information to those selected before them.
    """
    from ..data import read_dataframe

    features = read_dataframe(table)
    target = _find_column(features, target, table)
    labels = features.pop(target)
    rows, selected = _evaluate_columns(features, labels, count, seed)
    if missing_count := int(labels.isna().sum()):
        click.echo(f"Excluded {missing_count} rows in which {target!r} is missing.", err=True)
    if as_json:
        echo_json({"target": target, "unit": "bits", "features": rows, "selected": selected})
    else:
        click.echo(_format_ranking(rows, selected))


def _find_column(frame: "pd.DataFrame", name: str, path: Path) -> str:
    """Returns the column of that name, in another case if no name matches exactly."""
    matches = [column for column in frame if column.casefold() == name.casefold()]
    if name not in frame and len(matches) != 1:
        names = reprlib.Repr(maxlist=MAX_LISTED_COLUMNS).repr(list(frame))
        raise ValueError(f"got --target {name!r}, expected one of the columns of {path}: {names}")
    return name if name in frame else matches[0]


def _evaluate_columns(
    features: "pd.DataFrame", labels: "pd.Series", count: int, seed: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns a record per column in descending order of score, and the selected names."""
    from ..info.features import score_features
    from ..info.features.selection import iterate_selection

    scores, row_counts = score_features(features, labels, seed), features[labels.notna()].count()
    rows = [
        {"column": name, "bits": float(score), "rows": int(row_count)}
        for name, score, row_count in zip(features, scores, row_counts, strict=True)
    ]
    selection = iterate_selection(features, labels, count, seed) if count else ()
    significant = takewhile(lambda column: column.is_significant, selection)
    selected = [features.columns[column.column_index] for column in significant]
    return sorted(rows, key=lambda row: -row["bits"]), selected


def _format_ranking(rows: list[dict[str, Any]], selected: list[str]) -> str:
    positions = {name: position for position, name in enumerate(selected, 1)}
    # A name may contain line breaks or terminal control characters.
    names = [row["column"] if row["column"].isprintable() else repr(row["column"]) for row in rows]
    width = max(map(len, ["column", *names]))
    lines = [f"{'column':{width}}  {'bits':>6}  {'rows':>8}  selected"]
    for name, row in zip(names, rows, strict=True):
        position = positions.get(row["column"], "")
        lines.append(f"{name:{width}}  {row['bits']:6.3f}  {row['rows']:8}  {position:>8}".rstrip())
    return "\n".join(lines)
