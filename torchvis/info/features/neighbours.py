"""Nearest-neighbour estimates on ranks, in nats, for dependence too sharp for a histogram.

On ranks, the marginal counts of the KSG estimator follow from the distances, and each row's
neighbours lie in a window of the sorted rows, so no tree is needed.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import digamma

from .ranks import Floats, Integers

# Averaging over these neighbour orders has less variance than any one, at the bias of the third.
NEIGHBOUR_ORDERS = np.arange(1, 6)
# The bias grows in proportion to the order. A slope of more than this many nats per order, times
# 1 / sqrt(n), is beyond noise (two standard errors) and is extrapolated to order 0.
SLOPE_THRESHOLD = 0.4
# Beyond this many rows, a regular subset is queried. Its standard error is about 0.005 nats.
MAX_QUERY_COUNT = 30_000
# Bounds the memory of the windows.
CHUNK_VALUES = 2**19


def _sort_by(keys: Integers, values: Integers) -> Integers:
    """Orders ``values`` by ``keys``, which are distinct ranks."""
    ordered = np.empty_like(values)
    ordered[keys] = values
    return ordered


def _compute_log_counts(ranks: Integers, radii: Integers, row_count: int) -> Floats:
    """The mean digamma of KSG's marginal counts, for each column of ``radii``."""
    counts = np.minimum(ranks + radii, row_count) - np.maximum(ranks - radii, -1)
    # Ranks at exactly the radius count half, except the neighbour itself, which lies there on one
    # of the two axes. That subtracts 1/4, and digamma(k) is about ln(k - 1/2).
    return np.log(counts - 0.75, dtype=np.float32).mean(1, dtype=np.float64)


def estimate_ksg(first: Integers, second: Integers, approximation: float) -> float:
    """Kraskov, Stögbauer and Grassberger's (2004) first estimator, on distinct ranks ``(n,)``.

    ``approximation`` is a rough value of the result. It sets the first search radius, which
    doubles for the rows whose neighbours lie beyond it, and does not affect the result.
    """
    row_count, order_count = len(first), len(NEIGHBOUR_ORDERS)
    dtype: type[np.integer[Any]] = np.int16 if 3 * row_count < 2**15 else np.int32
    values = _sort_by(first, second).astype(dtype)
    queries = np.arange(0, row_count, -(-row_count // MAX_QUERY_COUNT))
    distances = np.empty((order_count, len(queries)), np.int32)
    expected_radius = math.sqrt(order_count * row_count / math.exp(approximation)) / 2
    # One pass at twice the typical radius is faster than two passes for half of the rows.
    pending, radius = np.arange(len(queries)), 2 ** max(round(math.log2(2 * expected_radius)), 3)
    while len(pending):
        padded = np.pad(values, radius, constant_values=2 * row_count)
        windows = sliding_window_view(padded, 2 * radius)
        offsets = np.abs(np.arange(-radius, radius)).astype(dtype)
        for chunk in np.array_split(pending, 1 + len(pending) * 2 * radius // CHUNK_VALUES):
            candidates = windows[queries[chunk]]
            candidates -= values[queries[chunk], None]
            np.maximum(np.abs(candidates, out=candidates), offsets, out=candidates)
            candidates.sort(1)
            distances[:, chunk] = candidates[:, 1 : order_count + 1].T
        pending = pending[distances[-1, pending] > radius]
        radius *= 2
    estimates = digamma(NEIGHBOUR_ORDERS) + digamma(row_count)
    for ranks in (queries, values[queries]):
        estimates -= _compute_log_counts(ranks.astype(np.int32), distances, row_count)
    decline = -np.polyfit(NEIGHBOUR_ORDERS, estimates, 1)[0]
    threshold = SLOPE_THRESHOLD / math.sqrt(len(queries))
    decline = decline - threshold**2 / decline if decline > threshold else 0
    return float(estimates.mean() + decline * NEIGHBOUR_ORDERS.mean())


def estimate_ross(codes: Integers, ranks: Integers) -> float:
    """Ross's (2014) estimator, for category codes ``(n,)`` and distinct ranks ``(n,)``."""
    row_count, order_count = len(codes), len(NEIGHBOUR_ORDERS)
    # Rows of different categories are more than row_count apart.
    keys = np.sort(codes.astype(np.int64) * 2 * row_count + ranks)
    codes, ranks = np.divmod(keys, 2 * row_count)
    padded = np.pad(keys, order_count + 1, constant_values=-row_count)
    windows = sliding_window_view(padded, row_count) - keys
    windows = np.abs(windows).clip(max=row_count).astype(np.int32)
    windows = _merge_distances(windows[order_count::-1], windows[order_count + 2 :])
    nearer, distances, farther = windows[:-2], windows[1:-1], windows[2:]
    # Counts are doubled, because the rank opposite the neighbour counts half. If that rank is of
    # the same class, it counts wholly or not at all, by its order.
    ranks = ranks.astype(np.int32)
    counts = np.minimum(2 * (ranks + distances), 2 * row_count - 1)
    counts -= np.maximum(2 * (ranks - distances), -1) + 1
    counts += (distances == nearer).astype(np.int32) - (distances == farther)
    terms = digamma(NEIGHBOUR_ORDERS[:, None]) - _tabulate_digamma(row_count).take(counts)
    class_sizes = np.bincount(codes)[codes]
    terms += digamma(row_count) - _tabulate_digamma(row_count).take(2 * class_sizes)
    # In a small class, the farthest neighbours would measure the gaps between classes.
    valid_counts = np.clip(class_sizes // 2, class_sizes > 1, order_count)
    return float(
        ((terms * (NEIGHBOUR_ORDERS[:, None] <= valid_counts)).sum(0) / valid_counts.clip(1)).mean()
    )


def _merge_distances(left: Integers, right: Integers) -> Integers:
    """Given ascending distances ``(k, n)`` to each side, returns 0 and the k smallest of both."""
    left, right = (np.pad(side, ((1, 0), (0, 0))) for side in (left, right))
    return np.stack([np.maximum(left[: k + 1], right[k::-1]).min(0) for k in range(len(left))])


@lru_cache(maxsize=1)
def _tabulate_digamma(row_count: int) -> Floats:
    """Returns ``digamma(k / 2)`` for k = 0..2n, and ``digamma(1)`` for k < 2."""
    return digamma(np.arange(2 * row_count + 1).clip(2) / 2)


def estimate_step_information(first: Integers, second: Integers) -> float:
    """A rough estimate from the steps between consecutive rows, as in Chatterjee's correlation.

    It is large if either column is nearly a function of the other, however fast it oscillates.
    """
    steps = [np.abs(np.diff(_sort_by(a, b))).mean() for a, b in [(first, second), (second, first)]]
    return float(np.log(len(first) / 3 / min(steps)))
