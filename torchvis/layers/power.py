"""A signed power law with a parabola at the origin, where a power's slope is 0 or infinite."""

import torch
from torch import Tensor

# At an exponent of 2 the parabola has no linear term, and the root would divide 0 by 0.
MIN_LINEAR_TERM = 1e-15


def _split_at_knee(x: Tensor, exponent: Tensor, knee: Tensor | float) -> tuple[Tensor, Tensor]:
    """Returns ``(exponent - 1) * ln max(|x|, knee)`` and ``max(knee - |x|, 0)``."""
    magnitude = x.abs()
    deficit = (knee - magnitude).relu_()
    return (magnitude + deficit).log() * (exponent - 1), deficit


def apply_signed_power(x: Tensor, exponent: Tensor, knee: Tensor | float) -> Tensor:
    r"""Returns :math:`\mathrm{sign}(x) |x|^\gamma`, or :math:`x (a + b |x|)` below the knee.

    Arguments:
        x: Values of any shape.
        exponent: :math:`\gamma` in (0, 2], broadcastable to ``x``.
        knee: The magnitude at which both branches have the same value and slope.

    >>> apply_signed_power(torch.tensor([-4.0, 0.0, 9.0]), torch.tensor(0.5), 1e-3)
    tensor([-2.0000,  0.0000,  3.0000])
    """
    log_gain, deficit = _split_at_knee(x, exponent, knee)
    power = x * log_gain.exp_()
    return torch.addcmul(power, power, deficit * ((1 - exponent) / knee))


def compute_log_slope(x: Tensor, exponent: Tensor, knee: Tensor | float) -> Tensor:
    """Returns the logarithm of the derivative of :func:`apply_signed_power`."""
    log_gain, deficit = _split_at_knee(x, exponent, knee)
    return log_gain + (exponent + deficit * (2 * (1 - exponent) / knee)).log()


def invert_signed_power(y: Tensor, exponent: Tensor, knee: Tensor | float) -> Tensor:
    """Returns the ``x`` that :func:`apply_signed_power` maps to ``y``."""
    ratio = y / knee**exponent
    magnitude = ratio.abs()
    excess = (magnitude - 1).relu()
    # Each branch is 1 in the other's domain, so their product needs no `where`, which is slow.
    linear = (2 - exponent).clamp(min=MIN_LINEAR_TERM)
    inner = ratio / (1 + excess)
    inner = inner / (linear + (linear**2 + 4 * (exponent - 1) * inner.abs()).sqrt())
    return inner * (1 + excess) ** (1 / exponent) * (2 * knee)
