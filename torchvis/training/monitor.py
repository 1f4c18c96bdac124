"""A callback that logs the information at a network's layers during training."""

import warnings
from collections.abc import Sequence
from typing import Any, override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from ..info.activations import check_options, measure_layer
from ..info.recording import ChannelDim, Recorder, count_required_responses, parse_batch
from .information_plane import PlanePoint, draw_information_plane

# A recording continues past the next interval until it has this many labelled inputs.
MIN_LABELLED_INPUTS = 200


class InformationMonitor(Callback):
    """Logs the figures of :func:`~torchvis.info.layer_information` during training.

    It samples the layers' outputs in consecutive training batches, so it needs no data or forward
    passes of its own. The tags are ``QUANTITY/LAYER``. With labelled batches, TensorBoard also
    gets the image ``information_plane``, with each layer's path. Under DDP, rank 0 measures.

    Arguments:
        layers: Names within the LightningModule; by default its children.
        every_n_steps: The number of optimiser steps from the start of one recording to the next.
        noise: The standard deviation of the sensor noise, as a fraction of each channel's.
        samples: The most positions, and the most labelled inputs, per layer and recording.
        patch: The side length of the blocks of a feature map that count as one sample.
        method: The estimator, as in :func:`~torchvis.info.entropy`.
        channel_dim: The channel axis, for all layers or by name. By default it is inferred.

    Attributes:
        paths: For each layer, its ``(step, transmitted_information, label_information)`` so far.

    >>> monitor = InformationMonitor(["encoder.2", "encoder.5"], every_n_steps=200)
    >>> monitor.paths  # filled by Trainer(callbacks=[monitor]).fit(...)
    {}
    """

    def __init__(
        self,
        layers: Sequence[str] | None = None,
        every_n_steps: int = 500,
        noise: float = 0.05,
        samples: int = 4000,
        patch: int = 1,
        method: str = "flow",
        channel_dim: ChannelDim = None,
    ) -> None:
        check_options(noise, method)
        self.layers, self.every_n_steps, self.samples = layers, every_n_steps, samples
        self.noise, self.patch, self.method, self.channel_dim = noise, patch, method, channel_dim
        self.paths: dict[str, list[PlanePoint]] = {}
        self._recorder: Recorder | None = None
        self._next_step = self._batch_count = self._label_count = 0
        self._accepts_labels = True
        self._reported_layers: set[str] = set()

    @property
    @override
    def state_key(self) -> str:
        options = ("layers", "every_n_steps", "noise", "samples", "patch", "method")
        return self._generate_state_key(**{name: getattr(self, name) for name in options})

    @override
    def state_dict(self) -> dict[str, Any]:
        return (
            {"paths": {name: list(path) for name, path in self.paths.items()}} if self.paths else {}
        )

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.paths = {name: list(path) for name, path in state_dict["paths"].items()}

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._create_recorder(pl_module)  # Rejects unknown layers on every rank.
        self._next_step = trainer.global_step
        if not trainer.global_step:
            self.paths = {}

    @override
    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._recorder is None:
            if not trainer.is_global_zero or trainer.global_step < self._next_step:
                return
            self._recorder = self._create_recorder(pl_module)
            self._next_step = trainer.global_step + self.every_n_steps
            self._batch_count, self._label_count, self._accepts_labels = 0, 0, True
        parsed = parse_batch(batch)
        parsed = parsed if self._accepts_labels else parsed._replace(labels=None)
        self._batch_count += 1
        self._label_count += len(parsed.labels or ())
        self._recorder.attach_hooks(parsed)

    @override
    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Any) -> None:
        # Gradient checkpointing repeats the forward pass, and so do optimisers such as L-BFGS.
        if self._recorder is not None:
            self._recorder.is_paused = True

    @override
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._recorder is not None:
            self._recorder.is_paused = pl_module.automatic_optimization

    @override
    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._recorder is None:
            return
        self._recorder.remove_hooks()
        is_overdue = trainer.global_step >= self._next_step
        required = min(self.samples, MIN_LABELLED_INPUTS) if is_overdue else self.samples
        needs_labels = self._accepts_labels and 0 < self._label_count < required
        if self._recorder.has_enough_responses and not needs_labels:
            self._log_recording(trainer)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The next epoch repeats inputs, and a classifier would recognise those it was fitted to.
        if self._recorder is None or not self._label_count or not self._accepts_labels:
            return
        fraction = max(
            self._batch_count / trainer.num_training_batches, self._label_count / self.samples
        )
        if (
            fraction >= 0.5
            or trainer.current_epoch + 1 == trainer.max_epochs
            or trainer.global_step == trainer.max_steps
            or trainer.should_stop
        ):
            self._accepts_labels = False
            if self._recorder.has_enough_responses:
                self._log_recording(trainer)
        else:
            self._recorder.discard_labels()
            self._batch_count = self._label_count = 0

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_recording(trainer)

    @override
    def on_exception(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._release_recorder()

    def _create_recorder(self, module: LightningModule) -> Recorder:
        return Recorder(module, self.layers, self.samples, self.patch, self.channel_dim)

    def _release_recorder(self) -> Recorder | None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            recorder.remove_hooks()
        return recorder

    def _log_recording(self, trainer: Trainer) -> None:
        if (recorder := self._release_recorder()) is None:
            return
        step, errors = trainer.global_step, recorder.errors
        metrics: dict[str, float] = {}
        has_new_point = False
        for layer, samples in recorder.collect_samples().items():
            samples = samples.drop_non_finite_rows()
            if len(samples.responses) < count_required_responses(samples.responses.shape[1]):
                samples = samples._replace(responses=samples.responses[:0])  # Training ended early.
            try:
                result = measure_layer(samples, self.noise, self.method, 0)
            except (ValueError, RuntimeError) as error:  # Such as running out of GPU memory.
                errors[layer] = str(error)
                continue
            values = result.get_finite_values()
            metrics |= {f"{quantity}/{layer}": value for quantity, value in values.items()}
            if values.keys() >= {"transmitted_information", "label_information"}:
                point = step, values["transmitted_information"], values["label_information"]
                self.paths.setdefault(layer, []).append(point)
                has_new_point = True
        for layer in sorted(errors.keys() - self._reported_layers):
            warnings.warn(
                f"InformationMonitor skips layer {layer!r}: {errors[layer]}", stacklevel=1
            )
            self._reported_layers.add(layer)
        for logger in trainer.loggers if metrics else ():
            logger.log_metrics(metrics, step)
            if has_new_point and isinstance(logger, TensorBoardLogger):
                figure = draw_information_plane(self.paths)
                logger.experiment.add_figure("information_plane", figure, step, close=False)
