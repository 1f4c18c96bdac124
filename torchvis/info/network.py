"""Information at the layers of any network."""

import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from .._utils.modules import use_eval_mode
from .activations import LayerInformation, check_options, measure_layer
from .recording import ChannelDim, Recorder, call_model, parse_batch


def layer_information(
    model: nn.Module,
    inputs: Tensor | Iterable[Any],
    layers: Sequence[str] | None = None,
    noise: float = 0.05,
    samples: int = 10_000,
    patch: int = 1,
    method: str = "flow",
    seed: int = 0,
    channel_dim: ChannelDim = None,
) -> dict[str, LayerInformation]:
    """Runs a network in evaluation mode, and measures the output of each named layer.

    Arguments:
        model: The network. Its mode and hooks are restored afterwards.
        inputs: One batch, or an iterable of batches. A batch is a tensor, a tuple
            ``(inputs, labels)``, or a mapping of keyword arguments that may include ``"labels"``
            and ``"attention_mask"``.
        layers: Names as in ``model.named_modules()``; by default the model's children.
        noise: The standard deviation of the sensor noise, as a fraction of each channel's.
        samples: The most samples per layer: positions of a feature map or tokens for the terms of
            Eq. 8, and inputs for ``label_information``.
        patch: The side length of the blocks of a feature map that count as one sample.
        method: The estimator of the terms of Eq. 8, as in :func:`entropy`.
        seed: Seeds the choice of samples, the noise and the estimators.
        channel_dim: The channel axis of outputs with over two dimensions, for all layers or by
            name. By default it is inferred.

    Returns:
        A result per layer. A layer's second call in one forward pass is ``"NAME#2"``, and further
        tensors of its output are ``"NAME[1]"`` or ``"NAME[KEY]"``.

    >>> import torch
    >>> network = nn.Sequential(nn.Identity(), nn.Threshold(100, 0))
    >>> labels = torch.arange(400) % 2
    >>> x = torch.randn(400, 3, generator=torch.Generator().manual_seed(0)) + 10 * labels[:, None]
    >>> result = layer_information(network, [(x, labels)])
    >>> [f"{layer.label_information:.1f}" for layer in result.values()]
    ['1.0', '0.0']
    """
    check_options(noise, method)
    recorder = Recorder(model, layers, samples, patch, channel_dim, seed)
    with use_eval_mode(model):
        _record_batches(recorder, [inputs] if _is_single_batch(inputs) else inputs)
    recorded = recorder.collect_samples()
    if not recorded:
        raise ValueError(
            f"got no output from {list(recorder.layers)}, expected a batch that runs these layers"
        )
    if layers and (unused := [name for name in recorder.layers if name not in recorded]):
        warnings.warn(f"the layers {unused} did not run, so they have no result", stacklevel=2)
    results = {}
    for name, layer_samples in recorded.items():
        try:
            results[name] = measure_layer(layer_samples, noise, method, seed)
        except ValueError as error:
            raise ValueError(f"layer {name!r}: {error}") from error
    if not any(result.get_finite_values() for result in results.values()):
        name, result = next(iter(results.items()))
        raise ValueError(f"layer {name!r}: {result.entropy.warnings[0]}")
    return results


def _is_single_batch(inputs: Any) -> bool:
    if isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[0], Tensor | Mapping):
        return parse_batch(inputs).labels is not None
    return isinstance(inputs, Tensor | Mapping)


def _record_batches(recorder: Recorder, batches: Iterable[Any]) -> None:
    labels: list[Any] = []
    reads_all = False
    for batch in map(parse_batch, batches):
        recorder.attach_hooks(batch)
        try:
            call_model(recorder.model, batch.inputs)
        finally:
            recorder.remove_hooks()
        for name, message in recorder.errors.items():
            raise ValueError(f"layer {name!r}: {message}")
        if reads_all:
            continue
        labels += batch.labels or []
        if recorder.has_enough_responses and (not labels or len(labels) >= recorder.samples):
            # The first inputs of a data set that is sorted by class would miss most classes.
            reads_all = isinstance(batches, Sized) and _is_sorted_by_class(labels)
            if not reads_all:
                return


def _is_sorted_by_class(labels: list[Any]) -> bool:
    change_count = sum(first != second for first, second in pairwise(labels))
    return bool(labels) and change_count < len(set(labels)) <= len(labels) / 2
