"""Validated samples of one random variable, with the statistics that preprocessing shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.special import ndtri

from ..flows.steps.base import map_row_chunks, sort_columns

# With more levels than this, a numeric column may be a rounded continuous quantity.
MAX_SYMBOLS = 32
# Rows are counted, not modelled, if each distinct one occurs this often on average.
MIN_ROWS_PER_SYMBOL = 8


@dataclass(eq=False)
class Variable:
    """Shuffled finite samples. The columns are sorted at most once, on first use.

    Attributes:
        values: ``float64`` samples ``(N, d)``.
        is_categorical: ``(d,)``, the columns whose values are unordered codes.
        has_discrete_type: ``(d,)``, those columns and the ones that came as integers.
    """

    values: Tensor
    is_categorical: Tensor
    has_discrete_type: Tensor

    @classmethod
    def from_continuous(cls, values: Tensor) -> Self:
        """Wraps real-valued samples ``(N, d)``."""
        flags = values.new_zeros(values.shape[1], dtype=torch.bool)
        return cls(values.double(), flags, flags)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.values.shape[1]

    @cached_property
    def sorted_columns(self) -> Tensor:
        """Each column in ascending order, ``(d, N)``."""
        return sort_columns(self.values)

    @cached_property
    def level_counts(self) -> Tensor:
        """The number of distinct values in each column, ``(d,)``."""
        columns = self.sorted_columns
        return map_row_chunks(lambda c: (c[:, 1:] > c[:, :-1]).sum(1) + 1, columns, len(self))

    @cached_property
    def is_discrete(self) -> Tensor:
        """``(d,)``, the columns of discrete type, and float columns of a few whole numbers."""
        has_few_levels = (self.level_counts > 1) & (self.level_counts <= MAX_SYMBOLS)
        has_few_levels[has_few_levels.clone()] = (self.values[:, has_few_levels] % 1 == 0).all(0)
        return self.has_discrete_type | has_few_levels

    @cached_property
    def row_codes(self) -> Tensor:
        """``(N,)``, one code per distinct row, in order of first appearance."""
        return encode_by_first_appearance(hash_rows(self.values))

    @cached_property
    def symbol_count(self) -> int:
        """The number of distinct rows."""
        return len(self) if self.level_counts.max() == len(self) else int(self.row_codes.max()) + 1

    @property
    def is_countable(self) -> bool:
        """Whether rows repeat so often that their frequencies are the best model."""
        return self.symbol_count * MIN_ROWS_PER_SYMBOL < len(self)

    @property
    def is_label(self) -> bool:
        """Whether each distinct row can be treated as a class."""
        if self.is_countable or (self.width == 1 and self.is_categorical[0]):
            return True
        return bool(self.is_discrete.all()) and self.symbol_count <= len(self) / 2

    def compute_ranks(self, row_count: int | None = None) -> Tensor:
        """Returns the mid-ranks of the first rows as fractions in (0, 1), ``(row_count, d)``."""
        columns = self.values[:row_count].T.contiguous()
        below = torch.searchsorted(self.sorted_columns, columns)
        not_above = torch.searchsorted(self.sorted_columns, columns, right=True)
        return (below + not_above).T.double() / (2 * len(self))

    def compute_normal_scores(self) -> Tensor:
        """Returns the standard Gaussian quantiles of the mid-ranks, ``(N, d)``."""
        return ndtri(self.compute_ranks())

    def select_columns(self, index: Tensor) -> "Variable":
        """Returns the columns given by a mask or by indices, and reuses their sorted values."""
        if index.dtype == torch.bool and index.all():
            return self
        selected = Variable(
            self.values[:, index], self.is_categorical[index], self.has_discrete_type[index]
        )
        selected.sorted_columns = self.sorted_columns[index].contiguous()
        return selected

    def select_rows(self, index: Tensor | slice) -> "Variable":
        """Returns the rows given by a mask, indices or a slice."""
        return Variable(self.values[index], self.is_categorical, self.has_discrete_type)

    def append_columns(self, other: "Variable") -> "Variable":
        """Returns the joint variable of paired samples, and reuses their sorted values."""
        joint = Variable(
            torch.cat([self.values, other.values], 1),
            torch.cat([self.is_categorical, other.is_categorical]),
            torch.cat([self.has_discrete_type, other.has_discrete_type]),
        )
        joint.sorted_columns = torch.cat([self.sorted_columns, other.sorted_columns])
        return joint

    def drop_constant_columns(self) -> "Variable":
        """Returns the columns that have more than one level."""
        return self.select_columns(self.level_counts > 1)


def hash_rows(x: Tensor) -> Tensor:
    """Returns a 64-bit hash of each row, which is far cheaper than ``unique(dim=0)``."""
    generator = torch.Generator().manual_seed(0)
    multipliers = torch.empty(2, x.shape[1], dtype=torch.int64).random_(generator=generator) | 1
    multipliers = multipliers.to(x.device)

    def hash_chunk(x: Tensor) -> Tensor:
        bits = (x.double() + 0.0).view(torch.int64)  # The addition turns -0.0 into 0.0.
        for multiplier in multipliers:
            bits.bitwise_xor_(bits >> 32).mul_(multiplier)
        return bits.sum(1)

    return map_row_chunks(hash_chunk, x, x.shape[1] + 1)


def find_first_rows(codes: Tensor) -> Tensor:
    """Returns the first index of each of the consecutive ``codes``."""
    first = codes.new_full((int(codes.max()) + 1,), len(codes))
    return first.scatter_reduce_(0, codes, torch.arange(len(codes), device=codes.device), "amin")


def encode_by_first_appearance(values: Tensor) -> Tensor:
    """Returns codes ``(N,)`` from 0 that do not depend on how the distinct values were coded."""
    codes = values.unique(return_inverse=True)[1]
    return find_first_rows(codes).argsort().argsort()[codes]
