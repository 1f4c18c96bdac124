"""Selection of patterns under limits on storage and bandwidth."""

import math
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor


class Selection(NamedTuple):
    """The result of :func:`select_patterns` or :func:`select_rarest`.

    >>> select_patterns([6, 1, 1], capacity=2, bandwidth=0.3).compression
    4.0
    """

    indices: Tensor
    """Indices into the flattened counts, in order of selection."""
    compression: float
    r""":math:`1 / \sum p` over the selected patterns; ``inf`` if there are none."""
    information: float
    r"""Their fraction of :math:`\sum -p \log p`."""


def check_limits(capacity: float, bandwidth: float) -> None:
    """Raises a ``ValueError`` unless ``capacity`` and ``bandwidth`` are valid limits."""
    if not (capacity >= 1 and bandwidth > 0) or capacity == bandwidth == math.inf:
        raise ValueError(
            f"got capacity {capacity} and bandwidth {bandwidth}, expected capacity >= 1 and "
            "bandwidth > 0, not both infinite"
        )
    if 1 < bandwidth < math.inf:
        raise ValueError(f"got bandwidth {bandwidth}, expected a fraction up to 1; 5% is 0.05")


def entropy_yield(p: Tensor, capacity: float, bandwidth: float) -> Tensor:
    r"""Returns a pattern's entropy per unit of cost, in bits (Del Viva 2013, Eq. 1).

    .. math:: f(p) = \frac{-p \log_2 p}{\max(1 / N, p / W)}

    Arguments:
        p: The probabilities of patterns, of any shape.
        capacity: :math:`N`, the maximum number of stored patterns; may be ``inf``.
        bandwidth: :math:`W`, the upper bound on their total probability; may be ``inf``.

    >>> entropy_yield(torch.tensor([0.0, 0.125, 0.5]), capacity=2, bandwidth=0.5)
    tensor([0.0000, 0.7500, 0.5000])
    """
    check_limits(capacity, bandwidth)
    cost = (p / bandwidth).clamp(min=max(1 / capacity, torch.finfo(p.dtype).tiny))
    return torch.special.entr(p) / math.log(2) / cost


def select_patterns(counts: Tensor | ArrayLike, capacity: float, bandwidth: float) -> Selection:
    r"""Selects patterns by descending :func:`entropy_yield`, until the next would exceed a limit.

    Arguments:
        counts: Counts or probabilities of any shape. Ties are resolved by the lower index.
        capacity: :math:`N`, the maximum number of selected patterns.
        bandwidth: :math:`W`, a strict upper bound on the sum of their probabilities.

    >>> select_patterns([900, 40, 50, 9, 1], capacity=2, bandwidth=0.1)
    Selection(indices=tensor([2, 1]), compression=11.1..., information=0.65...)
    """
    counts = _validate_counts(counts)
    score = entropy_yield(counts / counts.sum(), capacity, bandwidth)
    max_count = int(min(capacity, counts.count_nonzero().item()))
    candidates = ((score >= score.topk(max_count).values[-1]) & (counts > 0)).nonzero()[:, 0]
    order = candidates[score[candidates].argsort(descending=True, stable=True)[:max_count]]
    return summarise_selection(counts, order[counts[order].cumsum(0) / counts.sum() < bandwidth])


def select_rarest(counts: Tensor | ArrayLike, information: float) -> Selection:
    """Selects the rarest patterns, which is the control condition of Del Viva 2013.

    Arguments:
        counts: Counts or probabilities of any shape.
        information: The fraction of the total entropy that the selection must reach.

    >>> select_rarest([900, 40, 50, 9, 1], information=0.1).indices
    tensor([4, 3])
    """
    counts = _validate_counts(counts)
    order = counts.argsort(stable=True)
    order = order[counts[order] > 0]
    entropy = torch.special.entr(counts[order] / counts.sum())
    return summarise_selection(
        counts, order[entropy.cumsum(0) - entropy < information * entropy.sum()]
    )


def summarise_selection(counts: Tensor, indices: Tensor) -> Selection:
    """Computes the compression and the information of the patterns at ``indices``."""
    p = counts.double() / counts.sum()
    entropy = torch.special.entr(p)
    information = (entropy[indices].sum() / entropy.sum()).nan_to_num(0)
    return Selection(indices, float(1 / p[indices].sum()), float(information))


def _validate_counts(counts: Tensor | ArrayLike) -> Tensor:
    table = torch.as_tensor(counts, dtype=torch.float64).flatten()
    if not (table.isfinite().all() and (table >= 0).all() and table.any()):
        raise ValueError("got negative, NaN, infinite or no counts, expected some above 0")
    return table
