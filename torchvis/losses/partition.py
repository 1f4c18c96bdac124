"""Class labels as a partition of a batch, with shapes that do not depend on the class count."""

from typing import NamedTuple

import torch
from torch import Tensor

# A prime below 2**31, so that products of two residues fit in int64.
HASH_MODULUS = 2**31 - 1
# Offsets of successive modular squarings; three leave no linear relation among the weights.
HASH_OFFSETS = (48_271, 69_621, 16_807)


class Partition(NamedTuple):
    """The classes of ``N`` samples. It is the same for every coding of the labels."""

    indices: Tensor
    """For each sample, the row index of the first sample of its class."""
    sizes: Tensor
    """For each sample, the size of its class, as a float."""

    @classmethod
    def from_labels(cls, labels: Tensor, dtype: torch.dtype = torch.float32) -> "Partition":
        """Groups the equal rows of whole numbers ``(N, d)``."""
        keys = labels[:, 0].long() if labels.shape[1] == 1 else _hash_rows(labels.long())
        keys = keys.contiguous()
        ascending, order = keys.sort(stable=True)
        start = torch.searchsorted(ascending, keys)
        sizes = torch.searchsorted(ascending, keys, right=True) - start
        return cls(order[start], sizes.to(dtype))

    def convert_sizes(self, dtype: torch.dtype) -> "Partition":
        """Returns the partition with sizes of another float dtype."""
        return Partition(self.indices, self.sizes.to(dtype))

    def intersect_classes(self, other: "Partition") -> "Partition":
        """Returns the partition by both labels."""
        keys = self.indices * len(self.indices) + other.indices
        return Partition.from_labels(keys[:, None], self.sizes.dtype)

    def count_classes(self) -> Tensor:
        """Returns the number of classes in the batch."""
        return self.sizes.reciprocal().sum().round()

    def compute_means(self, x: Tensor) -> Tensor:
        """Returns, for each row of ``x``, the mean of the rows of its class."""
        means = torch.zeros_like(x).index_add(0, self.indices, x / self.sizes[:, None])
        return means.index_select(0, self.indices)

    def compute_entropy(self) -> Tensor:
        """Returns the entropy of the class frequencies, in nats."""
        return (len(self.sizes) / self.sizes).log().mean()

    def estimate_entropy(self) -> Tensor:
        """Returns the entropy with the Miller-Madow correction of its bias, in nats."""
        return self.compute_entropy() + (self.count_classes() - 1) / (2 * len(self.sizes))


def _hash_rows(rows: Tensor) -> Tensor:
    """Two different rows get the same key with a probability of about ``2**-31``."""
    weights = torch.ones_like(rows[0]).cumsum(0)
    for offset in HASH_OFFSETS:
        weights = (weights + offset).square() % HASH_MODULUS
    return (rows % HASH_MODULUS * weights % HASH_MODULUS).sum(1)
