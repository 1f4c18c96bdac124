"""Closed forms for the Gaussian with the samples' covariance."""

import math
from functools import cache
from typing import override

import torch
from torch import Tensor

from ...flows.steps.linear import fit_whitening
from ..estimate import LN2, Estimate, estimate_mean
from ..method import Method


@cache
def compute_log_det_bias(n: int, d: int) -> float:
    """Returns the mean of ln det of the covariance of ``n`` standard Gaussian samples."""
    degrees_of_freedom = n - 1 - torch.arange(d, dtype=torch.float64)
    return float((degrees_of_freedom / 2).digamma().sum()) - d * math.log((n - 1) / 2)


def _compute_surprisal(x: Tensor) -> Tensor:
    """Returns each sample's ``-ln p``, shifted so that their mean is unbiased."""
    (n, d), (z, log_det) = x.shape, fit_whitening(x).forward_and_log_det(x)
    squares = z.square().sum(1) * n / (n - 1)
    return (squares + d * math.log(2 * math.pi) - compute_log_det_bias(n, d)) / 2 - log_det


class GaussianEstimator(Method):
    """Unbiased for Gaussians. It depends only on the covariance."""

    @override
    def entropy(self, x: Tensor) -> Estimate:
        return estimate_mean(_compute_surprisal(x))

    @override
    def total_correlation(self, x: Tensor) -> Estimate:
        return estimate_mean(sum(map(_compute_surprisal, x.split(1, 1)), -_compute_surprisal(x)))

    @override
    def mutual_information(self, x: Tensor, y: Tensor) -> Estimate:
        joint = _compute_surprisal(torch.cat([x, y], 1))
        return estimate_mean(_compute_surprisal(x) + _compute_surprisal(y) - joint)

    @override
    def kl_divergence(self, p: Tensor, q: Tensor) -> Estimate:
        (m, d), (z, log_det) = q.shape, fit_whitening(q).forward_and_log_det(p)
        # An inverted sample covariance is too large on average, and the mean of q is noisy.
        squares = z.square().sum(1) * max(m - d - 2, 1) / (m - 1) - d / m
        cross = (squares + d * math.log(2 * math.pi) - compute_log_det_bias(m, d)) / 2 - log_det
        moments = z.T @ z / len(z) - torch.eye(d).to(z)
        q_variance = (moments.square().sum() / 2 + z.mean(0).square().sum()) / m
        q_error = Estimate(0.0, float(q_variance) ** 0.5 / LN2)
        return estimate_mean(cross - _compute_surprisal(p)) + q_error
