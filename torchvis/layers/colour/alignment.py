"""Adaptation that matches the mean and covariance of colours."""

from typing import Self

import torch
from torch import Tensor

from ..base import ColourLayer, sum_over_positions
from ..channels import apply_channel_matrix, broadcast_channels
from ..state import Fitted, cache_if_frozen
from .fitting import compute_principal_axes, prepare_colours

# Indices into the fitted `means` and `roots`.
SOURCE, TARGET = 0, 1


class WebsterClifford(Fitted, ColourLayer):
    r"""Gives the colours of one illuminant the mean and covariance of another's (Malo 2022, 2).

    .. math:: y = \mu_t + \Sigma_t^{1/2} \, \Sigma_s^{-1/2} (x - \mu_s)

    The roots are symmetric. Without a target, the colours get mean 0 and unit covariance.

    Shape: ``(B, 3, ...)`` in and out.

    >>> daylight = torch.rand(100, 3)
    >>> lamplight = daylight * torch.tensor([1.1, 0.8, 0.3])
    >>> adapted = WebsterClifford().fit(lamplight, target=daylight)(lamplight)
    >>> torch.allclose(adapted.T.cov(), daylight.T.cov(), atol=1e-6)
    True
    """

    means: Tensor
    roots: Tensor

    def __init__(self) -> None:
        super().__init__("means", "roots")

    def fit(self, colours: Tensor, target: Tensor | None = None) -> Self:
        """Estimates the moments of both sets of colours.

        Arguments:
            colours: At least 16 source colours, ``(B, 3, ...)``.
            target: Colours under the target illuminant, in the same space.
        """
        source = self._estimate_moments(colours)
        standard = torch.zeros_like(source[0]), torch.eye(3, dtype=torch.float64, device="cpu")
        moments = zip(source, standard if target is None else self._estimate_moments(target))
        self.means, self.roots = (torch.stack(pair).to(colours.device) for pair in moments)
        return self

    def whiten(self, x: Tensor) -> Tensor:
        r"""Returns the intermediate stage for colours ``x``, :math:`\Sigma_s^{-1/2}(x - \mu_s)`."""
        return self._run(lambda x: (self._remove_moments(x, SOURCE),), x)[0]

    def _estimate_moments(self, colours: Tensor) -> tuple[Tensor, Tensor]:
        x = prepare_colours(self, colours)
        standard_deviations, axes = compute_principal_axes(x)
        return x.mean(0), axes.T * standard_deviations @ axes

    @cache_if_frozen
    def _get_moments(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the means, the roots and their inverses."""
        self.check_fitted()
        roots = self.roots.to(like)
        return self.means.to(like), roots, torch.linalg.inv_ex(roots).inverse

    def _remove_moments(self, x: Tensor, index: int) -> Tensor:
        means, _, inverse_roots = self._get_moments(x)
        return apply_channel_matrix(inverse_roots[index], x - broadcast_channels(means[index], x))

    def _apply_moments(self, z: Tensor, index: int) -> Tensor:
        means, roots, _ = self._get_moments(z)
        return apply_channel_matrix(roots[index], z) + broadcast_channels(means[index], z)

    def _forward(self, x: Tensor) -> Tensor:
        return self._apply_moments(self._remove_moments(x, SOURCE), TARGET)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._apply_moments(self._remove_moments(y, TARGET), SOURCE)

    def _log_det(self, x: Tensor) -> Tensor:
        source, target = self._get_moments(x)[1].slogdet().logabsdet
        return sum_over_positions(target - source, x)
