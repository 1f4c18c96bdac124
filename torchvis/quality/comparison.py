"""Scoring directories of results against a directory of references."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import scipy  # Its submodules are imported on first use.
import torch

from .._utils.files import PathLike
from ..data.databases import Pair
from ..data.files import list_paths
from ..data.images import find_images
from ..data.matching import match_images
from .base import FITTED_PIXELS_PER_DEGREE
from .distance import PerceptualDistance
from .fidelity import InformationFidelity
from .registration import Warp, estimate_warp
from .scoring import (
    AnyMetric,
    Device,
    find_metrics,
    load_pairs,
    move_metrics,
    score_pair,
    select_device,
)

Metrics = str | AnyMetric | Sequence[str | AnyMetric] | Mapping[str, str | AnyMetric]

DEFAULT_METRICS = ("distance", "fidelity", "psnr", "ssim")
VIEWING_DEPENDENT_METRICS = {"distance": PerceptualDistance, "fidelity": InformationFidelity}
LABEL_COLUMNS = ("method", "name", "reference", "image")


def compare_directories(
    reference_directory: PathLike,
    image_directory: PathLike | Iterable[PathLike],
    metrics: Metrics = DEFAULT_METRICS,
    *,
    align: bool = True,
    allow_missing: bool = False,
    pixels_per_degree: float = FITTED_PIXELS_PER_DEGREE,
    device: Device | None = None,
) -> pd.DataFrame:
    """Scores each image against the reference with the same relative path, suffixes aside.

    Unmatched and ambiguous files raise an error that names them, before any image is scored.

    Arguments:
        reference_directory: The references, which may be in subdirectories.
        image_directory: The results of one method, or a list with one directory per method.
        metrics: A list or a dictionary of callables as for :func:`correlate`, of import paths such
            as ``"piq.haarpsi"``, and of the names ``"distance"``, ``"fidelity"``, ``"psnr"``,
            ``"ssim"``, ``"pathway"`` and ``"mse"``.
        align: Whether the metric named ``"distance"`` registers each image first. The other
            metrics always receive the image as it is.
        allow_missing: Whether to exclude unmatched files, from every method, with a warning.
        pixels_per_degree: The viewing distance of ``"distance"`` and ``"fidelity"``.
        device: Where the metrics are evaluated; by default a CUDA GPU if there is one.

    Returns:
        One row per image, with its ``method`` (the directory), ``name`` (the relative path without
        the suffix), the ``reference`` and ``image`` paths, and one column per metric. If the
        distance aligns, the fields of :class:`Warp` follow.

    >>> import torch
    >>> from torchvis import write_image
    >>> root = getfixture("tmp_path")
    >>> write_image(torch.zeros(3, 16, 16), root / "references" / "a.png")
    >>> write_image(torch.full((3, 16, 16), 0.2), root / "results" / "a.bmp")
    >>> table = compare_directories(root / "references", root / "results", "psnr")
    >>> table[["name", "psnr"]].round(2)
      name   psnr
    0    a  13.98
    """
    root = Path(reference_directory)
    pairs = match_images(root, list_paths(image_directory), allow_missing)
    names = [pair.reference.relative_to(root).with_suffix("").as_posix() for pair in pairs]
    return _compare_pairs(pairs, names, create_metrics(metrics, pixels_per_degree), align, device)


def compare_with_reference(
    reference: Path,
    paths: Sequence[Path],
    metrics: Mapping[str, AnyMetric],
    align: bool,
    device: Device | None,
) -> pd.DataFrame:
    """As :func:`compare_directories`, for one reference and any images or directories of them."""
    pairs = [Pair(reference, path, np.nan, "all images") for path in find_images(paths)]
    return _compare_pairs(pairs, [pair.distorted.name for pair in pairs], metrics, align, device)


def compare_methods(table: pd.DataFrame) -> pd.DataFrame:
    """Tests each method against each other one, by a paired t-test over the references.

    Arguments:
        table: The result of :func:`compare_directories`.

    Returns:
        For each metric and pair of methods, the mean ``difference`` (``method`` minus ``against``),
        its 95% interval from ``low`` to ``high``, and the two-sided ``p_value``. The last three are
        NaN if there is only one reference, or if a value is infinite.

    >>> table = pd.DataFrame({"method": [*"aaabbb"], "name": [*"xyzxyz"]})
    >>> table["psnr"] = [31.0, 25.1, 40.9, 30.0, 24.0, 40.0]
    >>> compare_methods(table).round(2)
      metric method against  difference   low  high  p_value
    0   psnr      a       b         1.0  0.75  1.25      0.0
    """
    rows = []
    for metric in get_metric_columns(table):
        values = table.pivot(index="name", columns="method", values=metric)
        for method, other in itertools.combinations(table["method"].unique(), 2):
            differences = (values[method] - values[other]).to_numpy()
            rows.append([metric, method, other, *_test_differences(differences)])
    columns = ["metric", "method", "against", "difference", "low", "high", "p_value"]
    return pd.DataFrame(rows, columns=columns)


def summarize_comparison(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Returns each method's means and, for several methods, their paired differences."""
    groups = table.groupby("method", sort=False)
    means = groups[get_metric_columns(table)].mean()
    means.insert(0, "files", groups.size())
    if Warp._fields[0] in table:
        means["misaligned"] = find_misaligned(table).groupby(table["method"]).sum()
    differences = {"differences": compare_methods(table)} if len(means) > 1 else {}
    return {"means": means.reset_index()} | differences


def find_misaligned(table: pd.DataFrame) -> pd.Series:
    """Returns whether each row has a warp other than the identity."""
    if Warp._fields[0] not in table:
        return pd.Series(False, table.index)
    warp = Warp(*torch.tensor(table[list(Warp._fields)].to_numpy()).T)
    return pd.Series(~warp.is_identity().numpy(), table.index)


def format_warp(row: pd.Series) -> str:
    """Describes the warp of one row."""
    return (
        f"shift ({row['shift_x']:.2f}, {row['shift_y']:.2f}) px, "
        f"rotation {row['rotation']:.2f} degrees, scale {row['scale']:.3f}"
    )


def get_metric_columns(table: pd.DataFrame) -> list[str]:
    """Returns the names of the metrics in a result of :func:`compare_directories`."""
    return [name for name in table.columns if name not in (*LABEL_COLUMNS, *Warp._fields)]


def create_metrics(metrics: Metrics, pixels_per_degree: float) -> dict[str, AnyMetric]:
    """Returns callables by column name, for the argument of :func:`compare_directories`."""

    def get_name(metric: str | AnyMetric) -> str:
        return (
            metric
            if isinstance(metric, str)
            else getattr(metric, "__name__", type(metric).__name__)
        )

    def create_metric(metric: str | AnyMetric) -> AnyMetric:
        if not isinstance(metric, str):
            return metric
        if metric in VIEWING_DEPENDENT_METRICS:
            return VIEWING_DEPENDENT_METRICS[metric](pixels_per_degree=pixels_per_degree)
        return find_metrics([metric])[metric]

    if isinstance(metrics, Mapping):
        items = list(metrics.items())
    else:
        metrics = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        items = [(get_name(metric), metric) for metric in metrics]
    names, reserved = [name for name, _ in items], (*LABEL_COLUMNS, *Warp._fields)
    if not names or len(set(names) - set(reserved)) < len(names):
        raise ValueError(
            f"got the metrics {names}, expected one or more distinct names other than "
            f"{', '.join(reserved)}; pass a dictionary to name them"
        )
    return {name: create_metric(metric) for name, metric in items}


def _compare_pairs(
    pairs: Sequence[Pair],
    names: Sequence[str],
    metrics: Mapping[str, AnyMetric],
    align: bool,
    device: Device | None,
) -> pd.DataFrame:
    """Returns the labels, the value of each metric and the warp, with one row per pair."""
    device = select_device(device)
    metrics = move_metrics(metrics, device)
    distance = metrics.get("distance")
    rows = {}
    for index, image, reference in load_pairs(pairs, device):
        pair, warp_values = pairs[index], {}
        if align and isinstance(distance, PerceptualDistance):
            warp = estimate_warp(image, reference)
            metrics["distance"] = functools.partial(distance, warp=warp)
            warp_values = {name: value.item() for name, value in warp._asdict().items()}
        values = dict(zip(metrics, score_pair(metrics, pair, image, reference)))
        labels = pair.kind, names[index], str(pair.reference), str(pair.distorted)
        rows[index] = dict(zip(LABEL_COLUMNS, labels)) | values | warp_values
    return pd.DataFrame([rows[index] for index in range(len(pairs))])


def _test_differences(differences: np.ndarray) -> tuple[float, float, float, float]:
    with np.errstate(invalid="ignore"):
        mean = float(differences.mean())
    if len(differences) < 2 or not np.isfinite(mean):
        return mean, np.nan, np.nan, np.nan
    if np.allclose(differences, mean, rtol=1e-12, atol=0):  # SciPy warns of a zero variance.
        return mean, mean, mean, float(mean == 0)
    result = scipy.stats.ttest_1samp(differences, 0)
    low, high = result.confidence_interval()
    return mean, float(low), float(high), float(result.pvalue)
