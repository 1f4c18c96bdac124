"""Input validation and conversion that all public modules share."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .devices import get_constant, is_eager

ValueRange = Sequence[float] | Sequence[Sequence[float]] | Literal["imagenet"] | None

# Calls in which a module may synchronise with an accelerator. A CUDA graph's warm-up has as many.
CHECKED_CALL_COUNT = 3
# Far above a network's overshoot, and far below the maximum of nearly any image in 0-255.
MAX_SRGB = 16
# Networks in training overshoot [0, 1] by up to 0.3, and unclipped noise adds a thin tail. Images
# in [-1, 1] or with ImageNet normalisation have a large fraction of their values beyond that.
MAX_OVERSHOOT = 0.4
MAX_OVERSHOOT_FRACTION = 0.02
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def as_float(x: Tensor) -> Tensor:
    """Scales ``uint8`` to [0, 1], and promotes half precision to ``float32``."""
    if not isinstance(x, Tensor):
        raise TypeError(f"got {type(x).__name__}, expected a tensor; use torch.as_tensor")
    if x.dtype == torch.uint8:
        return x / 255
    if not x.is_floating_point():
        raise TypeError(f"got {x.dtype}, expected floats or uint8; convert with .float()")
    return x.float() if x.dtype.itemsize < 4 else x


def as_colours(x: Tensor) -> Tensor:
    """Returns ``(B, 3, ...)``, repeating a grey channel."""
    if x.ndim < 2 or x.shape[1] not in (1, 3):
        has_channels_last = x.ndim > 2 and x.shape[-1] in (1, 3, 4)
        hint = "use .movedim(-1, -3)" if has_channels_last else "drop or flatten any alpha channel"
        raise ValueError(
            f"got shape {tuple(x.shape)}, expected (B, 3, ...) with 3 or 1 channels first; {hint}"
        )
    return x.expand(-1, 3, *x.shape[2:]) if x.shape[1] == 1 else x


class CheckSchedule:
    """Selects the calls in which a module validates tensor values.

    A CPU tensor is validated in every eager call. Reading a value from an accelerator blocks until
    its queue is empty, so there only the first calls validate. The schedule adds no state keys.

    >>> schedule, x = CheckSchedule(), torch.tensor([1.0, -1.0])
    >>> schedule.is_due(x) and not is_satisfied((x > 0).all())
    True
    """

    def __init__(self) -> None:
        self.remaining_call_count = CHECKED_CALL_COUNT

    def is_due(self, x: Tensor) -> bool:
        """Returns whether this call validates ``x``, and counts the call."""
        if not is_eager() or x.is_meta or not x.numel():
            return False
        if x.is_cpu:
            return True
        self.remaining_call_count -= 1
        return self.remaining_call_count >= 0


def is_satisfied(condition: Tensor) -> bool:
    """Evaluates a one-element condition, in a call that a :class:`CheckSchedule` selected."""
    if not condition.is_cpu:
        return bool(condition)
    # The CPU has no queue, so its assertion raises at once. Profilers report `bool` as a
    # synchronisation, which would point users at one that an accelerator never executes.
    try:
        torch._assert_async(condition)
    except RuntimeError:
        return False
    return True


class ImageRange:
    """The values that encode black and white in a module's float images.

    ``uint8`` images are always 0-255. Values are never clamped, and a tensor that requires a
    gradient is never rejected.

    Arguments:
        value_range: ``(black, white)``, each a number or one per channel, or ``"imagenet"``.
            ``None`` is ``(0, 1)``, and also rejects images that appear to be in another range.
        is_strict: Whether to reject images with many values outside the range. By default, only
            if ``value_range`` is ``None``. Values 16 ranges outside are always rejected.

    >>> ImageRange((-1, 1)).to_unit(torch.tensor([[-1.0, 0.0, 1.0]]))
    tensor([[0.0000, 0.5000, 1.0000]])
    """

    def __init__(self, value_range: ValueRange = None, is_strict: bool | None = None) -> None:
        self.value_range = value_range
        self.is_strict = value_range is None if is_strict is None else is_strict
        self.black, self.span = _parse_value_range(value_range)
        self.is_unit = self.black == (0, 0, 0) and self.span == (1, 1, 1)
        self._schedule = CheckSchedule()

    def to_unit(self, x: Tensor) -> Tensor:
        """Maps ``(B, 3, ...)`` to floats with black at 0 and white at 1, and validates them."""
        unit = as_colours(as_float(x))
        if x.dtype == torch.uint8:
            return unit
        if not self.is_unit:
            black, span = self._get_affine_map(unit)
            unit = (unit - black) / span
        if not x.requires_grad and self._schedule.is_due(unit):
            self._validate_values(unit)
        return unit

    def from_unit(self, unit: Tensor) -> Tensor:
        """Inverts :meth:`to_unit`, for float ``(B, 3, ...)``."""
        if self.is_unit:
            return unit
        black, span = self._get_affine_map(unit)
        return unit * span + black

    def _get_affine_map(self, like: Tensor) -> tuple[Tensor, Tensor]:
        constant = get_constant((self.black, self.span), like)
        black, span = constant.view(2, 3, *[1] * (like.ndim - 2))
        return black, span

    def _validate_values(self, unit: Tensor) -> None:
        low, high = unit.amin(), unit.amax()
        if is_satisfied((low >= -MAX_OVERSHOOT) & (high <= 1 + MAX_OVERSHOOT)):
            return
        # Counting, unlike the extremes, is not affected by a NaN in another image.
        distance = (unit - 0.5).abs_()
        is_invalid = (distance > MAX_SRGB - 0.5).any()
        if self.is_strict:
            is_invalid |= (distance > 0.5 + MAX_OVERSHOOT).float().mean() > MAX_OVERSHOOT_FRACTION
        if is_satisfied(~is_invalid):
            return
        values = self.from_unit(unit)[~unit.isnan()]
        expected = "[0, 1]" if self.value_range is None else f"value_range={self.value_range!r}"
        hint = "pass value_range=(-1, 1) or 'imagenet', or (0, 1) if the overshoot is intended"
        if self.value_range is not None:
            hint = "pass the value_range that the images use"
        elif values.max() > MAX_SRGB:
            hint = "divide by 255, or pass uint8 or value_range=(0, 255)"
        raise ValueError(
            f"got values from {values.min():.4g} to {values.max():.4g}, "
            f"expected sRGB in {expected}; {hint}"
        )


def _parse_value_range(value_range: ValueRange) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns black, and white minus black, for each of three channels."""
    if value_range is None:
        return (0.0,) * 3, (1.0,) * 3
    if isinstance(value_range, str) and value_range == "imagenet":
        black = tuple(-mean / std for mean, std in zip(IMAGENET_MEAN, IMAGENET_STD))
        return black, tuple(1 / std for std in IMAGENET_STD)
    message = (
        f"got value_range={value_range!r}, expected 'imagenet' or finite (black, white) with "
        "black < white, each a number or one per channel"
    )
    try:
        black, white = (
            tuple(torch.as_tensor(end, dtype=torch.float64, device="cpu").expand(3).tolist())
            for end in value_range
        )
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(message) from error
    span = tuple(high - low for low, high in zip(black, white))
    if not all(0 < width < math.inf for width in span):
        raise ValueError(message)
    return black, span


def as_images(x: Tensor, image_range: ImageRange | None = None) -> Tensor:
    """Returns sRGB images as ``(B, 3, H, W)`` floats with white at 1, or raises an error.

    Arguments:
        x: ``(B, C, H, W)`` or ``(C, H, W)``, with 1 or 3 channels; float or ``uint8``.
        image_range: The calling module's range. Without one, every call validates [0, 1].

    >>> as_images(torch.full((1, 2, 2), 255, dtype=torch.uint8)).sum()
    tensor(12.)
    """
    if isinstance(x, Tensor) and x.ndim != 4:
        if x.ndim != 3:
            raise ValueError(f"got shape {tuple(x.shape)}, expected (B, 3, H, W) or (3, H, W)")
        x = x[None]
    return (image_range or ImageRange()).to_unit(x)
