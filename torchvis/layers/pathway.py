"""The retina-cortex model of Malo 2020."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from .._utils.checks import ValueRange, as_float
from .._utils.devices import is_eager
from .._utils.tensors import map_chunks
from .base import Identity
from .chain import Chain
from .colour.adaptation import VonKries
from .colour.saturation import Saturation
from .colour.spaces import ATD, D65, LMS, Space
from .spatial.dct import DCTCSF, compute_dct_frequencies
from .spatial.normalization import DivisiveNormalization
from .state import Values

Variant = Literal["baseline", "flexible", "rigid", "linear"]

# The paper gives no values. A tenth and ten times the baseline are our choice.
SEMISATURATION = {"baseline": 0.05, "flexible": 0.005, "rigid": 0.5, "linear": None}
# The standard deviation of a pool, in cycles per degree, is POOL_SLOPE * frequency + POOL_OFFSET.
POOL_SLOPE, POOL_OFFSET = 0.3, 3
# Smaller kernel entries are set to 0: subnormal products would be many times slower.
MIN_KERNEL_ENTRY = 1e-17
# On a CPU, large inputs are processed in chunks of rows with this many values, which fit the cache.
CHUNK_SIZE = 2**19
# The types of each stage that transform every block independently.
STAGE_TYPES = {
    "r1": (LMS,),
    "x1": (VonKries, Identity),
    "r2": (ATD,),
    "x2": (Saturation, Identity),
    "r3": (DCTCSF,),
    "x3": (DivisiveNormalization, Identity),
}


def build_frequency_kernel(block: int, pixels_per_degree: float) -> Tensor:
    """Returns the ``(block**2, block**2)`` kernel that pools nearby frequencies, excluding DC."""
    f = compute_dct_frequencies(block, pixels_per_degree)
    width = POOL_SLOPE * f.norm(dim=1, keepdim=True) + POOL_OFFSET
    logits = -(f[:, None] - f[1:]).square().sum(2) / (2 * width**2)
    kernel = nn.functional.pad(logits.softmax(1), (1, 0))
    return kernel.where(kernel > MIN_KERNEL_ENTRY, 0)


class Pathway(Chain):
    """Three linear and nonlinear stages, from images to V1 (Malo 2020, Eq. 2).

    Its layers are named after their outputs: ``r1`` :class:`LMS`, ``x1`` :class:`VonKries`,
    ``r2`` :class:`ATD`, ``x2`` :class:`Saturation`, ``r3`` :class:`DCTCSF` and ``x3``
    :class:`DivisiveNormalization`. A slice is a :class:`Chain`.

    Shape: ``(B, 3, H, W)`` in, ``(B, 3 * block**2, H / block, W / block)`` out.

    Arguments:
        block: The side length of a DCT block, in pixels.
        pixels_per_degree: The sampling rate, per degree of visual angle.
        variant: ``"flexible"`` and ``"rigid"`` lower and raise the semisaturation. ``"linear"``
            omits adaptation, saturation and normalization.
        learnable: Whether the parameters of every layer are trained.
        adaptation: Whether to adapt to the white.
        white: Its cone responses, ``(3,)`` or ``(B, 3)``.
        source: The colour space of the input, as for :class:`LMS`.
        value_range: ``(black, white)`` of float sRGB inputs, or ``"imagenet"``. By default it is
            [0, 1], and inputs that appear to be in another range are rejected.

    >>> pathway, images = Pathway(), torch.rand(2, 3, 16, 16)
    >>> pathway(images).shape
    torch.Size([2, 192, 2, 2])
    >>> torch.allclose(pathway.inverse(pathway(images)), images, atol=1e-3)
    True
    """

    r1: LMS
    r3: DCTCSF

    def __init__(
        self,
        block: int = 8,
        pixels_per_degree: float = 60.0,
        variant: Variant = "baseline",
        learnable: bool = False,
        adaptation: bool = True,
        white: Values = D65,
        source: Space = "srgb",
        value_range: ValueRange = None,
    ) -> None:
        if variant not in SEMISATURATION:
            raise ValueError(
                f"got variant {variant!r}, expected one of {', '.join(SEMISATURATION)}"
            )
        semisaturation = SEMISATURATION[variant]
        adaptation = adaptation and semisaturation is not None
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            r1=LMS(source, learnable, value_range),
            x1=VonKries(white, learnable) if adaptation else Identity(),
            r2=ATD(adaptation, learnable),
            x2=Saturation(learnable=learnable) if semisaturation else Identity(),
            r3=DCTCSF(block, pixels_per_degree, learnable),
            x3=Identity(),
        )
        if semisaturation:
            kernel = build_frequency_kernel(block, pixels_per_degree)
            layers["x3"] = DivisiveNormalization(
                3 * block**2, kernel, semisaturation, learnable=learnable
            )
        super().__init__(layers)
        self.block, self.pixels_per_degree = block, pixels_per_degree

    def responses(self, images: Tensor) -> dict[str, Tensor]:
        """Returns every layer's response to ``images`` by its name, in ``float32`` at least."""
        x = images if getattr(images, "dtype", None) == torch.uint8 else as_float(images)
        is_single, responses = self._lacks_batch(x, backwards=False), {}
        x = x[None] if is_single else x
        for name, layer in self.named_children():
            x = layer(x)
            responses[name] = x[0] if is_single else x
        return responses

    def adapted_to(self, white: Values) -> Self:
        """Returns a pathway that shares all layers but the adaptation.

        Arguments:
            white: The cone responses to the new white, ``(3,)`` or ``(B, 3)``.
        """
        adapted = copy.copy(self)
        if isinstance(self.x1, VonKries):
            adapted._modules = {**self._modules, "x1": VonKries(white)}
        return adapted

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 3

    def _forward(self, x: Tensor) -> Tensor:
        if not self._is_blockwise(x):
            return super()._forward(x)
        x = self.r1._validate_input(x, backwards=False)
        return _map_rows(self._forward_stages, x, self.block)

    def _inverse(self, y: Tensor) -> Tensor:
        if not self._is_blockwise(y):
            return super()._inverse(y)
        return _map_rows(super()._inverse, y, 1)

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not self._is_blockwise(x):
            return super()._forward_and_log_det(x)
        x = self.r1._validate_input(x, backwards=False)
        self.r3._check_whole_blocks(x)

        def evaluate_rows(x: Tensor) -> tuple[Tensor, Tensor]:
            log_det = x.new_zeros(len(x))
            for stage in self._list_stages():
                x, term = stage._forward_and_log_det(x)
                log_det = log_det + term
            return x, log_det[:, None, None]

        y, log_dets = _map_rows(evaluate_rows, x, self.block)
        return y, log_dets.sum((1, 2))

    def _list_stages(self) -> list[Any]:
        return list(self._modules.values())

    def _forward_stages(self, x: Tensor) -> Tensor:
        """Runs the layers on validated input, without the overhead of their public methods."""
        for stage in self._list_stages():
            x = stage._forward(x)
        return x

    def _is_blockwise(self, x: Tensor) -> bool:
        """Returns whether the blocks are independent, and no hook expects a layer to be called."""
        if not is_eager() or x.ndim != 4 or list(self._modules) != list(STAGE_TYPES):
            return False
        registry = nn.modules.module
        if registry._global_forward_hooks or registry._global_forward_pre_hooks:
            return False
        stages = self._list_stages()
        return (
            all(type(stage) in types for stage, types in zip(stages, STAGE_TYPES.values()))
            and not any(map(_has_hooks, stages))
            and self.r3.block == self.block
            and (type(last := stages[-1]) is Identity or self._pools_within_block(last))
        )

    def _pools_within_block(self, normalization: DivisiveNormalization) -> bool:
        return not normalization.spatial and normalization._accepts_channels(3 * self.block**2)


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def _map_rows(function: Callable[[Tensor], Any], x: Tensor, multiple: int) -> Any:
    """Applies a function to ``(B, C, H, W)``; on a CPU, to chunks of a ``multiple`` of rows."""
    if not x.is_cpu or x.numel() <= 2 * CHUNK_SIZE:
        return function(x)
    row_count = multiple * max(CHUNK_SIZE * x.shape[2] // (multiple * x.numel()), 1)
    return map_chunks(function, x, size=row_count, dim=2)
