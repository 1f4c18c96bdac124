"""Standardisation, whitening and the small-sample bias of Gaussian closed forms.

Nothing here forms an ill-conditioned covariance matrix, so ``float32`` suffices, and nothing
branches on a value, so no call synchronises with the host.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Added to each unit variance. It keeps constant and duplicated columns finite, bounds the gradient
# of float32 rounding errors, and limits a linear dependence to about 13 bits per column.
VARIANCE_FLOOR = 1e-8
# A column with a smaller range is constant: the reciprocal of its range could overflow.
MIN_RANGE = 1e-30
# Above this many columns per sample, a variable is projected to PROJECTED_FRACTION columns per
# sample. Two variables and their kernel features then always leave residual degrees of freedom.
MAX_WIDTH_FRACTION = 0.4
PROJECTED_FRACTION = 0.25
# Principal directions with less than this fraction of the total variance fade out.
PROJECTION_RIDGE = 1e-5


def standardize_columns(x: Tensor) -> Tensor:
    """Returns columns with mean 0 and norm 1. A constant column becomes 0 and gets no gradient."""
    # The result is invariant to this affine map, which only prevents overflow and cancellation.
    shifted = x - x[0].detach()
    extent = shifted.detach().abs().amax(0)
    scaled = shifted * extent.reciprocal().masked_fill(extent < MIN_RANGE, 0)
    return F.batch_norm(scaled, None, None, training=True, eps=1e-20) * len(x) ** -0.5


def block_zero_shift(x: Tensor) -> Tensor:
    """Returns ``x``, without the gradient that moves a column's nonzero values towards its zeros.

    Lowering a ReLU's bias is the quickest way to lower any dependence, and a dead unit never
    recovers. A column without zeros keeps its gradient, since the losses ignore its mean.
    """
    if not x.requires_grad:
        return x
    is_active = x.detach().sign().abs()
    shift = (x * (is_active / is_active.sum(0).clamp(min=1))).sum(0)
    return torch.addcmul(x, is_active, shift.detach() - shift)


def orthonormalize_columns(x: Tensor, ridge: float = VARIANCE_FLOOR) -> tuple[Tensor, Tensor]:
    """Orthonormalises columns in order, by a QR decomposition.

    Returns:
        The orthonormal columns, and the log-norm of each column's residual given those before it.
        The squared norm of a returned column is its degrees of freedom: 1, or less where
        ``ridge`` exceeds the residual's variance.
    """
    prior = x.new_full(x.shape[1:], ridge**0.5).diag()
    # With the prior's rows first, each Householder reflection has the same sign for all data.
    basis, triangle = torch.linalg.qr(torch.cat([prior, x]))
    return basis[len(prior) :], triangle.diagonal().abs().log()


def split_linear_gradient(x: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """Returns two copies of ``x``, whose columns have the orthonormal ``basis``.

    The first passes the gradient that a linear map of the columns can follow, the second the rest.
    """
    fixed, basis = x.detach(), basis.detach()
    linear_change = basis @ (basis.T @ (x - fixed))
    return fixed + linear_change, x - linear_change


def factorize_scatter(x: Tensor, ridge: Tensor | float) -> Tensor:
    """Returns the lower Cholesky factor of the scatter matrix of ``x`` plus ``ridge``.

    It is faster than :func:`orthonormalize_columns`, but needs a ridge far above the rounding
    error of the scatter matrix.
    """
    prior = ridge if isinstance(ridge, Tensor) else x.new_full(x.shape[-1:], ridge)
    return torch.linalg.cholesky_ex(x.mT @ x + prior.diag()).L


def whiten(x: Tensor, ridge: Tensor | float, reference: Tensor | None = None) -> Tensor:
    """Whitens ``x`` by the scatter matrix of ``reference``, which is ``x`` by default."""
    factor = factorize_scatter(x if reference is None else reference, ridge)
    return torch.linalg.solve_triangular(factor.mT, x, upper=True, left=False)


def reduce_width(standard: Tensor) -> Tensor:
    """Projects standardised columns on their principal subspace, if a batch has too many.

    The subspace comes from one power iteration that starts from sums of columns. It depends on
    this variable alone, so it creates no dependence on another. The mean squared norm stays 1.
    """
    sample_count, width = standard.shape
    if width <= MAX_WIDTH_FRACTION * sample_count:
        return standard
    rank = int(PROJECTED_FRACTION * sample_count)
    sums = F.pad(standard, (0, -width % rank)).unflatten(1, (-1, rank)).sum(1)
    start = whiten(_normalize_total(sums), PROJECTION_RIDGE)
    directions = whiten(_normalize_total(standard.T @ start), PROJECTION_RIDGE)
    return _normalize_total(standard @ directions) * rank**0.5


def _normalize_total(x: Tensor) -> Tensor:
    """Scales a matrix to a Frobenius norm of 1. A matrix of zeros stays unchanged."""
    return x * (x.square().sum() + VARIANCE_FLOOR).rsqrt()


def compute_dependence_bias(ranks: Tensor, degrees_of_freedom: Tensor | float) -> Tensor:
    """Returns the mean Gaussian dependence, in nats, of a batch of independent groups of columns.

    This is the Wishart expectation of the log-determinants, with the sum of digammas replaced by
    an integral, so that ranks may be fractional.

    Arguments:
        ranks: The degrees of freedom of each group, ``(groups,)``.
        degrees_of_freedom: Those of the batch: one less than its samples, if centred.
    """
    limit = degrees_of_freedom - 0.5
    fractions = (torch.cat([ranks, ranks.sum(0, keepdim=True)]) / limit).clamp(0, 1 - 1e-6)
    terms = (1 - fractions) * (-fractions).log1p()
    return limit * (terms[-1] - terms.sum() / 2)
