"""What the context models share: the checkerboard, and the interface of a coding pass."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .tables import TABLE_COUNT
from .wavelet import LEVEL_COUNT, compute_level_flags

CONDITION_COUNT = LEVEL_COUNT + 4

_TABLES_PER_UNIT = 8  # Of a network's output, so that its usual range spans the tables.
_GAIN_DIVISOR = 4  # Slows the learning of the gain, which moves both rate and distortion.


class Prediction(NamedTuple):
    """A context model's output for one pass: ``n`` positions of one group of ``c`` channels.

    A latent value ``v`` is coded as the symbol ``round(v * gain - mean)``.
    """

    group_index: int
    positions: Tensor
    """``(n,)`` indices into the flattened ``(B, h, w)`` grid, in ascending order."""
    table_index: Tensor
    """``(n, c)``, continuous; the nearest probability table codes the symbol."""
    gain: Tensor
    """``(n, 1)`` factors that refine the quantization step."""
    mean: Tensor | float = 0.0
    """``(n, c)`` expected values."""


SymbolSource = Callable[[Prediction], Tensor]
"""Returns the ``(n, c)`` symbols of a pass: the quantizer's, or those read from a file."""


def compute_conditions(grid: tuple[int, int, int], quality: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Returns what is known of each position before any symbol, and the checkerboard's halves.

    Arguments:
        grid: The latent's ``(B, h, w)``.
        quality: ``(B,)``, from 1 to 100.

    Returns:
        ``(B * h * w, CONDITION_COUNT)`` multiples of 1 / 16, and the indices of the positions whose
        row plus column is even and odd.
    """
    image_count, height, width = grid
    axes = (torch.arange(length, device=quality.device) for length in grid)
    image, row, column = (axis.flatten() for axis in torch.meshgrid(*axes, indexing="ij"))
    parity = (row + column) % 2
    is_border = (row == 0) | (row == height - 1) | (column == 0) | (column == width - 1)
    flags = torch.column_stack([compute_level_flags(row, column), parity, row % 2, is_border])
    conditions = torch.column_stack([flags, (quality.floor()[image] - 50) / 16]).float()
    # Unlike nonzero(), a sort does not synchronise with an accelerator.
    order, odd_count = parity.argsort(stable=True), image_count * (height * width // 2)
    return conditions, list(order.split([len(order) - odd_count, odd_count]))


def to_gain(output: Tensor) -> Tensor:
    """Maps a network's output to a gain between 1 / e and e."""
    return (output / _GAIN_DIVISOR).clamp(-1, 1).exp()


def to_table_index(output: Tensor) -> Tensor:
    """Maps a network's output to a table index, with a straight-through gradient at the limits."""
    index = _TABLES_PER_UNIT * output + TABLE_COUNT // 4
    clamped = index.detach().clamp(0, TABLE_COUNT - 1)
    return clamped + (index - index.detach()) if index.requires_grad else clamped


def merge_passes(values: list[Tensor], halves: list[Tensor], grid: tuple[int, int, int]) -> Tensor:
    """Arranges the ``(n, c)`` values of all passes, in coding order, as ``(B, C, h, w)``."""
    rows = torch.cat([torch.cat(values[parity::2], dim=1) for parity in (0, 1)])
    return rows.index_select(0, torch.cat(halves).argsort()).unflatten(0, grid).movedim(3, 1)
