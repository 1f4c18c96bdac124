"""Affine steps: standardisation, PCA and whitening."""

from typing import Self

import torch
from torch import Tensor

from .base import Step, sort_columns

# The median, and the quantiles one standard deviation from the mean of a Gaussian.
SCALE_QUANTILES = (0.159, 0.5, 0.841)
# Eigenvalues below this fraction of the largest are float64 rounding error.
MIN_RELATIVE_VARIANCE = 1e-15


class Linear(Step):
    r""":math:`z = (x - \mu) W`."""

    centre: Tensor
    matrix: Tensor
    log_volume: Tensor

    def __init__(self) -> None:
        super().__init__("centre", "matrix", "log_volume")

    def set_parameters(self, centre: Tensor, matrix: Tensor) -> Self:
        r"""Stores :math:`\mu` ``(d,)`` and :math:`W` ``(d, d)``."""
        self.centre, self.matrix = centre.double(), matrix.double()
        self.log_volume = self.matrix.slogdet().logabsdet
        return self

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = (x - self.centre.to(x)) @ self.matrix.to(x)
        return z, self.log_volume.to(x).expand(x.shape[0])

    def _inverse(self, z: Tensor) -> Tensor:
        return z @ self.matrix.inverse().to(z) + self.centre.to(z)


def compute_robust_scale(sorted_columns: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the median and a robust standard deviation of each row of ``(d, N)``.

    The scale of a constant is 1.
    """
    columns = sorted_columns.double()
    low, median, high = (columns[:, int(q * columns.shape[1])] for q in SCALE_QUANTILES)
    scale = ((high - low) / 2).where(high > low, columns.std(1))
    return median, scale.where(scale > 0, 1)


def fit_standardisation(x: Tensor) -> Linear:
    """Fits the step that gives each column a median of 0 and a robust scale of 1."""
    median, scale = compute_robust_scale(sort_columns(x))
    return Linear().set_parameters(median, (1 / scale).diag())


def fit_diagonal(x: Tensor) -> Linear:
    """Fits the step that gives each column a mean of 0 and a standard deviation of 1."""
    std, mean = torch.std_mean(x.double(), 0)
    return Linear().set_parameters(mean, (1 / std.where(std > 0, 1)).diag())


def compute_principal_axes(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mean, the variances in descending order, and the axes as columns."""
    x = x.double()
    variances, axes = torch.linalg.eigh(torch.atleast_2d(x.T.cov()))
    floor = MIN_RELATIVE_VARIANCE * variances[-1] + torch.finfo(torch.float32).tiny
    return x.mean(0), variances.flip(0).clamp(min=floor), axes.flip(1)


def fit_rotation(x: Tensor) -> Linear:
    """Fits RBIG's rotation: onto the principal axes, with no scaling."""
    mean, _, axes = compute_principal_axes(x)
    return Linear().set_parameters(mean, axes)


def fit_whitening(x: Tensor) -> Linear:
    """Fits ZCA whitening, which changes the columns least and so preserves their marginals."""
    mean, variances, axes = compute_principal_axes(x)
    return Linear().set_parameters(mean, axes * variances.rsqrt() @ axes.T)
