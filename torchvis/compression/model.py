"""The codec as a differentiable model: transforms, quantizer and rate."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._utils.checks import CheckSchedule, ImageRange, as_images, is_satisfied
from .._utils.modules import use_eval_mode
from .context import ContextModel
from .networks import Enhancement, Refinement
from .passes import Prediction
from .recurrent_context import RecurrentContextModel
from .restoration import Restoration
from .tables import Tables
from .transform import MEAN_CHANNEL_COUNT, Transform
from .wavelet import decompose_planes, recompose_planes

STRIDES = (2, 4, 8, 16, 32, 64)
MIN_QUALITY, DEFAULT_QUALITY, MAX_QUALITY = 1, 50, 100

_STEP_RATIO = 50  # Of the quantization steps at the lowest and the highest quality.
# The tables' mixture weights by degrees of freedom, for each model version. A better context model
# leaves lighter tails; the heavy component bounds the cost of content unlike the training data.
_TABLE_MIXTURES = {1: {4: 1.0}, 2: {8: 0.97, 2: 0.03}}
# A state key that only one model version has.
_VERSION_KEYS = {1: "context.networks.0.layers.0.weight", 2: "context.initial_state.weight"}


class Coded(NamedTuple):
    """The result of the codec's differentiable path.

    >>> from torchvis import Codec
    >>> coded = Codec.pretrained()(torch.rand(2, 3, 16, 24))
    >>> coded.images.shape, coded.bpp.shape, coded.latent.shape
    (torch.Size([2, 3, 16, 24]), torch.Size([2]), torch.Size([2, 192, 2, 3]))
    """

    images: Tensor
    """The reconstructions ``(B, 3, H, W)``, not clamped."""
    bpp: Tensor
    """The estimated bits per pixel ``(B,)``, without the header."""
    latent: Tensor
    """The values that the quantizer receives, ``(B, C, H / stride, W / stride)``."""


def compute_step_size(quality: Tensor) -> Tensor:
    """Returns the nominal quantization step: 1 at quality 1, and 1 / 50 at quality 100."""
    return (math.log(_STEP_RATIO) * (MIN_QUALITY - quality) / (MAX_QUALITY - MIN_QUALITY)).exp()


def check_quality(quality: Tensor) -> None:
    """Rejects a quality outside 1 to 100."""
    if not is_satisfied(((quality >= MIN_QUALITY) & (quality <= MAX_QUALITY)).all()):
        raise ValueError(
            f"got a quality of {quality.tolist()}, expected {MIN_QUALITY} to {MAX_QUALITY}"
        )


class CodecModel(nn.Module):
    """The learned parts of :class:`Codec`, and its differentiable path.

    The default transform gets the networks of model version 2, and any other transform those of
    version 1. Loading a state dict of the other version rebuilds the networks to match it.

    The weights stay in ``float32`` under ``.half()`` and ``.double()``: rounded weights would be
    another codec, which could not read this one's files.

    Arguments:
        encoder: See :class:`Codec`.
        decoder: See :class:`Codec`.
    """

    context: ContextModel | RecurrentContextModel
    restoration: Restoration | Enhancement
    refinement: Refinement | None

    def __init__(self, encoder: nn.Module | None = None, decoder: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder, self.decoder = Transform() if encoder is None else encoder, decoder
        if decoder is None and not hasattr(self.encoder, "inverse"):
            raise ValueError("got an encoder with no inverse and no decoder; pass both")
        self.channels, self.stride = _probe_encoder(self.encoder.float())
        # The logarithm of each channel's gain at the lowest and at the highest quality.
        self.log_gains = nn.Parameter(torch.linspace(0.6, 0.1, self.channels).repeat(2, 1))
        self._image_range, self._quality_checks = ImageRange(), CheckSchedule()
        self._build_networks(2 if encoder is None and decoder is None else 1)

    def _build_networks(self, version: int) -> None:
        # The order of the submodules is that of the optimizer state in training checkpoints.
        self.version = version
        self.context = ContextModel(self.channels) if version == 1 else RecurrentContextModel()
        self.tables = Tables(_TABLE_MIXTURES[version])
        self.restoration = Restoration() if version == 1 else Enhancement()
        self.refinement = None if version == 1 else Refinement()
        super()._apply(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for version, key in _VERSION_KEYS.items():
            is_compatible = version == 1 or isinstance(self.encoder, Transform)
            if prefix + key in state_dict and version != self.version and is_compatible:
                with torch.random.fork_rng(devices=[]):
                    self._build_networks(version)
                self.to(self.log_gains.device).train(self.training)
                for network in filter(None, (self.context, self.restoration, self.refinement)):
                    network.requires_grad_(self.log_gains.requires_grad)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def apply_preserving_dtype(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(apply_preserving_dtype, recurse)

    def forward(self, images: Tensor, quality: float | Tensor = DEFAULT_QUALITY) -> Coded:
        """Codes images differentiably, without writing bytes.

        The symbols are rounded as in a file, in training too; only the gradients are surrogates.

        Arguments:
            images: ``(B, 3, H, W)`` or ``(3, H, W)``, sRGB in [0, 1].
            quality: From 1 to 100: a number, or ``(B,)`` for one per image.
        """
        is_unbatched = getattr(images, "ndim", None) == 3
        images = as_images(images, self._image_range).float()
        quality = self._expand_quality(quality, images)
        latent = self.encoder(self._pad_images(images)).float()
        # NaN has no symbol, so it bypasses the quantizer to reach its own image's results.
        nan = 0 * latent.detach().sum(dim=(1, 2, 3))
        latent = self._refine_latent(latent.nan_to_num(0, 0, 0), quality=quality)
        planes = replace_means(latent, decompose_planes(latent[:, -MEAN_CHANNEL_COUNT:]))
        maps, bits = self._simulate_coding(planes, quality)
        means = recompose_planes(maps[0][:, -MEAN_CHANNEL_COUNT:])
        height, width = images.shape[2:]
        decoded = self._synthesize_images(means, *maps, quality=quality)[..., :height, :width]
        coded = Coded(decoded + nan[:, None, None, None], bits / (height * width) + nan, latent)
        return Coded(*(field[0] for field in coded)) if is_unbatched else coded

    def _expand_quality(self, quality: float | Tensor, images: Tensor) -> Tensor:
        quality = torch.as_tensor(quality)
        if self._quality_checks.is_due(quality):
            check_quality(quality)
        if quality.ndim == 0 and quality.is_cpu:  # A scalar operand needs no copy to the device.
            return images.new_ones(len(images)) * quality
        return quality.to(images).expand(len(images))

    def _pad_images(self, images: Tensor) -> Tensor:
        bottom, right = (-length % self.stride for length in images.shape[2:])
        if not (bottom or right):
            return images
        return F.pad(images, (0, right, 0, bottom), mode="replicate")

    def _compute_gains(self, quality: Tensor) -> Tensor:
        """Returns the reciprocal of each channel's quantization step, ``(B, C, 1, 1)``."""
        quality = quality[:, None]
        fraction = (quality - MIN_QUALITY) / (MAX_QUALITY - MIN_QUALITY)
        log_gains = self.log_gains[0].lerp(self.log_gains[1], fraction)
        return (log_gains.exp() / compute_step_size(quality))[..., None, None]

    def _refine_latent(self, latent: Tensor, *, quality: Tensor) -> Tensor:
        if self.refinement is None:
            return latent
        gains = self._compute_gains(quality)
        return latent.addcdiv(self.refinement(latent * gains, quality).float(), gains)

    def _quantize_latent(
        self,
        latent: Tensor,
        quality: Tensor,
        exact: bool,
        record_pass: Callable[[Tensor, Tensor, Tensor], None],
    ) -> list[Tensor]:
        """Returns the context model's maps, and records each pass's symbols, values and indices."""
        values = (latent * self._compute_gains(quality)).movedim(1, 3).flatten(0, 2)
        groups = values.split(list(self.context.group_sizes), dim=1)

        def quantize_pass(prediction: Prediction) -> Tensor:
            selected = groups[prediction.group_index].index_select(0, prediction.positions)
            residuals = selected * prediction.gain - prediction.mean
            symbols = self.tables.quantize_values(residuals, prediction.table_index)
            record_pass(symbols, residuals, prediction.table_index)
            return symbols

        return self.context(latent.shape[2:], quality, quantize_pass, exact)

    def _simulate_coding(self, latent: Tensor, quality: Tensor) -> tuple[list[Tensor], Tensor]:
        """Returns the context model's maps and each image's bits."""
        passes: list[tuple[Tensor, ...]] = []
        maps = self._quantize_latent(
            latent, quality, not self.training, lambda *tensors: passes.append(tensors)
        )
        # One evaluation for all passes launches far fewer kernels than one for each.
        image_count = len(latent)
        symbols, residuals, table_index = (
            torch.cat(
                [x.reshape(image_count, x.numel() // max(image_count, 1)) for x in tensors], 1
            )
            for tensors in zip(*passes)
        )
        return maps, self.tables.count_bits(symbols, residuals, table_index).sum(dim=1)

    def _synthesize_images(
        self, means: Tensor, values: Tensor, state: Tensor | None = None, *, quality: Tensor
    ) -> Tensor:
        """Returns the images of the block means and the context model's maps."""
        values, gains = replace_means(values, means), self._compute_gains(quality)
        step = compute_step_size(quality)[:, None, None, None]
        decode: Any = self.encoder.inverse if self.decoder is None else self.decoder
        if isinstance(self.restoration, Restoration):
            return self.restoration(decode(values / gains).float(), step)
        assert state is not None
        values, features = self.restoration.correct_latent(values, state, quality)
        return self.restoration.correct_images(decode(values / gains), features, quality, step)


def replace_means(latent: Tensor, means: Tensor) -> Tensor:
    """Returns ``latent`` with ``means`` as its last channels, in channels-last memory format."""
    details = latent[:, :-MEAN_CHANNEL_COUNT]
    return torch.cat([details.movedim(1, 3), means.movedim(1, 3)], dim=3).movedim(3, 1)


def _probe_encoder(encoder: nn.Module) -> tuple[int, int]:
    """Returns an encoder's channel count and stride, by running it."""
    size = 2 * STRIDES[-1]
    like = next(encoder.parameters(), torch.empty(0).float())
    with use_eval_mode(encoder):
        shape = encoder(like.new_zeros(1, 3, size, size)).shape
    if shape[2:] not in [(size // stride,) * 2 for stride in STRIDES]:
        raise ValueError(
            f"got {tuple(shape)} from the encoder for (1, 3, {size}, {size}), "
            f"expected (1, C, {size} / stride, {size} / stride) with a stride among {STRIDES}"
        )
    return shape[1], size // shape[2]
