import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage, stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import l1_loss

import torchvis as tv
from torchvis.quality import compare_directories, compare_methods

NAMES = ["=a", "b.v2", "sub/c"]


@pytest.fixture
def root(tmp_path):
    """The directories references, weak and strong; the last two hold noisy copies."""
    for name, photograph in zip(NAMES, tv.data.photographs().values()):
        reference = photograph[:, 100:164, 200:280]
        tv.write_image(reference, tmp_path / "references" / f"{name}.png")
        for method, std in {"weak": 0.02, "strong": 0.1}.items():
            image = (reference + std * torch.randn_like(reference)).clamp(0, 1)
            tv.write_image(image, tmp_path / method / f"{name}.bmp")
    return tmp_path


def compute_ssim(x, y):
    """The formula of Wang et al. (2004), on each channel."""

    def blur_channels(z):
        return ndimage.gaussian_filter(z, 1.5, radius=5, mode="mirror", axes=(1, 2))

    x, y = x.double().numpy(), y.double().numpy()
    product = blur_channels(x) * blur_channels(y)
    squares = blur_channels(x) ** 2 + blur_channels(y) ** 2
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    covariance, variances = blur_channels(x * y) - product, blur_channels(x**2 + y**2) - squares
    return np.mean(luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2))


def test_compare_directories_matches_direct_calls(root):
    table = compare_directories(root / "references", root / "weak", device="cpu")
    assert table["name"].tolist() == NAMES
    for row in table.itertuples():
        image = tv.read_image(root / "weak" / f"{row.name}.bmp")
        reference = tv.read_image(root / "references" / f"{row.name}.png")
        assert row.distance == pytest.approx(tv.PerceptualDistance()(image, reference).item())
        assert row.fidelity == pytest.approx(tv.InformationFidelity()(image, reference).item())
        assert row.psnr == pytest.approx(-10 * math.log10((image - reference).square().mean()))
        assert row.ssim == pytest.approx(compute_ssim(image, reference), abs=1e-4)


@pytest.mark.parametrize(
    ("metrics", "column"),
    [
        (l1_loss, "l1_loss"),
        ([torch.nn.L1Loss()], "L1Loss"),
        ({"mae": l1_loss}, "mae"),
        ("torch.nn.L1Loss", "torch.nn.L1Loss"),
    ],
)
def test_compare_directories_accepts_any_callable(root, metrics, column):
    table = compare_directories(root / "references", root / "weak", metrics)
    assert table[column].tolist() == pytest.approx([0.02 * math.sqrt(2 / math.pi)] * 3, rel=0.05)


def test_compare_directories_rejects_duplicate_metric_names(root):
    with pytest.raises(ValueError, match="distinct names"):
        compare_directories(root / "references", root / "weak", [lambda *_: 0, lambda *_: 1])


def test_compare_directories_names_unmatched_files(root):
    (root / "weak" / "b.v2.bmp").rename(root / "weak" / "extra.bmp")
    arguments = root / "references", [root / "weak", root / "strong"], "psnr"
    with pytest.raises(ValueError, match=r"no image .*b\.v2\.png.*no reference.*extra\.bmp"):
        compare_directories(*arguments)
    with pytest.warns(UserWarning, match=r"b\.v2\.png.*extra\.bmp"):
        table = compare_directories(*arguments, allow_missing=True)
    assert table["name"].tolist() == ["=a", "sub/c"] * 2


def test_compare_directories_names_ambiguous_files(root):
    shutil.copy(root / "references" / "b.v2.png", root / "weak")
    with pytest.raises(ValueError, match=r"b\.v2\.bmp and .*b\.v2\.png"):
        compare_directories(root / "references", root / "weak", allow_missing=True)


def test_compare_directories_matches_case_and_excludes_a_nested_directory(root):
    (root / "weak" / "b.v2.bmp").rename(root / "weak" / "B.V2.BMP")
    nested = (root / "weak").rename(root / "references" / "results")
    assert compare_directories(root / "references", nested, "psnr")["name"].tolist() == NAMES


def test_compare_directories_aligns_and_reports_the_warp(tmp_path):
    photograph = tv.data.photographs()["astronaut"]
    tv.write_image(photograph[:, 60:188, 162:290], tmp_path / "references" / "a.png")
    tv.write_image(photograph[:, 60:188, 160:288], tmp_path / "shifted" / "a.png")
    aligned, unaligned = (
        compare_directories(tmp_path / "references", tmp_path / "shifted", align=align).iloc[0]
        for align in (True, False)
    )
    assert (aligned.shift_x, aligned.shift_y) == pytest.approx((2, 0), abs=0.05)
    assert aligned.distance < unaligned.distance / 2
    assert aligned.psnr == unaligned.psnr and "shift_x" not in unaligned


def test_compare_methods_matches_scipy(root):
    methods = [root / "weak", root / "strong", root / "references"]
    table = compare_directories(root / "references", methods, "psnr")
    expected = stats.ttest_rel(table.psnr[:3], table.psnr[3:6])
    finite, infinite, _ = compare_methods(table).itertuples()
    assert (finite.low, finite.high) == pytest.approx(expected.confidence_interval())
    assert finite.p_value == pytest.approx(expected.pvalue)
    assert infinite.difference == -math.inf and math.isnan(infinite.p_value)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires CUDA")
def test_compare_directories_on_cuda_matches_the_cpu(root):
    module, devices = tv.PerceptualDistance(), []
    metrics = {name: name for name in ("distance", "fidelity", "psnr", "ssim")}
    metrics |= {"module": module, "probe": lambda x, _: devices.append(x.device.type) or 0.0}
    actual, expected = (
        compare_directories(root / "references", root / "weak", metrics, device=device)
        for device in (None, "cpu")
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=5e-3)
    assert devices == ["cuda"] * 3 + ["cpu"] * 3
    assert all(buffer.is_cpu for buffer in module.buffers())


def test_compare_command_writes_a_report(cli, root):
    out = root / "weak" / "report"
    command = ["compare", root / "references", root / "weak", root / "strong", "--out", out]
    status, text, error = cli(*command, "--json")
    assert status == 0, error
    result, table = json.loads(text), pd.read_csv(out / "results.csv")
    assert json.loads((out / "results.json").read_text()) == result
    assert table["name"][0] == "'=a"
    assert result["means"][1]["psnr"] == pytest.approx(table.psnr[3:].mean())
    assert result["differences"][0]["metric"] == "distance"
    assert result["differences"][0]["difference"] < 0
    assert EventAccumulator(str(out)).Reload().Tags()["images"] == ["worst_1", "worst_2"]
    assert "--force" in cli(*command)[2]
    # The report's figures are not inputs of a later run.
    status, text, _ = cli(*command[:3], "-m", "psnr")
    assert status == 0 and f"{table.psnr[0]:.4f}  {table.image[0]}" in text


def test_compare_command_scores_files_against_one_reference(cli, database, tmp_path):
    reference, image, path = database / "0.png", database / "0-jpeg-1.png", tmp_path / "map.png"
    status, out, _ = cli("compare", reference, reference, image, "--json", "--map", path)
    expected = tv.PerceptualDistance()(tv.read_image(image), tv.read_image(reference)).item()
    assert status == 0
    assert [row["distance"] for row in json.loads(out)] == [0, pytest.approx(expected, rel=5e-3)]
    assert cli("compare", reference, image, "--device", "cpu")[1] == f"{expected:.4f}  {image}\n"
    maps = tv.read_image(path)
    assert maps[..., :64].mean() < 0.01 < maps[..., 64:].mean()
    assert "--force" in cli("compare", reference, image, "--map", path)[2]
    assert "512 x 512" in cli("compare", reference, tv.data.find_images()[0])[2]
    assert "device='abacus'" in cli("compare", reference, image, "--device", "abacus")[2]
