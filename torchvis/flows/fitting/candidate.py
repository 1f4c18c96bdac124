"""Candidate flows, and their comparison by held-out likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from ...layers.chain import compute_normal_log_prob
from ..steps.base import Step
from ..steps.mixture import Mixture
from .gaussianity import DivergenceStatistic, measure_non_gaussianity

HELD_OUT_FRACTION = 0.2
# Gains below this many nats per sample are not worth more work.
NEGLIGIBLE_GAIN = 0.005
# The test of Gaussianity gets this many values (rows x columns x components), or MIN_TEST_ROWS.
TEST_VALUES, MIN_TEST_ROWS = 1_500_000, 2000
# One held-out row in this many may be an outlier. More indicate overfitting, and must count.
ROWS_PER_OUTLIER = 500
# An outlier costs at most this many nats more than the worst regular row.
MAX_OUTLIER_COST = 10
# Replaces a log-density that is not finite, and leaves room to sum it.
MIN_LOG_PROB = -1e30
# A candidate must gain this many standard errors, plus this many nats, to replace a simpler one.
MIN_GAIN_STDERRS, MIN_GAIN = 1.5, 1e-4
# No margin is needed if it gains this many nats per dimension on one training row.
MAX_TRAINING_DEFICIT = 50
# In-sample selection charges each step, per column, the larger of 4 / N nats (four times the gain
# on pure noise) and 0.045 / sqrt(N), which follows the papers' tolerance for an entropy's error.
IN_SAMPLE_BIAS, IN_SAMPLE_NOISE = 4, 0.045


@dataclass(eq=False)
class CandidateFlow:
    """A sequence of fitted steps, with shuffled samples that pass through the last on demand.

    Attributes:
        x: The input of the last step, ``(N, d)``.
        log_det: The log-determinant accumulated before the last step, ``(N,)``.
        split: The first ``split`` rows fit the steps, and the others are held out.
        seed: Seeds the steps that draw random numbers.
        steps: The fitted steps.
        extensions: Caches :meth:`fit_step`, so that moves with a common prefix share its work.
    """

    x: Tensor
    log_det: Tensor
    split: int
    seed: int
    steps: tuple[Step, ...] = ()
    extensions: dict[Callable, "CandidateFlow"] = field(default_factory=dict)

    @classmethod
    def from_samples(cls, x: Tensor, seed: int) -> "CandidateFlow":
        """Returns the flow with no steps on shuffled samples ``(N, d)``."""
        return cls(x, x.new_zeros(len(x)), count_training_rows(len(x)), seed)

    def replace_samples(self, x: Tensor, log_det: Tensor) -> "CandidateFlow":
        """Returns a flow with no steps on other columns of the same rows."""
        return replace(self, x=x, log_det=log_det, steps=(), extensions={})

    def append_step(self, step: Step) -> "CandidateFlow":
        """Returns this flow followed by a fitted step."""
        return replace(self.replace_samples(*self.output), steps=(*self.steps, step))

    def fit_step(self, fit: Callable[[Tensor], Step]) -> "CandidateFlow":
        """Returns this flow followed by the step that ``fit`` fits to its training output."""
        if fit not in self.extensions:
            self.extensions[fit] = self.append_step(fit(self.training_output))
        return self.extensions[fit]

    @cached_property
    def output(self) -> tuple[Tensor, Tensor]:
        """The output ``(N, d)`` and the total log-determinant ``(N,)``."""
        if not self.steps:
            return self.x, self.log_det
        z, log_det = self.steps[-1]._forward_and_log_det(self.x)
        return z, self.log_det + log_det

    @property
    def training_output(self) -> Tensor:
        """The output of the rows that fit the steps."""
        return self.output[0][: self.split]

    @property
    def component_count(self) -> int:
        """The size of a final mixture, whose output is too irregular for further steps; else 0."""
        return len(last.means) if self.steps and isinstance(last := self.steps[-1], Mixture) else 0

    @cached_property
    def log_prob(self) -> Tensor:
        """The log-density of each row in nats, clamped for outliers."""
        if self.component_count:
            log_prob = self.steps[-1].compute_log_prob(self.x) + self.log_det
        else:
            log_prob = compute_normal_log_prob(self.output[0]) + self.output[1]
        return clamp_outlier_log_prob(log_prob, self.split)

    @cached_property
    def score(self) -> float:
        """The mean log-density of the held-out rows."""
        return float(self.log_prob[self.split :].mean())

    @cached_property
    def test_output(self) -> Tensor:
        """The output of as many of the last rows as are cheap to transform."""
        values_per_row = self.x.shape[1] * max(self.component_count, 1)
        row_count = max(TEST_VALUES // values_per_row, MIN_TEST_ROWS)
        if self.component_count and "output" not in self.__dict__:
            return self.steps[-1]._forward(self.x[-row_count:])
        return self.output[0][-row_count:]

    @cached_property
    def non_gaussianity(self) -> DivergenceStatistic:
        """The divergence of the output from a standard Gaussian."""
        return measure_non_gaussianity(self.test_output)

    @property
    def is_converged(self) -> bool:
        """Whether the output is Gaussian without a mixture, which another move might improve on."""
        return self.component_count <= 1 and not self.non_gaussianity.exceeds(NEGLIGIBLE_GAIN)


def count_training_rows(row_count: int) -> int:
    """Returns how many of the first rows fit a model. The others are held out."""
    return row_count - max(int(HELD_OUT_FRACTION * row_count), 2)


def clamp_outlier_log_prob(log_prob: Tensor, split: int) -> Tensor:
    """Limits the cost of the rare outliers among the rows from ``split`` on."""
    log_prob = log_prob.double().nan_to_num(MIN_LOG_PROB, MIN_LOG_PROB, MIN_LOG_PROB)
    held_out = log_prob[split:]
    worst_regular = held_out.kthvalue(2 + len(held_out) // ROWS_PER_OUTLIER).values
    return log_prob.clamp(min=log_prob[:split].min().minimum(worst_regular) - MAX_OUTLIER_COST)


def is_significantly_better(candidate: CandidateFlow, incumbent: CandidateFlow) -> bool:
    """Returns whether the held-out log-density is higher by more than its standard error allows."""
    gain = (candidate.log_prob - incumbent.log_prob)[incumbent.split :]
    residuals = (gain - gain.median()).clamp(-MAX_OUTLIER_COST, MAX_OUTLIER_COST)
    stderr = residuals.square().mean().sqrt() / len(gain) ** 0.5
    # A training row that the incumbent cannot model is evidence too, which held-out rows may lack.
    training_gain = (candidate.log_prob - incumbent.log_prob)[: incumbent.split].max()
    margin = (
        MIN_GAIN_STDERRS * stderr * (training_gain < MAX_TRAINING_DEFICIT * incumbent.x.shape[1])
    )
    return bool(gain.mean() > margin + MIN_GAIN)


def select_simplest_best(candidates: Sequence[CandidateFlow]) -> CandidateFlow:
    """Returns the first candidate that is not significantly worse than the best."""
    best = max(candidates, key=lambda candidate: candidate.score)
    return next(other for other in candidates if not is_significantly_better(best, other))


def select_best_in_sample(candidates: Sequence[CandidateFlow]) -> CandidateFlow:
    """Applies the papers' rule: the likelihood of the training rows, less a penalty per step."""
    n, d = candidates[0].split, candidates[0].x.shape[1]
    penalty = d * max(IN_SAMPLE_BIAS / n, IN_SAMPLE_NOISE / n**0.5)
    return max(candidates, key=lambda c: c.log_prob[: c.split].mean() - penalty * len(c.steps))
