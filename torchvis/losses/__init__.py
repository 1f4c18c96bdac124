"""Differentiable measures of information, in bits, to add to any loss."""

from .modules import (
    ConditionalMutualInformation,
    Entropy,
    MutualInformation,
    TotalCorrelation,
    TransmittedInformation,
)

__all__ = [
    "ConditionalMutualInformation",
    "Entropy",
    "MutualInformation",
    "TotalCorrelation",
    "TransmittedInformation",
]
