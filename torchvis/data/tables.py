"""Reading tables from delimited text and Excel workbooks, and samples from tables and arrays."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_number

from .._utils.files import PathLike
from .layout import (
    DECIMAL_COMMA,
    MIN_PATTERN_ROW_COUNT,
    MISSING_NUMBERS,
    MISSING_TEXT,
    NUMBER,
    Layout,
    convert_to_utf8,
    infer_layout,
    open_text,
)

MAX_BYTES = 2**34  # several hundred million numbers
# Up to this size, numpy.loadtxt is faster than pandas, which has a fixed cost of about 0.5 ms.
MAX_LOADTXT_BYTES = 2**15
# From this size, pandas parses in parallel, if it is given a path and low_memory=True.
MIN_PARALLEL_BYTES = 5 * 2**20
# A text column with a higher fraction of numbers is a numeric column with invalid cells. Labels
# such as 1, 2 and "3+" can be mostly integers, but few labels are decimals.
MAX_INTEGER_FRACTION = 0.9
MAX_DECIMAL_FRACTION = 0.25
# The names that pandas and R give to an unnamed index when they read a file and write it again.
UNNAMED_INDEX = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.\d+", re.IGNORECASE)
IDENTIFIER = re.compile(r"id|idx|index|row|no\.|#", re.IGNORECASE)


class LabelledTable(NamedTuple):
    """A table, the column of row labels that was removed from it, and whether it has a header."""

    table: pd.DataFrame
    row_labels: pd.Series | None
    has_header: bool


def read_dataframe(path: PathLike) -> pd.DataFrame:
    r"""Reads a table of numbers and labels, as pandas, R, NumPy or Excel write it.

    The encoding, the separator, the decimal mark, title lines and the header are inferred.
    Empty rows are dropped, and so are columns of row labels: a leading unnamed one, and one of
    distinct values under a name such as ``id``. Text in a numeric column raises an error.

    Arguments:
        path: Delimited text, or an ``.xlsx`` workbook with one sheet of data.

    Returns:
        Integer, float, boolean and string columns, indexed by line number, with NaN for missing
        values. Without a header, the columns are named ``"1"``, ``"2"`` and so on.

    >>> path = getfixture("tmp_path") / "table.csv"
    >>> _ = path.write_text("id;Length;species\n7;1,5;cat\n9;NA;dog\n")
    >>> read_dataframe(path).to_dict("list")
    {'Length': [1.5, nan], 'species': ['cat', 'dog']}
    """
    return read_labelled_table(path).table


def read_samples(path: PathLike) -> NDArray[np.generic]:
    """Reads numeric samples, one per row. Missing values and text raise an error.

    Arguments:
        path: A ``.npy`` file, or a table as for :func:`read_dataframe`.

    Returns:
        The array of a ``.npy`` file as it was saved, or else ``float64`` of shape ``(N, d)``.

    >>> path = getfixture("tmp_path") / "samples.csv"
    >>> pd.DataFrame({"x": [1.5, 2.0], "y": [3, 4]}).to_csv(path)
    >>> read_samples(path).tolist()
    [[1.5, 3.0], [2.0, 4.0]]
    """
    if Path(path).suffix.lower() == ".npy":
        return read_npy(path)
    with _name_file_in_errors(path):
        data = _read_text(path)
        layout = infer_layout(data)
        if (samples := _parse_numeric_array(Path(path), data, layout)) is not None:
            return samples
        table = _parse_table(data, layout)
    table = _split_row_labels(table)[0]
    check_no_row_numbers(table, path)
    return np.column_stack([parse_numbers(column, path) for _, column in table.items()])


def read_npy(path: PathLike) -> NDArray[np.generic]:
    """Reads a ``.npy`` file without unpickling objects."""
    with _name_file_in_errors(path):
        # Memory-mapping rejects a header that specifies more data than the file holds.
        return np.array(np.lib.format.open_memmap(_check_file(path), mode="r"))


def read_table(
    path: PathLike, required: Collection[str] = (), text: Collection[str] = ()
) -> pd.DataFrame:
    """Reads every column of a table, under lower-case names and indexed by line number.

    Arguments:
        path: A file, as for :func:`read_dataframe`.
        required: Lower-case names that the header must hold.
        text: Lower-case names of columns that stay text, even if they look like numbers.
    """
    with _name_file_in_errors(path):
        data = _read_text(path)
        return _parse_table(data, infer_layout(data, required), text).rename(columns=str.casefold)


def read_labelled_table(path: PathLike, keep_empty_rows: bool = False) -> LabelledTable:
    """As :func:`read_dataframe`, and returns the row labels too.

    Arguments:
        path: The file.
        keep_empty_rows: Whether a row of empty cells is a sample whose values are all missing.
            A blank line is such a row only in a table of one column.
    """
    with _name_file_in_errors(path):
        data = _read_text(path)
        layout = infer_layout(data)
        table = _parse_table(data, layout, keep_empty_rows=keep_empty_rows)
    table, row_labels = _split_row_labels(table)
    table.columns = pd.Index(_make_names_unique(table.columns))
    for name, dtype in table.dtypes.items():
        if dtype.kind == "O":
            table[name] = _convert_labels(table[name], path)
    return LabelledTable(table, row_labels, bool(layout.header))


def has_column(path: Path, name: str) -> bool:
    """Whether a file is a table whose header has the lower-case ``name``."""
    try:
        return bool(infer_layout(_read_text(path), [name]).header)
    except (ValueError, csv.Error, zipfile.BadZipFile):
        return False


def parse_numbers(column: pd.Series, path: PathLike) -> NDArray[np.float64]:
    """Returns a column as finite numbers, or raises an error that names the first other cell."""
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=np.float64)
    if len(invalid := column[~np.isfinite(values)]):
        # One invalid cell leaves its whole column as text, valid decimal commas included.
        is_valid = invalid.map(lambda cell: bool(DECIMAL_COMMA.fullmatch(str(cell)))).astype(bool)
        invalid = invalid if is_valid.all() else invalid[~is_valid]
        content = "an empty cell or NA" if pd.isna(invalid.iloc[0]) else repr(str(invalid.iloc[0]))
        raise ValueError(
            f"{path}, line {invalid.index[0]}, column {column.name!r}: expected a finite number, "
            f"found {content} ({len(invalid)} of {len(column)} rows are invalid); write plain "
            "numbers, with one kind of decimal mark and no thousands separator"
        )
    return values


def check_no_row_numbers(table: pd.DataFrame, path: PathLike) -> None:
    """Rejects a first column that counts the rows, since it may or may not be a variable."""
    if table.shape[1] < 2 or len(table) < MIN_PATTERN_ROW_COUNT:
        return
    column = table.iloc[:, 0].to_numpy()
    if column.dtype.kind == "i" and column[0] in (0, 1) and (np.diff(column) == 1).all():
        raise ValueError(
            f"{path}: column {table.columns[0]!r} counts the rows; name it 'id' to exclude it, "
            "or write it with decimal points to use it as a variable"
        )


@contextmanager
def _name_file_in_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {path}: {str(error).strip()}") from None


def _check_file(path: PathLike) -> Path:
    path = Path(path)
    if not path.is_file():
        raise ValueError("it is not a file")
    if not 0 < (size := path.stat().st_size) <= MAX_BYTES:
        raise ValueError(f"it holds {size} bytes, expected 1 to {MAX_BYTES}")
    return path


def _read_text(path: PathLike) -> bytes:
    """Returns the table as delimited UTF-8 text without trailing blank lines."""
    path = _check_file(path)
    data = _read_workbook(path) if path.suffix.lower() == ".xlsx" else path.read_bytes()
    data = convert_to_utf8(data)
    return data.rstrip(b"\r\n") if data.endswith((b"\n\n", b"\n\r\n")) else data


def _read_workbook(path: Path) -> bytes:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, engine="openpyxl", keep_default_na=False
    )
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    if len(names) > 1:  # A sheet without numbers holds notes.
        names = [name for name in names if sheets[name].map(is_number).any(axis=None)] or names
    if len(names) != 1:
        raise ValueError(f"it has data in the sheets {names}, expected one; export it as CSV")
    return sheets[names[0]].to_csv(sep="\t", header=False, index=False).encode()


def _parse_numeric_array(path: Path, data: bytes, layout: Layout) -> NDArray[np.float64] | None:
    """The fast path for a table of finite numbers. Returns None for any other table."""
    if not all(layout.is_numeric) or any(map(IDENTIFIER.fullmatch, layout.header)):
        return None
    try:
        if len(data) <= MAX_LOADTXT_BYTES and layout.decimal_mark == ".":
            delimiter = layout.separator.strip(" ") or None
            samples = np.loadtxt(
                open_text(data), comments=None, delimiter=delimiter, skiprows=layout.start, ndmin=2
            )
        else:
            is_parallel = MIN_PARALLEL_BYTES <= len(data) == path.stat().st_size
            samples = _call_read_csv(
                path.absolute() if is_parallel else io.BytesIO(data),
                layout,
                header=None,
                dtype=np.float64,
                na_filter=False,
                low_memory=is_parallel,
            ).to_numpy()
    except ValueError:
        return None
    label_count = len(list(takewhile(UNNAMED_INDEX.fullmatch, layout.header)))
    if not label_count < samples.shape[1] == len(layout.is_numeric):
        return None
    samples = np.require(samples[:, label_count:], requirements="W")
    may_count_rows = samples[-1, 0] - samples[0, 0] == len(samples) - 1
    return None if may_count_rows or not np.isfinite(samples).all() else samples


def _call_read_csv(source: Path | io.BytesIO, layout: Layout, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        source,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal_mark,
        skiprows=layout.start,
        skipinitialspace=True,
        compression=None,
        **options,
    )


def _parse_table(
    data: bytes, layout: Layout, text: Collection[str] = (), keep_empty_rows: bool = False
) -> pd.DataFrame:
    """Parses the rows below the header, and drops empty rows and unnamed empty columns."""
    width = len(layout.is_numeric)
    table = _parse_rows(data, layout, text)
    table.index += layout.start + 1
    is_missing = table.isna().to_numpy()
    if is_missing.all(axis=1).any() and not (keep_empty_rows and width == 1):
        # pandas writes a missing value as "" in a table of one column, so that row is not empty.
        has_only_blank_lines = keep_empty_rows or width == 1
        padding = " \n" if has_only_blank_lines else f' \t\n"{layout.separator}'
        lines = {
            number: line
            for number, line in enumerate(open_text(data), 1)
            if number > layout.start and line.strip(padding)
        }
        # Parsing again without the empty rows keeps the dtypes of integers and booleans.
        table = _parse_rows("".join(lines.values()).encode(), layout._replace(start=0), text)
        table.index = pd.Index(list(lines)[: len(table)])
        is_missing = table.isna().to_numpy()
    if is_missing.all():
        raise ValueError("it has no values below its header")
    table.columns = pd.Index(layout.header or [str(i + 1) for i in range(width)])
    is_unnamed = np.array([not name for name in layout.header or [""] * width])
    is_dropped = is_unnamed & is_missing.all(axis=0)
    return table.loc[:, ~is_dropped] if is_dropped.any() else table


def _parse_rows(data: bytes, layout: Layout, text: Collection[str]) -> pd.DataFrame:
    """Returns one row for each line below the header, blank lines included."""
    text_columns = [i for i, name in enumerate(layout.header) if name.casefold() in text]
    table = _call_read_csv(
        io.BytesIO(data),
        layout,
        names=range(len(layout.is_numeric)),
        dtype=dict.fromkeys(text_columns, str) or None,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values={
            i: {""} if i in text_columns else MISSING_NUMBERS if is_numeric else MISSING_TEXT
            for i, is_numeric in enumerate(layout.is_numeric)
        },
        low_memory=False,  # infers each dtype from the whole column
    )
    if len(table) and not table.index.equals(pd.RangeIndex(len(table))):
        raise ValueError(f"its rows have more than the {table.shape[1]} cells of its first lines")
    return table


def _split_row_labels(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | None]:
    def is_identifier(column: pd.Series) -> bool:
        values = column.dropna()
        return values.is_unique and (values.dtype.kind != "f" or (values % 1 == 0).all())

    is_label, is_leading = [], True
    for index, name in enumerate(table.columns):
        is_leading = is_leading and bool(UNNAMED_INDEX.fullmatch(name))
        is_label.append(
            is_leading or bool(IDENTIFIER.fullmatch(name) and is_identifier(table.iloc[:, index]))
        )
    if all(is_label) or not any(is_label):
        return table, None
    labels = table.loc[:, is_label]
    return table.loc[:, np.logical_not(is_label)], labels.iloc[:, -1]


def _make_names_unique(names: Iterable[str]) -> list[str]:
    """Numbers unnamed columns by position, and appends .1, .2 to repeated names as pandas does."""
    unique_names: dict[str, None] = {}
    for index, name in enumerate(names):
        name = name or str(index + 1)
        candidates = (f"{name}.{number}" if number else name for number in count())
        unique_names[next(x for x in candidates if x not in unique_names)] = None
    return list(unique_names)


def _convert_labels(column: pd.Series, path: PathLike) -> pd.Series:
    """Returns strings or booleans, and rejects a numeric column that holds invalid cells."""
    if infer_dtype(column) == "boolean":
        return column.astype("boolean")
    counts = column.value_counts()
    if any(cell != _normalize_label(cell) for cell in counts.index):
        column = column.map(_normalize_label, na_action="ignore")
        counts = column.value_counts()
    numbers = counts[[bool(NUMBER.fullmatch(cell)) for cell in counts.index]]
    threshold = (
        MAX_INTEGER_FRACTION if all(map(str.isdecimal, numbers.index)) else MAX_DECIMAL_FRACTION
    )
    if numbers.sum() > threshold * counts.sum():
        values = parse_numbers(column.dropna(), path)
        return pd.Series(values, column.dropna().index).reindex(column.index)
    return column


def _normalize_label(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell).strip())
