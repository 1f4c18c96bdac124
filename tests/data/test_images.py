import io
import struct
import sys
import zlib

import numpy as np
import pytest
import pyvips
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from torch.testing import assert_close

import torchvis as tv
from torchvis.data import decode_image, draw_patches, find_images, find_scenes

with Image.open(find_images()[1]) as photograph:
    IMAGE = photograph.crop((150, 80, 214, 128))
    # Large enough for libvips to decode it as a PNG.
    LARGE_IMAGE = photograph.copy()


def convert_to_tensor(image):
    return torch.tensor(np.array(image.convert("RGB"))).permute(2, 0, 1) / 255


def open_with_pillow(path):
    return Image.open(io.BytesIO(path.read_bytes()))


def write_tiff(directory, pixel, dtype, **options):
    """Writes a 2 x 2 image of one colour."""
    samples = np.tile(np.array(pixel, dtype), (2, 2, 1))
    tifffile.imwrite(path := directory / "a.tif", samples, planarconfig="contig", **options)
    return path


def convert_to_p3(image):
    srgb = pyvips.Image.new_from_array(np.array(image), interpretation="srgb")
    return srgb.icc_transform("p3", input_profile="srgb")


@pytest.mark.parametrize("image", [IMAGE, LARGE_IMAGE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("RGB", "L", "P", "RGBA", "LA", "1")),
        *(("RGB", f"a.{suffix}") for suffix in ("BMP", "tif", "webp")),
        ("P", "a.gif"),
        ("L", "a.bmp"),
        ("1", "a.tif"),
    ],
)
def test_read_image_matches_pillow(tmp_path, image, mode, name):
    image = image.convert(mode)
    image.save(tmp_path / name, lossless=True, method=0, quality=0, compress_level=1)
    assert_close(tv.read_image(tmp_path / name), convert_to_tensor(image))


def test_read_image_ignores_the_suffix_and_corrupt_exif_data(tmp_path):
    IMAGE.save(tmp_path / "a.jpg", "PNG", exif=b"corrupt data")
    assert_close(tv.read_image(tmp_path / "a.jpg"), convert_to_tensor(IMAGE))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_read_image_keeps_16_bits(tmp_path, suffix, channel_count):
    pixels = np.random.default_rng(0).integers(2**16, size=(5, 7, channel_count), dtype=np.uint16)
    pixels[..., 3:] = 65535
    interpretation = "grey16" if channel_count == 1 else "rgb16"
    path = tmp_path / f"a.{suffix}"
    pyvips.Image.new_from_array(pixels, interpretation=interpretation).write_to_file(path)
    expected = torch.from_numpy(pixels[..., :3] / 65535).float().permute(2, 0, 1).expand(3, -1, -1)
    assert_close(tv.read_image(path), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_read_image_converts_cmyk_without_a_profile(tmp_path, suffix):
    options = {"quality": 98} if suffix == "jpg" else {}
    IMAGE.convert("CMYK").save(path := tmp_path / f"a.{suffix}", **options)
    assert (tv.read_image(path) - convert_to_tensor(IMAGE)).abs().mean() < 0.01


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_read_image_applies_the_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    IMAGE.save(path := tmp_path / f"a.{suffix}", exif=exif)
    expected = convert_to_tensor(ImageOps.exif_transpose(open_with_pillow(path)))
    assert_close(tv.read_image(path), expected)
    assert_close(decode_image(path).pixels / 255, expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp[lossless]", "jpg[Q=100]"])
def test_read_image_applies_the_icc_profile(tmp_path, suffix):
    convert_to_p3(IMAGE).write_to_file(tmp_path / f"a.{suffix}")
    (path,) = tmp_path.iterdir()
    expected = convert_to_tensor(IMAGE)
    assert (convert_to_tensor(open_with_pillow(path)) - expected).abs().max() > 0.03
    assert_close(tv.read_image(path), expected, atol=0.025, rtol=0)


def test_read_image_applies_the_icc_profile_of_a_bmp(tmp_path):
    profile = convert_to_p3(IMAGE).get("icc-profile-data")
    header = struct.pack("<IiiHHII", 124, 1, 1, 1, 24, 0, 4).ljust(56, b"\0")
    header += struct.pack("<4s52xII4x", b"DEBM", 128, len(profile))
    data = b"BM" + struct.pack("<I4xI", 142 + len(profile), 138) + header + bytes([62, 105, 187, 0])
    (path := tmp_path / "a.bmp").write_bytes(data + profile)
    assert (255 * tv.read_image(path)).flatten().tolist() == pytest.approx([200, 100, 50], abs=1.1)


def test_read_image_composites_alpha_over_white(tmp_path):
    pixels = np.array([[[9, 9, 9, 0], [0, 100, 255, 51]]], np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    assert (255 * tv.read_image(path)[:, 0].T).round().tolist() == [[255] * 3, [204, 224, 255]]


@pytest.mark.parametrize(
    ("pixel", "dtype", "photometric", "extrasamples", "expected"),
    [
        ((0.25, 0.5, 1), "f4", "rgb", None, (0.25, 0.5, 1)),
        ((0.25, 0.5, 1), "f2", "rgb", None, (0.25, 0.5, 1)),
        ((0, 32767, 0), "i2", "rgb", None, (0, 1, 0)),
        ((50, 0, 0), "f4", "cielab", None, (0.466,) * 3),
        ((128, 0, 0), "u1", "cielab", None, (0.468,) * 3),
        ((32768, 0, 0), "u2", "cielab", None, (0.466,) * 3),
        ((255, 0, 0, 0, 0), "u1", "separated", ["unassalpha"], (1, 1, 1)),
        ((255, 0, 0, 0, 255), "u1", "separated", ["unassalpha"], (0, 1, 1)),
        ((51, 0, 0, 51), "u1", "rgb", ["assocalpha"], (1, 0.8, 0.8)),
        ((0, 0.5), "f4", "minisblack", ["unassalpha"], (0.5, 0.5, 0.5)),
        ((51, 102, 255, 255), "u1", "rgb", ["unspecified"], (0.2, 0.4, 1)),
    ],
)
def test_read_image_converts_tiff_samples(
    tmp_path, pixel, dtype, photometric, extrasamples, expected
):
    path = write_tiff(tmp_path, pixel, dtype, photometric=photometric, extrasamples=extrasamples)
    assert tv.read_image(path)[:, 0, 0].tolist() == pytest.approx(expected, abs=0.5 / 255)


@pytest.mark.parametrize(
    ("pixel", "dtype", "options", "cause"),
    [
        ((-0.5, 0.5, 200), "f4", {}, "range from -0.5 to 200"),
        ((np.nan, 0.5, 1), "f4", {}, "range from nan"),
        ((0, 1000, 60000), "i4", {}, "int32 samples"),
        ((0, 1000, 60000), "u4", {}, "uint32 samples"),
        ((-1000, 0, 0), "i2", {}, "range from -1000"),
        ((-100, 100, 0), "i1", {}, "range from -100"),
        ((200, 100, 50, 0), "u1", {"extrasamples": ["unspecified"]}, "4 channels"),
        ((200, 100, 50, 0, 7), "u1", {"extrasamples": ["unspecified"] * 2}, "5 channels"),
        ((200, 100, 50), "u1", {"photometric": "minisblack"}, "3 channels"),
        ((128, 100, 50), "u1", {"photometric": "ycbcr", "subsampling": (1, 1)}, "YCbCr"),
        ((0.1, 1), "f4", {"photometric": "miniswhite"}, "0 as white"),
        ((1, 2, 3), "u1", {"subfiletype": 1}, "thumbnail"),
    ],
)
def test_read_image_rejects_ambiguous_tiff_samples(tmp_path, pixel, dtype, options, cause):
    with pytest.raises(ValueError, match=rf"a\.tif.*{cause}"):
        tv.read_image(write_tiff(tmp_path, pixel, dtype, **{"photometric": "rgb"} | options))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P6 1 1 255 \x01\x02\xff", (1 / 255, 2 / 255, 1)),
        (b"P6 1 1 1023 \0\1\0\2\3\xff", (1 / 1023, 2 / 1023, 1)),
        (b"P6 1 1 65535 \0\1\0\2\xff\xff", (1 / 65535, 2 / 65535, 1)),
        (b"P5 1 1 1023 \x01\xff", (511 / 1023,) * 3),
        (b"P3\n# comment\n1 1\n100\n1 50 100\n", (0.01, 0.5, 1)),
        (b"P4 1 1 \x80", (0, 0, 0)),
    ],
)
@pytest.mark.parametrize("name", ["a.ppm", "a.pgm"])
def test_read_image_divides_netpbm_levels_by_maxval(tmp_path, name, content, expected):
    pytest.importorskip("netpbmfile")
    (tmp_path / name).write_bytes(content)
    (path,) = find_images(tmp_path)
    assert tv.read_image(path).flatten().tolist() == pytest.approx(expected, abs=0.51 / 65535)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_read_image_reports_further_pages(tmp_path, suffix):
    pages = [Image.new("RGB", (300, 300), colour) for colour in ("red", "blue")]
    pages[0].save(path := tmp_path / f"a.{suffix}", append_images=pages[1:], lossless=True)
    assert decode_image(path).page_count == 2
    with pytest.warns(UserWarning, match="2 pages"):
        assert tv.read_image(path)[:, 0, 0].tolist() == [1, 0, 0]


def test_decode_image_does_not_count_a_thumbnail_as_a_page(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(np.array(IMAGE))
        file.write(np.array(IMAGE)[::4, ::4], subfiletype=1)
    assert decode_image(path).page_count == 1


@pytest.mark.parametrize("image", [IMAGE, LARGE_IMAGE], ids=["small", "large"])
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp", "tif", "gif"])
def test_read_image_names_a_truncated_file(tmp_path, image, suffix):
    image.save(path := tmp_path / f"truncated.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(ValueError, match=f"truncated.{suffix}"):
        tv.read_image(path)


def test_read_image_rejects_a_huge_header(tmp_path):
    IMAGE.save(path := tmp_path / "huge.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**5, 10**5) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ValueError, match=r"huge\.png.* 100000 x 100000"):
        tv.read_image(path)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
def test_read_image_works_in_a_forked_worker(tmp_path):
    image = convert_to_p3(LARGE_IMAGE).copy()
    image.set_type(pyvips.GValue.gint_type, "orientation", 6)
    names = ["a.png", "b.png[interlace]", "a.jpg", "a.tif", "b.tif[tile]", "a.gif[effort=1]"]
    for name in [*names, "a.avif[effort=0]"]:
        image.write_to_file(tmp_path / name)
    paths = find_images(tmp_path)
    expected = [tv.read_image(path) for path in paths]
    # libvips' thread pool is running now, since it wrote the files.
    loader = torch.utils.data.DataLoader(
        paths,
        batch_size=None,
        collate_fn=tv.read_image,
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(list(loader), expected, rtol=0, atol=0)


def test_find_images_lists_every_image_in_order(tmp_path):
    names = ["B.PNG", "a.png", "c.Jpg", "sub dir/é [1].png"]
    (tmp_path / "sub dir").mkdir()
    with pytest.raises(ValueError, match="sub dir holds no"):
        find_images(tmp_path / "sub dir")
    for name in names:
        IMAGE.save(tmp_path / name)
    for name in ("Thumbs.db", "._a.png", "LICENSE"):
        (tmp_path / name).write_bytes(b"0")
    assert find_images(tmp_path) == [tmp_path / name for name in names]
    assert_close(tv.read_image(tmp_path / names[-1]), convert_to_tensor(IMAGE))


@pytest.mark.parametrize("find", [find_images, find_scenes])
def test_listings_report_unsupported_formats(tmp_path, find):
    (tmp_path / "IMG.HEIC").write_bytes(b"0")
    with pytest.raises(ValueError, match=r"IMG\.HEIC"):
        find(tmp_path)
    IMAGE.save(tmp_path / "a.png")
    with pytest.warns(UserWarning, match=r"skipped 1 .*IMG\.HEIC"):
        assert len(find(tmp_path)) == 1


def test_find_images_follows_each_symlink_once(tmp_path):
    root, other = tmp_path / "root", tmp_path / "other"
    for directory in (root, other):
        tv.write_image(torch.zeros(3, 1, 1), directory / "a.png")
    for name, target in {"link": other, "repeat": other, "cycle": root}.items():
        (root / name).symlink_to(target)
    assert find_images(root) == [root / "a.png", root / "link" / "a.png"]


@pytest.mark.parametrize("suffix", ["png", "TIF", "bmp", "webp"])
def test_write_image_keeps_an_existing_file(tmp_path, suffix):
    tv.write_image(convert_to_tensor(IMAGE), path := tmp_path / f"a.{suffix}")
    with pytest.raises(FileExistsError):
        tv.write_image(torch.zeros(3, 2, 2), path)
    assert_close(tv.read_image(path), convert_to_tensor(IMAGE))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("image", "name", "cause"),
    [
        (torch.full((3, 2, 2), 200.0), "a.png", "from 200 to 200"),
        (torch.tensor([[[-1.0, 1.0]]]), "a.png", "from -1 to 1"),
        (torch.tensor([[[0.5, torch.nan]]]), "a.png", "finite values"),
        (torch.full((1, 2, 2), 300, dtype=torch.int32), "a.png", "int32"),
        (torch.zeros(4, 2, 2), "a.jpg", "alpha channel"),
        (torch.zeros(3, 2, 2, dtype=torch.uint16), "a.webp", "16 bits"),
        (torch.zeros(3, 2, 2), "a.txt", "expected one of"),
        (torch.zeros(8, 8, 3), "a.png", "shape"),
    ],
)
def test_write_image_rejects_what_the_format_cannot_hold(tmp_path, image, name, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        tv.write_image(image, tmp_path / name)
    assert not list(tmp_path.iterdir())


@settings(max_examples=60)
@given(
    pixels=arrays(st.sampled_from([np.uint8, np.uint16]), st.tuples(*[st.integers(1, 4)] * 3)).map(
        torch.from_numpy
    ),
    suffix=st.sampled_from(["png", "tif"]),
)
def test_decode_image_inverts_write_image(tmp_path_factory, pixels, suffix):
    path = tmp_path_factory.getbasetemp() / f"round_trip.{suffix}"
    tv.write_image(pixels, path, overwrite=True)
    if (len(pixels), pixels.dtype, suffix) == (2, torch.uint16, "png"):
        pixels = torch.from_numpy(pixels.numpy()[[0, 0, 0, 1]])
    assert_close(decode_image(path).pixels, pixels)


def test_draw_patches_dequantizes_within_one_level(tmp_path):
    Image.new("RGB", (5, 5), (10, 100, 200)).save(tmp_path / "flat.png")
    cones = draw_patches(find_scenes(tmp_path), 500).cones
    levels = 255 * tv.layers.LMS().inverse(cones) - torch.tensor([10, 100, 200])[:, None, None]
    assert levels.abs().max() < 0.501 and levels.std() == pytest.approx(12**-0.5, abs=0.01)
