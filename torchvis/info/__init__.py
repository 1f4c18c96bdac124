"""Estimators of information, in bits."""

from .activations import LayerInformation
from .channel import redundancy_reduction, transmitted_information
from .estimate import Estimate
from .features import compute_pairwise_information, score_features, select_features
from .method import MethodOptions
from .network import layer_information
from .quantities import (
    conditional_mutual_information,
    entropy,
    kl_divergence,
    mutual_information,
    total_correlation,
)

__all__ = [
    "Estimate",
    "LayerInformation",
    "MethodOptions",
    "compute_pairwise_information",
    "conditional_mutual_information",
    "entropy",
    "kl_divergence",
    "layer_information",
    "mutual_information",
    "redundancy_reduction",
    "score_features",
    "select_features",
    "total_correlation",
    "transmitted_information",
]
