"""Del Viva et al. 2013 on images: Figs. 1 and 3 to 5."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import override

import pandas as pd
import torch
from matplotlib.figure import Figure

from ..data.images import find_images, read_image
from ..layers.colour.luma import compute_luma
from ..patterns import (
    PatternCounts,
    PatternFilter,
    binarise,
    classify_patterns,
    count_patterns,
    decode_patterns,
    entropy_yield,
    select_rarest,
)
from ..patterns.counting import merge_counts
from ..patterns.shapes import KINDS
from ..reporting.report import Report, create_subplots
from .runner import Cell, Experiment
from .signals import draw_tiles, plot_image_grid

FILES_PER_CELL = 32
# The control may contain millions of patterns; this many estimate the fraction of each shape.
MAX_CLASSIFIED_PATTERNS = 4096
CONTROL = "rarest"
# As in the paper: the larger set, the smaller set, and the control.
COLOURS = ("tab:green", "tab:blue", "goldenrod")


@dataclass
class Patterns(Experiment):
    """Selects patterns from images, and plots them and the resulting sketches.

    Arguments:
        limits: Pairs of capacity N and bandwidth W. The first two are plotted, and the control set
            of rare patterns has the information of the second.
        size: The side length of a pattern, from 1 to 5 pixels.

    >>> Patterns().cells()  # A cell counts the patterns of up to 32 files.
    [{'start': 0}]
    """

    limits: list[list[float]] = field(default_factory=lambda: [[50, 0.025], [15, 0.015]])
    size: int = 3

    @cached_property
    def image_paths(self) -> list[Path]:
        """The image files in ``data``."""
        return find_images(self.data)

    @override
    def cells(self) -> list[Cell]:
        if len(set(map(tuple, self.limits))) < 2 or any(len(pair) != 2 for pair in self.limits):
            raise ValueError(f"got limits {self.limits}, expected two or more distinct [N, W]")
        return [{"start": start} for start in range(0, len(self.image_paths), FILES_PER_CELL)]

    @override
    def compute(self, start: int) -> Cell:
        files = self.image_paths[start : start + FILES_PER_CELL]
        return count_patterns(map(read_image, files), self.size)._asdict()

    def fit_filters(self, results: list[Cell]) -> dict[str, PatternFilter]:
        """Fits a filter per set to the counts in ``results``. The control is the third entry."""
        table = PatternCounts(
            *merge_counts([(r["codes"], r["counts"]) for r in results]), self.size
        )
        sets = [(f"N={n:g} W={w:g}", PatternFilter(n, w).fit(table)) for n, w in self.limits]
        rarest = select_rarest(table.counts, sets[1][1].information).indices
        return dict([*sets[:2], (CONTROL, PatternFilter().fit(table, rarest)), *sets[2:]])

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        filters = self.fit_filters(results)
        report.table("sets", pd.DataFrame([_summarise_filter(*item) for item in filters.items()]))
        plotted = dict(list(filters.items())[:3])
        first_filter = next(iter(plotted.values()))
        p = first_filter.counts / first_filter.counts.sum()
        bits = torch.special.entr(p).sum() / math.log(2)
        report.note(
            f"{len(self.image_paths)} images contain {len(p)} patterns, with {bits:.2f} bits."
        )
        report.figure("fig1-yield", _plot_yield())
        report.figure("fig3-patterns", _plot_selection(plotted))
        images = [read_image(path) for path in self.image_paths[:3]]
        rows = [[image, binarise(image)[0].float(), first_filter(image)] for image in images]
        report.figure("fig4-sketches", plot_image_grid(rows, ["image", "one bit", "sketch"]))
        rows = [
            [compute_luma(image), *(f(image) for f in plotted.values())] for image in images[:2]
        ]
        titles = [
            f"{name}\ncompression {f.compression:.0f}, information {f.information:.1%}"
            for name, f in plotted.items()
        ]
        report.figure("fig5-sets", plot_image_grid(rows, ["image", *titles]))


def _summarise_filter(name: str, pattern_filter: PatternFilter) -> Cell:
    pattern_count = len(pattern_filter.patterns)
    kinds = Counter(
        classify_patterns(pattern_filter.patterns[:: pattern_count // MAX_CLASSIFIED_PATTERNS + 1])
    )
    return {
        "set": name,
        "patterns": pattern_count,
        "compression": pattern_filter.compression,
        "information": pattern_filter.information,
        **{kind: kinds[kind] / max(kinds.total(), 1) for kind in KINDS[1:]},
    }


def _plot_yield() -> Figure:
    figure, axes = create_subplots(size=(5, 3.4))
    p = torch.logspace(-7, 0, 500, dtype=torch.float64)
    for n, w, colour in ((math.inf, 1e-3, "blue"), (100, math.inf, "green"), (100, 1e-3, "red")):
        axes.loglog(p[:-1], entropy_yield(p[:-1], n, w), f"tab:{colour}", label=f"N={n}, W={w}")
    axes.set(xlabel="probability of a pattern", ylabel="entropy yield per unit cost (bits)")
    axes.legend()
    return figure


def _plot_selection(filters: dict[str, PatternFilter]) -> Figure:
    figure = Figure((10, 5.6), dpi=110, layout="constrained")
    panels = figure.subplot_mosaic("aaaa;bcde", height_ratios=(1.3, 1))
    control = filters[CONTROL]
    log_p = (control.counts / control.counts.sum()).log()
    bins = torch.linspace(float(log_p.min()) - 0.1, 0.1, 60).tolist()
    histogram, curves = panels["a"], panels["a"].twinx()
    histogram.hist(log_p, bins, color="0.8", label="all")
    for (name, f), colour, letter in zip(filters.items(), COLOURS, "bcd", strict=True):
        histogram.hist(log_p[f.selected], bins, color=colour, alpha=0.7, label=name)
        draw_tiles(panels[letter], f.patterns[:56], f"{letter}: {name}", 8)
        if name != CONTROL:
            grid = torch.linspace(bins[0], 0, 500)
            curves.plot(grid, entropy_yield(grid.exp(), f.capacity, f.bandwidth), colour)
    most_frequent = decode_patterns(
        control.codes[log_p.argsort(descending=True)[:16]], control.size
    )
    draw_tiles(panels["e"], most_frequent, "e: most frequent", 8)
    histogram.set(xlabel="ln p", ylabel="patterns", title="a")
    curves.set(ylabel="entropy yield (lines)", ylim=0)
    histogram.legend()
    return figure
