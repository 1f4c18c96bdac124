"""Conversion of tensors, arrays and tables to numbers, with the type of each column."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._utils.samples import as_rows, convert_to_tensor, promote_to_float

# Larger integers, such as hashed identifiers, would collide in float64.
MAX_EXACT_INTEGER = 2**53


class EncodedColumns(NamedTuple):
    """Samples as numbers.

    Attributes:
        values: Floats ``(N, d)``, with NaN for every kind of missing value.
        is_categorical: ``(d,)``, the boolean, string, categorical and one-hot columns. Their
            values are codes whose order has no meaning.
        is_discrete: ``(d,)``, those columns and the integer ones.
        categories: The original value of each code, for the columns that were recoded.
    """

    values: Tensor
    is_categorical: Tensor
    is_discrete: Tensor
    categories: dict[int, np.ndarray]


def encode_columns(x: Any) -> EncodedColumns:
    """Converts a tensor, array, list, Series or DataFrame, and keeps its columns.

    Strings and categoricals are coded in order of first appearance. Nothing is validated.

    >>> encode_columns(["cat", "dog", None, "cat"]).values.flatten()
    tensor([0., 1., nan, 0.], dtype=torch.float64)
    """
    if not isinstance(x, Tensor) and not _is_numeric_array(x):
        return _encode_table(x)
    tensor = as_rows(convert_to_tensor(x))
    values = promote_to_float(tensor)
    if not tensor.is_floating_point() and values.numel() and values.abs().max() > MAX_EXACT_INTEGER:
        return _encode_table(tensor.cpu().numpy())
    is_discrete = tensor.new_full(
        tensor.shape[1:], not tensor.is_floating_point(), dtype=torch.bool
    )
    return EncodedColumns(values, is_discrete & (tensor.dtype == torch.bool), is_discrete, {})


def decode_one_hot(columns: EncodedColumns) -> EncodedColumns:
    """Returns a one-hot matrix as one categorical column, and other samples unchanged."""
    x = columns.values
    # The first row rules out most inputs without a pass over the data.
    if x.shape[1] < 2 or columns.categories or not (_is_one_hot(x[:1]) and _is_one_hot(x)):
        return columns
    flag = x.new_ones(1, dtype=torch.bool)
    return EncodedColumns(x.argmax(1, keepdim=True).double(), flag, flag, {})


def concatenate_rows(first: EncodedColumns, second: EncodedColumns) -> EncodedColumns:
    """Stacks two sets of samples of the same columns, with one code for each category."""
    values = torch.cat([first.values, second.values.to(first.values.device)])
    categories = {}
    for j in first.categories.keys() | second.categories.keys():
        original = np.concatenate([_decode_column(part, j) for part in (first, second)])
        codes, categories[j] = _factorize_column(original)
        values[:, j] = torch.from_numpy(codes)
    is_categorical = first.is_categorical | second.is_categorical.to(values.device)
    is_discrete = is_categorical | (first.is_discrete & second.is_discrete.to(values.device))
    return EncodedColumns(values, is_categorical, is_discrete, categories)


def _is_numeric_array(x: Any) -> bool:
    if isinstance(x, list | tuple):
        x = np.asarray(x)
    return isinstance(x, np.ndarray) and x.dtype.kind in "biufc"


def _is_one_hot(x: Tensor) -> bool:
    return bool(((x == 0) | (x == 1)).all() and (x.sum(1) == 1).all())


def _encode_table(x: Any) -> EncodedColumns:
    import pandas as pd

    if isinstance(x, np.ma.MaskedArray):
        x = np.where(np.ma.getmaskarray(x), np.array(None), x.data.astype(object))
    if not np.ndim(x) or hasattr(x, "tocsr"):
        raise TypeError(f"got {type(x).__name__}, expected a dense array or table of samples")
    table = pd.DataFrame(x).infer_objects()
    values = np.empty(table.shape)
    is_categorical, is_discrete, categories = [], [], {}
    for j, (_, column) in enumerate(table.items()):
        if column.dtype == object:
            column = column.convert_dtypes()  # Numbers among None or pd.NA.
        kind = column.dtype.kind
        if kind == "c":
            raise TypeError(f"got samples of type {column.dtype}, expected real numbers")
        if kind in "mM":
            column = (column - column.min()).dt.total_seconds() if kind == "M" else column
            column = column.dt.total_seconds() if kind == "m" else column
        if kind in "biufmM":
            values[:, j] = column.to_numpy(float, na_value=np.nan)
        is_identifier = kind in "iu" and (np.abs(values[:, j]) > MAX_EXACT_INTEGER).any()
        if kind not in "biufmM" or (is_identifier and column.nunique() <= len(column) / 2):
            values[:, j], categories[j] = _factorize_column(column)
        is_categorical.append(kind == "b" or j in categories)
        is_discrete.append(kind not in "fmM")
    flags = (torch.tensor(flag, dtype=torch.bool) for flag in (is_categorical, is_discrete))
    return EncodedColumns(torch.from_numpy(values), next(flags), next(flags), categories)


def _factorize_column(column: Any) -> tuple[np.ndarray, np.ndarray]:
    import pandas as pd

    codes, categories = pd.factorize(column)
    return np.where(codes < 0, np.nan, codes), np.asarray(categories, dtype=object)


def _decode_column(columns: EncodedColumns, j: int) -> np.ndarray:
    values = columns.values[:, j].cpu().numpy()
    return columns.categories[j][values.astype(int)] if j in columns.categories else values
