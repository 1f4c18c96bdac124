"""Mutual information from contingency tables, in nats, for many columns at once."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, entr, hyp2f1

from .ranks import Booleans, Floats, Integers

# The weight of the alternating term in the entropy estimator. At 1 (Grassberger's) the bias is
# least, but the term does not decay, and bins of equal size then add a bias by their parity.
ALTERNATION = 0.8
MAX_ALTERNATING_COUNT = 100
# At this mean count per cell, the entropy estimator's bias is below 0.001 nats.
MIN_CELL_COUNT = 4
# A table in which a larger fraction of the rows is alone in its cell is not used.
MAX_SINGLETON_FRACTION = 0.05
# The nearly empty cells in the tails of a density leave a bias, of this many nats per singleton
# fraction. Singletons up to the given ratio to doubletons come from ordinary cells instead.
TAIL_BIAS_PER_SINGLETON = 0.3
ORDINARY_SINGLETON_RATIO = 0.4
# Halving the bins recovers this fraction of the previous gain: 1/4 for a smooth density, 1/2 at
# a discontinuity. The second constant is the standard deviation of that fraction.
GAIN_DECAY = 0.37
GAIN_DECAY_STD = 0.15
# A gain that deviates from its prediction by more standard errors than this overrides it.
SIGNIFICANCE = 3.0
# A table whose last refinement gained more nats than this is too coarse to extrapolate.
MAX_FINAL_GAIN = 0.02
# Above this fraction of singletons, the bias of a table is measured on permuted rows.
MAX_UNADJUSTED_SINGLETON_FRACTION = 0.02
PERMUTATION_COUNT = 2


class HistogramEstimate(NamedTuple):
    """Mutual information per column, and whether the finest usable table sufficed."""

    information: Floats
    is_resolved: Booleans


@lru_cache(maxsize=1)
def _tabulate_count_terms(row_count: int) -> Floats:
    """Returns ``k G(k) / n`` for k = 0..n, where ``G(k)`` estimates ln E[k] (Schürmann 2004)."""
    counts = np.arange(1, row_count + 1)
    small = counts[:MAX_ALTERNATING_COUNT]
    logarithms = digamma(counts)
    integrals = ALTERNATION**small / small * hyp2f1(1, small, small + 1, -ALTERNATION)
    logarithms[: len(small)] += (-1.0) ** small * integrals
    return np.append(0, counts * logarithms / row_count)


def estimate_entropy(counts: Integers, row_count: int) -> Floats:
    """The entropy of each table in ``counts`` of shape ``(d, ...)``."""
    terms = _tabulate_count_terms(row_count)
    return terms[-1] - terms.take(counts.reshape(len(counts), -1)).sum(1)


def _count_cells(codes: Integers, cell_count: int) -> Integers:
    """Returns the histogram ``(d, cell_count)`` of each column of ``codes``."""
    return np.stack([np.bincount(column, minlength=cell_count) for column in codes])


def choose_bin_count(limit: float) -> int:
    """The largest number of the form 2^k or 3 * 2^k within ``limit``, and at least 2."""
    power = 2 ** int(math.log2(max(limit, 2)))
    return power * 3 // 2 if power * 1.5 <= limit else power


def estimate_from_bins(
    first: Integers, second: Integers, shape: tuple[int, int], is_first_ordered: bool
) -> HistogramEstimate:
    """Sums the gains of a sequence of tables, each with bins half as wide as the one before.

    Each gain is shrunk toward the value that the previous gain predicts, so that fine tables add
    no noise where coarse ones suffice. The gains beyond the finest table are extrapolated.

    Arguments:
        first: Bins or category codes, ``(d, n)`` or ``(1, n)``.
        second: Quantile bins, ``(d, n)`` or ``(1, n)``.
        shape: The numbers of bins of ``first`` and ``second``.
        is_first_ordered: Whether adjacent bins of ``first`` are merged too.
    """
    row_count = first.shape[1]
    counts = _count_cells(first * shape[1] + second, math.prod(shape)).reshape(-1, *shape)
    tables = [_summarise_table(counts, row_count)]
    while counts.shape[2] >= 4:
        counts = counts[:, :, ::2] + counts[:, :, 1::2]
        counts = counts[:, ::2] + counts[:, 1::2] if is_first_ordered else counts
        tables.append(_summarise_table(counts, row_count))

    total, gain, previous_information = np.zeros((3, len(counts)))
    previous_degrees: Integers = np.zeros(len(counts), int)
    is_usable = np.ones(len(counts), bool)
    has_table = tables[-1][2]
    for information, degrees_of_freedom, is_dense in reversed(tables):
        is_usable &= is_dense
        # The gain is a likelihood-ratio statistic, which is chi-squared under independence.
        variance = np.maximum(degrees_of_freedom - previous_degrees, 1) / (2 * row_count**2)
        deviation = information - previous_information - GAIN_DECAY * gain
        prior_variance = np.maximum(
            (GAIN_DECAY_STD * gain) ** 2, deviation**2 - SIGNIFICANCE**2 * variance
        )
        shrunk = GAIN_DECAY * gain + deviation * prior_variance / (prior_variance + variance)
        gain = np.where(is_usable, shrunk, gain)
        total += is_usable * gain
        previous_information, previous_degrees = information, degrees_of_freedom
    remainder = gain.clip(0) * GAIN_DECAY / (1 - GAIN_DECAY)
    return HistogramEstimate(total + remainder, has_table & (gain <= MAX_FINAL_GAIN))


def _summarise_table(counts: Integers, row_count: int) -> tuple[Floats, Integers, Booleans]:
    """Returns each table's mutual information, degrees of freedom, and whether it is dense."""
    cells, margins = counts.reshape(len(counts), -1), (counts.sum(2), counts.sum(1))
    entropies = [estimate_entropy(part, row_count) for part in (cells, *margins)]
    occupied = [np.count_nonzero(part, axis=1) for part in (cells, *margins)]
    singletons, doubletons = ((cells == count).sum(1) / row_count for count in (1, 2))
    tail_bias = TAIL_BIAS_PER_SINGLETON * (singletons - ORDINARY_SINGLETON_RATIO * doubletons).clip(
        0
    )
    return (
        entropies[1] + entropies[2] - entropies[0] - tail_bias,
        occupied[0] - occupied[1] - occupied[2] + 1,
        singletons <= MAX_SINGLETON_FRACTION,
    )


def estimate_from_categories(
    first: Integers, second: Integers, generator: np.random.Generator
) -> Floats:
    """The mutual information of category codes ``(d, n)`` with category codes ``(n,)``.

    A sparse table overstates dependence. Its estimate is rescaled so that permuted rows give 0
    and a one-to-one relation still gives the entropy, as in adjusted mutual information.
    """
    row_count, level_count = len(second), int(second.max()) + 1

    def estimate_joint_entropy(column: Integers, target: Integers) -> tuple[float, float]:
        cells = column.astype(np.int64) * level_count + target
        is_small = cells.max() < row_count
        counts = np.bincount(cells) if is_small else np.unique_counts(cells).counts
        return estimate_entropy(counts[None], row_count)[0], (counts == 1).sum() / row_count

    second_entropy = estimate_entropy(np.bincount(second)[None], row_count)[0]
    permutations = [generator.permutation(second) for _ in range(PERMUTATION_COUNT)]
    information = np.empty(len(first))
    for index, column in enumerate(first):
        entropies = estimate_entropy(np.bincount(column)[None], row_count)[0], second_entropy
        joint_entropy, singleton_fraction = estimate_joint_entropy(column, second)
        information[index] = sum(entropies) - joint_entropy
        if singleton_fraction > MAX_UNADJUSTED_SINGLETON_FRACTION:
            null_entropy = np.mean([estimate_joint_entropy(column, p)[0] for p in permutations])
            possible_gain = null_entropy - max(entropies)
            fraction = (null_entropy - joint_entropy) / possible_gain if possible_gain > 0 else 0
            information[index] = fraction * min(entropies)
    return information


def compute_plugin_entropy(codes: Integers) -> Floats:
    """The entropy of the observed frequencies in each column of ``codes``."""
    return np.array([entr(np.bincount(column) / len(column)).sum() for column in codes])
