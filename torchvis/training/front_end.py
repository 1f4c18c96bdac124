"""Fits the front end to undo random viewing conditions."""

from typing import Any, override

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from .._utils.devices import disable_autocast
from ..layers.front_end.conditions import (
    ViewingConditions,
    decode_radiance,
    discount_conditions,
    encode_reflectance,
)
from ..layers.front_end.estimator import ConditionEstimator
from .front_end_conditions import apply_random_conditions, draw_views
from .muon import MuonAdam
from .outputs import export_weights

VIEW_SIZE = 64
VALIDATION_VIEW_COUNT = 8
# The loss compares images with a long toe. The steep tone curve near black would otherwise let a
# few pixels dominate the gradient.
LOSS_TOE_LEVEL = 0.15
# The gradient through clipped pixels, which lets the fit recover from subtracting too much.
CLIPPED_SLOPE = 0.1
# A region of 4 x 4 samples counts as flat below this mean difference between neighbours.
CONTRAST_WINDOW, CONTRAST_FLOOR = 4, 0.015
CONTRAST_WEIGHT = 0.4
# Above 1, one badly restored image costs more than several slightly changed ones.
LOSS_EXPONENT = 1.5
WARMUP_STEP_COUNT = 30
WEIGHT_DECAY = 0.01
ADAM_BETAS = (0.9, 0.98)
MAX_GRADIENT_NORM = 0.5


def _compute_log_contrast(images: Tensor) -> Tensor:
    differences = (images[..., ::2, ::2] - images[..., 1::2, 1::2]).abs().mean(1, keepdim=True)
    return (F.avg_pool2d(differences, CONTRAST_WINDOW // 2) + CONTRAST_FLOOR).log()


def compute_restoration_loss(images: Tensor, scenes: Tensor, estimate: ViewingConditions) -> Tensor:
    """Returns a scalar loss from the errors of the restored pixels and of their local contrast.

    The pixel error alone favours too little gain, because a dark region has small errors.

    Arguments:
        images: The scenes under some conditions, ``(B, 3, n, n)``.
        scenes: The scenes under standard viewing.
        estimate: The estimate of those conditions.
    """
    images, scenes = (x[..., 1::2, 1::2].contiguous() for x in (images, scenes))
    targets = encode_reflectance(decode_radiance(scenes), scenes.new_zeros(()), LOSS_TOE_LEVEL)
    restored = discount_conditions(images, estimate, LOSS_TOE_LEVEL)
    restored = torch.lerp(restored.clamp(0, 1), restored, CLIPPED_SLOPE)
    pixel_error = (restored - targets).abs().mean((1, 2, 3))
    log_ratio = _compute_log_contrast(restored) - _compute_log_contrast(targets)
    contrast_error = log_ratio.abs().mean((1, 2, 3))
    return ((pixel_error + CONTRAST_WEIGHT * contrast_error) ** LOSS_EXPONENT).mean()


class FrontEndFit(LightningModule):
    """Fits :class:`~torchvis.PerceptualFrontEnd` to photographs, without labels or a backbone.

    Each step applies random conditions to views of the photographs, and minimises the error of
    the restored views. The run writes ``weights.pt``, for ``PerceptualFrontEnd(weights=...)``.

    Arguments:
        view_count: The number of random views of each photograph in a batch.
        learning_rate: The peak learning rate. It falls to 0 over the second half of the run.

    >>> sum(parameter.numel() for parameter in FrontEndFit().parameters())
    33356
    """

    def __init__(self, view_count: int = 2, learning_rate: float = 0.004) -> None:
        super().__init__()
        if view_count < 1:
            raise ValueError(f"got view_count={view_count}, expected 1 or more")
        self.save_hyperparameters()
        self.estimator = ConditionEstimator()
        self.view_count, self.learning_rate = view_count, learning_rate

    def training_step(self, photos: Tensor) -> Tensor:
        """Returns the loss on sRGB ``photos`` ``(B, 3, H, W)``."""
        with disable_autocast(photos):
            scenes = draw_views(photos.float(), self.view_count, VIEW_SIZE)
            images = apply_random_conditions(scenes)
            loss = compute_restoration_loss(images, scenes, self.estimator(images))
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, photos: Tensor, batch_index: int) -> None:
        """Logs the loss on ``photos``, under conditions that depend only on ``batch_index``."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(batch_index)
            scenes = draw_views(photos.float().cpu(), VALIDATION_VIEW_COUNT, VIEW_SIZE)
            images, scenes = apply_random_conditions(scenes).to(self.device), scenes.to(self.device)
        with disable_autocast(photos):
            logs = {
                name: compute_restoration_loss(inputs, scenes, self.estimator(inputs))
                for name, inputs in (("val/loss", images), ("val/clean_loss", scenes))
            }
        self.log_dict(logs, prog_bar=True, sync_dist=True, batch_size=len(photos))

    @override
    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters(), MAX_GRADIENT_NORM)

    @override
    def on_fit_end(self) -> None:
        export_weights(self, self.estimator)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Returns Muon for the hidden layers and Adam for the rest, with a trapezoidal schedule."""
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self.estimator.named_parameters():
            is_hidden = parameter.ndim > 1 and not name.startswith(("readout", "feedback"))
            (hidden if is_hidden else others).append(parameter)
        groups: list[dict[str, Any]] = [
            {
                "params": hidden,
                "orthogonal": True,
                "lr": 2 * self.learning_rate,
                "weight_decay": WEIGHT_DECAY,
            },
            {"params": others},
        ]
        optimizer = MuonAdam(groups, self.learning_rate, ADAM_BETAS)
        step_count = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: min((step + 1) / WARMUP_STEP_COUNT, 1, 2 - 2 * step / step_count),
        )
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }
