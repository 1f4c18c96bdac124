"""Nearest-neighbour estimators."""

import math
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import override

import numpy as np
import torch
from torch import Tensor

from ..._utils.samples import create_generator
from ..._utils.tensors import map_chunks
from ...flows.steps.base import sort_columns
from ...flows.steps.linear import fit_whitening
from ..estimate import LN2, Estimate, estimate_mean
from ..method import Method

# Twice SciPy's default, which builds faster and queries as fast.
LEAF_SIZE = 32
# Keeps the logarithm of a distance finite.
MIN_DISTANCE = 1e-300
# Above this dimension a tree prunes too little, and all distances are computed, in chunks.
MAX_TREE_DIMENSIONS, CHUNK_DISTANCES = 10, 2**20
# The neighbour for the divergence from the uniform distribution, where no k is biased.
UNIFORM_NEIGHBOUR = 4
# The default method's KSG estimate: its neighbour, and its rows up to and above the dimension at
# which a query costs as much as a pass over the points.
RANK_NEIGHBOUR, TREE_ROWS, DISTANCE_ROWS, FAST_TREE_DIMENSIONS = 4, 50_000, 10_000, 4
# The intrinsic dimension is estimated at this many queries, from this many of the nearest points.
DIMENSION_QUERIES, DIMENSION_POINTS, DIMENSION_NEIGHBOURS = 200, 10_000, 6


def _compute_digamma(n: int) -> float:
    from scipy.special import digamma

    return float(digamma(n))


def estimate_intrinsic_dimension(x: Tensor) -> float:
    """Returns the Levina-Bickel estimate of the dimension of whitened samples ``(N, d)``."""
    x = x[:DIMENSION_POINTS]
    white = fit_whitening(x)(x)
    distances = torch.cdist(white[:DIMENSION_QUERIES], white)
    log_radii = distances.topk(DIMENSION_NEIGHBOURS + 1, largest=False).values[:, 1:].log()
    log_ratios = log_radii[:, -1:] - log_radii[:, :-1]
    return 1 / float(log_ratios.where(log_ratios.isfinite(), torch.nan).nanmean())


def compute_kth_distance(
    points: Tensor, k: int, queries: Tensor | None = None, p: float = 2, period: float | None = None
) -> Tensor:
    """Returns the distance from each query, by default each point, to its k-th neighbour."""
    if k >= len(points):
        raise ValueError(f"got k={k} for {len(points)} samples, expected k below their number")
    if points.shape[1] == 1 and queries is None and period is None:
        return _compute_kth_distance_1d(points[:, 0].double(), k).clamp(min=MIN_DISTANCE)
    from scipy.spatial import KDTree

    tree = KDTree(points.cpu().numpy(), leafsize=LEAF_SIZE, boxsize=period, balanced_tree=False)
    search = partial(tree.query, p=p, workers=torch.get_num_threads())
    if queries is None:
        # In the tree's own order, each query finds the previous one's leaves in the cache.
        distances = np.empty((len(points), 1))
        distances[tree.indices] = search(tree.data[tree.indices], [k + 1])[0]
    else:
        distances = search(queries.cpu().numpy(), [k])[0]
    return torch.from_numpy(distances[:, 0]).clamp(min=MIN_DISTANCE).to(points.device)


def _compute_kth_distance_1d(values: Tensor, k: int) -> Tensor:
    """Returns the least radius around each value that covers ``k + 1`` consecutive values."""
    ordered, order = values.sort()
    padding = ordered.new_full((k,), math.inf)
    gaps = (torch.cat([-padding, ordered, padding]).unfold(0, len(values), 1) - ordered).abs()
    return torch.empty_like(values).scatter_(0, order, gaps[: k + 1].maximum(gaps[k:]).amin(0))


def estimate_divergence_from_uniform(u: Tensor) -> Estimate:
    """Returns the divergence of samples from the unit cube, on a torus to avoid boundary bias."""
    radii = compute_kth_distance(u.double() % 1, UNIFORM_NEIGHBOUR, p=math.inf, period=1)
    constant = _compute_digamma(UNIFORM_NEIGHBOUR) - _compute_digamma(len(u))
    return estimate_mean(constant - u.shape[1] * (2 * radii).log())


def estimate_ksg_information(x: Tensor, y: Tensor, k: int, query_count: int) -> Estimate:
    """Returns the Kraskov-Stögbauer-Grassberger estimate, averaged over the first rows."""
    if x.shape[1] + y.shape[1] <= MAX_TREE_DIMENSIONS or k >= len(x):
        counts = _count_neighbours_by_tree(x, y, k, query_count)
    else:

        def count_neighbours(x_queries: Tensor, y_queries: Tensor) -> Tensor:
            pairs = ((x_queries, x), (y_queries, y))
            distances = torch.stack([torch.cdist(a, b, math.inf) for a, b in pairs], 1)
            radii = distances.amax(1).topk(k + 1, largest=False).values[:, -1]
            return (distances < radii[:, None, None]).sum(2)

        queries = x[:query_count], y[:query_count]
        counts = map_chunks(count_neighbours, *queries, size=CHUNK_DISTANCES // len(x))
    constant = _compute_digamma(k) + _compute_digamma(len(x))
    return estimate_mean(constant - counts.clamp(min=1).double().digamma().sum(1))


def estimate_rank_information(
    x: Tensor, y: Tensor, seed: int, query_count: int | None = None, aspect_ratio: float = 1
) -> Estimate:
    """Returns the KSG estimate on the columns' normal scores, which heavy tails do not affect.

    A neighbourhood is ``aspect_ratio`` times as wide in ``y`` as in ``x``.
    """
    joint = torch.cat([x, y], 1)
    joint = joint[: TREE_ROWS if joint.shape[1] <= FAST_TREE_DIMENSIONS else DISTANCE_ROWS]
    # Sorted Gaussian draws, unlike exact quantiles, give no equal distances, which bias the counts.
    draws = torch.randn(joint.shape, generator=create_generator(seed, "scores"), dtype=joint.dtype)
    scores = torch.empty_like(joint).scatter_(0, joint.argsort(0), sort_columns(draws).T.to(joint))
    u, v = scores.tensor_split([x.shape[1]], 1)
    return estimate_ksg_information(aspect_ratio * u, v, RANK_NEIGHBOUR, query_count or len(joint))


def _count_neighbours_by_tree(x: Tensor, y: Tensor, k: int, query_count: int) -> Tensor:
    from scipy.spatial import KDTree

    joint = torch.cat([x, y], 1)
    if query_count < len(x):
        distances = compute_kth_distance(joint, k + 1, joint[:query_count], math.inf)
    else:
        distances = compute_kth_distance(joint, k, p=math.inf)
    radii, workers = np.nextafter(distances.cpu().numpy(), 0), torch.get_num_threads()
    counts = [
        KDTree(v).query_ball_point(
            v[:query_count], radii, math.inf, return_length=True, workers=workers
        )
        for v in (x.cpu().numpy(), y.cpu().numpy())
    ]
    return torch.from_numpy(np.stack(counts, 1))


@dataclass
class NeighbourEstimator(Method):
    """Kozachenko-Leonenko, Kraskov-Stögbauer-Grassberger and Wang-Kulkarni-Verdú.

    Arguments:
        k: The rank of the neighbour.
        offset: Whether entropy is estimated after whitening, with the log-determinant added back.
    """

    k: int = 3
    offset: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.k, Integral) or self.k < 1:
            raise ValueError(f"got k={self.k!r}, expected an integer of at least 1")
        if self.offset not in (True, False):
            raise ValueError(f"got offset={self.offset!r}, expected True or False")

    def _compute_surprisal(self, x: Tensor) -> Tensor:
        n, d = x.shape
        z, log_det = fit_whitening(x).forward_and_log_det(x) if self.offset else (x, 0)
        log_ball_volume = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
        constant = _compute_digamma(n) - _compute_digamma(self.k) + log_ball_volume
        return constant + d * compute_kth_distance(z, self.k).log() - log_det

    @override
    def entropy(self, x: Tensor) -> Estimate:
        return estimate_mean(self._compute_surprisal(x))

    @override
    def total_correlation(self, x: Tensor) -> Estimate:
        marginals = map(self._compute_surprisal, x.split(1, 1))
        return estimate_mean(sum(marginals, -self._compute_surprisal(x)))

    @override
    def mutual_information(self, x: Tensor, y: Tensor) -> Estimate:
        return estimate_ksg_information(x / x.std(0), y / y.std(0), self.k, len(x))

    @override
    def kl_divergence(self, p: Tensor, q: Tensor) -> Estimate:
        ratios = compute_kth_distance(q, self.k, p) / compute_kth_distance(p, self.k)
        return estimate_mean(p.shape[1] * ratios.log()) + math.log(len(q) / (len(p) - 1)) / LN2
