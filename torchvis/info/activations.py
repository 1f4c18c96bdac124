"""The information in the recorded samples of one layer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, Self, override

import torch
from torch import Tensor

from .._utils.samples import (
    MAX_DIMENSIONS,
    MIN_SAMPLES,
    check_finite,
    disable_grad_and_autocast,
    promote_to_float,
)
from ..flows.fitting.candidate import CandidateFlow
from ..flows.fitting.search import Strategy
from ..flows.moves import CLOSED_FORM_MOVES, propose_copula_mixture, propose_radial
from .channel import GAUSSIAN_ENTROPY, draw_sensor_noise, scale_to_noise_units
from .encoding import encode_columns
from .estimate import Estimate
from .estimators.flow import FlowEstimator
from .estimators.gaussian import GaussianEstimator
from .estimators.joint import FittedVariable
from .features import score_features
from .preprocessing import prepare_variables
from .quantities import METHODS, entropy, mutual_information, total_correlation
from .recording import LayerSamples

# Wider features are reduced to principal components. More of them per input lower the estimate
# on pretrained networks, since the classifier overfits.
INPUTS_PER_COMPONENT, MIN_COMPONENTS, MAX_COMPONENTS = 12, 32, 512
# Beside those, the most informative single features are retained, if their score times the number
# of inputs exceeds this many bits, which chance does not reach.
MAX_RETAINED_FEATURES, MIN_RETAINED_EVIDENCE = 8, 40
# Relative to the first principal component's; float32 resolves no smaller eigenvalues.
MIN_VARIANCE_RATIO = 1e-6
# The default search takes seconds per layer up to this many channels, and up to 40 s at 64.
MAX_FULL_SEARCH_WIDTH = 32
# A mixture component has about width^2 / 2 parameters, so wider ones only overfit.
MAX_MIXTURE_WIDTH = 256
# With fewer rows per channel, a fitted covariance can lose to no model on held-out rows.
MIN_ROWS_PER_FLOW_DIMENSION = 10


def _propose_limited_mixture(parent: CandidateFlow) -> Iterator[CandidateFlow]:
    """Mixtures of the normal scores, which gain the most on real activations, where affordable."""
    if parent.x.shape[1] <= MAX_MIXTURE_WIDTH:
        yield from propose_copula_mixture(parent)


class _SingleFitEstimator(FlowEstimator):
    """The default method for one set of samples, whose flow serves for every quantity."""

    fitted: FittedVariable | None = None

    @override
    def fit_variable(self, x: Tensor) -> FittedVariable:
        self.fitted = self.fitted or super().fit_variable(x)
        return self.fitted


class _WideEstimator(_SingleFitEstimator):
    """The same without ICA and trained networks."""

    strategy = Strategy(
        [CLOSED_FORM_MOVES, (propose_radial, _propose_limited_mixture)], max_depth=1
    )


class _ResponseTerms(NamedTuple):
    entropy: Estimate
    total_correlation: Estimate
    transmitted_information: Estimate


class LayerInformation(_ResponseTerms):
    """The information at one layer, in bits. It unpacks as its first three attributes.

    Those three are the terms of Malo 2020's Eq. 8, per position or patch, for the response with
    its sensor noise: without noise, a ReLU has no finite entropy. Constant channels are excluded.
    A value is NaN, with the cause in its ``warnings``, if there were too few samples.

    Attributes:
        entropy: The differential entropy.
        total_correlation: The redundancy among the channels.
        transmitted_information: The information about the layer's input.
        label_information: The information about the label, per input and without noise, or
            ``None`` if the batches had no labels.

    >>> layer = LayerInformation(Estimate(3.0), Estimate(1.0), Estimate(2.0), Estimate(0.5))
    >>> len(layer), layer.label_information.value
    (3, 0.5)
    """

    label_information: Estimate | None = None

    def __new__(
        cls,
        entropy: Estimate,
        total_correlation: Estimate,
        transmitted_information: Estimate,
        label_information: Estimate | None = None,
    ) -> Self:
        """Stores the fourth value outside the tuple."""
        result = super().__new__(cls, entropy, total_correlation, transmitted_information)
        result.label_information = label_information
        return result

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, label_information={self.label_information!r})"

    def get_finite_values(self) -> dict[str, float]:
        """Returns the value of each attribute that was measured, by name."""
        estimates = {**self._asdict(), "label_information": self.label_information}
        return {name: e.value for name, e in estimates.items() if e and math.isfinite(e.value)}


def check_options(noise: float, method: str) -> None:
    """Rejects invalid options before any forward pass."""
    if not 0 < noise < math.inf:
        raise ValueError(f"got noise={noise}, expected a standard deviation above 0")
    if method not in METHODS:
        raise ValueError(f"got method={method!r}, expected one of {', '.join(METHODS)}")


def measure_layer(samples: LayerSamples, noise: float, method: str, seed: int) -> LayerInformation:
    """Estimates each attribute of :class:`LayerInformation`."""
    responses, features, labels = samples
    with disable_grad_and_autocast(responses):
        terms = _measure_responses(promote_to_float(responses), noise, method, seed)
        label_information = None if features is None else _measure_labels(features, labels, seed)
    return LayerInformation(*terms, label_information)


def _measure_responses(x: Tensor, noise: float, method: str, seed: int) -> _ResponseTerms:
    if len(x) >= MIN_SAMPLES:
        check_finite(x)
        if not (x := _drop_constant_columns(x)).shape[1]:
            return _ResponseTerms(*[Estimate(0.0)] * 3)
    if len(x) < (required_count := max(x.shape[1] + 2, MIN_SAMPLES)):
        warning = (
            f"got {len(x)} samples of {x.shape[1]} channels, expected at least {required_count}"
        )
        return _ResponseTerms(*[Estimate(math.nan, warnings=(warning,))] * 3)
    if x.shape[1] > MAX_DIMENSIONS:
        warning = f"got {x.shape[1]} channels, expected at most {MAX_DIMENSIONS}"
        return _ResponseTerms(*[Estimate(math.nan, warnings=(warning,))] * 3)
    noisy = scale_to_noise_units(x, noise, relative=True) + draw_sensor_noise(x, seed)
    if method == "flow":
        joint_entropy, redundancy = _estimate_flow_terms(noisy, seed)
    else:
        joint_entropy, redundancy = (f(noisy, method, seed) for f in (entropy, total_correlation))
    return _ResponseTerms(
        joint_entropy + float((noise * x.std(0)).log2().sum()),
        redundancy.clip_to_range(0),
        (joint_entropy - x.shape[1] * GAUSSIAN_ENTROPY).clip_to_range(0),
    )


def _estimate_flow_terms(x: Tensor, seed: int) -> tuple[Estimate, Estimate]:
    """Returns the entropy and the total correlation."""
    is_wide = x.shape[1] > MAX_FULL_SEARCH_WIDTH
    estimator = _WideEstimator(seed) if is_wide else _SingleFitEstimator(seed)
    x = prepare_variables(estimator, [encode_columns(x)])[0].values
    joint_entropy = estimator.entropy(x)
    redundancy = estimator.total_correlation(x) if x.shape[1] > 1 else Estimate(0.0)
    if len(x) < MIN_ROWS_PER_FLOW_DIMENSION * x.shape[1]:
        # Both are upper bounds, but only the Gaussian one has an exact correction for few rows.
        gaussian_entropy = GaussianEstimator(seed).entropy(x)
        if (gain := joint_entropy.value - gaussian_entropy.value) > 0:
            return replace(gaussian_entropy, warnings=joint_entropy.warnings), redundancy + gain
    return joint_entropy, redundancy


def _measure_labels(features: Tensor, labels: Sequence[Any], seed: int) -> Estimate:
    """The information of the labelled inputs. Any function of the features gives a lower bound."""
    is_labelled = ~encode_columns(labels).values[:, 0].isnan()
    features, labels = features[is_labelled], list(compress(labels, is_labelled.tolist()))
    if len(features) < MIN_SAMPLES:
        warning = f"got {len(features)} labelled inputs, expected at least {MIN_SAMPLES}"
        return Estimate(math.nan, warnings=(warning,))
    check_finite(features)
    if not (features := _drop_constant_columns(features)).shape[1]:
        return Estimate(0.0)
    width = max(len(features) // INPUTS_PER_COMPONENT, min(MIN_COMPONENTS, len(features) // 4))
    if features.shape[1] > (width := min(width, MAX_COMPONENTS)):
        components = _project_to_principal_components(features, width)
        # The leading components can miss a label that only a few channels encode.
        scores = torch.from_numpy(score_features(features, labels, seed))
        best = scores.topk(min(MAX_RETAINED_FEATURES, width))
        is_significant = best.values > MIN_RETAINED_EVIDENCE / len(features)
        features = torch.cat([components, features[:, best.indices[is_significant]]], 1)
    return mutual_information(features, labels, seed=seed)


def _drop_constant_columns(x: Tensor) -> Tensor:
    return x[:, (x != x[0]).any(0)]


def _project_to_principal_components(x: Tensor, component_count: int) -> Tensor:
    """Standardises first, so that a channel's scale does not matter. The labels are not used."""
    x = x - x.mean(0)
    x /= x.abs().amax(0)  # Keeps the squares within float32's range.
    x /= x.std(0)
    is_wide = x.shape[1] > len(x)
    variances, vectors = torch.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    # Components at the level of rounding errors would only add noise.
    rank = int((variances > MIN_VARIANCE_RATIO * variances[-1]).sum())
    count = min(component_count, rank)
    variances, vectors = variances[-count:].flip(0), vectors[:, -count:].flip(1)
    return vectors * variances.sqrt() if is_wide else x @ vectors
