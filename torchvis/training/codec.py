"""The training loop of the image codec."""

from typing import Any, override

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn

from .._utils.devices import disable_autocast
from ..compression import Codec, Coded
from ..compression.codec import VERSION_1_WEIGHTS
from ..compression.model import MAX_QUALITY, MIN_QUALITY, compute_step_size
from ..losses import MutualInformation, TotalCorrelation
from ..quality import InformationFidelity, PerceptualDistance
from .muon import MuonAdam
from .outputs import export_weights
from .similarity import ms_ssim
from .task_network import TaskFeatures

VALIDATION_QUALITIES = (10, 30, 50, 70, 90)

# λ times the squared step. It makes an error of one step in one coefficient cost about 8 bits,
# which is what the quantizer assumes.
TRADE_OFF = 24.0
# The step near quality 50. Rates fall about as 1 / step, so a loss that is weighted by
# step / REFERENCE_STEP counts a saving of 1% alike at every quality.
REFERENCE_STEP = 0.15

INFORMATION_BLOCK_SIZE = 4  # A batch holds too few larger blocks for their dimensions.
INFORMATION_SIGNS = {"total_correlation": 1, "neighbour_information": 1, "block_information": -1}

WARMUP_STEP_COUNT = 30
DECAY_FRACTION = 0.7  # The learning rate falls linearly to 0 over this last part of the run.
WEIGHT_DECAY = 0.05
MIXING_LEARNING_RATE_DIVISOR = 20  # The lapped transform's matrix starts near its optimum.
LOGGED_IMAGE_COUNT = 4

Terms = dict[str, Tensor]


class CodecTraining(LightningModule):
    r"""Trains a :class:`Codec` at all qualities at once, on rate + λ distortion + β information.

    Each crop gets a random quality, which sets λ. The learning rate decays to 0 at the trainer's
    ``max_steps`` or ``max_time``, whichever comes first. The output directory receives the weights
    as ``codec.pt``, for :meth:`Codec.pretrained`. Information is in bits per pixel.

    Arguments:
        encoder: Your own analysis transform; see :class:`Codec`.
        decoder: Your own synthesis transform.
        pretrained: Whether to start from the shipped weights. Otherwise the default codec starts
            with random networks around the trained transform of version 1.
        squared_error: The weight in the distortion of the mean squared error.
        structure: The weight in the distortion of 1 - MS-SSIM.
        perceptual: The weight in the distortion of the squared :class:`PerceptualDistance`.
        fidelity: The weight in the distortion of 1 - :class:`InformationFidelity`.
        total_correlation: β for the total correlation within a latent vector, which is minimised.
        neighbour_information: β for the mutual information between adjacent latent vectors, which
            is minimised.
        block_information: β for the mutual information between a block of pixels and its
            reconstruction, which is maximised.
        learning_rate: The peak learning rate.
        weights: The ``codec.pt`` of an earlier run to start from.
        quality_range: The lowest and the highest quality to train.
        task_network: A frozen network on images ``(B, 3, H, W)``, whose features the codec is to
            preserve. It is not stored in checkpoints.
        task_layers: The names of its submodules that output the features; by default its output.
        task_value_range: The images that it expects: ``"imagenet"`` or ``(black, white)``.
        task_channel_dim: The features' channel dimension; by default 1 in ``(B, C, H, W)``, and the
            last in other shapes.
        task_information: β for the mutual information between the task network's features of the
            original and of the reconstruction, which is maximised. It needs a ``task_network``.
        task_error: The weight in the distortion of those features' relative squared error.

    >>> module = CodecTraining(pretrained=True)
    >>> loss, terms, _ = module.compute_loss(torch.rand(1, 3, 32, 32), torch.tensor([50.0]))
    >>> list(terms)
    ['bpp', 'squared_error', 'structure']
    """

    def __init__(
        self,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        pretrained: bool = False,
        squared_error: float = 0.2,
        structure: float = 0.02,
        perceptual: float = 0.0,
        fidelity: float = 0.0,
        total_correlation: float = 0.0,
        neighbour_information: float = 0.0,
        block_information: float = 0.0,
        learning_rate: float = 3e-3,
        weights: str | None = None,
        quality_range: tuple[float, float] = (MIN_QUALITY, MAX_QUALITY),
        task_network: nn.Module | None = None,
        task_layers: list[str] | None = None,
        task_value_range: tuple[float, float] | str = "imagenet",
        task_channel_dim: int | None = None,
        task_information: float = 1.0,
        task_error: float = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["encoder", "decoder", "task_network"])
        if not MIN_QUALITY <= quality_range[0] <= quality_range[1] <= MAX_QUALITY:
            raise ValueError(
                f"got quality_range={quality_range}, expected (low, high) "
                f"within {MIN_QUALITY} to {MAX_QUALITY}"
            )
        self.codec = _create_codec(encoder, decoder, pretrained, weights)
        self.distance: Any = PerceptualDistance("none") if perceptual else None
        self.fidelity: Any = InformationFidelity("none") if fidelity else None
        self.mutual_information, self.task_features = MutualInformation(), None
        if task_network is not None:
            value_range: Any = task_value_range
            self.task_features = TaskFeatures(
                task_network, task_layers, value_range, task_channel_dim
            )

    @override
    def training_step(self, images: Tensor) -> Tensor:
        # Stratified sampling gives every batch the whole range of qualities.
        count, (low, high) = len(images), self.hparams["quality_range"]
        strata = torch.arange(count, device=self.device) + torch.rand(count, device=self.device)
        images, quality = _orient_randomly(images), low + (high - low) * strata / count
        loss, terms, _ = self.compute_loss(images, quality)
        self.log_dict({f"train/{name}": term.mean() for name, term in terms.items()})
        self.log("train/loss", loss, prog_bar=True)
        return loss

    @override
    def validation_step(self, images: Tensor, batch_index: int) -> None:
        columns = [images]
        for quality in VALIDATION_QUALITIES:
            loss, terms, coded = self.compute_loss(images, images.new_full((len(images),), quality))
            columns.append(coded.images.clamp(0, 1))
            error = (columns[-1] - images).square().mean(dim=(1, 2, 3))
            terms["psnr"] = -10 * error.clamp(min=1e-10).log10()
            logs = {f"quality_{quality}/{name}": term.mean() for name, term in terms.items()}
            self.log_dict({**logs, "validation/loss": loss}, sync_dist=True, batch_size=len(images))
        if batch_index == 0 and isinstance(self.logger, TensorBoardLogger):
            grid = torch.cat(torch.cat(columns, dim=3)[:LOGGED_IMAGE_COUNT].unbind(), dim=1)
            self.logger.experiment.add_image("reconstructions", grid, self.global_step)

    def compute_loss(self, images: Tensor, quality: Tensor) -> tuple[Tensor, Terms, Coded]:
        """Returns the loss, its unweighted terms by name, and the codec's output.

        Arguments:
            images: ``(B, 3, H, W)``, sRGB in [0, 1].
            quality: ``(B,)``, from 1 to 100.
        """
        coded = self.codec(images, quality)
        decoded = _clamp_saturated(coded.images, images)
        step = compute_step_size(quality)
        task_distortions, task_informations = self._compute_task_terms(decoded, images, step)
        with disable_autocast(images):
            distortions = self._compute_distortions(decoded, images) | task_distortions
            informations = task_informations | {
                name: compute_information_term(name, coded, images)
                for name in INFORMATION_SIGNS
                if self.hparams[name]
            }
        signs = INFORMATION_SIGNS | {"task_information": -1}
        distortion = sum(self.hparams[name] * term for name, term in distortions.items())
        information = sum(signs[name] * self.hparams[name] * x for name, x in informations.items())
        loss = coded.bpp + TRADE_OFF / step**2 * distortion + information
        terms = {"bpp": coded.bpp, **distortions, **informations}
        return (loss * step / REFERENCE_STEP).mean(), terms, coded

    def _compute_distortions(self, decoded: Tensor, images: Tensor) -> Terms:
        terms = {
            "squared_error": lambda: (decoded - images).square().mean(dim=(1, 2, 3)),
            "structure": lambda: 1 - ms_ssim(decoded, images),
            "perceptual": lambda: self.distance(decoded, images).square(),
            "fidelity": lambda: 1 - self.fidelity(decoded, images),
        }
        return {name: compute() for name, compute in terms.items() if self.hparams[name]}

    def _compute_task_terms(
        self, decoded: Tensor, images: Tensor, step: Tensor
    ) -> tuple[Terms, Terms]:
        """Returns the task network's distortion and information terms, summed over its layers."""
        distortions: Terms = {}
        informations: Terms = {}
        if self.task_features is None:
            return distortions, informations
        with torch.no_grad():
            references = self.task_features(images)
        pairs = list(zip(references, self.task_features(decoded), strict=True))
        with disable_autocast(images):
            if self.hparams["task_error"]:
                errors = [(y - x).square().mean(dim=(1, 2)) / x.var() for x, y in pairs]
                distortions["task_error"] = torch.stack(errors).sum(dim=0)
            if self.hparams["task_information"]:
                # The estimate pools crops of all qualities. Each crop's gradient is weighted as its
                # distortion is, or every quality would converge to one rate.
                weights = (REFERENCE_STEP**2 / (step * step.mean()))[:, None, None]
                pairs = [(x, y.detach().lerp(y, weights)) for x, y in pairs]
                bits = [
                    x.shape[1] * self.mutual_information(x.flatten(0, 1), y.flatten(0, 1))
                    for x, y in pairs
                ]
                informations["task_information"] = torch.stack(bits).sum() / images[0, 0].numel()
        return distortions, informations

    @override
    def on_fit_start(self) -> None:
        if self.task_features is not None:
            self.task_features.network.to(self.device)

    @override
    def configure_optimizers(self) -> Any:
        rate = self.hparams["learning_rate"]
        groups: list[dict[str, Any]] = [
            {"params": [], "lr": rate, "orthogonal": True, "weight_decay": WEIGHT_DECAY},
            {"params": [], "lr": rate / MIXING_LEARNING_RATE_DIVISOR},
            {"params": [], "lr": rate},
        ]
        for name, parameter in self.codec.named_parameters():
            is_matrix = name.endswith("weight") and parameter.ndim > 1
            groups[0 if is_matrix else 1 if "mixing" in name else 2]["params"].append(parameter)
        optimizer = MuonAdam(groups, betas=(0.9, 0.99))
        step_count = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self._compute_learning_rate_factor(step, step_count)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def _compute_learning_rate_factor(self, step: int, step_count: float) -> float:
        progress = step / step_count
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Timer) and (remaining := callback.time_remaining()) is not None:
                elapsed = callback.time_elapsed()
                # Ranks must apply equal learning rates, so all use the clock of the first.
                fraction = self.trainer.strategy.broadcast(elapsed / (elapsed + remaining))
                progress = max(progress, fraction)
        return max(0, min(1, (step + 1) / WARMUP_STEP_COUNT, (1 - progress) / DECAY_FRACTION))

    @override
    def on_train_end(self) -> None:
        export_weights(self, self.codec, "codec.pt")


def compute_information_term(name: str, coded: Coded, images: Tensor) -> Tensor:
    """Returns one of the terms in ``INFORMATION_SIGNS`` for a batch, in bits per pixel."""
    if name == "block_information":
        # Noise of one grey level gives a density to blocks that have lost whole frequencies.
        noisy = (x + torch.rand_like(x) / 255 for x in (images, coded.images))
        blocks = (F.pixel_unshuffle(x, INFORMATION_BLOCK_SIZE) for x in noisy)
        return MutualInformation()(*blocks) / INFORMATION_BLOCK_SIZE**2
    latent = coded.latent
    positions_per_pixel = latent[0, 0].numel() / images[0, 0].numel()
    if name == "total_correlation":
        return positions_per_pixel * TotalCorrelation()(latent)
    # Batches have random orientations, so horizontal neighbours represent vertical ones too.
    return positions_per_pixel * MutualInformation()(latent[..., :-1], latent[..., 1:])


def _create_codec(
    encoder: nn.Module | None, decoder: nn.Module | None, pretrained: bool, weights: str | None
) -> Codec:
    if not pretrained and weights is None:
        codec = Codec(encoder, decoder)
        if codec.version == 2:  # The networks learn faster around a transform that is trained.
            initial = Codec.pretrained(VERSION_1_WEIGHTS)
            codec.encoder.load_state_dict(initial.encoder.state_dict())
            codec.log_gains.data.copy_(initial.log_gains)
        return codec
    if encoder is not None or decoder is not None:
        raise ValueError(
            "pretrained and weights apply to the default transform, not to your own encoder and "
            "decoder; omit them"
        )
    codec = Codec.pretrained() if weights is None else Codec.pretrained(weights)
    return codec.train().requires_grad_()


def _clamp_saturated(decoded: Tensor, images: Tensor) -> Tensor:
    """Removes the overshoot at black and white pixels, as the clamp in ``decompress`` does."""
    with torch.no_grad():
        is_clamped = decoded.clamp(0, 1) == images
    return images.where(is_clamped, decoded)


def _orient_randomly(images: Tensor) -> Tensor:
    """Returns the batch in one of its eight orientations."""
    images = images.flip(3) if torch.rand(()) < 0.5 else images
    return images.rot90(int(torch.randint(4, ())), (2, 3)).contiguous()
