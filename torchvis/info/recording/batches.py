"""The inputs, labels and padding mask in what a data loader yields."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from ..encoding import decode_one_hot, encode_columns

# The keys of a mapping that hold labels, in order of precedence.
LABEL_KEYS = ("labels", "label", "targets", "target", "y")
MASK_KEY = "attention_mask"


class Batch(NamedTuple):
    """The parts of a batch of ``B`` inputs.

    Attributes:
        inputs: A tensor, or a mapping of keyword arguments.
        labels: ``B`` values, or ``None`` unless the batch has one label per input.
        token_mask: ``(B, T)``, false at padding, or ``None``.
    """

    inputs: Any
    labels: list[Any] | None = None
    token_mask: Tensor | None = None


def parse_batch(batch: Any) -> Batch:
    """Accepts inputs, ``(inputs, labels, ...)``, or a mapping with one of ``LABEL_KEYS``."""
    inputs, *candidates = batch if isinstance(batch, tuple | list) and batch else [batch]
    mask = None
    if isinstance(inputs, Mapping):
        candidates += [inputs[key] for key in LABEL_KEYS if key in inputs]
        inputs = {key: value for key, value in inputs.items() if key not in LABEL_KEYS}
        mask = inputs.get(MASK_KEY)
    labels = next(filter(None, map(_convert_labels, candidates)), None)
    return Batch(inputs, labels, mask != 0 if isinstance(mask, Tensor) else None)


def _convert_labels(item: Any) -> list[Any] | None:
    """Returns one value per input, or ``None`` for other targets, such as segmentation masks."""
    if isinstance(item, tuple | list):
        return list(item) if all(isinstance(value, str | int | float) for value in item) else None
    if not isinstance(item, Tensor | np.ndarray) or item.ndim not in (1, 2):
        return None
    if item.ndim == 2 and item.shape[1] > 1:
        values = decode_one_hot(encode_columns(item)).values
        return values[:, 0].long().tolist() if values.shape[1] == 1 else None
    return item.flatten().tolist()


def call_model(model: nn.Module, inputs: Any) -> None:
    """Runs a model on its own device. Of a mapping, it gets the entries that ``forward`` names."""
    parameter = next(model.parameters(), None)

    def move_value(value: Any) -> Any:
        if isinstance(value, Tensor) and parameter is not None:
            return value.to(parameter.device)
        return value

    if not isinstance(inputs, Mapping):
        model(move_value(inputs))
        return
    inputs = {key: move_value(value) for key, value in inputs.items()}
    parameters = inspect.signature(model.forward).parameters
    tensors = {key: value for key, value in inputs.items() if isinstance(value, Tensor)}
    if named := {key: value for key, value in inputs.items() if key in parameters}:
        model(**named)
    elif any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values()):
        model(**tensors)
    elif len(tensors) == 1:
        model(*tensors.values())
    else:
        raise ValueError(
            f"got a batch with the keys {list(inputs)}, expected one tensor or some of the "
            f"parameters of the model's forward: {list(parameters)}"
        )
