"""Checking metrics against human scores, and fitting them to those scores."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, override

import numpy as np
import torch
import torch.distributed as dist
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn

from ..data.databases import Database, decode_pairs
from ..quality.correlation import STATISTICS, Correlation
from ..quality.scoring import AnyMetric, find_metrics, score_pair
from ..reporting.agreement import plot_scatter, write_report
from ..reporting.report import Report
from .metric_fit import LOG_FLOOR, MetricFit
from .outputs import get_output_directory
from .scores import Example, ScoredPairs


class _Scoring(LightningModule):
    """Runs metrics over the pairs of :class:`ScoredPairs`, distributed over the ranks."""

    def __init__(self, metrics: Mapping[str, AnyMetric]) -> None:
        super().__init__()
        self.metrics = dict(metrics)
        self.values: dict[int, list[float]] = {}

    @property
    def data(self) -> ScoredPairs:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def _score_rows(self, database: Database, rows: list[int]) -> None:
        pairs = [database.pairs[row] for row in rows]
        for index, *images in decode_pairs(pairs):
            image, reference = (x.to(self.device) for x in images)
            # Half precision would tie many values, and so change their ranks.
            with torch.autocast(self.device.type, enabled=False):
                self.values[rows[index]] = score_pair(self.metrics, pairs[index], image, reference)

    def _gather_results(self, database: Database) -> dict[str, Correlation]:
        """Returns the results of all ranks. Rows that the sampler repeated count once."""
        rank_values = [self.values] * self.trainer.world_size
        if self.trainer.world_size > 1:
            dist.all_gather_object(rank_values, self.values)
        values, self.values = {row: v for part in rank_values for row, v in part.items()}, {}
        scored = dataclasses.replace(
            database, pairs=[database.pairs[row] for row in sorted(values)]
        )
        columns = np.array([values[row] for row in sorted(values)]).T
        return {name: Correlation(column, scored) for name, column in zip(self.metrics, columns)}


class CorrelationCheck(_Scoring):
    """A test loop that writes what ``torchvis correlate --out`` writes.

    Arguments:
        metrics: Names as for that command; from Python, also callables by name.

    >>> list(CorrelationCheck(["mse"]).metrics)
    ['mse']
    """

    def __init__(self, metrics: Sequence[str] | Mapping[str, Any] = ("distance",)) -> None:
        super().__init__(metrics if isinstance(metrics, Mapping) else find_metrics(metrics))
        self.save_hyperparameters({"metrics": list(self.metrics)})
        self.modules_ = nn.ModuleList(m for m in self.metrics.values() if isinstance(m, nn.Module))

    @override
    def test_step(self, rows: list[int]) -> None:
        self._score_rows(self.data.database, rows)

    @override
    def on_test_epoch_end(self) -> None:
        results = self._gather_results(self.data.database)
        for name, result in results.items():
            statistics = {f"{name}/{key}": getattr(result, key) for key in STATISTICS}
            self.log_dict(statistics, sync_dist=True)
        directory = get_output_directory(self)
        if self.trainer.is_global_zero:
            with Report(directory, {"database": str(self.data.database.path)}) as report:
                write_report(results, report)


class ScoreFit(MetricFit, _Scoring):
    """Fits a metric's parameters to human scores, and saves them as ``weights.pt``.

    The loss is the squared error of the score that a logistic curve of the metric's logarithm
    predicts. The database and the anchors each learn their own curve, so only their rankings count.

    Arguments:
        metric: A module with parameters that maps an image and a reference to a number.
        best: The metric's value for equal images.
        middling: The difference from ``best`` that a mid-scale distortion is fitted to.
        anchor_share: The anchors' fraction of the loss, if the data has any.
        learning_rate: Adam's peak rate.
        weight_decay: The L2 penalty on each parameter's change from its initial value.

    >>> from torchvis.quality import PerceptualDistance
    >>> ScoreFit(PerceptualDistance(learnable=True)).curves.shape
    torch.Size([2, 4])
    """

    def __init__(
        self,
        metric: nn.Module,
        best: float = 0.0,
        middling: float = 1.0,
        anchor_share: float = 0.82,
        learning_rate: float = 0.1,
        weight_decay: float = 2e-5,
    ) -> None:
        super().__init__({type(metric).__name__: metric})
        self.save_hyperparameters(ignore="metric")
        self.metric, self.best, self.middling = metric, best, middling
        self.anchor_share = anchor_share
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        # Per source: middle score, half range, slope and midpoint. A range of zero at first
        # leaves the direction of the scores to the data.
        self.curves = nn.Parameter(torch.tensor([0.0, 0.0, 0.7, 0.0]).repeat(2, 1))

    @override
    def training_step(self, batch: list[Example]) -> Tensor:
        values = torch.stack([self.metric(pair.image, pair.reference) for pair in batch])
        scores = values.new_tensor([pair.score for pair in batch])
        sources = torch.tensor([pair.source for pair in batch], device=self.device)
        middle, half_range, slope, midpoint = self.curves[sources].T
        # Only the anchors move their midpoint, which leaves the database to set the metric's unit.
        level = ((values - self.best).abs() / self.middling + LOG_FLOOR).log() - midpoint * sources
        predicted = middle + half_range * torch.tanh(slope * level)
        errors = (predicted - scores).square()
        loss = errors[sources == 0].mean()
        self.log("train/score_error", loss, batch_size=len(batch), prog_bar=True)
        if sources.any():
            anchors = errors[sources == 1].mean()
            self.log("train/anchor_error", anchors, batch_size=len(batch))
            loss = torch.lerp(loss, anchors, self.anchor_share)
        return loss

    @override
    def validation_step(self, rows: list[int]) -> None:
        self._score_rows(self.data.validation, rows)

    @override
    def on_validation_epoch_end(self) -> None:
        results = self._gather_results(self.data.validation)
        (result,) = results.values()
        statistics = {f"validation/{key}": getattr(result, key) for key in STATISTICS}
        self.log_dict(statistics, sync_dist=True)
        if self.trainer.is_global_zero and isinstance(self.logger, TensorBoardLogger):
            self.logger.experiment.add_figure("scatter", plot_scatter(results), self.global_step)
