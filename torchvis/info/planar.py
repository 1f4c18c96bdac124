"""The default estimates for two columns, where nearest neighbours make the full search needless.

A closed-form flow is the most precise if it fits. Otherwise neighbours are as accurate as mixtures
and networks, in a fiftieth of the time, unless the distribution is too thin for them to resolve.
"""

import math
from dataclasses import replace

from torch import Tensor

from .estimate import Estimate
from .estimators.flow import ClosedFormFlowEstimator
from .estimators.neighbours import NeighbourEstimator, estimate_rank_information

# Entropy and total correlation take this route up to this many rows. With more,
# mixtures are more accurate, and cheap beside the baseline. Mutual information always takes it.
MAX_PLANAR_ROWS = 2500
# Neighbours resolve a dependence of up to log2(N) less this many bits.
RESOLUTION_MARGIN = 6.5
# A fast oscillation varies far more quickly along one axis, and needs narrow neighbourhoods there.
ASPECT_RATIOS = (8, 1 / 8)
# They replace a flow that passed its tests if they differ by this many standard errors.
REPLACEMENT_STDERRS = 2.5


def estimate_planar_information(x: Tensor, seed: int) -> Estimate | None:
    """Returns the information between two columns, or ``None`` if it needs the full search."""
    method = ClosedFormFlowEstimator(seed)
    fitted = method.fit_variable(x)
    flow = method.compute_total_correlation(fitted)
    neighbours = estimate_rank_information(x[:, :1], x[:, 1:], seed)
    if fitted.flow.is_converged and not _is_significant(neighbours - flow.value):
        return flow
    for aspect_ratio in ASPECT_RATIOS:
        stretched = estimate_rank_information(x[:, :1], x[:, 1:], seed, aspect_ratio=aspect_ratio)
        neighbours = stretched if _is_significant(stretched - neighbours.value) else neighbours
    if max(flow.value, neighbours.value) > _compute_resolution(x):
        return None
    return neighbours if neighbours.value > flow.value else replace(flow, warnings=())


def estimate_planar_entropy(x: Tensor, seed: int) -> Estimate | None:
    """Returns the entropy of one or two columns, or ``None`` if it needs the full search."""
    method = ClosedFormFlowEstimator(seed)
    fitted = method.fit_variable(x)
    flow, neighbours = method.compute_entropy(fitted), NeighbourEstimator(seed).entropy(x)
    if fitted.flow.is_converged and not _is_significant(-neighbours + flow.value):
        return flow
    return None if flow.value - neighbours.value > _compute_resolution(x) else neighbours


def _is_significant(difference: Estimate) -> bool:
    return difference.value > REPLACEMENT_STDERRS * difference.stderr


def _compute_resolution(x: Tensor) -> float:
    return max(math.log2(len(x)) - RESOLUTION_MARGIN, 1)
