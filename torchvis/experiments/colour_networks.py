"""Malo 2022: the information in the layers of colour appearance networks."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from .. import info, layers
from ..data.patches import draw_patches
from ..layers.colour.spaces import XYZ_TO_LMS
from ..reporting.report import Report, create_subplots
from .estimation import (
    USER_MODEL,
    Estimation,
    convert_to_cell,
    report_warnings,
    sample_subset,
    summarise_realizations,
)
from .runner import Cell

Stages = dict[str, Tensor]
"""Each stage's responses to the test colours, ``(2 illuminants, N, 3)``."""

ADAPTATIONS = ("no adaptation", "von Kries", "Webster-Clifford")
APPEARANCES = ("CIELAB", "LLAB", "CIECAM02")
PHYSIOLOGICAL = ("cones", "opponents", "pleistochrome")
TABLES = {
    "total_correlation": "table1_total_correlation",
    "entropy": "table2_entropy",
    "information": "table3_information",
    "divergence": "table4_divergence",
}
# Table 2 gives the entropy after scaling each axis to this range.
CUBE_SIDE_LENGTH = 10.0
# The relative noise at which the paper measures its upper bound on information.
NEGLIGIBLE_NOISE = 0.0005
# Appearance models expect a white of this luminance Y.
WHITE_LUMINANCE = 100
MAX_SCATTER_POINTS = 1500


@dataclass
class ColourNetworks(Estimation):
    """Tables 1 to 5 and Figs. 2 to 4 of Malo 2022.

    Your own model is `build(colours)`: from one illuminant's training colours, as (N, 3) cone
    responses, to an nn.Sequential that is measured after each of its modules.

    Arguments:
        training_colours: The number of colours to which the statistical stages are fitted.
        test_colours: The number of measured colours; each realization uses 80% of them.
        luminance: The adapting luminance, in cd/m². At 52, CIECAM02's degree of adaptation is 0.9.

    >>> ColourNetworks().scene_illuminants
    ['D65', 'A']
    """

    training_colours: int = 200_000
    test_colours: int = 10_000
    luminance: float = 52.0

    @cached_property
    def scene_illuminants(self) -> list[str | None]:
        """The two illuminants of the scenes, with D65 first."""
        illuminants = list(dict.fromkeys(scene.illuminant for scene in self.scenes))
        if len(illuminants) != 2 or None in illuminants:
            raise ValueError(
                f"got scenes under {[name or 'unknown' for name in illuminants]}, expected "
                "two known illuminants; set --illuminants, or --taken_under for measured arrays"
            )
        return sorted(illuminants, key=lambda illuminant: illuminant != "D65")

    @cached_property
    def colours(self) -> tuple[Tensor, Tensor]:
        """Training and test colours, each ``(2, N, 3)``, sampled independently per illuminant."""
        sizes, samples = [self.training_colours // 2, self.test_colours // 2], []
        for index, illuminant in enumerate(self.scene_illuminants):
            scenes = [scene for scene in self.scenes if scene.illuminant == illuminant]
            patches = draw_patches(scenes, sum(sizes), 1, 2 * self.seed + index)
            if patches.grey:
                raise ValueError("got only grey images, expected colour images")
            samples.append(patches.cones.flatten(1).double())
        training, test = torch.stack(samples).split(sizes, 1)
        return training, test

    @cached_property
    def responses(self) -> dict[str, Stages]:
        """The responses of each network to the test colours."""
        with torch.no_grad():
            networks = {name: self._run_physiological_network(name) for name in ADAPTATIONS}
            networks |= {name: self._run_appearance_model(name) for name in APPEARANCES}
            return networks | ({USER_MODEL: self._run_user_model()} if self.model else {})

    def _run_physiological_network(self, adaptation: str) -> Stages:
        training, test = self.colours
        # Both adaptations map to the first illuminant's colours divided by their mean.
        rescale = layers.VonKries(training[0].mean(0))
        adapt = {
            "no adaptation": lambda _: layers.LMS("lms"),
            "von Kries": lambda colours: layers.VonKries(colours.mean(0)),
            "Webster-Clifford": lambda colours: layers.Chain(
                layers.WebsterClifford().fit(colours, training[0]), rescale
            ),
        }[adaptation]
        adapters = [adapt(colours) for colours in training]
        training_cones, cones = (
            torch.cat([f(x) for f, x in zip(adapters, xs)]) for xs in self.colours
        )
        opponents = layers.ATD(adapted=adaptation != "no adaptation")
        pleistochrome = layers.Pleistochrome().fit(opponents(training_cones))
        stages = {
            "cones": cones,
            "opponents": opponents(cones),
            "pleistochrome": pleistochrome(opponents(cones)),
            "SPCA": layers.SPCA(seed=self.seed).fit(training_cones)(cones),
        }
        return {name: response.reshape_as(test) for name, response in stages.items()}

    def _run_appearance_model(self, name: str) -> Stages:
        """Uses the mean colour as the white, and as CIECAM02's background, as in the paper."""
        build = {
            "CIELAB": layers.CIELAB,
            "LLAB": lambda white: layers.LLAB(white, self.luminance),
            "CIECAM02": lambda white: layers.CIECAM02(white, self.luminance, float(white[1])),
        }[name]
        training, test = (colours @ XYZ_TO_LMS.inverse().T for colours in self.colours)
        scales = WHITE_LUMINANCE / training.mean(1, keepdim=True)[..., 1:2]
        return _run_stages([build(white) for white in (scales * training).mean(1)], scales * test)

    def _run_user_model(self) -> Stages:
        training, test = self.colours
        return _run_stages([self.build_user_model(colours) for colours in training], test)

    @override
    def cells(self) -> list[Cell]:
        stages = [(name, stage) for name, stages in self.responses.items() for stage in stages]
        return [
            {"network": network, "stage": stage, "realization": realization}
            for realization in range(self.realizations)
            for network, stage in [*stages, ("input", "cones")]
        ]

    @override
    def compute(self, network: str, stage: str, realization: int) -> Cell:
        seed, test = self.seed_of(realization), self.colours[1]
        rows = sample_subset(test.shape[1], seed)
        inputs = test[:, rows].flatten(0, 1)
        if network == "input":
            upper_bound = self.estimate_information(inputs, inputs, NEGLIGIBLE_NOISE, seed)
            return {"information": float(upper_bound)}
        first, second = self.responses[network][stage][:, rows]
        pooled = torch.cat([first, second])
        inscribed = CUBE_SIDE_LENGTH * pooled / (pooled.amax(0) - pooled.amin(0))
        estimates = {
            "total_correlation": info.total_correlation(pooled, self.method, seed),
            "entropy": info.entropy(inscribed, self.method, seed),
            "information": self.estimate_information(inputs, pooled, self.noise, seed),
            "divergence": info.kl_divergence(first, second, self.method, seed),
        }
        return convert_to_cell(estimates)

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        rows = pd.DataFrame(results)
        bound, rows = rows[rows.network == "input"], rows[rows.network != "input"]
        for quantity, name in TABLES.items():
            report.table(name, summarise_realizations(rows, ["network", "stage"], [quantity]))
        report.table("table5_gains", compute_feature_gains(rows))
        summary = summarise_realizations(rows, ["network", "stage"], list(TABLES))
        for network, table in summary.groupby("network"):
            for quantity in TABLES:
                report.curve(f"{quantity}/{network}", table[quantity])
        for name, networks, stages in (
            ("fig2_physiological", ADAPTATIONS, PHYSIOLOGICAL),
            ("fig3_appearance", APPEARANCES, PHYSIOLOGICAL[:2]),
            ("fig4_spca", ADAPTATIONS, ("SPCA",)),
        ):
            report.figure(name, self._plot_manifolds(networks, stages))
        report.note(
            f"With noise of {NEGLIGIBLE_NOISE:.2%}, the cones transmit "
            f"{bound.information.mean():.1f} bits. The paper takes this value as its upper bound."
        )
        report.note("Errors are over subsets of the same test colours, and do not cover bias.")
        self.report_illumination(report, jacobian=False)
        report_warnings(rows, "stage", report)

    def _plot_manifolds(self, networks: tuple[str, ...], stages: tuple[str, ...]) -> Figure:
        figure, axes = create_subplots(
            len(stages), len(networks), (3.4, 3.1), subplot_kw={"projection": "3d"}, squeeze=False
        )
        for stage, row in zip(stages, axes):
            labels = {"cones": "LMS", "SPCA": "123"}.get(stage, "ATD")
            for network, panel in zip(networks, row):
                responses = self.responses[network][stage][:, :MAX_SCATTER_POINTS]
                for points, colour in zip(responses, ("tab:blue", "tab:red")):
                    panel.plot(*points.T, ".", color=colour, markersize=1.5, alpha=0.5)
                panel.set(title=f"{network}: {stage}", xlabel=labels[0], ylabel=labels[1])
                panel.set_zlabel(labels[2])
                panel.set_box_aspect(None, zoom=0.85)
                panel.locator_params(nbins=4)
                panel.tick_params(labelsize=7, pad=0)
        legend = figure.legend(
            panel.lines,
            map(str, self.scene_illuminants),
            loc="outside lower center",
            ncols=2,
            markerscale=8,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure


def _run_stages(models: list[torch.nn.Sequential], test: Tensor) -> Stages:
    """Applies each illuminant's model to its ``test`` colours, and returns every stage."""
    stages, colours = {}, list(test)
    for name, *modules in zip(models[0]._modules, *models):
        colours = [module(x) for module, x in zip(modules, colours)]
        stages[name] = torch.stack(colours)
    return stages


def compute_feature_gains(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns Table 5: the mean information that each feature adds to the networks that have it.

    Arguments:
        rows: The ``information`` of each network, stage and realization, in bits.
    """
    bits = rows.pivot(index="realization", columns=["stage", "network"], values="information")

    def average_networks(stage: str, networks: tuple[str, ...]) -> pd.Series:
        return bits[stage][list(networks)].mean(axis=1)

    def compute_adaptation_gain(stage: str, networks: tuple[str, ...]) -> pd.Series:
        return average_networks(stage, networks) - bits[stage]["no adaptation"]

    appearance_cones, appearance_opponents = (
        average_networks(stage, APPEARANCES) for stage in PHYSIOLOGICAL[:2]
    )
    cones, opponents, saturated = (average_networks(stage, ADAPTATIONS) for stage in PHYSIOLOGICAL)
    table = {
        ("physiological", "adaptation"): compute_adaptation_gain("cones", ADAPTATIONS[1:]),
        ("physiological", "opponency"): opponents - cones,
        ("physiological", "saturation"): saturated - opponents,
        ("appearance", "adaptation"): compute_adaptation_gain("cones", APPEARANCES),
        ("appearance", "opponency and saturation"): appearance_opponents - appearance_cones,
        ("SPCA", "adaptation"): compute_adaptation_gain("SPCA", ADAPTATIONS[1:]),
        ("SPCA", "opponency and saturation"): average_networks("SPCA", ADAPTATIONS) - cones,
    }
    per_realization = pd.concat(table, names=["family", "feature"]).reset_index(name="gain")
    return summarise_realizations(per_realization, ["family", "feature"], ["gain"])
