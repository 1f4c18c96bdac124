import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import mse_loss

import torchvis as tv
from torchvis.data import Choices, read_choices
from torchvis.data.databases import Pair
from torchvis.quality import ChoiceAgreement, score_2afc

HEADER = "reference,distorted_a,distorted_b,preferred\n"
# For each BAPPS trial: the subset, the grey levels of p0 and p1, and the preference for p1.
BAPPS_TRIALS = [
    ("val/cnn", 10, 20, 0.2),
    ("val/cnn", 30, 20, 0.6),
    ("val/traditional", 20, 20, 1.0),
    ("val/traditional", 5, 50, 1.0),
]


def write_grey_image(level, path):
    tv.write_image(torch.full((3, 8, 8), level, dtype=torch.uint8), path)


def compute_psnr(image, reference):
    return -10 * mse_loss(image, reference).log10()


@pytest.fixture
def table(tmp_path):
    """Four choices, of which the squared error predicts two and ties on one."""
    for level in range(4):
        write_grey_image(level, tmp_path / f"{level}.png")
    rows = "0.png,1.png,2.png,a\n0.png,3.png,2.png,B\n0.png,1.png,3.png,b\n2.png,1.png,1.png,a\n"
    (tmp_path / "choices.csv").write_text(HEADER + rows)
    return tmp_path / "choices.csv"


@pytest.fixture
def bapps(tmp_path):
    for index, (subset, first, second, preference) in enumerate(BAPPS_TRIALS):
        for name, level in {"ref": 0, "p0": first, "p1": second}.items():
            write_grey_image(level, tmp_path / subset / name / f"{index:06}.png")
        (tmp_path / subset / "judge").mkdir(exist_ok=True)
        np.save(tmp_path / subset / "judge" / f"{index:06}.npy", np.float32([preference]))
    return tmp_path


@pytest.mark.parametrize("metric", [mse_loss, compute_psnr])
def test_score_2afc_reads_a_table(table, metric):
    assert score_2afc(metric, table) == score_2afc(metric, table.parent) == 2.5 / 4
    assert score_2afc(mse_loss, table, higher_is_better=True) == 1.5 / 4


def test_score_2afc_can_be_below_chance(table):
    table.write_text(HEADER + "0.png,1.png,2.png,b\n")
    assert score_2afc(mse_loss, table) == score_2afc(compute_psnr, table) == 0


def test_score_2afc_reads_bapps(bapps):
    assert score_2afc(mse_loss, bapps) == pytest.approx((0.8 + 0.6 + 0.5 + 0) / 4)
    assert score_2afc(mse_loss, bapps / "val" / "cnn") == pytest.approx(0.7)


def test_read_choices_lists_each_pair_once(table):
    assert len(read_choices(table).pairs) == 4


def test_read_choices_counts_missing_files(bapps):
    (bapps / "val" / "cnn" / "p1" / "000000.png").unlink()
    with pytest.raises(ValueError, match=r"1 of the 4 trials .*p1/000000"):
        read_choices(bapps)
    assert score_2afc(mse_loss, bapps, allow_missing=True) == pytest.approx(1.1 / 3)


def test_read_choices_rejects_invalid_answers(table, bapps):
    table.write_text(HEADER + "0.png,1.png,2.png,a\n0.png,1.png,2.png,1\n")
    with pytest.raises(ValueError, match="line 3: got preferred='1'"):
        read_choices(table)
    np.save(bapps / "val" / "cnn" / "judge" / "000000.npy", [3.0])
    with pytest.raises(ValueError, match=r"000000\.npy holds \[3"):
        read_choices(bapps / "val")
    with pytest.raises(ValueError, match="holds no table"):
        read_choices(bapps / "val" / "cnn" / "ref")


def test_interval_matches_the_binomial_and_ignores_repeated_trials():
    preferences = np.arange(400) < 300
    pairs = [Pair(Path(str(i // 2)), Path(str(i)), math.nan, "") for i in range(800)]
    indices, values = np.arange(800).reshape(-1, 2), np.tile([2.0, 1.0], 400)
    margin = 1.96 * math.sqrt(0.75 * 0.25 / 400)
    for count in (1, 5):
        rows = np.arange(400).repeat(count)
        choices = Choices(Path(), pairs, indices[rows], preferences[rows], np.full(len(rows), ""))
        result = ChoiceAgreement(values, choices, higher_is_better=False)
        assert result.interval() == pytest.approx((0.75 - margin, 0.75 + margin), abs=0.006)
    difference = result.versus(ChoiceAgreement(values, choices, higher_is_better=True))
    assert difference[:3] == pytest.approx((0.5, 0.5 - 2 * margin, 0.5 + 2 * margin), abs=0.012)


def test_correlate_command_reads_bapps(cli, bapps):
    out = bapps / "report"
    status, text, _ = cli("correlate", bapps, "-m", "mse", "-m", "psnr", "--json", "--out", out)
    result = json.loads(text)
    assert status == 0
    agreements = {row["kind"]: row["agreement"] for row in result["agreements"]}
    assert agreements == pytest.approx({"all": 0.475, "val/cnn": 0.7, "val/traditional": 0.25})
    assert result["agreement_differences"][0]["lead"] == 0
    assert len(pd.read_csv(out / "values.csv")) == 8


def test_correlate_command_reads_a_table_of_choices(cli, table):
    assert "0.625" in cli("correlate", table, "-m", "mse")[1]
    table.rename(table.with_name("answers.csv"))
    assert "0.625" in cli("correlate", table.parent, "-m", "mse")[1]
