"""How well the values of a metric agree with human scores."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its submodules are imported on first use.
from numpy.typing import NDArray

from ..data.databases import Database

Floats = NDArray[np.float64]
Statistic = Literal["spearman", "kendall", "pearson", "pearson_raw"]
STATISTICS: tuple[Statistic, ...] = ("spearman", "kendall", "pearson", "pearson_raw")
RESAMPLES = 1000

# The logistic fit, in units of the standard deviation of the metric's values.
LOGISTIC_PARAMETER_COUNT = 5
LOG_SLOPE_BOUNDS = (-3, 5)  # from nearly linear to nearly a step
MIDPOINT_MARGIN = 5  # A midpoint outside the data gives an exponential curve.
INITIAL_MIDPOINT_QUANTILES = (0.1, 0.5, 0.9)
MIN_BASIS_STD = 1e-9  # A saturated logistic function varies only by rounding error.


class Difference(NamedTuple):
    """A difference between two metrics, with a 95% interval and a two-sided p-value."""

    lead: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True, eq=False)
class Correlation:
    """The agreement of a metric with the scores of a database's pairs.

    Each statistic is multiplied by :attr:`sign`, so that higher is better for distances and for
    similarities. An undefined statistic is NaN, and :attr:`notes` gives the cause.

    Arguments:
        values: ``(N,)``: the metric's value for each pair.
        database: The ``N`` pairs and their scores.

    >>> from pathlib import Path
    >>> from torchvis.data.databases import Pair
    >>> pairs = [Pair(Path("a"), Path("b"), score, "") for score in (9, 7, 4, 1)]
    >>> result = Correlation(np.array([0.1, 0.3, 0.2, 0.8]), Database(Path(), pairs))
    >>> round(result.spearman, 2), result.sign
    (0.8, -1)
    """

    values: Floats
    database: Database

    @functools.cached_property
    def scores(self) -> Floats:
        """The human score of each pair."""
        return np.array([pair.score for pair in self.database.pairs])

    @functools.cached_property
    def kinds(self) -> NDArray[np.str_]:
        """The kind of distortion of each pair."""
        return np.array([pair.kind for pair in self.database.pairs])

    @functools.cached_property
    def sign(self) -> int:
        """1 if the values rise with the scores over the whole database, and -1 if they fall."""
        return -1 if _compute_spearman(self.values, self.scores) < 0 else 1

    @functools.cached_property
    def fitted(self) -> Floats:
        """The scores that the logistic fit predicts."""
        return fit_logistic(self.values, self.scores)

    @property
    def spearman(self) -> float:
        """The correlation of ranks, which are averaged over ties."""
        return self._compute_statistic("spearman")

    @property
    def kendall(self) -> float:
        """Kendall's tau-b."""
        return self._compute_statistic("kendall")

    @property
    def pearson(self) -> float:
        """The linear correlation after the logistic fit."""
        return self._compute_statistic("pearson")

    @property
    def pearson_raw(self) -> float:
        """The linear correlation without the logistic fit."""
        return self._compute_statistic("pearson_raw")

    @property
    def notes(self) -> list[str]:
        """Sentences that explain the sign, undefined statistics and excluded pairs."""
        direction = {True: " (higher is better)", False: " (lower is better)", None: ""}
        notes = [
            f"The values {'rise' if self.sign > 0 else 'fall'} as the scores rise"
            f"{direction[self.database.higher_is_better]}; "
            f"correlations are multiplied by {self.sign}."
        ]
        for name, column in (("scores", self.scores), ("values", self.values)):
            if _is_constant(column):
                notes = [f"Correlation is undefined, since all {len(column)} {name} are equal."]
        if infinite_count := np.isinf(self.values).sum():
            notes.append(
                f"{infinite_count} values are infinite: pearson_raw is undefined, and the logistic "
                "fit takes the nearest finite value."
            )
        if self.database.missing:
            notes.append(f"{self.database.missing} listed pairs lack a file and are excluded.")
        return notes

    def interval(
        self, statistic: Statistic = "spearman", kind: str | None = None, seed: int = 0
    ) -> tuple[float, float]:
        """Returns a 95% interval from resampling whole references; NaN if there is only one.

        Arguments:
            statistic: ``"spearman"``, ``"kendall"``, ``"pearson"`` or ``"pearson_raw"``.
            kind: One kind of distortion; by default all pairs.
            seed: Determines the resamples.
        """
        return compute_interval(self._resample_statistic(statistic, kind, seed))

    def versus(
        self, other: "Correlation", statistic: Statistic = "spearman", seed: int = 0
    ) -> Difference:
        """Tests this metric against another, on the same resampled references.

        Arguments:
            other: The result of the other metric on the same pairs.
            statistic: As for :meth:`interval`.
            seed: Determines the resamples.
        """
        if self.database.pairs != other.database.pairs:
            raise ValueError("got results for different pairs, expected the same database for both")
        return summarize_difference(
            self._compute_statistic(statistic) - other._compute_statistic(statistic),
            self._resample_statistic(statistic, None, seed)
            - other._resample_statistic(statistic, None, seed),
        )

    def table(self) -> pd.DataFrame:
        """Returns one row for all pairs and one per kind, all under the same logistic curve."""
        rows = []
        for kind in [None, *(kind for kind in np.unique(self.kinds).tolist() if kind)]:
            indices = np.flatnonzero(self.kinds == kind) if kind else np.arange(len(self.values))
            row = {"kind": kind or "all", "pairs": len(indices)}
            row |= {name: self._compute_statistic(name, indices) for name in STATISTICS}
            rows.append(
                row | dict(zip(("spearman_low", "spearman_high"), self.interval(kind=kind)))
            )
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={self._compute_statistic(name):.4f}" for name in STATISTICS)
        return f"Correlation({fields}, sign={self.sign}, pairs={len(self.values)})"

    def _compute_statistic(
        self, statistic: Statistic, indices: NDArray[np.intp] | slice = slice(None)
    ) -> float:
        if statistic not in STATISTICS:
            raise ValueError(f"got {statistic!r}, expected one of {', '.join(STATISTICS)}")
        values = (
            self.fitted[indices] if statistic == "pearson" else self.sign * self.values[indices]
        )
        function = {"spearman": _compute_spearman, "kendall": _compute_kendall}.get(
            statistic, _compute_pearson
        )
        return function(values, self.scores[indices])

    def _resample_statistic(self, statistic: Statistic, kind: str | None, seed: int) -> Floats:
        groups = list(map(np.array, self.database.by_reference().values()))
        if kind is not None:
            groups = [rows for group in groups if len(rows := group[self.kinds[group] == kind])]
        return np.array(
            [
                self._compute_statistic(statistic, np.concatenate([groups[i] for i in resample]))
                for resample in draw_resamples(len(groups), seed)
            ]
        )


def fit_logistic(values: Floats, scores: Floats) -> Floats:
    r"""Predicts scores by least squares with the curve of Sheikh, Sabir and Bovik (2006).

    .. math:: \beta_1 \, \sigma(\beta_2 (x - \beta_3)) + \beta_4 x + \beta_5

    The curve is constrained to be monotonic over the range of ``values``. Five pairs or fewer get
    a straight line, since the curve would interpolate them.

    >>> x = np.linspace(0, 1, 9)
    >>> np.allclose(fit_logistic(x, np.tanh(8 * x - 3)), np.tanh(8 * x - 3))
    True
    """
    finite = values[np.isfinite(values)]
    if _is_constant(finite) or _is_constant(scores):
        return np.full(len(scores), scores.mean())
    x, targets = (
        scipy.stats.zscore(values.clip(finite.min(), finite.max())),
        scipy.stats.zscore(scores),
    )

    def predict_targets(parameters: Floats) -> Floats:
        # Three of the parameters are linear, which leaves a search over log-slope and midpoint.
        basis = _compute_monotonic_basis(x, np.exp(parameters[0]), parameters[1])
        fits = {sign: scipy.optimize.nnls(basis, sign * targets) for sign in (1, -1)}
        sign = min(fits, key=lambda sign: fits[sign][1])
        return sign * basis @ fits[sign][0]

    def fit_from_midpoint(midpoint: float) -> "scipy.optimize.OptimizeResult":
        bounds = LOG_SLOPE_BOUNDS, (x.min() - MIDPOINT_MARGIN, x.max() + MIDPOINT_MARGIN)
        return scipy.optimize.least_squares(
            lambda parameters: predict_targets(parameters) - targets,
            [1, midpoint],
            bounds=np.transpose(bounds),
        )

    fits = map(fit_from_midpoint, np.quantile(x, INITIAL_MIDPOINT_QUANTILES))
    return scores.mean() + scores.std() * predict_targets(min(fits, key=lambda fit: fit.cost).x)


def compute_interval(resamples: Floats) -> tuple[float, float]:
    """Returns the central 95% of the finite values of a resampled statistic."""
    resamples = resamples[np.isfinite(resamples)]
    low, high = np.percentile(resamples, [2.5, 97.5]) if len(resamples) else (np.nan, np.nan)
    return float(low), float(high)


def summarize_difference(lead: float, resamples: Floats) -> Difference:
    """Adds the interval and the two-sided p-value of its bootstrap resamples to a difference."""
    resamples = resamples[np.isfinite(resamples)]
    tail_count = min((resamples <= 0).sum(), (resamples >= 0).sum())
    p_value = min(2 * float(tail_count + 1) / (len(resamples) + 1), 1.0)
    return Difference(lead, *compute_interval(resamples), p_value if len(resamples) else np.nan)


def draw_resamples(group_count: int, seed: int) -> Iterator[NDArray[np.intp]]:
    """Yields the group indices of each bootstrap resample; none if there is only one group."""
    generator = np.random.default_rng(seed)
    for _ in range(RESAMPLES if group_count > 1 else 0):
        yield generator.integers(group_count, size=group_count)


def _compute_monotonic_basis(x: Floats, slope: float, midpoint: float) -> Floats:
    """Centred columns whose non-negative combinations are the non-decreasing curves."""
    if len(x) <= LOGISTIC_PARAMETER_COUNT:
        return x[:, None]
    logits = slope * (x - midpoint)
    low, high = logits.min(), logits.max()
    # The logistic function is flattest at one end of the range, and steepest nearest to 0.
    min_derivative, max_derivative = scipy.stats.logistic.pdf(
        [max(-low, high), np.clip(0, low, high)]
    )
    step = scipy.special.expit(logits)
    basis = np.column_stack([x, step - min_derivative * logits, max_derivative * logits - step])
    basis -= basis.mean(0)
    return basis[:, basis.std(0) > MIN_BASIS_STD]


def _is_constant(x: Floats) -> bool:
    return bool((x == x[:1]).all())


def _compute_pearson(x: Floats, y: Floats) -> float:
    if _is_constant(x) or _is_constant(y) or not np.isfinite(x).all():
        return np.nan
    return float(np.corrcoef(x, y)[0, 1])


def _compute_spearman(x: Floats, y: Floats) -> float:
    # scipy.stats.spearmanr also computes a p-value, which would slow the bootstrap.
    return _compute_pearson(*scipy.stats.rankdata([x, y], axis=1))


def _compute_kendall(x: Floats, y: Floats) -> float:
    return float(scipy.stats.kendalltau(x, y).statistic) if len(x) > 1 else np.nan
