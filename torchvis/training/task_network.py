"""The frozen network whose features a codec learns to preserve."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from .._utils.checks import ImageRange, ValueRange


class TaskFeatures:
    """Extracts features from a frozen network.

    It is not a module, so the network stays in evaluation mode and out of checkpoints.

    Arguments:
        network: Takes images ``(B, 3, H, W)``.
        layer_names: Submodules whose outputs are the features; by default the network's own output.
        value_range: The range of images that the network expects; see :class:`ImageRange`.
        channel_dim: The features' channel dimension; by default 1 in ``(B, C, H, W)``, and the last
            in other shapes, such as a transformer's ``(B, T, C)``.

    >>> extract = TaskFeatures(nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU()), ["0"])
    >>> [features.shape for features in extract(torch.rand(2, 3, 16, 16))]
    [torch.Size([2, 16, 8])]
    """

    def __init__(
        self,
        network: nn.Module,
        layer_names: Sequence[str] | None = None,
        value_range: ValueRange = None,
        channel_dim: int | None = None,
    ) -> None:
        self.network = network.eval().requires_grad_(False)
        self.image_range, self.channel_dim = ImageRange(value_range), channel_dim
        modules = dict(network.named_modules())
        if unknown := [name for name in layer_names or () if name not in modules]:
            children = ", ".join(name for name, _ in network.named_children())
            raise ValueError(f"got task_layers={unknown}, expected submodules such as {children}")
        self.layers = {name: modules[name] for name in layer_names or [""]}

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Maps sRGB images in [0, 1] to a ``(B, positions, channels)`` tensor for each output."""
        outputs: dict[str, list[Tensor]] = {}
        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                hooks.enter_context(
                    layer.register_forward_hook(partial(self._record_output, outputs, name))
                )
            inputs = self.image_range.from_unit(images)
            self.network(inputs.contiguous(memory_format=torch.channels_last))
        if missing := [name for name in self.layers if not outputs.get(name)]:
            raise ValueError(f"task_layers={missing} returned no float tensor; name other layers")
        return [features for name in self.layers for features in outputs[name]]

    def _record_output(
        self, outputs: dict[str, list[Tensor]], name: str, *hook_arguments: Any
    ) -> None:
        for x in tree_leaves(hook_arguments[-1]):
            if isinstance(x, Tensor) and x.is_floating_point() and x.ndim > 1:
                dim = (1 if x.ndim == 4 else -1) if self.channel_dim is None else self.channel_dim
                # The copy keeps a later in-place activation from changing the features.
                features = x.movedim(dim, -1).to(torch.float32, copy=True)
                outputs.setdefault(name, []).append(features.reshape(len(x), -1, x.shape[dim]))
