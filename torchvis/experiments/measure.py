"""The ``measure`` command: redundancy and information at each layer of the pathway."""

from dataclasses import dataclass, field
from typing import override

import pandas as pd
from matplotlib.figure import Figure

from ..reporting.report import Report, create_subplots
from .estimation import summarise_realizations
from .layerwise import Layerwise, add_delta_t
from .runner import Cell

LAYER_LABELS = {
    "r1": "LMS",
    "x1": "adapted",
    "r2": "ATD",
    "x2": "saturated",
    "r3": "DCT",
    "x3": "normalized",
}
QUANTITIES = ["total_correlation", "delta_t", "delta_t_jacobian", "information"]


@dataclass
class Measure(Layerwise):
    """Total correlation and information at each layer (Malo 2020, Figs. 4 and 5).

    >>> Measure(realizations=1).cells()[-1]
    {'realization': 0, 'layer': 'x3'}
    """

    illuminants: list[str] = field(default_factory=lambda: ["D65"])
    realizations: int = 3

    @override
    def cells(self) -> list[Cell]:
        layers = self.layers(self.variant)
        return [
            {"realization": r, "layer": name} for r in range(self.realizations) for name in layers
        ]

    @override
    def compute(self, realization: int, layer: str) -> Cell:
        _, whites, grey = patches = self.patches_of(realization)
        if layer == "x1" and not self.model and (grey or (whites == whites[0]).all()):
            return {"same_as_r1": True}  # The quantities are invariant to a gain per sensor.
        quantities = ["redundancy", "information"]
        return self.measure(self.variant, layer, patches, quantities, self.seed_of(realization))

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        rows = pd.DataFrame(
            (previous if row.get("same_as_r1") else row) | {"layer": row["layer"]}
            for previous, row in zip([{}, *results], results)
        )
        rows = add_delta_t(rows, ["realization"])
        table = summarise_realizations(rows, ["layer"], QUANTITIES)
        report.table("results", table)
        report.table("realizations", rows[["realization", "layer", *QUANTITIES]], show=False)
        report.figure("information", plot_layers(table, self.noise))
        for name in QUANTITIES:
            report.curve(f"layers/{name}", table[name])
        self.write_notes(rows, report)


def plot_layers(table: pd.DataFrame, noise: float) -> Figure:
    """Plots ``table``, the summary per layer, with the relative ``noise`` in the title."""
    figure, (left, right) = create_subplots(1, 2, size=(5, 3.6))
    names = [f"{layer}\n{LAYER_LABELS.get(layer, '')}" for layer in table["layer"]]
    for axes, column, label, style in (
        (left, "delta_t", "estimated from samples", "o-"),
        (left, "delta_t_jacobian", "from the Jacobian (Eq. 9)", "s--"),
        (right, "information", None, "o-"),
    ):
        error = table[f"{column}_error"].fillna(0)
        axes.errorbar(names, table[column], error, fmt=style, label=label, markerfacecolor="none")
        axes.tick_params("x", labelsize=8)
        axes.grid(visible=True, alpha=0.3)
    left.set(title="Redundancy removed", ylabel="ΔT (bits per patch)")
    left.legend()
    right.set(
        title=f"Information at {noise:.0%} noise", ylabel="I (bits per patch)", ylim=(0, None)
    )
    return figure
