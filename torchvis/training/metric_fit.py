"""The optimizer and the checkpoints of the modules that fit a quality metric."""

import inspect
import math
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Self, override

import torch
import yaml
from lightning import LightningModule
from torch import nn

from ..quality import InformationFidelity, PerceptualDistance
from ..quality.base import FittedComparison
from .outputs import export_weights

METRIC_CLASSES = {cls.__name__: cls for cls in (PerceptualDistance, InformationFidelity)}
METRIC_ARGUMENTS = ("reduction", "pixels_per_degree", "value_range", "align")
PREFIX = "metric."
LOG_FLOOR = 1e-4  # Keeps the logarithm finite for equal images.
WARMUP_FRACTION = 0.05


class MetricFit(LightningModule):
    """Fits ``metric`` together with the ``curves`` that map its values to human judgements.

    Checkpoints store the arguments of the metric, and those of version 0.1 are migrated.
    """

    metric: nn.Module
    curves: nn.Parameter
    learning_rate: float
    weight_decay: float
    curve_rate_factor = 1.0

    @override
    def configure_optimizers(self) -> Any:
        groups = [
            {"params": list(self.metric.parameters()), "weight_decay": self.weight_decay},
            {"params": [self.curves], "lr": self.curve_rate_factor * self.learning_rate},
        ]
        return create_annealed_adam(self, groups, self.learning_rate)

    @override
    def on_train_end(self) -> None:
        export_weights(self, self.metric)

    @classmethod
    @override
    def load_from_checkpoint(
        cls, checkpoint_path: str | Path | IO, *args: Any, **kwargs: Any
    ) -> Self:
        """As in Lightning. A metric of your own class is passed as ``metric=``."""
        if "metric" in inspect.signature(cls.__init__).parameters:
            if "metric" not in kwargs:
                kwargs["metric"] = _create_saved_metric(checkpoint_path)
            kwargs["_instantiator"] = None  # LightningCLI's parser expects a config, not a module.
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if type(metric := self.metric) in METRIC_CLASSES.values():
            arguments = {k: getattr(metric, k) for k in METRIC_ARGUMENTS if hasattr(metric, k)}
            checkpoint["metric"] = {"class_path": type(metric).__name__, "init_args": arguments}

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["state_dict"]
        if isinstance(self.metric, FittedComparison) and f"{PREFIX}border_taper" not in state:
            names = [k.removeprefix(PREFIX) for k in state if k.endswith(".change")]
            for optimizer_state in checkpoint.get("optimizer_states", []):
                _migrate_adam_state(optimizer_state, names, self.metric)


def create_annealed_adam(module: LightningModule, parameters: Iterable[Any], rate: float) -> Any:
    """Returns Adam, with a rate that warms up and then falls to zero at ``max_steps``."""
    steps = max(module.trainer.max_steps, 1)

    def compute_factor(step: int) -> float:
        warmup = min(1, (step + 1) / (WARMUP_FRACTION * steps))
        return warmup * (1 + math.cos(math.pi * step / steps)) / 2

    optimizer = torch.optim.Adam(parameters, rate, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _create_saved_metric(path: str | Path | IO) -> nn.Module:
    checkpoint = torch.load(path, "cpu", weights_only=True)
    if not isinstance(path, str | Path):
        path.seek(0)
    config = checkpoint.get("metric") or _infer_metric_config(checkpoint["state_dict"], path)
    if (cls := METRIC_CLASSES.get(config["class_path"].rpartition(".")[2])) is None:
        raise ValueError(f"{path} holds a metric of another class; pass an instance as metric=")
    return cls(**config.get("init_args", {}) | {"weights": None, "learnable": True})


def _infer_metric_config(state: dict[str, Any], path: str | Path | IO) -> dict[str, Any]:
    """Version 0.1 stored the metric's arguments only in the run's config.yaml."""
    name = ""
    if f"{PREFIX}summation.gain.change" in state:
        name = PerceptualDistance.__name__
    elif f"{PREFIX}scales.0.prior.change" in state:
        name = InformationFidelity.__name__
    if name and isinstance(path, str | Path):
        config_path = Path(path).with_name("config.yaml")
        if config_path.is_file():
            config = yaml.safe_load(config_path.read_text(encoding="utf-8"))
            return config["model"]["init_args"]["metric"]
    return {"class_path": name}


def _migrate_adam_state(saved: dict[str, Any], names: list[str], metric: FittedComparison) -> None:
    """Renumbers the parameters, and pads their moments as the metric pads the parameters.

    Arguments:
        saved: Adam's state dict, whose first group holds the metric's parameters.
        names: The names of those parameters in version 0.1, in order.
        metric: The metric in today's layout.
    """
    entries = {name: saved["state"].pop(i) for i, name in enumerate(names) if i in saved["state"]}
    for key in ("exp_avg", "exp_avg_sq"):
        moments = metric.migrate_state({name: entry[key] for name, entry in entries.items()})
        for name, entry in entries.items():
            entry[key] = moments[name]
    indices = {name: index for index, (name, _) in enumerate(metric.named_parameters())}
    offset = len(indices) - len(names)
    saved["state"] = {index + offset: entry for index, entry in saved["state"].items()}
    saved["state"] |= {indices[name]: entry for name, entry in entries.items()}
    metric_group, *other_groups = saved["param_groups"]
    metric_group["params"] = list(indices.values())
    for group in other_groups:
        group["params"] = [index + offset for index in group["params"]]
