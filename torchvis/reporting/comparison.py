"""The files and figures of a comparison of images with their references."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from ..data.databases import Pair
from ..data.images import read_image, write_image
from ..quality.comparison import find_misaligned, format_warp
from ..quality.distance import PerceptualDistance
from ..quality.registration import Warp
from ..quality.scoring import AnyMetric, is_similarity
from .report import Report, create_subplots

# The local distance at the top of the colour scale. It is fixed, so that maps are comparable.
MAX_MAP_VALUE = 8.0
WORST_PAIR_COUNT = 4
PANEL_WIDTH_INCHES = 4.2


def _render_map(distance: PerceptualDistance, row: pd.Series) -> Tensor:
    """Returns the distance map of one row as a ``uint8`` image ``(3, H, W)``."""
    image, reference = read_image(row["image"]), read_image(row["reference"])
    has_warp = Warp._fields[0] in row
    warp = Warp(*(torch.tensor([row[name]]).float() for name in Warp._fields)) if has_warp else None
    with torch.no_grad():
        levels = (distance.map(image, reference, warp=warp) / MAX_MAP_VALUE).sqrt()
    colours = colormaps["inferno"](levels.reshape(image.shape[1:]).numpy(), bytes=True)
    return torch.from_numpy(colours[..., :3]).permute(2, 0, 1)


def write_maps(
    table: pd.DataFrame, distance: PerceptualDistance, path: Path, overwrite: bool
) -> None:
    """Writes the distance maps of images of one size side by side, as one image."""
    maps = [_render_map(distance, row) for _, row in table.iterrows()]
    write_image(torch.cat(maps, dim=2), path, overwrite)


def write_comparison(
    table: pd.DataFrame,
    metrics: Mapping[str, AnyMetric],
    distance: PerceptualDistance,
    report: Report,
) -> None:
    """Writes every pair's values, and each method's worst images with their distance maps.

    Arguments:
        table: The result of ``compare_directories``.
        metrics: Its metrics. The first one determines the worst images.
        distance: Computes the maps.
        report: The destination.
    """
    report.table("results", table, show=False)
    name, metric = next(iter(metrics.items()))
    pair = Pair(Path(table["reference"][0]), Path(table["image"][0]), np.nan, "")
    higher_is_better = is_similarity(name, metric, pair, table[name].to_numpy(), "cpu")
    for number, (method, rows) in enumerate(table.groupby("method", sort=False), 1):
        worst_rows = rows.sort_values(name, ascending=higher_is_better)[:WORST_PAIR_COUNT]
        figure = _plot_pairs(worst_rows, name, distance)
        figure.suptitle(f"The worst images of {method} by {name}", parse_math=False)
        report.figure(f"worst_{number}", figure)


def _plot_pairs(rows: pd.DataFrame, metric: str, distance: PerceptualDistance) -> Figure:
    _, height, width = read_image(rows["image"].iloc[0]).shape
    aspect_ratio = float(np.clip(height / width, 0.5, 1.5))
    size = (PANEL_WIDTH_INCHES, PANEL_WIDTH_INCHES * aspect_ratio + 0.3)
    figure, axes = create_subplots(len(rows), 3, size, squeeze=False)
    for panels, (_, row), is_misaligned in zip(axes, rows.iterrows(), find_misaligned(rows)):
        images = [
            read_image(row["reference"]),
            read_image(row["image"]),
            _render_map(distance, row),
        ]
        titles = [
            f"reference {Path(row['reference']).name}",
            f"{row['name']}: {metric} {row[metric]:.4g}",
            format_warp(row) if is_misaligned else "distance map",
        ]
        for panel, image, title in zip(panels, images, titles):
            panel.imshow(image.permute(1, 2, 0).numpy())
            panel.set_title(title, size=9, parse_math=False)
            panel.set_axis_off()
    return figure
