import json
import math

import numpy as np
import pytest
import torch
from torch import nn

import torchvis as tv
from torchvis import info

MIXING = torch.tensor([[1.0, 0.8, 0.3], [0, 0.6, 0.5], [0, 0, 0.2]])
COVARIANCE = MIXING.T @ MIXING
REDUNDANCY = float(COVARIANCE.diag().log2().sum() - COVARIANCE.det().log2()) / 2


def compute_capacity(variances):
    return float((torch.eye(3) + COVARIANCE / variances).det().log2()) / 2


def test_transmitted_information_matches_gaussian_capacity():
    x = torch.randn(8000, 3) @ MIXING
    relative, absolute = (info.transmitted_information(x, 0.05, r).value for r in (True, False))
    assert relative == pytest.approx(compute_capacity(0.05**2 * COVARIANCE.diag()), abs=0.06)
    assert absolute == pytest.approx(compute_capacity(0.05**2), abs=0.06)


def test_redundancy_reduction_uses_autograd_for_a_plain_module():
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Dropout())
    module[0].weight.data = MIXING.inverse().T / 2
    estimate = info.redundancy_reduction(module, (torch.randn(20_000, 3) @ MIXING).double().numpy())
    assert estimate.value == pytest.approx(REDUNDANCY, abs=0.06) and module[2].training


def test_total_correlation_agrees_with_the_jacobian_on_photographs():
    cones = tv.data.draw_patches(tv.data.find_scenes(), 10_000).cones
    pathway = tv.Pathway(3, source="lms")
    before, after = (info.total_correlation(x.flatten(1)) for x in (cones, pathway(cones)))
    expected = info.redundancy_reduction(pathway, cones).value
    assert (before - after).value == pytest.approx(expected, rel=0.04)


def test_conditional_mutual_information_of_a_collider():
    a, b, c = torch.randn(3, 8000)
    estimate = info.conditional_mutual_information(a, b, given=a + b + c)
    assert estimate.value == pytest.approx(-math.log2(0.75) / 2, abs=0.04)


def test_estimate_command_reads_files_and_rejects_a_wrong_count(cli, tmp_path):
    x, noise = np.random.default_rng(0).standard_normal((2, 4000))
    np.save(tmp_path / "x.npy", x)
    np.savetxt(tmp_path / "y.csv", x + noise, header="y", comments="")
    files = tmp_path / "x.npy", tmp_path / "y.csv"
    status, out, _ = cli("estimate", "mutual_information", *files, "--json")
    assert status == 0 and json.loads(out)["value"] == pytest.approx(0.5, abs=0.05)
    assert "inf" in cli("estimate", "mutual-information", files[0], files[0])[1]
    status, _, error = cli("estimate", "entropy", *files)
    assert status == 1 and error == "torchvis: got 2 files for entropy, expected 1\n"
