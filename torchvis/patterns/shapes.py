"""Classification of small binary patterns by shape."""

import math
from functools import cache
from itertools import combinations_with_replacement, product

from torch import Tensor

KINDS = ("uniform", "edge", "bar", "corner", "end-stop", "other")
# Normals (dy, dx) of lines: the four main orientations, and the four between them.
MAIN_NORMALS = ((1, 0), (0, 1), (1, 1), (1, -1))
OBLIQUE_NORMALS = ((2, 1), (1, 2), (2, -1), (1, -2))
# In pixels: just below 1 / sqrt(2), the width of a diagonal line of single pixels.
MIN_BAR_WIDTH = 0.7

Pixels = frozenset[tuple[int, int]]


def classify_patterns(patterns: Tensor) -> list[str]:
    """Labels each pattern as uniform, edge, bar, corner, end-stop or other, in either polarity.

    An edge is a half-plane, and a bar lies between two parallel lines, at any of eight
    orientations. A corner is an edge, and an end-stop a bar, truncated at a right angle, at the
    four main orientations. The first matching rule applies. The paper does not state its rules.

    Arguments:
        patterns: Binary patterns, ``(N, size, size)``.

    >>> import torch
    >>> classify_patterns(torch.stack([torch.eye(3), torch.ones(3, 3).tril()]))
    ['bar', 'edge']
    """
    kinds = _build_shape_table(patterns.shape[-1])
    return [kinds.get(frozenset(map(tuple, p.nonzero().tolist())), "other") for p in patterns]


@cache
def _build_shape_table(size: int) -> dict[Pixels, str]:
    all_pixels: Pixels = frozenset((i, j) for i in range(size) for j in range(size))

    def find_edges_and_bars(dy: int, dx: int) -> tuple[list[Pixels], list[Pixels]]:
        """Returns the edges and the bars whose normal is ``(dy, dx)``."""
        projection = {(i, j): dy * i + dx * j for i, j in all_pixels}
        offsets = sorted(set(projection.values()))
        edges, bars = [], []
        for low, high in combinations_with_replacement(offsets, 2):
            strip = frozenset(pixel for pixel in all_pixels if low <= projection[pixel] <= high)
            if low == offsets[0] or high == offsets[-1]:
                edges.append(strip)
            elif high - low + 1 >= MIN_BAR_WIDTH * math.hypot(dy, dx):
                bars.append(strip)
        return edges, bars

    shapes: dict[str, list[Pixels]] = {kind: [] for kind in KINDS}
    shapes["uniform"].append(all_pixels)
    for dy, dx in MAIN_NORMALS + OBLIQUE_NORMALS:
        edges, bars = find_edges_and_bars(dy, dx)
        shapes["edge"] += edges
        shapes["bar"] += bars
        cuts = find_edges_and_bars(-dx, dy)[0] if (dy, dx) in MAIN_NORMALS else []
        shapes["corner"] += [edge & cut for edge, cut in product(edges, cuts)]
        shapes["end-stop"] += [bar & cut for bar, cut in product(bars, cuts)]
    return {
        pixels: kind
        for kind in reversed(KINDS)
        for shape in shapes[kind]
        for pixels in (shape, all_pixels - shape)
    }
