import json

import pandas as pd
import pytest
import torch

import torchvis as tv


def test_patterns_experiment_approximates_published_values(cli, tmp_path):
    _, text, _ = cli("reproduce", "patterns", "--out", tmp_path, "--json")
    larger, smaller, control, *_ = json.loads(text)["sets"]
    assert (larger["compression"], smaller["compression"]) == pytest.approx((40, 67), rel=0.1)
    assert (larger["information"], smaller["information"]) == pytest.approx((0.098, 0.055), rel=0.2)
    assert control["information"] == pytest.approx(smaller["information"], rel=0.02)
    assert larger["edge"] + larger["bar"] > 0.5 > control["edge"] + control["bar"]
    assert len(list(tmp_path.glob("fig*.png"))) == 4


def test_tracker_experiment_selects_valid_tracks(cli, tmp_path):
    _, text, _ = cli("reproduce", "tracker", "--out", tmp_path, "--json")
    noise, stuck = json.loads(text)["tracker"]
    assert noise["purity"] == 1 and noise["efficiency"] > 0.7
    assert stuck["purity"] > 10 * 50 / 4096


def test_pattern_stimuli_match_csv_tables(cli, tmp_path):
    image_directory, output_directory = tmp_path / "images", tmp_path / "out"
    for name, image in zip(["=1+1", "b", "c"], tv.data.photographs().values()):
        tv.write_image(image[:, 100:200, 100 : 220 + len(name)], image_directory / f"{name}.png")
    assert cli("reproduce", "pattern-stimuli", image_directory, "--out", output_directory)[0] == 0
    trials = pd.read_csv(output_directory / "recognition.csv")
    assert "'=1+1.png" in set(trials["source"]) and (trials["left"] != trials["right"]).all()
    for trial in trials[trials["condition"] != "grey"].to_dict("records"):
        sketch, answer = (
            tv.read_image(output_directory / trial[k])[0] for k in ("stimulus", trial["answer"])
        )
        sketch_mask = (sketch - 0.5).abs() > 0.1
        assert sketch_mask.sum() == trial["points"] > 0 and torch.equal(
            sketch[sketch_mask], answer[sketch_mask]
        )
    assert {tv.read_image(output_directory / name).shape for name in trials["left"]} == {
        (3, 100, 121)
    }
    patterns = pd.read_csv(output_directory / "detection.csv")
    assert patterns["probability"].is_monotonic_decreasing
    centre = tv.read_image(output_directory / patterns["file"][20])[0, 6:9, 6:9]
    assert centre.mean() == pytest.approx(0.5, abs=0.005)
    assert (centre > 0.5).flatten().long() @ 2 ** torch.arange(9) == patterns["code"][20]


def test_pattern_stimuli_does_not_overwrite_user_file(cli, tmp_path):
    user_file = tmp_path / "grey" / "0000.png"
    user_file.parent.mkdir()
    user_file.write_bytes(b"user data")
    status, _, error = cli("reproduce", "pattern-stimuli", "--out", tmp_path)
    assert status == 1 and "0000.png" in error and user_file.read_bytes() == b"user data"
