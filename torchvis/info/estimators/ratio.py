"""KL divergence as the mean log-ratio of fitted densities."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.samples import draw_permutation
from ...flows.fitting.candidate import CandidateFlow, select_simplest_best
from ...flows.fitting.search import evaluate_candidates
from ...flows.moves import DEFAULT_STRATEGY, propose_mixture
from ...flows.steps.mixture import Mixture
from ..estimate import LN2, Estimate, estimate_debiased_mean
from .diagnostics import diagnose_fits

# EM iterations for the weights of a fixed mixture, and Jeffreys' prior count for each.
WEIGHT_ITERATIONS, PRIOR_COUNT = 10, 0.5
# Blends in steps of 5% are tried. A difference of this many nats in the total held-out logistic
# loss is significant at about 1%.
BLEND_COUNT, SIGNIFICANT_LOSS = 21, 3
# The divergence is also the mean of r ln r under q. If the two differ by this factor, q's flow may
# overfit a region with few samples, and is blended too, up to the dimension where that is cheap.
MAX_DISAGREEMENT, MAX_BLEND_DIMENSIONS = 1.5, 16
# The sets overlap if their logistic loss is at least this fraction of that of chance.
MIN_OVERLAP = 0.85


class LogRatio(NamedTuple):
    """``ln p / q`` at the samples of each distribution."""

    at_p: Tensor
    at_q: Tensor


def apply_flow(flow: CandidateFlow, x: Tensor) -> CandidateFlow:
    """Returns a fitted flow on other samples ``x``."""
    result = CandidateFlow.from_samples(x, flow.seed)
    for step in flow.steps:
        result = result.append_step(step)
    return result


def estimate_mean_log_ratio(
    p: Tensor, q: Tensor, p_flow: CandidateFlow, q_flow: CandidateFlow
) -> Estimate:
    """Estimates the divergence from the samples and the best flow of each distribution."""
    p_under_q = apply_flow(q_flow, p)
    # Continuing q's flow lets the errors of the shared steps cancel.
    start = p_under_q.replace_samples(*p_under_q.output)
    extension = DEFAULT_STRATEGY.search_flow(start, p_flow.score)
    candidates = [p_under_q]
    if extension.steps:
        candidates.append(replace(extension, steps=q_flow.steps + extension.steps))

    @cache
    def compute_log_ratio(flow: CandidateFlow) -> LogRatio:
        at_q = apply_flow(flow, q).log_prob - q_flow.log_prob
        return LogRatio(flow.log_prob - p_under_q.log_prob, at_q)

    # Two separate flows also differ by their errors, which must not count as divergence.
    if _is_better_than_chance(compute_log_ratio(p_flow), p_flow.split, q_flow.split):
        candidates.append(p_flow)
    best = select_simplest_best(candidates)
    if best is p_under_q:
        return Estimate(0.0, p_under_q.non_gaussianity.noise / LN2) + diagnose_fits(q_flow)
    terms, at_q = compute_log_ratio(best)
    reweighted = (at_q.exp() * at_q).mean().abs()
    is_inconsistent = p.shape[1] <= MAX_BLEND_DIMENSIONS and bool(
        max(terms.mean(), reweighted) > MAX_DISAGREEMENT * min(terms.mean(), reweighted)
    )
    if is_inconsistent or max(best.component_count, q_flow.component_count) > 1:
        starts = (CandidateFlow.from_samples(q_flow.steps[0](x), best.seed) for x in (p, q))
        terms = _blend_log_ratios(compute_log_ratio(best), *starts)
    # q's density is also fitted to samples, and its error counts with the weight p / q.
    q_variance = (terms.clamp(max=math.log(len(q)) / 2).exp().mean() - 1).abs() / len(q)
    q_error = Estimate(0.0, float(q_variance) ** 0.5 / LN2)
    return estimate_debiased_mean(terms, best.split) + q_error + diagnose_fits(best, q_flow)


def _compute_shared_log_ratio(p: CandidateFlow, q: CandidateFlow) -> LogRatio:
    """Returns the log-ratio of two weightings of one mixture that is fitted to both sets.

    A mixture fitted to q alone is least accurate where q has few samples, and p may have many.
    """
    training = torch.cat([p.training_output, q.training_output])
    order = draw_permutation(len(training), p.seed)
    rows = torch.cat([training[order], p.x[p.split :], q.x[q.split :]])
    start = replace(CandidateFlow.from_samples(rows, p.seed), split=len(training))
    pooled = evaluate_candidates([propose_mixture(start)], -math.inf)[0]
    whitening, mixture = pooled.steps[0], cast(Mixture, pooled.steps[1])
    posteriors = [mixture.compute_log_joint(whitening(flow.x)).softmax(1) for flow in (p, q)]
    p_gains, q_gains = (
        _fit_weight_gains(posterior[: flow.split], mixture.log_weights.exp())
        for posterior, flow in zip(posteriors, (p, q))
    )
    return LogRatio(*(((r @ p_gains) / (r @ q_gains)).log() for r in posteriors))


def _fit_weight_gains(responsibilities: Tensor, weights: Tensor) -> Tensor:
    """Returns the factors on a mixture's ``weights`` that fit a subset of its samples."""
    gains = torch.ones_like(weights)
    for _ in range(WEIGHT_ITERATIONS):
        counts = gains * (responsibilities.T @ (1 / (responsibilities @ gains)))
        gains = (counts + PRIOR_COUNT) / weights
    return gains / (gains @ weights)


def _compute_logistic_loss(at_p: Tensor, at_q: Tensor) -> Tensor:
    """Returns the loss of classifying the two sets by a log-ratio. The true one minimises it."""
    prior = math.log(at_p.shape[-1] / at_q.shape[-1])
    return F.softplus(-at_p - prior).sum(-1) + F.softplus(at_q + prior).sum(-1)


def _is_better_than_chance(ratio: LogRatio, p_split: int, q_split: int) -> bool:
    held_out = ratio.at_p[p_split:], ratio.at_q[q_split:]
    chance = _compute_logistic_loss(*map(torch.zeros_like, held_out))
    return bool(_compute_logistic_loss(*held_out) < chance)


def _blend_log_ratios(ratio: LogRatio, p: CandidateFlow, q: CandidateFlow) -> Tensor:
    """Moves a log-ratio towards that of a shared mixture, to the least held-out logistic loss."""
    shared = _compute_shared_log_ratio(p, q)
    blends = torch.linspace(0, 1, BLEND_COUNT, dtype=torch.float32).to(ratio.at_p)[:, None]
    losses = _compute_logistic_loss(
        ratio.at_p[p.split :].lerp(shared.at_p[p.split :], blends),
        ratio.at_q[q.split :].lerp(shared.at_q[q.split :], blends),
    )
    # Where q has few samples the loss cannot tell the two apart, and the shared one varies less.
    # It saturates at ln N, though, so it is preferred only for sets that mostly overlap.
    chance = _compute_logistic_loss(0 * ratio.at_p[p.split :], 0 * ratio.at_q[q.split :])
    if losses.min() > MIN_OVERLAP * chance:
        return ratio.at_p.lerp(shared.at_p, blends[losses < losses.min() + SIGNIFICANT_LOSS].max())
    if losses.min() < losses[0] - SIGNIFICANT_LOSS:
        return ratio.at_p.lerp(shared.at_p, blends[losses.argmin()])
    return ratio.at_p
