"""A contrastive lower bound (InfoNCE) whose critic starts from canonical correlation analysis."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.samples import create_generator
from ..._utils.tensors import map_chunks
from ..estimate import LN2, Estimate
from ..variable import Variable
from .folds import Fold, estimate_bound, is_precise, iterate_folds
from .inputs import WhitenedInputs
from .mlp import TENSOR_COUNT, apply_mlp, initialise_mlp, train_weights
from .projection import Projection, estimate_fitting_loss, fit_projection

# Canonical components in the critic, and in the projection that a flow may be fitted to.
CRITIC_COMPONENTS, MAX_COMPONENTS = 48, 256
# Components are added to the critic until this many in a row fail to raise its held-out score.
MAX_STALLED_COMPONENTS = 2
# Further embedding dimensions, for dependence that the canonical components do not show.
FREE_DIMENSIONS = 16
# The weights of the components learn this much faster than the networks.
WEIGHT_GAIN = 4
# Each held-out row is contrasted with at most this many others; model selection uses fewer.
MAX_NEGATIVES, VALIDATION_ROWS, CHUNK_ROWS = 8000, 1200, 256
# The bound is saturated once the true pair has this mean posterior among all candidates.
SATURATED_POSTERIOR = 0.08
# Scores are floored this far below a row's best, since subnormal exponentials are slow on a CPU.
SCORE_RANGE = 40
# No further fold is scored unless the bound leads a known estimate by this many standard errors.
MIN_LEAD_STDERRS = 0.5


class CriticResult(NamedTuple):
    """A lower bound, and the projection behind it.

    Attributes:
        estimate: The bound.
        is_saturated: Whether it is limited by the number of held-out rows.
        x: The canonical components of the first variable, fitted to a flow's training rows.
        y: Those of the second.
    """

    estimate: Estimate
    is_saturated: bool
    x: Tensor
    y: Tensor


class Critic:
    r"""The log-density ratio :math:`f(x, y) = g(x) \cdot h(y) + b(y)`.

    It starts as the ratio of Gaussian canonical components, each with a learned weight. A network
    on each side corrects the components and adds free ones.
    """

    def __init__(
        self, x: WhitenedInputs, y: WhitenedInputs, projection: Projection, component_count: int
    ) -> None:
        self.x = x.build_network_inputs(projection.x[:, :component_count])
        self.y = y.build_network_inputs(projection.y[:, :component_count])
        self.u, self.v = projection.x[:, :component_count], projection.y[:, :component_count]
        self.correlations = projection.correlations[:component_count]

    def initialise_weights(self, generator: torch.Generator) -> list[Tensor]:
        """Returns both networks' weights, and the logarithms of the components' weights."""
        count = len(self.correlations) + FREE_DIMENSIONS
        first = initialise_mlp(self.x.shape[1], count, generator)
        second = initialise_mlp(self.y.shape[1], count + 1, generator)
        # The free dimensions would have no gradient if both sides started at zero.
        last = second[-2][:, len(self.correlations) : -1]
        noise = torch.randn(last.shape, generator=generator, dtype=torch.float32)
        last += noise / last.numel() ** 0.5
        return [*first, *second, torch.zeros(len(self.correlations))]

    def compute_loss(self, weights: list[Tensor], rows: Tensor) -> Tensor:
        """Returns the InfoNCE loss of a batch."""
        g, h, bias = self._embed_rows(weights, rows)
        scores = _floor_scores(torch.addmm(bias, g, h.T))
        return F.cross_entropy(scores, torch.arange(len(rows), device=rows.device))

    def compute_log_odds(self, weights: list[Tensor], rows: Tensor) -> Tensor:
        """Returns the log-odds of each true pair against the pairs with the other rows."""
        return _contrast_rows(*self._embed_rows(weights, rows))

    def _embed_rows(self, weights: list[Tensor], rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        k, rho = len(self.correlations), self.correlations
        u, g = apply_mlp(weights[:TENSOR_COUNT], self.x[rows]).split([k, FREE_DIMENSIONS], 1)
        outputs = apply_mlp(weights[TENSOR_COUNT:-1], self.y[rows])
        v, h, free_bias = outputs.split([k, FREE_DIMENSIONS, 1], 1)
        noise_std = (1 - rho.square()).sqrt()
        u, v = self.u[rows].addcmul(u, noise_std), self.v[rows].addcmul(v, noise_std)
        u, v, bias = _embed_gaussian(u, v, rho, _compute_component_weights(weights))
        return torch.cat([u, g], 1), torch.cat([v, h], 1), bias + free_bias[:, 0]


def estimate_contrastive_information(
    x: Variable, y: Variable, seed: int, known_value: float = -math.inf
) -> CriticResult:
    """Trains a critic, and returns its bound on held-out rows.

    Arguments:
        x: The first variable.
        y: The second variable.
        seed: Seeds the networks and their batches.
        known_value: Another estimate in bits. A bound that cannot exceed it is left imprecise.
    """
    first, second = WhitenedInputs.from_variable(x), WhitenedInputs.from_variable(y)
    generator = create_generator(seed, "critic")
    terms, projections, ridge = [], [], None
    for fold in iterate_folds(torch.arange(len(x), device=x.values.device)):
        projection = fit_projection(first, second, fold, MAX_COMPONENTS, ridge)
        count, ridge = _select_component_count(projection, fold), projection.ridge
        critic = Critic(first, second, projection, count)
        weights = _train_critic(critic, fold, generator, known_value * LN2)
        log_odds = critic.compute_log_odds(weights, fold.held_out[:MAX_NEGATIVES])
        losses = estimate_fitting_loss(projection, fold)[:count]
        correction = losses @ _compute_component_weights(weights).clamp(max=1)
        terms.append(_compute_terms(log_odds) + correction)
        projections.append(projection)
        estimate = estimate_bound(torch.cat(terms))
        is_saturated = bool(log_odds.sigmoid().mean() > SATURATED_POSTERIOR)
        is_behind = estimate.value - MIN_LEAD_STDERRS * estimate.stderr < known_value
        if is_saturated or is_behind or is_precise(estimate, sum(map(len, terms))):
            break
    return CriticResult(estimate, is_saturated, projections[0].x, projections[0].y)


def _select_component_count(projection: Projection, fold: Fold) -> int:
    """Returns how many components raise the held-out score of the Gaussian critic.

    The further components of a nonlinear embedding are harmonics of the first ones. They are
    strongly correlated too, but add no information.
    """
    rows = fold.held_out[:VALIDATION_ROWS]
    u, v, rho = projection.x[rows], projection.y[rows], projection.correlations
    best_score, best_count = -math.inf, 1
    for k in range(1, min(len(rho), CRITIC_COMPONENTS) + 1):
        score = _compute_terms(_contrast_rows(*_embed_gaussian(u[:, :k], v[:, :k], rho[:k]))).mean()
        if score > best_score:
            best_score, best_count = float(score), k
        elif k >= best_count + MAX_STALLED_COMPONENTS:
            break
    return best_count


def _train_critic(
    critic: Critic, fold: Fold, generator: torch.Generator, threshold: float
) -> list[Tensor]:
    def compute_score(weights: list[Tensor]) -> float:
        log_odds = critic.compute_log_odds(weights, fold.held_out[:VALIDATION_ROWS])
        return float(_compute_terms(log_odds).mean())

    initial = critic.initialise_weights(generator)
    return train_weights(
        initial, critic.compute_loss, compute_score, fold.training, generator, threshold
    )


def _compute_component_weights(weights: list[Tensor]) -> Tensor:
    return (WEIGHT_GAIN * weights[-1]).exp()


def _embed_gaussian(
    u: Tensor, v: Tensor, correlations: Tensor, weights: Tensor | float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns g, h and b for pairs of standard Gaussian components."""
    gains = weights * correlations / (1 - correlations.square())
    return u * gains, v, v.square() @ (gains * correlations / -2)


def _contrast_rows(g: Tensor, h: Tensor, bias: Tensor) -> Tensor:
    def contrast_chunk(g: Tensor, index: Tensor) -> Tensor:
        scores = torch.addmm(bias, g, h.T)
        positives = scores.gather(1, index)[:, 0]
        return positives - _floor_scores(scores.scatter_(1, index, -math.inf)).logsumexp(1)

    index = torch.arange(len(g), device=g.device)[:, None]
    return map_chunks(contrast_chunk, g, index, size=CHUNK_ROWS).double()


def _compute_terms(log_odds: Tensor) -> Tensor:
    """Returns one term of the bound per row, in nats.

    With the true pair in the denominator, as in InfoNCE, the mean is biased down by χ² / 2N.
    Without it, the mean is biased up by as much. A weight of one half cancels both.
    """
    return math.log(len(log_odds) - 0.5) + LN2 - F.softplus(LN2 - log_odds)


def _floor_scores(scores: Tensor) -> Tensor:
    """Floors in place and outside autograd. The affected scores have no weight in a softmax."""
    with torch.no_grad():
        scores.clamp_(min=scores.amax(1, keepdim=True) - SCORE_RANGE)
    return scores
