"""Augmented crops for training a codec on few photographs.

Every crop of a batch has its own parameters, yet a batch takes a few dozen kernels and no host
synchronisation. torchvision's transforms share parameters across a batch, and kornia's synchronise.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

RESIZE_PROBABILITY = 0.65
SCALE_RANGE = (0.5, 1.4)  # Upscaling imitates the softness of camera images at full resolution.
MAX_LOG_ASPECT_RATIO = 0.15

# Colour changes are moderate, since a codec profits from the statistics of natural colours.
MAX_LOG_GAMMA, MAX_LOG_CHANNEL_GAIN = 0.25, 0.08
EXPOSURE_RANGE, SATURATION_RANGE = (0.7, 1.2), (0.5, 1.2)
GREY_PROBABILITY, CHANNEL_REVERSAL_PROBABILITY = 0.03, 0.2
CHROMA_BLUR_PROBABILITY = 0.3  # Most cameras and JPEG files have less chroma than luma resolution.
NOISE_PROBABILITY, MAX_NOISE_STD = 0.3, 3 / 255


def generate_augmented_crops(
    images: list[Tensor],
    batch_count: int,
    batch_size: int,
    size: int,
    rng: np.random.Generator,
    generator: torch.Generator,
) -> Iterator[Tensor]:
    """Yields batches ``(batch_size, 3, size, size)`` of 8-bit levels in [0, 1].

    Arguments:
        images: ``(3, H, W)`` in [0, 1], each at least ``size`` pixels a side.
        batch_count: The number of batches.
        batch_size: The number of crops in each.
        size: The side length of a crop.
        rng: Draws the scales.
        generator: Draws everything else, on the device of ``images``.
    """
    # Resizing costs about as much as cropping if the crops in between have the images' total area.
    resize_interval = math.ceil(sum(image[0].numel() for image in images) / (batch_size * size**2))
    for batch_index in range(batch_count):
        if batch_index % resize_interval == 0:
            resized = [_resize_randomly(image, size, rng) for image in images]
            pixels = torch.cat([image.flatten(1) for image in resized], dim=1)
            shapes = torch.tensor([image.shape[1:] for image in resized], device=pixels.device)
        yield _jitter_colours(_cut_crops(pixels, shapes, batch_size, size, generator), generator)


def _resize_randomly(image: Tensor, min_size: int, rng: np.random.Generator) -> Tensor:
    if rng.random() > RESIZE_PROBABILITY:
        return image
    log_aspect_ratio = rng.uniform(-MAX_LOG_ASPECT_RATIO, MAX_LOG_ASPECT_RATIO)
    scales = np.exp(rng.uniform(*np.log(SCALE_RANGE)) + np.array([0.5, -0.5]) * log_aspect_ratio)
    shape = [max(round(scale * length), min_size) for scale, length in zip(scales, image.shape[1:])]
    return F.interpolate(image[None], shape, mode="bicubic", antialias=True)[0].clamp_(0, 1)


def _cut_crops(
    pixels: Tensor, shapes: Tensor, count: int, size: int, generator: torch.Generator
) -> Tensor:
    """Cuts crops in random orientations from ``(3, N)`` pixels of images of ``(n, 2)`` shapes."""
    draws = torch.randint(2**31, (6, count, 1, 1), generator=generator, device=pixels.device)
    image_index, areas = draws[0] % len(shapes), shapes.prod(dim=1)
    height, width = shapes[image_index].unbind(-1)
    top, left = draws[1] % (height - size + 1), draws[2] % (width - size + 1)
    is_transposed, is_flipped, is_mirrored = draws[3:] % 2 == 1
    ramp = torch.arange(size, device=pixels.device)
    rows = torch.where(is_transposed, ramp, ramp[:, None])
    columns = torch.where(is_transposed, ramp[:, None], ramp)
    rows = top + torch.where(is_flipped, size - 1 - rows, rows)
    columns = left + torch.where(is_mirrored, size - 1 - columns, columns)
    index = (areas.cumsum(dim=0) - areas)[image_index] + rows * width + columns
    return pixels[:, index].movedim(0, 1).contiguous()


def _jitter_colours(crops: Tensor, generator: torch.Generator) -> Tensor:
    def draw_uniform(low: float = 0, high: float = 1, channel_count: int = 1) -> Tensor:
        return crops.new_empty(len(crops), channel_count, 1, 1).uniform_(
            low, high, generator=generator
        )

    x = crops.flip(1).where(draw_uniform() < CHANNEL_REVERSAL_PROBABILITY, crops)
    gains = draw_uniform(-MAX_LOG_CHANNEL_GAIN, MAX_LOG_CHANNEL_GAIN, channel_count=3).exp()
    x = x ** draw_uniform(-MAX_LOG_GAMMA, MAX_LOG_GAMMA).exp() * (
        gains * draw_uniform(*EXPOSURE_RANGE)
    )
    noise_std = draw_uniform(0, MAX_NOISE_STD) * (draw_uniform() < NOISE_PROBABILITY)
    x = x.addcmul(torch.empty_like(x).normal_(generator=generator), noise_std)

    luma = (x.sum(dim=1, keepdim=True) + x[:, 1:2]) / 4
    chroma = x - luma
    blurred = F.avg_pool2d(chroma, 3, 1, 1, count_include_pad=False)
    chroma = blurred.where(draw_uniform() < CHROMA_BLUR_PROBABILITY, chroma)
    saturation = draw_uniform(*SATURATION_RANGE) * (draw_uniform() > GREY_PROBABILITY)
    return luma.addcmul(chroma, saturation).clamp_(0, 1).mul_(255).round_().div_(255)
