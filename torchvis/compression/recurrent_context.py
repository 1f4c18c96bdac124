"""The context model of version 2, which predicts each symbol's mean and probability table."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .fixed_point import MAX_ACTIVATION, apply_linear, quantize_activation, quantize_parameters
from .passes import (
    CONDITION_COUNT,
    Prediction,
    SymbolSource,
    compute_conditions,
    merge_passes,
    to_gain,
    to_table_index,
)
from .tables import compute_table_scale

STATE_WIDTH = 96
# Low frequencies hold most of the bits, so their groups are small. The block means come last.
GROUP_SIZES = (2, 4, 6, 8, 12, 20, 36, 101, 3)
MAX_CONTEXT_MAGNITUDE = 255  # Up to here, no compressed magnitude is near a rounding boundary.

_ALIGNMENT = 8  # Tensor cores need matrix sides that are multiples of this.
# A mean is predicted in units of its table's scale, so that one network serves every contrast. The
# offset, in steps, stands for the variation inside the zero bin, which narrow tables do not show.
_MEAN_FACTOR, _MEAN_SCALE_OFFSET = 0.25, 0.3


class ContextPass(nn.Module):
    """The network of one pass: one half of the checkerboard in one group of channels."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.channel_count = channel_count
        self.padding = -2 * channel_count % _ALIGNMENT
        output_count = 2 * channel_count + 1
        self.kernel = nn.Parameter(torch.randn(STATE_WIDTH, 1, 3, 3) / 3)
        self.first = nn.Linear(2 * STATE_WIDTH, STATE_WIDTH)
        self.second = nn.Linear(STATE_WIDTH, STATE_WIDTH)
        self.head = nn.Linear(STATE_WIDTH, output_count + -output_count % _ALIGNMENT)
        self.update = nn.Linear(STATE_WIDTH + 2 * channel_count + self.padding, STATE_WIDTH)

    def filter_state(self, state: Tensor, exact: bool) -> Tensor:
        """Applies a 3 x 3 filter to each channel of the ``(B, h, w, STATE_WIDTH)`` state."""
        kernel = quantize_parameters(self.kernel)[0] if exact else self.kernel
        filtered = F.conv2d(state.movedim(3, 1), kernel, padding=1, groups=STATE_WIDTH)
        return filtered.movedim(1, 3).flatten(0, 2)

    def compute_features(self, state: Tensor, neighbours: Tensor, exact: bool) -> Tensor:
        """Returns the hidden features of the pass's positions."""
        x = torch.cat([state, quantize_activation(neighbours, -MAX_ACTIVATION, exact)], dim=1)
        for layer in self.first, self.second:
            x = quantize_activation(apply_linear(layer, x, exact), 0, exact)
        return x

    def predict_distribution(self, features: Tensor, exact: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the table indices, the gains and the means."""
        output, count = apply_linear(self.head, features, exact).float(), self.channel_count
        index, mean, gain, _ = output.split([count, count, 1, output.shape[1] - 2 * count - 1], 1)
        table_index = to_table_index(index)
        unit = (compute_table_scale(table_index.detach()) + _MEAN_SCALE_OFFSET) * _MEAN_FACTOR
        return table_index, to_gain(gain), mean * unit

    def update_state(self, state: Tensor, features: Tensor, symbols: Tensor, exact: bool) -> Tensor:
        """Returns the state of the pass's positions once their symbols are known."""
        magnitude = compress_magnitude(symbols, exact).to(features.dtype)
        signed = magnitude * symbols.detach().sign().to(features.dtype)
        x = torch.cat(
            [features, magnitude, signed, features.new_zeros(len(state), self.padding)], 1
        )
        change = apply_linear(self.update, x, exact)
        return quantize_activation(state + change, -MAX_ACTIVATION, exact)


def compress_magnitude(symbols: Tensor, exact: bool) -> Tensor:
    """Returns ``ln(1 + |symbols|)``, in exact mode as a fixed-point activation."""
    magnitude = symbols.abs().clamp(max=MAX_CONTEXT_MAGNITUDE).add(1).log()  # log1p is slower.
    return quantize_activation(magnitude, 0, exact) if exact else magnitude


class RecurrentContextModel(nn.Module):
    """Codes a latent in 18 parallel passes: 9 groups of channels, each in two checkerboard halves.

    Each position has a state vector that summarises the signed symbols decoded so far. A pass reads
    the state at and around its positions, predicts their symbols, and then updates their state.
    The state and the table indices depend on the symbols alone, and are exact. The means and gains
    affect only the decoded values, so they need not be.
    """

    group_sizes = GROUP_SIZES

    def __init__(self) -> None:
        super().__init__()
        self.initial_state = nn.Linear(CONDITION_COUNT, STATE_WIDTH)
        self.wavelet_state = nn.Linear(CONDITION_COUNT, STATE_WIDTH)
        self.passes = nn.ModuleList(ContextPass(size) for size in GROUP_SIZES for _ in range(2))

    def forward(
        self, size: Sequence[int], quality: Tensor, get_symbols: SymbolSource, exact: bool
    ) -> list[Tensor]:
        """Returns the dequantized latent ``(B, 192, *size)``, in steps, and the final state."""
        grid = (len(quality), size[0], size[1])
        conditions, halves = compute_conditions(grid, quality)

        def embed_conditions(layer: nn.Linear, positions: Tensor, state: Tensor | float) -> Tensor:
            change = apply_linear(layer, conditions.index_select(0, positions), exact)
            return quantize_activation(state + change, -MAX_ACTIVATION, exact)

        half_states = [embed_conditions(self.initial_state, half, 0.0) for half in halves]
        state = torch.cat(half_states).index_select(0, torch.cat(halves).argsort())
        values = []
        for pass_index, network in enumerate(self.passes):
            assert isinstance(network, ContextPass)
            group_index, parity = divmod(pass_index, 2)
            positions, own_state = halves[parity], half_states[parity]
            if group_index == len(GROUP_SIZES) - 1:  # The block means need their wavelet level.
                own_state = embed_conditions(self.wavelet_state, positions, own_state)
            neighbours = network.filter_state(state.unflatten(0, grid), exact)
            features = network.compute_features(
                own_state, neighbours.index_select(0, positions), exact
            )
            table_index, gain, mean = network.predict_distribution(features, exact)
            symbols = get_symbols(Prediction(group_index, positions, table_index, gain, mean))
            values.append((symbols + mean) / gain)
            half_states[parity] = network.update_state(own_state, features, symbols, exact)
            state = state.clone() if torch.is_grad_enabled() else state
            state.index_copy_(0, positions, half_states[parity])
        return [merge_passes(values, halves, grid), state.unflatten(0, grid).movedim(3, 1)]
