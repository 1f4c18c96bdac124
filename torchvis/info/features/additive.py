"""A generalised additive model of a target, with piecewise-constant terms in one or two columns.

A term is a table of cells. Its score statistic, from the sums of gradients in each cell,
approximates the log-likelihood that fitting it would gain, without a fit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from .ranks import Floats, Integers

Floats32 = NDArray[np.float32]

# A term has 2**CELL_BITS cells: 256 bins of one column, or 16 x 16 of two.
CELL_BITS = 8
CELL_COUNT = 2**CELL_BITS
# Coarser versions of a term are tried too. None has fewer rows per cell than this.
MIN_ROWS_PER_CELL = 5
# Added to each cell's curvature, so that nearly empty cells yield small steps.
RIDGE = 1.0
# Bounds a Newton step, in logits, standard deviations of the target, or log-scale.
MAX_STEP = 2.5
# A fit ends when no term is significant at exp(-FIT_LOG_ODDS), or after this many rounds.
FIT_LOG_ODDS = 2.0
MAX_ROUNDS = 12
TERMS_PER_ROUND = 4
# Residuals follow Student's t, whose bounded gradients keep outliers from driving the selection.
DEGREES_OF_FREEDOM = 5.0
# Bounds the memory of the cell sums.
CHUNK_VALUES = 2**21


def pair_cells(first: Integers, second: Integers) -> Integers:
    """Interleaves the leading bits of two columns' bins, so that a right shift coarsens both."""
    bins = np.arange(CELL_COUNT) >> CELL_BITS // 2
    spread = sum((bins >> bit & 1) << 2 * bit for bit in range(CELL_BITS // 2))
    table = np.asarray(spread, np.uint8)
    return table.take(first) << 1 | table.take(second)


class TermGains(NamedTuple):
    """Per term: its gain in nats beyond chance, and the right shift of its cells that gives it."""

    gains: Floats
    shifts: Integers


class AdditiveModel(ABC):
    """Holds the parameters ``(n, k)`` of each row's predictive distribution."""

    parameters: Floats32
    # Groups of parameters that are updated one after another.
    blocks: tuple[slice, ...] = (slice(None),)
    # The fraction of the k parameters that is free.
    free_fraction = 1.0

    @abstractmethod
    def compute_derivatives(self) -> tuple[Floats32, Floats32]:
        """Returns the log-likelihood's gradients and Fisher information, each ``(n, k)``."""

    def evaluate_terms(self, cells: Integers, log_odds: float) -> TermGains:
        """Scores terms ``(t, n)``. A useless one has a gain above 0 with odds exp(-log_odds)."""
        gradients, curvatures = self.compute_derivatives()
        # The intercept is common to all terms, so none is credited with it.
        gradients -= curvatures * gradients.sum(0) / (curvatures.sum(0) + RIDGE)
        derivatives = np.hstack([gradients, curvatures])
        row_count, width = derivatives.shape
        size = max(CHUNK_VALUES // max(CELL_COUNT * width, row_count), 1)
        gains = np.concatenate(
            [
                np.stack(list(self._compute_gains(cells[i : i + size], derivatives, log_odds)), 1)
                for i in range(0, len(cells), size)
            ]
        )
        return TermGains(gains.max(1) / row_count, gains.argmax(1))

    def _compute_gains(
        self, cells: Integers, derivatives: Floats32, log_odds: float
    ) -> Iterator[NDArray[np.floating[Any]]]:
        sums = _sum_by_cell(cells, derivatives)
        for _ in range(CELL_BITS):
            gradients, curvatures = np.split(sums, 2, axis=2)
            weights = self.free_fraction / (curvatures + RIDGE)
            statistic = (gradients**2 * weights).sum((1, 2))
            degrees = (curvatures * weights).sum((1, 2))
            # Laurent and Massart's bound on the upper tail of a chi-squared variable.
            threshold = degrees + 2 * np.sqrt(degrees * log_odds) + 2 * log_odds
            is_dense = sums.shape[1] <= max(len(derivatives) / MIN_ROWS_PER_CELL, 4)
            yield (statistic - threshold) / 2 if is_dense else np.full(len(cells), -math.inf)
            sums = sums[:, ::2] + sums[:, 1::2]

    def fit_terms(self, cells: Integers) -> None:
        """Takes Newton steps on the best of the terms ``(t, n)``, until none gains."""
        for _ in range(MAX_ROUNDS):
            gains, shifts = self.evaluate_terms(cells, FIT_LOG_ODDS)
            if gains.max() <= 0:
                return
            for index in np.argsort(-gains)[: min(TERMS_PER_ROUND, (gains > 0).sum())]:
                self._update_parameters(cells[index] >> int(shifts[index]))

    def _update_parameters(self, cells: Integers) -> None:
        for block in self.blocks:
            gradients, curvatures = (
                _sum_by_cell(cells[None], part[:, block])[0] for part in self.compute_derivatives()
            )
            steps = self.free_fraction * gradients / (curvatures + RIDGE)
            # James-Stein shrinkage, which also skips a term that an earlier step has explained.
            degrees = (self.free_fraction * curvatures / (curvatures + RIDGE)).sum()
            statistic = (steps * gradients).sum()
            if statistic > degrees:
                steps = (1 - degrees / statistic) * steps.clip(-MAX_STEP, MAX_STEP)
                self.parameters[:, block] += steps[cells]


def _sum_by_cell(cells: Integers, values: Floats32) -> Floats32:
    """Sums ``values`` ``(n, k)`` over the cells of each term, giving ``(t, CELL_COUNT, k)``."""
    term_count, row_count = cells.shape
    indices = np.add(cells.T, CELL_COUNT * np.arange(term_count, dtype=np.int32), order="C")
    starts = term_count * np.arange(row_count + 1, dtype=np.int32)
    membership = sparse.csc_array(
        (np.ones(cells.size, np.float32), indices.ravel(), starts),
        shape=(term_count * CELL_COUNT, row_count),
    )
    return (membership @ values).reshape(term_count, CELL_COUNT, -1)


class ClassModel(AdditiveModel):
    """Multinomial logits for class indices ``(n,)`` in which every class occurs."""

    def __init__(self, classes: Integers) -> None:
        frequencies = np.bincount(classes) / len(classes)
        self.classes, self.free_fraction = classes, 1 - 1 / len(frequencies)
        self.parameters = np.tile(np.log(frequencies, dtype=np.float32), (len(classes), 1))

    @override
    def compute_derivatives(self) -> tuple[Floats32, Floats32]:
        probabilities = softmax(self.parameters, axis=1)
        gradients = -probabilities
        gradients[np.arange(len(gradients)), self.classes] += 1
        return gradients, probabilities * (1 - probabilities)


class LocationScaleModel(AdditiveModel):
    """The location and log-scale of Student's t, for standardised values ``(n,)``."""

    blocks = (slice(0, 1), slice(1, 2))

    def __init__(self, values: Floats) -> None:
        self.values = values.astype(np.float32)
        self.parameters = np.zeros((len(values), 2), np.float32)

    @override
    def compute_derivatives(self) -> tuple[Floats32, Floats32]:
        precisions = np.exp(-self.parameters[:, 1])
        residuals = (self.values - self.parameters[:, 0]) * precisions
        influences = (DEGREES_OF_FREEDOM + 1) * residuals / (DEGREES_OF_FREEDOM + residuals**2)
        scale_gradients = influences * residuals - 1
        # The observed variances, unlike Student's, calibrate the statistic for any residuals.
        curvatures = (
            precisions**2 * influences.var(),
            np.full_like(residuals, scale_gradients.var()),
        )
        return np.stack([influences * precisions, scale_gradients], 1), np.stack(curvatures, 1)
