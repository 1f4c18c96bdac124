"""Learning the pathway's divisive normalization, from human scores or from photographs alone."""

import math
from typing import Any, override

import torch
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure
from torch import Tensor

from ..layers import Pathway
from ..quality.response import ResponseDistance
from ..reporting.report import create_subplots
from .metric_fit import create_annealed_adam
from .outputs import export_weights
from .quality import ScoreFit

MASK_CONTRASTS = (0.0, 0.05, 0.2, 0.8)
# The distance between the unfitted pathway's responses at a mid-scale distortion.
MID_SCALE_DISTANCE = 0.06
FIGURE_COUNT, MIN_FIGURE_INTERVAL = 8, 10


class PathwayScores(ScoreFit):
    """Fits the nonlinear stages so that the distance between responses predicts human scores.

    ``weights.pt`` loads into a :class:`Pathway` of the same block and viewing distance.

    Arguments:
        block: The side length of a block in pixels, at least 2.
        pixels_per_degree: The viewing distance.
        learning_rate: Adam's peak rate.

    >>> PathwayScores(block=2).metric.model.block
    2
    """

    def __init__(
        self, block: int = 8, pixels_per_degree: float = 60.0, learning_rate: float = 0.05
    ) -> None:
        pathway = _create_learnable_pathway(block, pixels_per_degree)
        super().__init__(
            ResponseDistance(pathway), middling=MID_SCALE_DISTANCE, learning_rate=learning_rate
        )
        self.save_hyperparameters()

    @override
    def on_train_batch_start(self, *_: Any) -> None:
        _log_masking(self, self.metric.model)  # type: ignore[arg-type]

    @override
    def on_train_end(self) -> None:
        export_weights(self, self.metric.model)  # type: ignore[arg-type]


class PathwayInformation(LightningModule):
    r"""Fits the nonlinear stages to transmit the most information about photographs.

    With weak noise in proportion to each sensor's standard deviation :math:`\sigma_j`, Eq. 8 of
    Malo 2020 is, up to the entropy of the images, which no parameter changes,

    .. math:: I = \langle \log |\det \nabla S| \rangle - \sum_j \log \sigma_j.

    That needs no estimator, and is logged in bits per sensor. Output gains cancel, so they are
    frozen. ``weights.pt`` loads into a :class:`Pathway` of the same block and viewing distance.

    Arguments:
        block: The side length of a block in pixels, at least 2.
        pixels_per_degree: The viewing distance.
        learning_rate: Adam's peak rate.

    >>> PathwayInformation(block=2).information(torch.rand(4, 3, 8, 8)).shape
    torch.Size([])
    """

    def __init__(
        self, block: int = 8, pixels_per_degree: float = 60.0, learning_rate: float = 0.05
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.pathway, self.learning_rate = (
            _create_learnable_pathway(block, pixels_per_degree),
            learning_rate,
        )
        self.pathway.get_submodule("x3.gain").requires_grad_(False)

    def information(self, crops: Tensor) -> Tensor:
        """Returns the information about ``(B, 3, H, W)`` crops, in bits per sensor."""
        # Dequantization: on tied grey levels, a steeper slope at 0 would increase it without bound.
        responses, log_det = self.pathway.forward_and_log_det(
            crops + (torch.rand_like(crops) - 0.5) / 255
        )
        nats = log_det.mean() / responses[0].numel() - responses.std((0, 2, 3)).log().mean()
        return nats / math.log(2)

    @override
    def training_step(self, crops: Tensor) -> Tensor:
        self.log("train/information", bits := self.information(crops), prog_bar=True)
        return -bits

    @override
    def validation_step(self, crops: Tensor) -> None:
        self.log("validation/information", self.information(crops), sync_dist=True)

    @override
    def on_train_batch_start(self, *_: Any) -> None:
        _log_masking(self, self.pathway)

    @override
    def on_train_end(self) -> None:
        export_weights(self, self.pathway)

    @override
    def configure_optimizers(self) -> Any:
        return create_annealed_adam(self, self.pathway.parameters(), self.learning_rate)


def _create_learnable_pathway(block: int, pixels_per_degree: float) -> Pathway:
    """Returns a pathway that learns its saturation's exponents and its normalization."""
    if block < 2:
        raise ValueError(f"got block {block}, expected 2 or more, so that sensors have neighbours")
    pathway = Pathway(block, pixels_per_degree, learnable=True).requires_grad_(False)
    for name in ("x2.exponent", "x3"):
        pathway.get_submodule(name).requires_grad_(True)
    return pathway


def _log_masking(module: LightningModule, pathway: Pathway) -> None:
    """Logs the figure at the first and last steps, and about ``FIGURE_COUNT`` times between."""
    step, steps = module.global_step, module.trainer.max_steps
    is_due = step % max(steps // FIGURE_COUNT, MIN_FIGURE_INTERVAL) == 0 or step == steps - 1
    if is_due and module.trainer.is_global_zero and isinstance(module.logger, TensorBoardLogger):
        module.logger.experiment.add_figure("normalization", plot_masking(pathway), step)


@torch.no_grad()
def plot_masking(pathway: Pathway) -> Figure:
    """Draws the kernel, and one achromatic sensor's response under an orthogonal mask."""
    normalization, block = pathway.get_submodule("x3"), pathway.block
    kernel = normalization.get_submodule("kernel")()
    figure, (left, right) = create_subplots(1, 2)
    heatmap = left.imshow(kernel.float().clamp(min=1e-4).numpy(force=True), norm="log")
    figure.colorbar(heatmap)
    left.set(title="kernel", xlabel="masking coefficient", ylabel="masked coefficient")
    amplitudes = torch.logspace(-3, 0, 50)
    for mask in MASK_CONTRASTS:
        inputs = kernel.new_zeros(len(amplitudes), 3 * block**2)
        inputs[:, 1], inputs[:, block] = amplitudes.to(inputs), mask
        right.semilogx(amplitudes, normalization(inputs)[:, 1].cpu(), label=f"mask {mask:g}")
    right.set(title="masking", xlabel="amplitude of the test", ylabel="response")
    right.legend()
    return figure
