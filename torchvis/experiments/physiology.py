"""Simulated physiology of the cortical model, fitted to images."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, override

import pandas as pd
from matplotlib.ticker import LogLocator
from torch import Tensor

from ..data.images import find_images
from ..natural import CorticalModel, Curves, VisualNeuron
from ..reporting.report import Report, create_subplots
from .runner import Cell, Experiment
from .signals import read_central_luma

PIXELS_PER_DEGREE = 60
# The finer scale of the cortical model peaks at 1/8 cycle per pixel.
PREFERRED_FREQUENCY = PIXELS_PER_DEGREE / 8
# An effect that is a ratio of responses must reduce the response by 10%.
RATIO_LIMIT = 0.9
OTHER_LIMITS = {
    "saturates": 1.2,  # A linear unit gives 0.5 / 0.3 = 1.67.
    "tuning keeps its shape": 0.25,
    "surround is band-pass": 0.5,  # Half the peak, as in the definition of a bandwidth.
    "surround peaks near the neuron": 0.75,  # Allows one step of the half-octave grid.
}
PROTOCOLS = (
    "contrast_response",
    "cross_orientation",
    "orientation_tuning",
    "surround_suppression",
    "surround_frequency",
    "size_tuning",
)


class Effect(NamedTuple):
    """A physiological effect, as a row of ``effects.csv``."""

    effect: str
    """Its name."""
    measure: str
    """The definition of ``value``."""
    value: float
    limit: float
    """The effect is present if ``value`` is below this limit."""


def report_effects(results: list[Cell], effects: list[list[Effect]], report: Report) -> None:
    """Writes the curves in ``results`` and their ``effects``, both with one entry per floor."""
    rows, points = [], []
    for result, floor_effects in zip(results, effects, strict=True):
        floor, protocols = result["floor"], result["curves"]
        rows += [
            {"floor": floor, **e._asdict(), "appears": e.value < e.limit} for e in floor_effects
        ]
        column_count = min(len(protocols), 3)
        figure, grid = create_subplots(len(protocols) // column_count, column_count, (3.7, 2.9))
        for (name, fields), axes in zip(protocols.items(), grid.flat, strict=True):
            curves = Curves(*fields)
            for level, responses in zip(curves.series, curves.responses.tolist(), strict=True):
                axes.plot(
                    curves.x, responses, ".-", ms=3, label=f"{level:g}".replace("-inf", "none")
                )
                points += [(floor, name, level, *p) for p in zip(curves.x, responses, strict=True)]
            axes.set(xlabel=curves.x_name, ylabel="response", ylim=0, title=name.replace("_", " "))
            if min(curves.x) > 0:
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.xaxis.set_major_formatter("{x:g}")
                axes.tick_params(which="minor", labelbottom=False)
            axes.legend(title=curves.series_name, fontsize=7, title_fontsize=7)
        report.figure(f"floor-{floor:g}", figure)
    report.table("effects", pd.DataFrame(rows))
    header = ["floor", "protocol", "series", "x", "response"]
    report.table("curves", pd.DataFrame(points, columns=header), show=False)
    report.note(
        "An effect appears if its value is below the limit. The floor is the minimum sigma, "
        "relative to the filter's standard deviation; 0 is pure maximum likelihood."
    )


def compute_tuning_width(responses: Tensor) -> Tensor:
    """Returns the area under each curve in ``responses`` divided by its peak, in stimulus steps.

    >>> import torch
    >>> compute_tuning_width(torch.tensor([1.0, 2.0, 1.0]))
    tensor(2.)
    """
    return responses.sum(-1) / responses.amax(-1)


@dataclass
class Physiology(Experiment):
    """Fits the cortical model, and measures the responses of its vertical neuron to gratings.

    Arguments:
        floors: The minimum sigma of each fit, relative to the filter's standard deviation.
        samples: The number of neighbourhoods per fit.

    >>> Physiology().cells()
    [{'floor': 0.0}, {'floor': 0.25}]
    """

    floors: list[float] = field(default_factory=lambda: [0.0, 0.25])
    samples: int = 100_000

    @override
    def cells(self) -> list[Cell]:
        return [{"floor": floor} for floor in self.floors]

    @override
    def compute(self, floor: float) -> Cell:
        files = find_images(self.data)
        samples_per_image = math.ceil(self.samples / len(files))
        model = CorticalModel().fit(
            map(read_central_luma, files), samples_per_image, floor, self.seed
        )
        neuron = VisualNeuron(
            model, 0, PIXELS_PER_DEGREE, frequency=PREFERRED_FREQUENCY, orientation=0
        )
        return {"curves": {name: list(getattr(neuron, name)()) for name in PROTOCOLS}}

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        effects = [
            measure_visual_effects(*(Curves(*r["curves"][name]) for name in PROTOCOLS))
            for r in results
        ]
        report_effects(results, effects, report)


def measure_visual_effects(*curves: Curves) -> list[Effect]:
    """Measures ten effects on the default ``curves`` of the neuron, ordered as ``PROTOCOLS``."""
    contrast, cross_orientation, tuning, surround, surround_frequency, size = curves
    preferred, oblique = contrast.responses
    low_contrast = preferred[contrast.x.index(0.01)]
    unmasked, *_, masked = cross_orientation.responses[:, cross_orientation.x.index(0.1)]
    shapes = tuning.responses / tuning.responses.amax(1, keepdim=True)
    shape_change = (shapes - shapes[-1]).abs().max()
    (unsurrounded, *_, parallel), (*_, orthogonal) = surround.responses
    suppression = 1 - surround_frequency.responses[1] / surround_frequency.responses[0]
    end_suppression = suppression[[0, -1]].max() / suppression.max()
    peak_frequency = surround_frequency.x[int(suppression.argmax())]
    peak_offset = abs(math.log2(peak_frequency / PREFERRED_FREQUENCY))
    low_contrast_size, *_, high_contrast_size = (size.x[int(r.argmax())] for r in size.responses)
    measurements = {
        "rises with contrast": ("R(0.01) / R(0.5)", low_contrast / preferred[-1]),
        "saturates": ("R(0.5) / R(0.3)", preferred[-1] / preferred[-2]),
        "lower plateau off the best angle": ("R(22.5 deg) / R(0)", oblique[-1] / preferred[-1]),
        "cross-orientation suppression": ("masked / alone", masked / unmasked),
        "tuning keeps its shape": ("largest change / peak", shape_change),
        "surround suppression": ("surrounded / alone", parallel / unsurrounded),
        "parallel surround is stronger": ("parallel / orthogonal", parallel / orthogonal),
        "surround is band-pass": ("ends / peak", end_suppression),
        "surround peaks near the neuron": ("octaves apart", peak_offset),
        "best size shrinks with contrast": (
            "at 0.5 / at 0.01",
            high_contrast_size / low_contrast_size,
        ),
    }
    return [
        Effect(name, measure, float(value), OTHER_LIMITS.get(name, RATIO_LIMIT))
        for name, (measure, value) in measurements.items()
    ]
