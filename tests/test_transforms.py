import pickle

import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchvis as tv

TRANSFORM = tv.transforms.AdaptViewingConditions()


@pytest.fixture(scope="module")
def pixels():
    photo = v2.functional.resize(tv.read_image(tv.data.find_images()[1]), [40, 56])
    return (photo * torch.tensor([120, 80, 40]).view(3, 1, 1)).byte()


@pytest.fixture(scope="module")
def expected(pixels):
    return (255 * tv.PerceptualFrontEnd()(pixels)).round().byte()


def test_sample_keeps_types_and_annotations(pixels, expected):
    sample = {
        "image": tv_tensors.Image(pixels),
        "boxes": tv_tensors.BoundingBoxes([[1, 2, 9, 9]], format="XYXY", canvas_size=(40, 56)),
        "mask": tv_tensors.Mask(pixels[0] > 50),
        "labels": torch.tensor([4]),
    }
    output = pickle.loads(pickle.dumps(v2.Compose([TRANSFORM])))(sample)
    assert type(output["image"]) is tv_tensors.Image and torch.equal(output["image"], expected)
    assert all(output[key] is sample[key] for key in ("boxes", "mask", "labels"))


def test_video_frames_are_adapted_independently(pixels, expected):
    video = tv_tensors.Video(torch.stack([pixels, pixels // 4]).expand(2, -1, -1, -1, -1))
    output = TRANSFORM(video)
    assert type(output) is tv_tensors.Video and output.shape == video.shape
    assert_close(output[1, 0], expected, atol=1, rtol=0)


def test_value_range_applies_only_to_floats(pixels, expected):
    transform = tv.transforms.AdaptViewingConditions(value_range=(-1, 1))
    assert torch.equal(transform(pixels), expected)
    assert_close(transform(pixels / 127.5 - 1), expected / 127.5 - 1, atol=1 / 127.5, rtol=0)


def test_pil_image_matches_tensor_and_keeps_alpha(pixels, expected):
    rgba = torch.cat([pixels, pixels[:1]])
    output = v2.functional.pil_to_tensor(TRANSFORM(v2.functional.to_pil_image(rgba)))
    assert torch.equal(output, torch.cat([expected, pixels[:1]]))


@pytest.mark.parametrize(
    ("mode", "expected_mode"),
    [("RGB", "RGB"), ("L", "L"), ("LA", "LA"), ("P", "RGB"), ("CMYK", "RGB")],
)
def test_pil_modes(pixels, mode, expected_mode):
    image = v2.functional.to_pil_image(pixels).convert(mode, palette=Image.Palette.ADAPTIVE)
    output = TRANSFORM(image)
    assert (output.mode, output.size) == (expected_mode, image.size)
    assert output.convert("L").getextrema()[1] > image.convert("L").getextrema()[1]


def test_16_bit_pil_image_is_rejected():
    with pytest.raises(ValueError, match="read_image"):
        TRANSFORM(Image.new("I;16", (8, 8)))
