"""Forward hooks that sample the outputs of named layers."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._utils.samples import (
    MAX_DIMENSIONS,
    MIN_SAMPLES,
    create_generator,
    disable_grad_and_autocast,
    promote_to_float,
)
from .batches import Batch
from .layout import LayoutTracker, get_channel_convention, iterate_tensors
from .pooling import choose_grid, pool_positions
from .reservoir import Reservoir

ChannelDim = int | Mapping[str, int] | None

# Bounds the length of an error message.
MAX_LISTED_LAYERS = 60


def count_required_responses(width: int) -> int:
    """The fewest samples of ``width`` channels that give a covariance of full, stable rank."""
    return 2 * width + MIN_SAMPLES


class LayerSamples(NamedTuple):
    """What was recorded of one tensor.

    Attributes:
        responses: ``(N, C)``, a row per position or patch.
        features: ``(M, d)``, a row per labelled input, or ``None`` without labels.
        labels: The ``M`` labels.
    """

    responses: Tensor
    features: Tensor | None = None
    labels: Sequence[Any] = ()

    def drop_non_finite_rows(self) -> "LayerSamples":
        """Returns the samples without those that overflowed, as they may in mixed precision."""
        responses = self.responses[self.responses.isfinite().all(1)]
        if self.features is None:
            return LayerSamples(responses)
        is_finite = self.features.isfinite().all(1)
        labels = list(compress(self.labels, is_finite.tolist()))
        return LayerSamples(responses, self.features[is_finite], labels)


@dataclass
class _Stream:
    """The samples of one tensor in the output of one call of a layer."""

    layer: str
    responses: Reservoir
    features: Reservoir
    width: int
    # The first tensor of a layer's first call. These decide when a recording is complete.
    is_primary: bool
    grid: tuple[int, ...] | None = None
    labels: list[Any] = field(default_factory=list)


class Recorder:
    """Samples the outputs of layers between :meth:`attach_hooks` and :meth:`remove_hooks`.

    The arguments are those of :func:`~torchvis.info.layer_information`. A hook never raises, so
    that recording cannot stop a training run.

    Attributes:
        errors: Why a layer cannot be measured, by name.
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str] | None,
        samples: int,
        patch: int = 1,
        channel_dim: ChannelDim = None,
        seed: int = 0,
    ) -> None:
        if min(samples, patch) < 1:
            raise ValueError(f"got samples={samples} and patch={patch}, expected positive integers")
        self.model, self.samples, self.patch = model, samples, patch
        self.channel_dim, self.seed = channel_dim, seed
        self.layers, self.are_layers_named = _find_layers(model, layers), bool(layers)
        if isinstance(channel_dim, Mapping) and (unknown := channel_dim.keys() - self.layers):
            raise ValueError(
                f"got channel_dim for {sorted(unknown)}, expected keys in {list(self.layers)}"
            )
        self.streams: dict[str, _Stream] = {}
        self.errors: dict[str, str] = {}
        self.skipped: set[str] = set()
        self.call_counts: Counter[str] = Counter()
        self.is_paused = False
        self.hooks = ExitStack()

    @property
    def has_enough_responses(self) -> bool:
        """Whether each layer that has run has as many positions as it keeps."""
        reservoirs = [stream.responses for stream in self.streams.values() if stream.is_primary]
        return all(reservoir.seen_count >= reservoir.capacity for reservoir in reservoirs)

    def attach_hooks(self, batch: Batch) -> None:
        """Starts to record the forward passes on one batch."""
        self.remove_hooks()
        self.batch, self.layout, self.is_paused = batch, LayoutTracker(), False
        self.was_training, self.call_counts = self.model.training, Counter()
        # The fused transformer kernels would return nested tensors.
        self.hooks.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        # A compiled graph would ignore new hooks. Nothing is compiled unless Dynamo is loaded.
        if "torch._dynamo" in sys.modules:
            self.hooks.enter_context(torch.compiler.set_stance("force_eager"))
        for module in filter(get_channel_convention, self.model.modules()):
            self.hooks.enter_context(module.register_forward_hook(self.layout.observe_output))
        for name, module in self.layers.items():
            self.hooks.enter_context(module.register_forward_hook(partial(self._record_call, name)))

    def remove_hooks(self) -> None:
        """Leaves the model as it was."""
        self.hooks.close()

    def discard_labels(self) -> None:
        """Forgets the labelled inputs so far."""
        for stream in self.streams.values():
            stream.features, stream.labels = self._create_reservoir(self.samples), []

    def collect_samples(self) -> dict[str, LayerSamples]:
        """Returns the samples of each recorded tensor, in the order of the layers."""
        samples = {}
        for key, stream in self.streams.items():
            samples[key] = LayerSamples(stream.responses.get_rows()[1])
            if stream.labels:
                positions, features = stream.features.get_rows()
                labels = [stream.labels[position] for position in positions.tolist()]
                samples[key] = LayerSamples(samples[key].responses, features, labels)
        order = {name: index for index, name in enumerate(self.layers)}
        return dict(sorted(samples.items(), key=lambda item: order[self.streams[item[0]].layer]))

    def _create_reservoir(self, capacity: int) -> Reservoir:
        return Reservoir(capacity, create_generator(self.seed, "reservoir"))

    def _create_stream(self, name: str, width: int, is_primary: bool) -> _Stream:
        required_count = count_required_responses(width) if width <= MAX_DIMENSIONS else 0
        responses = self._create_reservoir(max(self.samples, required_count))
        return _Stream(name, responses, self._create_reservoir(self.samples), width, is_primary)

    def _record_call(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        # A change of mode marks another callback's forward pass, such as one that logs images.
        if self.is_paused or self.model.training != self.was_training:
            return
        self.call_counts[name] += 1
        call_key = name if self.call_counts[name] == 1 else f"{name}#{self.call_counts[name]}"
        tensors = list(iterate_tensors(output))
        if not tensors and self.are_layers_named:
            self.errors[call_key] = f"got {type(output).__name__}, expected a non-scalar tensor"
        for index, (suffix, tensor) in enumerate(tensors):
            key = call_key + suffix if index else call_key
            if key in self.skipped or (index and not tensor.is_floating_point()):
                continue
            try:
                with disable_grad_and_autocast(tensor):
                    self._record_tensor(key, name, tensor.detach())
            except ValueError as error:
                self.skipped.add(key)
                self.streams.pop(key, None)
                # Further tensors, such as attention weights, often have no fixed channels.
                if not index:
                    self.errors[key] = str(error)

    def _record_tensor(self, key: str, name: str, output: Tensor) -> None:
        if not output.numel():
            return
        activations = self._move_channels_last(name, output)
        labels, mask = self.batch.labels, self.batch.token_mask
        batch_size = len(labels) if labels else None if mask is None else len(mask)
        batch_dim = self.layout.infer_batch_dim(activations, batch_size) if batch_size else None
        activations = activations.movedim(batch_dim or 0, 0)
        mask = (
            mask.to(output.device)
            if mask is not None and mask.shape == activations.shape[:-1]
            else None
        )
        responses = _extract_patches(activations, self.patch)
        if key not in self.streams:
            self.streams[key] = self._create_stream(name, responses.shape[-1], key == name)
        stream = self.streams[key]
        if responses.shape[-1] != stream.width:
            raise ValueError(
                f"got {stream.width} channels in one batch and {responses.shape[-1]} in another, "
                "expected a fixed number; pass channel_dim if they lie on another axis"
            )
        stream.responses.add_rows(responses, mask)
        if labels and batch_dim is not None:
            stream.grid = stream.grid or choose_grid(activations)
            stream.features.add_rows(
                pool_positions(promote_to_float(activations), stream.grid, mask)
            )
            stream.labels += labels

    def _move_channels_last(self, name: str, output: Tensor) -> Tensor:
        if output.is_complex():
            raise ValueError(f"got an output of type {output.dtype}, expected real numbers")
        if output.ndim <= 2:
            return output.reshape(len(output), -1)
        dim = (
            self.channel_dim.get(name)
            if isinstance(self.channel_dim, Mapping)
            else self.channel_dim
        )
        dim = self.layout.infer_channel_dim(output, self.layers[name]) if dim is None else dim
        if dim is None or not -output.ndim <= dim < output.ndim:
            raise ValueError(
                f"cannot identify the channel axis in an output of shape {tuple(output.shape)}; "
                f"pass that axis as channel_dim, or as channel_dim={{{name!r}: axis}}"
            )
        return output.movedim(dim, -1)


def _extract_patches(activations: Tensor, patch: int) -> Tensor:
    """Joins the channels in each ``patch`` x ``patch`` block of a ``(B, H, W, C)`` feature map."""
    if patch == 1 or activations.ndim != 4:
        return activations
    height, width = (min(patch, size) for size in activations.shape[1:3])
    return activations.unfold(1, height, height).unfold(2, width, width).flatten(3)


def _find_layers(model: nn.Module, names: Sequence[str] | None) -> dict[str, nn.Module]:
    """Returns the named modules, or the children. A container stands for its members."""
    modules = dict(model.named_modules(remove_duplicate=False))
    names = (
        [names] if isinstance(names, str) else names or list(dict(model.named_children())) or [""]
    )
    if unknown := [name for name in names if name not in modules]:
        known = sorted(list(modules)[1:], key=lambda name: name.count("."))[:MAX_LISTED_LAYERS]
        raise ValueError(
            f"got layers {unknown}, expected some of model.named_modules(), such as {known}"
        )
    layers: dict[str, nn.Module] = {}
    for name in names:
        module = modules[name]
        is_container = isinstance(module, nn.ModuleList | nn.ModuleDict)
        if is_container and type(module).forward is nn.Module.forward:
            members = [f"{name}.{child}" for child, _ in module.named_children()]
            layers |= _find_layers(model, members) if members else {}
        else:
            layers[name] = module
    return layers
