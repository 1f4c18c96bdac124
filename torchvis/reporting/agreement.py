"""The tables and plots of metrics' agreement with human scores."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import stats

from ..quality.choices import ChoiceAgreement
from ..quality.correlation import Correlation
from .report import Report, create_subplots

MAX_LEGEND_ENTRIES = 30
CHOICE_BIN_COUNT = 10


def write_report(results: Mapping[str, Correlation], report: Report) -> None:
    """Writes each metric's correlations, the tests between metrics, all values and a plot."""
    pairs = pd.DataFrame(next(iter(results.values())).database.pairs)
    _write_tables(results, pairs, ("correlations", "spearman_differences"), report)
    report.figure("scatter", plot_scatter(results))


def write_choice_report(results: Mapping[str, ChoiceAgreement], report: Report) -> None:
    """As :func:`write_report`, for two-alternative judgements."""
    pairs = pd.DataFrame(next(iter(results.values())).choices.pairs)[["reference", "distorted"]]
    _write_tables(results, pairs, ("agreements", "agreement_differences"), report)
    report.figure("agreement", plot_choices(results))


def plot_choices(results: Mapping[str, ChoiceAgreement]) -> Figure:
    """Plots the agreement against how decisive each metric is, in bins with equal trial counts."""
    figure, panel = create_subplots(size=(5.5, 4.2))
    for name, result in results.items():
        first, second = stats.rankdata(result.values)[result.choices.indices.T]
        scores = result.trial_scores[np.argsort(np.abs(first - second), kind="stable")]
        bins = np.array_split(scores, min(CHOICE_BIN_COUNT, len(scores)))
        percentiles = 100 * (np.arange(len(bins)) + 0.5) / len(bins)
        label = f"{name}: {result.agreement:.3f}"
        panel.plot(percentiles, [part.mean() for part in bins], marker="o", label=label)
    panel.axhline(0.5, color="grey", linestyle=":")
    panel.set(xlabel="percentile of the rank difference within a trial", ylabel="agreement")
    for text in panel.legend().get_texts():
        text.set_parse_math(False)
    return figure


def plot_scatter(results: Mapping[str, Correlation]) -> Figure:
    """Plots scores against each metric's values, by kind of distortion, with the logistic fit."""
    figure, axes = create_subplots(1, len(results), (4.6, 4.2), sharey=True, squeeze=False)
    for panel, (name, result) in zip(axes[0], results.items()):
        kinds = np.unique(result.kinds)
        colours = colormaps["tab10" if len(kinds) <= 10 else "tab20"]
        handles = [
            panel.scatter(
                result.values[result.kinds == kind],
                result.scores[result.kinds == kind],
                s=7,
                color=colours(index % colours.N),
                marker="o^s"[index // colours.N % 3],
                linewidths=0,
            )
            for index, kind in enumerate(kinds)
        ]
        order = np.argsort(result.values)
        panel.plot(result.values[order], result.fitted[order], "k", linewidth=1)
        panel.set_xlabel(name, parse_math=False)
        panel.set_title(f"Spearman {result.spearman:.3f}, Pearson {result.pearson:.3f}", size=10)
    axes[0, 0].set_ylabel("human score")
    if 1 < len(kinds) <= MAX_LEGEND_ENTRIES:
        figure.set_figwidth(figure.get_figwidth() + 1.5)
        legend = figure.legend(
            handles, kinds.tolist(), loc="outside right upper", fontsize=7, markerscale=2
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _write_tables(
    results: Mapping[str, Any], pairs: pd.DataFrame, table_names: tuple[str, str], report: Report
) -> None:
    """Writes what the results for scores and for choices have in common."""
    table = pd.concat({name: result.table() for name, result in results.items()}, names=["metric"])
    report.table(table_names[0], table.reset_index("metric"))
    differences = [
        {"metric": name, "against": other, **results[name].versus(results[other])._asdict()}
        for name, other in itertools.combinations(results, 2)
    ]
    if differences:
        report.table(table_names[1], pd.DataFrame(differences))
    values = {name: result.values for name, result in results.items()}
    pairs = pairs.astype({"reference": str, "distorted": str})
    report.table("values", pairs.assign(**values), show=False)
    for name, result in results.items():
        report.note(f"{name}: {' '.join(result.notes)}")
