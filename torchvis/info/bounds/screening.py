"""Finds the few columns behind a dependence that low-order moments do not show.

Every test correlates a standardised target with square waves of the columns' ranks, or with
products of them. Those take the values -1 and 1, so under independence each statistic has unit
variance, however the columns depend on each other.
"""

import math
from itertools import combinations

import torch
from torch import Tensor

from ..variable import Variable
from .inputs import multiply_matrices

# Wider variables are embeddings, whose single columns have no meaning.
MAX_WIDTH = 256
# A dependence that is worth a tenth of a bit is significant on this many rows.
ROW_COUNT = 3000
# A statistic is significant this far above sqrt(2 ln count), the expected maximum of noise.
SIGNIFICANCE_MARGIN = 1.5
MAX_SELECTED_COLUMNS = 8
# The waves of one variable: the highest frequency, and the most columns x frequencies for tests
# of single columns, of pairs of columns, and as targets.
MAX_FREQUENCY, SINGLE_TERMS, PAIR_TERMS, TARGET_TERMS = 96, 2048, 256, 160
# Frequencies up to this one show in low-order moments.
SMOOTH_FREQUENCY = 3
# Products of signs are formed up to this order, while there are at most this many on the left and
# on the right side of the Gram matrix. That finds parities of 6 of 14, 4 of 30, 3 of 70 columns.
MAX_ORDER, LEFT_TERMS, RIGHT_TERMS = 3, 2560, 470
# Products are tested against this many targets.
PRODUCT_TARGETS = 2


def find_dependent_columns(x: Variable, indicators: Tensor) -> Tensor:
    """Returns the columns of ``x`` with a high-order dependence on class ``indicators``."""
    if x.width > MAX_WIDTH:
        return indicators.new_zeros(0, dtype=torch.long)
    ranks = x.compute_ranks(ROW_COUNT).float()
    targets = _standardise_targets(indicators[:ROW_COUNT, :TARGET_TERMS])
    # Two classes have one contrast.
    contrasts = targets[:, : min(indicators.shape[1] - 1, PRODUCT_TARGETS)]
    single = _score_waves(ranks, targets, SMOOTH_FREQUENCY).amax(1)
    return _select_columns(single.maximum(_score_products(ranks, contrasts).amax(1)))


def find_dependent_column_pairs(x: Variable, y: Variable) -> tuple[Tensor, Tensor]:
    """Returns the columns of ``x`` and of ``y`` that depend on columns of the other."""
    scores = x.values.new_zeros(x.width, y.width, dtype=torch.float32)
    if max(x.width, y.width) <= MAX_WIDTH:
        first, second = (v.compute_ranks(ROW_COUNT).float() for v in (x, y))
        scores = _score_against_columns(first, second)
        scores = scores.maximum(_score_against_columns(second, first).T)
    return _select_columns(scores.amax(1)), _select_columns(scores.amax(0))


def _score_against_columns(ranks: Tensor, target_ranks: Tensor) -> Tensor:
    """Returns ``(d, e)``: the significance of each column's dependence on each target column."""
    d, e = ranks.shape[1], target_ranks.shape[1]
    targets = _standardise_targets(_compute_waves(target_ranks, TARGET_TERMS).flatten(1))
    scores = _score_waves(ranks, targets, 0).view(d, e, -1).amax(2)
    if e <= PRODUCT_TARGETS**2:
        targets = targets.view(len(ranks), e, -1)[..., : -(-PRODUCT_TARGETS // e)].flatten(1)
        scores = scores.maximum(_score_products(ranks, targets).view(d, e, -1).amax(2))
    return scores


def _compute_waves(ranks: Tensor, term_count: int) -> Tensor:
    """Returns ``(N, d, F)``: the signs of cos(π f rank) for f = 1 ... F."""
    count = min(max(term_count // ranks.shape[1], 1), MAX_FREQUENCY)
    frequencies = torch.arange(1, count + 1).to(ranks)
    return ranks.new_ones(()).copysign((math.pi * ranks[..., None] * frequencies).cos_())


def _standardise_targets(targets: Tensor) -> Tensor:
    """Returns columns of zero mean and unit norm. Rare values, which are not Gaussian, get 0."""
    centred = targets - targets.mean(0)
    unit = (centred / centred.norm(dim=0)).nan_to_num_(0, 0, 0)
    return unit * (unit.abs().amax(0) < 0.5)


def _compute_significance(statistics: Tensor, count: int) -> Tensor:
    return statistics.abs_() - (2 * math.log(count + 1)) ** 0.5 - SIGNIFICANCE_MARGIN


def _score_waves(ranks: Tensor, targets: Tensor, skipped_frequencies: int) -> Tensor:
    """Returns ``(d, T)``: the significance of each column's best wave for each target."""
    waves = _compute_waves(ranks, SINGLE_TERMS)
    statistics = multiply_matrices(waves.flatten(1).T, targets).view(*waves.shape[1:], -1)
    scores = _compute_significance(statistics, statistics.numel())
    if not skipped_frequencies:
        return scores.amax(1)
    # A smooth dependence has harmonics too, but its lowest frequencies are stronger.
    smooth, sharp = scores[:, :skipped_frequencies].amax((1, 2)), scores[:, skipped_frequencies:]
    return sharp.amax(1) * (sharp.amax((1, 2)) > smooth)[:, None]


def _score_products(ranks: Tensor, targets: Tensor) -> Tensor:
    """Returns ``(d, T)``: the significance of the best product that each column is a factor of."""
    d = ranks.shape[1]
    waves, identity = _compute_waves(ranks, PAIR_TERMS), torch.eye(d).to(ranks)
    pairs = waves.flatten(1), identity.repeat_interleave(waves.shape[2], 0)
    signs = waves[..., 0].contiguous()
    tests = [(pairs, pairs), tuple(_multiply_signs(signs, n) for n in (LEFT_TERMS, RIGHT_TERMS))]
    scores = targets.new_zeros(d, targets.shape[1])
    for (left, left_factors), (right, right_factors) in tests:
        is_disjoint = left_factors @ right_factors.T == 0
        for index, target in enumerate(targets.T):
            statistics = multiply_matrices(left.T, right * target[:, None]) * is_disjoint
            significance = _compute_significance(statistics, statistics.numel() * targets.shape[1])
            for dim, factors in ((1, left_factors), (0, right_factors)):
                best = (significance.amax(dim)[:, None] * factors).amax(0)
                scores[:, index] = scores[:, index].maximum(best)
    return scores


def _multiply_signs(signs: Tensor, term_count: int) -> tuple[Tensor, Tensor]:
    """Returns the products ``(N, P)`` of few columns, and indicators ``(P, d)`` of the factors."""
    d, identity = signs.shape[1], torch.eye(signs.shape[1]).to(signs)
    factors = [identity]
    for order in range(2, min(MAX_ORDER, d - 1) + 1):
        if sum(map(len, factors)) + math.comb(d, order) > term_count:
            break
        factors.append(identity[torch.tensor(list(combinations(range(d), order)))].sum(1))
    negative_counts = multiply_matrices((1 - signs) / 2, torch.cat(factors).T)
    return negative_counts.mul_(math.pi).cos_(), torch.cat(factors)


def _select_columns(scores: Tensor) -> Tensor:
    """Returns the most significant columns, in their original order."""
    best = scores.topk(min(MAX_SELECTED_COLUMNS, len(scores)))
    return best.indices[best.values > 0].sort().values
