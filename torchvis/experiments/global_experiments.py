"""Malo 2020, global experiments 1 and 2: all patches, at every layer of every model variant."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, override

import pandas as pd
import torch

from ..layers.base import Identity
from ..reporting.report import Report, create_subplots
from .estimation import USER_MODEL, summarise_realizations
from .layerwise import INPUT_LAYER, VARIANTS, Layerwise, add_delta_t, plot_along_layers
from .runner import Cell

LayerKey = tuple[str, str]
"""The names of a variant and of one of its layers."""

# The layers to which each part of the information gain is attributed.
STAGE_TYPES = {
    "spatial": ["r3", "x3"],
    "chromatic": ["x1", "r2", "x2"],
    "linear": ["r2", "r3"],
    "nonlinear": ["x1", "x2", "x3"],
}


@dataclass
class Global(Layerwise):
    """Measures one quantity at every layer. A response common to several variants is one cell.

    Arguments:
        variants: The measured variants of the paper's seven, in addition to your own model.
    """

    quantity: ClassVar[str]
    variants: list[str] = field(default_factory=lambda: list(VARIANTS))

    @cached_property
    def canonical_layers(self) -> dict[LayerKey, LayerKey]:
        """Maps each layer of each variant to the first layer with an identical response."""
        if not set(self.variants) <= set(VARIANTS) or not self.variants:
            raise ValueError(f"got variants {self.variants}, expected a subset of {list(VARIANTS)}")
        first_by_parameters: dict[str, LayerKey] = {}
        canonical_layers = {}
        for variant in self.variants:
            parameters = ""
            for name, layer in self.pathway(variant, torch.ones(3)).named_children():
                if not isinstance(layer, Identity):
                    parameters += str([value.tolist() for value in layer.state_dict().values()])
                key = variant, name
                canonical_layers[key] = first_by_parameters.setdefault(parameters, key)
        if self.model:
            for name in self.layers(USER_MODEL):
                canonical_layers[USER_MODEL, name] = USER_MODEL, name
        return canonical_layers

    @override
    def cells(self) -> list[Cell]:
        return [
            {"variant": variant, "layer": layer, "realization": realization}
            for realization in range(self.realizations)
            for variant, layer in dict.fromkeys(self.canonical_layers.values())
        ]

    @override
    def compute(self, variant: str, layer: str, realization: int) -> Cell:
        patches = self.patches_of(realization)
        return self.measure(variant, layer, patches, [self.quantity], self.seed_of(realization))

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        results_by_key = {
            (cell["variant"], cell["layer"], cell["realization"]): cell for cell in results
        }
        rows = [
            results_by_key[*canonical, realization] | {"variant": variant, "layer": layer}
            for (variant, layer), canonical in self.canonical_layers.items()
            for realization in range(self.realizations)
        ]
        self.write_results(pd.DataFrame(rows), report)
        self.write_notes(pd.DataFrame(results), report, jacobian=self.quantity == "redundancy")

    @abstractmethod
    def write_results(self, rows: pd.DataFrame, report: Report) -> None:
        """Writes to ``report`` from ``rows``, one per variant, layer and realization."""


def _get_line_style(variant: str) -> dict[str, str]:
    colours = {
        "baseline": "black",
        "flexible": "tab:red",
        "rigid": "tab:green",
        "linear": "tab:blue",
    }
    line = "--" if "unadapted" in variant else "-"
    return {
        "color": colours.get(variant.split(",")[0], "tab:orange"),
        "linestyle": line,
        "label": variant,
    }


@dataclass
class GlobalRedundancy(Global):
    """Global experiment 1 (Fig. 4): redundancy removed, as estimated and by Eq. 9.

    >>> len(GlobalRedundancy(variants=["baseline"], realizations=1).cells())
    6
    """

    quantity = "redundancy"

    @override
    def write_results(self, rows: pd.DataFrame, report: Report) -> None:
        titles = {"delta_t": "estimated", "delta_t_jacobian": "from the Jacobian (Eq. 9)"}
        rows = add_delta_t(rows, ["variant", "realization"])
        table = summarise_realizations(rows, ["variant", "layer"], ["total_correlation", *titles])
        report.table("global1", table)
        figure, axes = create_subplots(1, 2, (4.4, 3.4), sharey=True)
        for panel, (value, title) in zip(axes, titles.items()):
            for variant, layers in table.groupby("variant", sort=False):
                plot_along_layers(panel, layers, value, **_get_line_style(str(variant)))
                report.curve(f"{value}/{variant}", layers[value])
            panel.set_title(title)
        axes[0].set_ylabel("redundancy removed (bits)")
        axes[0].legend(fontsize=8)
        report.figure("global1", figure)
        inputs = rows[rows.layer == INPUT_LAYER]
        per_sensor = (inputs.total_correlation / inputs.sensors).mean()
        report.note(f"The input's redundancy is {per_sensor:.2f} bits per sensor.")


@dataclass
class GlobalInformation(Global):
    """Global experiment 2 (Fig. 5): the information at each layer, and the stages that add it.

    >>> experiment = GlobalInformation(realizations=1)
    >>> len(experiment.canonical_layers), len(experiment.cells())
    (42, 15)
    """

    quantity = "information"

    @override
    def write_results(self, rows: pd.DataFrame, report: Report) -> None:
        table = summarise_realizations(rows, ["variant", "layer"], ["information"])
        report.table("global2", table)
        report.table("global2_shares", attribute_information_gain(rows))
        figure, (layer_axes, output_axes) = create_subplots(1, 2, (4.4, 3.4))
        for variant, layers in table.groupby("variant", sort=False):
            style, last_layer = _get_line_style(str(variant)), layers.iloc[-1]
            plot_along_layers(layer_axes, layers, "information", **style)
            output_axes.errorbar(
                last_layer.information,
                variant,
                xerr=last_layer.information_error,
                marker="o",
                **style,
            )
            report.curve(f"information/{variant}", layers.information)
        layer_axes.set_ylabel("information (bits)")
        layer_axes.legend(fontsize=8)
        output_axes.set_xlabel("information at the last layer (bits)")
        output_axes.invert_yaxis()
        report.figure("global2", figure)


def attribute_information_gain(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns each variant's ratio of output to input information, and the gain by stage type.

    Arguments:
        rows: The ``information`` of each variant, layer and realization, in order of layers.

    Returns:
        A row per variant, with ``ratio`` and a percentage for each key of ``STAGE_TYPES``.
    """
    models = rows.groupby(["variant", "realization"], sort=False).information
    first, last = models.transform("first"), models.transform("last")
    percent = 100 * models.diff() / (last - first)
    percentages = {
        name: percent.where(rows.layer.isin(layers)) for name, layers in STAGE_TYPES.items()
    }
    ratio = (last / first).where(rows.layer == INPUT_LAYER)
    per_layer = pd.DataFrame({"ratio": ratio, **percentages})
    totals = per_layer.groupby([rows.variant, rows.realization], sort=False).sum(min_count=1)
    return summarise_realizations(totals.reset_index(), ["variant"], ["ratio", *STAGE_TYPES])
