"""Principal curves, and the coordinates that a curve gives to the space around it.

A curve is a polyline with a tangent at each vertex. Both vary linearly along a segment, so the
planes normal to the curve sweep space without a gap, and a point's plane solves a quadratic.
Vertices have shape ``(N, K, d)``, a curve for each point, or ``(1, K, d)``.
"""

import numpy as np
import torch
from torch import Tensor

VERTEX_COUNT = 17
ITERATION_COUNT = 12
# The fraction of the points beyond each end, where the curve is extrapolated linearly.
TAIL_FRACTION = 0.002
# Bounds on the smoothing length, in segments, that keep the normal equations well conditioned.
SMOOTHING_RANGE = (0.1, 100)


def _compute_dot(a: Tensor, b: Tensor) -> Tensor:
    # A reduction over 2 or 3 values is far slower than a sum of products of slices.
    first, *rest = (u * v for u, v in zip(a.unbind(-1), b.unbind(-1)))
    return sum(rest, first)


def _compute_tangents(vertices: Tensor) -> Tensor:
    """Returns central differences. Each end copies its neighbour, so their planes are parallel."""
    inner = vertices[:, 2:] - vertices[:, :-2]
    return torch.cat([inner[:, :1], inner, inner[:, -1:]], 1)


def _select_segment(table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each point's entry at the start of its segment, and the change to the end."""
    rows = torch.arange(len(table), device=index.device)
    start = table[rows, index]
    return start, table[rows, index + 1] - start


def _reflect_to_axis(x: Tensor, tangent: Tensor) -> Tensor:
    """Applies the Householder reflection that maps the tangent to minus the first axis."""
    length = _compute_dot(tangent, tangent).sqrt()[:, None]
    reflector = torch.cat([tangent[:, :1] + length, tangent[:, 1:]], 1)
    factor = 2 * _compute_dot(x, reflector) / _compute_dot(reflector, reflector)
    return x - reflector * factor[:, None]


def project_onto_curve(x: Tensor, vertices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Projects each point perpendicularly onto the nearest segment of its curve.

    Returns:
        The position along the curve, counted in segments; the ``d - 1`` coordinates in the normal
        plane there; and the log-determinant of the two together.
    """
    tangents = _compute_tangents(vertices)
    index = _find_nearest_segment(x.detach(), vertices.detach(), tangents.detach())
    start, step = _select_segment(vertices, index)
    tangent, tangent_step = _select_segment(tangents, index)
    offset = x - start
    # The zero of (offset - u step) . (tangent + u tangent_step) at which its slope is negative.
    a = _compute_dot(step, tangent_step)
    b = _compute_dot(step, tangent) - _compute_dot(offset, tangent_step)
    c = _compute_dot(offset, tangent)
    root = (b * b + 4 * a * c).clamp(min=torch.finfo(x.dtype).tiny).sqrt()
    fraction = torch.where(b > 0, 2 * c, root - b) / torch.where(b > 0, b + root, 2 * a)
    tangent = tangent + fraction[:, None] * tangent_step
    normal = _reflect_to_axis(offset - fraction[:, None] * step, tangent)[:, 1:]
    return index + fraction, normal, _compute_dot(tangent, tangent).log() / 2 - root.log()


def _find_nearest_segment(x: Tensor, vertices: Tensor, tangents: Tensor) -> Tensor:
    """Returns the nearest of the segments whose end planes enclose a point. One always does."""
    offsets = x[:, None] - vertices[:, 1:-1]
    is_ahead = _compute_dot(offsets, tangents[:, 1:-1]) >= 0
    distances = _compute_dot(offsets, offsets)
    sentinel = torch.ones_like(is_ahead[:, :1])
    encloses = torch.cat([sentinel, is_ahead], 1) & torch.cat([~is_ahead, sentinel], 1)
    return torch.cat([distances[:, :1], distances], 1).where(encloses, torch.inf).argmin(1)


def invert_projection(position: Tensor, normal: Tensor, vertices: Tensor) -> Tensor:
    """Returns the points that :func:`project_onto_curve` maps to these coordinates."""
    index = position.detach().nan_to_num().clamp(0, vertices.shape[1] - 2).long()
    start, step = _select_segment(vertices, index)
    tangent, tangent_step = _select_segment(_compute_tangents(vertices), index)
    fraction = (position - index)[:, None]
    normal = torch.nn.functional.pad(normal, (1, 0))
    return start + fraction * step + _reflect_to_axis(normal, tangent + fraction * tangent_step)


def fit_curve(x: Tensor, stiffness: float) -> Tensor:
    """Returns evenly spaced vertices ``(K, d)``, each the mean of the points that project there.

    The curve starts along the first axis. Projection and smoothing then alternate, and remove
    bends shorter than ``stiffness`` times the points' RMS distance from the curve.
    """
    grid = torch.arange(VERTEX_COUNT, dtype=x.dtype)
    differences = torch.eye(VERTEX_COUNT, dtype=x.dtype).diff(2, 0)
    arc_length, normal = x[:, 0], x[:, 1:] - x[:, 1:].mean(0)
    for _ in range(ITERATION_COUNT):
        low, high = np.quantile(arc_length, [TAIL_FRACTION, 1 - TAIL_FRACTION])
        spacing = (high - low) / (VERTEX_COUNT - 1)
        position = (arc_length - low) / spacing
        index = position.clamp(0, VERTEX_COUNT - 2).long()[:, None]
        fraction = position[:, None] - index
        basis = (1 - fraction) * (grid == index) + fraction * (grid == index + 1)
        smoothing = stiffness * normal.square().sum(1).mean().sqrt() / spacing
        weight = len(x) / VERTEX_COUNT * smoothing.clamp(*SMOOTHING_RANGE) ** 4
        penalty = weight * differences.T @ differences
        vertices = _resample_evenly(torch.linalg.solve(basis.T @ basis + penalty, basis.T @ x))
        position, normal, _ = project_onto_curve(x, vertices[None])
        arc_length = position * vertices.diff(dim=0).norm(dim=1).mean()
    return vertices


def _resample_evenly(vertices: Tensor) -> Tensor:
    """Returns as many vertices, at equal arc lengths along the polyline."""
    lengths = np.r_[0, vertices.diff(dim=0).norm(dim=1).cumsum(0)]
    targets = np.linspace(0, lengths[-1], len(vertices))
    return torch.from_numpy(np.stack([np.interp(targets, lengths, axis) for axis in vertices.T], 1))
