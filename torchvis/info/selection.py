"""The default estimate of mutual information, which selects among several candidates.

A flow is the most accurate where a density exists and can be fitted. Elsewhere its estimate, a
difference of log-likelihoods, may err in either direction. The other candidates are lower bounds
on held-out rows, so the largest of them is the best.
"""

import math
from collections.abc import Iterable

import torch

from .bounds.classifier import estimate_label_information
from .bounds.critic import estimate_contrastive_information
from .bounds.projection import count_nonharmonic_components
from .bounds.screening import find_dependent_column_pairs
from .discrete import estimate_discrete_information
from .estimate import Estimate
from .estimators.flow import ClosedFormFlowEstimator, FlowEstimator
from .estimators.neighbours import (
    FAST_TREE_DIMENSIONS,
    estimate_intrinsic_dimension,
    estimate_rank_information,
)
from .planar import estimate_planar_information
from .preprocessing import dequantize_pair, find_point_masses
from .variable import MAX_SYMBOLS, Variable

# Up to this total width a flow is tried first; up to the second it may see all the columns.
FLOW_FIRST_WIDTH, MAX_FLOW_WIDTH = 64, 256
# From this width on, a variable with point masses or categories has no useful density.
MIN_EMBEDDING_WIDTH = 3
# Samples lie on a manifold if their intrinsic dimension is below this fraction of that of a
# Gaussian, whose estimate falls short of d by about the factor 1 + d / 100.
MANIFOLD_FRACTION, DIMENSION_SHORTFALL = 0.72, 100
# The KSG estimate: the queries of a first, coarse one and of a wide one, and the widest input.
KSG_COARSE_ROWS, KSG_ROWS, MAX_KSG_WIDTH = 400, 2500, 64
# A lower bound replaces a flow's estimate if it is larger by this many standard errors. The
# KSG estimate needs more, since its terms are correlated and its standard error is too small.
REPLACEMENT_STDERRS, KSG_STDERRS = 1.5, 3
# Below this many bits the contrastive bound has no bias from saturation, and a flow on the
# projection would only add that of weak components, which are overfitted.
MIN_PROJECTED_FLOW_BITS = 3
# A flow with warnings is discarded if its standard error exceeds this fraction of its value.
MAX_RELATIVE_STDERR = 0.05
# The order of a label's codes matters if adjacent classes are correlated by this many standard
# errors. With fewer rows per level, such a label is treated only as a number.
ORDER_SIGNIFICANCE, MIN_ROWS_PER_ORDERED_CLASS = 4, 40

SATURATION_WARNING = (
    "the dependence is too strong for a held-out bound from this many samples, "
    "so the value is a density model's and may be too high or too low"
)


def select_information_estimate(x: Variable, y: Variable, method: FlowEstimator) -> Estimate:
    """Estimates the mutual information of variables without constant or singular columns."""
    if x.is_label and y.is_label:
        estimates = [estimate_discrete_information(x, y)]
        if not x.append_columns(y).is_countable and _is_ordinal(x, y) and _is_ordinal(y, x):
            estimates.append(_estimate_continuous(x, y, method))
        return _select_largest(estimates)
    if not x.is_label and not y.is_label:
        return _estimate_continuous(x, y, method)
    features, labels = (x, y) if y.is_label else (y, x)
    is_ordinal, estimates = _is_ordinal(labels, features), []
    if not is_ordinal or len(x) >= MIN_ROWS_PER_ORDERED_CLASS * labels.symbol_count:
        estimates.append(estimate_label_information(features, labels.row_codes, method.seed))
    if is_ordinal:
        estimates.append(_estimate_continuous(features, labels, method))
    return _select_largest(estimates)


def _is_ordinal(labels: Variable, other: Variable) -> bool:
    """Returns whether a label with many levels, such as a count, is better modelled as a number."""
    if labels.symbol_count <= MAX_SYMBOLS or labels.is_categorical.all():
        return False
    if labels.width > 1:
        return True
    codes = labels.values[:, 0].unique(return_inverse=True)[1]
    ranks = other.select_columns(torch.arange(min(other.width, MAX_FLOW_WIDTH))).compute_ranks()
    moments = torch.cat([ranks, (ranks - 0.5).abs()], 1)
    sums = moments.new_zeros(labels.symbol_count, moments.shape[1])
    sums.index_add_(0, codes, moments - moments.mean(0))
    scores = sums / codes.bincount().double().sqrt()[:, None]
    products = scores[1:] * scores[:-1]
    products = torch.cat([products, products.sum(1, keepdim=True)], 1)
    return bool((products.sum(0) > ORDER_SIGNIFICANCE * products.norm(dim=0)).any())


def _estimate_continuous(x: Variable, y: Variable, method: FlowEstimator) -> Estimate:
    """Estimates on all columns, and on the few with a dependence if that may give more."""
    if x.width + y.width == 2:
        return _estimate_on_columns(x, y, method)[0]
    x_columns, y_columns = find_dependent_column_pairs(x, y)
    estimate, is_converged = _estimate_on_columns(x, y, method)
    if not len(x_columns) or len(x_columns) + len(y_columns) == x.width + y.width:
        return estimate
    x, y = x.select_columns(x_columns), y.select_columns(y_columns)
    coarse = _estimate_ksg(x, y, method.seed, KSG_COARSE_ROWS)
    if coarse.value + (-2 if is_converged else 1) * coarse.stderr < estimate.value:
        return estimate
    return _replace_if_larger(estimate, _estimate_on_columns(x, y, method)[0])


def _estimate_on_columns(x: Variable, y: Variable, method: FlowEstimator) -> tuple[Estimate, bool]:
    """Returns the best candidate, and whether it is a flow that passed every test."""
    width, seed = x.width + y.width, method.seed
    if width == 2:
        pair = dequantize_pair(x, y, seed)
        if estimate := estimate_planar_information(torch.cat(pair, 1), seed):
            return estimate, False
        return _improve_by_neighbours(method.mutual_information(*pair), x, y, seed), False
    has_density = width <= MAX_FLOW_WIDTH and _has_density(x) and _has_density(y)
    flow = None
    if has_density and width <= FLOW_FIRST_WIDTH:
        flow, is_converged = method.fit_pair(*dequantize_pair(x, y, seed))
        if is_converged:
            return _improve_by_neighbours(flow, x, y, seed), is_converged
    known_value = flow.value if flow is not None and flow.reliable else -math.inf
    bound, is_saturated, u, v = estimate_contrastive_information(x, y, seed, known_value)
    bound = _improve_by_neighbours(bound, x, y, seed)
    if flow is None and is_saturated and (has_density or width <= 2 * MIN_EMBEDDING_WIDTH):
        flow = method.mutual_information(*dequantize_pair(x, y, seed))
    if flow is None:
        if not is_saturated and bound.value < MIN_PROJECTED_FLOW_BITS:
            return bound, False
        count = max(map(count_nonharmonic_components, (u, v)))
        u, v = u[:, :count], v[:, :count]
        is_cheap = not is_saturated or 2 * u.shape[1] > FLOW_FIRST_WIDTH
        estimator = ClosedFormFlowEstimator(seed) if is_cheap else method
        pair = dequantize_pair(Variable.from_continuous(u), Variable.from_continuous(v), seed)
        flow, is_converged = estimator.fit_pair(*pair)
        if not is_converged and not is_saturated:
            return bound, False
        if not is_converged:
            flow += Estimate(0.0, warnings=(SATURATION_WARNING,))
    is_noisy = flow.stderr > MAX_RELATIVE_STDERR * max(flow.value, 1)
    if not flow.reliable and is_noisy and not is_saturated:
        return bound, False
    return _replace_if_larger(flow, bound), False


def _has_density(x: Variable) -> bool:
    """Returns whether the samples fill their space, so that a flow can be fitted to them."""
    if x.width == 1:
        return not x.is_categorical[0]
    is_discrete = x.is_categorical | (x.level_counts <= MAX_SYMBOLS) | find_point_masses(x)
    if x.is_categorical.any() or (x.width >= MIN_EMBEDDING_WIDTH and is_discrete.any()):
        return False
    expected = x.width / (1 + x.width / DIMENSION_SHORTFALL)
    return estimate_intrinsic_dimension(x.values) > MANIFOLD_FRACTION * expected


def _estimate_ksg(x: Variable, y: Variable, seed: int, query_count: int | None = None) -> Estimate:
    return estimate_rank_information(*dequantize_pair(x, y, seed), seed, query_count)


def _improve_by_neighbours(estimate: Estimate, x: Variable, y: Variable, seed: int) -> Estimate:
    """Returns the KSG estimate if it is significantly larger. A coarse one is tried first."""
    if x.width + y.width > MAX_KSG_WIDTH or estimate.value > math.log2(len(x)):
        return estimate
    candidate = _estimate_ksg(x, y, seed, KSG_COARSE_ROWS)
    is_cheap = x.width + y.width <= FAST_TREE_DIMENSIONS
    if candidate.value + (1 if is_cheap else -1) * candidate.stderr < estimate.value:
        return estimate
    candidate = _estimate_ksg(x, y, seed, None if is_cheap else KSG_ROWS)
    return _replace_if_larger(estimate, candidate, KSG_STDERRS)


def _replace_if_larger(
    incumbent: Estimate, candidate: Estimate, stderr_count: float = REPLACEMENT_STDERRS
) -> Estimate:
    margin = stderr_count * candidate.stderr
    return candidate if candidate.value - margin > incumbent.value else incumbent


def _select_largest(estimates: Iterable[Estimate]) -> Estimate:
    return max(estimates, key=lambda estimate: estimate.value - estimate.stderr)
