"""The moves that extend a flow, and the strategies that combine them."""

from collections.abc import Iterator

from .fitting.autoregressive import is_trainable, train_autoregressive
from .fitting.candidate import CandidateFlow
from .fitting.em import grow_mixtures
from .fitting.ica import fit_ica
from .fitting.search import Strategy
from .steps.linear import fit_diagonal, fit_rotation, fit_whitening
from .steps.marginal import Marginal, fit_marginal
from .steps.mixture import Mixture
from .steps.radial import Radial

# A ring or a grid of clusters gains nothing from its first few components, so mixtures are scored
# only from 48 / d components on, within these limits.
SCORED_COMPONENT_VALUES, SCORED_COMPONENT_LIMITS = 48, (3, 12)
# Up to this dimension, whitening independent columns costs no measurable likelihood.
MAX_FULL_COVARIANCE_DIMENSIONS = 32


def propose_rbig_layer(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Rotates and Gaussianizes the marginals (Malo 2020, Eq. 4)."""
    rotated = parent.fit_step(fit_rotation) if _has_marginal_step(parent) else parent
    yield rotated.fit_step(fit_marginal)


def propose_diagonal(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Standardises wide samples, for which the d² parameters of whitening would overfit."""
    if parent.x.shape[1] > MAX_FULL_COVARIANCE_DIMENSIONS:
        yield parent.fit_step(fit_diagonal)


def propose_gaussian(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Whitens."""
    yield parent.fit_step(fit_whitening)


def propose_independent(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Gaussianizes the marginals."""
    yield parent.fit_step(fit_marginal)


def propose_copula(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Gaussianizes the marginals and whitens, which is a Gaussian copula."""
    yield parent.fit_step(fit_marginal).fit_step(fit_whitening)


def propose_ica(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Separates independent sources and Gaussianizes them."""
    yield parent.fit_step(fit_ica).fit_step(fit_marginal)


def propose_radial(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Whitens and Gaussianizes the norm."""
    yield parent.fit_step(fit_whitening).fit_step(lambda x: Radial().fit(x))


def propose_mixture(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Whitens and fits Student mixtures of increasing size."""
    white, (low, high) = parent.fit_step(fit_whitening), SCORED_COMPONENT_LIMITS
    min_scored = min(max(SCORED_COMPONENT_VALUES / parent.x.shape[1], low), high)
    unwhitening = white.steps[-1].get_buffer("matrix").inverse()
    for parameters in grow_mixtures(white.training_output, unwhitening):
        if not 1 < len(parameters.means) < min_scored:
            yield white.append_step(Mixture().set_parameters(parameters))


def propose_copula_mixture(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Gaussianizes the marginals and fits mixtures."""
    if not _has_marginal_step(parent):
        yield from propose_mixture(parent.fit_step(fit_marginal))


def propose_autoregressive(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Trains a network on the columns or on the ICA sources, whichever starts better."""
    if not is_trainable(parent.split, parent.x.shape[1]):
        return
    runs = (_train_network(parent), _train_network(parent.fit_step(fit_ica)))
    first, run = max(((next(run), run) for run in runs), key=lambda pair: pair[0].score)
    yield first
    yield from run


def _train_network(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    for step in train_autoregressive(parent.training_output, parent.seed):
        yield parent.append_step(step).fit_step(fit_marginal)


def _has_marginal_step(flow: CandidateFlow) -> bool:
    return any(isinstance(step, Marginal) for step in flow.steps)


CLOSED_FORM_MOVES = (propose_diagonal, propose_gaussian, propose_independent, propose_copula)
ITERATIVE_MOVES = (propose_ica, propose_radial, propose_mixture, propose_copula_mixture)
DEFAULT_STRATEGY = Strategy(
    [CLOSED_FORM_MOVES, ITERATIVE_MOVES, (propose_autoregressive,)], max_depth=4
)
RBIG_STRATEGY = Strategy(
    [[propose_rbig_layer]], max_depth=80, max_stalled_iterations=20, subsampling_threshold=100_000
)
