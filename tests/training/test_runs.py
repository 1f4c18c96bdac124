import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchvis as tv

CROPS = ["--data.validation_batches=2", "--data.batch_size=2"]
PAIRS = ["--data.batch_size=4", "--data.crop=48"]
TINY = {
    "codec": [*CROPS, "--data.size=64"],
    "distance": PAIRS,
    "fidelity": PAIRS,
    "distance-studies": ["--data.batch_size=4", "--data.position_count=16"],
    "front-end": [*CROPS, "--data.size=64"],
    "information-bottleneck": ["--data.size=8", "--data.batch_size=16", "--model.code_dim=4"],
    "normalization": CROPS,
    "pathway-information": ["--data.validation_batches=2"],
    "pathway-scores": PAIRS,
}
# These configs run a loop of TINY with other settings.
VARIANTS = {"codec-gpu", "codec-task", "fidelity-studies"}
TWO_RANKS = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.strategy=ddp"]


def run_training(directory, name, *options):
    command = [sys.executable, "-m", "torchvis", "train", name, "--out=run", *TWO_RANKS, *options]
    paths = os.pathsep.join(map(str, (Path(__file__).parent, Path(tv.__file__).parents[1])))
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def test_every_config_has_ddp_options():
    configs = (Path(tv.__file__).parent / "configs" / "train").glob("*.yaml")
    assert {path.stem for path in configs} == {*TINY, *VARIANTS, "correlate"}


@pytest.mark.parametrize("name", TINY)
def test_ddp_bf16_ranks_agree_and_resume_after_kill(name, tmp_path):
    options = [
        *TINY[name],
        "--trainer.precision=bf16-mixed",
        "--trainer.max_steps=5",
        "--trainer.val_check_interval=3",
        "--trainer.num_sanity_val_steps=0",
        "--checkpoint_every=2",
        "--trainer.callbacks+=consistency.RankConsistencyCallback",
        "--trainer.callbacks.steps=steps.txt",
    ]
    killed = run_training(tmp_path, name, *options)
    steps = tmp_path / "steps.txt"
    assert steps.exists() and steps.read_text().split() == list("0123"), killed.stderr
    resumed = run_training(tmp_path, name, *options)
    assert resumed.returncode == 0, resumed.stderr
    assert steps.read_text().split() == list("0123234")
    assert torch.load(tmp_path / "run" / "last.ckpt", weights_only=True)["global_step"] == 5
