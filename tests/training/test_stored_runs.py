"""Run directories of version 0.1 (dbc6fcc), and of 0.2 for later loops. Never regenerate them."""

import pkgutil
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import torchvis as tv

RUNS = Path(__file__).parents[1] / "fixtures" / "runs"
CROPS = ["--data.validation_batches=1", "--data.batch_size=2"]
PAIRS = ["--data.path=pairs/pairs.csv", "--data.batch_size=4"]
OPTIONS = {
    "codec": [*CROPS, "--data.size=64"],
    "distance": PAIRS,
    "distance-studies": [
        *("--data.path=[pairs/pairs.csv]", "--data.batch_size=4", "--data.position_count=16")
    ],
    "fidelity": PAIRS,
    "front-end": [*CROPS, "--data.size=64"],
    "information-bottleneck": ["--data.size=8", "--data.batch_size=16", "--model.code_dim=4"],
    "normalization": CROPS,
    "pathway-information": ["--data.validation_batches=1"],
    "pathway-scores": PAIRS,
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(RUNS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("use_saved_config", [False, True], ids=["command", "config"])
@pytest.mark.parametrize("name", OPTIONS)
def test_stored_run_resumes(cli, name, use_saved_config):
    source = [f"{name}/config.yaml"] if use_saved_config else [name, *OPTIONS[name]]
    options = [f"--out={name}", "--trainer.max_steps=3", "--trainer.num_sanity_val_steps=0"]
    status, _, errors = cli("train", *source, *options)
    assert status == 0, errors
    checkpoint = torch.load(f"{name}/last.ckpt", weights_only=True)
    progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["total"]
    assert checkpoint["global_step"] == progress["completed"] == 3


@pytest.mark.parametrize("name", OPTIONS)
def test_stored_checkpoint_loads_without_arguments(name):
    config = yaml.safe_load(Path(name, "config.yaml").read_text())
    module_class = pkgutil.resolve_name(config["model"]["class_path"])
    module = module_class.load_from_checkpoint(f"{name}/last.ckpt", "cpu", weights_only=True)
    loaded = module.state_dict()
    stored = torch.load(f"{name}/last.ckpt", weights_only=True)["state_dict"]
    learned = stored.keys() & dict(module.named_parameters())
    assert learned
    for key in learned:  # A migration may append entries to a tensor.
        assert torch.equal(loaded[key][tuple(map(slice, stored[key].shape))], stored[key]), key


def test_stored_experiment_reuses_cells(cli):
    *kept, removed = sorted(Path("measure/cells").iterdir())
    removed.unlink()
    timestamps = [path.stat().st_mtime_ns for path in kept]
    options = ["--samples=200", "--realizations=1", "--size=1", "--method=gaussian"]
    status, _, errors = cli("measure", "--out=measure", *options)
    assert status == 0, errors
    assert removed.exists() and [path.stat().st_mtime_ns for path in kept] == timestamps


def test_stored_figures_are_not_read_as_inputs():
    assert {path.parent for path in tv.data.find_images(".")} == {Path("pairs")}
