"""Statistical dependence between neighbouring filter coefficients."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._utils.checks import as_float
from ...info import mutual_information
from ..models.sensory import SensoryModel


class BowTie(NamedTuple):
    """The result of :func:`conditional_histogram`, which the literature calls a bow-tie plot.

    >>> x = torch.linspace(-1, 1, 100)
    >>> conditional_histogram(x, 2 * x, share=1).y_limit
    2.0
    """

    columns: Tensor
    """``(bins, bins)``, with y down the rows. Each column's peak is 1, or 0 if it is empty."""
    x_limit: float
    """The bins of x span ``[-x_limit, x_limit]``."""
    y_limit: float
    """The bins of y span ``[-y_limit, y_limit]``."""


def conditional_histogram(x: Tensor, y: Tensor, bins: int = 31, share: float = 0.98) -> BowTie:
    """Computes the histogram of ``y`` within each bin of ``x``.

    Arguments:
        x: The conditioning variable, of any shape.
        y: The dependent variable, of the same shape.
        bins: The number of bins per axis.
        share: The fraction of each variable's values that its range, centred on 0, contains.

    >>> x = torch.linspace(-1, 1, 100)
    >>> conditional_histogram(x, -x, bins=2).columns
    tensor([[0., 1.],
            [1., 0.]])
    """
    if x.shape != y.shape or not x.numel() or not (x.isfinite().all() and y.isfinite().all()):
        raise ValueError(
            f"got x of shape {tuple(x.shape)} and y of shape {tuple(y.shape)}, "
            "expected finite values of one non-empty shape"
        )
    pairs = as_float(torch.stack([x.flatten(), y.flatten()])).detach()
    limits = pairs.abs().kthvalue(max(round(share * x.numel()), 1), keepdim=True).values
    pairs = pairs[:, (pairs.abs() <= limits).all(0)] / limits.where(limits > 0, 1)
    column, row = ((pairs + 1) * (bins / 2)).long().clamp(max=bins - 1)
    counts = (row * bins + column).bincount(minlength=bins**2).reshape(bins, bins)
    return BowTie(counts / counts.amax(0).clamp(min=1), *limits.flatten().tolist())


@torch.no_grad()
def neighbour_pairs(
    model: SensoryModel, signal: Tensor, count: int, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Samples the same neighbourhoods before and after normalization.

    Arguments:
        model: The filters and the normalization.
        signal: An input of ``model``.
        count: The maximum number of neighbourhoods.
        seed: The seed of the sampled positions.

    Returns:
        The linear and the normalized coefficients, each ``(N, C, h, w)``.

    >>> from torchvis.natural import CochlearModel
    >>> before, after = neighbour_pairs(CochlearModel(), torch.randn(2000), count=100)
    >>> after.shape, torch.equal(before.sign(), after.sign())
    (torch.Size([100, 16, 1, 7]), True)
    """
    normalization, linear = model.normalization, model.maps(signal)
    before, after = (
        normalization.neighbourhoods(normalization.interior(maps), count, seed)
        for maps in (linear, normalization.normalized(linear))
    )
    return before, after


def neighbour_information(
    neighbourhoods: Tensor, neighbours: Tensor, channel: int = 0, method: str = "knn"
) -> Tensor:
    """Estimates the mutual information of a central coefficient with each neighbour, in bits.

    Arguments:
        neighbourhoods: ``(N, C, h, w)``.
        neighbours: A boolean mask ``(C, h, w)``. The result has one value per selected entry.
        channel: The channel of the central coefficient.
        method: As in :func:`torchvis.info.mutual_information`.

    >>> x = torch.randn(5000, 2, 1, 1)
    >>> x[:, 1] += 3**0.5 * x[:, 0]  # I = log2(1 + 3) / 2
    >>> mask = torch.tensor([False, True]).reshape(2, 1, 1)
    >>> neighbour_information(x, mask, method="gaussian").round(decimals=1)
    tensor([1.])
    """
    height, width = neighbourhoods.shape[2:]
    centre = neighbourhoods[:, channel, height // 2, width // 2]
    others = neighbourhoods[:, neighbours].T
    # These values are averaged, and clipping each at 0 would bias their mean upwards.
    return torch.tensor([mutual_information(centre, y, method=method).raw_value for y in others])
