"""The base class and helpers of the colour appearance models."""

import math
from collections import OrderedDict

import torch
from torch import Tensor

from ..._utils.checks import as_colours
from ..._utils.devices import has_tangent, is_eager
from ..base import Layer
from ..chain import Chain
from ..channels import is_channels_last
from ..state import Positive, Values

WHITE = (95.047, 100.0, 108.883)
"""The XYZ of D65."""
# Regularises the points where a model's slope is 0 or infinite, far below its stated precision.
EPSILON = 1e-12
# A white with less luminance was almost certainly scaled to Y = 1.
MIN_WHITE_LUMINANCE = 2
# The colours in one CPU chunk, whose intermediate results fit the cache.
CHUNK_SIZE = 2**16


def validate_white(white: Values, absolute: bool = False) -> Tensor:
    """Returns ``white`` as XYZ ``(3,)``. An ``absolute`` model needs Y on a scale of 100."""
    xyz = Positive("white", white).start
    if xyz.shape != (3,) or (absolute and xyz[1] < MIN_WHITE_LUMINANCE):
        raise ValueError(f"got a white of {xyz.tolist()}, expected its X, Y and Z, with Y at 100")
    return xyz


def compute_power(x: Tensor, exponent: Tensor | float) -> Tensor:
    """Returns a power of positive values, about twice as fast as ``pow`` on a CPU."""
    return (x.log() * (exponent / math.log(2))).exp2_()


def is_eager_cpu_no_grad(x: Tensor) -> bool:
    """Returns whether ``x`` is an eager CPU tensor for which no derivative is tracked."""
    return is_eager() and x.is_cpu and not x.requires_grad and not has_tangent(x)


class Appearance(Chain):
    """A colour appearance model in two stages.

    Arguments:
        cones: Maps XYZ to adapted cone responses.
        opponents: Maps those to lightness and two chromatic components.
    """

    def __init__(self, cones: Layer, opponents: Layer) -> None:
        super().__init__(OrderedDict(cones=cones, opponents=opponents))

    def _forward(self, x: Tensor) -> Tensor:
        if not is_eager_cpu_no_grad(x) or x.numel() <= 3 * CHUNK_SIZE:
            return super()._forward(x)
        # The many passes are several times faster over planar chunks that stay in the cache.
        channels = as_colours(x).transpose(0, 1)
        planes = channels.reshape(1, 3, -1)
        y = torch.empty_like(planes) if is_channels_last(x) else planes.new_empty(planes.shape)
        for chunk, result in zip(planes.split(CHUNK_SIZE, 2), y.split(CHUNK_SIZE, 2), strict=True):
            planar = chunk if chunk.stride(2) == 1 else torch.stack(chunk.unbind(1), 1)
            result.copy_(super()._forward(planar))
        return y.view(channels.shape).transpose(0, 1)
