"""A model of viewing conditions, and its inverse."""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ..power import apply_signed_power

# A pure power, unlike sRGB's curve, commutes with a gain, and needs a third of the operations.
GAMMA = 2.2
# Below this output (6 levels of 255) the tone curve is a parabola, so that its slope is finite.
TOE_LEVEL = 0.025
# Added before a logarithm. It is 1/30 of a level.
MIN_ENCODED = 2**-13


class ViewingConditions(NamedTuple):
    """The conditions of each image, on a grid of ``h x w`` cells.

    Arguments:
        veil: The radiance of a black surface, ``(B, 3, h, w)``.
        log_white: The logarithm of the radiance that a white surface adds to it, ``(B, 3, h, w)``.
        log_exponent: The logarithm of the exponent that restores the tone curve, ``(B, 1, 1, 1)``.
    """

    veil: Tensor
    log_white: Tensor
    log_exponent: Tensor


def decode_radiance(encoded: Tensor) -> Tensor:
    """Converts non-negative pixel values to radiance, with the display's white at 1."""
    return (encoded + MIN_ENCODED).log().mul_(GAMMA).exp_()


def encode_radiance(radiance: Tensor) -> Tensor:
    """Converts non-negative radiance to pixel values, with a finite slope at 0."""
    return (radiance + (TOE_LEVEL / 2) ** GAMMA).log().div_(GAMMA).exp_()


def encode_reflectance(
    reflectance: Tensor, log_exponent: Tensor, toe_level: float = TOE_LEVEL
) -> Tensor:
    """Applies the curve of :class:`~torchvis.layers.Saturation`, with each image's exponent."""
    exponent = log_exponent.exp() / GAMMA
    return apply_signed_power(reflectance, exponent, (math.log(toe_level) / exponent).exp())


def discount_conditions(
    images: Tensor, conditions: ViewingConditions, toe_level: float = TOE_LEVEL
) -> Tensor:
    """Returns the images under standard viewing, without clipping.

    Arguments:
        images: Non-negative pixel values, ``(B, 3, H, W)``.
        conditions: Their conditions, which are interpolated to that size.
        toe_level: The output below which the tone curve is a parabola.
    """
    veil, log_gain = (
        F.interpolate(field, images.shape[2:], mode="bilinear")
        for field in (conditions.veil, -conditions.log_white)
    )
    reflectance = (decode_radiance(images) - veil) * log_gain.exp_()
    return encode_reflectance(reflectance, conditions.log_exponent, toe_level)
