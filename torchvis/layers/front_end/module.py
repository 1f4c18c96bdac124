"""The front end for pretrained networks."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._utils.checks import ImageRange, ValueRange, as_images
from ..._utils.devices import disable_autocast, is_eager
from ..._utils.files import PathLike
from ..._utils.modules import load_weights
from ..._utils.tensors import map_chunks
from .conditions import ViewingConditions, discount_conditions
from .estimator import ConditionEstimator, exclude_from_state

SHIPPED_WEIGHTS = Path(__file__).with_name("weights.pt")
# Conditions are estimated from a copy of this side length, so that step has a fixed cost.
THUMBNAIL_SIZE = 128
# The largest rounding error of an 8-bit image.
HALF_LEVEL = 0.5 / 255
# The fraction of the variance of white noise that the 3 x 3 binomial filter's residual has.
RESIDUAL_NOISE_FRACTION = 41 / 64
# Variation below this standard deviation counts as noise, whatever its spectrum.
NOISE_FLOOR = 0.75 / 255
# The correction fades in as the fraction of the variance that is not noise crosses this range.
MIN_SIGNAL_FRACTION, FULL_SIGNAL_FRACTION = 0.1, 0.4
# Variation above this standard deviation counts as texture, whatever its spectrum.
NOISE_CEILING = 0.15
# A correction of this root mean square is halved, and a smaller one all but vanishes. The estimate
# for three quarters of clean photographs is below about this.
NEGLIGIBLE_CHANGE = 0.08
# Intermediate results of this many pixels stay in a CPU core's cache.
PIXELS_PER_THREAD = 2**16


class PerceptualFrontEnd(nn.Module):
    r"""Discounts the illuminant, the light level, haze and the tone curve of each image.

    .. math:: y_c = \left( \frac{x_c^{2.2} - v_c}{w_c} \right)^{p / 2.2}

    The veil :math:`v` and the white :math:`w` (local von Kries adaptation) vary smoothly over the
    image. They and the exponent :math:`p` are estimated from that image alone. The result is the
    scene under standard viewing, for any pretrained network. An image that holds nothing but noise
    is returned unchanged, and values beyond black or white keep their excess.

    Shape: sRGB ``(B, 3, H, W)`` or ``(3, H, W)``, of any size; the same out. A grey channel is
    repeated, and ``uint8`` gives ``float32``.

    Arguments:
        learnable: Whether the estimator is trained. Otherwise ``state_dict`` is empty.
        value_range: ``(black, white)`` of the float inputs and of the outputs, or ``"imagenet"``.
            By default it is [0, 1], and inputs that appear to be in another range are rejected.
        weights: The ``weights.pt`` of ``torchvis train front-end``, or a file with the
            ``estimator.state_dict()`` of a learnable instance; by default the shipped parameters.

    >>> from torchvis.data import find_images, read_image
    >>> photo = read_image(find_images()[0])
    >>> dark = photo * torch.tensor([0.3, 0.2, 0.1]).view(3, 1, 1)
    >>> [round((x - photo).abs().mean().item(), 1) for x in (dark, PerceptualFrontEnd()(dark))]
    [0.4, 0.1]
    """

    def __init__(
        self,
        learnable: bool = False,
        value_range: ValueRange = None,
        weights: PathLike | None = None,
    ) -> None:
        super().__init__()
        self.image_range, self.estimator = ImageRange(value_range), ConditionEstimator()
        expected = "the weights.pt of 'torchvis train front-end'"
        load_weights(weights or SHIPPED_WEIGHTS, self.estimator.load_state_dict, expected)
        if not learnable:
            exclude_from_state(self.estimator)

    def forward(self, images: Tensor) -> Tensor:
        """Returns ``images`` under standard viewing."""
        unit = as_images(images, self.image_range)
        if 0 in unit.shape[2:]:
            raise ValueError(f"got shape {tuple(images.shape)}, expected at least 1 x 1 pixels")
        with disable_autocast(unit):
            thumbnails = F.interpolate(unit, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), mode="bilinear")
            thumbnails = thumbnails.clamp(0, 1).contiguous()
            deviations = thumbnails - thumbnails.mean((2, 3), keepdim=True)
            variance = deviations.square().mean((1, 2, 3), keepdim=True)
            inputs = (unit, variance, *self.estimator(thumbnails))
            if is_eager() and unit.is_cpu:
                image_count = PIXELS_PER_THREAD * torch.get_num_threads() // unit.shape[2:].numel()
                restored = map_chunks(_restore_images, *inputs, size=image_count)
            else:
                restored = _restore_images(*inputs)
            restored = self.image_range.from_unit(restored)
        restored = restored.to(images.dtype) if images.is_floating_point() else restored
        return restored if images.ndim == 4 else restored[0]


def _restore_images(images: Tensor, variance: Tensor, *fields: Tensor) -> Tensor:
    """Applies the ``fields`` of :class:`ViewingConditions`, given each image's ``variance``."""
    clipped = images.contiguous().clamp(0, 1)
    residual = _compute_smoothing_residual(clipped)
    noise = residual.square().mean((1, 2, 3), keepdim=True) / RESIDUAL_NOISE_FRACTION
    noise = (noise + NOISE_FLOOR**2).clamp(max=NOISE_CEILING**2)
    signal_fraction = 1 - noise / variance.clamp(min=NOISE_FLOOR**2)
    strength = (signal_fraction - MIN_SIGNAL_FRACTION) / (
        FULL_SIGNAL_FRACTION - MIN_SIGNAL_FRACTION
    )
    # The gain amplifies each channel's rounding error. Smoothing the chroma within that error
    # removes most of it; smoothing the luminance would remove texture too.
    chroma_residual = residual - residual.mean(1, keepdim=True)
    dequantized = (clipped + chroma_residual.clamp(-HALF_LEVEL, HALF_LEVEL)).relu_()
    restored = discount_conditions(dequantized, ViewingConditions(*fields)).clamp(0, 1)
    change = restored - clipped
    odds = (change.square().mean((1, 2, 3), keepdim=True) / NEGLIGIBLE_CHANGE**2) ** 3
    return images.addcmul(change, strength.clamp(0, 1) * odds / (1 + odds))


def _compute_smoothing_residual(images: Tensor) -> Tensor:
    """Returns the change that a 3 x 3 binomial filter makes. Sums are exact under TF32."""
    sums = F.pad(images, (1, 1, 1, 1), mode="replicate")
    sums = (sums[:, :, :-2] + sums[:, :, 2:]).add_(sums[:, :, 1:-1], alpha=2)
    sums = (sums[..., :-2] + sums[..., 2:]).add_(sums[..., 1:-1], alpha=2)
    return sums.div_(16).sub_(images)
