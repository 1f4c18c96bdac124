import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from torchvis import info
from torchvis.configs import describe_configs
from torchvis.experiments import load, run
from torchvis.experiments.colour_networks import ColourNetworks, compute_feature_gains
from torchvis.experiments.estimator_errors import sample_system
from torchvis.experiments.global_experiments import GlobalInformation, attribute_information_gain
from torchvis.experiments.local_experiments import Local
from torchvis.experiments.patch_density import compute_patch_features
from torchvis.layers import LMS

CONFIGS = [
    line.split()[0] for line in describe_configs("reproduce").splitlines() if line[:4] == "malo"
]
SMALL_SETTINGS = {
    "malo2020-density": {"samples": 5000},
    "malo2020-global1": {"samples": 500},
    "malo2020-global2": {"samples": 500},
    "malo2020-local": {"samples": 5000, "bins": [2, 2, 1], "most": 400},
    "malo2020-manifolds": {"samples": 500},
    "malo2020-table1": {},
}


def list_file_stems(directory, suffix):
    return {path.stem for path in directory.glob(f"*.{suffix}")}


@pytest.mark.parametrize("name", CONFIGS)
def test_configs_load_and_propagate_seed(name):
    experiment = load(name, ["--seed", "3"])
    assert all(
        part.seed == 3
        for key, part in getattr(experiment, "experiments", {"": experiment}).items()
        if "table1" not in key
    )


def test_malo_2020_writes_every_result_and_reproduces_main_findings(cli, tmp_path):
    options = [
        "--method=gaussian",
        f"--parts={json.dumps(SMALL_SETTINGS)}",
        f"--only={list(SMALL_SETTINGS)}",
    ]
    status, output, errors = cli("reproduce", "malo2020", *options, "--out", tmp_path, "--json")
    assert status == 0, errors
    figures = {"density", "global1", "global2", "marginals", *(f"local{n}" for n in "1234")}
    assert figures | {"manifolds_colour", "manifolds_texture"} == list_file_stems(tmp_path, "png")
    notes = " ".join(json.loads(output)["notes"])
    assert notes.count("simulation") == 1 and "--database" in notes
    assert 0.95 < pd.read_csv(tmp_path / "density.csv").share.sum() < 0.99

    information = pd.read_csv(tmp_path / "global2.csv", index_col=["variant", "layer"]).information
    assert len(information) == 7 * 6 and information["linear", "r3"] == information["linear", "x3"]
    assert information["baseline", "x3"] > 2 * information["baseline", "r1"]
    assert information["baseline", "x3"] > information["linear", "x3"]

    # By the estimate and by Eq. 9, the DCT removes most of the input's redundancy.
    redundancy = pd.read_csv(tmp_path / "global1.csv", index_col=["variant", "layer"]).loc["linear"]
    removed = redundancy.loc["r3"] - redundancy.loc["x2"]
    assert min(removed.delta_t, removed.delta_t_jacobian) > redundancy.total_correlation["r1"] / 2

    summary = pd.read_csv(tmp_path / "local_summary.csv", index_col="layer")
    for layer, bins in pd.read_csv(tmp_path / "local.csv").groupby("layer"):
        expected = stats.spearmanr(bins.information, bins.patches).statistic
        assert summary.follows_density[layer] == pytest.approx(expected)
        assert summary.bits_per_sensor[layer] == pytest.approx(bins.information.mean() / 27)
    assert summary.bits_per_sensor["x3"] > 1.5 * summary.bits_per_sensor["r1"]


def test_global_experiment_merges_only_identical_responses():
    experiment = GlobalInformation(samples=300, realizations=1)
    cones, whites, _ = experiment.patches_of(0)
    responses = {v: experiment.pathway(v, whites).responses(cones) for v in experiment.variants}
    for (variant, layer), (
        canonical_variant,
        canonical_layer,
    ) in experiment.canonical_layers.items():
        assert torch.equal(responses[variant][layer], responses[canonical_variant][canonical_layer])
    distinct = {float(r.double().sum()) for layers in responses.values() for r in layers.values()}
    assert len(experiment.cells()) == len(distinct) == 15


def test_information_gain_is_attributed_to_stage_types():
    bits = {"r1": 10, "x1": 9, "r2": 12, "x2": 13, "r3": 19, "x3": 20}
    rows = pd.DataFrame({"layer": list(bits), "information": list(bits.values())})
    attribution = attribute_information_gain(rows.assign(variant="a", realization=0)).iloc[0]
    expected = {"ratio": 2, "spatial": 70, "chromatic": 30, "linear": 90, "nonlinear": 10}
    assert attribution[list(expected)].to_dict() == expected


def test_patch_features_match_hand_computed_values():
    xyz = torch.tensor([[0.5, 0.3], [0.4, 0.4], [0.4, 0.4]]).view(1, 3, 1, 2)
    # A is 0.4 throughout, T is -0.1 and 0.1, and D is 0.
    torch.testing.assert_close(
        compute_patch_features(LMS("xyz")(xyz)), torch.tensor([[0.4, 0, 0.125]])
    )


def test_local_experiment_limits_bin_sizes(monkeypatch):
    experiment = Local(samples=20_000, bins=[4, 3, 2], most=1500, realizations=1)
    monkeypatch.setattr(
        experiment, "measure", lambda v, layer, patches, *_: {"n": len(patches.cones)}
    )
    counts = experiment.compute_histogram(*experiment.assign_bins())["counts"]
    used = {
        cell["bin"]: experiment.compute(**cell)["layers"][0]["n"] for cell in experiment.cells()
    }
    assert used == {i: min(round(0.8 * n), 1500) for i, n in enumerate(counts) if n >= 500}
    assert min(used.values()) < max(used.values()) == 1500 and len(used) < len(counts)


def test_table_2_systems_have_stated_information():
    x, y, truth = sample_system(None, 20_000, 0.2, seed=0)
    assert float(info.mutual_information(x, y, "gaussian")) == pytest.approx(truth, rel=0.01)
    _, y, truth = sample_system(4, 20_000, 0.05, seed=0)
    assert truth / 27 == pytest.approx(4.3580, abs=1e-4)
    assert float(info.entropy(y[:, 0], "knn")) - np.log2(0.05) == pytest.approx(4.358, abs=0.02)


def test_feature_gains_reproduce_table_5_from_table_3():
    physiological, models = (
        ["no adaptation", "von Kries", "Webster-Clifford"],
        ["CIELAB", "LLAB", "CIECAM02"],
    )
    table3 = [
        (physiological, "cones", [5.0, 5.1, 5.2]),
        (physiological, "opponents", [7.7, 7.6, 7.6]),
        (physiological, "pleistochrome", [8.58, 8.6, 8.7]),
        (models, "cones", [6.6, 5.44, 5.8]),
        (models, "opponents", [9.8, 7.8, 8.8]),
        (physiological, "SPCA", [8.9, 8.7, 8.8]),
    ]
    rows = pd.concat(
        pd.DataFrame({"network": names, "stage": stage, "information": bits, "realization": 0})
        for names, stage, bits in table3
    )
    np.testing.assert_allclose(
        compute_feature_gains(rows).gain, [0.1, 2.5, 1.0, 0.9, 2.8, 0.0, 3.7], atol=0.16
    )


def test_malo_2022_measures_user_model(tmp_path):
    (model := tmp_path / "mine.py").write_text(
        "from torchvis.layers import VonKries\n"
        "def build(colours):\n"
        "    return VonKries(colours.mean(0))\n"
    )
    sizes = {"training_colours": 2000, "test_colours": 1000, "realizations": 1}
    tables = run(
        ColourNetworks(method="gaussian", model=str(model), **sizes), tmp_path / "out"
    ).tables
    divergence = tables["table4_divergence"].set_index(["network", "stage"]).divergence
    assert divergence["yours", "0"] == pytest.approx(divergence["von Kries", "cones"], abs=1e-4)
    assert divergence["Webster-Clifford", "cones"] < 0.1 < 1 < divergence["no adaptation", "cones"]
    assert len(tables) == 5 and len(list_file_stems(tmp_path / "out", "png")) == 3


def test_malo_2022_rejects_single_illuminant():
    with pytest.raises(ValueError, match="two known illuminants"):
        ColourNetworks(illuminants=["D65"]).cells()
