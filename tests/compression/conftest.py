import pytest
import torch

import torchvis as tv
from torchvis.compression.codec import VERSION_1_WEIGHTS
from torchvis.data.images import photographs


@pytest.fixture(scope="session")
def codec():
    return tv.Codec.pretrained()


@pytest.fixture(scope="session")
def version_1_codec():
    return tv.Codec.pretrained(VERSION_1_WEIGHTS)


@pytest.fixture(params=["codec", "version_1_codec"])
def any_codec(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def image():
    return photographs()["chelsea"]


@pytest.fixture(scope="session")
def image_crop(image):
    return image[:, 70:166, 120:224].contiguous()


@pytest.fixture(scope="session")
def rgba_crop(image_crop):
    rows, columns = torch.meshgrid(torch.arange(96), torch.arange(104), indexing="ij")
    alpha = (600 - 12 * torch.hypot(rows - 48.0, columns - 52.0)).round().clamp(0, 255) / 255
    return torch.cat([image_crop, alpha[None]])
