"""Forward selection of columns by their conditional information about a target."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ..._utils.samples import draw_permutation
from ..estimate import LN2
from .additive import (
    CELL_BITS,
    CELL_COUNT,
    AdditiveModel,
    ClassModel,
    LocationScaleModel,
    pair_cells,
)
from .inputs import read_features_and_target
from .ranks import (
    Booleans,
    Floats,
    Integers,
    RankedColumns,
    assign_bins,
    break_ties,
    compute_normal_scores,
    create_tie_generator,
    rank_columns,
)
from .scoring import compute_entropy_limits, score_columns

# A random subset of this many rows resolves gains of about 0.0005 bits.
MAX_ROW_COUNT = 50_000
# Beyond this many classes, several share one logit.
MAX_CLASS_COUNT = 64
# Whole numbers are counts if rank correlation explains this fraction of the best column's score.
MIN_ORDERED_FRACTION = 0.3
# A column is a near copy of another if they share this many bits (a correlation of 0.95), or
# this fraction of its entropy if it is discrete.
COPY_BITS = 1.7
COPY_ENTROPY_FRACTION = 0.9
# Most of a near copy's gain is the model's error on the original, so only this fraction counts.
COPY_GAIN_FRACTION = 0.1
# The search for pairs is quadratic in the columns. These bound its columns, its multiplications,
# the gradient components that it examines, and the pairs that it passes on.
MAX_PAIR_COLUMNS = 2000
MAX_PAIR_OPERATIONS = 2e11
MAX_GRADIENT_COMPONENTS = 4
PAIR_CANDIDATE_COUNT = 64
# Three orthogonal functions of a column's quartile.
WALSH_FUNCTIONS = np.array([[1, 1, 1], [1, -1, -1], [-1, -1, 1], [-1, 1, -1]], np.float32)


class SelectedColumn(NamedTuple):
    """A column's index, and whether it adds significant information to those before it."""

    column_index: int
    is_significant: bool


def select_features(x: Any, y: Any, feature_count: int = 10, seed: int = 0) -> Integers:
    """Selects columns one by one, each adding the most information to those before it.

    A copy of a selected column adds nothing, and two columns that are informative only together
    are selected together. Rows with a missing target are excluded. A missing feature is a value
    of its own.

    Arguments:
        x: A tensor, array or DataFrame ``(N, d)``, as in :func:`score_features`.
        y: The target ``(N,)``: numbers, or class labels in any coding.
        feature_count: The number of columns to select. A narrower table yields all its columns.
        seed: Seeds the noise that breaks ties, and the subset of a large table's rows.

    Returns:
        Column indices ``(feature_count,)``, in the order of selection.

    >>> x = np.random.default_rng(0).standard_normal((2000, 20))
    >>> select_features(x, x[:, 4] * x[:, 7] > 0, feature_count=2)
    array([4, 7])
    """
    selection = iterate_selection(x, y, feature_count, seed)
    return np.array([column.column_index for column in selection])


def iterate_selection(x: Any, y: Any, feature_count: int, seed: int) -> Iterator[SelectedColumn]:
    """Yields the columns of :func:`select_features` lazily."""
    if not isinstance(feature_count, Integral) or feature_count < 1:
        raise ValueError(f"got feature_count={feature_count!r}, expected a positive integer")
    features, target = read_features_and_target(x, y)
    rows = draw_permutation(target.values.shape[1], seed)[:MAX_ROW_COUNT].sort().values.numpy()
    values = features.values[:, rows]
    columns = rank_columns(np.where(np.isnan(values), np.inf, values), features.is_categorical)
    search = _ForwardSearch(
        columns, rank_columns(target.values[:, rows], target.is_categorical, True), seed
    )
    return search.iterate_columns(min(feature_count, len(columns)))


class _ForwardSearch:
    """Alternates between fitting a model to the selected columns and testing the others on it."""

    def __init__(self, columns: RankedColumns, target: RankedColumns, seed: int) -> None:
        self.columns, self.seed = columns, seed
        self.bins = _assign_term_bins(columns)
        self.scores = score_columns(columns, target, seed)
        self.entropies = compute_entropy_limits(columns) / LN2
        best = int(self.scores.argmax())
        self.model = _create_model(target, columns.ranks[best], self.scores[best], seed)
        self.selected: list[int] = []
        self.terms: list[Integers] = []
        self.is_copy: Booleans = columns.level_counts == 1

    def iterate_columns(self, feature_count: int) -> Iterator[SelectedColumn]:
        pairs, is_search_current = np.empty((2, 0), int), False
        while (free_count := feature_count - len(self.selected)) > 0:
            gains = self._evaluate_columns()
            is_significant = bool(gains.max() > 0)
            if free_count > 1 and not is_search_current and not (self.selected and is_significant):
                pairs, is_search_current = self._search_pairs(), True
            pair, pair_gain = self._choose_pair(pairs) if free_count > 1 else ([], 0.0)
            if pair_gain / 2 > max(gains.max(), 0):
                indices, is_significant = pair, True
            elif not self.selected:
                indices = [int(np.where(self.is_copy, -1, self.scores).argmax())]
            else:
                # Where no column adds significantly, copies come last.
                priorities = gains if is_significant else np.where(self.is_copy, gains - 1, gains)
                indices = [int(priorities.argmax())]
            for index in indices:
                yield SelectedColumn(index, is_significant)
                self._add_column(index)
            self.model.fit_terms(np.stack(self.terms))
            is_search_current &= not is_significant

    def _add_column(self, index: int) -> None:
        self.terms += [self.bins[index], *pair_cells(self.bins[self.selected], self.bins[index])]
        self.selected.append(index)
        shared = score_columns(self.columns, self.columns[index : index + 1], self.seed)
        limits = np.where(
            self.entropies < np.inf, COPY_ENTROPY_FRACTION * self.entropies, COPY_BITS
        )
        self.is_copy |= shared >= limits

    def _evaluate_columns(self) -> Floats:
        """The gain of each column's best term: alone, or paired with a selected column."""
        log_odds = math.log(len(self.bins) * (len(self.selected) + 1) * CELL_BITS)
        gains = self.model.evaluate_terms(self.bins, log_odds).gains
        for index in self.selected:
            cells = pair_cells(self.bins[index], self.bins)
            gains = np.maximum(gains, self.model.evaluate_terms(cells, log_odds).gains)
        # The offset makes a copy's gain count only if it is well beyond chance.
        copy_gains = np.minimum(COPY_GAIN_FRACTION * gains - log_odds / self.bins.shape[1], gains)
        gains = np.where(self.is_copy, copy_gains, gains)
        gains[self.selected] = -np.inf
        return gains

    def _choose_pair(self, pairs: Integers) -> tuple[list[int], float]:
        """Returns the best of the candidate pairs ``(2, p)`` that is still new, and its gain."""
        pairs = pairs[:, ~(self.is_copy[pairs] | np.isin(pairs, self.selected)).any(0)]
        if not pairs.size:
            return [], 0.0
        log_odds = math.log(len(self.bins) ** 2 * CELL_BITS)
        gains = self.model.evaluate_terms(pair_cells(*self.bins[pairs]), log_odds).gains
        return sorted(pairs[:, gains.argmax()].tolist()), float(gains.max())

    def _search_pairs(self) -> Integers:
        """Finds the pairs ``(2, p)`` whose products correlate most with the model's gradients."""
        order = np.argsort(-self.scores, kind="stable")
        indices = order[~self.is_copy[order]][:MAX_PAIR_COLUMNS]
        if len(indices) < 2:
            return np.empty((2, 0), int)
        gradients = self.model.compute_derivatives()[0]
        components, singular_values, _ = np.linalg.svd(gradients, full_matrices=False)
        rank = round(len(singular_values) * self.model.free_fraction)
        components = components.T[: np.clip(rank, 1, MAX_GRADIENT_COMPONENTS)]
        width = len(indices) * WALSH_FUNCTIONS.shape[1]
        row_count = int(MAX_PAIR_OPERATIONS / width**2 / len(components))
        rows = draw_permutation(len(gradients), self.seed)[:row_count].numpy()
        basis = WALSH_FUNCTIONS[self.bins[indices][:, rows].T >> CELL_BITS - 2].reshape(-1, width)
        basis -= basis.mean(0)
        basis /= basis.std(0).clip(np.finfo(np.float32).eps)
        statistics = np.zeros((len(indices), len(indices)))
        for component in components[:, rows]:
            products = np.square((basis.T * component) @ basis)
            statistics += np.einsum("iajb->ij", products.reshape(len(indices), 3, len(indices), 3))
        pairs = np.stack(np.triu_indices(len(indices), 1))
        return indices[pairs[:, np.argsort(-statistics[*pairs])[:PAIR_CANDIDATE_COUNT]]]


def _assign_term_bins(columns: RankedColumns) -> Integers:
    """Quantile bins ``(d, n)``, except that categories are spread evenly if each can have a bin."""
    bins = assign_bins(columns.ranks, CELL_COUNT).astype(np.uint8)
    is_spread = columns.is_nominal & ~columns.is_ambiguous & (columns.level_counts <= CELL_COUNT)
    bins[is_spread] = columns.codes[is_spread] * CELL_COUNT // columns.level_counts[is_spread, None]
    return bins


def _create_model(
    target: RankedColumns, best_ranks: Integers, best_score: float, seed: int
) -> AdditiveModel:
    """Chooses between classes and numbers. The highest-scoring column decides for whole numbers."""
    generator = create_tie_generator(seed)
    values, column = (
        compute_normal_scores(break_ties(ranks, generator))
        for ranks in (target.ranks[0], best_ranks)
    )
    is_ordered = np.corrcoef(values, column)[0, 1] ** 2 > 1 - 4 ** -(
        MIN_ORDERED_FRACTION * best_score
    )
    if not is_ordered if target.is_ambiguous[0] else target.is_nominal[0]:
        classes = rank_columns(target.codes.astype(float), np.array([True])).codes[0]
        return ClassModel(classes % MAX_CLASS_COUNT)
    return LocationScaleModel(values)
