"""Principal and independent components of patches."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._utils.checks import as_float
from ...flows.fitting.ica import fast_ica
from ...flows.steps.linear import compute_principal_axes
from .descriptive import kurtosis

# A direction below this fraction of the largest variance contains only rounding errors.
MIN_RELATIVE_VARIANCE = 1e-10


class Components(NamedTuple):
    """A linear code of patches, whose responses are uncorrelated and have unit variance.

    >>> patches = torch.rand(100, 2, 2, dtype=torch.float64)
    >>> responses = principal_components(patches).responses(patches)
    >>> torch.allclose(responses.T.cov(), torch.eye(4, dtype=torch.float64))
    True
    """

    mean: Tensor
    """The mean patch."""
    filters: Tensor
    """``(K, ...)``: a response is the inner product of a filter with ``patch - mean``."""
    bases: Tensor
    """``(K, ...)``: the patch is ``mean`` plus these, weighted by the responses."""

    def responses(self, patches: Tensor) -> Tensor:
        """Returns the responses ``(N, K)`` to ``patches`` of shape ``(N, ...)``."""
        return (as_float(patches) - self.mean).flatten(1) @ self.filters.flatten(1).T


def principal_components(patches: Tensor, count: int | None = None) -> Components:
    """Computes the PCA of patches, in descending order of variance.

    The variance of a component is the squared norm of its basis vector.

    Arguments:
        patches: ``(N, ...)``, with ``N`` above the number of values per patch.
        count: The maximum number of components. Directions of zero variance are always dropped.

    >>> patches = torch.randn(5000, 2) * torch.tensor([1.0, 3.0])
    >>> principal_components(patches).bases.abs().round()
    tensor([[0., 3.],
            [1., 0.]])
    """
    x = as_float(patches).detach()
    if x.ndim < 2 or len(x) <= x.shape[1:].numel() or not x.isfinite().all() or (x == x[0]).all():
        raise ValueError(
            f"got shape {tuple(x.shape)}, expected finite, non-constant patches (N, ...) with N "
            "above the number of values per patch"
        )
    mean, variances, axes = compute_principal_axes(x.flatten(1))
    stds = variances[variances > MIN_RELATIVE_VARIANCE * variances[0]][:count, None].sqrt()
    axes = axes.T[: len(stds)]
    filters, bases = ((axes * scale).unflatten(1, x.shape[1:]) for scale in (1 / stds, stds))
    return Components(mean.reshape(x.shape[1:]).to(x), filters.to(x), bases.to(x))


def whitening_components(patches: Tensor) -> Components:
    """Computes the symmetric (ZCA) whitening, which has one centre-surround filter per pixel.

    Arguments:
        patches: ``(N, ...)``, with ``N`` above the number of values per patch.

    >>> patches = torch.randn(5000, 2) * torch.tensor([1.0, 3.0])
    >>> whitening_components(patches).bases.abs().round()
    tensor([[1., 0.],
            [0., 3.]])
    """
    components = principal_components(patches)
    bases = components.bases.flatten(1)
    return _rotate_components(components, bases / bases.norm(dim=1, keepdim=True))


def independent_components(
    patches: Tensor, count: int | None = None, iterations: int = 200, seed: int = 0
) -> Components:
    """Runs FastICA on the leading principal components, and sorts by descending kurtosis.

    Arguments:
        patches: ``(N, ...)``, with ``N`` above the number of values per patch.
        count: The maximum number of components.
        iterations: The maximum number of FastICA iterations.
        seed: The seed of the initial rotation.

    >>> sources = torch.randn(5000, 2) ** 3
    >>> patches = sources @ torch.tensor([[1.0, 1.0], [0.0, 1.0]])
    >>> responses = independent_components(patches).responses(patches)
    >>> correlations = torch.cat([sources, responses], 1).T.corrcoef()[:2, 2:]
    >>> bool(correlations.abs().amax(1).min() > 0.99)
    True
    """
    components = principal_components(patches, count)
    whitened = components.responses(patches.detach())
    noise = torch.randn((whitened.shape[1],) * 2, generator=torch.Generator().manual_seed(seed))
    initial_rotation = torch.linalg.qr(noise.to(whitened)).Q
    rotation = initial_rotation @ fast_ica(whitened @ initial_rotation, iterations)
    order = kurtosis((whitened @ rotation).T).argsort(descending=True)
    return _rotate_components(components, rotation[:, order])


def _rotate_components(components: Components, rotation: Tensor) -> Components:
    mean, *matrices = components
    return Components(mean, *(torch.tensordot(rotation.T, matrix, 1) for matrix in matrices))
