"""Selects the estimator of mutual information for each mix of labels and continuous variables."""

import torch
from torch import Tensor

from .condition import Condition
from .inputs import Variable
from .labels import (
    LabelFeatures,
    compute_label_features,
    estimate_discrete_information,
    estimate_label_information,
)
from .partition import Partition
from .regression import estimate_continuous_information


def estimate_information(x: Variable, y: Variable, given: Variable | None = None) -> Tensor:
    """Returns ``I(x; y | given)`` in nats."""
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return estimate_continuous_information(x, y, Condition(given, len(x)))
    x, labels = (x, y) if isinstance(y, Partition) else (y, x)
    assert isinstance(labels, Partition)
    if isinstance(given, Tensor):
        return _apply_chain_rule(x, labels, compute_label_features(given))
    if isinstance(x, Partition):
        return estimate_discrete_information(x, labels, given)
    return estimate_label_information(compute_label_features(x), labels, given)


def _apply_chain_rule(x: Variable, labels: Partition, given_features: LabelFeatures) -> Tensor:
    """Returns ``I(x, given; labels) - I(given; labels)`` for a continuous condition."""
    if isinstance(x, Partition):
        joint = estimate_discrete_information(x, labels, None)
        joint = joint + estimate_label_information(given_features, labels, x)
    else:
        pairs = zip(given_features[:2], compute_label_features(x)[:2])
        for_chi_square, for_discriminant = (torch.cat(pair, 1) for pair in pairs)
        features = LabelFeatures(for_chi_square, for_discriminant, for_discriminant.shape[1])
        joint = estimate_label_information(features, labels)
    return joint - estimate_label_information(given_features, labels)
