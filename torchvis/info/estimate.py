"""The result of an estimator."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

LN2 = math.log(2)


@dataclass(frozen=True)
class Estimate:
    """A quantity in bits, with its uncertainty. ``float(estimate)`` is its value.

    Arguments:
        value: The estimate in bits, within the range that the quantity can take.
        stderr: The standard deviation to expect over fresh samples. It does not cover bias.
        warnings: Why the value is infinite, or may be biased by more than ``stderr``.
        raw_value: The estimate before it was clipped to that range; by default ``value``.

    >>> print(Estimate(1.5, 0.03) - Estimate(1.0, 0.04))
    0.500 ± 0.050 bits
    """

    value: float
    stderr: float = 0.0
    warnings: tuple[str, ...] = ()
    raw_value: float = math.nan

    def __post_init__(self) -> None:
        if math.isnan(self.raw_value):
            object.__setattr__(self, "raw_value", self.value)

    @property
    def reliable(self) -> bool:
        """Whether there are no warnings."""
        return not self.warnings

    def clip_to_range(self, low: float, high: float = math.inf) -> "Estimate":
        """Returns the estimate with its value clipped, and ``raw_value`` unchanged.

        Arguments:
            low: The least possible value, in bits.
            high: The greatest possible value, in bits.

        >>> estimate = Estimate(-0.01, 0.02).clip_to_range(0)
        >>> estimate.value, estimate.raw_value
        (0.0, -0.01)
        """
        return replace(self, value=float(min(max(self.value, low), high)))

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __str__(self) -> str:
        return "; ".join([f"{self.value:.3f} ± {self.stderr:.3f} bits", *self.warnings])

    def __neg__(self) -> "Estimate":
        return replace(self, value=-self.value, raw_value=-self.raw_value)

    def __add__(self, other: "Estimate | float") -> "Estimate":
        """Returns the sum of two estimates with independent errors."""
        other = other if isinstance(other, Estimate) else Estimate(float(other))
        return Estimate(
            self.value + other.value,
            math.hypot(self.stderr, other.stderr),
            tuple(dict.fromkeys(self.warnings + other.warnings)),
            self.raw_value + other.raw_value,
        )

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        return self + -other


def estimate_mean(terms: Tensor) -> Estimate:
    """Returns the mean of one term per sample, in nats, as an estimate in bits."""
    return Estimate(float(terms.mean()) / LN2, float(terms.std()) / len(terms) ** 0.5 / LN2)


def estimate_debiased_mean(terms: Tensor, split: int) -> Estimate:
    """Returns the mean of log-densities of models that were fitted to the first ``split`` rows.

    The means of ``terms[:split]`` and ``terms[split:]`` have opposite biases of equal size, so the
    estimate is their midpoint. A gap that may be noise is shrunk, which leaves the overall mean.
    """
    in_sample, held_out = estimate_mean(terms[:split]), estimate_mean(terms[split:])
    gap = held_out - in_sample
    shrinkage = max(1 - (gap.stderr / gap.value) ** 2, 0) if gap.value else 0
    weight = 1 - split / len(terms)
    weight += (0.5 - weight) * shrinkage
    stderr = math.hypot((1 - weight) * in_sample.stderr, weight * held_out.stderr)
    return Estimate(in_sample.value + weight * gap.value, stderr)
