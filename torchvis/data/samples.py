"""Reading several files of samples whose rows or columns must correspond."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._utils.files import PathLike
from .files import format_names
from .layout import MIN_PATTERN_ROW_COUNT
from .tables import check_no_row_numbers, read_labelled_table, read_npy

type Samples = NDArray[Any] | pd.DataFrame

# A text column with a higher fraction of distinct values holds names or dates, not class labels.
MAX_DISTINCT_FRACTION = 0.9
MAX_EXACT_INTEGER = 2**53


def read_paired_samples(paths: Sequence[PathLike]) -> list[Samples]:
    """Reads files whose rows are observations of the same samples.

    A row with a missing value in any table is excluded from every file, with a warning.

    Arguments:
        paths: ``.npy`` files, or tables as for :func:`read_dataframe`.
    """
    samples: list[Samples] = []
    row_labels = {}
    for path in paths:
        if Path(path).suffix.lower() == ".npy":
            samples.append(np.atleast_1d(read_npy(path)))
        else:
            table, row_labels[path] = _read_variables(path, keep_empty_rows=len(paths) > 1)
            samples.append(table)
    samples = _align_rows(samples, paths)
    _check_row_labels(row_labels)
    is_incomplete = np.zeros(len(samples[0]), bool)
    for table in (x for x in samples if isinstance(x, pd.DataFrame)):
        is_incomplete |= table.isna().to_numpy().any(axis=1)
    if is_incomplete.all():
        raise ValueError(f"all {len(is_incomplete)} rows of {format_names(paths)} lack a value")
    if is_incomplete.any():
        warnings.warn(
            f"excluded {is_incomplete.sum()} of {len(is_incomplete)} rows of "
            f"{format_names(paths)}, which have missing values",
            stacklevel=2,
        )
        samples = [x[~is_incomplete] for x in samples]
    return [_restore_integers(x) for x in samples]


def read_unpaired_samples(first_path: PathLike, second_path: PathLike) -> list[Samples]:
    """Reads two sets of samples of the same variables, and matches their columns by name.

    Columns are matched by position if a file has no header, or if no name occurs in both files.
    """
    first, second = (read_paired_samples([path])[0] for path in (first_path, second_path))
    if not (isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame)):
        return [first, second]
    names, other_names = ([name.casefold() for name in x.columns] for x in (first, second))
    has_headers = all(x.attrs["has_header"] for x in (first, second))
    if has_headers and names != other_names and set(names) & set(other_names):
        if sorted(names) != sorted(other_names) or len(set(names)) < len(names):
            raise ValueError(
                f"{first_path} has the columns {format_names(names)}, and {second_path} has "
                f"{format_names(other_names)}; expected the same names in any order"
            )
        second = second.iloc[:, [other_names.index(name) for name in names]]
    return [
        first,
        second.set_axis(first.columns, axis=1) if len(names) == len(other_names) else second,
    ]


def _read_variables(path: PathLike, keep_empty_rows: bool) -> tuple[pd.DataFrame, pd.Series | None]:
    table, row_labels, has_header = read_labelled_table(path, keep_empty_rows)
    table.attrs["has_header"] = has_header
    check_no_row_numbers(table, path)
    if empty_names := table.columns[table.count() == 0].tolist():
        raise ValueError(f"{path}: the columns {empty_names} are empty; remove them")
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        count = column.count()
        if count >= MIN_PATTERN_ROW_COUNT and column.nunique() > MAX_DISTINCT_FRACTION * count:
            raise ValueError(
                f"{path}: column {name!r} holds {column.nunique()} distinct strings in {count} "
                "rows, expected numbers or class labels; name it 'id' to exclude it"
            )
    return table, row_labels


def _restore_integers(samples: Samples) -> Samples:
    """Converts columns of whole numbers to integers, since pandas writes 3 as 3.0 beside a NaN."""
    if not isinstance(samples, pd.DataFrame):
        return samples
    floats = samples.select_dtypes("float")
    is_whole = ((floats.round() == floats) & (floats.abs() <= MAX_EXACT_INTEGER)).all()
    return samples.astype(dict.fromkeys(floats.columns[is_whole], np.int64))


def _align_rows(samples: list[Samples], paths: Sequence[PathLike]) -> list[Samples]:
    """Returns samples of equal length, or raises an error if their rows do not correspond."""
    lengths = [len(x) for x in samples]
    if len(set(lengths)) == 1:
        return samples
    for candidates in (
        [_drop_default_header(x) if len(x) > min(lengths) else x for x in samples],
        [_drop_empty_rows(x) for x in samples],
    ):
        if len(set(map(len, candidates))) == 1:
            return candidates
    counts = ", ".join(f"{length} in {path}" for length, path in zip(lengths, paths))
    raise ValueError(
        f"got different numbers of rows ({counts}), expected one row per sample in each file; "
        "an empty row in a file of one column counts as a missing value"
    )


def _drop_default_header(samples: Samples) -> Samples:
    """Above small integers, pandas' header 0, 1, 2 is indistinguishable from a row of data."""
    if not isinstance(samples, pd.DataFrame) or samples.attrs["has_header"]:
        return samples
    return samples[1:] if samples.iloc[0].tolist() == list(range(samples.shape[1])) else samples


def _drop_empty_rows(samples: Samples) -> Samples:
    """Excel writes a spacer row as empty cells, as pandas does a sample that is all missing."""
    if isinstance(samples, pd.DataFrame) and samples.shape[1] > 1:
        return samples.dropna(how="all")
    return samples


def _check_row_labels(row_labels: dict[PathLike, pd.Series | None]) -> None:
    """Rejects tables that were filtered or sorted separately."""
    labels = {
        path: column.dropna().tolist() for path, column in row_labels.items() if column is not None
    }
    # pandas counts rows from 0, and R from 1.
    keys = [
        list(range(len(values))) if values == list(range(1, len(values) + 1)) else values
        for values in labels.values()
    ]
    if any(key != keys[0] for key in keys):
        raise ValueError(
            f"the row labels of {format_names(list(labels))} differ, expected the same samples in "
            "the same order; join the tables on their labels, or remove the labels"
        )
