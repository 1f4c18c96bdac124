import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchvis as tv

HERE = Path(__file__).parent
COMMAND = ["reproduce", "squares.yaml", "--out", "out"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(HERE), str(HERE.parents[1])]))
    Path("squares.yaml").write_text("experiment: counting.Squares\n")


def read_computed_cells():
    return [tuple(map(int, line.split())) for line in Path("computed.log").read_text().splitlines()]


def assert_complete():
    assert pd.read_csv("out/squares.csv").square.tolist() == [0, 1, 4, 9, 16, 25]


def test_run_resumes_after_kill(cli):
    line = [sys.executable, "-m", "torchvis", *COMMAND]
    assert subprocess.run(line, env=os.environ | {"KILL_AT": "4"}).returncode == -signal.SIGKILL
    assert len(read_computed_cells()) == 4 and not Path("out/squares.csv").exists()
    assert cli(*COMMAND)[0] == 0
    assert read_computed_cells() == [(n, 0) for n in range(6)]
    assert_complete()


def test_run_partitions_cells_between_ranks():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *local, "-m", "torchvis", *COMMAND], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert sorted(read_computed_cells()) == [(n, n % 2) for n in range(6)]
    assert done.stdout.count("squares") == 1
    assert_complete()


def test_run_rejects_directory_of_other_settings(cli):
    cli(*COMMAND)
    status, _, errors = cli(*COMMAND, "--count", 2)
    assert status == 1 and "other data or settings" in errors
    assert_complete()


def test_run_rejects_directory_of_other_data(cli):
    Path("data.txt").write_text("one")
    assert cli(*COMMAND, "data.txt")[0] == 0
    Path("data.txt").write_text("another")
    assert cli(*COMMAND, "data.txt")[0] == 1


def test_report_logs_tables_to_tensorboard(cli):
    cli(*COMMAND)
    events = EventAccumulator("out").Reload().Tensors("squares/text_summary")
    assert b"| 5 | 25 |" in events[0].tensor_proto.string_val[0]


@pytest.mark.parametrize("name", ["notes.txt", "settings.yaml", "squares.csv"])
def test_run_keeps_user_file_in_output_directory(cli, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    status, _, errors = cli(*COMMAND)
    assert status == 1 and "choose another --out" in errors
    assert (
        list(Path("out").iterdir()) == [Path("out", name)]
        and Path("out", name).read_text() == "mine"
    )


def test_rerun_keeps_result_that_user_modified(cli):
    cli(*COMMAND)
    Path("out/squares.csv").write_text("mine")
    assert "was modified" in cli(*COMMAND)[2]
    assert Path("out/squares.csv").read_text() == "mine"


@pytest.mark.parametrize("out", [[], ["--out", "out"], ["--out", "."]])
def test_measure_ignores_own_outputs_and_system_files(cli, out, monkeypatch):
    Path("photos").mkdir()
    monkeypatch.chdir("photos")
    tv.write_image(tv.data.photographs()["coffee"][:, :64, :64], "coffee.webp")
    command = ["measure", ".", "--method=gaussian", "--samples=200", "--size=1", *out]
    first = cli(*command)
    Path(".DS_Store").write_text("metadata")
    Path("Thumbs.db").write_text("metadata")
    assert first[0] == 0 and cli(*command)[:2] == first[:2]
    assert tv.data.find_images(".") == [Path("coffee.webp")]
