"""Divisive normalization with a hand-written backward pass, in chunks that stay in the cache.

Autograd would store a dozen intermediate results of the input's size, and read each from memory.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._utils.devices import disable_autocast, is_eager, needs_derivative
from ..channels import (
    apply_channel_matrix,
    broadcast_channels,
    is_channels_last,
    sum_outer_products,
)
from ..fused import can_fuse, differentiate_reference, needs_reference_backward
from ..power import apply_signed_power

# Below this magnitude the power becomes a parabola, so that its slope stays finite.
KNEE = 1e-4
# The values in one CPU chunk. Smaller chunks are dominated by the overhead of each operator.
CHUNK_SIZE = 2**19
# With fewer values, autograd's backward pass in C++ is faster.
MIN_FUSED_SIZE = 2**16


def normalize_responses(
    x: Tensor, kernel: Tensor, semisaturation: Tensor, exponent: Tensor | None, gain: Tensor
) -> Tensor:
    """Returns ``K s / (b + H |s|)``, where ``s`` is the signed power of ``x``.

    Arguments:
        x: ``(B, C, ...)``.
        kernel: ``H``, ``(n, n)``, which pools each group of ``n`` channels.
        semisaturation: ``b``, ``(C,)``.
        exponent: ``(C,)``, or ``None`` for 1.
        gain: ``K``, ``(C,)`` or a scalar.
    """
    tensors = [t for t in (x, kernel, semisaturation, exponent, gain) if t is not None]
    is_fused = is_eager() and x.numel() >= MIN_FUSED_SIZE and can_fuse(*tensors)
    if is_fused and len(kernel) == x.shape[1]:
        # Dividing the parameters by the gain saves a pass over the input.
        return _compute_fused(x, kernel / gain[..., None], semisaturation / gain, exponent)
    function = _compute_fused if is_fused else _compute_reference
    return function(x, kernel, semisaturation, exponent) * broadcast_channels(gain, x)


def _compute_fused(
    x: Tensor, kernel: Tensor, semisaturation: Tensor, exponent: Tensor | None
) -> Tensor:
    parameters = kernel, semisaturation, exponent
    tensors = [tensor for tensor in (x, *parameters) if tensor is not None]
    # Samples (N, C) are one channels-last item with N positions.
    items = x.T[None] if x.ndim == 2 else x.flatten(2)
    y = _FusedNormalization.apply(items, *parameters, needs_derivative(*tensors))
    if x.ndim == 2 or is_channels_last(x):
        return y.mT.view(x.movedim(1, -1).shape).movedim(-1, 1)
    return y.view(x.shape)


def _compute_reference(
    x: Tensor, kernel: Tensor, semisaturation: Tensor, exponent: Tensor | None
) -> Tensor:
    if exponent is not None:
        x = apply_signed_power(x, broadcast_channels(exponent, x), KNEE)
    denominator = apply_channel_matrix(kernel, x.abs()) + broadcast_channels(semisaturation, x)
    return x / denominator


class _FusedNormalization(torch.autograd.Function):
    """The reference for ``(B, C, P)``. Besides its input, it saves the denominator and ``log2(m)``.

    With ``m = max(|x|, KNEE)`` and ``deficit = |x| - m``, the signed power is
    ``s = x * gain * (1 + bend)``, where ``gain = m**(exponent - 1)`` and
    ``bend = deficit * (exponent - 1) / KNEE``. Its slope is ``gain * (exponent + 2 * bend)``.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        kernel: Tensor,
        semisaturation: Tensor,
        exponent: Tensor | None,
        is_recorded: bool,
    ) -> Tensor:
        y, offset = torch.empty_like(x), semisaturation[:, None, None]
        saved: list[Tensor | None] = []
        curve = None if exponent is None else _Curve(exponent)
        for x_chunk, y_chunk in _split_chunks(x, y):
            signed, logarithm = x_chunk, None
            energy = torch.abs(x_chunk, out=_allocate_chunk(x_chunk))
            if curve is not None:
                clamped = energy.clamp(min=KNEE)
                bend = energy.sub_(clamped).mul_(curve.bend_slope)
                logarithm = clamped.log2_()
                gain = curve.compute_gain(logarithm)
                signed = gain.addcmul_(gain, bend).mul_(x_chunk)
                torch.abs(signed, out=energy)
            denominator = apply_channel_matrix(kernel, energy).add_(offset)
            torch.div(signed, denominator, out=y_chunk)
            if is_recorded:
                saved += denominator, logarithm
        ctx.save_for_backward(x, kernel, semisaturation, exponent, *saved)
        return y

    @staticmethod
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, kernel, semisaturation, exponent, *saved = ctx.saved_tensors
        with disable_autocast(x):
            if needs_reference_backward(y_gradient):
                inputs = x, kernel, semisaturation, exponent
                return *differentiate_reference(_compute_reference, inputs, y_gradient), None
            return *_compute_gradients(ctx, x, kernel, exponent, saved, y_gradient), None


def _compute_gradients(
    ctx: Any,
    x: Tensor,
    kernel: Tensor,
    exponent: Tensor | None,
    saved: list[Tensor],
    y_gradient: Tensor,
) -> tuple[Tensor | None, ...]:
    x_gradient, transposed_kernel = torch.empty_like(x), kernel.T.contiguous()
    curve = None if exponent is None else _Curve(exponent)
    kernel_terms, semisaturation_terms, exponent_terms = [], [], []
    _, learns_kernel, learns_semisaturation, learns_exponent, _ = ctx.needs_input_grad
    chunks = zip(_split_chunks(x, y_gradient, x_gradient), saved[::2], saved[1::2])
    for (x_chunk, output_gradient, gradient), denominator, logarithm in chunks:
        signed, workspace, pool_gradient = (
            x_chunk,
            _allocate_chunk(x_chunk),
            _allocate_chunk(x_chunk),
        )
        if curve is not None:
            deficit = torch.abs(x_chunk, out=_allocate_chunk(x_chunk)).clamp_(max=KNEE).sub_(KNEE)
            gain = curve.compute_gain(logarithm)
            power = gain * x_chunk
            knee_term = power * deficit
            signed = power.addcmul_(knee_term, curve.bend_slope)

        # `gradient` becomes that of s, and `pool_gradient` minus that of the denominator.
        torch.div(output_gradient, denominator, out=gradient)
        torch.mul(gradient, signed, out=pool_gradient).div_(denominator)
        if learns_kernel:
            energy = torch.abs(signed, out=workspace)
            kernel_terms.append(sum_outer_products(pool_gradient, energy, len(kernel)))
        if learns_semisaturation:
            semisaturation_terms.append(pool_gradient.sum((0, 2, 3)))
        energy_gradient = apply_channel_matrix(transposed_kernel, pool_gradient)
        gradient.addcmul_(energy_gradient, torch.sign(signed, out=workspace), value=-1)

        if curve is not None:
            if learns_exponent:  # ds / d exponent = s * ln(m) + x * gain * deficit / KNEE
                derivative = knee_term.addcmul_(signed, logarithm, value=KNEE * math.log(2))
                exponent_terms.append(derivative.mul_(gradient).sum((0, 2, 3)))
            gradient.mul_(deficit.mul_(2 * curve.bend_slope).add_(curve.exponent).mul_(gain))
    sums = (kernel_terms, -1), (semisaturation_terms, -1), (exponent_terms, 1 / KNEE)
    return x_gradient, *(
        torch.stack(terms).sum(0) * factor if terms else None for terms, factor in sums
    )


class _Curve:
    """The per-channel constants of the signed power."""

    def __init__(self, exponent: Tensor) -> None:
        self.exponent = exponent[:, None, None]
        self.gain_exponent = self.exponent - 1
        self.bend_slope = self.gain_exponent / KNEE

    def compute_gain(self, logarithm: Tensor) -> Tensor:
        return (logarithm * self.gain_exponent).exp2_()


def _allocate_chunk(like: Tensor) -> Tensor:
    """Returns a dense chunk, in which the pool over all items is one matrix product."""
    memory_format = torch.channels_last if is_channels_last(like) else torch.contiguous_format
    return torch.empty_like(like, memory_format=memory_format)


def _split_chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yields aligned views ``(1, C, b, p)`` of tensors ``(B, C, P)``: items, or a part of one."""
    batch_size, channel_count, position_count = tensors[0].shape
    limit = (
        max(CHUNK_SIZE // channel_count, 1) if tensors[0].is_cpu else batch_size * position_count
    )
    item_count = max(limit // position_count, 1)
    views = [tensor.transpose(0, 1)[None] for tensor in tensors]
    for item in range(0, batch_size, item_count):
        for start in range(0, position_count, limit):
            index = ..., slice(item, item + item_count), slice(start, start + limit)
            yield tuple(view[index] for view in views)
