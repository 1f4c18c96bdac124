"""Samples of the activations of any network, for the estimators."""

from .batches import Batch, call_model, parse_batch
from .recorder import ChannelDim, LayerSamples, Recorder, count_required_responses

__all__ = [
    "Batch",
    "ChannelDim",
    "LayerSamples",
    "Recorder",
    "call_model",
    "count_required_responses",
    "parse_batch",
]
