"""The context model of version 1, which predicts each symbol's table from earlier magnitudes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .fixed_point import apply_linear, quantize_activation
from .passes import (
    CONDITION_COUNT,
    Prediction,
    SymbolSource,
    compute_conditions,
    merge_passes,
    to_gain,
    to_table_index,
)
from .tables import gather_entries
from .transform import MEAN_CHANNEL_COUNT

MAX_CHANNEL_COUNT = 384  # With more, the sums of the first layer could exceed 2 ** 24 units.
_HIDDEN_WIDTH = 64
_GROUP_ENDS = (2, 5, 9, 14, 21, 30, 42, 58, 80, 120, 189)
# About 6 log2(1 + magnitude), up to 31. The networks read these in units of 1 / 16.
_LOG_MAGNITUDES = (
    *(0, 6, 10, 12, 14, 16, 17, 18, 19, 20, 21, 22, 22, 23, 23, 24, 25),
    *(25, 25, 26, 26, 27, 27, 28, 28, 28, 29, 29, 29, 29, 30, 30, 30, 31),
)


class Perceptron(nn.Module):
    """Three linear layers with clamped ReLUs, in fixed point in exact mode."""

    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__()
        sizes = pairwise([input_count, _HIDDEN_WIDTH, _HIDDEN_WIDTH, output_count])
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)

    def forward(self, x: Tensor, exact: bool) -> Tensor:
        """Maps ``(n, input_count)`` to ``(n, output_count)``."""
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Linear)
            x = apply_linear(layer, quantize_activation(x, 0, exact) if depth else x, exact)
        return x.float()


def _sum_neighbours(x: Tensor) -> list[Tensor]:
    """Sums the horizontal, the vertical and the diagonal neighbours in ``(B, h, w, C)``."""
    padded = F.pad(x, (0, 0, 1, 1, 1, 1))
    horizontal = padded[:, :, :-2] + padded[:, :, 2:]
    vertical = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]
    sums = horizontal[:, 1:-1], vertical, horizontal[:, :-2] + horizontal[:, 2:]
    return [neighbour_sum.flatten(0, 2) for neighbour_sum in sums]


class ContextModel(nn.Module):
    """Codes a latent in parallel passes: groups of channels, each in two checkerboard halves.

    Each group's network reads the magnitudes already decoded at and around a position. It selects
    a table for each symbol, and a gain that refines the quantization step at that position.

    Arguments:
        channel_count: The latent's channels, from 4 to 384.
    """

    log_magnitudes: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        if not MEAN_CHANNEL_COUNT < channel_count <= MAX_CHANNEL_COUNT:
            raise ValueError(
                f"got a latent of {channel_count} channels, expected {MEAN_CHANNEL_COUNT + 1} to "
                f"{MAX_CHANNEL_COUNT}; change the encoder's last layer"
            )
        detail_count = channel_count - MEAN_CHANNEL_COUNT
        ends = {end * detail_count // _GROUP_ENDS[-1] for end in _GROUP_ENDS}
        groups = list(pairwise(sorted({0, *ends, channel_count})))
        self.group_sizes = tuple(stop - start for start, stop in groups)
        self.networks = nn.ModuleList(
            Perceptron(CONDITION_COUNT + 2 * start + 2 * stop, 1 + stop - start)
            for start, stop in groups
        )
        self.register_buffer("log_magnitudes", torch.tensor(_LOG_MAGNITUDES) / 16, persistent=False)

    def forward(
        self, size: Sequence[int], quality: Tensor, get_symbols: SymbolSource, exact: bool
    ) -> list[Tensor]:
        """Returns a list of one map: the dequantized latent ``(B, C, *size)``, in steps."""
        grid = (len(quality), size[0], size[1])
        conditions, halves = compute_conditions(grid, quality)
        half_features = [[conditions.index_select(0, positions)] for positions in halves]
        values = []
        for group_index, (count, network) in enumerate(zip(self.group_sizes, self.networks)):
            log_magnitude = conditions.new_zeros(len(conditions), count)
            neighbour_sums = [log_magnitude, log_magnitude]
            for positions, features in zip(halves, half_features):
                adjacent = [sums.index_select(0, positions) for sums in neighbour_sums[:2]]
                output = network(torch.cat(features + adjacent, dim=1), exact)
                gain, table_index = to_gain(output[:, :1]), to_table_index(output[:, 1:])
                symbols = get_symbols(Prediction(group_index, positions, table_index, gain))
                values.append(symbols / gain)

                magnitude = symbols.detach().abs().clamp(max=len(_LOG_MAGNITUDES) - 1).long()
                log_magnitude = log_magnitude.index_copy(
                    0, positions, gather_entries(self.log_magnitudes, magnitude)
                )
                neighbour_sums = _sum_neighbours(log_magnitude.unflatten(0, grid))
            for positions, features in zip(halves, half_features):
                features += [x.index_select(0, positions) for x in (log_magnitude, *neighbour_sums)]
        return [merge_passes(values, halves, grid)]
