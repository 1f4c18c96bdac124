"""The interface of an estimation method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypedDict

from torch import Tensor

from .._utils.samples import draw_permutation
from .estimate import Estimate


class MethodOptions(TypedDict, total=False):
    """The options of the estimation methods. Each method rejects those of the others.

    Attributes:
        k: For ``"knn"``, the rank of the neighbour; 3 by default.
        offset: For ``"knn"``, whether entropy is estimated after whitening; true by default.
        equation: For ``"rbig"``, the equation of Malo 2020 for mutual information; 7 by default.
    """

    k: int
    offset: bool
    equation: Literal[6, 7]


@dataclass
class Method(ABC):
    """Estimators for shuffled ``float64`` samples without ties, constant or redundant columns.

    Arguments:
        seed: Seeds the order of the rows, and every random draw.
    """

    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral):
            raise TypeError(f"got seed={self.seed!r}, expected an integer")
        self.seed = int(self.seed)

    def select_rows(self, n: int, d: int) -> Tensor:
        """Returns the shuffled indices of the rows to use, of samples ``(n, d)``."""
        return draw_permutation(n, self.seed)

    @abstractmethod
    def entropy(self, x: Tensor) -> Estimate:
        """Estimates the differential entropy of ``x``, ``(N, d)``."""

    @abstractmethod
    def total_correlation(self, x: Tensor) -> Estimate:
        """Estimates the total correlation of the columns of ``x``, ``(N, d)``."""

    @abstractmethod
    def mutual_information(self, x: Tensor, y: Tensor) -> Estimate:
        """Estimates the mutual information of paired samples ``(N, d)`` and ``(N, e)``."""

    @abstractmethod
    def kl_divergence(self, p: Tensor, q: Tensor) -> Estimate:
        """Estimates the divergence of samples ``(N, d)`` from samples ``(M, d)``."""
