"""The information in single columns of a table, and the selection of columns.

These modules use NumPy, whose sorting is several times faster than PyTorch's on a CPU.
"""

from .scoring import compute_pairwise_information, score_features
from .selection import select_features

__all__ = ["compute_pairwise_information", "score_features", "select_features"]
