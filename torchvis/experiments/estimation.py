"""Settings and summaries shared by the experiments of Malo 2020 and Malo 2022."""

import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, override

import pandas as pd
import torch
from torch import Tensor, nn

from ..info import Estimate, mutual_information, transmitted_information
from ..info.channel import draw_sensor_noise, scale_to_noise_units
from ..reporting.report import Report
from .runner import Cell
from .scenes import SceneExperiment

# The name of the user's model, in cell arguments and tables.
USER_MODEL = "yours"
# Realization r of seed s has the seed SEED_STRIDE * s + r.
SEED_STRIDE = 1000
# The papers' realizations on a fixed sample each use this fraction of it.
SUBSET_FRACTION = 0.8


@dataclass
class Estimation(SceneExperiment):
    """An experiment that estimates information in scenes under two illuminants.

    Arguments:
        method: The estimator: flow is the library's default, and rbig that of the papers.
        noise: The standard deviation of each sensor's noise, relative to that of its response.
        realizations: The number of estimates of each quantity, which give its standard error.
        model: A Python file whose function `build` returns your own model.
    """

    illuminants: list[str] = field(default_factory=lambda: ["D65", "A"])
    method: Literal["flow", "rbig", "knn", "gaussian"] = "flow"
    noise: float = 0.05
    realizations: int = 2
    model: str | None = None

    def __post_init__(self) -> None:
        if self.realizations < 1 or self.noise <= 0:
            raise ValueError(
                f"got realizations {self.realizations} and noise {self.noise}, "
                "expected both above 0"
            )

    def seed_of(self, realization: int) -> int:
        """Returns the seed of the realization with index ``realization``."""
        return SEED_STRIDE * self.seed + realization

    @override
    def files(self) -> list[str]:
        return [*super().files(), *([self.model] if self.model else [])]

    @cached_property
    def _user_build_function(self) -> Callable[[Tensor], nn.Module]:
        if not callable(build := runpy.run_path(str(self.model)).get("build")):
            raise ValueError(f"{self.model} has no function `build`, which returns your model")
        return build

    def build_user_model(self, argument: Tensor) -> nn.Sequential:
        """Calls the user's ``build(argument)``; returns its model in float64 and eval mode."""
        model = self._user_build_function(argument.float())
        if not isinstance(model, nn.Module):
            raise TypeError(f"`build` returned {type(model).__name__}, expected an nn.Module")
        stages = model if isinstance(model, nn.Sequential) else nn.Sequential(model)
        return stages.double().eval()

    def estimate_information(
        self, inputs: Tensor, response: Tensor, noise: float, seed: int
    ) -> Estimate:
        """Estimates the information that a noisy response carries about the inputs, in bits.

        The method ``rbig`` uses Eq. 7 of Malo 2020, and the others h(response) - h(noise).

        Arguments:
            inputs: ``(N, d)``.
            response: The noiseless response, ``(N, k)``.
            noise: The standard deviation of the noise, relative to that of the response.
            seed: The seed of the noise and of the estimator.
        """
        if self.method != "rbig":
            return transmitted_information(response, noise, method=self.method, seed=seed)
        scaled = scale_to_noise_units(response.double(), noise, relative=True)
        return mutual_information(inputs, scaled + draw_sensor_noise(scaled, seed), "rbig", seed)


def sample_subset(row_count: int, seed: int) -> Tensor:
    """Returns the shuffled indices of one realization's subset of ``row_count`` rows.

    >>> len(sample_subset(10, seed=0).unique())
    8
    """
    order = torch.randperm(row_count, generator=torch.Generator().manual_seed(seed))
    return order[: round(SUBSET_FRACTION * row_count)]


def convert_to_cell(estimates: dict[str, Estimate]) -> Cell:
    """Returns the value of each of ``estimates`` by name, and all their warnings in one list."""
    warnings = [text for estimate in estimates.values() for text in estimate.warnings]
    return {name: estimate.value for name, estimate in estimates.items()} | {"warnings": warnings}


def report_warnings(rows: pd.DataFrame, location_column: str, report: Report) -> None:
    """Notes each distinct warning in ``rows`` once, with its values of ``location_column``."""
    rows = rows.explode("warnings", ignore_index=True).dropna(subset="warnings")
    # Warnings that differ only in their sample count are merged.
    messages = rows.warnings.astype(str).str.replace(r" \(\d+\)", "", regex=True)
    for warning, locations in rows.groupby(messages)[location_column]:
        report.note(f"At {', '.join(locations.unique())}, {warning}.")


def summarise_realizations(
    rows: pd.DataFrame, by: Sequence[str], values: Sequence[str]
) -> pd.DataFrame:
    """Returns the mean of each column in ``values`` per group ``by``, and its standard error.

    >>> rows = pd.DataFrame({"layer": ["r1", "r1"], "bits": [1.0, 3.0]})
    >>> summarise_realizations(rows, ["layer"], ["bits"]).to_dict("records")
    [{'layer': 'r1', 'bits': 2.0, 'bits_error': 1.0}]
    """
    table = rows.groupby(list(by), sort=False)[list(values)].agg(["mean", "sem"])
    table.columns = pd.Index(
        [name if statistic == "mean" else f"{name}_error" for name, statistic in table.columns]
    )
    return table.reset_index()
