"""Maximum-entropy densities under a constraint on the mean cost."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.optimize import brentq
from torch import Tensor

from ..._utils.checks import as_float
from ...info import entropy

Cost = Callable[[Tensor], Tensor]

# The root search runs on asinh of the scaled multiplier; sinh(60) = 6e25 covers any finite grid.
MAX_ASINH_MULTIPLIER = 60
ROOT_TOLERANCE = 1e-14
# The default grid, as arguments of logspace in units of the mean magnitude. It resolves both the
# cusp at 0 and the tail of a sparse density.
DEFAULT_LOG_GRID = (-8, 5, 4000)


class MaximumEntropy(NamedTuple):
    """The result of :func:`maximum_entropy`.

    >>> uniform = maximum_entropy(torch.abs, 1.0, torch.linspace(0, 2, 3))
    >>> uniform.density.float(), round(uniform.entropy, 3)
    (tensor([0.5000, 0.5000, 0.5000]), 1.0)
    """

    grid: Tensor
    """The responses at which the density is evaluated, ``(N,)``."""
    density: Tensor
    """The probability density, ``(N,)``."""
    multiplier: float
    r"""The Lagrange multiplier :math:`\lambda`."""
    entropy: float
    """The differential entropy, in bits."""


def maximum_entropy(cost: Cost, mean: float, grid: Tensor) -> MaximumEntropy:
    r"""Finds the maximum-entropy density with :math:`E f(r) = c`: :math:`e^{-\lambda f(r)} / Z`.

    Arguments:
        cost: :math:`f`, such as ``torch.square`` or ``torch.abs``.
        mean: The mean cost :math:`c`.
        grid: Ascending responses ``(N,)`` that span the support, with any spacing.

    >>> exponential = maximum_entropy(torch.abs, 0.5, torch.linspace(0, 20, 4001))
    >>> round(exponential.multiplier, 3), round(exponential.entropy, 3)  # 2, and log2(e / 2)
    (2.0, 0.443)
    """
    grid = grid.double()
    if grid.ndim != 1 or len(grid) < 2 or not (grid.diff() > 0).all():
        raise ValueError(f"got a grid of shape {tuple(grid.shape)}, expected ascending values (N,)")
    costs = cost(grid)
    if not (costs.isfinite().all() and costs.min() < mean < costs.max()):
        raise ValueError(
            f"got a mean cost of {mean:g}, expected one between the finite costs of the grid, "
            f"{costs.min():g} and {costs.max():g}"
        )
    widths = torch.cat([grid[1:], grid[-1:]]) - torch.cat([grid[:1], grid[:-1]])
    log_widths, cost_scale = (widths / 2).log(), mean - float(costs.min())

    def compute_probabilities(t: float) -> Tensor:
        return (log_widths - math.sinh(t) / cost_scale * costs).softmax(0)

    root = brentq(
        lambda t: float(compute_probabilities(t) @ costs) - mean,
        -MAX_ASINH_MULTIPLIER,
        MAX_ASINH_MULTIPLIER,
        xtol=ROOT_TOLERANCE,
    )
    p = compute_probabilities(root)
    nats = torch.special.entr(p).sum() + p @ log_widths
    return MaximumEntropy(
        grid, 2 * p / widths, math.sinh(root) / cost_scale, float(nats) / math.log(2)
    )


def entropy_shortfall(responses: Tensor, cost: Cost, grid: Tensor | None = None) -> float:
    """Returns the maximum entropy at the responses' mean cost minus their entropy, in bits.

    This equals their KL divergence from the maximum-entropy density.

    Arguments:
        responses: Samples of one response, of any shape.
        cost: The cost function, as in :func:`maximum_entropy`.
        grid: The support, as in :func:`maximum_entropy`. By default the real line, or its positive
            half if no response is negative.

    >>> shortfall = entropy_shortfall(torch.rand(20_000), torch.abs)
    >>> 0.42 < shortfall < 0.47  # the truth is log2(e / 2)
    True
    """
    r = as_float(responses).detach().flatten().double()
    bits = float(entropy(r))
    if bits == -math.inf:
        return math.inf
    if grid is None:
        magnitudes = r.abs().mean() * torch.logspace(*DEFAULT_LOG_GRID).to(r)
        grid = torch.cat([-magnitudes.flip(0) if r.min() < 0 else r.new_zeros(1), magnitudes])
    return maximum_entropy(cost, float(cost(r).mean()), grid).entropy - bits
