"""Classical psychophysical measurements, rendered as pairs of sRGB images.

Within a group of stimuli, the perceived difference is proportional to ``magnitude``. It is equal
for all stimuli at their detection threshold, and for gratings of matched contrast.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from .._utils.files import PathLike
from ..data.images import read_image
from ..data.tables import read_table
from ..layers.colour.spaces import RGB_TO_XYZ, encode_srgb
from .base import FITTED_PIXELS_PER_DEGREE

FIELD_SIDE_LENGTH = 256
# The field holds two standard deviations of the envelope on either side, in degrees.
MAX_SIGMA = FIELD_SIDE_LENGTH / FITTED_PIXELS_PER_DEGREE / 4
# In cycles per degree, below the Nyquist frequency of 20.
MAX_FREQUENCY = 16.5
# In cd/m2. In this range sensitivity is nearly constant, so every background is shown as mid grey.
LUMINANCE_RANGE = (10, 200)
BACKGROUND_LUMINANCE = 0.2
NOISE_CUTOFF_FREQUENCY = 12
MODELFEST_PIXELS_PER_DEGREE = 120.0
COLOUR_SIDE_LENGTH = 8


class Stimulus(NamedTuple):
    """A signal on a background, both in linear RGB, at the strength that was measured.

    Arguments:
        group: Names the stimuli that were measured under the same conditions.
        curve: Names the stimuli of the group that differ only in ``abscissa``.
        abscissa: The frequency in cycles per degree, the masker's contrast, or a row number.
        contrast: The measured contrast of the signal, or 1 for colour differences.
        background: The reference, ``(3, H, W)``.
        signal: What the image adds to it, broadcastable to ``(3, H, W)``.
        magnitude: The perceived difference, in the unit of the group.
        pixels_per_degree: The viewing distance of the rendering.
    """

    group: str
    curve: str
    abscissa: float
    contrast: float
    background: Tensor
    signal: Tensor
    magnitude: float = 1.0
    pixels_per_degree: float = FITTED_PIXELS_PER_DEGREE

    def render_pair(self, gain: float = 1.0) -> tuple[Tensor, Tensor]:
        """Returns the image with ``gain`` times the signal, and the reference: ``(1, 3, H, W)``."""
        image = (self.background + gain * self.signal).clamp(0, 1)
        return encode_srgb(image)[None], encode_srgb(self.background)[None]

    def is_in_gamut(self) -> bool:
        """Returns whether an sRGB display can show the image and the reference."""
        light = torch.stack([self.background, self.background + self.signal])
        return bool(light.min() >= 0 and light.max() <= 1)


def read_stimuli(directory: PathLike, task: str) -> Iterator[Stimulus]:
    """Yields the stimuli of one of ``TASKS`` that an sRGB display can show.

    Arguments:
        directory: Holds ``TASK.csv``, with the columns that docs/quality.md lists.
        task: The name of the table.
    """
    path = Path(directory) / f"{task}.csv"
    return filter(Stimulus.is_in_gamut, TASKS[task](read_table(path), path.parent))


def _render_gabor(frequency: float, sigma: float = math.inf) -> Tensor:
    degrees = (torch.arange(FIELD_SIDE_LENGTH) - FIELD_SIDE_LENGTH // 2) / FITTED_PIXELS_PER_DEGREE
    envelope = (-((degrees / sigma) ** 2) / 2).exp()
    return envelope[:, None] * envelope * (2 * math.pi * frequency * degrees).cos()


def _render_noise() -> Tensor:
    """Returns low-pass white noise of unit variance."""
    shape = (FIELD_SIDE_LENGTH, FIELD_SIDE_LENGTH)
    spectrum = torch.fft.fft2(torch.randn(shape, generator=torch.Generator().manual_seed(0)))
    frequency = torch.fft.fftfreq(FIELD_SIDE_LENGTH) * FITTED_PIXELS_PER_DEGREE
    noise = torch.fft.ifft2(
        spectrum * (frequency.hypot(frequency[:, None]) <= NOISE_CUTOFF_FREQUENCY)
    )
    return noise.real / noise.real.std()


def _fill_field(light: Tensor | float, side_length: int = FIELD_SIDE_LENGTH) -> Tensor:
    return torch.as_tensor(light).expand(3, side_length, side_length)


def _get_vector(row: dict, column_format: str) -> Tensor:
    return torch.tensor([row[column_format.format(axis)] for axis in "xyz"], dtype=torch.float64)


def _convert_to_rgb(xyz: Tensor) -> Tensor:
    return torch.linalg.solve(RGB_TO_XYZ, xyz).float()[:, None, None]


def _render_sensitivity(table: pd.DataFrame, _: Path) -> Iterator[Stimulus]:
    is_selected = (
        (table["stimulus"] == "gabor")
        & (table["dataset"] != "modelfest")  # A task of its own.
        & table["luminance"].between(*LUMINANCE_RANGE)
        & (table["frequency"] <= MAX_FREQUENCY)
        & (table["sigma"] <= MAX_SIGMA)
    )
    for row in table[is_selected].to_dict("records"):
        scale = BACKGROUND_LUMINANCE / row["background_y"]
        background, delta = (
            _convert_to_rgb(scale * _get_vector(row, name))
            for name in ("background_{}", "delta_{}")
        )
        l_cone, m_cone, s_cone = (abs(row[f"delta_{c}"] / row[f"background_{c}"]) for c in "lms")
        hue = "yellow-violet" if s_cone > 3 * max(l_cone, m_cone) else "red-green"
        yield Stimulus(
            f"{row['dataset']}, {row['luminance']:.0f} cd/m2",
            "achromatic" if row["is_achromatic"] else hue,
            row["frequency"],
            1 / row["sensitivity"],
            _fill_field(background),
            delta * _render_gabor(row["frequency"], row["sigma"]),
        )


def _render_masking(table: pd.DataFrame, _: Path) -> Iterator[Stimulus]:
    for row in table.itertuples():
        masker = _render_gabor(row.frequency) if row.masker == "grating" else _render_noise()
        signal = row.threshold_contrast * _render_gabor(row.frequency, row.sigma)
        # The clamp leaves room for the signal in the darkest samples of strong noise.
        background = (1 + row.masker_contrast * masker).maximum(signal.abs())
        yield Stimulus(
            row.dataset,
            row.masker,
            row.masker_contrast,
            row.threshold_contrast,
            _fill_field(BACKGROUND_LUMINANCE * background),
            BACKGROUND_LUMINANCE * signal,
        )


def _render_matching(table: pd.DataFrame, _: Path) -> Iterator[Stimulus]:
    for row in table[table["frequency"] <= MAX_FREQUENCY].itertuples():
        name = f"contrast {row.reference_contrast:.3f}"
        signal = BACKGROUND_LUMINANCE * row.matched_contrast * _render_gabor(row.frequency)
        background = _fill_field(BACKGROUND_LUMINANCE)
        yield Stimulus(name, name, row.frequency, row.matched_contrast, background, signal)


def _render_colours(table: pd.DataFrame, _: Path) -> Iterator[Stimulus]:
    for index, row in enumerate(table.to_dict("records")):
        adaptation = RGB_TO_XYZ.sum(1) / _get_vector(row, "white_{}")
        first, second = (
            _convert_to_rgb(adaptation * _get_vector(row, name)) for name in ("{}_1", "{}_2")
        )
        background, name = _fill_field(first, COLOUR_SIDE_LENGTH), row["dataset"]
        yield Stimulus(name, name, index, 1.0, background, second - first, row["visual_difference"])


def _render_modelfest(table: pd.DataFrame, directory: Path) -> Iterator[Stimulus]:
    for row in table.itertuples():
        pattern = (255 * read_image(directory / row.image) - 128) / 127  # The files are linear.
        contrast = 10**-row.log_sensitivity
        yield Stimulus(
            "modelfest",
            "modelfest",
            row.stimulus_id,
            contrast,
            torch.full_like(pattern, BACKGROUND_LUMINANCE),
            BACKGROUND_LUMINANCE * contrast * pattern,
            pixels_per_degree=MODELFEST_PIXELS_PER_DEGREE,
        )


TASKS: dict[str, Callable[[pd.DataFrame, Path], Iterator[Stimulus]]] = {
    "contrast_sensitivity": _render_sensitivity,
    "contrast_masking": _render_masking,
    "contrast_matching": _render_matching,
    "color_difference": _render_colours,
    "modelfest": _render_modelfest,
}
