"""An affine autoregressive step, parametrised by a masked network."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Step, map_row_chunks

# The network's inputs and log-scales are soft-clipped to this magnitude, so that its predictions
# stay bounded far from the data.
CLIP_LIMIT = 6


class Autoregressive(Step):
    r"""Mixes the columns, :math:`u = x W`, then predicts each from those before it.

    .. math:: z_j = (u_j - \mu_j(u_{<j})) \, e^{-s_j(u_{<j})}
    """

    NAMES = ("mixing", "first", "first_bias", "second", "second_bias", "last", "last_bias")
    mixing: Tensor

    def __init__(self) -> None:
        super().__init__(*self.NAMES)

    def set_parameters(self, weights: list[Tensor]) -> Self:
        """Stores the masked weights, in the order of ``NAMES``."""
        for name, weight in zip(self.NAMES, weights):
            setattr(self, name, weight)
        return self

    def _get_weights(self, like: Tensor) -> list[Tensor]:
        return [getattr(self, name).to(like) for name in self.NAMES]

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        weights = self._get_weights(x)
        z, log_det = map_row_chunks(lambda x: apply_network(weights, x), x, len(weights[2]) // 2)
        return z, log_det + weights[0].slogdet().logabsdet

    def _inverse(self, z: Tensor) -> Tensor:
        weights, u = self._get_weights(z), torch.zeros_like(z)
        for _ in range(z.shape[1]):  # Each pass determines one more column.
            shift, log_scale = _predict_affine(weights, u)
            u = z * log_scale.exp() + shift
        return u @ weights[0].inverse()


def apply_network(weights: list[Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the step's output, and its log-determinant without that of the mixing matrix."""
    u = x @ weights[0]
    shift, log_scale = _predict_affine(weights, u)
    return (u - shift) * (-log_scale).exp(), -log_scale.sum(1)


def _predict_affine(weights: list[Tensor], u: Tensor) -> tuple[Tensor, Tensor]:
    _, first, first_bias, second, second_bias, last, last_bias = weights
    hidden = F.silu(torch.addmm(first_bias, u * (1 + u.square() / CLIP_LIMIT**2).rsqrt(), first))
    hidden = hidden + F.silu(torch.addmm(second_bias, hidden, second))
    shift, log_scale = torch.addmm(last_bias, torch.cat([hidden, u], 1), last).chunk(2, 1)
    return shift, CLIP_LIMIT * (log_scale / CLIP_LIMIT).tanh()
