"""Storage of the constants, learned values and fitted tables of layers."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, override

import torch
from torch import Tensor, nn

from .._utils.checks import CheckSchedule, is_satisfied
from .._utils.devices import is_eager, is_fake_mode, multiply_matrices

Values = float | Sequence[float] | Sequence[Sequence[float]] | Tensor

# A learned change stays below this, so that no optimiser step can overflow or zero a value.
MAX_CHANGE = 8.0


def list_frozen_buffers(module: nn.Module) -> list[Tensor] | None:
    """Returns all buffers of a module, or ``None`` if it has any trainable state."""
    # Several times faster than `module.buffers()`, which matters on small inputs.
    modules: list[Any] = [module]
    buffers: list[Tensor] = []
    for member in modules:
        if member._parameters:
            return None
        buffers += (buffer for buffer in member._buffers.values() if buffer is not None)
        modules += (child for child in member._modules.values() if child is not None)
    return None if any(buffer.requires_grad for buffer in buffers) else buffers


def cache_if_frozen[M: nn.Module, T](method: Callable[[M, Tensor], T]) -> Callable[[M, Tensor], T]:
    """Caches ``method(module, like)``, which derives constants from a frozen module's buffers.

    The result is read-only. It is recomputed for another dtype or device of ``like``, and after a
    buffer is replaced or modified (other than through ``.data``, which PyTorch does not track).
    """
    cache: weakref.WeakKeyDictionary[M, tuple[list, list[Tensor], T]] = weakref.WeakKeyDictionary()

    @functools.wraps(method)
    def get_cached(module: M, like: Tensor) -> T:
        if not is_eager() or is_fake_mode() or (buffers := list_frozen_buffers(module)) is None:
            return method(module, like)
        # Inference tensors have no version, and a CUDA graph must not refer to evictable memory.
        is_captured = like.is_cuda and torch.cuda.is_current_stream_capturing()
        if is_captured or any(map(Tensor.is_inference, buffers)):
            return method(module, like)
        key = [like.dtype, like.device, *((id(buffer), buffer._version) for buffer in buffers)]
        if (entry := cache.get(module)) is None or entry[0] != key:
            with torch.inference_mode(False), torch.no_grad():
                # Holding the buffers keeps their ids from being reused.
                entry = cache[module] = key, buffers, method(module, like)
        return entry[2]

    return get_cached


class FullPrecisionModule(nn.Module):
    """Keeps its tensors in full precision through ``.half()`` and ``.bfloat16()``."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def apply_without_demotion(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            is_demoted = converted.is_floating_point() and converted.dtype.itemsize < 4
            return tensor.to(converted.device) if is_demoted else converted

        return super()._apply(apply_without_demotion, recurse)


class Coefficient(FullPrecisionModule):
    """An exact initial value and a bounded change to it, which is learned or frozen.

    The state has the same keys either way, so learned values load into a frozen layer. Weight
    decay pulls towards the initial value.

    Arguments:
        value: The initial value, of any shape.
        learnable: Whether the change is a parameter.
    """

    start: Tensor
    change: Tensor

    def __init__(self, value: Values, learnable: bool = False) -> None:
        super().__init__()
        start = torch.as_tensor(value, dtype=torch.float64)
        self.register_buffer("start", start.clone(memory_format=torch.contiguous_format))
        change = torch.zeros(start.shape, device=start.device)
        self.change = nn.Parameter(change) if learnable else nn.Buffer(change)

    def forward(self, like: Tensor | None = None) -> Tensor:
        """Returns the value. With ``like``, it has that dtype and device, and is read-only."""
        return self._compute_value(self.change) if like is None else self._get_value(like)

    @cache_if_frozen
    def _get_value(self, like: Tensor) -> Tensor:
        return self._compute_value(like)

    def _compute_value(self, like: Tensor) -> Tensor:
        change = MAX_CHANGE * torch.tanh(self.change.to(like) / MAX_CHANGE)
        return self._apply_change(self.start.to(like), change)

    def _apply_change(self, start: Tensor, change: Tensor) -> Tensor:
        return start + change


class Positive(Coefficient):
    """A coefficient that stays within ``(0, limit]``.

    Arguments:
        name: The parameter's name, for error messages.
        value: The initial value, of any shape.
        learnable: Whether the change is a parameter.
        limit: The upper bound.
        zeros: Whether entries may be 0. Those entries remain 0.
        schedule: Limits the validation of ``value``, for a coefficient built in every step.

    >>> Positive("gain", [2.0, 3.0])()
    tensor([2., 3.])
    """

    def __init__(
        self,
        name: str,
        value: Values,
        learnable: bool = False,
        limit: float = math.inf,
        zeros: bool = False,
        schedule: CheckSchedule | None = None,
    ) -> None:
        super().__init__(value, learnable)
        self.limit = limit
        if not (schedule or CheckSchedule()).is_due(self.start):
            return
        is_valid = self.start >= 0 if zeros else self.start > 0
        is_valid &= (self.start <= limit) & self.start.isfinite()
        if not is_satisfied(is_valid.all()):
            raise ValueError(
                f"got {name} = {self.start.detach()[~is_valid][0]:g}, expected a finite value "
                + ("of 0 or more" if zeros else "above 0")
                + (f" and at most {limit:g}" if limit < math.inf else "")
            )

    def _apply_change(self, start: Tensor, change: Tensor) -> Tensor:
        scaled = start * change.exp()
        return scaled if self.limit == math.inf else scaled / (1 + (scaled - start) / self.limit)


class Invertible(Coefficient):
    """A square matrix that stays invertible: two triangular factors multiply the initial value."""

    def _apply_change(self, start: Tensor, change: Tensor) -> Tensor:
        eye = torch.eye(len(start), dtype=start.dtype, device=start.device)
        lower, upper = eye + change.tril(-1).tanh(), change.triu(1).tanh() + eye * change.exp()
        return multiply_matrices(multiply_matrices(lower, upper), start)


class Fitted(FullPrecisionModule):
    """A module whose buffers take their shapes from ``fit``, or from a saved state.

    A view that is assigned to a buffer is copied. ``torch.save`` would write its whole storage,
    which can hold training samples, and safetensors rejects strided tensors.

    Arguments:
        names: The buffers, which are empty until then.
    """

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        is_buffer = name in self.__dict__.get("_buffers", ()) and isinstance(value, Tensor)
        if is_buffer and is_eager() and not _owns_storage(value):
            value = value.clone(memory_format=torch.contiguous_format)
        super().__setattr__(name, value)

    def check_fitted(self) -> None:
        """Raises a ``ValueError`` if the module is neither fitted nor loaded."""
        if not any(buffer.numel() for buffer in self.buffers(recurse=False)):
            raise ValueError(f"{type(self).__name__} is not fitted; call fit, or load a state")

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            if isinstance(saved := state.get(prefix + name), Tensor):
                setattr(self, name, torch.empty_like(saved, device=buffer.device))
        super()._load_from_state_dict(state, prefix, *args)


def _owns_storage(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
