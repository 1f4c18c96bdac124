"""Malo 2020, Appendix A: joint and marginal distributions of natural patches at each layer."""

from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..reporting.report import Report, create_subplots
from .estimation import USER_MODEL
from .layerwise import Layerwise
from .runner import Cell

MAX_SCATTER_POINTS = 3000
HISTOGRAM_BINS = 81
# The axes span these quantiles, plus a margin relative to their range.
AXIS_QUANTILES, AXIS_MARGIN = (0.005, 0.995), 0.05
Responses = dict[str, Tensor]
"""Each layer's output, as ``(N, 3 channels, sensors)``."""


@dataclass
class Manifolds(Layerwise):
    """Figs. 10 to 12 for the baseline model, and the marginals of your own model.

    >>> Manifolds(samples=300).compute("baseline")["responses"]["x3"].shape
    torch.Size([300, 3, 9])
    """

    samples: int = 50_000

    @override
    def cells(self) -> list[Cell]:
        if self.size < 3:
            raise ValueError(f"got size {self.size}, expected at least 3 for non-adjacent pixels")
        return [
            {"variant": variant} for variant in ["baseline", *([USER_MODEL] if self.model else [])]
        ]

    @torch.no_grad()
    @override
    def compute(self, variant: str) -> Cell:
        x, whites, _ = self.patches_of(0)
        model, responses = self.pathway(variant, whites), {}
        for name, layer in zip(model._modules, model):
            x = layer(x.double())
            responses[name] = x.reshape(len(x), 1 if x[0].numel() % 3 else 3, -1).float()
        return {"responses": responses}

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        responses = results[0]["responses"]
        figure, correlations = self._plot_colour_layers(responses)
        report.figure("manifolds_colour", figure)
        report.table("manifolds_correlations", correlations)
        report.figure("manifolds_texture", self._plot_texture_layers(responses))
        for name, result in zip(("marginals", "marginals_yours"), results):
            report.figure(name, _plot_marginals(result["responses"]))
        self.report_illumination(report, jacobian=False)

    def _plot_colour_layers(self, responses: Responses) -> tuple[Figure, pd.DataFrame]:
        """Fig. 10: two channels at one pixel, and one channel at a near and at a far pixel."""
        figure, axes = create_subplots(3, 4, (2.8, 2.5))
        rows = []
        for column, name in zip(axes.T, ("r1", "x1", "r2", "x2")):
            x, (first, second) = responses[name], "TD" if name[1] == "2" else "LS"
            channel = x[:, 1 if first == "T" else 0]
            others = {
                "colour": (x[:, 2, 0], second),
                "near": (channel[:, 1], f"{first}, next pixel"),
                "far": (channel[:, -1], f"{first}, far corner"),
            }
            row: Cell = {"layer": name}
            for panel, (kind, (other, label)) in zip(column, others.items()):
                row[kind] = float(np.corrcoef(channel[:, 0], other)[0, 1])
                _draw_scatter(panel, channel[:, 0], other)
                panel.set(title=f"{name}: C = {row[kind]:.2f}", xlabel=first, ylabel=label)
            rows.append(row)
        return figure, pd.DataFrame(rows)

    def _plot_texture_layers(self, responses: Responses) -> Figure:
        """Fig. 11: the mean and the two lowest frequencies, before and after normalization."""
        figure, axes = create_subplots(3, 4, (2.8, 2.5))
        for index, (row, channel) in enumerate(zip(axes, "ATD")):
            for (left, right), name in zip(row.reshape(2, 2), ("r3", "x3")):
                mean, horizontal, vertical = responses[name][:, index, [0, 1, self.size]].T
                _draw_scatter(left, mean, horizontal)
                _draw_scatter(right, vertical, horizontal)
                for panel, label in ((left, "DC"), (right, "vertical")):
                    panel.set(title=f"{name}: {channel}", xlabel=label, ylabel="horizontal")
        return figure


def _compute_axis_limits(x: Tensor) -> tuple[float, float]:
    low, high = np.quantile(x, AXIS_QUANTILES)
    margin = AXIS_MARGIN * (high - low) or 1.0
    return low - margin, high + margin


def _draw_scatter(panel: Axes, x: Tensor, y: Tensor) -> None:
    panel.plot(x[:MAX_SCATTER_POINTS], y[:MAX_SCATTER_POINTS], "k.", markersize=1, alpha=0.4)
    panel.set(xlim=_compute_axis_limits(x), ylim=_compute_axis_limits(y))
    panel.locator_params(nbins=3)
    panel.ticklabel_format(scilimits=(-2, 3))


def _plot_marginals(responses: Responses) -> Figure:
    """Fig. 12: the density of the second and the third sensor of each channel."""
    figure, axes = create_subplots(3, len(responses), (2.3, 2.1), squeeze=False)
    for column, (name, x) in zip(axes.T, responses.items()):
        column[0].set_title(name)
        for panel, sensors in zip(column, x.unbind(1)):
            for sensor in sensors.T[1:3] if sensors.shape[1] > 1 else sensors.T:
                counts, edges = np.histogram(sensor, HISTOGRAM_BINS, _compute_axis_limits(sensor))
                panel.stairs(counts / len(x) / np.diff(edges), edges)
            panel.set_yscale("log")
            panel.locator_params("x", nbins=3)
            panel.ticklabel_format(axis="x", scilimits=(-2, 3))
    for panel, channel in zip(axes[:, 0], ("L or A", "M or T", "S or D")):
        panel.set_ylabel(f"density of {channel}")
    labels = ["second pixel, or first frequency", "third pixel, or second frequency"]
    figure.legend(axes[0, 0].patches, labels, loc="outside lower center", ncols=2)
    return figure
