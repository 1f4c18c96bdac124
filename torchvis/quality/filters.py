"""Binomial low-pass filters with replicated borders."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._utils.devices import get_constant, is_eager, needs_derivative

# Odd lengths treat an edge alike on either side of a sample, which limits aliasing under shifts.
NARROW, WIDE = (1, 2, 1), (1, 4, 6, 4, 1)
# A CPU's convolution vectorises over channels. With fewer, sums of slices are faster.
MIN_CONVOLUTION_CHANNEL_COUNT = 6


def blur_planes(
    x: Tensor, taps: tuple[int, ...] = NARROW, stride: int = 1, dilation: int = 1
) -> Tensor:
    """Filters both spatial axes of ``(B, C, H, W)``.

    A stride of 2 returns ``H // 2 + 1`` rows: the last lies on or past the border.

    >>> blur_planes(torch.tensor([[[[0.0, 0.0, 4.0, 0.0, 0.0]]]]))
    tensor([[[[0., 1., 2., 1., 0.]]]])
    """
    if x.is_cpu and is_eager() and x.shape[1] < MIN_CONVOLUTION_CHANNEL_COUNT:
        function = _SliceBlur.apply if needs_derivative(x) else _blur_slices
        return function(x, taps, stride, dilation)
    # With several contiguous channels, CUDA's depthwise kernel runs, which has no TensorFloat-32.
    padded = F.pad(x.contiguous(), _get_padding(taps, stride, dilation), mode="replicate")
    kernel = [[row * column / sum(taps) ** 2 for column in taps] for row in taps]
    weight = get_constant(((tuple(map(tuple, kernel)),),) * x.shape[1], x)
    return F.conv2d(padded, weight, stride=stride, dilation=dilation, groups=x.shape[1])


def _get_padding(taps: tuple[int, ...], stride: int, dilation: int) -> tuple[int, ...]:
    radius = dilation * (len(taps) // 2)
    return (radius, radius + stride - 1) * 2


@functools.cache
def _get_slices(taps: tuple[int, ...], stride: int, dilation: int) -> list[list[tuple]]:
    """Returns, for the rows and then the columns, the index of the input of each tap."""
    span = dilation * (len(taps) - 1)
    slices = [slice(start, start - span or None, stride) for start in range(0, span + 1, dilation)]
    return [[(..., part, slice(None)) for part in slices], [(..., part) for part in slices]]


def _blur_slices(x: Tensor, taps: tuple[int, ...], stride: int, dilation: int) -> Tensor:
    """Computes the convolution as a sum of shifted slices."""
    x = F.pad(x, _get_padding(taps, stride, dilation), mode="replicate")
    for indices in _get_slices(taps, stride, dilation):
        first, *middle, last = (x[index] for index in indices)
        x = first + last
        for weight, part in zip(taps[1:], middle):
            x.add_(part, alpha=weight)
    return x.div_(sum(taps) ** 2)


class _SliceBlur(torch.autograd.Function):
    """Accumulates the adjoint in place, where autograd would allocate one tensor per slice."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *options: Any) -> Tensor:
        ctx.input_shape, ctx.options = x.shape, options
        return _blur_slices(x, *options)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _blur_slices(tangent, *ctx.options)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        taps, padding = ctx.options[0], _get_padding(*ctx.options)
        for dim, indices in zip((3, 2), reversed(_get_slices(*ctx.options))):
            shape = list(gradient.shape)
            shape[dim] = ctx.input_shape[dim] + sum(padding[:2])
            total = gradient.new_zeros(shape)
            for weight, index in zip(taps, indices):
                total[index].add_(gradient, alpha=weight / sum(taps))
            gradient = total
        like = gradient[:, :, :1, :1].expand(ctx.input_shape)  # Only its shape is read.
        return torch.ops.aten.replication_pad2d_backward(gradient, like, padding), None, None, None
