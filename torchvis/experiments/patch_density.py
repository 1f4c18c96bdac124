"""Malo 2020, Fig. 3: the distribution of natural patches over luminance and contrast."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import override

import numpy as np
import pandas as pd
import torch
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from torch import Tensor

from .._utils.tensors import map_chunks
from ..layers import ATD
from ..reporting.report import Report, create_subplots
from .layerwise import Layerwise
from .runner import Cell

FEATURES = ("luminance", "achromatic_contrast", "chromatic_contrast")
# The bins end at this quantile of each feature.
UPPER_QUANTILE = 0.99
# Bounds the memory of intermediate results at the paper's 19 million patches.
PATCHES_PER_CHUNK = 2**18


def compute_patch_features(cones: Tensor) -> Tensor:
    """Returns each patch's luminance, achromatic contrast and chromatic contrast (section 2.3).

    Arguments:
        cones: Cone responses, ``(N, 3, H, W)``.

    Returns:
        ``(N, 3)``. White has a luminance of 1.

    >>> from torchvis.layers import LMS
    >>> compute_patch_features(LMS("xyz")(torch.tensor([[[[0.1, 0.3]]]])))[0, :2]
    tensor([0.2000, 0.5000])
    """
    atd = ATD(adapted=False)(cones).flatten(2)
    mean = atd.mean(2)
    std = (atd - mean[..., None]).square().mean(2).sqrt()
    chromatic = std[:, 1:].mean(1) / mean.norm(dim=1)
    return torch.stack([mean[:, 0], std[:, 0] / mean[:, 0], chromatic], 1)


@dataclass
class Binned(Layerwise):
    """An experiment on equal bins of the three features, from 0 to their 99th percentiles.

    Arguments:
        bins: The number of bins of luminance, achromatic contrast and chromatic contrast.
    """

    samples: int = 1_000_000
    bins: list[int] = field(default_factory=lambda: [16, 16, 4])

    def assign_bins(self) -> tuple[Tensor, Tensor]:
        """Returns each patch's flat bin index (-1 if out of range), and the three bin widths."""
        if len(self.bins) != 3 or min(self.bins) < 1 or self.size < 2:
            raise ValueError(
                f"got bins {self.bins} and a size of {self.size}, expected three counts above 0 "
                "and a size of 2 or more"
            )
        features = map_chunks(
            compute_patch_features, self.patches_of(0).cones, size=PATCHES_PER_CHUNK
        )
        counts = torch.tensor(self.bins)
        widths = torch.from_numpy(np.nanquantile(features, UPPER_QUANTILE, axis=0)) / counts
        if self.patches_of(0).grey:
            features[:, 2] = 0
        indices = (features / widths).floor()
        inside = ((indices >= 0) & (indices < counts)).all(1)
        flat_indices = (indices[:, 0] * counts[1] + indices[:, 1]) * counts[2] + indices[:, 2]
        return flat_indices.where(inside, -1).long(), widths

    def compute_histogram(self, bin_indices: Tensor, widths: Tensor) -> Cell:
        """Returns the ``counts`` and ``widths`` of the bins, from :meth:`assign_bins`."""
        counts = bin_indices[bin_indices >= 0].bincount(minlength=int(np.prod(self.bins)))
        return {"counts": counts.tolist(), "widths": widths.tolist()}

    def build_bin_table(self, histogram: Cell) -> pd.DataFrame:
        """Returns a row per bin of ``histogram``: its centre, patch count and fraction."""
        indices = np.array(list(itertools.product(*map(range, self.bins))))
        table = pd.DataFrame((indices + 0.5) * histogram["widths"], columns=FEATURES)
        return table.assign(patches=histogram["counts"], share=lambda t: t.patches / self.samples)

    def plot_heat_maps(
        self, widths: Sequence[float], rows: Mapping[str, ArrayLike], share_scale: bool = False
    ) -> Figure:
        """Plots a row of heat maps per quantity, with a column per bin of chromatic contrast.

        Arguments:
            widths: The width of a bin along each of the three features.
            rows: The value of each quantity per bin. The one named ``share`` has a log scale.
            share_scale: Whether all rows use one colour scale.
        """
        figure, axes = create_subplots(
            len(rows), self.bins[2], (3.1, 2.3), sharex=True, sharey=True, squeeze=False
        )
        x, y, z = (width * np.arange(count + 1) for width, count in zip(widths, self.bins))
        grids = {name: np.ma.masked_invalid(np.reshape(v, self.bins)) for name, v in rows.items()}
        for row, (name, grid) in zip(axes, grids.items()):
            norm = LogNorm() if name == "share" else Normalize()
            norm.autoscale(
                (np.ma.stack(list(grids.values())) if share_scale else grid).compressed()
            )
            for column, panel in enumerate(row):
                mesh = panel.pcolormesh(x, y, grid[..., column].T, norm=norm)
                axes[0, column].set_title(
                    f"chromatic contrast {z[column]:.3f} to {z[column + 1]:.3f}", size=9
                )
                axes[-1, column].set_xlabel("luminance (white = 1)")
            row[0].set_ylabel("achromatic contrast")
            figure.colorbar(mesh, ax=row, label=name)
        return figure


@dataclass
class PatchDensity(Binned):
    """The fraction of patches in each bin of luminance, achromatic and chromatic contrast.

    >>> len(PatchDensity(samples=300, bins=[2, 2, 1]).compute()["counts"])
    4
    """

    @override
    def cells(self) -> list[Cell]:
        return [{}]

    @override
    def compute(self) -> Cell:
        return self.compute_histogram(*self.assign_bins())

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        table = self.build_bin_table(results[0])
        report.table("density", table, show=False)
        report.figure("density", self.plot_heat_maps(results[0]["widths"], {"share": table.share}))
        for feature in FEATURES:
            report.curve(f"density/{feature}", table.groupby(feature).share.sum())
        largest_bins = table.nlargest(5, "patches")
        report.table("density_fullest_bins", largest_bins)
        self.report_illumination(report, jacobian=False)
