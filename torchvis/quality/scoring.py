"""Running metrics over pairs of images."""

import copy
import itertools
import math
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from .._utils.files import PathLike
from ..data.databases import Database, Pair, decode_pairs, read_database
from .correlation import Correlation

AnyMetric = Callable[[Tensor, Tensor], Tensor | float]
Device = torch.device | str

SHORT_NAMES = {
    "distance": "torchvis.quality.PerceptualDistance",
    "fidelity": "torchvis.quality.InformationFidelity",
    "pathway": "torchvis.quality.ResponseDistance",
    "psnr": "torchvis.quality.baselines.compute_psnr",
    "ssim": "torchvis.quality.baselines.compute_ssim",
    "mse": "torch.nn.functional.mse_loss",
}
PROGRESS_DELAY_SECONDS = 2
# The seconds between updates of the progress bar, which would otherwise fill a log file.
TERMINAL_INTERVAL, LOG_INTERVAL = 0.1, 10


def correlate(
    metric: AnyMetric, path: PathLike | Database, allow_missing: bool = False
) -> Correlation:
    r"""Measures how well a metric agrees with the human scores of a database.

    Arguments:
        metric: Any callable that takes an image and its reference, each ``(1, 3, H, W)`` in
            [0, 1], and returns one number. A module receives them on its own device.
        path: A database, as :func:`torchvis.data.read_database` takes or returns it.
        allow_missing: Whether to exclude pairs that lack a file, instead of raising an error.

    >>> from torchvis import write_image
    >>> directory = getfixture("tmp_path")
    >>> for level in range(4):
    ...     write_image(torch.full((3, 8, 8), level / 4), directory / f"{level}.png")
    >>> rows = "reference,distorted,score\n0.png,1.png,9\n0.png,2.png,5\n0.png,3.png,1"
    >>> _ = (directory / "pairs.csv").write_text(rows)
    >>> round(correlate(torch.nn.functional.mse_loss, directory).spearman, 3)
    1.0
    """
    database = path if isinstance(path, Database) else read_database(path, allow_missing)
    result = correlate_all({"the metric": metric}, database)["the metric"]
    if math.isnan(result.spearman):
        warnings.warn(result.notes[0], stacklevel=2)
    return result


def correlate_all(
    metrics: Mapping[str, AnyMetric], database: Database, device: Device = "cpu"
) -> dict[str, Correlation]:
    """As :func:`correlate`, for several metrics. Each image is decoded once.

    Arguments:
        metrics: The metrics by name.
        database: The result of :func:`torchvis.data.read_database`.
        device: Where functions, and copies of modules that are on the CPU, are evaluated.

    >>> from torchvis.data import find_images
    >>> path = find_images()[1]
    >>> database = Database(path, [Pair(path, path, 5.0, "")])
    >>> correlate_all(find_metrics(["mse"]), database)["mse"].values.tolist()
    [0.0]
    """
    values = score_pairs(metrics, database.pairs, device)
    return {name: Correlation(row, database) for name, row in zip(metrics, values)}


def score_pairs(
    metrics: Mapping[str, AnyMetric], pairs: Sequence[Pair], device: Device = "cpu"
) -> NDArray[np.float64]:
    """Returns the value of each metric for each pair, ``(len(metrics), len(pairs))``."""
    metrics, values = move_metrics(metrics, device), np.empty((len(metrics), len(pairs)))
    for index, image, reference in load_pairs(pairs, device):
        values[:, index] = score_pair(metrics, pairs[index], image, reference)
    return values


def load_pairs(pairs: Sequence[Pair], device: Device) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yields the index, image and reference of each pair on ``device``, with a progress bar."""
    interval = TERMINAL_INTERVAL if sys.stderr.isatty() else LOG_INTERVAL
    with tqdm(
        total=len(pairs), unit="pair", delay=PROGRESS_DELAY_SECONDS, mininterval=interval
    ) as progress:
        for index, image, reference in decode_pairs(pairs):
            yield index, image.to(device), reference.to(device)
            progress.update()


@torch.no_grad()
def score_pair(
    metrics: Mapping[str, AnyMetric], pair: Pair, image: Tensor, reference: Tensor
) -> list[float]:
    """Returns the value of each metric for one decoded pair."""
    values = []
    for name, metric in metrics.items():
        device = _get_module_device(metric) or image.device
        # A reference is shared by many pairs, and a metric from elsewhere may work in place.
        module_name = getattr(getattr(metric, "func", metric), "__module__", None) or ""
        is_external = not module_name.startswith("torchvis.")
        inputs = [x[None].to(device, copy=is_external) for x in (image, reference)]
        try:
            value = torch.as_tensor(metric(*inputs), dtype=torch.float64)
        except (AssertionError, RuntimeError, ValueError) as error:
            raise ValueError(f"{name} failed for {pair.distorted}: {error}") from error
        if value.numel() != 1 or value.isnan():
            result = "NaN" if value.numel() == 1 else f"shape {tuple(value.shape)}"
            raise ValueError(f"{name} gave {result} for {pair.distorted}, expected one number")
        values.append(value.item())
    return values


def is_similarity(
    name: str, metric: AnyMetric, pair: Pair, values: NDArray[np.float64], device: Device
) -> bool:
    """Whether a metric scores a reference against itself above most of its ``values``."""
    identical_pair = pair._replace(distorted=pair.reference)
    best = score_pairs({name: metric}, [identical_pair], device).item()
    return bool((best > values).sum() > (best < values).sum())


def find_metrics(names: Sequence[str]) -> dict[str, AnyMetric]:
    """Imports metrics by short name or by path, as ``piq.haarpsi``. A class is instantiated.

    >>> find_metrics(["mse"])["mse"](torch.ones(1), torch.zeros(1))
    tensor(1.)
    """
    return {name: _import_metric(name) for name in names}


def select_device(device: Device | None) -> torch.device:
    """Validates ``device``. The default is a CUDA GPU if there is one, and else the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"got device={device!r}, which is not available: {error}") from None


def move_metrics(metrics: Mapping[str, AnyMetric], device: Device) -> dict[str, AnyMetric]:
    """Replaces each module on the CPU by a copy on ``device``; the caller's stays unchanged."""

    def move_metric(metric: AnyMetric) -> AnyMetric:
        cpu = torch.device("cpu")
        if isinstance(metric, nn.Module) and _get_module_device(metric) == cpu != torch.device(
            device
        ):
            return copy.deepcopy(metric).to(device)
        return metric

    return {name: move_metric(metric) for name, metric in metrics.items()}


def _get_module_device(metric: AnyMetric) -> torch.device | None:
    if not isinstance(metric, nn.Module):
        return None
    return next((x.device for x in itertools.chain(metric.parameters(), metric.buffers())), None)


def _import_metric(name: str) -> AnyMetric:
    # The last part is an attribute, even where a submodule has the same name.
    module_name, _, attribute = SHORT_NAMES.get(name, name).replace(":", ".").rpartition(".")
    try:
        metric = getattr(pkgutil.resolve_name(module_name), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"got the metric {name!r}, expected one of {', '.join(SHORT_NAMES)} or the path "
            f"of a callable in an installed package, such as piq.haarpsi ({error})"
        ) from None
    metric = metric() if isinstance(metric, type) else metric
    return metric.eval() if isinstance(metric, nn.Module) else metric
