"""Standardised and whitened inputs for the predictive models."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ...flows.steps.linear import compute_robust_scale
from ..variable import MAX_SYMBOLS, Variable, encode_by_first_appearance

# A column whose standard deviation exceeds its robust scale by this factor has heavy tails, and
# is replaced by its normal scores. For a Student distribution with 3 degrees of freedom it is 1.45.
HEAVY_TAIL_RATIO = 1.4
# Values are kept within this many standard deviations, and grow logarithmically beyond.
LINEAR_RANGE = 5
# Integer columns of few levels are one-hot encoded, if that gives at most this many columns.
MAX_ONE_HOT_COLUMNS = 128
# A categorical column is encoded by this many of its most frequent categories.
MAX_CATEGORIES = 128
# Smaller eigenvalues, relative to the largest, are rounding error of float32 data.
MIN_RELATIVE_VARIANCE = 1e-11
# A network sees all columns up to this width, and else as many principal components.
MAX_NETWORK_INPUTS = 48
# The median of this many leading components has unit variance at a network's input.
REFERENCE_COMPONENTS = 7
# A norm that varies less than this, as on a sphere, is not amplified to unit variance.
MIN_NORM_STD = 0.04


@dataclass
class WhitenedInputs:
    """A variable in the coordinates of its principal components.

    Whitening uses all rows. It sees nothing of the other variable, so it cannot overfit to it.

    Attributes:
        white: ``float32`` components ``(N, r)`` with zero mean and unit variance.
        variances: Their variances ``(r,)`` before whitening, in descending order.
        columns: The standardised columns, if a network can take them all.
    """

    white: Tensor
    variances: Tensor
    columns: Tensor | None = None

    @classmethod
    def from_variable(cls, x: Variable) -> Self:
        """Encodes, standardises and whitens the columns."""
        columns = standardise_columns(x)
        variances, axes = torch.linalg.eigh(multiply_matrices(columns.T, columns) / len(x))
        is_kept = variances > MIN_RELATIVE_VARIANCE * variances[-1]
        variances, axes = variances[is_kept].flip(0), axes[:, is_kept].flip(1)
        white = multiply_matrices(columns, axes * variances.rsqrt()).float()
        is_narrow = columns.shape[1] <= MAX_NETWORK_INPUTS
        return cls(white, variances.float(), columns.float() if is_narrow else None)

    @classmethod
    def from_labels(cls, labels: Tensor) -> Self:
        """Scales the centred class indicators, which whitens them up to one null direction."""
        frequencies = labels.bincount().float() / len(labels)
        indicators = frequencies.new_zeros(len(labels), len(frequencies))
        indicators.scatter_(1, labels[:, None], 1).sub_(frequencies).mul_(frequencies.rsqrt())
        return cls(indicators, torch.full_like(frequencies, torch.inf))

    def get_leading_components(self, count: int) -> Tensor:
        """Returns principal components. Weak ones stay small, as they oscillate on a manifold."""
        variances = self.variances[:count] / self.variances[:REFERENCE_COMPONENTS].median()
        return compress_tails(self.white[:, :count] * variances.sqrt().clamp(max=1))

    def build_network_inputs(self, projection: Tensor) -> Tensor:
        """Returns a supervised ``projection`` beside the columns or the leading components."""
        columns = self.columns
        if columns is None:
            columns = self.get_leading_components(MAX_NETWORK_INPUTS)
        # A dependence through the norm, as among heavy-tailed columns, is slow to learn otherwise.
        norm = self.white[:, :MAX_NETWORK_INPUTS].square().mean(1, keepdim=True).sqrt()
        norm = (norm - norm.mean()) / norm.std().clamp(min=MIN_NORM_STD)
        return compress_tails(torch.cat([projection, columns, norm], 1))


def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Returns ``a @ b``. For large products NumPy is three times as fast as PyTorch on AMD CPUs."""
    return torch.from_numpy(a.numpy() @ b.numpy()) if a.is_cpu else a @ b


def compress_tails(z: Tensor) -> Tensor:
    """Keeps standardised values within ``LINEAR_RANGE``, and compresses the others in place."""
    is_tail = z.abs() > LINEAR_RANGE
    tail = z[is_tail]
    z[is_tail] = tail.sign() * (LINEAR_RANGE + (tail.abs() - LINEAR_RANGE).log1p())
    return z


def standardise_columns(x: Variable) -> Tensor:
    """Returns ``float64`` columns of zero mean and about unit variance, with one-hot categories."""
    has_few_levels = x.is_discrete & (x.level_counts <= MAX_SYMBOLS)
    is_encoded = x.is_categorical | (x.level_counts == 2)
    if x.level_counts[has_few_levels].sum() <= MAX_ONE_HOT_COLUMNS:
        is_encoded |= has_few_levels
    parts = [_encode_one_hot(column) for column in x.values.T[is_encoded]]
    if not is_encoded.all():
        parts.append(_standardise_numbers(x.select_columns(~is_encoded)))
    columns = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
    return columns.sub_(columns.mean(0))


def _standardise_numbers(x: Variable) -> Tensor:
    median, scale = compute_robust_scale(x.sorted_columns)
    std = x.sorted_columns.std(1)
    columns = compress_tails((x.values - median).div_(std))
    # After a ReLU the robust scale is small because of the zeros, not because of the tail.
    has_heavy_tail = (std > HEAVY_TAIL_RATIO * scale) & (x.sorted_columns[:, 0] < median)
    has_heavy_tail |= std > LINEAR_RANGE * scale
    if has_heavy_tail.any():
        columns[:, has_heavy_tail] = x.select_columns(has_heavy_tail).compute_normal_scores()
    return columns


def _encode_one_hot(column: Tensor) -> Tensor:
    codes = merge_rare_classes(encode_by_first_appearance(column), MAX_CATEGORIES)
    indicators = F.one_hot(codes).double()
    # Twice an indicator has at most unit variance. One of two indicators is enough.
    return 2 * (indicators[:, :1] if indicators.shape[1] == 2 else indicators)


def merge_rare_classes(codes: Tensor, class_count: int) -> Tensor:
    """Returns at most ``class_count`` codes. The last stands for all the rarest classes."""
    counts = codes.bincount()
    if len(counts) <= class_count:
        return codes
    return counts.argsort(descending=True, stable=True).argsort().clamp(max=class_count - 1)[codes]
