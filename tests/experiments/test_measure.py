import json

import numpy as np
import pandas as pd
import pytest
import torch

from torchvis.data import photographs, write_image
from torchvis.layers.colour.spaces import XYZ_TO_LMS

FAST_OPTIONS = ["--method", "gaussian", "--samples", 2000, "--realizations", 2, "--json"]
# With 5% noise, no sensor carries more than this many bits.
MAX_BITS_PER_SENSOR = np.log2(1 + 1 / 0.05**2) / 2


@pytest.fixture
def measure(cli, tmp_path):
    def run_measure(*arguments):
        status, output, errors = cli(
            "measure", *FAST_OPTIONS, *arguments, "--out", tmp_path / "out"
        )
        assert status == 0, errors
        table = pd.read_csv(tmp_path / "out" / "results.csv", index_col="layer")
        return table, " ".join(json.loads(output)["notes"])

    return run_measure


def test_measure_defaults_to_embedded_photographs(measure, tmp_path):
    table, notes = measure()
    assert list(table.index) == ["r1", "x1", "r2", "x2", "r3", "x3"]
    quantities = ["total_correlation", "delta_t", "delta_t_jacobian", "information"]
    assert list(table) == [name + suffix for name in quantities for suffix in ("", "_error")]
    assert table.loc["r1"].equals(table.loc["x1"])
    assert 2 * table.information["r1"] < table.information["x3"] < 27 * MAX_BITS_PER_SENSOR
    assert table.delta_t["r1"] == 0 < table.delta_t["r2"] < table.delta_t["r3"]
    assert "simulation" not in notes and (tmp_path / "out" / "information.png").exists()


def test_measure_notes_simulated_illuminant(measure):
    table, notes = measure("--illuminants", "[D65,A]")
    assert "simulation" in notes and "only approximate at x1" in notes
    assert table.total_correlation["x1"] > table.total_correlation["r1"]


def test_measure_matches_closed_form_on_gaussian_scenes(measure, tmp_path):
    covariance = 1e-4 * (0.2 * np.eye(3) + 0.8)
    cones = np.random.default_rng(0).multivariate_normal([0.3] * 3, covariance, (40, 40))
    np.save(tmp_path / "xyz.npy", cones @ XYZ_TO_LMS.inverse().numpy().T)
    table, _ = measure(tmp_path / "xyz.npy", "--size", 1)
    expected = -np.log2(np.linalg.det(covariance / 1e-4)) / 2
    assert table.total_correlation["r1"] == pytest.approx(expected, abs=0.1)
    assert table.delta_t["r2"] == pytest.approx(table.delta_t_jacobian["r2"], abs=0.1)


@pytest.mark.parametrize("name", ["grey.png", "grey_xyz.npy"])
def test_measure_uses_one_channel_for_grey_images(measure, tmp_path, name):
    grey = photographs()["chelsea"].mean(0, keepdim=True)
    if name.endswith(".png"):
        write_image(grey, tmp_path / name)
    else:
        np.save(tmp_path / name, grey * torch.tensor([95.0, 100, 109])[:, None, None])
    table, notes = measure(tmp_path / name, "--samples", 500)
    assert "grey" in notes and "inf" in notes
    assert (
        np.isfinite(table.to_numpy()).all() and (table.information < 9 * MAX_BITS_PER_SENSOR).all()
    )


def test_measure_accepts_user_model(measure, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def build(whites):\n"
        "    return nn.Sequential(nn.Tanh(), nn.Conv2d(3, 2, 3))\n"
    )
    table, _ = measure("--model", tmp_path / "mine.py")
    assert list(table.index) == ["r1", "0", "1"]
    assert table.delta_t_jacobian["0"] == pytest.approx(0, abs=0.2)  # a monotone map per sensor
    assert (
        np.isnan(table.delta_t_jacobian["1"]) and table.information["1"] < 2 * MAX_BITS_PER_SENSOR
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "does not exist"),
        (["--samples", 10], "got 10 patches"),
        (["--samples", 10**12], "samples"),
        (["--noise", 0], "noise 0"),
        (["--illuminants", "[D50]"], "expected D65, A, E"),
        (["--model", "nowhere.py"], "nowhere.py"),
    ],
)
def test_measure_reports_invalid_input_in_one_line(cli, tmp_path, arguments, cause):
    status, _, errors = cli("measure", *arguments, "--out", tmp_path)
    assert status == 1 and cause in errors and errors.count("\n") == 1
