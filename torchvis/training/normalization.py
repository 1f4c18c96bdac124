"""Fits the cortical model's normalization by maximum likelihood."""

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from ..natural.models.sensory import CorticalModel

# A low beta2 and a small epsilon let weights whose gradients have become small keep changing.
ADAM_BETAS = (0.9, 0.98)
ADAM_EPSILON = 1e-12


class NormalizationLikelihood(LightningModule):
    """Minimises the negative log-likelihood of each coefficient given its neighbours.

    The result is ``model``, a :class:`~torchvis.natural.CorticalModel`.

    Arguments:
        spacing: The distance between neighbours, in pixels.
        learning_rate: Adam's initial learning rate, for the logarithms of the weights.
        half_life: The number of steps in which the learning rate halves.

    >>> NormalizationLikelihood(spacing=4).model.normalization.reach
    (8, 8)
    """

    def __init__(self, spacing: int = 8, learning_rate: float = 0.2, half_life: int = 150) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.model = CorticalModel(spacing, learnable=True)
        self.learning_rate, self.half_life = learning_rate, half_life

    def training_step(self, images: Tensor) -> Tensor:
        """Returns the loss on sRGB ``images`` ``(B, 3, H, W)``, in nats per coefficient."""
        loss = self.model.normalization.loss(self.model.maps(images))
        self.log("train/nats", loss, prog_bar=True)
        return loss

    def validation_step(self, images: Tensor) -> None:
        """Logs the loss and the mean response on ``images``, and statistics of the weights."""
        normalization, maps = self.model.normalization, self.model.maps(images)
        logs = {
            "val/nats": normalization.loss(maps),
            # The mean response is 1 at the maximum of the likelihood.
            "val/mean_response": normalization.interior(normalization(maps)).mean(),
            "weights/sum": normalization.weights.sum() / maps.shape[1],
            "weights/sigma": normalization.sigma.mean(),
        }
        self.log_dict(logs, sync_dist=True, batch_size=len(images))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Returns Adam with an exponentially decaying learning rate."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.Adam(parameters, self.learning_rate, ADAM_BETAS, ADAM_EPSILON)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5 ** (1 / self.half_life))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }
