"""How well a metric predicts two-alternative forced choices (2AFC)."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._utils.files import PathLike
from ..data.choices import Choices, read_choices
from .correlation import Difference, Floats, compute_interval, draw_resamples, summarize_difference
from .scoring import AnyMetric, Device, is_similarity, score_pairs


@dataclass(frozen=True, eq=False)
class ChoiceAgreement:
    """The agreement of a metric with two-alternative judgements.

    Arguments:
        values: The metric's value for each of ``choices.pairs``.
        choices: The judgements.
        higher_is_better: Whether the metric is a similarity rather than a distance.

    >>> from pathlib import Path
    >>> from torchvis.data.databases import Pair
    >>> pairs = [Pair(Path("a.png"), Path(name), np.nan, "") for name in ("b.png", "c.png")]
    >>> choices = Choices(Path(), pairs, np.array([[0, 1]]), np.array([0.8]), np.array([""]))
    >>> ChoiceAgreement(np.array([0.5, 0.2]), choices, higher_is_better=False).agreement
    0.8
    """

    values: Floats
    choices: Choices
    higher_is_better: bool

    @functools.cached_property
    def trial_scores(self) -> Floats:
        """The fraction of each trial's observers who chose as the metric does; 0.5 for a tie."""
        first, second = (self.values if self.higher_is_better else -self.values)[
            self.choices.indices.T
        ]
        preferences = self.choices.preferences
        return np.select([second > first, second < first], [preferences, 1 - preferences], 0.5)

    @property
    def agreement(self) -> float:
        """The mean of :attr:`trial_scores`. Chance is 0.5."""
        return float(self.trial_scores.mean())

    @property
    def notes(self) -> list[str]:
        """Sentences that state the metric's direction and the number of excluded trials."""
        notes = [f"{'Higher' if self.higher_is_better else 'Lower'} values count as better."]
        if self.choices.missing:
            notes.append(f"{self.choices.missing} listed trials lack a file and are excluded.")
        return notes

    def interval(self, kind: str | None = None, seed: int = 0) -> tuple[float, float]:
        """Returns a 95% interval from resampling whole references; NaN if there is only one.

        Arguments:
            kind: One subset; by default all trials.
            seed: Determines the resamples.
        """
        return compute_interval(self._resample_agreement(kind, seed))

    def versus(self, other: "ChoiceAgreement", seed: int = 0) -> Difference:
        """Tests this metric against another, on the same resampled references.

        Arguments:
            other: The result of the other metric on the same choices.
            seed: Determines the resamples.
        """
        files, other_files = ([pair[:2] for pair in x.choices.pairs] for x in (self, other))
        if files != other_files or not np.array_equal(self.choices.indices, other.choices.indices):
            raise ValueError("got results for different trials, expected the same choices for both")
        return summarize_difference(
            self.agreement - other.agreement,
            self._resample_agreement(None, seed) - other._resample_agreement(None, seed),
        )

    def table(self) -> pd.DataFrame:
        """Returns one row for all trials and one per kind."""
        rows = []
        for kind in [None, *filter(None, np.unique(self.choices.kinds).tolist())]:
            scores = self.trial_scores[self._select_trials(kind)]
            rows.append([kind or "all", len(scores), scores.mean(), *self.interval(kind)])
        return pd.DataFrame(
            rows, columns=["kind", "trials", "agreement", "agreement_low", "agreement_high"]
        )

    def __repr__(self) -> str:
        return f"ChoiceAgreement(agreement={self.agreement:.4f}, trials={len(self.trial_scores)})"

    def _select_trials(self, kind: str | None) -> np.ndarray:
        kinds = self.choices.kinds
        return np.arange(len(kinds)) if kind is None else np.flatnonzero(kinds == kind)

    def _resample_agreement(self, kind: str | None, seed: int) -> Floats:
        trials = self._select_trials(kind)
        references = np.array([str(pair.reference) for pair in self.choices.pairs])
        _, groups = np.unique(references[self.choices.indices[trials, 0]], return_inverse=True)
        sums, counts = np.bincount(groups, self.trial_scores[trials]), np.bincount(groups)
        return np.array(
            [sums[rows].sum() / counts[rows].sum() for rows in draw_resamples(len(sums), seed)]
        )


def score_2afc(
    metric: AnyMetric,
    path: PathLike | Choices,
    allow_missing: bool = False,
    higher_is_better: bool | None = None,
) -> float:
    r"""Returns the fraction of human two-alternative choices that a metric predicts.

    A tie counts as half. This is the 2AFC score of Zhang, Isola, Efros, Shechtman and Wang (2018).

    Arguments:
        metric: A callable, as for :func:`correlate`.
        path: Judgements, as :func:`torchvis.data.read_choices` takes or returns them.
        allow_missing: Whether to exclude trials that lack a file, instead of raising an error.
        higher_is_better: Whether the metric is a similarity. By default that is inferred from its
            value for two equal images, never from the judgements.

    >>> import torch
    >>> from torchvis import write_image
    >>> directory = getfixture("tmp_path")
    >>> for level in range(3):
    ...     write_image(torch.full((3, 8, 8), level / 4), directory / f"{level}.png")
    >>> rows = ["0.png,1.png,2.png," + answer for answer in "aaab"]
    >>> header = "reference,distorted_a,distorted_b,preferred"
    >>> _ = (directory / "choices.csv").write_text("\n".join([header, *rows]))
    >>> score_2afc(torch.nn.functional.mse_loss, directory)
    0.75
    """
    choices = path if isinstance(path, Choices) else read_choices(path, allow_missing)
    if higher_is_better is None:
        return score_2afc_all({"the metric": metric}, choices)["the metric"].agreement
    (values,) = score_pairs({"the metric": metric}, choices.pairs)
    return ChoiceAgreement(values, choices, higher_is_better).agreement


def score_2afc_all(
    metrics: Mapping[str, AnyMetric], choices: Choices, device: Device = "cpu"
) -> dict[str, ChoiceAgreement]:
    """As :func:`score_2afc`, for several metrics, with intervals and tests between them.

    Arguments:
        metrics: The metrics by name.
        choices: The result of :func:`torchvis.data.read_choices`.
        device: As for :func:`correlate_all`.

    >>> import torch
    >>> from torchvis.data import find_images
    >>> from torchvis.data.databases import Pair
    >>> path = find_images()[1]
    >>> pairs = [Pair(path, path, np.nan, "")]
    >>> choices = Choices(path, pairs, np.array([[0, 0]]), np.array([1.0]), np.array([""]))
    >>> score_2afc_all({"mse": torch.nn.functional.mse_loss}, choices)
    {'mse': ChoiceAgreement(agreement=0.5000, trials=1)}
    """
    rows = score_pairs(metrics, choices.pairs, device)
    return {
        name: ChoiceAgreement(
            values, choices, is_similarity(name, metric, choices.pairs[0], values, device)
        )
        for (name, metric), values in zip(metrics.items(), rows)
    }
