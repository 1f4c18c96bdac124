"""The one LightningCLI behind ``torchvis train`` and the scripts of ``train/``."""

import sys
import warnings
from argparse import ArgumentError
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger

from .._utils.outputs import OutputDirectory
from ..configs import find_config
from .run_directory import claim_run_directory

DEFAULT_LOG_INTERVAL = 50  # Lightning's, in steps.


class _Trainer(Trainer):
    @property
    def log_dir(self) -> str:
        """The output directory, whatever the logger."""
        return self.default_root_dir


class _CLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str, help="The output directory; by default runs/NAME.")
        parser.add_argument("--checkpoint_every", type=int, default=50, help="In steps.")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        out, interval = self.config.out, self.config.checkpoint_every
        options = self.config_init.trainer
        callbacks: list[Callback] = []
        if options.enable_checkpointing is not False:
            callbacks.append(
                ModelCheckpoint(
                    out, "last", every_n_train_steps=interval, enable_version_counter=False
                )
            )
        if options.enable_progress_bar is not False:
            callbacks.append(TQDMProgressBar())
        self.trainer_defaults["callbacks"] = callbacks
        options.default_root_dir = out
        if options.logger is None or options.logger is True:
            options.logger = TensorBoardLogger(out, name="", version="")
        if 0 < options.max_steps < (options.log_every_n_steps or DEFAULT_LOG_INTERVAL):
            options.log_every_n_steps = 1
        return super().instantiate_trainer(**kwargs)


def run(name: str, options: Sequence[str] | None = None) -> LightningCLI:
    """Trains the model of a config, or tests it if it has no training step.

    The directory ``--out`` receives ``config.yaml``, ``last.ckpt`` and TensorBoard events. The
    same command resumes from that checkpoint. Only the trainer's options may differ then, so that
    a run never overwrites the result of another.

    Arguments:
        name: A shipped config, or the path of a YAML file.
        options: LightningCLI's options; by default those of the command line.

    Returns:
        The finished CLI, with its ``model``, ``datamodule`` and ``trainer``.

    >>> run("normalization", ["--data.path=photos", "--out=runs/mine"])  # doctest: +SKIP
    """
    config = find_config("train", name)
    options = sys.argv[1:] if options is None else options
    arguments, sys.argv = sys.argv, sys.argv[:1]  # LightningCLI warns if both hold options.
    try:
        cli = _CLI(
            LightningModule,
            LightningDataModule,
            trainer_class=_Trainer,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={"exit_on_error": False, "prog": f"torchvis train {name}"},
            args=["--config", str(config), "--out", f"runs/{config.stem}", *options],
            run=False,
        )
    except ArgumentError as error:
        raise ValueError(str(error)) from None
    finally:
        sys.argv = arguments
    out, trainer = Path(cli.config.out), cli.trainer
    is_test = type(cli.model).training_step is LightningModule.training_step
    claim_run_directory(OutputDirectory(out), cli.parser.dump(cli.config), writes_report=is_test)
    if is_test:
        trainer.test(cli.model, cli.datamodule)
    else:
        last = out / "last.ckpt"
        ckpt_path = last if last.exists() else None
        with warnings.catch_warnings():
            # claim_run_directory has checked the directory, which may also have been moved.
            warnings.filterwarnings(
                "ignore", "Checkpoint directory .* exists|The dirpath has changed"
            )
            trainer.fit(cli.model, cli.datamodule, ckpt_path=ckpt_path, weights_only=True)
        trainer.save_checkpoint(last, weights_only=False)  # With the optimiser, to resume.
    return cli
