"""Which axes of an activation hold the channels and the batch.

A shape does not tell: ``(B, 64, 64, 64)`` may come from a ResNet or from a Swin transformer. But
convolutions write their channels to axis 1 and linear layers to the last axis, so the latest
such module in the forward pass shows how many channels there are and where they were.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

CHANNELS_FIRST_TYPES = (
    nn.modules.conv._ConvNd,
    nn.modules.batchnorm._BatchNorm,
    nn.GroupNorm,
    nn.MaxPool1d,
    nn.AvgPool1d,
    nn.AdaptiveAvgPool1d,
)
CHANNELS_LAST_TYPES = (nn.Linear, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
# Subclasses of these often take channels first, as ConvNeXt's LayerNorm2d does.
EXACT_CHANNELS_LAST_TYPES = (nn.LayerNorm, nn.RMSNorm)


def iterate_tensors(output: Any, suffix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yields the non-scalar tensors in a module's output, each with an index such as ``[1][0]``."""
    if isinstance(output, Tensor):
        if output.ndim and not output.is_nested:
            yield suffix, output
    elif isinstance(output, Mapping | tuple | list):
        for key, value in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from iterate_tensors(value, f"{suffix}[{key}]")
    elif is_dataclass(output):
        yield from iterate_tensors(vars(output), suffix)


def get_channel_convention(module: nn.Module) -> int | None:
    """Returns the axis, 1 or -1, to which a module's type writes channels, if it has one."""
    if isinstance(module, CHANNELS_FIRST_TYPES):
        return 1
    if type(module) in EXACT_CHANNELS_LAST_TYPES:
        return -1 if len(module.normalized_shape) == 1 else None  # type: ignore[arg-type]
    return -1 if isinstance(module, CHANNELS_LAST_TYPES) else None


class _Reference(NamedTuple):
    """An activation whose channel axis is known."""

    axis: int
    shape: tuple[int, ...]
    channel_stride: int
    address: int


class LayoutTracker:
    """Follows one forward pass. Use :meth:`observe_output` as the hook of the known modules."""

    def __init__(self) -> None:
        self.reference: _Reference | None = None
        self.conventions: dict[nn.Module, int] = {}
        self.is_sequence_first = False

    def observe_output(self, module: nn.Module, inputs: Any, output: Any) -> None:
        """Remembers the layout of the output of a module that has a channel convention."""
        _, tensor = next(iterate_tensors(output), ("", None))
        if tensor is not None and tensor.ndim > 2 and (axis := get_channel_convention(module)):
            self.reference = _Reference(axis, tensor.shape, tensor.stride(axis), tensor.data_ptr())
            self.conventions[module] = axis
            self.is_sequence_first |= not getattr(module, "batch_first", True)

    def infer_channel_dim(self, output: Tensor, module: nn.Module) -> int | None:
        """Returns the channel axis of a module's output, 1 or -1, or ``None`` if it is unclear."""
        if (reference := self.reference) is None:
            return 1 if output.ndim > 3 else None
        channel_count = reference.shape[reference.axis]
        matches = [axis for axis in (1, -1) if output.shape[axis] == channel_count]
        positions = _drop_axis(output.shape, reference.axis)
        has_same_positions = positions == _drop_axis(reference.shape, reference.axis)
        if len(matches) == 2:
            return self._resolve_equal_sizes(output, module, reference)
        if has_same_positions:
            return reference.axis
        if matches:
            return matches[0]
        # Such as a pixel shuffle, which changes both the channels and the positions.
        return 1 if reference.axis == 1 and output.ndim == len(reference.shape) else None

    def _resolve_equal_sizes(
        self, output: Tensor, module: nn.Module, reference: _Reference
    ) -> int | None:
        other_axis = -reference.axis
        is_transposed_view = output.stride(other_axis) == reference.channel_stride
        is_reshaped = (
            output.numel() == math.prod(reference.shape) and output.shape != reference.shape
        )
        if is_transposed_view or (is_reshaped and output.ndim == len(reference.shape)):
            return other_axis
        # A block that uses both conventions, or turns a feature map into tokens, may have
        # transposed and copied its result.
        conventions = {self.conventions.get(part) for part in module.modules()}
        may_transpose = conventions >= {1, -1} or output.ndim != len(reference.shape)
        is_unclear = may_transpose and output.data_ptr() != reference.address
        return None if is_unclear else reference.axis

    def infer_batch_dim(self, activations: Tensor, batch_size: int) -> int | None:
        """Returns the batch axis of channels-last activations, if one has that size."""
        axes = (0,) if activations.ndim != 3 else (1, 0) if self.is_sequence_first else (0, 1)
        return next((axis for axis in axes if activations.shape[axis] == batch_size), None)


def _drop_axis(shape: tuple[int, ...], axis: int) -> list[int]:
    return [size for index, size in enumerate(shape) if index != axis % len(shape)]
