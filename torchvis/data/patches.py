"""Random patches of scenes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..layers import LMS
from ..layers.channels import apply_channel_matrix
from .scenes import Scene

# The relative width of the noise that breaks ties between floats, and its floor near zero.
FLOAT_NOISE_WIDTH = 2e-4
FLOAT_NOISE_FLOOR = 1e-3
# The relative difference between channels up to which float pixels count as grey.
GREY_TOLERANCE = 1e-4


class Patches(NamedTuple):
    """The result of :func:`draw_patches`."""

    cones: Tensor
    """Linear LMS responses, ``(N, 3, size, size)``."""
    whites: Tensor
    """The white of each patch's scene, ``(N, 3)``."""
    grey: bool
    """Whether every patch is grey, so that its three channels are redundant."""


def cut_patches(pixels: Tensor, count: int, size: int, generator: torch.Generator) -> Tensor:
    """Cuts ``(count, C, size, size)`` out of ``(C, H, W)``, at random positions."""
    top, left = (
        torch.randint(n - size + 1, (count,), generator=generator) for n in pixels.shape[1:]
    )
    return pixels.unfold(1, size, 1).unfold(2, size, 1).movedim(0, 2)[top, left]


def draw_patches(
    scenes: Sequence[Callable[[], Scene]], count: int, size: int = 3, seed: int = 0
) -> Patches:
    """Draws patches evenly from the scenes, in random order, holding one scene at a time.

    Integer pixels have ties, so they are dequantised by uniform noise of one level. Floats may
    have them too, where they were clipped or drawn twice, and get noise of up to 0.01%.

    Arguments:
        scenes: Functions that each read a scene, as :func:`find_scenes` returns them.
        count: The total number of patches.
        size: The side length of a patch, in pixels.
        seed: Determines the positions and the noise.

    Returns:
        The LMS responses ``(count, 3, size, size)``, the white points ``(count, 3)``, and whether
        every patch is grey.

    >>> from torchvis.data import find_scenes
    >>> draw_patches(find_scenes(), 100).cones.shape
    torch.Size([100, 3, 3, 3])
    """
    generator = torch.Generator().manual_seed(seed)
    cones, whites, grey = torch.empty(count, 3, size, size), torch.empty(count, 3), True
    row_groups = torch.randperm(count, generator=generator).tensor_split(len(scenes))
    # Scenes are read in order, since consecutive ones may be in a large file.
    for read, group_index in zip(
        scenes, torch.randperm(len(scenes), generator=generator), strict=True
    ):
        if not len(rows := row_groups[group_index]):
            continue
        scene = read()
        if min(shape := tuple(scene.pixels.shape[1:])) < size:
            raise ValueError(f"{scene.name} is {shape} pixels, expected at least {size} x {size}")
        patches = cut_patches(scene.pixels, len(rows), size, generator).float()
        noise = torch.rand(patches.shape, generator=generator) - 0.5
        if scene.pixels.is_floating_point():
            channel_means = patches.mean((0, 2, 3))[:, None, None]
            grey = grey and torch.allclose(
                patches * channel_means[0], patches[:, :1] * channel_means, GREY_TOLERANCE, 1e-12
            )
            patches += noise * FLOAT_NOISE_WIDTH * (patches.abs() + FLOAT_NOISE_FLOOR)
        else:
            grey = grey and bool((patches == patches[:, :1]).all())
            patches = (patches + noise) / torch.iinfo(scene.pixels.dtype).max
        patches = LMS(scene.space)(patches)
        cones[rows] = (
            patches if scene.light is None else apply_channel_matrix(scene.light.float(), patches)
        )
        whites[rows] = scene.white.float()
    return Patches(cones, whites, grey)
