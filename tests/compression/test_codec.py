import copy
import io
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from dispatch import count_operators
from PIL import Image
from torch import nn
from torch.testing import assert_close

import torchvis as tv
from torchvis.compression import codec as codec_module
from torchvis.compression.container import HEADER_SIZE
from torchvis.data.images import photographs

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")


def compute_psnr(image, reference):
    return -10 * (image.double() - reference).square().mean().log10().item()


@pytest.mark.parametrize("quality", [1, 50, 100])
def test_file_matches_differentiable_path(any_codec, image, quality):
    image = image[:, 70:201, 100:250]
    data, coded = any_codec.compress(image, quality), any_codec(image, quality)
    estimate = coded.bpp.item() * image[0].numel() / 8
    # The coder ends on a whole word, after a checksum of 20 bits.
    assert len(data) - HEADER_SIZE == pytest.approx(estimate, rel=0.002, abs=11)
    assert_close(any_codec.decompress(data), coded.images.clamp(0, 1))


def test_size_and_psnr_increase_with_quality(codec, image):
    image = image[:, 60:220, 100:324]
    files = [codec.compress(image, quality) for quality in range(1, 101, 9)]
    assert all(len(a) < len(b) for a, b in pairwise(files))
    assert all(
        a < b for a, b in pairwise(compute_psnr(x, image) for x in codec.decompress_batch(files))
    )


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee"])
def test_psnr_exceeds_jpeg_of_larger_size(codec, name):
    image, jpeg = photographs()[name][:, 20:276, 100:356], io.BytesIO()
    Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(jpeg, "JPEG")
    jpeg_image = torch.tensor(np.array(Image.open(jpeg))).permute(2, 0, 1) / 255
    data = codec.compress(image, bpp=8 * len(jpeg.getvalue()) / image[0].numel() / 1.5)
    assert compute_psnr(codec.decompress(data), image) > compute_psnr(jpeg_image, image)


@pytest.mark.parametrize("bpp", [0.1, 0.37, 2])
def test_bpp_target_is_met_from_below(codec, image, bpp):
    assert 0.99 * bpp <= 8 * len(codec.compress(image, bpp=bpp)) / image[0].numel() <= bpp


def test_unreachable_targets_give_extreme_qualities(codec, image_crop):
    assert codec.compress(image_crop, bpp=24) == codec.compress(image_crop, 100)
    assert codec.compress(image_crop, distance=50) == codec.compress(image_crop, 1)


@pytest.mark.parametrize("quality", [20, 80])
def test_distance_target_gives_smallest_file(codec, image_crop, quality):
    metric, reference = tv.PerceptualDistance(), codec.compress(image_crop, quality)
    limit = 1.02 * metric(codec.decompress(reference), image_crop).item()
    data = codec.compress(image_crop, distance=limit)
    decoded = codec.decompress(data)
    assert 0.9 * limit <= metric(decoded, image_crop) <= limit
    assert metric((255 * decoded).round() / 255, image_crop) <= limit
    assert len(data) <= 1.02 * len(reference)


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (17, 33), (130, 100), (1, 2000), (1100, 3)])
def test_round_trip_accepts_any_size(any_codec, image, size):
    image = torch.nn.functional.interpolate(image[None], size, mode="area")[0]
    decoded = any_codec.decompress(any_codec.compress(image, 100))
    assert decoded.shape == image.shape
    assert compute_psnr(decoded, image) > 35


EXTREME_IMAGES = {
    "black": lambda: torch.zeros(3, 40, 40),
    "grey": lambda: torch.full((3, 40, 40), 0.5),
    "one black pixel": lambda: torch.ones(3, 40, 40).index_put(
        tuple(torch.tensor([[0], [9], [9]])), torch.zeros(1)
    ),
    "primaries": lambda: torch.eye(3).repeat_interleave(13, 1)[:, None].expand(3, 40, 39),
    "binary noise": lambda: torch.randint(2, (3, 40, 40)).float(),
    "overshoot": lambda: torch.linspace(-0.3, 1.3, 40).expand(3, 40, 40),
}


@pytest.mark.parametrize("name", EXTREME_IMAGES)
def test_extreme_image_round_trips_with_finite_gradient(codec, name):
    image = EXTREME_IMAGES[name]()
    assert compute_psnr(codec.decompress(codec.compress(image, 100)), image.clamp(0, 1)) > 28
    coded = codec(image := image.clone().requires_grad_())
    (coded.bpp + coded.images.square().mean()).backward()
    assert image.grad.isfinite().all()


def test_representations_of_one_image_give_one_file(codec, image_crop):
    data, levels = codec.compress(image_crop), (255 * image_crop).round()
    forms = [levels.byte(), (257 * levels).to(torch.uint16), image_crop.double(), image_crop[None]]
    forms.append(image_crop.clone().requires_grad_())
    assert all(codec.compress(form, 50) == data for form in forms)
    assert codec.compress(image_crop[:1]) == codec.compress(image_crop[:1].repeat(3, 1, 1))


def test_greyscale_decodes_to_three_equal_channels(codec, image_crop):
    decoded = codec.decompress(codec.compress(image_crop[:1]))
    assert torch.equal(decoded, decoded[:1].expand(3, -1, -1))
    assert compute_psnr(decoded, image_crop[:1]) > 28


@pytest.mark.parametrize("maximum", [1, 255, 65_535, None])
@pytest.mark.parametrize("colour_count", [1, 3])
def test_alpha_is_lossless(codec, image_crop, maximum, colour_count):
    colours, alpha = image_crop[:colour_count, :17, :33], torch.rand(1, 17, 33)
    alpha = (maximum * alpha).round() / maximum if maximum else alpha
    decoded = codec.decompress(codec.compress(torch.cat([colours, alpha])))
    assert torch.equal(decoded, torch.cat([codec.decompress(codec.compress(colours)), alpha]))


def test_bpp_target_includes_alpha(codec, rgba_crop):
    assert 2.95 < 8 * len(codec.compress(rgba_crop, bpp=3)) / rgba_crop[0].numel() <= 3


def test_opaque_alpha_costs_few_bytes(codec, image_crop):
    opaque = torch.cat([image_crop, torch.ones_like(image_crop[:1])])
    assert len(codec.compress(opaque)) - len(codec.compress(image_crop)) < 60


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda x: 255 * x, {}, "divide by 255"),
        (lambda x: x.permute(1, 2, 0), {}, "movedim"),
        (lambda x: x[[0, 1, 2, 0, 1]], {}, "channels"),
        (lambda x: torch.cat([x, 255 * x[:1]]), {}, "got alpha from"),
        (lambda x: torch.stack([x, x]), {}, "batch of 2"),
        (lambda x: x[:, :0], {}, "104 x 0"),
        (lambda x: x[:, :1, :1].expand(3, 1, 70_000), {}, "65,535"),
        (lambda x: x.where(x < 0.5, torch.nan), {}, "NaN"),
        (lambda x: x, {"quality": 0}, "1 to 100"),
        (lambda x: x, {"quality": 101}, "1 to 100"),
        (lambda x: x, {"quality": torch.nan}, "1 to 100"),
        (lambda x: x, {"bpp": 0}, "positive"),
        (lambda x: x, {"bpp": 0.001}, "lowest quality"),
        (lambda x: x, {"distance": torch.nan}, "positive"),
        (lambda x: x, {"distance": 1e-6}, "highest quality"),
        (lambda x: x, {"quality": 50, "bpp": 1}, "both quality and bpp"),
        (lambda x: x, {"bpp": 1, "distance": 1}, "both bpp and distance"),
    ],
)
def test_compress_rejects_invalid_input(codec, image_crop, transform, options, message):
    with pytest.raises(ValueError, match=message):
        codec.compress(transform(image_crop), **options)


def test_batch_files_decode_as_single_files(any_codec, image_crop, rgba_crop):
    images = [image_crop.flip(1), rgba_crop, image_crop[:1] / 2]
    files = any_codec.compress_batch(images, 60)
    for image, data, decoded in zip(images, files, any_codec.decompress_batch(files), strict=True):
        assert len(data) == pytest.approx(len(any_codec.compress(image, 60)), abs=8)
        assert_close(decoded, any_codec.decompress(data), rtol=0, atol=0.01 / 255)
    assert any_codec.compress_batch([]) == any_codec.decompress_batch([]) == []
    with pytest.raises(ValueError, match="batch with sizes"):
        any_codec.compress_batch([image_crop, image_crop[:, 1:]])


def test_forward_treats_batch_items_independently(any_codec, image_crop):
    batch = torch.stack([image_crop / 8, image_crop, image_crop])
    batch[2, 0, 5, 5] = torch.nan
    coded = any_codec(batch, torch.tensor([80, 20, 50]))
    for index, quality in enumerate([80, 20]):
        single = any_codec(batch[index], quality)
        assert_close(coded.bpp[index], single.bpp, rtol=0.01, atol=0)
        assert compute_psnr(coded.images[index], single.images) > 50
    assert coded.bpp[2].isnan() and coded.images[2].isnan().all()
    assert any_codec(batch[:0]).images.shape == (0, *image_crop.shape)


def test_training_pass_has_no_host_synchronisation():
    codec, images, quality = tv.Codec(), torch.rand(2, 3, 16, 16), torch.tensor([20.0, 70.0])

    def run_step():
        coded = codec(images, quality)
        (coded.bpp.sum() + coded.images.sum()).backward()

    assert count_operators(run_step).synchronisations == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtype_and_autocast_do_not_change_files(codec, image_crop, dtype):
    converted, data = copy.deepcopy(codec).to(dtype), codec.compress(image_crop)
    expected = codec.decompress(data)
    with torch.autocast("cpu", torch.bfloat16):
        assert converted.compress(image_crop) == data
        assert torch.equal(converted.decompress(data), expected)


def test_other_thread_count_and_backend_decode_file(any_codec, image, monkeypatch):
    data, thread_count = any_codec.compress(image[:, :184, :184], 80), torch.get_num_threads()
    expected = any_codec.decompress(data)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    try:
        torch.set_num_threads(thread_count + 1)
        assert_close(any_codec.decompress(data), expected, rtol=0, atol=0.1 / 255)
    finally:
        torch.set_num_threads(thread_count)


@requires_cuda
@pytest.mark.parametrize("quality", [10, 80])
def test_files_decode_across_cpu_and_cuda(any_codec, image, quality):
    cuda_codec = copy.deepcopy(any_codec).cuda()
    for data in any_codec.compress(image, quality), cuda_codec.compress(image, quality):
        assert_close(
            cuda_codec.decompress(data).cpu(), any_codec.decompress(data), rtol=0, atol=1 / 255
        )


def test_windows_leave_no_seams(any_codec, image, monkeypatch):
    image = image[:, :72]
    data = any_codec.compress(image, 20)
    expected = any_codec.decompress(data)
    monkeypatch.setattr(codec_module, "_WINDOW_SIZE", 128)
    assert_close(any_codec.decompress(data), expected, rtol=0, atol=0.01 / 255)
    assert compute_psnr(any_codec.decompress(any_codec.compress(image, 20)), expected) > 55


def test_state_of_either_version_loads_through_parent(codec, version_1_codec, image_crop):
    parent = nn.Sequential(tv.Codec())
    for source in version_1_codec, codec:
        parent.load_state_dict(nn.Sequential(source).state_dict())
        assert parent[0].compress(image_crop) == source.compress(image_crop)
        assert all(parameter.requires_grad for parameter in parent.parameters())


def test_pretrained_preserves_global_generator():
    state = torch.get_rng_state()
    tv.Codec.pretrained()
    assert torch.equal(torch.get_rng_state(), state)


def test_only_file_coding_requires_constriction(codec, image_crop, monkeypatch):
    data = codec.compress(image_crop)
    monkeypatch.setitem(sys.modules, "constriction", None)
    assert tv.Codec.pretrained()(image_crop).bpp > 0
    for call in lambda: codec.compress(image_crop), lambda: codec.decompress(data):
        with pytest.raises(ImportError, match=r"constriction.*Python 3\.14"):
            call()


def test_pathway_layer_serves_as_encoder(image_crop):
    codec = tv.Codec(tv.layers.DCTCSF(4, pixels_per_degree=8))
    assert (codec.channels, codec.stride) == (48, 4)
    assert compute_psnr(codec.decompress(codec.compress(image_crop, 100)), image_crop) > 35


@pytest.mark.parametrize(
    ("encoder", "decoder", "message"),
    [
        (nn.Conv2d(3, 8, 8, 8), None, "no decoder"),
        (nn.Conv2d(3, 8, 3, 3), nn.Identity(), "stride"),
        (nn.Conv2d(3, 500, 8, 8), nn.Identity(), "500 channels"),
    ],
)
def test_codec_rejects_unusable_transforms(encoder, decoder, message):
    with pytest.raises(ValueError, match=message):
        tv.Codec(encoder, decoder)
