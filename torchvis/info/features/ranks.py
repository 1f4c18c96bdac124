"""Columns as ranks, which keep all mutual information and discard scale and outliers."""

from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ..._utils.samples import create_generator, draw_permutation

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]

# Up to this many distinct values, a contingency table loses nothing by ignoring their order...
MAX_NOMINAL_LEVELS = 32
# ...provided that each value has this many rows on average.
MIN_ROWS_PER_NOMINAL_LEVEL = 20
# With fewer rows per distinct value, a numeric column is continuous.
MIN_ROWS_PER_DISCRETE_LEVEL = 4
# Whole numbers with more levels may be class labels or counts. They are presumed to be labels if
# each level has this many rows, or if they are a discrete target.
MIN_ROWS_PER_PRESUMED_CLASS = 50
# With fewer rows per level than this, most values occur once, and cannot be labels.
MIN_ROWS_PER_POSSIBLE_CLASS = 1.5


@dataclass(frozen=True)
class RankedColumns:
    """The ranks of ``d`` columns of ``n`` rows. Indexing selects columns.

    Attributes:
        ranks: ``(d, n)``, in ``[0, n)``. Tied values have their median rank.
        codes: ``(d, n)``, the index of each value among the distinct values of its column.
        level_counts: ``(d,)``, the number of distinct values.
        is_nominal: ``(d,)``, whether the order of the values is ignored.
        is_ambiguous: ``(d,)``, marks whole numbers, for which ``is_nominal`` is a presumption.
    """

    ranks: Integers
    codes: Integers
    level_counts: Integers
    is_nominal: Booleans
    is_ambiguous: Booleans

    def __len__(self) -> int:
        return len(self.ranks)

    def __getitem__(self, index: slice | Integers) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def row_count(self) -> int:
        """The number of rows, ``n``."""
        return self.ranks.shape[1]


def rank_columns(
    values: Floats, is_categorical: Booleans, is_target: bool = False
) -> RankedColumns:
    """Ranks ``values`` of shape ``(d, n)``, which contain no NaN, along each column."""
    values = np.array(values, order="C")
    column_count, row_count = values.shape
    for index in np.flatnonzero(is_categorical).tolist():
        values[index] = _recode_categories(values[index])
    ranks, codes = np.empty((2, *values.shape), np.int32)
    level_counts = np.full(column_count, row_count)
    is_whole = np.zeros(column_count, bool)
    positions = np.arange(row_count, dtype=np.int32)
    for index, column in enumerate(values):
        order = column.argsort()
        ascending = column[order]
        is_new_level = ascending[1:] != ascending[:-1]
        if is_new_level.all():
            ranks[index][order] = positions
            codes[index] = ranks[index]
            continue
        bounds = np.concatenate([[0], np.flatnonzero(is_new_level) + 1, [row_count]])
        levels = ascending[bounds[:-1]]
        level_counts[index], is_whole[index] = len(levels), (levels == levels.round()).all()
        codes[index][order] = positions[: len(levels)].repeat(np.diff(bounds))
        ranks[index] = ((bounds[:-1] + bounds[1:] - 1) // 2).take(codes[index])
    nominal_limit = np.clip(row_count // MIN_ROWS_PER_NOMINAL_LEVEL, 2, MAX_NOMINAL_LEVELS)
    is_nominal = is_categorical | (level_counts <= nominal_limit)
    rows_per_level = row_count / level_counts
    is_ambiguous = is_whole & ~is_nominal & (rows_per_level >= MIN_ROWS_PER_POSSIBLE_CLASS)
    class_size = MIN_ROWS_PER_DISCRETE_LEVEL if is_target else MIN_ROWS_PER_PRESUMED_CLASS
    is_nominal |= is_ambiguous & (rows_per_level >= class_size)
    return RankedColumns(ranks, codes, level_counts, is_nominal, is_ambiguous)


def _recode_categories(column: Floats) -> Integers:
    """Orders categories by frequency, then at random, so that their original codes do not matter.

    Categories that occur once, such as row identifiers, predict no other row and are merged.
    """
    _, first_rows, codes, counts = np.unique(
        column, return_index=True, return_inverse=True, return_counts=True
    )
    # Not the order of first appearance, which reveals the target in a table sorted by it.
    tie_breakers = draw_permutation(len(column), 0).numpy()[first_rows]
    return np.where(counts > 1, counts * len(column) + tie_breakers, 0)[codes]


def create_tie_generator(seed: int) -> np.random.Generator:
    """A stream that differs from ``default_rng(seed)``, which may have drawn the user's data."""
    return np.random.default_rng(create_generator(seed, "feature ties").initial_seed())


def break_ties(ranks: Integers, generator: np.random.Generator) -> Integers:
    """Returns distinct ranks for one column. Independent noise changes no mutual information."""
    if np.bincount(ranks).max() == 1:
        return ranks
    distinct = np.empty_like(ranks)
    distinct[(ranks + generator.random(len(ranks))).argsort()] = np.arange(len(ranks))
    return distinct


def assign_bins(ranks: Integers, bin_count: int) -> Integers:
    """Returns the index of each rank's quantile bin. Tied values stay in one bin."""
    row_count = ranks.shape[-1]
    return (np.arange(row_count) * bin_count // row_count).take(ranks)


def compute_normal_scores(ranks: Integers) -> Floats:
    """Returns the standard normal quantile of each rank."""
    return _get_normal_quantiles(ranks.shape[-1]).take(ranks)


@lru_cache(maxsize=1)
def _get_normal_quantiles(row_count: int) -> Floats:
    return ndtri(np.arange(1, row_count + 1) / (row_count + 1))
