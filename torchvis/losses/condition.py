"""The linear projection that removes what a conditioning variable explains."""

import torch
from torch import Tensor

from .covariance import orthonormalize_columns
from .kernel import compute_kernel_features
from .partition import Partition

MAX_LANDMARK_COUNT = 128
SAMPLES_PER_LANDMARK = 4


class Condition:
    """Regression on class indicators, on kernel features or, without a variable, on a constant.

    Attributes:
        degrees_of_freedom: Those that the regression leaves to the batch.
    """

    def __init__(self, given: Tensor | Partition | None, sample_count: int) -> None:
        self.partition = given if isinstance(given, Partition) else None
        self.basis: Tensor | None = None
        self.degrees_of_freedom: Tensor | float = sample_count - 1
        if isinstance(given, Partition):
            self.degrees_of_freedom = (sample_count - given.count_classes()).clamp(min=1)
        elif given is not None:
            landmark_count = min(MAX_LANDMARK_COUNT, sample_count // SAMPLES_PER_LANDMARK)
            features = compute_kernel_features(given, landmark_count)
            self.basis, _ = orthonormalize_columns(torch.cat([given, features], 1))
            self.degrees_of_freedom = sample_count - 1 - self.basis.square().sum()

    def compute_residual(self, centred: Tensor) -> Tensor:
        """Returns what the regression leaves of columns with mean 0."""
        if self.partition is not None:
            return centred - self.partition.compute_means(centred)
        if self.basis is not None:
            return centred - self.basis @ (self.basis.T @ centred)
        return centred
