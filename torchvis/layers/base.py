"""The contract that every layer implements."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._utils.checks import as_colours, as_float
from .._utils.devices import disable_autocast
from .channels import apply_channel_matrix

__all__ = [
    "ColourLayer",
    "Identity",
    "Layer",
    "apply_channel_matrix",
    "sum_over_positions",
    "sum_per_sample",
]


class Layer(nn.Module):
    r"""An invertible map :math:`y = f(x)` that knows :math:`\ln |\det \partial y / \partial x|`.

    The public methods take any float dtype or ``uint8``, with or without the batch dimension.
    They compute in ``float32`` at least, also under autocast, and return the input's dtype.

    A subclass defines ``_forward``, ``_inverse`` and ``_log_det`` for batches in full precision,
    and ``_forward_and_log_det`` if the two share work.

    >>> class Exp(Layer):
    ...     def _forward(self, x): return x.exp()
    ...     def _inverse(self, y): return y.log()
    ...     def _log_det(self, x): return x.sum(1)
    >>> Exp().forward_and_log_det(torch.tensor([0.0, 1.0]))
    (tensor([1.0000, 2.7183]), tensor(1.))
    """

    def forward(self, x: Tensor) -> Tensor:
        """Returns :math:`f(x)` for a batch ``x`` of shape ``(B, ...)``."""
        return self._run(lambda x: (self._forward(x),), x)[0]

    def inverse(self, y: Tensor) -> Tensor:
        """Returns the :math:`x` for which :math:`f(x) = y`, for a batch of outputs ``y``."""
        return self._run(lambda y: (self._inverse(y),), y, backwards=True)[0]

    def log_det(self, x: Tensor) -> Tensor:
        """Returns the log-determinant of the Jacobian at ``x``, in nats, with shape ``(B,)``."""
        return self._run(lambda x: (None, self._log_det(x)), x)[1]

    def forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the output and the log-determinant for a batch ``x``, in one pass."""
        return self._run(self._forward_and_log_det, x)

    def in_range(self, y: Tensor) -> Tensor:
        """Returns a boolean ``(B,)``: whether some input produces each item of ``y``."""
        return y.new_ones(len(y), dtype=torch.bool)

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def _log_det(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._forward(x), self._log_det(x)

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 1

    def _validate_input(self, x: Tensor, backwards: bool) -> Tensor:
        return x

    def _converts_uint8(self) -> bool:
        """Returns whether the layer scales ``uint8`` inputs itself, as a value range requires."""
        return False

    def _run(self, function: Callable[[Tensor], tuple], x: Tensor, backwards: bool = False) -> Any:
        is_uint8 = isinstance(x, Tensor) and x.dtype == torch.uint8
        batch = x if is_uint8 and not backwards and self._converts_uint8() else as_float(x)
        is_single = self._lacks_batch(batch, backwards)
        with disable_autocast(x):
            output, *rest = function(
                self._validate_input(batch[None] if is_single else batch, backwards)
            )
        # Log-determinants are not demoted: a sum over an image overflows half precision.
        if output is not None and not is_uint8 and output.dtype != x.dtype:
            output = output.to(x.dtype)
        results = (output, *rest)
        return tuple(r if r is None else r[0] for r in results) if is_single else results


class ColourLayer(Layer):
    """A layer that transforms each colour of ``(B, 3, ...)`` independently.

    A grey channel is repeated.
    """

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 1 or (x.ndim == 3 and x.shape[1] != 3 and x.shape[0] in (1, 3))

    def _validate_input(self, x: Tensor, backwards: bool) -> Tensor:
        return as_colours(x)


class Identity(Layer):
    """Replaces a stage that a model omits."""

    def _forward(self, x: Tensor) -> Tensor:
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        return y

    def _log_det(self, x: Tensor) -> Tensor:
        return x.new_zeros(x.shape[0])


def sum_per_sample(x: Tensor) -> Tensor:
    """Sums all but the batch dimension."""
    return x.sum(tuple(range(1, x.ndim))) if x.ndim > 1 else x


def sum_over_positions(log_det: Tensor, x: Tensor) -> Tensor:
    """Returns the ``(B,)`` log-determinant of a map that has ``log_det`` at each position."""
    return log_det.expand(x.shape[0]) * x.shape[2:].numel()
