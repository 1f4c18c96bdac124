"""Estimators on Gaussianization flows: the default, and the papers' RBIG."""

from dataclasses import dataclass, replace
from typing import ClassVar, override

import torch
from torch import Tensor
from torch.special import ndtr

from ...flows.fitting.candidate import CandidateFlow, select_best_in_sample
from ...flows.fitting.search import Strategy
from ...flows.moves import CLOSED_FORM_MOVES, DEFAULT_STRATEGY, RBIG_STRATEGY
from ...flows.steps.linear import fit_diagonal, fit_standardisation
from ...flows.steps.marginal import fit_marginal
from ..estimate import LN2, Estimate, estimate_debiased_mean, estimate_mean
from ..method import Method
from .diagnostics import diagnose_fits
from .joint import FittedVariable, fit_joint, measure_residual_dependence
from .neighbours import estimate_divergence_from_uniform
from .ratio import apply_flow, estimate_mean_log_ratio

# Nearest neighbours detect a flow's residual divergence only in few dimensions.
NEIGHBOUR_DIMENSIONS, NEIGHBOUR_ROWS = 8, 30_000
# The residual divergence is used if it exceeds this many standard errors, or the second number
# if the flow has passed the test of Gaussianity, which sees more rows.
RESIDUAL_SIGNIFICANCE, CONVERGED_SIGNIFICANCE = 2.5, 4
# Above this dimension, a test of independence on all rows is more reliable than the best of many
# fitted models.
INDEPENDENCE_TEST_DIMENSIONS = 4


@dataclass
class FlowEstimatorBase(Method):
    """Entropy is the cross-entropy of a fitted flow, which is the sum of Malo 2020's Eq. 5."""

    strategy: ClassVar[Strategy]
    is_strict: ClassVar[bool] = False

    @override
    def select_rows(self, n: int, d: int) -> Tensor:
        return self.strategy.select_rows(n, d, self.seed)

    def start_flow(self, x: Tensor) -> CandidateFlow:
        """Returns the flow that only standardises ``x``."""
        return CandidateFlow.from_samples(x, self.seed).append_step(fit_standardisation(x))

    def fit_variable(self, x: Tensor) -> FittedVariable:
        """Searches for the best flow of ``x``."""
        raw = self.start_flow(x)
        return FittedVariable(raw, self.strategy.search_flow(raw))

    def average_terms(self, terms: Tensor, split: int) -> Estimate:
        """Returns the mean of log-densities, of which the first ``split`` are in sample."""
        return estimate_debiased_mean(terms, split)

    def estimate_residual_divergence(self, *flows: CandidateFlow) -> Estimate:
        """Returns the divergence of the flows' concatenated outputs from a Gaussian."""
        return Estimate(0.0)

    def fit_product(self, fitted: FittedVariable) -> CandidateFlow:
        """Returns the model of the product of the marginals."""
        return fitted.raw.fit_step(fit_marginal)

    def compute_entropy(self, fitted: FittedVariable) -> Estimate:
        """Returns the cross-entropy of a fitted flow, less its residual divergence."""
        flow = fitted.flow
        cross_entropy = self.average_terms(-flow.log_prob, flow.split)
        diagnosis = diagnose_fits(flow, strict=self.is_strict)
        return cross_entropy - self.estimate_residual_divergence(flow) + diagnosis

    def compute_total_correlation(self, fitted: FittedVariable) -> Estimate:
        """Returns the gain of a fitted flow over the product of the marginals."""
        flow = fitted.flow
        gain = self.average_terms(flow.log_prob - self.fit_product(fitted).log_prob, flow.split)
        diagnosis = diagnose_fits(flow, strict=self.is_strict)
        return gain + self.estimate_residual_divergence(flow) + diagnosis

    @override
    def entropy(self, x: Tensor) -> Estimate:
        return self.compute_entropy(self.fit_variable(x))

    @override
    def total_correlation(self, x: Tensor) -> Estimate:
        return self.compute_total_correlation(self.fit_variable(x))


class FlowEstimator(FlowEstimatorBase):
    """The default method, on the flow of :class:`~torchvis.flows.Gaussianizer`."""

    strategy = DEFAULT_STRATEGY
    neighbour_dimensions: ClassVar[int] = NEIGHBOUR_DIMENSIONS

    @override
    def fit_product(self, fitted: FittedVariable) -> CandidateFlow:
        raw, flow = fitted
        marginal = raw.fit_step(fit_marginal)
        if flow is raw or marginal.steps[-1] in flow.steps:
            return raw if flow is raw else marginal  # The errors of shared steps cancel.
        # The fitting errors of splines add up over many columns, and would count as dependence.
        return max(marginal, raw.fit_step(fit_diagonal), key=lambda model: model.score)

    @override
    def estimate_residual_divergence(self, *flows: CandidateFlow) -> Estimate:
        if sum(flow.x.shape[1] for flow in flows) > self.neighbour_dimensions:
            return Estimate(0.0)
        z = torch.cat([flow.output[0][:NEIGHBOUR_ROWS] for flow in flows], 1)
        residual = estimate_divergence_from_uniform(ndtr(z))
        # The training rows are too regular by the in-sample bias of the fit.
        log_prob = flows[-1].log_prob
        bias = estimate_mean(log_prob[:NEIGHBOUR_ROWS])
        residual += (bias - estimate_debiased_mean(log_prob, flows[0].split)).value
        is_converged = all(flow.is_converged for flow in flows)
        significance = CONVERGED_SIGNIFICANCE if is_converged else RESIDUAL_SIGNIFICANCE
        return residual if residual.value > significance * residual.stderr else Estimate(0.0)

    @override
    def mutual_information(self, x: Tensor, y: Tensor) -> Estimate:
        return self.fit_pair(x, y)[0]

    def fit_pair(self, x: Tensor, y: Tensor) -> tuple[Estimate, bool]:
        """Returns the mutual information, and whether the joint model passed every test."""
        a, b = self.fit_variable(x), self.fit_variable(y)
        if x.shape[1] + y.shape[1] > INDEPENDENCE_TEST_DIMENSIONS:
            dependence = measure_residual_dependence(a.flow, b.flow)
            if not dependence.exceeds():
                return Estimate(0.0, dependence.noise / LN2) + diagnose_fits(a.flow, b.flow), False
        flow, condition, is_converged = fit_joint(a, b, self.strategy)
        gain = estimate_debiased_mean(flow.log_prob - a.flow.log_prob - b.flow.log_prob, flow.split)
        residual = self.estimate_residual_divergence(*([condition] if condition else []), flow)
        if residual.value:
            is_converged = False
            for marginal in (a.flow, b.flow):
                residual -= self.estimate_residual_divergence(marginal)
        estimate = gain + residual + diagnose_fits(a.flow, b.flow, flow)
        return estimate, is_converged and estimate.reliable

    @override
    def kl_divergence(self, p: Tensor, q: Tensor) -> Estimate:
        return estimate_mean_log_ratio(p, q, self.fit_variable(p).flow, self.fit_variable(q).flow)


class ClosedFormFlowEstimator(FlowEstimator):
    """The default method with only the moves that need no iteration."""

    strategy = Strategy([CLOSED_FORM_MOVES], max_depth=1)
    neighbour_dimensions = 0


@dataclass
class RbigEstimator(FlowEstimatorBase):
    """The papers' method, on :class:`~torchvis.flows.RBIG`.

    Arguments:
        equation: For mutual information, 6 or 7 of Malo 2020. The papers use 7.
    """

    equation: int = 7
    strategy = replace(RBIG_STRATEGY, select=select_best_in_sample)
    # Each layer removes just what the test of Gaussianity measures, so a small residual in that
    # test can hide a large divergence.
    is_strict = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.equation not in (6, 7):
            raise ValueError(f"got equation={self.equation!r}, expected 6 or 7")

    @override
    def start_flow(self, x: Tensor) -> CandidateFlow:
        raw = super().start_flow(x)
        # The method's errors are far larger than float32 rounding.
        return raw.replace_samples(raw.output[0].float(), raw.output[1])

    @override
    def average_terms(self, terms: Tensor, split: int) -> Estimate:
        return estimate_mean(terms[:split])

    @override
    def mutual_information(self, x: Tensor, y: Tensor) -> Estimate:
        if self.equation == 7:
            outputs = [self.fit_variable(v).flow.output[0] for v in (x, y)]
            return self.total_correlation(torch.cat(outputs, 1).double())
        joint = self.total_correlation(torch.cat([x, y], 1))
        return joint - self.total_correlation(x) - self.total_correlation(y)

    @override
    def kl_divergence(self, p: Tensor, q: Tensor) -> Estimate:
        # Malo 2022, Eq. 7: the divergence of p from a Gaussian after the flow fitted to q. The
        # error of overfitted layers would count as divergence, so held-out likelihood stops them.
        z = apply_flow(RBIG_STRATEGY.search_flow(super().start_flow(q)), p).output[0]
        flow = RBIG_STRATEGY.search_flow(super().start_flow(z))
        gaussian = CandidateFlow.from_samples(z, self.seed)
        return estimate_debiased_mean(flow.log_prob - gaussian.log_prob, flow.split)
