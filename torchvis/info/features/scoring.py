"""The mutual information between single columns."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ..._utils.samples import MIN_SAMPLES
from ..estimate import LN2
from .copula import compute_gaussian_bound, has_gaussian_copula
from .histograms import (
    MIN_CELL_COUNT,
    choose_bin_count,
    compute_plugin_entropy,
    estimate_from_bins,
    estimate_from_categories,
)
from .inputs import Table, read_features, read_features_and_target
from .neighbours import estimate_ksg, estimate_ross, estimate_step_information
from .ranks import (
    MIN_ROWS_PER_DISCRETE_LEVEL,
    MIN_ROWS_PER_PRESUMED_CLASS,
    Floats,
    Integers,
    RankedColumns,
    assign_bins,
    break_ties,
    compute_normal_scores,
    create_tie_generator,
    rank_columns,
)

# Columns are scored in chunks of this many values, which keeps the intermediates in the cache.
CHUNK_VALUES = 2**18
# Against categories, a numeric column has at most this many bins, and this many rows per bin.
MAX_BIN_COUNT = 256
MIN_ROWS_PER_BIN = 8
# Below this, the test of a Gaussian copula is less precise than the histogram.
MIN_COPULA_NATS = 0.1
# A second estimate replaces the first if it is higher by this many nats times 1 / sqrt(n), which
# is about four standard errors.
OVERRIDE_MARGIN = 3.0
# The step statistic exceeds the mutual information of a smooth dependence by less than this factor.
STEP_STATISTIC_FACTOR = 1.3


def score_features(x: Any, y: Any, seed: int = 0) -> Floats:
    """Estimates the mutual information of each column with a target, in bits.

    It fits scikit-learn's ``SelectKBest(score_func=score_features)``. Each score uses the rows
    in which neither that column nor the target is missing.

    Arguments:
        x: A tensor, array or DataFrame ``(N, d)`` with numeric, boolean, string or categorical
            columns.
        y: The target ``(N,)``: numbers, or class labels in any coding, including one-hot.
        seed: Seeds the noise that breaks ties.

    Returns:
        An array ``(d,)``. A score is at least 0 and at most the entropy of a discrete argument.
        It is ``inf`` if a continuous target is a monotonic function of the column.

    >>> x = np.random.default_rng(0).standard_normal((5000, 3))
    >>> score_features(x, np.where(x[:, 1] > 0, "yes", "no")).round(1)
    array([0., 1., 0.])
    """
    features, target = read_features_and_target(x, y)
    return _score_table(features, target, seed, is_target=True)


def compute_pairwise_information(x: Any, seed: int = 0) -> Floats:
    """Estimates the mutual information of each pair of columns, in bits.

    Arguments:
        x: A tensor, array or DataFrame ``(N, d)``, as in :func:`score_features`.
        seed: Seeds the noise that breaks ties.

    Returns:
        A symmetric array ``(d, d)``. The diagonal is a column's information about itself: the
        entropy of a discrete column, and ``inf`` for a continuous one.

    >>> a, b, c = np.random.default_rng(0).standard_normal((3, 5000))
    >>> compute_pairwise_information(np.stack([a, a + b, c > 0], 1)).round(1)
    array([[inf, 0.5, 0. ],
           [0.5, inf, 0. ],
           [0. , 0. , 1. ]])
    """
    table = read_features(x)
    has_missing = np.isnan(table.values).any(1)
    complete, incomplete = np.flatnonzero(~has_missing), np.flatnonzero(has_missing)
    matrix = np.zeros((len(has_missing), len(has_missing)))
    columns = rank_columns(*table.select_cells(complete))
    for position, index in enumerate(complete.tolist()):
        scores = score_columns(columns[position:], columns[position : position + 1], seed)
        matrix[index, complete[position:]] = matrix[complete[position:], index] = scores
    for position, index in enumerate(incomplete.tolist()):
        others = np.concatenate([complete, incomplete[position:]])
        rows = ~np.isnan(table.values[index])
        scores = _score_table(
            table.select_cells(others, rows), table.select_cells([index], rows), seed
        )
        matrix[index, others] = matrix[others, index] = scores
    return matrix


def _score_table(features: Table, target: Table, seed: int, is_target: bool = False) -> Floats:
    """Scores the columns with the same missing rows together. The target has no missing rows."""
    is_present = ~np.isnan(features.values)
    groups: dict[bytes, list[int]] = {}
    for index, pattern in enumerate(np.packbits(is_present, axis=1)):
        groups.setdefault(pattern.tobytes(), []).append(index)
    scores = np.zeros(len(is_present))
    for indices in groups.values():
        if (rows := is_present[indices[0]]).sum() >= MIN_SAMPLES:
            columns = rank_columns(*features.select_cells(indices, rows))
            ranked_target = rank_columns(*target.select_cells([0], rows), is_target)
            scores[indices] = score_columns(columns, ranked_target, seed)
    return scores


def score_columns(columns: RankedColumns, target: RankedColumns, seed: int) -> Floats:
    """Returns the mutual information of each column with the one column of ``target``, in bits."""
    size = max(CHUNK_VALUES // columns.row_count, 1)
    chunks = (columns[start : start + size] for start in range(0, len(columns), size))
    return np.concatenate([_score_chunk(chunk, target, seed) for chunk in chunks]) / LN2


def _score_chunk(columns: RankedColumns, target: RankedColumns, seed: int) -> Floats:
    """Reads whole numbers as presumed, unless another reading reveals significantly more."""
    margin = OVERRIDE_MARGIN / math.sqrt(columns.row_count)
    scores = np.full(len(columns), -np.inf)
    for _, is_target_nominal in _iterate_readings(target):
        for indices, is_nominal in _iterate_readings(columns):
            estimates = _estimate_information(
                columns[indices], target, is_nominal, is_target_nominal, seed
            )
            is_higher = estimates > scores[indices] + margin
            scores[indices[is_higher]] = estimates[is_higher]
    limits = np.minimum(compute_entropy_limits(columns), compute_entropy_limits(target))
    # A column determines its copy. The estimators would miss that by their bias.
    mirrored = target.level_counts - 1 - target.codes
    is_copy = (columns.codes == target.codes).all(1) | (columns.codes == mirrored).all(1)
    return np.where(is_copy, limits, scores.clip(0, limits))


def _iterate_readings(columns: RankedColumns) -> Iterator[tuple[Integers, bool]]:
    """Yields column indices and whether to read them as nominal, the presumed readings first."""
    is_sparse = columns.level_counts * MIN_ROWS_PER_PRESUMED_CLASS > columns.row_count
    is_uncertain = columns.is_ambiguous & is_sparse
    for is_presumed, is_nominal in product((True, False), repeat=2):
        matches = columns.is_nominal == is_nominal
        is_included = matches if is_presumed else ~matches & is_uncertain
        if is_included.any():
            yield np.flatnonzero(is_included), is_nominal


def compute_entropy_limits(columns: RankedColumns) -> Floats:
    """The entropy of each discrete column, and ``inf`` for each continuous one."""
    is_discrete = columns.level_counts * MIN_ROWS_PER_DISCRETE_LEVEL <= columns.row_count
    is_discrete |= columns.is_nominal
    limits = np.full(len(columns), np.inf)
    limits[is_discrete] = compute_plugin_entropy(columns.codes[is_discrete])
    return limits


def _estimate_information(
    columns: RankedColumns,
    target: RankedColumns,
    is_nominal: bool,
    is_target_nominal: bool,
    seed: int,
) -> Floats:
    if is_nominal and is_target_nominal:
        return estimate_from_categories(columns.codes, target.codes[0], create_tie_generator(seed))
    if is_target_nominal:
        return _estimate_nominal_ordered(target, columns, seed)
    if not is_nominal:
        return _estimate_ordered_ordered(columns, target, seed)
    # Columns with about as many categories have tables of one shape.
    estimates, sizes = np.empty(len(columns)), _round_level_counts(columns)
    for size in np.unique(sizes):
        indices = np.flatnonzero(sizes == size)
        estimates[indices] = _estimate_nominal_ordered(columns[indices], target, seed)
    return estimates


def _round_level_counts(columns: RankedColumns) -> Floats:
    return 2 ** np.ceil(np.log2(columns.level_counts))


def _estimate_nominal_ordered(nominal: RankedColumns, ordered: RankedColumns, seed: int) -> Floats:
    """One of the two arguments has a single column, which is paired with each of the other."""
    row_count = nominal.row_count
    # Cells may outnumber rows, because well separated classes leave most of them empty.
    limit = 2 * row_count / _round_level_counts(nominal)[0]
    bin_count = choose_bin_count(min(limit, MAX_BIN_COUNT, row_count / MIN_ROWS_PER_BIN))
    shape = int(nominal.level_counts.max()), bin_count
    bins = assign_bins(ordered.ranks, bin_count)
    information, is_resolved = estimate_from_bins(nominal.codes, bins, shape, False)
    codes, ranks = np.broadcast_arrays(nominal.codes, ordered.ranks)
    for index in np.flatnonzero(~is_resolved):
        distinct_ranks = break_ties(ranks[index], create_tie_generator(seed))
        information[index] = estimate_ross(codes[index], distinct_ranks)
    return information


def _estimate_ordered_ordered(columns: RankedColumns, target: RankedColumns, seed: int) -> Floats:
    row_count = columns.row_count
    bin_count = choose_bin_count(math.sqrt(row_count / MIN_CELL_COUNT))
    bins = assign_bins(columns.ranks, bin_count), assign_bins(target.ranks, bin_count)
    information, is_resolved = estimate_from_bins(*bins, (bin_count, bin_count), True)

    target_ranks = break_ties(target.ranks[0], create_tie_generator(seed + 1))
    target_scores = compute_normal_scores(target_ranks)
    threshold = STEP_STATISTIC_FACTOR * information + OVERRIDE_MARGIN / math.sqrt(row_count)
    for index, ranks in enumerate(columns.ranks):
        has_ties = columns.level_counts[index] < row_count
        ranks = break_ties(ranks, create_tie_generator(seed)) if has_ties else ranks
        scores = compute_normal_scores(ranks)
        bound = compute_gaussian_bound(scores, target_scores)
        if bound > MIN_COPULA_NATS and has_gaussian_copula(scores, target_scores):
            information[index] = bound
        elif (
            not is_resolved[index]
            or estimate_step_information(ranks, target_ranks) > threshold[index]
        ):
            information[index] = estimate_ksg(ranks, target_ranks, information[index])
        information[index] = max(information[index], bound)
    return information
