"""The probability tables among which the context model selects, and the quantizer."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

TABLE_COUNT = 64
PRECISION = 24  # Of the range coder's probabilities, in bits.

# Magnitudes below 8 have a token each; above, each octave has two.
_TOKEN_EDGES = [*range(8), *(k << shift for shift in range(2, 16) for k in (2, 3)), 1 << 17]
MAX_MAGNITUDE = _TOKEN_EDGES[-1] - 1

# The cost of a squared error of one step, in bits. High-resolution theory gives 6 / ln 2.
ERROR_COST = 8.0

_LOG10_SCALE_RANGE = (-1.7, 2.5)  # Of the first and the last table, in steps.
_BIN_OFFSET = 0.4  # Not 0.5, since the quantizer is biased towards zero by about 0.1.
_MAX_ROUNDING_BIAS = 0.49  # Keeps the symbol one of the value's two neighbours.


class Tables(nn.Module):
    """``TABLE_COUNT`` discretized mixtures of Student distributions, from narrow to wide.

    A symbol is a *token*, which names a range of magnitudes, and a uniformly distributed
    *remainder*, which holds the sign and the offset within that range. The tokens' probabilities
    are stored with the weights, as integer ``counts``, so that no machine recomputes them.

    Arguments:
        mixture: The weight of each component, by its even number of degrees of freedom.
    """

    counts: Tensor
    token_starts: Tensor
    remainder_counts: Tensor
    tokens: Tensor
    costs: Tensor
    magnitude_slopes: Tensor
    index_slopes: Tensor

    def __init__(self, mixture: Mapping[int, float]) -> None:
        super().__init__()
        edges = torch.tensor(_TOKEN_EDGES)
        scales = torch.logspace(*_LOG10_SCALE_RANGE, TABLE_COUNT, dtype=torch.float64)[:, None]
        t = (edges - _BIN_OFFSET).clamp(min=0) / scales
        cdf = sum(weight * _compute_student_magnitude_cdf(t, n) for n, weight in mixture.items())
        counts = 1 + (torch.as_tensor(cdf).diff() * (2**PRECISION - len(edges))).long()
        counts[:, 0] += 2**PRECISION - counts.sum(dim=1)
        self.register_buffer("counts", counts)

        remainder_counts = torch.where(edges[:-1] > 0, 2 * edges.diff(), 1)
        costs = remainder_counts.log2() + PRECISION - counts.double().log2()
        index_slopes = torch.gradient(costs, dim=0)[0]
        index_slopes[0].clamp_(max=0)  # No gradient moves an index beyond the first or last table.
        index_slopes[-1].clamp_(min=0)
        derived = {
            "token_starts": edges[:-1],
            "remainder_counts": remainder_counts,
            "tokens": torch.repeat_interleave(edges.diff()),
            "costs": costs.float(),
            "magnitude_slopes": (costs.diff(append=costs[:, -1:]) / edges.diff()).float(),
            "index_slopes": index_slopes.float(),
        }
        for name, table in derived.items():
            self.register_buffer(name, table, persistent=False)

    def quantize_values(self, values: Tensor, table_index: Tensor) -> Tensor:
        """Rounds each value up or down, whichever costs less in bits and error together.

        The gradient is straight-through.
        """
        with torch.no_grad():
            magnitude = values.abs().clamp_(max=MAX_MAGNITUDE - 1)
            slope = gather_entries(self.magnitude_slopes, self._find_entry(magnitude, table_index))
            bias = slope.div_(2 * ERROR_COST).clamp_(-_MAX_ROUNDING_BIAS, _MAX_ROUNDING_BIAS)
            symbols = magnitude.sub_(bias).round_().copysign_(values)
        return symbols + (values - values.detach()) if values.requires_grad else symbols

    def count_bits(self, symbols: Tensor, values: Tensor, table_index: Tensor) -> Tensor:
        """Returns the bits of each symbol, with surrogate gradients for the value and the index."""
        with torch.no_grad():
            entry = self._find_entry(symbols.abs(), table_index)
            bits = gather_entries(self.costs, entry)
            if not (values.requires_grad or table_index.requires_grad):
                return bits
            magnitude = values.abs().clamp_(max=MAX_MAGNITUDE - 1)
            slope = gather_entries(self.magnitude_slopes, self._find_entry(magnitude, table_index))
            # Far inside the zero bin, a value costs its squared error, not a fraction of a symbol.
            value_slope = slope.minimum(2 * ERROR_COST * magnitude) * values.sign()
            index_slope = gather_entries(self.index_slopes, entry)
        surrogate = value_slope * values + index_slope * table_index
        return bits + (surrogate - surrogate.detach())

    def _find_entry(self, magnitude: Tensor, table_index: Tensor) -> Tensor:
        token = gather_entries(self.tokens, magnitude.long())
        return token.add_(table_index.round().long(), alpha=len(self.token_starts))


def compute_table_scale(table_index: Tensor) -> Tensor:
    """Returns the scale parameter, in steps, at a continuous table index."""
    low, high = (math.log(10) * end for end in _LOG10_SCALE_RANGE)
    return (table_index * ((high - low) / (TABLE_COUNT - 1))).add_(low).exp_()


def gather_entries(table: Tensor, index: Tensor) -> Tensor:
    """Returns ``table.take(index)``, which is slower on a CPU."""
    return table.flatten().gather(0, index.flatten()).view(index.shape)


def _compute_student_magnitude_cdf(t: Tensor, degrees_of_freedom: int) -> Tensor:
    """Returns ``P(|T| < t)``, by the finite series for even degrees of freedom."""
    sine = t / (degrees_of_freedom + t**2).sqrt()
    powers = range(degrees_of_freedom // 2)
    return sine * sum(math.comb(2 * k, k) * ((1 - sine**2) / 4) ** k for k in powers)
