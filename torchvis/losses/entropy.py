"""Differential entropy, as that of a Gaussian minus the negentropy, in nats."""

import math

import torch
from torch import Tensor

from .covariance import (
    compute_dependence_bias,
    orthonormalize_columns,
    split_linear_gradient,
    standardize_columns,
)
from .negentropy import estimate_negentropies
from .total_correlation import estimate_linear_dependence, estimate_nonlinear_dependence

# A constant column counts as having this standard deviation.
MIN_STANDARD_DEVIATION = 1e-15


def estimate_entropy(z: Tensor) -> Tensor:
    """Returns the differential entropy of samples ``(N, d)``."""
    (n, width), standard = z.shape, standardize_columns(z)
    # The product with the unit column is its norm, without squares that could overflow.
    norms = ((z - z[0].detach()) * standard).sum(0)
    log_norms = norms.clamp(min=MIN_STANDARD_DEVIATION * math.sqrt(n)).log()
    # The mean logarithm of a chi-square with n - 1 degrees of freedom is close to ln(n - 2).
    gaussian = log_norms.sum() + width * math.log(2 * math.pi * math.e / (n - 2)) / 2
    linear, white = estimate_linear_dependence(standard)
    return gaussian - linear - _estimate_joint_negentropy(standard, linear, white)


def estimate_transmitted_information(z: Tensor, noise: float, relative: bool) -> Tensor:
    """Returns ``h(z + n) - h(n)`` for Gaussian noise ``n`` of standard deviation ``noise``."""
    n = len(z)
    signal = (
        standardize_columns(z) / noise if relative else (z - z.mean(0)) / (noise * math.sqrt(n))
    )
    # A matrix and its transpose have the same determinant here, so the smaller one serves.
    basis, log_norms = orthonormalize_columns(
        signal.T if signal.shape[1] > n else signal, ridge=1.0
    )
    # Only the directions that rise above the noise carry a sample covariance's bias.
    rank = basis.detach().square().sum()
    bias = rank * (rank + (-1 if relative else 3)).clamp(min=0) / (4 * (n - rank / 3))
    noisy = standardize_columns(signal + torch.randn_like(signal) / math.sqrt(n))
    negentropy = _estimate_joint_negentropy(noisy, *estimate_linear_dependence(noisy))
    return log_norms.sum() + bias - negentropy


def _estimate_joint_negentropy(standard: Tensor, linear: Tensor, white: Tensor | None) -> Tensor:
    """Returns the divergence from the Gaussian of equal covariance.

    The last two arguments are the results of ``estimate_linear_dependence``. Of a batch that is
    too wide to whiten, it returns the sum over columns.
    """
    n = len(standard)
    if white is None:
        return estimate_negentropies(standard * math.sqrt(n)).sum()
    # No linear map changes negentropy, so the gradient that such a map could follow is removed.
    # The estimate's errors then cannot bias the training of a linear layer.
    _, columns = split_linear_gradient(torch.cat([white, standard], 1), white)
    whitened, original = estimate_negentropies(columns * math.sqrt(n)).view(2, -1).sum(1)
    # Both are lower bounds. Whitening blurs the point masses of saturated or rectified columns.
    marginals = whitened.maximum(original - linear.detach().relu())
    # Whitened columns have a Gaussian dependence of 0, from which the bias is still subtracted.
    white_linear = -compute_dependence_bias(white.detach().square().sum(0), n - 1)
    return marginals + estimate_nonlinear_dependence(columns[:, : white.shape[1]], white_linear)
