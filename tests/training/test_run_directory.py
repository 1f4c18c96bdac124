import os
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PAIRS = Path(__file__).parents[1] / "fixtures" / "runs" / "pairs"
COMMAND = ["train", "fidelity", "--out=out", "--data.path=pairs/pairs.csv", "--data.batch_size=4"]
COMMAND += ["--trainer.max_steps=2", "--trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PAIRS, "pairs")


@pytest.mark.parametrize("name", ["config.yaml", "weights.pt", "last.ckpt"])
def test_train_keeps_user_file_in_output_directory(cli, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    status, _, errors = cli(*COMMAND)
    assert status == 1 and name in errors
    assert (
        list(Path("out").iterdir()) == [Path("out", name)]
        and Path("out", name).read_text() == "mine"
    )


@pytest.mark.parametrize(
    "options",
    [
        ["--trainer.fast_dev_run=true"],
        ["--trainer.logger=false"],
        ["--trainer.logger=lightning.pytorch.loggers.logger.DummyLogger"],
        ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs"],
    ],
)
@pytest.mark.filterwarnings("ignore:You called `self.log")
def test_train_writes_weights_to_output_directory_with_any_logger(cli, options):
    Path("weights.pt").write_text("mine")
    assert cli(*COMMAND, *options)[0] == 0
    assert sorted(Path().rglob("weights.pt")) == [Path("out/weights.pt"), Path("weights.pt")]
    assert Path("weights.pt").read_text() == "mine" and not list(Path().rglob("events.*"))


def test_short_run_logs_training_scalars(cli):
    cli(*COMMAND)
    tags = EventAccumulator("out").Reload().Tags()["scalars"]
    assert any(tag.startswith("train/") for tag in tags)


def test_train_resumes_only_with_equal_settings_and_data(cli):
    command = ["train", "normalization", "--out=pairs/out", "--data.path=pairs"]
    command += ["--data.batch_size=1", "--data.validation_batches=1"]
    assert cli(*command, "--trainer.max_steps=1")[0] == 0
    os.utime("pairs/coffee.png", (0, 0))
    assert cli(*command, "--trainer.max_steps=2")[0] == 0
    assert "other settings" in cli(*command, "--data.size=64")[2]
    shutil.copy("pairs/coffee-1.png", "pairs/coffee.png")
    assert "other data" in cli(*command, "--trainer.max_steps=4")[2]


def test_train_lists_configs_for_unknown_name(cli):
    assert "one of codec" in cli("train", "nothing")[2]
