"""Piecewise linear tables that equalise a density, for the pleistochrome and SPCA."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Metric = Literal["infomax", "error", "length"]

DENSITY_EXPONENTS = {"infomax": 1.0, "error": 1 / 3, "length": 0.0}
MAX_KNOT_COUNT = 257
# The largest distance of a knot from the central knots, in multiples of their range.
MAX_KNOT_DISTANCE = 100
# Adjacent table entries differ by this fraction at least, so that float32 distinguishes them.
MIN_RELATIVE_STEP = 2e-6


def validate_metric(metric: Metric) -> Metric:
    """Returns ``metric``, or raises a ``ValueError`` if it is unknown."""
    if metric not in DENSITY_EXPONENTS:
        raise ValueError(f"got metric {metric!r}, expected one of {', '.join(DENSITY_EXPONENTS)}")
    return metric


def compute_knot_ranks(count: int, device: torch.device | str = "cpu") -> Tensor:
    """Returns the fraction of the samples below each knot. Knots are denser in the tails."""
    return (1 - torch.linspace(0, math.pi, count, dtype=torch.float64, device=device).cos()) / 2


def compute_knots(rows: Tensor) -> Tensor:
    """Returns an odd number of strictly increasing quantiles for each row of samples."""
    ranks = compute_knot_ranks(min(math.isqrt(rows.shape[1]) | 1, MAX_KNOT_COUNT)).numpy()

    def compute_quantiles(row: np.ndarray) -> np.ndarray:
        # Tied values take their middle rank, so that 8-bit data give no step function.
        values, counts = np.unique(row, return_counts=True)
        midranks = counts.cumsum() - counts / 2
        knots = np.interp(midranks[0] + ranks * (midranks[-1] - midranks[0]), midranks, values)
        # An extreme outlier would flatten the outer segments, and dominate a metric of lengths.
        low, high = knots[[len(knots) // 8, -1 - len(knots) // 8]]
        margin = MAX_KNOT_DISTANCE * (high - low)
        return knots.clip(low - margin, high + margin)

    knots = np.stack([compute_quantiles(row) for row in rows.numpy()])
    return separate_ties(torch.from_numpy(knots))


def separate_ties(table: Tensor) -> Tensor:
    """Makes each row strictly increasing, by the smallest steps that ``float32`` resolves."""
    scale = table.abs().median(1, keepdim=True).values
    ramp = (MIN_RELATIVE_STEP * (table.abs() + scale.where(scale > 0, 1))).cumsum(1)
    return (table - ramp).cummax(1).values + ramp


def integrate_density(knots: Tensor, metric: Metric) -> Tensor:
    """Integrates a power of the density from the first knot to each knot."""
    exponent = DENSITY_EXPONENTS[metric]
    steps = compute_knot_ranks(knots.shape[1]).diff() ** exponent * knots.diff() ** (1 - exponent)
    return torch.nn.functional.pad(steps.cumsum(1), (1, 0))


def interpolate_tables(x: Tensor, source: Tensor, *targets: Tensor) -> list[Tensor]:
    """Interpolates linearly between table entries, and extrapolates the outer segments.

    Arguments:
        x: Query values, ``(R, N)``.
        source: Increasing entries in the domain of ``x``, ``(R, K)``.
        targets: The corresponding entries of each output, ``(R, K)``.

    Returns:
        One ``(R, N)`` result per target, followed by the slope of the first.
    """
    upper = torch.searchsorted(source.detach(), x.detach().contiguous())
    upper = upper.clamp(1, source.shape[1] - 1)
    lower = upper - 1
    start = source.gather(1, lower)
    width = source.gather(1, upper) - start
    lows = [target.gather(1, lower) for target in targets]
    slopes = [(target.gather(1, upper) - low) / width for target, low in zip(targets, lows)]
    return [*(low + slope * (x - start) for low, slope in zip(lows, slopes)), slopes[0]]
