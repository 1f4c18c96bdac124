"""Inputs and image plots for the experiments on natural signals and patterns."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.utils import make_grid

from .._utils.files import PathLike
from ..data.images import read_image
from ..layers.colour.luma import compute_luma
from ..reporting.report import create_subplots

# Larger crops add time and memory to a statistic, but little precision.
MAX_CROP_SIZE = 1024
# Leaves an interior after the cortical model's neighbourhood is cropped twice.
MIN_IMAGE_SIZE = 96
# The name of the control source, in cell arguments and tables.
NOISE = "white noise"
# At this standard deviation around mid-grey, the noise image stays within [0, 1].
NOISE_STD, NOISE_SIZE = 0.1, 512
# The number of sources that a figure shows, besides the control.
PLOTTED_SOURCE_COUNT = 3
MAX_LABEL_LENGTH = 24
MID_GREY = 0.5


def crop_centre(image: Tensor, height: int, width: int) -> Tensor:
    """Crops ``(C, H, W)`` to at most ``height`` x ``width``.

    Unlike torchvision's ``center_crop``, it never pads, and rounds the offset down.
    """
    top, left = max(image.shape[1] - height, 0) // 2, max(image.shape[2] - width, 0) // 2
    return image[:, top : top + height, left : left + width]


def read_central_luma(path: PathLike) -> Tensor:
    """Reads the luma ``(1, H, W)`` of the central 1024 x 1024 pixels of the image at ``path``."""
    grey = compute_luma(crop_centre(read_image(path), MAX_CROP_SIZE, MAX_CROP_SIZE))
    if min(grey.shape[1:]) < MIN_IMAGE_SIZE or grey.min() == grey.max():
        raise ValueError(f"{path} is blank or under {MIN_IMAGE_SIZE} pixels per side; exclude it")
    return grey


def load_source(source: str, seed: int) -> Tensor:
    """Returns the luma ``(1, H, W)`` of an image file, or the control image for ``NOISE``."""
    if source == NOISE:
        return MID_GREY + NOISE_STD * sample_white_noise(seed, 1, NOISE_SIZE, NOISE_SIZE)
    return read_central_luma(source)


def format_label(path: PathLike) -> str:
    """Returns the stem of ``path`` as a plot label, with Matplotlib's math delimiter escaped."""
    return Path(path).stem[:MAX_LABEL_LENGTH].replace("$", r"\$")


def draw_image(axes: Axes, image: Tensor, title: str = "") -> None:
    """Draws ``image``, of shape ``(C, H, W)`` in [0, 1], on ``axes``."""
    axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1).numpy())
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def draw_tiles(axes: Axes, tiles: Tensor, title: str, column_count: int = 0) -> None:
    """Draws ``tiles``, of shape ``(N, h, w)`` in [0, 1], in a grid that is square by default."""
    column_count = column_count or math.ceil(math.sqrt(len(tiles)))
    # Blank tiles fill the first row, so that short and empty sets are drawn at the same scale.
    blank_count = max(column_count - len(tiles), 0)
    tiles = F.pad(tiles.float(), (0, 0, 0, 0, 0, blank_count), value=MID_GREY)
    grid = make_grid(tiles[:, None], column_count, padding=1, pad_value=MID_GREY)
    draw_image(axes, grid, title)


def plot_image_grid(rows: Sequence[Sequence[Tensor]], titles: Sequence[str]) -> Figure:
    """Returns a figure of ``rows`` of images, with one of ``titles`` above each column."""
    figure, grid = create_subplots(len(rows), len(titles), (3.2, 2.6), squeeze=False)
    for index, (row, panels) in enumerate(zip(rows, grid, strict=True)):
        for image, title, axes in zip(row, titles, panels, strict=True):
            draw_image(axes, image, "" if index else title)
    return figure


def sample_white_noise(seed: int, *shape: int) -> Tensor:
    """Returns standard normal samples of ``shape``, from a generator seeded with ``seed``."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
