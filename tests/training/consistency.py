"""A callback that checks that the ranks agree, and kills the first run at step 3."""

import os
from pathlib import Path

import torch
from lightning import Callback


class RankConsistencyCallback(Callback):
    def __init__(self, steps: str):
        self.steps = Path(steps)
        self.is_first_run = not self.steps.exists()

    def on_train_batch_start(self, trainer, module, *_):
        for name, value in module.state_dict().items():
            first, second = module.all_gather(value.double())
            assert first.isfinite().all() and second.isfinite().all(), name
            # DDP broadcasts batch normalization's statistics only at the next forward pass.
            assert name.endswith(("running_mean", "running_var")) or torch.equal(first, second), (
                name
            )
        if trainer.is_global_zero:
            with self.steps.open("a") as file:
                print(trainer.global_step, file=file)
        trainer.strategy.barrier()
        if self.is_first_run and trainer.global_step == 3:
            os._exit(9)
