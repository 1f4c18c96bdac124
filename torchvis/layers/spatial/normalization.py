"""Divisive normalization."""

from collections.abc import Callable
from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.checks import CheckSchedule, is_satisfied
from ..._utils.devices import get_exact_dtype
from ..base import Layer, sum_per_sample
from ..channels import apply_channel_matrix, broadcast_channels
from ..power import apply_signed_power, compute_log_slope, invert_signed_power
from ..state import Positive, Values
from .fused_normalization import KNEE, normalize_responses
from .systems import compute_log_dets, solve_systems


class DivisiveNormalization(Layer):
    r"""Divides each response by the pooled energy of its neighbours (Malo 2020, section 2.1).

    .. math:: y = K \, \mathrm{sign}(x) \, \frac{|x|^\gamma}{b + H |x|^\gamma}

    The power has a parabolic origin, as in :class:`Saturation`. The inverse solves a linear
    system per position, and rejects responses that no input can produce.

    Shape: any feature map ``(B, C, ...)``, or samples ``(N, C)``; the same out.

    Arguments:
        channels: :math:`C`. With it, each channel learns its own parameters.
        kernel: :math:`H \geq 0`; by default the mean over channels. An ``(n, n)`` kernel acts on
            each group of ``n`` channels. An ``(n, n, h, w)`` kernel also pools over space.
        semisaturation: :math:`b > 0`; like the next two, one value or one per channel.
        exponent: :math:`\gamma`, above 0 and at most 2.
        gain: :math:`K > 0`.
        window: The side length, in positions, of a square over which the energy is averaged.
            Pooling over space, in either way, leaves no inverse and no log-determinant.
        dilation: The spacing of the taps of a spatial kernel, in positions.
        learnable: Whether :math:`H`, :math:`b`, :math:`\gamma` and :math:`K` are trained.
        learn_exponent: Whether ``learnable`` covers :math:`\gamma`. Fixed at 1, it costs nothing.

    >>> layer = DivisiveNormalization(kernel=[[0.75, 0.25], [0.25, 0.75]])
    >>> layer.forward_and_log_det(torch.tensor([[0.2, -0.1]]))
    (tensor([[ 0.8889, -0.5714]]), tensor([1.3941]))
    """

    unit_exponent: bool

    def __init__(
        self,
        channels: int | None = None,
        kernel: Values | None = None,
        semisaturation: Values = 0.05,
        exponent: Values = 1.0,
        gain: Values = 1.0,
        window: int = 1,
        dilation: int = 1,
        learnable: bool = False,
        learn_exponent: bool = True,
    ) -> None:
        super().__init__()
        if kernel is None and channels:
            kernel = torch.full((channels, channels), 1 / channels, dtype=torch.float64)
        self.kernel = None if kernel is None else Positive("kernel", kernel, learnable, zeros=True)
        shape = (1, 1) if self.kernel is None else tuple(self.kernel.start.shape)
        is_odd = all(length % 2 for length in (window, *shape[2:]))
        if len(shape) not in (2, 4) or shape[0] != shape[1] or not is_odd or window < 1:
            raise ValueError(
                f"got a kernel of shape {shape} and a window of {window}, "
                "expected (n, n) or (n, n, h, w), with h, w and the window odd"
            )
        self.channels, self.group, self.window, self.dilation = channels, shape[0], window, dilation
        self.spatial = window > 1 or len(shape) == 4

        def expand_channels(value: Values) -> Tensor:
            values = torch.as_tensor(value, dtype=torch.float64)
            return values.expand(channels) if channels else values

        learn_exponent = learnable and learn_exponent
        self.semisaturation = Positive("semisaturation", expand_channels(semisaturation), learnable)
        self.exponent = Positive("exponent", expand_channels(exponent), learn_exponent, limit=2)
        self.gain = Positive("gain", expand_channels(gain), learnable)
        self._schedule = CheckSchedule()
        _detect_unit_exponent(self)
        self.register_load_state_dict_post_hook(_detect_unit_exponent)

    def denominator(self, energy: Tensor) -> Tensor:
        """Returns :math:`b + H e` for ``energy`` :math:`e`, ``(B, C, ...)``."""
        if self.kernel is None:
            pool = energy.mean(1, keepdim=True)
        elif (kernel := self.kernel(energy)).ndim == 2:
            pool = apply_channel_matrix(kernel, energy)
        else:
            dtype = get_exact_dtype(energy, for_convolution=True)
            group_count = energy.shape[1] // self.group
            weights = kernel.to(dtype).repeat(group_count, 1, 1, 1)
            pool = F.conv2d(energy.to(dtype), weights, None, 1, "same", self.dilation, group_count)
            pool = pool.to(energy.dtype)
        if self.window > 1:
            pool = F.avg_pool2d(pool, self.window, 1, self.window // 2, count_include_pad=False)
        return pool + broadcast_channels(self.semisaturation(energy), energy)

    @override
    def in_range(self, y: Tensor) -> Tensor:
        denominator = self._solve_denominator(y / broadcast_channels(self.gain(y), y))
        return sum_per_sample(denominator <= 0) == 0

    def _accepts_channels(self, count: int) -> bool:
        return count == (self.channels or count) and count % self.group == 0

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 1 or (x.ndim == 3 and self._accepts_channels(x.shape[0]))

    def _validate_input(self, x: Tensor, backwards: bool) -> Tensor:
        if x.ndim < 2 or not self._accepts_channels(x.shape[1]):
            expected = self.channels or f"a multiple of {self.group}"
            raise ValueError(f"got shape {tuple(x.shape)}, expected {expected} channels second")
        return x

    def _apply_curve(self, function: Callable[..., Tensor], x: Tensor) -> Tensor:
        """Applies the signed power or its inverse."""
        if self.unit_exponent:
            return x
        return function(x, broadcast_channels(self.exponent(x), x), KNEE)

    def _forward(self, x: Tensor) -> Tensor:
        gain = self.gain(x)
        if self.kernel is None or self.spatial:
            signed = self._apply_curve(apply_signed_power, x)
            return signed / self.denominator(signed.abs()) * broadcast_channels(gain, x)
        kernel, semisaturation = self.kernel(x), self.semisaturation(x).expand(x.shape[1])
        exponent = None if self.unit_exponent else self.exponent(x).expand(x.shape[1])
        return normalize_responses(x, kernel, semisaturation, exponent, gain)

    def _inverse(self, y: Tensor) -> Tensor:
        ratio = y / broadcast_channels(self.gain(y), y)
        denominator = self._solve_denominator(ratio)
        is_unreachable = sum_per_sample(denominator <= 0) > 0
        if self._schedule.is_due(y) and not is_satisfied(~is_unreachable.any()):
            raise ValueError(
                f"got {is_unreachable.sum()} of {len(y)} responses that no input can produce, "
                "expected outputs of this layer; scale them down, or select with in_range"
            )
        # A call that cannot raise the error returns NaN for those items, not a wrong input.
        validity = y.new_ones(y.shape[0]).masked_fill(is_unreachable, torch.nan)
        signed = ratio * denominator * broadcast_channels(validity[:, None], y)
        return self._apply_curve(invert_signed_power, signed)

    def _log_det(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[1]

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kernel, gain = self._get_system_kernel(x), broadcast_channels(self.gain(x), x)
        signed = self._apply_curve(apply_signed_power, x)
        denominator = self.denominator(signed.abs())
        ratio, diagonal = signed / denominator, gain.log() - denominator.log()
        if not self.unit_exponent:
            diagonal = diagonal + self._apply_curve(compute_log_slope, x)
        gains = _split_groups(ratio.abs(), len(kernel))
        coupling = compute_log_dets(kernel, gains.flatten(1)).view(gains.shape[1:])
        return ratio * gain, sum_per_sample(diagonal.expand_as(x)) + sum_per_sample(coupling)

    def _solve_denominator(self, ratio: Tensor) -> Tensor:
        """Returns the denominators for ``ratio = y / K``: all positive only if an input exists."""
        kernel = self._get_system_kernel(ratio)
        semisaturation = self.semisaturation(ratio).expand(ratio.shape[1])
        constants = broadcast_channels(semisaturation, ratio).expand_as(ratio)
        gains, constants = (_split_groups(x, len(kernel)) for x in (ratio.abs(), constants))
        solution = solve_systems(kernel, gains.flatten(1), constants.flatten(1))
        return solution.reshape(gains.shape).movedim(0, 2).flatten(1, 2)

    def _get_system_kernel(self, x: Tensor) -> Tensor:
        if self.spatial:
            raise ValueError("pooling over space leaves no inverse and no log-determinant")
        count = x.shape[1]
        return x.new_full((count, count), 1 / count) if self.kernel is None else self.kernel(x)


def _split_groups(x: Tensor, size: int) -> Tensor:
    """Views ``(B, C, ...)`` as ``(size, B, C / size, ...)``."""
    return x.unflatten(1, (x.shape[1] // size, size)).movedim(2, 0)


def _detect_unit_exponent(layer: DivisiveNormalization, *_: Any) -> None:
    """Records whether the exponent is frozen at 1, in which case the power is skipped."""
    is_frozen = not list(layer.exponent.parameters()) and not layer.exponent.start.is_meta
    layer.unit_exponent = is_frozen and bool((layer.exponent() == 1).all())
