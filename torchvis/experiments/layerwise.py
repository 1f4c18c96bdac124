"""Redundancy and information at one layer of a model of spatial and colour vision."""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from ..data.patches import Patches, draw_patches
from ..info import Estimate, redundancy_reduction, total_correlation
from ..info.estimate import estimate_mean
from ..layers import Chain, Pathway
from ..layers.base import Identity
from ..layers.colour.spaces import D65
from ..layers.jacobian import forward_and_log_det
from ..layers.pathway import Variant
from ..reporting.report import Report
from .estimation import USER_MODEL, Estimation, convert_to_cell, report_warnings
from .runner import Cell

# Each name's variant of Pathway, and whether it has chromatic adaptation.
VARIANTS: dict[str, tuple[Variant, bool]] = {
    "baseline": ("baseline", True),
    "flexible": ("flexible", True),
    "rigid": ("rigid", True),
    "baseline, unadapted": ("baseline", False),
    "flexible, unadapted": ("flexible", False),
    "rigid, unadapted": ("rigid", False),
    "linear": ("linear", False),
}
INPUT_LAYER = "r1"
# The limit on patches times dimensions: 16 GB of float32.
MAX_VALUE_COUNT = 2**32
MAX_PATCH_SIZE = 32
# An estimate needs this many samples per dimension, plus a constant.
MIN_SAMPLES_PER_DIMENSION, MIN_EXTRA_SAMPLES = 10, 20


@dataclass
class Layerwise(Estimation):
    """An experiment that measures patches of cone responses at each layer of a model.

    Your own model is `build(whites)`: from the (N, 3) white of each patch to an nn.Sequential on
    (N, 3, size, size) cone responses, which is measured after each of its modules.

    Arguments:
        samples: The number of patches per realization.
        size: The side length of a patch in pixels, which is also the block size of the DCT.
        pixels_per_degree: The resolution of the scenes, for the contrast sensitivity function.

    >>> from torchvis.experiments.measure import Measure
    >>> Measure().layers("baseline")
    ['r1', 'x1', 'r2', 'x2', 'r3', 'x3']
    """

    samples: int = 10_000
    size: int = 3
    pixels_per_degree: float = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        dimension_count = max(3 * self.size**2, 1)
        min_samples = MIN_SAMPLES_PER_DIMENSION * dimension_count + MIN_EXTRA_SAMPLES
        max_samples = MAX_VALUE_COUNT // dimension_count
        if not (1 <= self.size <= MAX_PATCH_SIZE and min_samples <= self.samples <= max_samples):
            raise ValueError(
                f"got {self.samples} patches of size {self.size}, expected a size from 1 to "
                f"{MAX_PATCH_SIZE} and {min_samples} to {max_samples} samples"
            )

    @property
    def variant(self) -> str:
        """The variant that a single-model experiment measures: the user's, or the baseline."""
        return USER_MODEL if self.model else "baseline"

    def patches_of(self, realization: int) -> Patches:
        """Returns the patches of the realization with index ``realization``."""
        return self._draw_cached_patches(self.seed_of(realization))

    @cached_property
    def _draw_cached_patches(self) -> Callable[[int], Patches]:
        # Cells are ordered by realization, so one cache entry suffices.
        return lru_cache(1)(lambda seed: draw_patches(self.scenes, self.samples, self.size, seed))

    def pathway(self, variant: str, whites: Tensor) -> Chain:
        """Builds a model, whose first layer is the input ``r1``.

        Arguments:
            variant: A key of ``VARIANTS``, or ``"yours"`` for the user's model.
            whites: The adapting white of each patch, ``(N, 3)``.
        """
        if variant == USER_MODEL:
            user_layers = self.build_user_model(whites)._modules
            return Chain(OrderedDict({INPUT_LAYER: Identity(), **user_layers}))
        kind, adaptation = VARIANTS[variant]
        return Pathway(self.size, self.pixels_per_degree, kind, False, adaptation, whites, "lms")

    def layers(self, variant: str) -> list[str]:
        """Returns the names of the layers of ``variant``, in order."""
        return list(self.pathway(variant, torch.ones(1, 3))._modules)

    @torch.no_grad()
    def measure(
        self, variant: str, layer: str, patches: Patches, quantities: Collection[str], seed: int
    ) -> Cell:
        """Estimates quantities at one layer, in bits per patch.

        Arguments:
            variant: As in :meth:`pathway`.
            layer: One of :meth:`layers`.
            patches: The input, as from :meth:`patches_of`.
            quantities: Any of ``"information"``, ``"log_det"`` (its mean) and ``"redundancy"``. The
                last gives the keys ``total_correlation`` and ``delta_t_jacobian`` (Eq. 9).
            seed: The seed of the estimators.
        """
        x, whites, grey = patches
        chain = self.pathway(variant, D65[None] if grey else whites)
        chain = chain[: list(chain._modules).index(layer) + 1]
        model = partial(_compute_achromatic_response, chain) if grey else chain
        x = (x[:, :1] if grey else x).double()
        response = model(x).flatten(1)
        is_square, undefined = response.numel() == x.numel(), Estimate(math.nan)
        estimates: dict[str, Estimate] = {}
        if "information" in quantities:
            estimates["information"] = self.estimate_information(
                x.flatten(1), response, self.noise, seed
            )
        if "redundancy" in quantities:
            estimates["total_correlation"] = total_correlation(response, self.method, seed)
            estimates["delta_t_jacobian"] = (
                redundancy_reduction(model, x) if is_square else undefined
            )
        if "log_det" in quantities:
            estimates["log_det"] = (
                estimate_mean(forward_and_log_det(model, x)[1]) if is_square else undefined
            )
        return convert_to_cell(estimates) | {"sensors": response.shape[1], "grey": grey}

    def write_notes(self, rows: pd.DataFrame, report: Report, jacobian: bool = True) -> None:
        """Notes the scope of the estimates, and the estimators' warnings.

        Arguments:
            rows: One result of :meth:`measure` per row, with a column ``layer``.
            report: Receives the notes.
            jacobian: Whether the report contains values of Eq. 9.
        """
        report.note(
            f"Values are for {self.size} x {self.size} patches, with {self.noise * 100:g}% noise "
            f"for the information. Errors are over draws from the same images "
            f"({self.realizations} here), and do not cover bias."
        )
        if rows.grey.any():
            report.note(
                "The images are grey, so the cones are proportional and their total correlation "
                "is inf. The values are for the achromatic sensors alone."
            )
        self.report_illumination(report, jacobian and not rows.grey.any())
        report_warnings(rows, "layer", report)


def _compute_achromatic_response(model: Chain, long_cones: Tensor) -> Tensor:
    """Returns the achromatic third of the response to grey patches, given their L cones."""
    cones = long_cones * (D65 / D65[0]).to(long_cones)[:, None, None]
    return model(cones).flatten(1).chunk(3, 1)[0]


def add_delta_t(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Adds ``delta_t`` to ``rows``: the fall in total correlation from the first row of its group.

    >>> rows = pd.DataFrame({"realization": 0, "total_correlation": [5, 2]})
    >>> add_delta_t(rows, by=["realization"]).delta_t.tolist()
    [0, 3]
    """
    start = rows.groupby(by).total_correlation.transform("first")
    return rows.assign(delta_t=start - rows.total_correlation)


def plot_along_layers(panel: Axes, table: pd.DataFrame, value: str, **style: Any) -> None:
    """Plots the column ``value`` of ``table`` against the layer, with error bars."""
    panel.errorbar(
        table.layer,
        table[value],
        table[f"{value}_error"],
        marker="o",
        markersize=3,
        capsize=2,
        **style,
    )
    panel.set_xlabel("layer")
