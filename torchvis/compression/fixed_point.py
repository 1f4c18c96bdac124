"""Integer arithmetic in ``float32``, which gives the same result on every device.

In exact mode, weights and activations are integers of at most 8 bits times a power of two, and
every sum stays below ``2 ** 24`` such units. No sum is rounded, in whatever order a device adds,
even where it multiplies in TensorFloat-32 or bfloat16.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from .._utils.devices import is_eager

ACTIVATION_SCALE = 32  # Activations are multiples of 1 / ACTIVATION_SCALE.
MAX_ACTIVATION = 255 / ACTIVATION_SCALE

_EXPONENT_MASK = 0x7F800000  # Of a float32.
_MIN_ROW_PEAK = 2**-10
_MAX_BIAS_UNITS = 2**16
_MIN_CONVOLUTION_ROWS = 256  # Below this, the fixed cost of a oneDNN call exceeds its gain.

_cache = WeakIdKeyDictionary()


def quantize_parameters(weight: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """Rounds each row of a layer's parameters to a power-of-two step, with weights of +-128 steps.

    The result for frozen parameters is cached until they are modified or moved.
    """
    parameters = [weight] if bias is None else [weight, bias]
    if not is_eager() or any(x.requires_grad or x.is_inference() for x in parameters):
        return _round_parameters(weight, bias)
    key = [(x.data_ptr(), x._version) for x in parameters]
    if _cache.get(weight, (None,))[0] != key:
        with torch.inference_mode(False):  # Autograd could not save an inference tensor later.
            _cache[weight] = key, _round_parameters(weight, bias)
    return _cache[weight][1]


def _round_parameters(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    rows = weight.flatten(1)
    peak = rows.abs().amax(dim=1).clamp(min=_MIN_ROW_PEAK)
    step = (peak.view(torch.int32) & _EXPONENT_MASK).view(torch.float32) / 64
    if bias is not None:
        bias = (bias / step).round().clamp(-_MAX_BIAS_UNITS, _MAX_BIAS_UNITS) * step
    return ((rows / step[:, None]).round() * step[:, None]).view(weight.shape), bias


def quantize_activation(x: Tensor, minimum: float, exact: bool) -> Tensor:
    """Clamps ``x`` to ``[minimum, MAX_ACTIVATION]``, and in exact mode rounds it to fixed point.

    Without a gradient, it overwrites ``x``.
    """
    x = F.hardtanh(x, minimum, MAX_ACTIVATION, inplace=not x.requires_grad)
    return x.mul_(ACTIVATION_SCALE).round_().mul_(1 / ACTIVATION_SCALE) if exact else x


def apply_linear(layer: nn.Linear, x: Tensor, exact: bool = False) -> Tensor:
    """Returns ``layer(x)``, in exact mode with fixed-point parameters."""
    parameters = layer.weight, layer.bias
    weight, bias = quantize_parameters(*parameters) if exact else parameters
    if not x.is_cpu or x.shape[:-1].numel() < _MIN_CONVOLUTION_ROWS:
        return F.linear(x, weight, bias)
    # oneDNN's convolution is twice as fast as MKL's matrix product on AMD processors. The dilation
    # has no effect on a 1 x 1 kernel, but makes PyTorch select oneDNN on one thread too.
    rows = x.reshape(1, 1, -1, x.shape[-1]).movedim(3, 1)
    output = F.conv2d(rows, weight[..., None, None], bias, dilation=2)
    return output.movedim(1, 3).reshape(*x.shape[:-1], -1)
