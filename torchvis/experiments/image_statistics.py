"""The statistics of natural images in Simoncelli's slides."""

import math
from dataclasses import dataclass, field
from typing import override

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from .. import natural
from ..data.images import find_images
from ..data.patches import cut_patches
from ..natural.statistics.entropy import Cost
from ..reporting.report import Report, create_subplots
from .runner import Cell, Experiment
from .signals import (
    NOISE,
    PLOTTED_SOURCE_COUNT,
    draw_tiles,
    format_label,
    load_source,
    plot_image_grid,
    read_central_luma,
    sample_white_noise,
)

COSTS: dict[str, Cost] = {"r^2": torch.square, "r": torch.abs, "sqrt r": lambda r: r.abs().sqrt()}
# Pixels cropped from each border of a subband, where the FFT wraps around.
MARGIN = 16
# The bin edges of a subband's histogram, in standard deviations.
BIN_EDGES = torch.linspace(-8, 8, 66)


@dataclass
class ImageStatistics(Experiment):
    """Spectra, subband marginals, sparseness and linear components, with white noise as a control.

    Arguments:
        bandwidths: The bandwidths of the filters whose kurtosis is measured, in octaves.
        patches: The number of patches for PCA and ICA.
        patch_size: The side length of a patch, in pixels.
        components: The number of principal and of independent components.
        samples: The number of responses per image for the entropy estimate.

    >>> ImageStatistics().cells()[-2:]  # The last cell computes the components.
    [{'source': 'white noise'}, {'source': None}]
    """

    bandwidths: list[float] = field(default_factory=lambda: [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4])
    patches: int = 40_000
    patch_size: int = 12
    components: int = 100
    samples: int = 10_000

    @override
    def cells(self) -> list[Cell]:
        return [{"source": source} for source in (*map(str, find_images(self.data)), NOISE, None)]

    @override
    def compute(self, source: str | None) -> Cell:
        if source is None:
            return self._compute_components()
        image = load_source(source, self.seed)
        spectrum = natural.power_spectrum(image)
        (bands,) = natural.SteerablePyramid(2, downsample=False).bands(image[0], [1])
        bands = bands[:, MARGIN:-MARGIN, MARGIN:-MARGIN].flatten(1)
        bands = bands / bands.std(1, keepdim=True)
        fits = [natural.fit_generalized_gaussian(band) for band in bands]
        order = torch.randperm(bands.shape[1], generator=torch.Generator().manual_seed(self.seed))
        rates = bands[0, order[: self.samples]].abs()
        kurtoses = natural.kurtosis_by_bandwidth(image, self.bandwidths)[0]
        summary = {
            "spectral exponent": float(spectrum.exponent),
            "subband exponent": sum(fit.exponent for fit in fits) / len(fits),
            "kurtosis": float(natural.kurtosis(bands).mean()),
            "sparsest at (octaves)": float(self.bandwidths[int(kurtoses.argmax())]),
            **{f"bits short, {k}": natural.entropy_shortfall(rates, f) for k, f in COSTS.items()},
        }
        counts = bands[0].histc(len(BIN_EDGES) - 1, float(BIN_EDGES[0]), float(BIN_EDGES[-1]))
        return {
            "summary": summary,
            "spectrum": [spectrum.frequencies, spectrum.power[0]],
            "density": counts / bands.shape[1] / BIN_EDGES.diff(),
            "fit": list(fits[0]),
            "kurtoses": kurtoses,
            "mean rate": float(rates.mean()),
        }

    def _compute_components(self) -> Cell:
        files, generator = find_images(self.data), torch.Generator().manual_seed(self.seed)
        patches_per_image = math.ceil(self.patches / len(files))
        image_patches = [
            cut_patches(read_central_luma(path), patches_per_image, self.patch_size, generator)
            for path in files
        ]
        patches = torch.cat(image_patches)[:, 0]
        codes = {
            "PCA": natural.principal_components(patches, self.components),
            "whitening": natural.whitening_components(patches),
            "ICA": natural.independent_components(patches, self.components, seed=self.seed),
        }
        kurtoses = {k: natural.kurtosis(c.responses(patches).T).median() for k, c in codes.items()}
        tiles = {f"{name} filters": code.filters for name, code in codes.items()}
        return {"tiles": tiles | {"ICA bases": codes["ICA"].bases}, "kurtoses": kurtoses}

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        *image_results, noise, components = results
        table = pd.DataFrame([{"picture": r["source"], **r["summary"]} for r in image_results])
        report.table("pictures", table, show=False)
        summary = (
            table.iloc[:, 1:].quantile([0.5, 0.1, 0.9]).T.set_axis(["median", "10%", "90%"], axis=1)
        )
        summary[NOISE] = pd.Series(noise["summary"])
        report.table("statistics", summary.reset_index(names="statistic"))
        rows = [(name, float(value)) for name, value in components["kurtoses"].items()]
        report.table("components", pd.DataFrame(rows, columns=["code", "median kurtosis"]))
        report.note(
            "Bits short: how far a rectified subband's entropy lies below the maximum at its mean "
            "r^2, r or sqrt r."
        )
        report.figure(
            "statistics", self._plot_statistics([*image_results[:PLOTTED_SOURCE_COUNT], noise])
        )
        report.figure("components", _plot_components(components["tiles"]))
        report.figure(
            "whitening", _plot_whitening(read_central_luma(image_results[0]["source"]), self.seed)
        )

    def _plot_statistics(self, results: list[Cell]) -> Figure:
        figure, ((spectra, marginals), (sparseness, maxima)) = create_subplots(2, 2, (4.6, 3.2))
        centres = (BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2
        positive_start = len(centres) // 2 + 1
        for index, result in enumerate(results):
            colour, fit = f"C{index}", natural.GeneralizedGaussian(*result["fit"])
            name, exponent = format_label(result["source"]), result["summary"]["spectral exponent"]
            spectra.loglog(*result["spectrum"], colour, label=f"{name}: p = {exponent:.2f}")
            density = result["density"].where(result["density"] > 0, torch.nan)
            marginals.semilogy(centres, density, f"{colour}.", ms=3)
            marginals.plot(
                centres, fit.log_prob(centres).exp(), colour, lw=1, label=f"p = {fit.exponent:.2f}"
            )
            sparseness.loglog(self.bandwidths, result["kurtoses"], f"{colour}o-")
            mean = result["mean rate"]
            maxima.semilogy(
                centres[positive_start:] / mean,
                2 * mean * density[positive_start:],
                f"{colour}.",
                ms=3,
            )
        grid = torch.linspace(0, 200, 20_001)
        # These mean costs give each density a mean response of 1.
        for (name, cost), mean, style in zip(
            COSTS.items(), (torch.pi / 2, 1, (2 / 3) ** 0.5), ("k:", "k-", "k--"), strict=True
        ):
            maxima.plot(
                grid,
                natural.maximum_entropy(cost, mean, grid).density,
                style,
                lw=1,
                label=f"fixed mean {name}",
            )
        spectra.set(xlabel="cycles per pixel", ylabel="power", title="Spectra")
        marginals.set(
            xlabel="coefficient (standard deviations)",
            ylim=(1e-5, 10),
            title="Generalized Gaussian fits",
        )
        sparseness.set(xlabel="bandwidth (octaves)", ylabel="kurtosis", title="Sparseness")
        sparseness.set_xticks(self.bandwidths, [f"{b:g}" for b in self.bandwidths])
        sparseness.set_xticks([], minor=True)
        maxima.set(
            xlabel="rectified response (means)",
            xlim=(0, 12),
            ylim=(1e-4, 5),
            title="Maximum entropy",
        )
        for axes in (spectra, marginals, maxima):
            axes.legend(fontsize=8)
        return figure


def _scale_for_display(x: Tensor) -> Tensor:
    """Maps three standard deviations around the mean of ``x`` to [0, 1]."""
    return 0.5 + (x - x.mean()) / (6 * x.std())


def _plot_components(tiles: dict[str, Tensor]) -> Figure:
    figure, panels = create_subplots(1, len(tiles), (3, 3.2))
    for axes, (name, filters) in zip(panels, tiles.items(), strict=True):
        draw_tiles(axes, 0.5 + filters / filters.abs().amax((1, 2), keepdim=True) / 2, name)
    return figure


def _plot_whitening(image: Tensor, seed: int) -> Figure:
    """Plots an image, noise with its power spectrum, and the image with a flat spectrum."""
    spectrum, shape = torch.fft.rfft2(image), image.shape[1:]
    radius = torch.hypot(torch.fft.fftfreq(shape[0])[:, None], torch.fft.rfftfreq(shape[1]))
    slope = radius.clamp(min=1 / max(shape)) ** (natural.power_spectrum(image).exponent / 2)
    noise = torch.fft.irfft2(torch.fft.rfft2(sample_white_noise(seed, 1, *shape)) / slope, shape)
    whitened = torch.fft.irfft2(spectrum * slope, shape)
    row = image, _scale_for_display(noise), _scale_for_display(whitened)
    return plot_image_grid([row], ["image", "noise with its spectrum", "image, whitened"])
