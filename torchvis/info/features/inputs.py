"""Validation of a table and its target."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._utils.samples import MIN_SAMPLES
from ..encoding import EncodedColumns, decode_one_hot, encode_columns
from ..preprocessing import find_repeated_rows
from ..variable import Variable, hash_rows
from .ranks import Booleans, Floats, Integers


class Table(NamedTuple):
    """Columns as numbers ``(d, n)`` with NaN for missing values, and which are categories."""

    values: Floats
    is_categorical: Booleans

    def select_cells(
        self, columns: Sequence[int] | Integers | slice, is_row_included: Booleans | None = None
    ) -> "Table":
        """Returns the given columns, restricted to the rows of a mask."""
        values = self.values[columns]
        if is_row_included is not None and not is_row_included.all():
            values = values.compress(is_row_included, axis=1)
        return Table(values, self.is_categorical[columns])


def read_features(x: Any) -> Table:
    """Converts a user's table, and keeps one row of each duplicated record."""
    table = _convert_columns(encode_columns(x))
    table = table.select_cells(slice(None), _find_distinct_records(table))
    _check_shape(table)
    return table


def read_features_and_target(x: Any, y: Any) -> tuple[Table, Table]:
    """As :func:`read_features`, without the rows in which the target is missing."""
    features = _convert_columns(encode_columns(x))
    target = _convert_columns(decode_one_hot(encode_columns(y)))
    if (shape := target.values.T.shape) != (row_count := features.values.shape[1], 1):
        raise ValueError(
            f"got y of shape {shape} for x of {row_count} rows, expected one column of "
            f"{row_count} values or one-hot labels"
        )
    is_row_included = ~np.isnan(target.values[0]) & _find_distinct_records(features, target)
    features = features.select_cells(slice(None), is_row_included)
    _check_shape(features)
    return features, target.select_cells(slice(None), is_row_included)


def _convert_columns(columns: EncodedColumns) -> Table:
    values = columns.values.cpu().numpy().T
    return Table(np.ascontiguousarray(values, np.float64), columns.is_categorical.cpu().numpy())


def _check_shape(table: Table) -> None:
    column_count, row_count = table.values.shape
    if row_count < MIN_SAMPLES or not column_count:
        raise ValueError(
            f"got {row_count} usable rows of {column_count} columns, expected at least "
            f"{MIN_SAMPLES} rows and 1 column; repeated rows and missing targets do not count"
        )


def _find_distinct_records(*tables: Table) -> Booleans:
    """Marks the first row of each record, since repeated rows would pass for dependence."""
    values = [torch.from_numpy(table.values).T for table in tables]
    row_count = len(values[0])
    # Most tables are cleared by one column or by their hashes, without sorting every column.
    if any(len(x[:, :1].unique()) == row_count for x in values) or not values[0].numel():
        return np.ones(row_count, bool)
    joint = torch.cat(values, 1)
    if len(hash_rows(joint).unique()) == row_count:
        return np.ones(row_count, bool)
    is_categorical = torch.from_numpy(np.concatenate([table.is_categorical for table in tables]))
    is_whole = ((joint % 1 == 0) | joint.isnan()).all(0)
    return ~find_repeated_rows([Variable(joint, is_categorical, is_whole)]).numpy()
