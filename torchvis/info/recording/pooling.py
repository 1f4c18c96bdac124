"""One vector per input, from activations at many positions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# Positions are pooled to the finest grid that gives at most this many values, or to one cell.
MAX_POOLED_WIDTH = 2048
POOLING_FUNCTIONS: dict[int, Callable[..., Tensor]] = {
    2: nn.functional.adaptive_avg_pool2d,
    3: nn.functional.adaptive_avg_pool3d,
}


def choose_grid(activations: Tensor) -> tuple[int, ...]:
    """Returns the number of cells along each position axis of ``(B, ..., C)`` activations."""
    *sizes, channel_count = activations.shape[1:]
    side_length = int((MAX_POOLED_WIDTH / channel_count) ** (1 / max(len(sizes), 1)))
    return tuple(min(max(side_length, 1), size) for size in sizes)


def pool_positions(activations: Tensor, grid: tuple[int, ...], mask: Tensor | None) -> Tensor:
    """Averages ``(B, ..., C)`` activations over the cells of a grid, giving ``(B, d)``.

    ``mask`` of shape ``(B, T)`` is false at the padding of sequences.
    """
    if not grid:
        return activations
    if len(grid) == 1:
        return _pool_sequences(activations, grid[0], mask)
    if len(grid) in POOLING_FUNCTIONS:
        return POOLING_FUNCTIONS[len(grid)](activations.movedim(-1, 1), grid).flatten(1)
    return activations.flatten(1, -2).mean(1)


def _pool_sequences(tokens: Tensor, segment_count: int, mask: Tensor | None) -> Tensor:
    """The segment means, and the first and last tokens, where encoders and decoders summarise."""
    mask = torch.ones_like(tokens[..., 0], dtype=torch.bool) if mask is None else mask
    positions, lengths = mask.cumsum(1) - 1, mask.sum(1, keepdim=True).clamp(min=1)
    segments = (positions * segment_count // lengths).clamp(min=0)
    ends = torch.stack([positions == 0, positions == lengths - 1], -1)
    members = (
        torch.cat([nn.functional.one_hot(segments, segment_count), ends], -1) * mask[..., None]
    )
    weights = members.to(tokens.dtype) / members.sum(1, keepdim=True).clamp(min=1)
    return (weights.mT @ tokens.where(mask[..., None], 0)).flatten(1)
