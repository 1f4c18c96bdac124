"""Input validation, reduction and weight handling that the quality metrics share."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._utils.checks import ImageRange, ValueRange, as_images
from .._utils.devices import disable_autocast
from .._utils.files import PathLike
from .._utils.modules import load_weights
from ..layers.state import FullPrecisionModule
from .energies import ScaleEnergies, iterate_energies

Reduction = Literal["mean", "sum", "none"]
State = dict[str, Tensor]

# A 96 dpi screen at 60 cm. The psychophysical stimuli of the fit are rendered at this value.
FITTED_PIXELS_PER_DEGREE = 40.0
# Below this, the upsampled images would take over 25 times the memory.
MIN_PIXELS_PER_DEGREE = 8.0
# Replicated padding amplifies errors at the border by about 1.3, which this much taper offsets.
BORDER_TAPER = 0.7


class PairValidator:
    """Converts an image and its reference to [0, 1], and rejects invalid ones.

    Only the reference must lie within the range: the image may come from an untrained network.
    """

    def __init__(self, value_range: ValueRange = None) -> None:
        self.image_range = ImageRange(value_range, is_strict=False)
        self.reference_range = ImageRange(value_range, is_strict=True)

    @contextlib.contextmanager
    def prepare_pair(self, image: Tensor, reference: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields both as ``(B, 3, H, W)`` of one dtype, with autocast disabled."""
        x, y = as_images(image, self.image_range), as_images(reference, self.reference_range)
        if x.shape[2:] != y.shape[2:] or not (
            x.shape[0] == y.shape[0] or x.shape[0] == 1 or y.shape[0] == 1
        ):
            raise ValueError(
                f"got shapes {tuple(image.shape)} and {tuple(reference.shape)}, expected images of "
                "one size, and as many references as images or only one; crop or resize to match"
            )
        if x.shape[2] == 0 or x.shape[3] == 0:
            raise ValueError(f"got shape {tuple(image.shape)}, expected at least 1 x 1 pixels")
        dtype = torch.promote_types(x.dtype, y.dtype)
        with disable_autocast(x):
            yield x.to(dtype), y.to(dtype)


class Comparison(FullPrecisionModule):
    """Validates a pair of batches, compares them in ``float32`` at least, and reduces the result.

    Either batch may hold one image, which is then compared with every image of the other.
    """

    def __init__(self, reduction: Reduction, value_range: ValueRange) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"got reduction {reduction!r}, expected 'mean', 'sum' or 'none'")
        self.reduction, self.validator = reduction, PairValidator(value_range)

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        """Compares each image with its reference, and applies the reduction."""
        with self.validator.prepare_pair(image, reference) as pair:
            return self._reduce_values(self._compare(*pair), image, reference)

    def _compare(self, image: Tensor, reference: Tensor) -> Tensor:
        raise NotImplementedError

    def _reduce_values(self, values: Tensor, image: Tensor, reference: Tensor) -> Tensor:
        if self.reduction == "none":
            return values[0] if image.ndim == reference.ndim == 3 else values
        return values.mean() if self.reduction == "mean" else values.sum()


class FittedComparison(Comparison):
    """A function of local energies, with parameters that were fitted at one viewing distance.

    A frozen instance has no ``state_dict`` keys, so adding it to a model keeps that model's
    checkpoints valid. It still loads a state that has them.
    """

    scales: nn.ModuleList
    border_taper: Tensor
    """How far the pooling fades towards the border; 1 in the weights of version 0.1."""

    def __init__(
        self,
        reduction: Reduction,
        pixels_per_degree: float,
        learnable: bool,
        value_range: ValueRange,
    ) -> None:
        super().__init__(reduction, value_range)
        if not MIN_PIXELS_PER_DEGREE <= pixels_per_degree < torch.inf:
            raise ValueError(
                f"got {pixels_per_degree} pixels per degree, "
                f"expected a finite number of at least {MIN_PIXELS_PER_DEGREE:g}"
            )
        self.pixels_per_degree, self.learnable = pixels_per_degree, learnable
        self.value_range = value_range
        self.register_buffer("border_taper", torch.tensor(BORDER_TAPER))

    def score_energies(self, scales: list[ScaleEnergies], pixel_errors: Tensor) -> Tensor:
        """Returns the ``(B,)`` values from the parameter-free statistics, which a fit caches."""
        raise NotImplementedError

    def migrate_state(self, state: State) -> State:
        """Returns a state of version 0.1 in today's layout, in which it gives the same values."""
        return state | {"border_taper": torch.ones(())}

    def _initialize_weights(self, weights: PathLike | None, shipped_name: str) -> None:
        """Ends the constructor of a subclass."""
        if not self.learnable:
            for module in self.modules():
                for name, buffer in list(module.named_buffers(recurse=False)):
                    module.register_buffer(name, buffer, persistent=False)

        def load_state(state: State) -> None:
            if not state:
                raise KeyError("the state is empty")
            self.load_state_dict(state)

        if weights is not None:
            path = Path(__file__).with_name(shipped_name) if weights == "shipped" else weights
            load_weights(path, load_state, f"the state of a learnable {type(self).__name__}")

    def _load_from_state_dict(self, state: State, prefix: str, *args: Any) -> None:
        saved = {k.removeprefix(prefix): state.pop(k) for k in list(state) if k.startswith(prefix)}
        if "border_taper" not in saved and any(key.startswith("scales.") for key in saved):
            saved = self.migrate_state(saved)
        if saved and not self.learnable:
            self._load_frozen_buffers(saved, prefix, errors=args[-1])
        state.update({prefix + key: value for key, value in saved.items()})
        super()._load_from_state_dict(state, prefix, *args)

    @torch.no_grad()
    def _load_frozen_buffers(self, saved: State, prefix: str, errors: list[str]) -> None:
        """Moves entries from ``saved`` to the buffers, which PyTorch skips as non-persistent."""
        for name, buffer in self.named_buffers():
            value = saved.pop(name, None)
            if value is None or value.shape != buffer.shape:
                errors.append(f"expected {prefix}{name} of shape {tuple(buffer.shape)}")
            else:
                buffer.copy_(value)

    def _iterate_energies(self, image: Tensor, reference: Tensor) -> Iterator[list[ScaleEnergies]]:
        """Yields the local energies of each strip, at the angle per pixel of the fit."""
        if self.pixels_per_degree != FITTED_PIXELS_PER_DEGREE:
            size = compute_fitted_size(image.shape[2:], self.pixels_per_degree)
            image, reference = (
                F.interpolate(x, size, mode="bicubic", antialias=True) for x in (image, reference)
            )
        return iterate_energies(image, reference, self.border_taper.to(image))

    def _pool_strips(self, strips: Iterable[list[ScaleEnergies]]) -> list[tuple[Tensor, ...]]:
        """Returns the result of each scale's ``pool_energies``, summed over the strips."""
        sums = [
            [scale.pool_energies(part) for scale, part in zip(self.scales, strip)]  # type: ignore[operator]
            for strip in strips
        ]
        return [
            tuple(functools.reduce(torch.add, parts) for parts in zip(*scale_sums))
            for scale_sums in zip(*sums)
        ]


def compute_fitted_size(size: Sequence[int], pixels_per_degree: float) -> list[int]:
    """Returns the size of an image after resampling to the angle per pixel of the fit."""
    # In integers, which torch.export can trace.
    fitted, actual = round(100 * FITTED_PIXELS_PER_DEGREE), round(100 * pixels_per_degree)
    return [(length * fitted + actual - 1) // actual for length in size]


def compute_rms(x: Tensor) -> Tensor:
    """Returns the root mean square of each item of a batch; at zero, its gradient is zero."""
    # Row by row, since one running sum over millions of pixels would lose precision.
    rows = torch.linalg.vector_norm(x, dim=-1).flatten(1)
    return torch.linalg.vector_norm(rows, dim=1) / (x.shape[-1] * rows.shape[1]) ** 0.5
