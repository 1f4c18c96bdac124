"""Where a LightningModule writes its results."""

from pathlib import Path

import torch
from lightning import LightningModule
from torch import nn

from .._utils.outputs import OutputDirectory


def get_output_directory(module: LightningModule) -> Path:
    """Returns the trainer's ``log_dir``, which is ``--out`` under ``torchvis train``.

    Every rank must call it, since Lightning broadcasts the path.
    """
    return Path(module.trainer.log_dir or module.trainer.default_root_dir)


def export_weights(module: LightningModule, fitted: nn.Module, name: str = "weights.pt") -> None:
    """Writes the state dict of ``fitted`` to the file ``name``. Every rank must call it."""
    directory = OutputDirectory(get_output_directory(module))
    if module.trainer.is_global_zero:
        # Copies omit the storage behind views, and a file object omits the temporary file's name.
        state = {key: tensor.cpu().clone() for key, tensor in fitted.state_dict().items()}
        with directory.write(name) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state, file)
