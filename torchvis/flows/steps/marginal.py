"""Marginal Gaussianization."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.special import ndtr, ndtri, xlogy

from .base import Step, map_row_chunks, sort_columns
from .spline import compute_knots, evaluate_spline, invert_spline

MAX_KNOTS = 256
# Each refinement at most doubles the knots, so this many reach MAX_KNOTS with a margin.
MAX_REFINEMENTS = 12
# A knot must gain this many nats of likelihood, which the best split of pure noise seldom does.
MIN_GAIN = 4.0
# The first inner knots lie at these normal scores, near the inflection points of a Gaussian.
INITIAL_KNOT_SCORES = (-0.9, 0.9)
# Knots are chosen among this many times sqrt(N) quantiles, finer than their sampling error.
CANDIDATES_PER_ROOT_N = 5
# Further candidates at geometrically spaced ranks, within this many even spacings of each end.
TAIL_CANDIDATES, TAIL_SPACINGS = 40, 4
# Extrapolated knots on each side, and the largest ratio between their consecutive widths.
TAIL_KNOTS, MAX_TAIL_GROWTH = 3, 100
# The comparison with each knot is one fused pass, so 16 knots cost the cache about one value.
KNOTS_PER_CHUNK_VALUE = 16
# Tied quantiles are separated by this many units in the last place, which survives rounding.
TIE_SEPARATION_ULPS = 4
# Keeps logarithms finite, and comparisons with rounded scores stable.
MIN_PROBABILITY, SCORE_TOLERANCE = 1e-15, 1e-9


class Marginal(Step):
    """Maps each column onto a standard Gaussian by a smooth, strictly increasing spline.

    Knots lie on sample quantiles, and are added wherever a binomial test rejects the spline, so
    they resolve edges and gaps. Beyond the data, the tails extrapolate and then become linear.
    """

    knots: Tensor

    def __init__(self) -> None:
        super().__init__("knots")

    def fit(self, x: Tensor) -> Self:
        """Fits one spline to each column of ``x``, ``(N, d)``."""
        n = len(x)
        ranks = _compute_candidate_ranks(n).to(x.device)
        probabilities = (ranks.double() + 1) / (n + 1)
        columns, scores = sort_columns(x), ndtri(probabilities)
        quantiles = _separate_ties(columns[:, ranks])
        is_knot = torch.zeros_like(quantiles, dtype=torch.bool)
        inner = torch.searchsorted(scores, scores.new_tensor(INITIAL_KNOT_SCORES)) - 1
        is_knot[:, [0, -1, *inner.tolist()]] = True
        # A column that passes as Gaussian is only standardised, since knots would add noise.
        mean, std, moment_gain = _compute_moments(columns)
        gaussian_cdf = ndtr((quantiles - mean) / std)
        rejected = _find_new_knots(gaussian_cdf, probabilities, is_knot, n, 2 * MIN_GAIN)
        is_gaussian = (moment_gain < MIN_GAIN) & ~rejected.any(1, keepdim=True)
        points = _append_tails((mean + std * scores).where(is_gaussian, quantiles), scores)
        active = (~is_gaussian).nonzero()[:, 0]
        for _ in range(MAX_REFINEMENTS if len(active) else 0):
            old = is_knot[active]
            knots = _select_knots(points[:, active], old)
            fitted_cdf = ndtr(evaluate_spline(knots, quantiles[active])[0])
            new = _find_new_knots(fitted_cdf, probabilities, old, n, MIN_GAIN)
            is_refined = new.any(1) & ((old | new).sum(1) <= MAX_KNOTS)
            if not len(active := active[is_refined]):
                break
            is_knot[active] |= new[is_refined]
        self.knots = _select_knots(points, is_knot)
        return self

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        knots = self.knots.to(x)

        def transform_chunk(x: Tensor) -> tuple[Tensor, Tensor]:
            z, slope = evaluate_spline(knots, x.T.contiguous())
            return z.T, slope.log().sum(0)

        return map_row_chunks(transform_chunk, x, self._count_values_per_row())

    def _inverse(self, z: Tensor) -> Tensor:
        knots = self.knots.to(z)
        return map_row_chunks(
            lambda z: invert_spline(knots, z.T.contiguous()).T, z, self._count_values_per_row()
        )

    def _count_values_per_row(self) -> int:
        return self.knots[0].numel() // KNOTS_PER_CHUNK_VALUE + 1


def fit_marginal(x: Tensor) -> Marginal:
    """Fits the marginal Gaussianization of ``x``, ``(N, d)``."""
    return Marginal().fit(x)


def _compute_candidate_ranks(n: int) -> Tensor:
    """Returns the ranks that may become knots: even in probability, and denser in the tails."""
    count = round(CANDIDATES_PER_ROOT_N * n**0.5)
    tail = n ** torch.linspace(0, 1, TAIL_CANDIDATES, dtype=torch.float64) - 1
    tail = tail[tail < TAIL_SPACINGS * n / count]
    even = torch.linspace(0, n - 1, count, dtype=torch.float64)
    return torch.cat([tail, even, n - 1 - tail]).round().long().clamp(0, n - 1).unique()


def _compute_moments(columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns mean, standard deviation and half the Jarque-Bera statistic (NaN if constant)."""
    mean = columns.mean(1, keepdim=True)
    std = (z := columns - mean).square().mean(1, keepdim=True).sqrt()
    squares = z.div_(std).square()
    skewness, kurtosis = (squares * z).mean(1, keepdim=True), squares.square().mean(1, keepdim=True)
    gain = columns.shape[1] * (skewness**2 / 12 + (kurtosis - 3) ** 2 / 48)
    return mean.double(), std.double(), gain


def _separate_ties(quantiles: Tensor) -> Tensor:
    """Makes quantiles strictly increasing, by the least gap that their dtype resolves."""
    eps, q = torch.finfo(quantiles.dtype).eps, quantiles.double()
    middle = q.shape[1] // 2
    offsets = (q - q[:, middle, None]).abs()
    scale = offsets.where(offsets > 0, torch.nan).nanmedian(1, keepdim=True).values.nan_to_num(1.0)
    min_gap = torch.maximum(TIE_SEPARATION_ULPS * eps * q[:, 1:].abs(), eps * scale)
    shift = F.pad((min_gap - q.diff()).relu().cumsum(1), (1, 0))
    return q + (shift - shift[:, middle, None])


def _append_tails(quantiles: Tensor, scores: Tensor) -> Tensor:
    """Returns positions and values, ``(2, d, M)``, with extrapolated points on both sides."""
    offsets = scores[-1].clamp(max=1) * scores.new_tensor([1, 2])
    near, far = torch.searchsorted(scores, scores[-1] - offsets + SCORE_TOLERANCE).tolist()
    near, far = near - 1, max(far - 1, 0)

    def extrapolate_tail(q: Tensor, count: int) -> tuple[Tensor, Tensor]:
        last = (q[:, -1] - q[:, near]) / (scores[-1] - scores[near])
        previous = (q[:, near] - q[:, far]) / (scores[near] - scores[far])
        growth = (last / previous).nan_to_num(1.0).clamp(1, MAX_TAIL_GROWTH)
        steps = torch.arange(1, count + 1).to(q)
        widths = last[:, None] * growth[:, None] ** steps.clamp(max=TAIL_KNOTS)
        return q[:, -1:] + widths.cumsum(1), scores[-1] + steps

    low, low_scores = extrapolate_tail(-quantiles.flip(1), TAIL_KNOTS)
    # Columns with few knots pad their row of the table with more of the upper tail.
    high, high_scores = extrapolate_tail(quantiles, MAX_KNOTS)
    positions = torch.cat([-low.flip(1), quantiles, high], 1)
    values = torch.cat([-low_scores.flip(0), scores, high_scores])
    return torch.stack([positions, values.expand_as(positions)])


def _select_knots(points: Tensor, is_knot: Tensor) -> Tensor:
    counts = is_knot.sum(1, keepdim=True)
    padding = torch.arange(MAX_KNOTS, device=is_knot.device) < counts.max() - counts + TAIL_KNOTS
    is_kept = torch.cat([is_knot.new_ones(len(is_knot), TAIL_KNOTS), is_knot, padding], 1)
    index = is_kept.nonzero()[:, 1].view(len(is_kept), -1)
    return compute_knots(points[0].gather(1, index), points[1].gather(1, index))


def _find_new_knots(
    fitted_cdf: Tensor, probabilities: Tensor, is_knot: Tensor, n: int, min_gain: float
) -> Tensor:
    """Marks, between each pair of knots, the quantile that a binomial test rejects most."""
    segment = is_knot.cumsum(1)
    edges = fitted_cdf.new_ones(len(is_knot), MAX_KNOTS + 2)
    edges.scatter_(1, segment * is_knot, probabilities.expand_as(fitted_cdf))
    low, high = edges.gather(1, segment), edges.gather(1, segment + 1)
    below, above = probabilities - low, high - probabilities
    gain = xlogy(below, below / (fitted_cdf - low).clamp(min=MIN_PROBABILITY))
    gain += xlogy(above, above / (high - fitted_cdf).clamp(min=MIN_PROBABILITY))
    best = torch.zeros_like(edges).scatter_reduce_(1, segment, gain, "amax").gather(1, segment)
    return (gain == best) & (n * gain > min_gain) & ~is_knot
