"""Gaussian kernel features, whose linear span approximates the smooth functions of a variable."""

import math

import torch
from torch import Tensor

from .covariance import VARIANCE_FLOOR

# The kernel is exp(-SHARPNESS) at the mean squared distance between samples.
SHARPNESS = 2.0
# Its standard deviation is 0.3 in one dimension, and 0.05 in 64.
TYPICAL_AMPLITUDE = 0.15
# Columns are whitened with this fraction of their variance added. Weak directions then count
# nearly as much as strong ones, but their gradient stays bounded.
WHITENING_RIDGE = 0.1
# Directions of the features with less than this fraction of their total variance fade out.
FEATURE_RIDGE = 1e-5


def compute_kernel_features(x: Tensor, landmark_count: int, gain: float = 1.0) -> Tensor:
    """Returns each centred sample's similarity to landmarks, ``(N, landmark_count)``.

    The features are centred, and have a Frobenius norm of about ``gain``.
    """
    squared_norms = x.square().sum(1, keepdim=True)
    # Landmarks are the samples at evenly spaced ranks of the norm. A choice by row index would
    # correlate with the labels of a sorted or interleaved batch.
    stride = len(x) // landmark_count
    start = (len(x) - stride * (landmark_count - 1)) // 2
    indices = squared_norms.detach()[:, 0].argsort()[start::stride][:landmark_count]
    exponents = torch.addmm(
        squared_norms + squared_norms.index_select(0, indices).T,
        x,
        x.index_select(0, indices).T,
        beta=-SHARPNESS / 2,
        alpha=SHARPNESS,
    )
    kernel = (exponents / (squared_norms.mean() + VARIANCE_FLOOR**2)).exp()
    scale = gain / (TYPICAL_AMPLITUDE * math.sqrt(len(x) * landmark_count))
    return (kernel - kernel.mean(0)) * scale


def estimate_weak_information(
    explained: Tensor,
    regressor_rank: Tensor,
    target_rank: Tensor,
    degrees_of_freedom: Tensor | float,
) -> Tensor:
    r"""Returns :math:`\ln(1 + \chi^2) / 2` in nats, from a regression between orthonormal features.

    That is the mutual information of Gaussians, and of any weak dependence. Its mean is 0 under
    independence, and its gradient does not vanish there, unlike that of a classifier's score.

    Arguments:
        explained: The sum of the squared correlations between regressors and targets.
        regressor_rank: The degrees of freedom of the regressors.
        target_rank: Those of the targets.
        degrees_of_freedom: Those of the batch.
    """
    excess = explained * degrees_of_freedom - regressor_rank * target_rank
    chi_square = excess / (degrees_of_freedom - regressor_rank).clamp(min=1)
    return chi_square.sign() * chi_square.abs().log1p() / 2
