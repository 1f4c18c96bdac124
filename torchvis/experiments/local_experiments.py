"""Malo 2020, local experiments 1 to 4: the same measures, within bins of luminance and contrast."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import override

import pandas as pd
from torch import Tensor

from ..data.patches import Patches
from ..reporting.report import Report
from .estimation import sample_subset, summarise_realizations
from .layerwise import add_delta_t
from .patch_density import Binned
from .runner import Cell

# Below this mean of Eq. 9, in bits, a relative difference from it is not meaningful.
MIN_REFERENCE_BITS = 1
QUANTITIES = ["total_correlation", "delta_t", "delta_t_jacobian", "log_det", "information"]


@dataclass
class Local(Binned):
    """The baseline model, or your own, on the patches of each bin (section 4.3, Figs. 6 to 9).

    The noise is relative to each sensor's standard deviation within the bin.

    Arguments:
        most: The maximum number of patches per realization, which otherwise uses 80% of the bin.
        fewest: The minimum number of patches in a measured bin.

    >>> Local(samples=1000, bins=[1, 1, 1], realizations=1).cells()
    [{'bin': 0, 'realization': 0}]
    """

    bins: list[int] = field(default_factory=lambda: [3, 3, 2])
    most: int = 2000
    fewest: int = 500

    @cached_property
    def _bin_assignment(self) -> tuple[Tensor, Tensor]:
        return self.assign_bins()

    @override
    def cells(self) -> list[Cell]:
        counts = self.compute_histogram(*self._bin_assignment)["counts"]
        if max(counts) < self.fewest:
            raise ValueError(
                f"the largest bin has {max(counts)} patches, expected {self.fewest}; increase "
                "--samples or use fewer --bins"
            )
        return [
            {"bin": index, "realization": realization}
            for realization in range(self.realizations)
            for index, count in enumerate(counts)
            if count >= self.fewest
        ]

    @override
    def compute(self, bin: int, realization: int) -> Cell:
        (cones, whites, grey), seed = self.patches_of(0), self.seed_of(realization)
        members = (self._bin_assignment[0] == bin).nonzero()[:, 0]
        rows = members[sample_subset(len(members), seed)[: self.most]]
        patches = Patches(cones[rows], whites[rows], grey)
        quantities = ["redundancy", "log_det", "information"]
        return {
            "layers": [
                {"layer": layer, **self.measure(self.variant, layer, patches, quantities, seed)}
                for layer in self.layers(self.variant)
            ]
        }

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        cells = [result | layer for result in results for layer in result["layers"]]
        rows = add_delta_t(pd.DataFrame(cells), ["bin", "realization"])
        histogram = self.compute_histogram(*self._bin_assignment)
        bins = self.build_bin_table(histogram)
        measured = summarise_realizations(rows, ["bin", "layer", "sensors"], QUANTITIES)
        report.table("local", bins.merge(measured, left_index=True, right_on="bin"), show=False)
        layers = {
            str(name): table.set_index("bin").reindex(bins.index)
            for name, table in measured.groupby("layer", sort=False)
        }
        *_, last = layers.values()
        per_sensor = {f"{n}: bits per sensor": t.information / t.sensors for n, t in layers.items()}
        local1 = {
            "ΔT, estimated": last.delta_t,
            "ΔT, Eq. 9": last.delta_t_jacobian,
            "their difference": last.delta_t - last.delta_t_jacobian,
            "E log₂ |Jacobian|": last.log_det,
        }
        local2 = {f"{name}: ΔT": table.delta_t for name, table in list(layers.items())[1:]}
        local4 = dict([list(per_sensor.items())[-1], ("share", bins.share)])
        for name, maps, share_scale in (
            ("local1", local1, False),
            ("local2", local2, True),
            ("local3", per_sensor, True),
            ("local4", local4, False),
        ):
            report.figure(name, self.plot_heat_maps(histogram["widths"], maps, share_scale))
        summary = pd.DataFrame(
            {"layer": n, **_summarise_bins(t, bins.share)} for n, t in layers.items()
        )
        report.table("local_summary", summary)
        for name in summary.columns[1:]:
            report.curve(f"local/{name}", summary[name])
        report.note(
            f"{last.information.count()} of {len(bins)} bins were measured. follows_density is the "
            "Spearman correlation over them of information with the number of patches; "
            "eq9_difference is the mean absolute difference of the two ΔT, relative to Eq. 9's."
        )
        self.write_notes(rows, report)


def _summarise_bins(layer: pd.DataFrame, patch_fraction: pd.Series) -> dict[str, float]:
    difference = (layer.delta_t - layer.delta_t_jacobian).abs()
    reference = layer.delta_t_jacobian.abs().mean()
    relative_difference = (
        difference.mean() / reference if reference > MIN_REFERENCE_BITS else math.nan
    )
    return {
        "delta_t": layer.delta_t.mean(),
        "eq9_difference": relative_difference,
        "bits_per_sensor": (layer.information / layer.sensors).mean(),
        "follows_density": layer.information.corr(patch_fraction, method="spearman"),
    }
