"""Del Viva et al. 2013, Fig. 2: pattern selection in a simulated particle detector."""

from dataclasses import dataclass, replace
from typing import override

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from ..patterns import Tracker, entropy_yield, select_patterns
from ..reporting.report import Report, create_subplots
from .runner import Cell, Experiment

CONDITIONS = ("noise", "noise and stuck channels")


@dataclass
class Tracking(Experiment):
    """Selects patterns by their counts alone, and compares them with those of real tracks.

    Arguments:
        events: The number of simulated events.
        noise: The probability of a false hit, per bin and event.
        capacity: N, the maximum number of selected patterns.
        bandwidth: W, the upper bound on their total probability.

    >>> Tracking(events=100).compute("noise")["counts"].shape
    torch.Size([4096])
    """

    events: int = 100_000
    noise: float = 0.01
    capacity: int = 50
    bandwidth: float = 0.15

    @override
    def cells(self) -> list[Cell]:
        if self.data:
            raise ValueError(f"got {self.data[0]}, but the tracker is simulated and takes no data")
        return [{"condition": condition} for condition in CONDITIONS]

    @override
    def compute(self, condition: str) -> Cell:
        tracker = Tracker(noise=self.noise)
        tracker = replace(tracker, stuck=()) if condition == "noise" else tracker
        return {"counts": tracker.count(self.events, self.seed).flatten()}

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        tracker, rows = Tracker(noise=self.noise), []
        track_fractions = tracker.track_shares().flatten()
        valid = track_fractions > 0
        figure, (event, *panels) = create_subplots(1, 3, (4, 3.2))
        for result, axes in zip(results, panels, strict=True):
            p = result["counts"] / result["counts"].sum()
            selected = select_patterns(result["counts"], self.capacity, self.bandwidth).indices
            low, high = p[valid].min(), p[valid].max()
            rows.append(
                {
                    "condition": result["condition"],
                    "selected": len(selected),
                    "efficiency": float(valid[selected].sum() / valid.sum()),
                    "purity": float(valid[selected].double().mean()),
                    "tracks kept": float(track_fractions[selected].sum()),
                    "valid from p": float(low),
                    "to p": float(high),
                    "fakes below": int(((p > 0) & (p < low)).sum()),
                    "among": int(((p >= low) & (p <= high) & ~valid).sum()),
                    "above": int((p > high).sum()),
                }
            )
            self._draw_counts(axes, p, valid, selected)
            axes.set_title(result["condition"])
        _draw_event(event, tracker, self.seed)
        report.table("tracker", pd.DataFrame(rows))
        report.figure("fig2-tracker", figure)
        report.note(
            f"Tracks can produce {valid.sum()} of {len(valid)} patterns. Efficiency is the recall "
            "of those patterns by the selection, and purity is its precision."
        )

    def _draw_counts(self, axes: Axes, p: Tensor, valid: Tensor, selected: Tensor) -> None:
        observed, log_p = p > 0, p.log10()
        bins = torch.linspace(float(log_p[observed].min()) - 0.1, 0, 60).tolist()
        axes.hist(log_p[observed], bins, color="0.8", log=True, label="all")
        axes.hist(log_p[observed & valid], bins, color="tab:red", label="tracks")
        if len(selected):
            limits = float(log_p[selected].min()), float(log_p[selected].max())
            axes.axvspan(*limits, color="tab:blue", alpha=0.15, label="selected")
        curve, grid = axes.twinx(), torch.linspace(bins[0], 0, 500)
        curve.plot(grid, entropy_yield(10**grid, self.capacity, self.bandwidth), "k", lw=1)
        curve.set(yticks=[], ylim=0)
        axes.set(xlabel="log10 p (line: entropy yield)", ylabel="patterns", ylim=(0.7, 5000))
        axes.legend(loc="upper left", fontsize=8)


def _draw_event(axes: Axes, tracker: Tracker, seed: int) -> None:
    events = tracker.simulate(20, torch.Generator().manual_seed(seed))
    layers, bins = events[events.sum((1, 2)).argmax()].nonzero().T
    for layer in range(events.shape[1]):
        axes.plot(range(tracker.bins + 1), [layer] * (tracker.bins + 1), "|-", color="0.6")
    axes.plot(bins + 0.5, layers, "ko", label="hits")
    axes.plot(
        *zip(*((bin_index + 0.5, layer) for layer, bin_index in tracker.stuck)),
        "rx",
        ms=11,
        label="stuck",
    )
    axes.set(xlabel="bin", ylabel="layer", yticks=range(events.shape[1]), title="a busy event")
    axes.legend(loc="center", ncols=2)
