"""The joint density of two variables, as a marginal times a conditional density."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from ...flows.fitting.autoregressive import is_trainable, train_autoregressive
from ...flows.fitting.candidate import CandidateFlow, is_significantly_better
from ...flows.fitting.gaussianity import DivergenceStatistic, measure_dependence
from ...flows.fitting.search import Strategy, evaluate_candidates
from ...flows.moves import propose_autoregressive
from ...flows.steps.linear import fit_standardisation, fit_whitening
from ...flows.steps.marginal import fit_marginal
from .regression import compute_linear_residual, compute_link_residual

# The search stops once the residual dependence is below 1% of the information found so far, or
# of half a nat if that is more.
RELATIVE_TOLERANCE, MIN_REFERENCE_INFORMATION = 0.01, 0.5


class FittedVariable(NamedTuple):
    """A variable, only standardised and through its best flow."""

    raw: CandidateFlow
    flow: CandidateFlow

    @property
    def smooth(self) -> CandidateFlow:
        """The flow without a final mixture, whose distortion would hide a simple relation."""
        flow = self.flow
        return flow.replace_samples(flow.x, flow.log_det) if flow.component_count else flow


class JointModel(NamedTuple):
    """A density of a pair of variables.

    Attributes:
        flow: Gives the joint log-density. It transforms the residual of one variable given
            ``condition``, or else both variables.
        condition: The flow of the variable that the other is predicted from.
        is_converged: Whether a test found no dependence between the outputs of the two.
    """

    flow: CandidateFlow
    condition: CandidateFlow | None = None
    is_converged: bool = False


def measure_residual_dependence(a: CandidateFlow, b: CandidateFlow) -> DivergenceStatistic:
    """Tests the outputs of two flows for dependence."""
    row_count = min(len(a.test_output), len(b.test_output))
    return measure_dependence(a.test_output[-row_count:], b.test_output[-row_count:])


def fit_joint(x: FittedVariable, y: FittedVariable, strategy: Strategy) -> JointModel:
    """Tries joint models of increasing cost, until one leaves a negligible dependence."""
    orders = ((x, y), (y, x))
    starts = ((start, a) for a, b in orders for start in _propose_regressions(a, b))
    start, given = max(starts, key=lambda pair: _score_closed_form(pair[0]))
    best = JointModel(strategy.search_flow(start), given.flow)
    information = best.flow.score - (x.flow.score + y.flow.score)
    tolerance = RELATIVE_TOLERANCE * max(information, MIN_REFERENCE_INFORMATION)

    def is_independent(model: JointModel) -> bool:
        if model.condition is None:
            return False
        return not measure_residual_dependence(model.condition, model.flow).exceeds(tolerance)

    def select_better(start: CandidateFlow, condition: CandidateFlow | None = None) -> JointModel:
        flow = strategy.search_flow(start, best.flow.score)
        return JointModel(flow, condition) if is_significantly_better(flow, best.flow) else best

    if best.flow.component_count <= 1 and is_independent(best):
        return best._replace(is_converged=True)
    best = select_better(_concatenate_outputs(x.raw, y.raw))
    if best.condition is None and best.flow.is_converged:
        return best._replace(is_converged=True)
    has_network = any(propose_autoregressive in tier for tier in strategy.tiers)
    if not has_network or not is_trainable(x.raw.split, x.raw.x.shape[1] + y.raw.x.shape[1]):
        return best
    targets = [(a, target) for a, b in orders for target in (b.raw, b.smooth)]
    trained = evaluate_candidates([_train_conditional(*pair) for pair in targets], best.flow.score)
    index = max(trained, key=lambda index: trained[index].score)
    best = select_better(trained[index], targets[index][0].flow)
    if is_independent(best):
        return best
    return select_better(_concatenate_outputs(x.smooth, y.smooth))


def _propose_regressions(given: FittedVariable, other: FittedVariable) -> Iterator[CandidateFlow]:
    """Yields the residuals of cheap regressions, before and after Gaussianization."""
    white, scores = given.raw.fit_step(fit_whitening), other.raw.fit_step(fit_marginal)
    for x, y, compute_residual in (
        (white, other.raw, compute_linear_residual),
        (given.raw.fit_step(fit_marginal), scores, compute_linear_residual),
        (given.smooth, other.smooth, compute_linear_residual),
        (white, other.raw, compute_link_residual),
    ):
        residual = compute_residual(x.output[0], y.output[0], y.split)
        start = y.replace_samples(residual, y.output[1] + given.flow.log_prob)
        yield start.fit_step(fit_standardisation)


def _score_closed_form(start: CandidateFlow) -> float:
    flows = (start, start.fit_step(fit_marginal))
    return max(flow.fit_step(fit_whitening).score for flow in flows)


def _train_conditional(given: FittedVariable, target: CandidateFlow) -> Iterator[CandidateFlow]:
    x, (y, log_det) = given.smooth.output[0], target.output
    joint, d = torch.cat([x, y], 1), x.shape[1]
    for step in train_autoregressive(joint[: target.split], target.seed, given=d):
        z, step_log_det = step.forward_and_log_det(joint)
        residual = target.replace_samples(z[:, d:], log_det + step_log_det + given.flow.log_prob)
        yield residual.fit_step(fit_marginal)


def _concatenate_outputs(a: CandidateFlow, b: CandidateFlow) -> CandidateFlow:
    return a.replace_samples(torch.cat([a.output[0], b.output[0]], 1), a.output[1] + b.output[1])
