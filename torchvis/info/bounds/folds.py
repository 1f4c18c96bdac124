"""Cross-validation that scores only as many folds as the standard error needs."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...flows.fitting.candidate import count_training_rows
from ..estimate import Estimate, estimate_mean

# Further folds are scored until the standard error is below this many bits, or this fraction of a
# larger estimate. Rare errors show only among enough rows, and time limits their number.
TARGET_STDERR, TARGET_RELATIVE_STDERR = 0.015, 0.015
MIN_SCORED_ROWS, MAX_SCORED_ROWS = 400, 4000


class Fold(NamedTuple):
    """Disjoint indices of the rows that fit a model and of those that score it."""

    training: Tensor
    held_out: Tensor

    @property
    def scored(self) -> Tensor:
        """The held-out rows, followed by as many training rows."""
        return torch.cat([self.held_out, self.training[: len(self.held_out)]])


def interleave_classes(labels: Tensor, generator: torch.Generator) -> Tensor:
    """Returns an order of the rows in which each class is evenly spread, for stratified folds.

    Otherwise a class that is rare among the training rows would be common among the held-out ones,
    and the calibration of the classifiers could exploit that.
    """
    counts, order = labels.bincount(), labels.argsort(stable=True)
    classes = labels[order]
    ranks = torch.arange(len(labels), device=labels.device) - (counts.cumsum(0) - counts)[classes]
    offsets = torch.rand(len(counts), generator=generator, dtype=torch.float64).to(labels.device)
    return order[((ranks + offsets[classes]) / counts[classes]).argsort()]


def iterate_folds(order: Tensor) -> Iterator[Fold]:
    """Yields the folds of row indices. The first holds out the last rows, as a flow does."""
    n, split = len(order), count_training_rows(len(order))
    for index in range(n // (n - split)):
        rows = order.roll(index * (n - split))
        yield Fold(rows[:split], rows[split:])


def estimate_bound(terms: Tensor) -> Estimate:
    """Returns the mean of held-out terms in nats. Its standard error is at least one row's bit."""
    return estimate_mean(terms) + Estimate(0.0, 1 / len(terms))


def is_precise(estimate: Estimate, row_count: int) -> bool:
    """Returns whether an estimate from ``row_count`` held-out rows needs no further fold."""
    target = max(TARGET_STDERR, TARGET_RELATIVE_STDERR * estimate.value)
    return row_count >= (MIN_SCORED_ROWS if estimate.stderr <= target else MAX_SCORED_ROWS)
