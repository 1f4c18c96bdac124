"""The distance and the pathway beside human thresholds, contrast matches and colour differences."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from ..layers import Pathway
from ..quality import PerceptualDistance, ResponseDistance
from ..quality.psychophysics import MODELFEST_PIXELS_PER_DEGREE, TASKS, read_stimuli
from ..reporting.report import Report, create_subplots
from .runner import Cell, Experiment

MODELS = ("distance", "pathway", "pixels")
COLOUR_TASK = "color_difference"
# The multiples of each measured contrast at which a model is evaluated.
GAINS = (1 / 16, 1 / 4, 1 / 2, 1.0, 2.0, 4.0, 16.0)
# The curves that are drawn: task, title, label of the abscissa.
PANELS = (
    ("contrast_sensitivity", "detection", "cycles per degree"),
    ("contrast_masking", "masking", "contrast of the masker"),
    ("contrast_matching", "contrast constancy", "cycles per degree"),
    ("modelfest", "ModelFest", "stimulus"),
)


@dataclasses.dataclass
class Psychophysics(Experiment):
    """Predicts thresholds, contrast matches and colour differences from each model's distance.

    A model's threshold is the contrast at which its distance reaches a criterion. That is one
    free parameter for each group of measurements: the geometric mean of the model's distance at
    the group's measured contrasts. ``pixels`` is the RMS difference in sRGB, as a baseline.

    Arguments:
        data: One directory with the tables of measurements. Missing tables are reported.
        weights: The weights of :class:`torchvis.quality.PerceptualDistance`.
        assumed_pixels_per_degree: Wrong viewing distances at which ModelFest is also predicted.

    >>> Psychophysics(["measurements"]).weights
    'shipped'
    """

    weights: str = "shipped"
    assumed_pixels_per_degree: list[float] = dataclasses.field(
        default_factory=lambda: [40.0, 60.0, 240.0]
    )

    def files(self) -> list[str]:
        """Returns the measurements and the file of weights."""
        return self.data if self.weights == "shipped" else [*self.data, self.weights]

    def cells(self) -> list[Cell]:
        """Returns one cell for each table and model, and for each assumed viewing distance."""
        tasks = [t for path in self.data[:1] for t in TASKS if Path(path, f"{t}.csv").is_file()]
        if len(self.data) != 1 or not tasks:
            raise ValueError(
                f"got the paths {self.data}, expected one directory with any of "
                + ", ".join(f"{task}.csv" for task in TASKS)
            )
        cells: list[Cell] = [{"task": t, "model": m} for t, m in itertools.product(tasks, MODELS)]
        return cells + [
            {"task": "modelfest", "model": "distance", "assumed": assumed}
            for assumed in self.assumed_pixels_per_degree
            if "modelfest" in tasks
        ]

    @torch.no_grad()
    def compute(self, task: str, model: str, assumed: float | None = None) -> Cell:
        """Returns the description of each stimulus, and the model's distance at each gain."""
        create_model = functools.cache(functools.partial(self._create_model, model))
        rows, distances = [], []
        for stimulus in read_stimuli(self.data[0], task):
            metric = create_model(assumed or stimulus.pixels_per_degree)
            gains = (1.0,) if task == COLOUR_TASK else GAINS
            images, references = zip(*map(stimulus.render_pair, gains))
            distances.append(metric(torch.cat(images), references[0]))
            rows.append(
                {"group": stimulus.group, "curve": stimulus.curve}
                | {n: float(getattr(stimulus, n)) for n in ("abscissa", "contrast", "magnitude")}
            )
        if not rows:
            raise ValueError(f"{task}.csv has no stimulus that an sRGB display can show")
        return {"stimuli": rows, "distances": torch.stack(distances)}

    def report(self, results: list[Cell], report: Report) -> None:
        """Writes the errors in dB, the STRESS of colour differences, and the curves."""
        table = pd.concat(map(_predict_measurements, results), ignore_index=True)
        table["error"] = 20 * np.log10(table["predicted"] / table["measured"])
        is_colour, is_true = table["task"] == COLOUR_TASK, table["assumed"].isna()
        if (contrasts := table[~is_colour & is_true]).size:
            errors = contrasts.pivot_table("error", "task", "model", _compute_rms, sort=False)
            report.table("contrast_error_db", errors.reset_index())
        if (colours := table[is_colour]).size:
            stress = colours.groupby(["group", "model"], sort=False).apply(_compute_stress)
            report.table("colour_stress", stress.unstack().reset_index())
        if not is_true.all():
            rows = table[(table["task"] == "modelfest") & (table["model"] == "distance")]
            assumed = rows["assumed"].fillna(MODELFEST_PIXELS_PER_DEGREE)
            errors = rows["error"].groupby(assumed.rename("pixels_per_degree")).agg(_compute_rms)
            report.table("modelfest_error_db", errors.reset_index())
        report.table("predictions", table, show=False)
        report.figure("psychophysics", _plot_predictions(table[is_true]))
        for task in TASKS.keys() - set(table["task"]):
            report.note(f"{self.data[0]} has no {task}.csv.")

    def _create_model(self, model: str, pixels_per_degree: float) -> Callable[..., Tensor]:
        if model == "distance":
            return PerceptualDistance("none", pixels_per_degree, self.weights)
        is_pathway = model == "pathway"
        transform = Pathway(pixels_per_degree=pixels_per_degree) if is_pathway else nn.Identity()
        return ResponseDistance(transform, "none")


def _predict_measurements(result: Cell) -> pd.DataFrame:
    """Returns the stimuli of one cell, with the measured and the predicted value of each."""
    table = pd.DataFrame(result["stimuli"]).assign(
        task=result["task"], model=result["model"], assumed=result.get("assumed", np.nan)
    )
    table["measured"] = table["contrast"] * table["magnitude"]
    levels = result["distances"].double().clamp(min=1e-12).log().cummax(1).values.numpy()
    is_colour = result["task"] == COLOUR_TASK
    at_measured = pd.Series(levels[:, 0 if is_colour else GAINS.index(1)])
    offsets = at_measured - np.log(table["magnitude"])
    criteria = offsets.groupby(table["group"]).transform("mean")
    if is_colour:
        return table.assign(predicted=np.exp(at_measured - criteria))
    log_gains = [
        np.interp(criterion, row, np.log(GAINS)) for criterion, row in zip(criteria, levels)
    ]
    return table.assign(predicted=table["measured"] * np.exp(log_gains))


def _compute_rms(values: pd.Series) -> float:
    return float((values**2).mean() ** 0.5)


def _compute_stress(rows: pd.DataFrame) -> float:
    """Returns the percentage residual of the best proportional fit (STRESS); 0 is perfect."""
    predicted, measured = rows["predicted"], rows["measured"]
    cosine_squared = (predicted @ measured) ** 2 / (predicted @ predicted) / (measured @ measured)
    return 100 * max(1 - cosine_squared, 0) ** 0.5


def _plot_predictions(table: pd.DataFrame) -> Figure:
    """Draws a row of panels per model, with people as markers and the model as lines."""
    figure, axes = create_subplots(2, len(PANELS) + 1, (3.3, 3), sharex="col", sharey="col")
    for model, (*panels, colour_panel) in zip(MODELS, axes):
        rows = table[table["model"] == model]
        for panel, (task, title, label) in zip(panels, PANELS):
            selected = rows[rows["task"] == task]
            if task == "contrast_sensitivity" and selected.size:  # The groups would overlap.
                selected = selected[selected["group"] == selected["group"].iloc[0]]
            for name, curve in selected.groupby("curve"):
                points = curve[["abscissa", "measured", "predicted"]].apply(np.log)
                points = points.groupby("abscissa", as_index=False).mean().apply(np.exp)
                (line,) = panel.plot(points["abscissa"], points["predicted"], label=name)
                panel.plot(points["abscissa"], points["measured"], ".", color=line.get_color())
            panel.set(title=f"{model}: {title}", xlabel=label, yscale="log")
            panel.set_xscale("linear" if task == "modelfest" else "log")
            panel.tick_params(axis="x", which="minor", labelbottom=False)
            if 1 < selected["curve"].nunique() <= 3:
                for text in panel.legend(fontsize=7).get_texts():
                    text.set_parse_math(False)
        panels[0].set_ylabel("contrast (dots: people, lines: model)")
        colours = rows[rows["task"] == COLOUR_TASK]
        colour_panel.loglog(colours["measured"], colours["predicted"], ".", markersize=2)
        colour_panel.set(title=f"{model}: colours", xlabel="visual difference", ylabel="predicted")
    return figure
