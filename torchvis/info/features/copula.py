"""The Gaussian copula of two columns, given as normal scores ``(n,)`` of distinct ranks."""

import math

import numpy as np
from scipy.special import ndtri

from .histograms import estimate_entropy
from .ranks import Floats, Integers

# The goodness-of-fit table has this many bins per axis.
BIN_COUNT = 12
BIN_EDGES = ndtri(np.arange(1, BIN_COUNT) / BIN_COUNT).astype(np.float32)
# A divergence below this many nats is within the noise of the neighbour estimate at 10,000 rows.
MAX_DIVERGENCE = 0.005
# Ranking raises the log-variance of residuals of standard deviation s by RANK_NOISE ln(n) / (n s),
# by simulation for n from 200 to 10,000. That holds down to n s = MIN_RESIDUAL_RANKS.
RANK_NOISE = 0.85
MIN_RESIDUAL_RANKS = 5


def _compute_residuals(first: Floats, second: Floats) -> tuple[Floats, float]:
    """Returns the residuals of a regression of ``first`` on ``second``, and their variance."""
    residuals = first - (first @ second) / (second @ second) * second
    return residuals, max(residuals @ residuals / len(first), np.finfo(float).eps)


def _assign_normal_bins(values: Floats) -> Integers:
    """Bins of equal Gaussian probability. Counting edges is faster than a binary search."""
    return (values.astype(np.float32) > BIN_EDGES[:, None]).sum(0, dtype=np.uint8)


def compute_gaussian_bound(first: Floats, second: Floats) -> float:
    """The copula's information in nats, a lower bound that resolves very sharp dependence."""
    row_count = len(first)
    unexplained = _compute_residuals(first, second)[1] / (first @ first / row_count)
    residual_ranks = max(row_count * math.sqrt(unexplained), MIN_RESIDUAL_RANKS)
    rank_noise = RANK_NOISE * math.log(row_count) * (1 - unexplained) / residual_ranks
    return (rank_noise - math.log(unexplained) - 1 / row_count) / 2


def has_gaussian_copula(first: Floats, second: Floats) -> bool:
    """Whether the residuals are Gaussian and independent of ``second``, so the bound is tight."""
    residuals, variance = _compute_residuals(first, second)
    bins = [_assign_normal_bins(values) for values in (residuals / np.sqrt(variance), second)]
    entropy = estimate_entropy(np.bincount(bins[0] * BIN_COUNT + bins[1])[None], len(first))[0]
    return bool(2 * np.log(BIN_COUNT) - entropy < MAX_DIVERGENCE)
