"""The layout of delimited text: its encoding, separator, header and column types."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable
from itertools import compress, islice
from typing import NamedTuple

Row = list[str]

# The lines that determine the layout: the fewer if they are long.
MIN_HEAD_LINE_COUNT, MAX_HEAD_LINE_COUNT = 30, 100
BODY_ROW_COUNT = 5  # of those, the last rows, which determine the column types
MAX_SNIFFED_CHARACTERS = 20_000
# With fewer rows, a row or a column can fit a pattern by chance.
MIN_PATTERN_ROW_COUNT = 20
SEPARATORS = (",", ";", "\t", "|", " ")

# In a text column, only these mean a missing value: "-", "?" or "None" can be class labels.
MISSING_TEXT = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
MISSING_NUMBERS = MISSING_TEXT | {
    *("na", "NAN", "-nan", "None", "?", "-", "--", "."),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
}
# Also matches formatted numbers, so that they are rejected instead of being read as labels.
NUMBER = re.compile(
    r"[-+−(]?[$€£]? ?(\d+[.,．]?\d*|[.,]\d+|\d{1,3}([., '\xa0\u202f]\d{3})+([.,]\d+)?|inf(inity)?)"
    r"(e[-+−]?\d+)?\s?[-%$€£)]?",
    re.IGNORECASE,
)
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Layout(NamedTuple):
    """How to parse a table."""

    separator: str
    decimal_mark: str
    header: Row
    """One name per column, or empty if there is no header."""
    start: int
    """The number of lines above the data."""
    is_numeric: list[bool]
    """Whether each column holds numbers."""


def convert_to_utf8(data: bytes) -> bytes:
    """Converts text in any encoding to UTF-8 without a byte-order mark."""
    if not data.isascii() or b"\0" in data:
        import chardet

        if encoding := chardet.detect(data, max_bytes=len(data))["encoding"]:
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
        if not encoding or b"\0" in data:
            raise ValueError("it holds binary data")
    return data


def open_text(data: bytes) -> io.TextIOWrapper:
    """Returns the lines of UTF-8 data, with any line ending."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8")


def split_rows(lines: Iterable[str], separator: str) -> Iterable[Row]:
    """Splits lines into cells. A blank line gives an empty list."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def infer_layout(data: bytes, required: Collection[str] = ()) -> Layout:
    """Infers the layout of UTF-8 data from its first lines.

    Arguments:
        data: The contents of the file.
        required: Lower-case names that identify the header. Without them, a header is optional.
    """
    text = open_text(data)
    lines = list(islice(text, MIN_HEAD_LINE_COUNT))
    if sum(map(len, lines)) < MAX_SNIFFED_CHARACTERS:
        lines += islice(text, MAX_HEAD_LINE_COUNT - MIN_HEAD_LINE_COUNT)
    separator = _infer_separator(lines)
    rows = list(split_rows(lines, separator))
    body = _get_body(rows)
    is_numeric = _infer_numeric_columns(body)
    if required:
        header, start = _find_required_header(rows, required)
    else:
        header, start = _find_optional_header(rows, is_numeric)
        if header:
            last_line = next(line for line in reversed(lines) if not line.isspace())
            header = _fit_header(header, rows[start:], len(is_numeric), separator, last_line)
    width = max(map(len, [header, *rows[start:]]))
    # A comma-separated file can hold decimal commas only inside quotes.
    has_commas = ('"' if separator == "," else ",") in "".join(lines[start:])
    return Layout(
        separator,
        _infer_decimal_mark(rows[start:], separator) if has_commas else ".",
        header and header + [""] * (width - len(header)),
        start,
        (is_numeric + [False] * width)[:width],
    )


def _strip_cells(row: Row) -> Row:
    """Removes spaces around the cells, and empty cells from the end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _infer_separator(lines: list[str]) -> str:
    lines = [line for line in lines if not line.isspace()]
    # The first half can hold title lines.
    sample = "".join(lines[len(lines) // 2 :])[:MAX_SNIFFED_CHARACTERS]
    if all(map(DECIMAL_COMMA.fullmatch, sample.split())) and re.search(r",0\d", "".join(lines)):
        return ";"  # One column: no integer is written like the 05 of 1,05.
    candidates = [separator for separator in SEPARATORS if separator in sample]
    if candidates == [" "] and _is_label_column(lines):
        return ";"
    if len(candidates) <= 1:
        return candidates[0] if candidates else ";"
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or ";"


def _is_label_column(lines: list[str]) -> bool:
    """Whether lines with spaces are labels such as ``tabby cat`` or ``stage 2``, not columns."""
    rows = [line.split() for line in lines]
    words = [word for row in rows[len(rows) // 2 :] for word in row]
    if not any(map(NUMBER.fullmatch, words)):
        return True
    first_words = [row[0] for row in rows]
    is_ragged = len(set(map(len, rows))) > 1
    has_repeats = len(set(first_words)) < len(first_words)  # unlike R's row names
    return is_ragged and has_repeats and not any(map(NUMBER.fullmatch, first_words))


def _get_body(rows: list[Row]) -> list[Row]:
    """The last few non-empty rows. In a short file, the first half is excluded."""
    filled_rows = filter(None, map(_strip_cells, reversed(rows)))
    last_rows = list(islice(filled_rows, 2 * BODY_ROW_COUNT))
    return last_rows[: (len(last_rows) + 1) // 2]


def _infer_numeric_columns(body: list[Row]) -> list[bool]:
    def is_numeric(index: int) -> bool:
        cells = [row[index] for row in body if index < len(row) and row[index]]
        return any(map(NUMBER.fullmatch, cells)) or (
            bool(cells) and all(cell in MISSING_NUMBERS for cell in cells)
        )

    return [is_numeric(index) for index in range(max(map(len, body), default=0))]


def _infer_decimal_mark(rows: list[Row], separator: str) -> str:
    """A comma, unless every comma could be a thousands separator: those cells then stay text."""
    cells = filter(DECIMAL_COMMA.fullmatch, (cell.strip() for row in rows for cell in row))
    return "," if any(separator == ";" or not THOUSANDS.fullmatch(cell) for cell in cells) else "."


def _find_required_header(rows: list[Row], required: Collection[str]) -> tuple[Row, int]:
    """Returns the column names, and the number of lines above the data."""
    for index, row in enumerate(map(_strip_cells, rows)):
        names = [cell.casefold() for cell in row]
        if all(names.count(name) == 1 for name in required):
            return row, index + 1
    raise ValueError(f"expected a header that names each of {', '.join(required)} once")


def _find_optional_header(rows: list[Row], is_numeric: list[bool]) -> tuple[Row, int]:
    """As :func:`_find_required_header`. The data start at the first row that fits the body."""
    width = len(is_numeric)
    if not any(is_numeric):
        return _find_text_header(rows, width)
    header: Row = []
    start = 0
    for index, row in enumerate(map(_strip_cells, rows)):
        number_count, text_count = _count_cell_types(row, is_numeric)
        if not text_count and len(row) >= width:
            is_data = True
        elif not number_count:
            is_data = False
        elif len(header) >= width:
            is_data = True  # An incomplete or invalid row, which is reported later.
        else:
            next_row = next(filter(None, map(_strip_cells, rows[index + 1 :])), [])
            is_title = len(next_row) >= width and not _count_cell_types(next_row, is_numeric)[0]
            is_data = not is_title and (len(row) >= width or not text_count)
        if is_data and (
            len(header) >= width or not _is_numeric_header(row, rows[index + 1 :], is_numeric)
        ):
            return header, start
        if row:
            start = index + 1
            header = header if len(header) >= width and _is_unit_row(row, width) else row
    raise ValueError("expected rows of values, found none")


def _is_unit_row(row: Row, width: int) -> bool:
    """Whether a row below a header cannot name the columns, as in ``kg,kg`` or ``(m),(s)``."""
    return len(set(row)) < width or any(cell.startswith(("(", "[")) for cell in row)


def _count_cell_types(row: Row, is_numeric: list[bool]) -> tuple[int, int]:
    """Counts the numbers and the text among the cells of numeric columns."""
    cells = [cell for cell in compress(row, is_numeric) if cell not in MISSING_NUMBERS]
    number_count = sum(1 for cell in cells if NUMBER.fullmatch(cell))
    return number_count, len(cells) - number_count


def _find_text_header(rows: list[Row], width: int) -> tuple[Row, int]:
    """In a table of labels, the first full row is a header unless one of its labels recurs."""
    filled_rows = [(i, row) for i, row in enumerate(map(_strip_cells, rows)) if len(row) >= width]
    if len(filled_rows) < 2 or not width:
        raise ValueError("expected rows of values, found none")
    (index, first_row), *other_rows = filled_rows
    if any(a and a == b for _, row in other_rows for a, b in zip(first_row, row)):
        return [], index
    return first_row, index + 1


def _fit_header(header: Row, rows: list[Row], width: int, separator: str, line: str) -> Row:
    """Returns the names in the row above the data, or none if that row is a title.

    Arguments:
        header: That row.
        rows: The rows of data.
        width: The number of columns.
        separator: The column separator.
        line: One line of the data, with its quotes.
    """
    if header[0].startswith("#") and (header[0] != "#" or len(header) > width):
        # numpy.savetxt writes the header as a comment.
        header = [name for name in [header[0][1:].strip()] if name] + header[1:]
    if len(header) != width - 1:
        return header if width <= len(header) <= max(map(len, rows)) else []
    if (separator, width) == (",", 2) and not _has_fractions(rows) and not re.search("[a-z]", line):
        raise ValueError(
            f"{line.strip()!r} is either two integers or one number with a decimal comma; name "
            "both columns, or use decimal points"
        )
    # R's write.table omits the name of the column of row names.
    labels = [row[0] for row in rows if any(row)]
    is_text = line.startswith('"') or not any(map(NUMBER.fullmatch, labels))
    is_row_numbers = labels == [str(i + 1) for i in range(len(labels))]
    has_row_names = is_row_numbers or (is_text and not _has_fractions([labels]))
    return ["", *header] if has_row_names and len(set(labels)) == len(labels) else []


def _is_numeric_header(row: Row, rows_below: list[Row], is_numeric: list[bool]) -> bool:
    """Whether ``row`` names columns by integers, such as pandas' 0, 1, 2, or wavelengths."""
    cells = {i: cell for i, cell in enumerate(row[: len(is_numeric)]) if cell and is_numeric[i]}
    integers = {i: int(cell) for i, cell in cells.items() if cell.isdecimal()}
    values = list(integers.values())
    is_range = sorted(values) == list(range(len(values)))
    is_ascending = len(values) > 1 and values == sorted(set(values))
    if not values or not (is_range or is_ascending):
        return False
    if other_cells := [cell for cell in cells.values() if not cell.isdecimal()]:
        return not any(cell in MISSING_NUMBERS or NUMBER.fullmatch(cell) for cell in other_cells)
    if not row[0] and (is_range or _has_fractions(rows_below)):
        return True
    columns = {i: _parse_column(rows_below, i) for i in integers}
    if is_range and _has_fractions(rows_below):
        return True
    if min(map(len, columns.values())) < MIN_PATTERN_ROW_COUNT:
        return False
    # How far each integer lies outside the range of its column, relative to that range.
    excesses = [
        max(min(column) - integers[i], integers[i] - max(column)) / (max(column) - min(column) or 1)
        for i, column in columns.items()
    ]
    if (max(excesses) if is_range else min(excesses)) > 1:
        return True
    if is_range and len(values) > 1 and min(excesses) > 0:
        raise ValueError(f"the row {', '.join(row)} is either a header or data; name the columns")
    return False


def _parse_column(rows: list[Row], index: int) -> list[float]:
    cells = (row[index].strip().replace(",", ".") for row in rows if index < len(row))
    return [float(cell) for cell in cells if re.fullmatch(r"[-+]?\d+\.?\d*(e[-+]?\d+)?", cell)]


def _has_fractions(rows: list[Row]) -> bool:
    return any(
        ("." in cell or "," in cell) and NUMBER.fullmatch(cell.strip())
        for row in rows
        for cell in row
    )
