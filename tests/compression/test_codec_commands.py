import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import torchvis as tv
from torchvis.data.images import decode_image


@pytest.fixture
def photos(tmp_path, image_crop):
    directory = tmp_path / "photos"
    for index, name in enumerate(["a.png", "a.jpg", "sub dir/é.PNG"]):
        tv.write_image(image_crop[:, 8 * index :][:, :32, :40], directory / name)
    return directory


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_commands_round_trip_and_keep_existing_files(cli, codec, image_crop, tmp_path):
    source, coded, decoded = (tmp_path / name for name in ("chat é.png", "a.tvc", "decoded.png"))
    tv.write_image(image_crop, source)
    status, output, _ = cli("compress", source, coded, "--bpp", 1, "--json")
    assert status == 0
    assert json.loads(output)["bytes"] == coded.stat().st_size
    assert 0.98 < json.loads(output)["bpp"] <= 1
    assert cli("decompress", coded, decoded)[0] == 0
    data = coded.read_bytes()
    assert_close(tv.read_image(decoded), codec.decompress(data), rtol=0, atol=0.51 / 255)

    assert "exists" in cli("compress", source, coded)[2]
    assert "exists" in cli("decompress", coded, decoded)[2]
    assert "is a directory" in cli("compress", source, tmp_path)[2]
    assert "lowest quality" in cli("compress", source, coded, "--force", "--bpp", 0.001)[2]
    assert coded.read_bytes() == data
    assert cli("compress", source, coded, "--force", "--quality", 70)[0] == 0
    assert coded.read_bytes() == codec.compress(image_crop, 70)
    assert cli("compress", source, coded, "--force", "--distance", 0.3)[0] == 0
    assert coded.read_bytes() == codec.compress(image_crop, distance=0.3)


def test_commands_accept_other_weights(cli, image_crop, tmp_path):
    source, coded, decoded, weights = (tmp_path / n for n in ("a.png", "a.tvc", "b.png", "c.pt"))
    tv.write_image(image_crop, source)
    torch.save(tv.Codec().state_dict(), weights)
    assert cli("compress", source, coded, "--weights", weights)[0] == 0
    status, _, errors = cli("decompress", coded, decoded)
    assert (status, errors.count("\n")) == (1, 1)
    assert "a.tvc" in errors and "other weights" in errors
    assert "matching weights" in cli("decompress", coded, decoded, "--weights", source)[2]
    assert not decoded.exists()
    assert cli("decompress", coded, decoded, "--weights", weights)[0] == 0


@pytest.mark.parametrize(
    ("channels", "mode"), [([0], "L"), ([0, 3], "LA"), ([0, 0, 0], "RGB"), ([0, 1, 2, 3], "RGBA")]
)
def test_commands_restore_mode_and_alpha(cli, rgba_crop, tmp_path, channels, mode):
    source, coded, decoded = (tmp_path / name for name in ("a.png", "a.tvc", "b.png"))
    tv.write_image(rgba_crop[channels], source)
    assert cli("compress", source, coded, "--quality", 90)[::2] == (0, "")
    assert cli("decompress", coded, decoded)[::2] == (0, "")
    with Image.open(source) as expected, Image.open(decoded) as actual:
        assert actual.mode == mode
        errors = np.abs(np.atleast_3d(actual).astype(int) - np.atleast_3d(expected))
    assert errors.mean() < 3
    if "A" in mode:
        assert not errors[..., -1].any()
        assert "alpha" in cli("decompress", coded, tmp_path / "b.jpg")[2]


def test_compress_reports_depth_and_keeps_16_bit_alpha(cli, tmp_path):
    source, coded, decoded = (tmp_path / name for name in ("a.tif", "a.tvc", "b.png"))
    pixels = torch.randint(2**16, (4, 9, 11)).to(torch.uint16)
    tv.write_image(pixels, source)
    status, _, errors = cli("compress", source, coded)
    assert status == 0 and "depth is reduced" in errors
    assert cli("decompress", coded, decoded)[0] == 0
    assert torch.equal(decode_image(decoded).pixels[3].int(), pixels[3].int())


def test_compress_rejects_several_pages(cli, tmp_path):
    page = Image.new("RGB", (8, 8))
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    status, _, errors = cli("compress", tmp_path / "a.tif", tmp_path / "a.tvc")
    assert status == 1 and "a.tif has 2 pages" in errors
    assert list(read_tree(tmp_path)) == ["a.tif"]


def test_directories_keep_tree_and_list_failures(cli, codec, photos, tmp_path):
    coded, decoded = tmp_path / "coded", tmp_path / "decoded"
    (photos / "0.png").write_bytes(b"not an image")
    status, output, errors = cli("compress", photos, coded)
    assert status == 1 and "3 written" in output
    assert "0.png" in errors.splitlines()[-2] and "1 of 4 files failed" in errors
    names = ["a.png", "a.jpg", "sub dir/é.PNG"]
    expected = {f"{name}.tvc": codec.compress(tv.read_image(photos / name)) for name in names}
    assert read_tree(coded) == expected

    shutil.copy(coded / "a.jpg.tvc", coded / "a.tvc")
    status, output, _ = cli("decompress", coded, decoded, "--json")
    files = json.loads(output)["files"]
    assert status == 0 and len(files) == len(read_tree(decoded)) == 4
    for file in files:
        expected = codec.decompress((coded / file["source"]).read_bytes())
        assert_close(tv.read_image(file["out"]), expected, rtol=0, atol=0.51 / 255)
    assert "0 written, 4 skipped" in cli("decompress", coded, decoded)[1]


@pytest.mark.parametrize("target", [[], ["--bpp", 2], ["--distance", 0.4]])
def test_rerun_skips_finished_files(cli, photos, tmp_path, target):
    coded = tmp_path / "coded"
    assert cli("compress", photos, coded, *target)[0] == 0
    expected, timestamp = read_tree(coded), (coded / "a.jpg.tvc").stat().st_mtime_ns
    (coded / "a.png.tvc").write_bytes(expected["a.png.tvc"][:30])
    assert "1 written, 2 skipped" in cli("compress", photos, coded, *target)[1]
    assert read_tree(coded) == expected and (coded / "a.jpg.tvc").stat().st_mtime_ns == timestamp


def test_rerun_keeps_outputs_of_other_settings_or_sources(cli, photos, tmp_path):
    coded = tmp_path / "coded"
    assert cli("compress", photos, coded)[0] == 0
    expected, originals = read_tree(coded), read_tree(photos)
    assert "3 of 3 files failed" in cli("compress", photos, coded, "--quality", 70)[2]
    assert "a.png exists with other contents" in cli("decompress", coded, photos)[2]
    assert read_tree(photos).items() >= originals.items()
    shutil.copy2(photos / "sub dir/é.PNG", photos / "a.png")
    assert "a.png.tvc exists with other contents" in cli("compress", photos, coded)[2]
    assert read_tree(coded).items() >= expected.items()
    assert cli("compress", photos, coded, "--force")[0] == 0
    assert (coded / "a.png.tvc").read_bytes() == expected["sub dir/é.PNG.tvc"]
