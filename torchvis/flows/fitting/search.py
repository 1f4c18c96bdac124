"""The fitting loop of every flow: held-out likelihood selects each step and stops the search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._utils.samples import draw_permutation
from .candidate import (
    NEGLIGIBLE_GAIN,
    CandidateFlow,
    is_significantly_better,
    select_simplest_best,
)

# The gains of a move are extrapolated as a geometric series. Its ratio is measured, within these
# limits, or takes the default while only one gain is known.
MIN_GAIN_RATIO, DEFAULT_GAIN_RATIO, MAX_GAIN_RATIO = 0.5, 0.68, 0.8
# A flow is not extended once it trails the best by this many nats, plus this many per dimension.
MAX_DEFICIT, MAX_DEFICIT_PER_DIMENSION = 0.1, 0.01
# Subsampling keeps at least this many rows, and starts only above this many per dimension.
MIN_ROWS, MIN_ROWS_PER_DIMENSION = 20_000, 20

Move = Callable[[CandidateFlow], Iterator[CandidateFlow]]
"""Extends a flow. It yields successively better versions, each for about twice the work."""


def estimate_remaining_gain(scores: list[float]) -> float:
    """Extrapolates how much a move may still gain, from its scores so far."""
    if len(scores) < 2:
        return torch.inf
    gain = scores[-1] - scores[-2]
    previous_gain = scores[-2] - scores[-3] if len(scores) > 2 else 0
    ratio = DEFAULT_GAIN_RATIO
    if previous_gain > 0:
        ratio = min(max(gain / previous_gain, MIN_GAIN_RATIO), MAX_GAIN_RATIO)
    return gain * ratio / (1 - ratio)


def evaluate_candidates(
    iterators: Sequence[Iterator[CandidateFlow]], score_threshold: float
) -> dict[int, CandidateFlow]:
    """Advances each iterator in turn while it may still exceed every other and the threshold.

    Returns:
        The best candidate of each iterator that yielded one, by its index.
    """
    best: dict[int, CandidateFlow] = {}
    active: dict[int, list[float]] = {index: [] for index in range(len(iterators))}
    while active:
        for index, scores in list(active.items()):
            gain = estimate_remaining_gain(scores)
            can_improve = not scores or (
                gain > NEGLIGIBLE_GAIN and scores[-1] + gain > score_threshold
            )
            if not can_improve or (candidate := next(iterators[index], None)) is None:
                del active[index]
                continue
            if not scores or candidate.score > best[index].score:
                best[index] = candidate
            scores.append(candidate.score)
            score_threshold = max(score_threshold, candidate.score)
    return dict(sorted(best.items()))


@dataclass(frozen=True)
class Strategy:
    """A configuration of the fitting loop.

    Arguments:
        tiers: The moves, cheapest first. A tier is tried only if the flow has not converged.
        max_depth: The largest number of consecutive moves.
        max_stalled_iterations: How many consecutive moves may fail to improve the flow. If it is
            above 0, only this count stops the loop, and no test of Gaussianity does.
        select: Selects the best of several flows, given in order of complexity.
        subsampling_threshold: Beyond this many values, the number of rows used grows as the
            square root of the number given.
    """

    tiers: Sequence[Sequence[Move]]
    max_depth: int
    max_stalled_iterations: int = 0
    select: Callable[[Sequence[CandidateFlow]], CandidateFlow] = select_simplest_best
    subsampling_threshold: int = 1_000_000

    def select_rows(self, n: int, d: int, seed: int) -> Tensor:
        """Returns the shuffled indices of the rows to use, of samples ``(n, d)``."""
        threshold = max(self.subsampling_threshold // d, MIN_ROWS_PER_DIMENSION * d)
        return draw_permutation(n, seed)[: max(round((n * threshold) ** 0.5), MIN_ROWS)]

    def search_flow(
        self, start: CandidateFlow, score_threshold: float = -torch.inf
    ) -> CandidateFlow:
        """Repeatedly extends a flow by its best move, and returns the best flow seen.

        Arguments:
            start: The flow to extend.
            score_threshold: The held-out score of another model. Moves that cannot reach it stop.
        """
        best = parent = start
        stalled_count = 0
        max_deficit = MAX_DEFICIT + MAX_DEFICIT_PER_DIMENSION * start.x.shape[1]
        for _ in range(self.max_depth):
            candidates: list[CandidateFlow] = []
            for moves in self.tiers:
                threshold = max(score_threshold, best.score)
                candidates += evaluate_candidates([m(parent) for m in moves], threshold).values()
                best = self.select([best, *candidates])
                if not self.max_stalled_iterations and best.is_converged:
                    return best
            child = self.select([c for c in candidates if not c.component_count])
            is_far_behind = child.score + max_deficit < max(score_threshold, best.score)
            if self.max_stalled_iterations:
                stalled_count = 0 if child is best else stalled_count + 1
            elif is_far_behind or not is_significantly_better(child, parent):
                stalled_count += 1
            if stalled_count > self.max_stalled_iterations:
                break
            parent.extensions.clear()
            parent = child
        return best
