"""The perceptual distance for torchmetrics."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from .._utils.checks import ValueRange
from .base import FITTED_PIXELS_PER_DEGREE
from .distance import PerceptualDistance


class PerceptualDistanceMetric(Metric):
    """The mean :class:`PerceptualDistance` over all images, batches and processes.

    Arguments:
        pixels_per_degree: The viewing distance.
        value_range: As for :class:`PerceptualDistance`.
        align: As for :class:`PerceptualDistance`.
        options: Passed to :class:`torchmetrics.Metric`.

    >>> metric, images = PerceptualDistanceMetric(), torch.rand(2, 3, 16, 16)
    >>> metric.update(images, images)
    >>> metric.compute()
    tensor(0.)
    """

    is_differentiable = True
    higher_is_better = False
    full_state_update = False

    total: Tensor
    count: Tensor

    def __init__(
        self,
        pixels_per_degree: float = FITTED_PIXELS_PER_DEGREE,
        value_range: ValueRange = None,
        align: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.distance = PerceptualDistance(
            "none", pixels_per_degree, value_range=value_range, align=align
        )
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Adds images and their references, each ``(B, 3, H, W)``."""
        distances = self.distance(preds, target)
        self.total = self.total + distances.sum()
        self.count = self.count + distances.numel()

    def compute(self) -> Tensor:
        """Returns the mean distance so far."""
        return self.total / self.count
