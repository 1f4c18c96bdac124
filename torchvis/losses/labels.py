"""Mutual information with class labels.

A strong dependence is measured by the leave-one-out log-loss of a discriminant. That score
is blind to a dependence near the noise, so a weak one is measured by a chi-square statistic.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._utils.checks import is_satisfied
from .branching import is_readable, select_branch
from .condition import Condition
from .covariance import orthonormalize_columns, whiten
from .kernel import (
    FEATURE_RIDGE,
    WHITENING_RIDGE,
    compute_kernel_features,
    estimate_weak_information,
)
from .partition import Partition

# The total variance of the linear features, beside about 1 for the kernel features.
LINEAR_VARIANCE = 0.5
# With this many samples per column the linear features are whitened exactly, so that no linear map
# changes them. In a wider code, the gradient of the weakest directions would drown the others.
MIN_SAMPLES_PER_EXACT_COLUMN = 16
NARROW_LANDMARK_COUNT, WIDE_LANDMARK_COUNT = 64, 128
MIN_SAMPLES_PER_LANDMARK = 2
# A classifier needs more shrinkage than a test statistic: its errors do not average out.
DISCRIMINANT_RIDGE = 1e-3
# Each sample is compared with the largest classes of the batch: one per this many samples, which
# includes every class of that size.
SAMPLES_PER_REFERENCE_CLASS = 4
# To bound memory, a large batch makes this many comparisons, with at least this many classes.
MAX_COMPARISON_COUNT, MIN_REFERENCE_COUNT = 2**20, 64
# Where the class count can be read and is at most this, the empty references are skipped.
FEW_CLASSES = 12
# The logits are scaled by the best of these powers of two, which calibrates the discriminant.
MIN_SCALE_EXPONENT, MAX_SCALE_EXPONENT, SCALE_COUNT = -2, 1, 6
# Keeps exponentials finite and normal in float32.
MAX_LOGIT = 30.0
# The fraction of the variance along a sample's residual that the other samples keep, at least.
MIN_LEAVE_ONE_OUT_VARIANCE = 1e-3
# Below this many nats, the discriminant's score is within its noise.
MIN_DISCRIMINANT_SCORE = 0.05


class LabelFeatures(NamedTuple):
    """The centred features of a continuous variable, from which labels are predicted."""

    for_chi_square: Tensor
    for_discriminant: Tensor
    linear_count: int
    """How many leading columns of ``for_discriminant`` the linear discriminant uses."""


def compute_label_features(x: Tensor) -> LabelFeatures:
    """Returns linear and kernel features of standardised columns."""
    sample_count, width = x.shape
    is_narrow = width * MIN_SAMPLES_PER_EXACT_COLUMN <= sample_count
    white = whiten(x, WHITENING_RIDGE)
    linear = (orthonormalize_columns(x)[0] if is_narrow else white) * (
        LINEAR_VARIANCE / width
    ) ** 0.5
    landmark_count = NARROW_LANDMARK_COUNT if is_narrow else WIDE_LANDMARK_COUNT
    landmark_count = min(landmark_count, sample_count // MIN_SAMPLES_PER_LANDMARK)
    kernel = compute_kernel_features(white, landmark_count)
    if is_narrow:
        features = torch.cat([linear, kernel], 1)
        return LabelFeatures(features, features, width)
    # Each feature uses one degree of freedom. Landmarks detect a remaining dependence better, and
    # linear features classify better.
    return LabelFeatures(kernel, torch.cat([linear, kernel[:, ::2]], 1), width)


def estimate_label_information(
    features: LabelFeatures, labels: Partition, groups: Partition | None = None
) -> Tensor:
    """Returns the information of centred features about labels within groups, in nats."""
    sample_count = len(labels.sizes)
    condition = Condition(groups, sample_count)
    classes = labels if groups is None else labels.intersect_classes(groups)
    priors = classes.sizes / (sample_count if groups is None else groups.sizes)
    entropy = -priors.log().mean()

    basis = whiten(condition.compute_residual(features.for_chi_square), FEATURE_RIDGE)
    weak = estimate_weak_information(
        classes.compute_means(basis).square().sum(),
        basis.square().sum(),
        classes.count_classes() - (1 if groups is None else groups.count_classes()),
        condition.degrees_of_freedom,
    )
    weak = entropy * (weak / entropy.clamp(min=1e-6)).tanh()
    held_out, estimate_strong = _fit_discriminant(features, classes, groups, priors)
    is_strong = held_out > weak.detach().clamp(min=MIN_DISCRIMINANT_SCORE)
    return select_branch(is_strong, estimate_strong, lambda: weak)


def _fit_discriminant(
    features: LabelFeatures, classes: Partition, groups: Partition | None, priors: Tensor
) -> tuple[Tensor, Callable[[], Tensor]]:
    """Returns the held-out mean of ``ln p(class | x) / p(class)``, and its unbiased estimator."""
    sample_count = len(priors)
    rows = torch.arange(sample_count, device=priors.device)
    class_sizes = classes.sizes * (classes.indices == rows)
    reference_limit = max(MAX_COMPARISON_COUNT // sample_count, MIN_REFERENCE_COUNT)
    reference_count = min(reference_limit, sample_count // SAMPLES_PER_REFERENCE_CLASS)
    if is_readable(priors) and is_satisfied(classes.count_classes() <= FEW_CLASSES):
        reference_count = min(reference_count, FEW_CLASSES)
    references = class_sizes.argsort(descending=True, stable=True)[:reference_count]
    is_other = classes.indices[:, None] != references
    if groups is not None:
        is_other = is_other & (groups.indices[:, None] == groups.indices[references])
    weights = is_other * class_sizes[references]
    weights = weights * ((1 - priors) / weights.sum(1).clamp(min=1))[:, None]
    # A class of one sample leaves nothing to predict it from.
    is_scored = (classes.sizes > 1) & (weights.sum(1) > 0)

    def compute_score(logits: Tensor) -> Tensor:
        evidence = priors + (logits.clamp(-MAX_LOGIT, MAX_LOGIT).exp() * weights).sum(-1)
        # Mixing in one sample's worth of the prior bounds the loss of an outlier.
        ratios = (sample_count - 1) / sample_count / evidence + 1 / sample_count
        return (ratios.log() * is_scored).mean(-1)

    fitted, held_out = _compute_logits(features, classes, references)
    with torch.no_grad():
        exponents = torch.linspace(
            MIN_SCALE_EXPONENT, MAX_SCALE_EXPONENT, SCALE_COUNT, device=priors.device
        )
        scales = exponents.to(priors.dtype).exp2()
        held_out_scores, best = compute_score(scales[:, None, None, None] * held_out).max(0)
        held_out_score, winner = held_out_scores.max(0, keepdim=True)

    def estimate_information() -> Tensor:
        # The in-sample and the held-out score have opposite biases of about equal size.
        scores = compute_score((fitted + held_out) * (scales[best] / 2)[:, None, None])
        # The better model gives the value, but both give the gradient. Maximising the kernel model
        # alone leaves a code that has the information, but in a form that no linear probe reads.
        mean = scores.mean()
        return mean + (scores[winner][0] - mean).detach()

    return held_out_score[0], estimate_information


def _compute_logits(
    features: LabelFeatures, classes: Partition, references: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the log-likelihood of each reference class minus that of the sample's own class.

    Each result is ``(2, N, references)``: for Gaussians with a shared covariance on all features,
    and on the linear ones. The first is in-sample, and the second leaves the sample out, by the
    Sherman-Morrison formula.
    """
    x = features.for_discriminant
    white = whiten(x, DISCRIMINANT_RIDGE, x - classes.compute_means(x))
    means = classes.compute_means(white)
    residuals, centres = white - means, means.index_select(0, references)
    # Whitening is triangular, so its leading columns are those of the linear model.
    is_linear = torch.arange(x.shape[1], device=x.device) < features.linear_count
    masks = torch.stack([torch.ones_like(is_linear), is_linear]).to(x.dtype)[:, None]
    masked_centres = (centres * masks).mT

    def sum_products(a: Tensor, b: Tensor) -> Tensor:
        return masks @ (a * b).T

    leverages = sum_products(residuals, residuals).mT
    distances = sum_products(white, white).mT + sum_products(centres, centres)
    distances = torch.sub(distances, white @ masked_centres, alpha=2)
    projections = sum_products(residuals, white).mT - residuals @ masked_centres

    inflation = (classes.sizes / (classes.sizes - 1).clamp(min=1))[:, None]
    gain = inflation / (1 - inflation * leverages).clamp(min=MIN_LEAVE_ONE_OUT_VARIANCE)
    held_out = inflation * gain * leverages - distances - gain * projections.square()
    return (leverages - distances) * (len(x) / 2), held_out * (len(x) / 2)


def estimate_discrete_information(x: Partition, y: Partition, groups: Partition | None) -> Tensor:
    """Returns the mutual information of two labels within groups, in nats."""
    if groups is not None:
        x, y = x.intersect_classes(groups), y.intersect_classes(groups)
    information = (
        x.estimate_entropy() + y.estimate_entropy() - x.intersect_classes(y).estimate_entropy()
    )
    limit = x.compute_entropy().minimum(y.compute_entropy())
    if groups is not None:
        information = information - groups.estimate_entropy()
        limit = limit - groups.compute_entropy()
    return information.minimum(limit)
