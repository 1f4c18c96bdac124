"""The divergence of each column of a batch from a Gaussian, in nats.

Each density is a leave-one-out estimate on the batch. So it never lags behind the model in
training, and holds no state to save or to synchronise across processes.
"""

import functools
import math

import torch
from torch import Tensor

from .._utils.devices import is_eager, is_fake_mode

# Columns are binned over asinh(z) within this radius, which is 16 standard deviations.
BIN_COUNT, RADIUS = 192, 3.5
# Each column selects one of these kernel bandwidths, in units of asinh(z). The narrow one must
# raise the batch's log-likelihood by NARROW_PENALTY nats.
WIDE_BANDWIDTH, NARROW_BANDWIDTH = 0.12, 0.05
NARROW_PENALTY = 1.5
# The kernel has a component of this weight and relative precision, which detects samples that
# accumulate, as at the edge of a bounded range.
PEAK_WEIGHT, PEAK_PRECISION = 0.4, 25
# Half a sample, spread over all bins, keeps each density positive.
COUNT_FLOOR = 0.5 / BIN_COUNT
# Below this many nats, two moments describe a column well.
NEARLY_GAUSSIAN = 0.06
# The coefficients of Hyvärinen's (1998) approximation of negentropy by these two moments.
ODD_COEFFICIENT, EVEN_COEFFICIENT = 36 / (8 * 3**0.5 - 9), 24 / (16 * 3**0.5 - 27)
# Smaller exponents would give subnormal numbers, on which CPUs are slow.
MIN_EXPONENT = -30.0


def estimate_negentropies(z: Tensor) -> Tensor:
    """Returns the negentropy of each column, which has mean 0 and variance 1."""
    n, moments, density = len(z), approximate_negentropies(z), _estimate_by_kernel_density(z)
    # Near a Gaussian, two moments have far less noise than a density.
    return density.where((density > moments + 2 / n) | (moments > NEARLY_GAUSSIAN + 4 / n), moments)


def approximate_negentropies(z: Tensor) -> Tensor:
    """Returns the negentropy of each column as far as one odd and one even moment show it."""
    bump = (z.square() / -2).clamp(min=MIN_EXPONENT).exp()
    odd, even = (z * bump).mean(0), bump.mean(0) - 0.5**0.5
    return ODD_COEFFICIENT * odd.square() + EVEN_COEFFICIENT * even.square() - 1 / len(z)


def _compute_tables(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Returns three tables for each bandwidth.

    They are the smoothing matrix, the logarithm of a smoothed Gaussian's mass in each bin, and
    the ratio of the Gaussian's mass to the smoothed one.
    """
    grid = torch.linspace(-RADIUS, RADIUS, BIN_COUNT, dtype=dtype, device=device)
    log_masses = (grid.cosh().log() - grid.sinh().square() / 2).log_softmax(0)
    offsets = grid[:, None] - grid
    exponents = -torch.stack([offsets / WIDE_BANDWIDTH, offsets / NARROW_BANDWIDTH]).square() / 2
    log_kernels = torch.logaddexp(
        exponents.log_softmax(2) + math.log(1 - PEAK_WEIGHT),
        (PEAK_PRECISION * exponents).log_softmax(2) + math.log(PEAK_WEIGHT),
    )
    log_smoothed = (log_masses[:, None] + log_kernels).logsumexp(1)
    kernels, ratios = (
        x.clamp(min=MIN_EXPONENT).exp() for x in (log_kernels, log_masses - log_smoothed)
    )
    return kernels, log_smoothed, ratios


@functools.cache
def _get_cached_tables(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    with torch.inference_mode(False):  # Autograd could not save an inference tensor later.
        return _compute_tables(dtype, device)


def _estimate_by_kernel_density(z: Tensor) -> Tensor:
    """Returns each column's negentropy.

    Each density is a Gaussian times the ratio of the smoothed samples to the smoothed Gaussian,
    so smoothing adds no bias to a Gaussian.
    """
    get_tables = _get_cached_tables if is_eager() and not is_fake_mode() else _compute_tables
    kernels, log_smoothed, ratios = get_tables(z.dtype, z.device)
    n, middle = len(z), BIN_COUNT // 2
    position = (z.T.asinh().nan_to_num() + RADIUS) * ((BIN_COUNT - 1) / (2 * RADIUS))
    position = position.clamp(0, BIN_COUNT - 1.001)
    left = position.detach().long()
    fraction = position - left
    counts = position.new_zeros(len(position), BIN_COUNT).scatter_add(1, left, 1 - fraction)
    counts = counts.scatter_add(1, left + 1, fraction)
    smoothed = counts @ kernels + COUNT_FLOOR
    log_totals = (smoothed * ratios[:, None]).sum(2).log() + math.log((n - 1) / n)
    # What a sample adds to its own bin, and to the next one.
    own_weights = kernels[:, middle, middle : middle + 2]
    with torch.no_grad():
        others = (smoothed - own_weights[:, :1, None]).clamp(min=COUNT_FLOOR)
        fits = ((others.log() - log_smoothed[:, None]) * counts).sum(2) - n * log_totals
        is_narrow = (fits[1] - fits[0] > NARROW_PENALTY)[:, None]

    def select_bandwidth(table: Tensor) -> Tensor:
        return torch.where(is_narrow, table[1], table[0])

    def interpolate_bins(table: Tensor) -> Tensor:
        return torch.lerp(table.gather(1, left), table.gather(1, left + 1), fraction)

    same_bin, next_bin = select_bandwidth(own_weights).split(1, 1)
    own = torch.lerp(same_bin, next_bin, 2 * fraction * (1 - fraction))
    density = (interpolate_bins(select_bandwidth(smoothed)) - own).clamp(min=COUNT_FLOOR / 2)
    log_ratios = density.log() - interpolate_bins(select_bandwidth(log_smoothed))
    return (log_ratios - select_bandwidth(log_totals[:, :, None])).mean(1)
