"""Trains an encoder whose code keeps a label, and as little else about the input as it can."""

from typing import Any, override

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from .._utils.modules import use_eval_mode
from ..losses import MutualInformation, TransmittedInformation
from .bottleneck_data import LabelledImages
from .outputs import export_weights

ENCODER_WIDTHS = (16, 32, 64)
# Validation estimates information from at most this many codes per rank.
MAX_VALIDATION_COUNT = 4096
# The linear probe follows a moving code, so it learns this many times faster than the encoder.
PROBE_RATE_FACTOR = 10


class InformationBottleneck(LightningModule):
    r"""Minimises :math:`-I(Z; Y) + \beta I(Z; X) + \gamma I(Z; A)`, in bits.

    The code :math:`Z` is a linear map of the encoder's output plus Gaussian noise of variance 1,
    :math:`Y` is the class, and :math:`A` a second label. Accuracy is that of a linear probe on the
    noisy code, which passes no gradient to the encoder. Calling the module returns noiseless codes
    ``(B, code_dim)``. The run writes the state dict of ``network`` to ``weights.pt``.

    Arguments:
        encoder: Maps a batch of inputs to features of any shape; by default a small convolutional
            network for images ``(B, 3, H, W)``.
        code_dim: The number of dimensions of the code.
        beta: The weight of the information about the input. From 1, the best code is empty.
        attribute_weight: The weight :math:`\gamma` of the information about the second label.
        learning_rate: The initial one of Adam. It falls to 0 at the trainer's last step.
        class_count: The number of classes; by default that of :class:`LabelledImages`.

    >>> InformationBottleneck(code_dim=4)(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 4])
    """

    def __init__(
        self,
        encoder: nn.Module | None = None,
        code_dim: int = 16,
        beta: float = 0.05,
        attribute_weight: float = 0.0,
        learning_rate: float = 3e-3,
        class_count: int | None = None,
    ) -> None:
        super().__init__()
        if not (beta >= 0 and attribute_weight >= 0 and code_dim >= 1):
            raise ValueError(
                f"got beta={beta}, attribute_weight={attribute_weight} and code_dim={code_dim}, "
                "expected weights of at least 0 and at least 1 dimension"
            )
        self.save_hyperparameters(ignore=["encoder"])
        self.network = nn.Sequential(
            _create_encoder() if encoder is None else encoder,
            nn.Flatten(),
            nn.LazyLinear(code_dim, bias=False),
            # The code starts as strong as the noise, whatever the scale of the features.
            nn.BatchNorm1d(code_dim),
        )
        self.probe = nn.Linear(code_dim, class_count or 1)
        self.information = MutualInformation(gather=True)
        self.input_information = TransmittedInformation(1.0, relative=False, gather=True)
        self.validation_batches: list[tuple[Tensor, ...]] = []
        self.trajectory: list[tuple[int, float, float]] = []

    @override
    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, LabelledImages):
            if self.hparams["class_count"] is None:
                raise ValueError("got class_count=None, which needs LabelledImages as the data")
            return
        if self.hparams["attribute_weight"]:
            data.check_attributes()
        if self.probe.out_features != len(data.class_names):
            self.hparams["class_count"] = len(data.class_names)
            self.probe = nn.Linear(self.probe.in_features, len(data.class_names))
        with use_eval_mode(self.network):  # DDP needs the shape of the lazy layer.
            self.network(torch.zeros(1, 3, data.size, data.size, device=self.device))

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def compute_terms(self, code: Tensor, labels: Tensor, *attributes: Tensor) -> dict[str, Tensor]:
        """Returns the loss and its terms, by name.

        Arguments:
            code: Noiseless codes ``(B, code_dim)``.
            labels: Class indices ``(B,)``.
            attributes: The second label ``(B,)``, if there is one.
        """
        noisy = code.float() + torch.randn_like(code, dtype=torch.float32)
        logits = self.probe(noisy.detach())
        terms = {
            "label_bits": self.information(noisy, labels),
            "input_bits": self.input_information(code),
            "probe_loss": F.cross_entropy(logits, labels),
            "accuracy": (logits.argmax(1) == labels).float().mean(),
        }
        loss = self.hparams["beta"] * terms["input_bits"] - terms["label_bits"]
        if attributes:
            terms["attribute_bits"] = self.information(noisy, attributes[0])
            loss = loss + self.hparams["attribute_weight"] * terms["attribute_bits"]
        return {**terms, "loss": loss}

    @override
    def training_step(self, batch: list[Tensor]) -> Tensor:
        terms = self.compute_terms(self(batch[0]), *batch[1:])
        self.log_dict({f"train/{name}": term for name, term in terms.items()})
        return terms["loss"] + terms["probe_loss"]

    @override
    def validation_step(self, batch: list[Tensor]) -> None:
        if sum(len(kept[0]) for kept in self.validation_batches) < MAX_VALIDATION_COUNT:
            self.validation_batches.append((self(batch[0]).float(), *batch[1:]))

    @override
    def on_validation_epoch_end(self) -> None:
        terms = self.compute_terms(*map(torch.cat, zip(*self.validation_batches)))
        self.validation_batches.clear()
        logs = {f"validation/{name}": term for name, term in terms.items()}
        self.log_dict(logs, sync_dist=True)
        if self.trainer.sanity_checking:
            return
        point = (self.global_step, float(terms["input_bits"]), float(terms["label_bits"]))
        self.trajectory.append(point)
        if isinstance(self.logger, TensorBoardLogger) and self.trainer.is_global_zero:
            figure = _plot_information_plane(self.trajectory)
            self.logger.experiment.add_figure("information_plane", figure, self.global_step)

    @override
    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate, step_count = self.hparams["learning_rate"], self.trainer.estimated_stepping_batches
        groups = [
            {"params": self.network.parameters()},
            {"params": self.probe.parameters(), "lr": PROBE_RATE_FACTOR * rate},
        ]
        optimizer = torch.optim.Adam(groups, rate)
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / step_count)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["trajectory"] = self.trajectory

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.trajectory = checkpoint["trajectory"]

    @override
    def on_train_end(self) -> None:
        export_weights(self, self.network)


def _create_encoder() -> nn.Module:
    layers: list[nn.Module] = []
    for input_width, width in zip((3, *ENCODER_WIDTHS), ENCODER_WIDTHS):
        convolution = nn.Conv2d(input_width, width, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2))


def _plot_information_plane(trajectory: list[tuple[int, float, float]]) -> Any:
    from matplotlib.figure import Figure

    steps, input_bits, label_bits = zip(*trajectory)
    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(input_bits, label_bits, color="0.7", zorder=0)
    figure.colorbar(axes.scatter(input_bits, label_bits, c=steps), label="step")
    axes.set(xlabel="I(Z; X), bits", ylabel="I(Z; Y), bits", xlim=(0, None), ylim=(0, None))
    return figure
