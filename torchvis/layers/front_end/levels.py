"""The levels of black and white that a grid of cells shows, under two hypotheses."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.devices import multiply_matrices

GRID_SIZE = 16
# The side length of an envelope's window, in cells. Smaller regions count as objects.
ENVELOPE_WINDOW = 5
# Keeps the logarithm of a relative radiance bounded.
RADIANCE_FLOOR = 1e-4
# The airlight's colour is a mean over cells, whose weights rise by this many e-folds with the haze.
AIRLIGHT_SHARPNESS = 8


class LightLevels(NamedTuple):
    """Each channel's minimum and range, and statistics that are relative to those."""

    black: Tensor
    span: Tensor
    cells: Tensor
    lower_envelope: Tensor
    upper_envelopes: Tensor


class HazeLevels(NamedTuple):
    """Estimates of a veil of one colour, whose density varies over the image.

    Arguments:
        colour: That of the airlight, ``(B, 3, 1, 1)``, with a mean of 1.
        veils: ``(B, 2, 2, h, w)``: a quadratic and a local envelope, of a grey and a coloured veil.
        log_ranges: ``(B, 2, h, w)``: the same two envelopes of the radiance above the veil.
    """

    colour: Tensor
    veils: Tensor
    log_ranges: Tensor


def summarize_cells(thumbnails: Tensor) -> Tensor:
    """Returns the minimum, mean and maximum of each cell, ``(3, B, 3, 16, 16)``."""
    size = thumbnails.shape[-1] // GRID_SIZE
    # With the cell's pixels outermost, each reduction is vectorised over the grid.
    pixels = thumbnails.unflatten(3, (GRID_SIZE, size)).unflatten(2, (GRID_SIZE, size))
    pixels = pixels.permute(0, 1, 3, 5, 2, 4).flatten(2, 3)
    return torch.stack([pixels.amin(2), pixels.mean(2), pixels.amax(2)])


def measure_light_levels(cells: Tensor) -> LightLevels:
    """Returns the levels of ``(3, B, 3, 16, 16)`` radiances, with a gain for each channel."""
    black = cells[0].amin((2, 3), keepdim=True)
    span = cells[2].amax((2, 3), keepdim=True) - black + RADIANCE_FLOOR
    cells = (cells - black).relu() / span  # The mean of equal values can round to below them.
    envelopes = _open_maps(torch.cat([cells[0].amin(1, keepdim=True), -cells[2]], 1))
    return LightLevels(black, span, cells, envelopes[:, :1], -envelopes[:, 1:])


def measure_haze_levels(cells: Tensor, basis: Tensor) -> HazeLevels:
    """Returns the levels of ``(3, B, 3, 16, 16)`` radiances, with the darkest channel as the veil.

    Arguments:
        cells: The minimum, mean and maximum of each cell.
        basis: The result of :func:`build_quadratic_basis`.
    """

    def fit_quadratic(maps: Tensor) -> Tensor:
        coefficients = multiply_matrices(maps.flatten(2), basis)
        return multiply_matrices(coefficients, basis.T).unflatten(2, (GRID_SIZE, GRID_SIZE))

    low, _, high = cells
    darkest = low.amin(1, keepdim=True)
    spread = darkest.amax((2, 3), keepdim=True) - darkest.amin((2, 3), keepdim=True)
    weights = (AIRLIGHT_SHARPNESS * darkest / (spread + RADIANCE_FLOOR)).flatten(2).softmax(2)
    airlight = (weights * low.flatten(2)).sum(2)[..., None, None] + RADIANCE_FLOOR
    colour = airlight / airlight.mean(1, keepdim=True)
    darkest = torch.cat([darkest, (low / colour).amin(1, keepdim=True)], 1)
    # At the border an opening lags behind a ramp, so it is applied to the residual of a trend.
    trend = fit_quadratic(darkest)
    local = trend + _open_maps(darkest - trend)
    smooth = fit_quadratic(local)
    smooth = smooth + (local - smooth).amin((2, 3), keepdim=True)
    excess = (high - colour * local[:, 1:]).amax(1, keepdim=True)
    log_range = (-_open_maps(-excess.relu()) + RADIANCE_FLOOR).log()
    log_ranges = torch.cat([fit_quadratic(log_range), log_range], 1)
    return HazeLevels(colour, torch.stack([smooth, local], 1), log_ranges)


def build_quadratic_basis() -> Tensor:
    """Returns orthonormal polynomials of degree 2 or less on the grid, ``(256, 6)``."""
    linear = torch.linspace(-1, 1, GRID_SIZE, dtype=torch.float64)
    powers = torch.stack([linear**0, linear, linear**2 - linear.square().mean()])
    powers = F.normalize(powers, dim=1)
    return torch.stack([powers[i].kron(powers[j]) for i in range(3) for j in range(3 - i)], 1)


def blur_maps(maps: Tensor) -> Tensor:
    """Averages over 3 x 3 cells."""
    return F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def _open_maps(maps: Tensor) -> Tensor:
    """Returns a smoothed morphological opening. Unlike a windowed minimum, it follows edges."""
    return blur_maps(_dilate_maps(-_dilate_maps(-maps)))


def _dilate_maps(maps: Tensor) -> Tensor:
    radius = ENVELOPE_WINDOW // 2
    columns = F.max_pool2d(maps, (ENVELOPE_WINDOW, 1), 1, (radius, 0))
    return F.max_pool2d(columns, (1, ENVELOPE_WINDOW), 1, (0, radius))
