import io
import json
import math
from pathlib import Path

import pattern_reference as reference
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torchvis as tv
from torchvis.data import find_images, photographs
from torchvis.patterns import binarise, count_patterns

FIXTURE = Path(__file__).parents[1] / "fixtures" / "pattern-filter-0.1.pt"


@pytest.fixture(scope="module")
def photos():
    return torch.stack([image[:, 100:228, 100:261] for image in photographs().values()])


@pytest.fixture(scope="module")
def fitted(photos):
    return tv.PatternFilter().fit(photos)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_counts_and_sketches_match_unfold(photos, size):
    patterns = tv.PatternFilter(size=size, bandwidth=0.6).fit(photos)
    assert_close((patterns.codes, patterns.counts), reference.count_patterns(photos, size))
    expected = reference.draw_sketch(photos, patterns.codes[patterns.selected], size)
    assert (expected != 0.5).any()
    assert torch.equal(patterns(photos), expected)


@pytest.mark.parametrize("size", [3, 5])
def test_streamed_counts_match_batch_counts(size):
    images = torch.rand(9, 1, 180, 180)
    streamed = count_patterns((image for image in images), size)
    assert_close(streamed[:2], reference.count_patterns(images, size))
    assert_close(count_patterns(images, size), streamed)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", [(1, 260, 255), (1, 261, 255), (2, 262, 130), (1, 4, 17_000)])
def test_stacked_counts_match_unfold_for_any_remainder(size, shape):
    images = torch.rand(shape)[:, None]
    assert_close(count_patterns(images, size)[:2], reference.count_patterns(images, size))


@pytest.mark.parametrize("size", [3, 5])
def test_fitted_state_contains_no_data_behind_views(photos, size):
    indices = torch.arange(100)
    for module in (
        tv.PatternFilter(size=size).fit(photos),
        tv.PatternFilter(size=size).fit(photos, indices[:5]),
    ):
        assert all(x.untyped_storage().nbytes() == x.nbytes for x in module.state_dict().values())
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in count_patterns(photos, size)[:2])


def test_compression_and_information_match_definitions(photos, fitted):
    codes = reference.encode_patches(photos, 3)[1].flatten()
    p = codes.bincount() / len(codes)
    selected_probabilities = p[fitted.codes[fitted.selected]]
    assert len(selected_probabilities) <= 50 and selected_probabilities.sum() < 0.05
    assert fitted.compression == pytest.approx(1 / selected_probabilities.sum())
    fraction = (selected_probabilities * selected_probabilities.log()).sum() / (
        p * p.log()
    ).nansum()
    assert fitted.information == pytest.approx(float(fraction), rel=1e-5)


def test_filter_accepts_list_of_mixed_sizes(fitted):
    images = [torch.rand(3, *size) for size in [(1, 1), (2, 9), (7, 9), (17, 33)]]
    assert count_patterns(images).counts.sum() == 5 * 7 + 15 * 31
    sketches = fitted(images)
    assert [s.shape for s in sketches] == [(1, *image.shape[1:]) for image in images]
    assert (sketches[0] == 0.5).all() and (sketches[1] == 0.5).all()
    assert fitted(torch.rand(0, 3, 8, 8)).shape == (0, 1, 8, 8)


@pytest.mark.parametrize("colour", [(0, 0, 0), (0.3, 0.7, 0.1), (1, 1, 1)])
def test_constant_image_gives_empty_sketch(colour):
    blank = torch.tensor(colour).float()[:, None, None].repeat(1, 23, 37)
    fitted_to_blank = tv.PatternFilter().fit(blank)
    assert (fitted_to_blank.compression, fitted_to_blank.information) == (math.inf, 0)
    unlimited = tv.PatternFilter(512, math.inf).fit(torch.rand(1, 200, 200))
    assert (fitted_to_blank(blank) == 0.5).all() and (unlimited(blank) == 0.5).all()


def test_binarise_keeps_dark_pixels_when_median_is_maximum():
    page = torch.ones(1, 40, 40)
    page[:, 10:20, 10:20] = 0
    assert torch.equal(binarise(page)[0], page.bool())
    assert (tv.PatternFilter().fit(page)(page) == 0).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mean", [-0.2, 0.0, 0.05, 0.5])
def test_binarise_matches_torch_median_with_negative_values(dtype, mean):
    images = mean + 0.05 * torch.randn(4, 1, 9, 10, dtype=dtype)
    medians = images.flatten(1).median(1).values[:, None, None, None]
    assert torch.equal(binarise(images, value_range=(0, 1)), images > medians)


def test_filter_processes_images_independently(photos, fitted):
    batch = torch.stack([photos[0] / 64, photos[1], photos[2]])
    batch[2, 0, 5, 5] = torch.nan
    sketches = fitted(batch)
    assert torch.equal(sketches[:2], fitted(photos[:2]))
    assert sketches[2].isnan().all()


def test_filter_applies_value_range(photos, fitted):
    # Scaling by a power of two is exact, so the medians have the same ties.
    scaled = tv.PatternFilter(value_range=(0, 256)).fit(256 * photos)
    assert torch.equal(scaled(256 * photos), fitted(photos))
    assert torch.equal(binarise(256 * photos, value_range=(0, 256)), binarise(photos))
    with pytest.raises(ValueError, match="value_range"):
        fitted(2 * photos - 1)


def test_filter_accepts_uint8_and_half(photos, fitted):
    assert torch.equal(fitted((photos * 255).round().byte()), fitted(photos))
    assert torch.equal(fitted(photos.clone().requires_grad_()), fitted(photos))
    for dtype in (torch.float16, torch.bfloat16):
        half = photos.to(dtype)
        assert_close(fitted(half), fitted(half.float()).to(dtype))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (torch.rand(1, 3, 8, 8) * 255, "divide by 255"),
        (torch.rand(1, 8, 8, 3), "movedim"),
        (torch.rand(1, 4, 8, 8), "channels"),
        (torch.full((3, 8, 8), torch.nan), "NaN"),
        (torch.rand(3, 2, 2), "no patches"),
        ([], "no patches"),
        (["a.png"], "expected a tensor"),
    ],
)
def test_fit_rejects_invalid_images(images, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        tv.PatternFilter().fit(images)


@pytest.mark.parametrize(
    "settings", [{"size": 6}, {"capacity": 0}, {"bandwidth": 0}, {"bandwidth": 5}]
)
def test_filter_rejects_invalid_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        tv.PatternFilter(**settings)


def test_state_dict_loads_into_unfitted_parent(photos):
    fitted, fresh = tv.PatternFilter(size=4).fit(photos), nn.Sequential(tv.PatternFilter())
    with pytest.raises(ValueError, match="call fit"):
        fresh(photos)
    torch.save(nn.Sequential(fitted).state_dict(), file := io.BytesIO())
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(fresh(photos), fitted(photos))


def test_filter_loads_state_of_release_0_1():
    patterns = tv.PatternFilter()
    patterns.load_state_dict(torch.load(FIXTURE, weights_only=True))
    assert patterns.compression == 2
    assert (patterns(torch.eye(4)[None])[0].diag() == 1).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("size", [3, 5])
def test_filter_on_cuda_matches_cpu(photos, size):
    expected = tv.PatternFilter(size=size).fit(photos)(photos)
    assert torch.equal(
        tv.PatternFilter(size=size).fit(photos.cuda())(photos.cuda()).cpu(), expected
    )


def test_sketch_command_writes_sketch_and_requires_force_to_overwrite(cli, tmp_path):
    source, output_path = find_images()[1], tmp_path / "sketch.png"
    status, text, _ = cli("sketch", source, output_path, "--json")
    expected = tv.PatternFilter().fit(image := tv.read_image(source))
    assert status == 0 and json.loads(text)["compression"] == expected.compression
    assert_close(tv.read_image(output_path)[:1], expected(image), atol=0.003, rtol=0)
    before = output_path.read_bytes()
    status, _, error = cli("sketch", source, output_path, "-N", 15)
    assert status == 1 and "exists" in error and output_path.read_bytes() == before
    assert cli("sketch", source, output_path, "--fit", source.parent, "--force")[0] == 0
    assert output_path.read_bytes() != before


def test_sketch_command_rejects_image_smaller_than_pattern(cli, tmp_path):
    tv.write_image(torch.rand(3, 2, 2), tmp_path / "tiny.png")
    status, _, error = cli("sketch", tmp_path / "tiny.png", tmp_path / "out.png")
    assert status == 1 and "3 x 3" in error


def test_sketch_command_does_not_count_its_own_output(cli, tmp_path, photos):
    tv.write_image(photos[0], source := tmp_path / "photo.png")
    arguments = "sketch", source, tmp_path / "sketch.png", "--fit", tmp_path, "--force", "--json"
    first, second = (json.loads(cli(*arguments)[1]) for _ in range(2))
    assert first == second
