"""Monotone rational-quadratic splines (Gregory and Delbourgo), with linear tails.

The knots are ``(3, d, K)``: positions, values and slopes. The arguments are ``(d, N)``.
"""

import torch
from torch import Tensor


def compute_knots(x: Tensor, y: Tensor) -> Tensor:
    """Returns the knots of a smooth spline through ascending points ``(d, K)``."""
    width, height = x.diff(), y.diff()
    # A harmonic mean follows the smaller slope, so a gap in the data keeps a low density.
    inverse_slope = width / height
    left, right = height[:, :-1], height[:, 1:]
    inner = (inverse_slope[:, :-1] * right + inverse_slope[:, 1:] * left) / (left + right)
    slopes = 1 / torch.cat([inverse_slope[:, :1], inner, inverse_slope[:, -1:]], 1)
    return torch.stack([x, y, slopes])


def _gather_segments(knots: Tensor, edges: Tensor, points: Tensor) -> list[Tensor]:
    x, y, slope = knots
    # Counting the knots below is vectorised, and so several times faster than a binary search.
    sign_sum = (points.detach()[:, None] - edges[:, 1:-1, None]).sign_().sum(1)
    index = (sign_sum.long() + (edges.shape[1] - 2)) >> 1
    width = x.diff().clamp(min=torch.finfo(x.dtype).tiny)
    return [t.gather(1, index) for t in (x, width, y, y.diff(), slope, slope[:, 1:])]


def evaluate_spline(knots: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the values and the slopes at ``x``."""
    inside = x.clamp(knots[0, :, :1], knots[0, :, -1:])
    x0, width, y0, height, left, right = _gather_segments(knots, knots[0], inside)
    secant, t = height / width, (inside - x0) / width
    s = 1 - t
    start, end = torch.lerp(left, secant, t), torch.lerp(secant, right, t)
    numerator = t * start
    scale = torch.addcmul(numerator, s, end).reciprocal()
    slope = (secant * scale).square() * torch.lerp(start, end, t)
    return torch.addcmul(y0, height, numerator * scale).addcmul(x - inside, slope), slope


def invert_spline(knots: Tensor, y: Tensor) -> Tensor:
    """Returns the ``x`` at which the spline takes the values ``y``."""
    inside = y.clamp(knots[1, :, :1], knots[1, :, -1:])
    x0, width, y0, height, left, right = _gather_segments(knots, knots[1], inside)
    secant, u = height / width, (inside - y0) / height
    # The odds t / (1 - t) solve a quadratic. Each form of its root is stable for one sign of b.
    b = (left * (1 - u) - right * u) / secant
    root = (b.square() + 4 * u * (1 - u)).sqrt() + torch.where(b >= 0, b, -b)
    odds, rest = torch.where(b >= 0, 2 * u, root), torch.where(b >= 0, root, 2 * (1 - u))
    return x0 + width * odds / (odds + rest) + (y - inside) / torch.where(y < inside, left, right)
