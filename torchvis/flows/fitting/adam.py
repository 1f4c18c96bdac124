"""Adam for small networks, whose training time is dominated by operator overhead."""

from collections.abc import Sequence

import torch
from torch import Tensor

# One minus Adam's beta_1 and beta_2, and its epsilon.
MEAN_RATE, SQUARE_RATE, EPSILON = 0.1, 0.01, 1e-8
# The running average of the weights spans about the last eighth of the steps so far.
AVERAGING_RATE = 8


class AveragedAdam:
    """Adam with Polyak averaging on one flat vector, so that an update is a few operator calls.

    Arguments:
        initial: The initial weights.
        like: Gives the dtype and the device.
        masks: Marks the entries of each weight that are trained; by default all.

    Attributes:
        weights: Views of the flat vector that require gradients.
    """

    def __init__(
        self, initial: Sequence[Tensor], like: Tensor, masks: Sequence[Tensor] | None = None
    ) -> None:
        self.shapes = [weight.shape for weight in initial]
        self.flat = torch.cat([weight.flatten().to(like) for weight in initial])
        self.mask = torch.cat([mask.flatten().to(like) for mask in masks]) if masks else None
        self.average = self.flat.clone()
        self.mean, self.square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self.step_count = 0
        self.weights = [weight.requires_grad_() for weight in self._split_weights(self.flat)]

    def update_weights(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        """Takes one step, with one gradient per weight. Call it with gradients disabled."""
        gradient = torch.cat([part.flatten() for part in gradients])
        if self.mask is not None:
            gradient.mul_(self.mask)
        gradient.nan_to_num_(0, 0, 0)
        self.step_count += 1
        self.mean.lerp_(gradient, MEAN_RATE)
        self.square.lerp_(gradient.square_(), max(SQUARE_RATE, 1 / self.step_count))
        self.flat.addcdiv_(self.mean, self.square.sqrt().add_(EPSILON), value=-learning_rate)
        self.average.lerp_(self.flat, min(1.0, AVERAGING_RATE / self.step_count))

    def copy_averaged_weights(self) -> list[Tensor]:
        """Returns a copy of the running average of the weights."""
        return self._split_weights(self.average.clone())

    def _split_weights(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([shape.numel() for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes)]
