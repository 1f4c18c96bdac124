"""Total correlation, as the Gaussian dependence among features of each column.

This is a small-basis form of the kernel generalised variance (Bach and Jordan 2002). It subtracts
no entropies, so exact zeros and other point masses do not disturb it.
"""

import torch
from torch import Tensor

from .covariance import (
    VARIANCE_FLOOR,
    compute_dependence_bias,
    factorize_scatter,
    orthonormalize_columns,
    split_linear_gradient,
)
from .negentropy import approximate_negentropies

# Each column z adds the features exp(-a z^2) and z exp(-a z^2), with this a. The even one detects
# a shared variance, and the odd one a small rotation of independent sources.
BUMP_SHARPNESS = 0.25
# About 0.2% of a feature's variance on Gaussian data. It mutes the features of a binary column.
BUMP_RIDGE = 1e-4
# A decomposition takes at most this many features per sample. If the columns and both features
# are more, the even features are decomposed alone, or none.
MAX_FEATURE_FRACTION = 0.5
# Above this many columns per sample, the correlation matrix is nearly singular.
MAX_EXACT_FRACTION = 0.75
# What is then added to its diagonal.
WIDE_RIDGE = 0.25
# The nonlinear part may be negative by this many of its standard deviations under independence.
NOISE_MARGIN = 3


def estimate_total_correlation(standard: Tensor) -> Tensor:
    """Returns the total correlation of standardised columns, in nats."""
    linear, white = estimate_linear_dependence(standard)
    if white is None:
        return linear
    # Beyond covariance, a linear map changes total correlation only through the marginals'
    # negentropy. That gradient replaces the features', which have local minima where mixtures of
    # sources look Gaussian.
    mixed, unmixed = split_linear_gradient(standard, white)
    marginals = approximate_negentropies(mixed * len(standard) ** 0.5).sum()
    nonlinear = estimate_nonlinear_dependence(unmixed, linear.detach())
    return linear + nonlinear + (marginals.detach() - marginals)


def estimate_linear_dependence(standard: Tensor) -> tuple[Tensor, Tensor | None]:
    """Returns the Gaussian total correlation in nats and, unless too many, the whitened columns."""
    sample_count, variances = len(standard), standard.square().sum(0)
    if standard.shape[1] > MAX_EXACT_FRACTION * sample_count:
        return _estimate_wide_dependence(standard, variances.sum()), None
    white, log_norms = orthonormalize_columns(standard)
    own_log_norms = (variances + VARIANCE_FLOOR).log() / 2
    bias = compute_dependence_bias(variances, sample_count - 1)
    return (own_log_norms - log_norms).sum() - bias, white


def _estimate_wide_dependence(standard: Tensor, width: Tensor) -> Tensor:
    """Compares a shrunk log-determinant with its Marchenko-Pastur value under independence."""
    identity = torch.eye(len(standard), dtype=standard.dtype, device=standard.device)
    factor = torch.linalg.cholesky_ex(identity + standard @ standard.T / WIDE_RIDGE).L
    degrees_of_freedom, snr = len(standard) - 1, 1 / WIDE_RIDGE
    ratio = width.detach() / degrees_of_freedom
    upper, lower = ((snr * (1 + sign * ratio.sqrt()) ** 2 + 1).sqrt() for sign in (1, -1))
    offset = (upper - lower).square() / 4
    expected = ratio * (snr - offset).log1p() + (snr * ratio - offset).log1p() - offset / snr
    return degrees_of_freedom * expected / 2 - factor.diagonal().log().sum()


def estimate_nonlinear_dependence(standard: Tensor, linear: Tensor) -> Tensor:
    """Returns the total correlation that correlations do not explain, in nats.

    Arguments:
        standard: Standardised columns, without the gradient of linear maps.
        linear: Their Gaussian total correlation.
    """
    sample_count, width = standard.shape
    if not 1 < width <= MAX_FEATURE_FRACTION * sample_count:
        return torch.zeros_like(linear)
    is_joint = 3 * width <= MAX_FEATURE_FRACTION * sample_count
    bump = (standard.square() * (-BUMP_SHARPNESS * sample_count)).exp()
    features = torch.stack([standard, bump * sample_count**-0.5, standard * bump][: 2 + is_joint])
    features = features - features.mean(1, keepdim=True)
    ridge = torch.full_like(features[:, 0, 0], BUMP_RIDGE)
    ridge[:1] = VARIANCE_FLOOR
    blocks = features.permute(2, 1, 0)
    factor = factorize_scatter(blocks, ridge)
    white = torch.linalg.solve_triangular(factor.mT, blocks, upper=True, left=False)
    variances = white.square().sum(1)

    if is_joint:
        # The gains make the decomposition's single ridge act as each feature's own.
        gains = (VARIANCE_FLOOR / ridge).sqrt()
        own_log_norms = (factor.diagonal(dim1=1, dim2=2) * gains).log()
        _, log_norms = orthonormalize_columns((blocks * gains).transpose(0, 1).flatten(1))
        bias = compute_dependence_bias(variances.sum(1), sample_count - 1)
        excess = own_log_norms.sum() - log_norms.sum() - bias - linear
    else:
        even = white[:, :, 1]
        bias = compute_dependence_bias(variances[:, 1], sample_count - 1)
        excess = _compute_gaussian_dependence(even @ even.T) - bias
    overcount = _compute_overcount((standard.T @ standard).detach(), variances[:, 1:].T.detach())
    # The overcount assumes Gaussian columns, so on others it must not cancel the linear part.
    noise = len(features) * width / (2 * sample_count)
    return excess - overcount.minimum(excess.relu() + NOISE_MARGIN * noise)


def _compute_overcount(correlations: Tensor, variances: Tensor) -> Tensor:
    """Returns the dependence that the features of Gaussian columns owe to their correlations.

    Arguments:
        correlations: Of the columns, ``(d, d)``.
        variances: Of the whitened even features, then of any odd ones, ``(1 or 2, d)``.
    """
    # Mehler's formula gives the features' correlations in closed form.
    decay = (2 * BUMP_SHARPNESS / (1 + 2 * BUMP_SHARPNESS)) ** 2
    base = (1 - decay * correlations.square()).rsqrt()
    even = (base - 1) / ((1 - decay) ** -0.5 - 1)
    odd = correlations * (base**3 - 1) / ((1 - decay) ** -1.5 - 1)
    scales = (variances + VARIANCE_FLOOR).sqrt()
    implied = torch.stack([even, odd][: len(variances)]) * scales[:, None] * scales[:, :, None]
    return _compute_gaussian_dependence(implied)


def _compute_gaussian_dependence(correlations: Tensor) -> Tensor:
    """Returns minus half the summed log-determinants, with each diagonal set to 1."""
    unit_diagonal = correlations + (1 - correlations.diagonal(dim1=-2, dim2=-1)).diag_embed()
    return -torch.linalg.cholesky_ex(unit_diagonal).L.diagonal(dim1=-2, dim2=-1).log().sum()
