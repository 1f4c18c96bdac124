"""The dependence between neighbouring coefficients, before and after normalization."""

from dataclasses import dataclass
from typing import override

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from .. import natural
from ..data.images import find_images
from ..natural.models.sensory import CORTICAL_CHANNEL_COUNT, ORIENTATION_COUNT
from ..reporting.report import Report, create_subplots
from .runner import Cell, Experiment
from .signals import NOISE, PLOTTED_SOURCE_COUNT, format_label, load_source

STAGES = ("before", "after")
# About 100 samples per bin of a 31 x 31 conditional histogram.
BOW_TIE_SAMPLES = 100_000
# The index of the neuron itself in the cortical model's 5 x 5 kernel.
CENTRE = (2, 2)

NeighbourIndex = tuple[int, int, int]
"""The channel, row and column of a coefficient in a neighbourhood."""


def measure_dependence(
    model: natural.SensoryModel,
    signal: Tensor,
    channel: int,
    kinds: dict[NeighbourIndex, str],
    plotted: dict[str, NeighbourIndex],
    sample_count: int,
    seed: int,
) -> Cell:
    """Measures a unit's dependence on its neighbours, before and after normalization.

    Arguments:
        model: The filters and the normalization.
        signal: An input of ``model``.
        channel: The channel of the unit.
        kinds: The category of each neighbour whose mutual information is estimated.
        plotted: The neighbours whose conditional histogram is computed, by title.
        sample_count: The number of neighbourhoods per estimate.
        seed: The seed of the sampled positions.
    """
    stages = natural.neighbour_pairs(model, signal, max(BOW_TIE_SAMPLES, sample_count), seed)
    neighbours = torch.zeros(stages[0].shape[1:], dtype=torch.bool)
    neighbours[tuple(zip(*kinds, strict=True))] = True
    result: Cell = {"kind": [kinds[index] for index in sorted(kinds)]}
    for name, neighbourhoods in zip(STAGES, stages, strict=True):
        height, width = neighbourhoods.shape[2:]
        centre = neighbourhoods[:, channel, height // 2, width // 2]
        bits = natural.neighbour_information(neighbourhoods[:sample_count], neighbours, channel)
        result[name] = bits.tolist()
        result[f"kurtosis {name}"] = float(natural.kurtosis(centre))
        result[f"bow ties {name}"] = {
            title: natural.conditional_histogram(neighbourhoods[:, c, i, j], centre).columns
            for title, (c, i, j) in plotted.items()
        }
    return result


def report_dependence(results: list[Cell], report: Report) -> None:
    """Writes tables and histograms of ``results``, one per source with white noise last."""
    *signals, noise = results
    frames = [pd.DataFrame({k: r[k] for k in ("source", "kind", *STAGES)}) for r in results]
    pairs = pd.concat(frames[:-1])

    def add_removed_fraction(means: pd.DataFrame) -> pd.DataFrame:
        return means.assign(removed=1 - means["after"] / means["before"]).reset_index()

    def average_by_kind(frame: pd.DataFrame) -> pd.DataFrame:
        groups = pd.concat([frame.assign(kind="all"), frame]).groupby("kind")
        return groups[list(STAGES)].mean().assign(pairs=groups.size())

    table = add_removed_fraction(average_by_kind(pairs)[list(STAGES)])
    noise_table = average_by_kind(frames[-1])
    table = table.join(noise_table.rename(columns={s: f"noise {s}" for s in STAGES}), on="kind")
    report.table("information", table)
    sources = add_removed_fraction(pairs.groupby("source", sort=False)[list(STAGES)].mean())
    for stage in STAGES:
        kurtoses = {r["source"]: r[f"kurtosis {stage}"] for r in signals}
        sources[f"kurtosis {stage}"] = sources["source"].map(kurtoses)
    report.table("sources", sources, show=len(sources) <= 2 * PLOTTED_SOURCE_COUNT)
    report.note(
        "Before and after are bits per pair, within one signal, averaged over signals. The "
        "information in white noise comes from the filters' overlap, which normalization keeps."
    )

    report.figure("bow-ties", _plot_bow_ties([*signals[:PLOTTED_SOURCE_COUNT], noise]))


def _plot_bow_ties(results: list[Cell]) -> Figure:
    """Plots every conditional histogram of the first source, and the first one of the others."""
    titles = list(results[0]["bow ties before"])
    columns = [(results[0], title) for title in titles]
    columns += [(result, titles[0]) for result in results[1:]]
    figure, grid = create_subplots(2, len(columns), (1.7, 1.9))
    for stage, panels in zip(STAGES, grid, strict=True):
        for (result, title), axes in zip(columns, panels, strict=True):
            axes.imshow(result[f"bow ties {stage}"][title].numpy(), cmap="gray", origin="lower")
            axes.set(xticks=[], yticks=[])
            if stage == "before":
                axes.set_title(f"{format_label(result['source'])}\n{title}", fontsize=9)
        panels[0].set_ylabel(f"neuron, {stage}")
    figure.supxlabel("neighbour", fontsize=10)
    return figure


@dataclass
class Normalization(Experiment):
    """The fraction of a coefficient's information with 71 neighbours that normalization removes.

    Arguments:
        checkpoint: A checkpoint of ``torchvis train normalization``; by default the shipped one.
        channel: The channel of the measured neuron, from 0 to 7.
        samples: The number of neighbourhoods per image.

    >>> Normalization().cells()[-1]
    {'source': 'white noise'}
    """

    checkpoint: str | None = None
    channel: int = 0
    samples: int = 5000

    @override
    def cells(self) -> list[Cell]:
        if not 0 <= self.channel < CORTICAL_CHANNEL_COUNT:
            raise ValueError(
                f"got channel {self.channel}, expected 0 to {CORTICAL_CHANNEL_COUNT - 1}"
            )
        return [{"source": source} for source in (*map(str, find_images(self.data)), NOISE)]

    @override
    def files(self) -> list[str]:
        return [*self.data, self.checkpoint] if self.checkpoint else self.data

    @override
    def compute(self, source: str) -> Cell:
        model, unit_channel = natural.CorticalModel.pretrained(self.checkpoint), self.channel
        image = load_source(source, self.seed)
        indices = (model.normalization.weights[unit_channel] > 0).nonzero().tolist()
        kinds = {
            (c, i, j): _classify_neighbour(unit_channel, c, (i, j) == CENTRE) for c, i, j in indices
        }
        # Bit 1 of a channel index selects the orthogonal orientation, and bit 2 the other scale.
        plotted = {
            "position": min(index for index in kinds if index[0] == unit_channel),
            "orientation": (unit_channel ^ 2, *CENTRE),
            "scale": (unit_channel ^ 4, *CENTRE),
        }
        return measure_dependence(
            model, image, unit_channel, kinds, plotted, self.samples, self.seed
        )

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        report_dependence(results, report)


def _classify_neighbour(unit_channel: int, channel: int, central: bool) -> str:
    if not central:
        return "other place, " + ("same band" if channel == unit_channel else "other band")
    same_scale = channel // ORIENTATION_COUNT == unit_channel // ORIENTATION_COUNT
    return "same place, " + ("same scale" if same_scale else "other scale")
