"""Checks of the fitted flows behind an estimate."""

from ...flows.fitting.candidate import CandidateFlow
from ...flows.steps.autoregressive import Autoregressive
from ..estimate import LN2, Estimate

# Refitted mixtures and networks reach other optima. Measured, their estimates then vary by this
# fraction of the gap between the training and the held-out log-likelihood.
REFIT_STDERR_FRACTION = 0.3
# Below 100 rows, plus 10 per dimension, even a Gaussian fit is visibly biased.
MIN_ROWS, MIN_ROWS_PER_DIMENSION = 100, 10
# The midpoint of the two likelihoods stays accurate up to a gap, in nats, of
# 0.2 sqrt(d) + 0.05 d, plus four standard errors of sqrt(d / N).
MAX_GAP_PER_ROOT_DIMENSION, MAX_GAP_PER_DIMENSION, GAP_STDERRS = 0.2, 0.05, 4
# A residual divergence of 0.02 nats, plus 0.005 per dimension, is within the usual error.
MAX_DIVERGENCE, MAX_DIVERGENCE_PER_DIMENSION = 0.02, 0.005


def diagnose_fits(*flows: CandidateFlow, strict: bool = False) -> Estimate:
    """Returns zero bits, with the standard error and the warnings that the flows add.

    Arguments:
        flows: The fitted flows.
        strict: Whether any significant divergence from a Gaussian is reported, however small.
    """
    warnings, stderr = [], 0.0
    for flow in flows:
        n, d = flow.x.shape
        gap = float(flow.log_prob[: flow.split].mean()) - flow.score
        if flow.component_count > 1 or any(isinstance(s, Autoregressive) for s in flow.steps):
            stderr = max(stderr, REFIT_STDERR_FRACTION * gap / LN2)
        max_gap = MAX_GAP_PER_ROOT_DIMENSION * d**0.5 + MAX_GAP_PER_DIMENSION * d
        max_gap += GAP_STDERRS * (d / n) ** 0.5
        if n < MIN_ROWS + MIN_ROWS_PER_DIMENSION * d or gap > max_gap:
            warnings.append(f"too few samples ({n}) for {d} dimensions of this distribution")
        tolerance = 0 if strict else MAX_DIVERGENCE + MAX_DIVERGENCE_PER_DIMENSION * d
        if flow.non_gaussianity.exceeds(tolerance):
            warnings.append("the flow did not reach a Gaussian, so entropies are overestimated")
    return Estimate(0.0, stderr, tuple(dict.fromkeys(warnings)))
