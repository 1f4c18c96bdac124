"""Mutual information between continuous variables, from a regression of one on the other.

With the residual ``r`` of that regression, ``I(x; y) = h(y) - h(r) + I(x; r)``.
"""

import math

import torch
from torch import Tensor

from .condition import Condition
from .covariance import VARIANCE_FLOOR, orthonormalize_columns, whiten
from .kernel import (
    FEATURE_RIDGE,
    WHITENING_RIDGE,
    compute_kernel_features,
    estimate_weak_information,
)

# Each landmark adds one noisy coefficient per column of y, so a wide y gets fewer. Below the
# minimum a kernel resolves little, and the regression is linear.
MIN_LANDMARK_COUNT, MAX_LANDMARK_COUNT = 16, 128
MIN_SAMPLES_PER_LANDMARK = 4
# Enough for the variance and the skewness of a narrow residual, and for the radius of a wide one.
RESIDUAL_LANDMARK_COUNT = 8
# Up to this many nats per column, the Gaussian formula holds for any shape of y: a channel's
# information at a low signal-to-noise ratio depends only on the variance of its input.
SHAPE_ONSET = 0.5
# In units of 1 / sqrt(N): two standard deviations of the spacing estimate on a Gaussian column.
NEGENTROPY_THRESHOLD = 0.5
# Spacings that span a fraction h of the samples underestimate a Gaussian's entropy by this many
# times -h ln h. Simulation gives 0.84 to 0.87 from 32 to 2,048 samples.
SPACING_BIAS = 0.86
# Keeps the corrections finite when a regression has nearly as many coefficients as samples.
MAX_CHANCE_FRACTION = 0.9
# 1% of the variance of 1 / (1 + z^2) for a Gaussian z.
MAGNITUDE_VARIANCE_FLOOR = 7e-4
# I(x; r) is the noisiest term. It counts fully from this many standard deviations of its noise.
FULL_WEIGHT_SCORE = 4.0
# Its weight within the noise, which keeps a gradient for the last of a dependence.
MIN_WEIGHT = 0.25


def estimate_continuous_information(x: Tensor, y: Tensor, condition: Condition) -> Tensor:
    """Returns the mutual information of standardised columns given a condition, in nats."""
    x, y = (x, y) if x.shape[1] >= y.shape[1] else (y, x)
    (sample_count, x_width), y_width = x.shape, y.shape[1]
    columns = [x, y]
    if has_kernel := y_width == 1 or sample_count >= MIN_LANDMARK_COUNT * y_width:
        available_count = (sample_count - x_width) // MIN_SAMPLES_PER_LANDMARK
        landmark_count = min(available_count, sample_count // y_width, MAX_LANDMARK_COUNT)
        # This gain makes the decomposition's ridge act as FEATURE_RIDGE on the features.
        gain = math.sqrt(VARIANCE_FLOOR / FEATURE_RIDGE)
        columns.insert(1, compute_kernel_features(whiten(x, WHITENING_RIDGE), landmark_count, gain))
    basis, joint_log_norms = orthonormalize_columns(
        condition.compute_residual(torch.cat(columns, 1))
    )
    regressors, residual = basis.split([basis.shape[1] - y_width, y_width], 1)
    white_y, log_norms = orthonormalize_columns(condition.compute_residual(y))

    leverages = regressors.square().sum(1, keepdim=True)
    rank, y_ranks = leverages.sum(), white_y.detach().square().sum(0)
    # The fraction of each column's variance that a fit explains by chance, given those before it.
    chance = rank / (condition.degrees_of_freedom - y_ranks.cumsum(0)).clamp(min=1)
    chance = (chance * y_ranks).clamp(max=MAX_CHANCE_FRACTION)
    gains = torch.add(log_norms - joint_log_norms[-y_width:], (1 - chance).log(), alpha=0.5)
    explained = (gains - _compute_shape_corrections(white_y, gains)).sum()

    with torch.no_grad():
        # Subtracting a fit of noise would itself make the residual depend on x.
        signal = (2 * gains.relu()).expm1()
        reliability = signal / (signal + chance + VARIANCE_FLOOR)
        # A fit shrinks the residuals of high-leverage samples, which is no dependence either.
        weights = reliability * (1 - leverages).clamp(min=1 - MAX_CHANCE_FRACTION).rsqrt()
    residual = torch.addcmul(residual * weights, white_y, 1 - reliability)
    if not has_kernel:
        return explained + _estimate_shared_variance(regressors, residual, condition)
    return explained + _estimate_residual_dependence(regressors, rank, residual, condition)


def _compute_shape_corrections(white: Tensor, gains: Tensor) -> Tensor:
    """Returns how far a Gaussian overstates the entropy of each well-predicted column.

    Without it, maximisation would binarise a bounded output, which has the largest variance.
    """
    n = len(white)
    lag = round(math.sqrt(n))
    fraction = lag / n
    gaussian = math.log(fraction * math.sqrt(2 * math.pi * math.e / n))
    gaussian += SPACING_BIAS * fraction * math.log(fraction) - NEGENTROPY_THRESHOLD / math.sqrt(n)
    ascending = white.T.sort().values
    # The floor is the smallest resolved spacing, which keeps ties finite.
    spacings = ascending[:, lag:] - ascending[:, :-lag] + math.sqrt(VARIANCE_FLOOR / n)
    negentropies = (gaussian - spacings.log().mean(1)).clamp(min=1e-6)
    return negentropies * ((gains - SHAPE_ONSET).relu() / negentropies).tanh()


def _estimate_residual_dependence(
    regressors: Tensor, rank: Tensor, residual: Tensor, condition: Condition
) -> Tensor:
    """Returns the dependence of the residual's spread and shape on the regressors."""
    sample_count, width = residual.shape
    landmark_count = min(RESIDUAL_LANDMARK_COUNT, sample_count // MIN_SAMPLES_PER_LANDMARK)
    features = condition.compute_residual(compute_kernel_features(residual, landmark_count))
    features = whiten(torch.cat([residual, features], 1), FEATURE_RIDGE)
    # The residual's own overlap with the regressors is counted already, and is excluded.
    counted, overlaps = (regressors.T @ features).square().sum(0).split([width, landmark_count])
    information = estimate_weak_information(
        overlaps.sum(),
        rank - counted.sum(),
        features[:, width:].square().sum(),
        condition.degrees_of_freedom - width,
    )
    return _discount_noise(information, regressors.shape[1] * landmark_count, sample_count)


def _estimate_shared_variance(white_x: Tensor, residual: Tensor, condition: Condition) -> Tensor:
    """Returns the dependence between the magnitudes of the columns of x and of the residual."""
    sample_count, widths = len(residual), [white_x.shape[1], residual.shape[1]]
    magnitudes = (torch.cat([white_x, residual], 1).square() * sample_count + 1).reciprocal()
    magnitudes = condition.compute_residual(magnitudes - magnitudes.mean(0))
    scatter = magnitudes.T @ magnitudes
    variances = scatter.diagonal()
    # The floor mutes the columns that are constant, or that the decomposition found redundant.
    precisions = (variances + MAGNITUDE_VARIANCE_FLOOR * sample_count).reciprocal()
    x_precisions, y_precisions = precisions.split(widths)
    x_ranks, y_ranks = (variances * precisions).split(widths)
    explained = x_precisions @ scatter[: widths[0], widths[0] :].square() @ y_precisions
    information = estimate_weak_information(
        explained, x_ranks.sum(), y_ranks.sum(), condition.degrees_of_freedom
    )
    return _discount_noise(information, widths[0] * widths[1], sample_count)


def _discount_noise(information: Tensor, coefficient_count: int, sample_count: int) -> Tensor:
    noise = math.sqrt(coefficient_count / 2) / sample_count
    return information * (information.detach() / (FULL_WEIGHT_SCORE * noise)).clamp(MIN_WEIGHT, 1)
