"""Divisive normalization with maximum-likelihood weights."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._utils.checks import as_float
from ..._utils.devices import disable_autocast
from ...layers import DivisiveNormalization

# The lower bound of `floor`. Flat regions and digital silence make the likelihood unbounded at 0.
MIN_FLOOR = 1e-3
# A weight of 0 is a fixed point of the multiplicative update, and drops its neighbour permanently.
MIN_WEIGHT = 1e-9
# Keeps the update finite for a neighbour whose energy is always 0.
MIN_DENOMINATOR = 1e-30


class NeighbourNormalization(nn.Module):
    r"""Divides each squared response by the variance that its neighbours predict for it.

    .. math:: R_n = L_n^2 / v_n, \qquad v_n = \sigma_n^2 + \sum_{k \neq n} w_{nk} L_k^2

    This is the model of Schwartz and Simoncelli (2001), as in Simoncelli's slides. The pool is a
    :class:`~torchvis.layers.DivisiveNormalization`, with zero padding at the border.

    Shape: ``(B, C, H, W)`` in and out, in ``float32`` at least.

    Arguments:
        channels: :math:`C`. Every channel is a neighbour of every other.
        places: A mask of the neighbours' positions, with odd ``h`` and ``w``: ``(h, w)``, or
            ``(C, h, w)`` for one mask per output channel. By default all of 3 x 3.
        spacing: The distance between adjacent positions of the mask, in samples.
        sigma: The initial :math:`\sigma`. The initial weights are equal and sum to 1.
        learnable: Whether :math:`w` and :math:`\sigma` are parameters.

    >>> layer = NeighbourNormalization(2, torch.ones(1, 1), sigma=1.0)
    >>> layer(torch.tensor([3.0, 1.0]).reshape(1, 2, 1, 1)).flatten()
    tensor([4.5000, 0.1000])
    """

    spacing: Tensor

    def __init__(
        self,
        channels: int,
        places: Tensor | None = None,
        spacing: int = 1,
        sigma: float = 0.01,
        learnable: bool = False,
    ) -> None:
        super().__init__()
        places = torch.ones(3, 3) if places is None else places
        height, width = places.shape[-2:]
        kernel = places.double().expand(channels, -1, -1)[:, None].repeat(1, channels, 1, 1)
        kernel[range(channels), range(channels), height // 2, width // 2] = 0
        kernel /= kernel.sum((1, 2, 3), keepdim=True).clamp(min=1)
        self.pool = DivisiveNormalization(
            channels, kernel, sigma**2, dilation=spacing, learnable=learnable
        )
        # The likelihood depends on neither the exponent nor the gain.
        self.pool.exponent.requires_grad_(False)
        self.pool.gain.requires_grad_(False)
        # The weights are valid only at this spacing, so the state dict includes it.
        self.register_buffer("spacing", torch.tensor(spacing))
        self.register_load_state_dict_post_hook(_restore_dilation)

    @property
    def reach(self) -> tuple[int, int]:
        """The vertical and the horizontal radius of the pool, in samples."""
        assert self.pool.kernel is not None
        height, width = self.pool.kernel.start.shape[2:]
        return height // 2 * self.pool.dilation, width // 2 * self.pool.dilation

    @property
    def weights(self) -> Tensor:
        """:math:`w`, with shape ``(neuron's channel, neighbour's channel, h, w)``."""
        assert self.pool.kernel is not None
        return self.pool.kernel()

    @property
    def sigma(self) -> Tensor:
        r""":math:`\sigma`, with shape ``(C,)``."""
        return self.pool.semisaturation().sqrt()

    def forward(self, responses: Tensor) -> Tensor:
        """Returns :math:`R` for the linear ``responses`` :math:`L`, both ``(B, C, H, W)``."""
        return as_float(responses).square() / self.variance(responses)

    def normalized(self, responses: Tensor) -> Tensor:
        r"""Returns :math:`L / \sqrt{v}` for ``responses`` :math:`L`; Gaussian under the model."""
        return as_float(responses) * self.variance(responses).rsqrt()

    def variance(self, responses: Tensor) -> Tensor:
        """Returns :math:`v` for ``responses`` :math:`L`, both ``(B, C, H, W)``."""
        x = self._validate_responses(responses)
        with disable_autocast(x):
            return self.pool.denominator(x.square()).view_as(responses)

    def loss(self, responses: Tensor) -> Tensor:
        """Returns the mean negative log-likelihood of the interior ``responses``, in nats."""
        x, variance = (self.interior(y) for y in (as_float(responses), self.variance(responses)))
        return ((2 * torch.pi * variance).log() + x.square() / variance).mean() / 2

    def interior(self, maps: Tensor) -> Tensor:
        """Crops ``maps`` of shape ``(..., H, W)`` to the positions whose pool needs no padding."""
        (radius_y, radius_x), (height, width) = self.reach, maps.shape[-2:]
        if height <= 2 * radius_y or width <= 2 * radius_x:
            raise ValueError(
                f"got responses of {height} x {width}, expected at least one neighbourhood of "
                f"{2 * radius_y + 1} x {2 * radius_x + 1}"
            )
        return maps[..., radius_y : height - radius_y, radius_x : width - radius_x]

    def neighbourhoods(self, responses: Tensor, count: int, seed: int = 0) -> Tensor:
        """Samples neighbourhoods from the interior, without replacement.

        Arguments:
            responses: Linear responses, ``(B, C, H, W)``.
            count: The maximum number of neighbourhoods.
            seed: The seed of the sampled positions.

        Returns:
            ``(N, C, h, w)``, with ``N <= count``.
        """
        x, dilation = self._validate_responses(responses), self.pool.dilation
        grid_shape = self.interior(x)[:, 0].shape
        indices = np.random.default_rng(seed).choice(
            grid_shape.numel(), min(count, grid_shape.numel()), replace=False
        )
        radius_y, radius_x = self.reach
        windows = x.unfold(2, 2 * radius_y + 1, 1).unfold(3, 2 * radius_x + 1, 1)[
            ..., ::dilation, ::dilation
        ]
        return windows.movedim(1, 3)[torch.unravel_index(torch.from_numpy(indices), grid_shape)]

    @torch.no_grad()
    def fit(self, neighbourhoods: Tensor, floor: float = 0, steps: int = 200) -> Self:
        r"""Maximises the likelihood by multiplicative updates, which keep the weights positive.

        Arguments:
            neighbourhoods: ``(N, C, h, w)``, as from :meth:`neighbourhoods`.
            floor: The minimum :math:`\sigma`, as a fraction of each channel's root mean square.
            steps: The number of updates.
        """
        kernel, semisaturation = self.pool.kernel, self.pool.semisaturation
        assert kernel is not None
        energy = as_float(neighbourhoods).square()
        if energy.shape[1:] != kernel.start.shape[1:] or len(energy) <= energy.shape[1:].numel():
            raise ValueError(
                f"got shape {tuple(energy.shape)}, expected more than {kernel.start[0].numel()} "
                f"neighbourhoods of {tuple(kernel.start.shape[1:])}; pass more or larger signals"
            )
        centre_energy = energy[..., energy.shape[2] // 2, energy.shape[3] // 2]
        mean_energy = centre_energy.mean(0)
        if not (energy.isfinite().all() and (mean_energy > 0).all()):
            raise ValueError(
                "got responses that are all 0 in a channel, or NaN or inf; "
                "expected finite, non-constant signals"
            )
        # In units of each channel's mean energy, with sigma squared as the weight of a constant.
        neighbour_mask = kernel.start.any(0).flatten()
        pool_energy = (energy / mean_energy[:, None, None]).flatten(1)[:, neighbour_mask]
        weight_mask = kernel.start.flatten(1)[:, neighbour_mask] > 0
        with disable_autocast(energy):
            weights = _fit_variance_weights(
                centre_energy / mean_energy,
                F.pad(pool_energy, (0, 1), value=1),
                F.pad(weight_mask, (0, 1), value=True),
                min_constant=max(floor, MIN_FLOOR) ** 2,
                step_count=steps,
            )
        kernel.start.flatten(1)[:, neighbour_mask] = weights[:, :-1].double()
        kernel.start *= (mean_energy[:, None] / mean_energy)[..., None, None]
        semisaturation.start.copy_(weights[:, -1] * mean_energy)
        kernel.change.zero_()
        semisaturation.change.zero_()
        return self

    def _validate_responses(self, responses: Tensor) -> Tensor:
        x = as_float(responses)
        x = x[None] if x.ndim == 3 else x
        if x.ndim != 4 or x.shape[1] != self.pool.channels:
            raise ValueError(
                f"got shape {tuple(x.shape)}, expected (B, {self.pool.channels}, H, W)"
            )
        return x


def _fit_variance_weights(
    energy: Tensor, regressors: Tensor, weight_mask: Tensor, min_constant: float, step_count: int
) -> Tensor:
    """Returns the maximum-likelihood weights ``(C, K)`` of the variance ``regressors @ weights.T``.

    Arguments:
        energy: The squared responses, ``(N, C)``.
        regressors: The neighbours' squared responses, ``(N, K)``; the last column is 1.
        weight_mask: The weights that may be positive, ``(C, K)``.
        min_constant: The lower bound of the last weight.
        step_count: The number of multiplicative updates.
    """
    weights = weight_mask.to(regressors) / regressors.shape[1]
    for _ in range(step_count):
        precision = (regressors @ weights.T).reciprocal_()
        # The negative and the positive part of the loss's gradient, in one matrix product.
        gradient_parts = torch.cat([energy * precision**2, precision], 1).T @ regressors
        numerator, denominator = gradient_parts.chunk(2)
        weights = weights * numerator / denominator.clamp(min=MIN_DENOMINATOR)
        weights = weights.clamp(min=MIN_WEIGHT) * weight_mask
        weights[:, -1].clamp_(min=min_constant)
    return weights


def _restore_dilation(layer: NeighbourNormalization, *_: object) -> None:
    layer.pool.dilation = int(layer.spacing)
