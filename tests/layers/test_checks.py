from types import SimpleNamespace

import pytest
import torch
from dispatch import count_operators
from torch.testing import assert_close

from torchvis._utils.checks import CheckSchedule, ImageRange, as_images
from torchvis._utils.devices import get_constant

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
ENCODINGS = [
    ((0, 255), lambda x: 255 * x),
    ((-1, 1), lambda x: 2 * x - 1),
    ("imagenet", lambda x: (x - MEAN) / STD),
    (((-MEAN / STD).flatten(), ((1 - MEAN) / STD).flatten().tolist()), lambda x: (x - MEAN) / STD),
]


@pytest.mark.parametrize(("value_range", "encode"), ENCODINGS)
def test_as_images_converts_a_declared_range_and_rejects_an_undeclared_one(value_range, encode):
    x, image_range = torch.rand(2, 3, 8, 8), ImageRange(value_range)
    assert_close(as_images(encode(x), image_range), x)
    assert_close(image_range.from_unit(x), encode(x))
    assert_close(as_images((255 * x).byte(), image_range), (255 * x).floor() / 255)
    x[0] = torch.nan
    with pytest.raises(ValueError, match=r"got values from -?\d.*value_range"):
        as_images(encode(x))


def test_as_images_accepts_overshoot_and_noise():
    for x in (1.6 * torch.rand(1, 3, 64, 64) - 0.3, 0.15 * torch.randn(1, 3, 64, 64)):
        assert_close(as_images(x), x)
    x = 3 * torch.randn(1, 3, 8, 8)
    assert_close(as_images(x, ImageRange((0, 1))), x)
    assert as_images(255 * x.requires_grad_()).requires_grad


def test_is_strict_overrides_the_default_overshoot_check():
    x = 2 * torch.rand(1, 3, 8, 8) - 1
    assert_close(as_images(x, ImageRange(is_strict=False)), x)
    with pytest.raises(ValueError, match="pass the value_range"):
        as_images(x, ImageRange((0, 1), is_strict=True))


@pytest.mark.parametrize("value_range", [(1, 0), (0, torch.inf), (0,), "cifar", 255, (0, (1, 2))])
def test_image_range_rejects_invalid_ranges(value_range):
    with pytest.raises(ValueError, match="got value_range="):
        ImageRange(value_range)


def test_image_range_validates_every_cpu_call_without_synchronising():
    image_range, x = ImageRange((-1, 1)), torch.rand(1, 3, 4, 4)
    assert count_operators(lambda: image_range.to_unit(x)).synchronisations == []
    with pytest.raises(ValueError, match=r"expected sRGB in value_range=\(-1, 1\)"):
        image_range.to_unit(255 * x)


def test_schedule_selects_only_the_first_calls_on_an_accelerator():
    schedule, x = CheckSchedule(), SimpleNamespace(is_meta=False, is_cpu=False, numel=lambda: 1)
    assert [schedule.is_due(x) for _ in range(5)] == [True] * 3 + [False] * 2
    assert not CheckSchedule().is_due(torch.ones(1, device="meta"))


def test_constant_created_in_inference_mode_supports_autograd():
    x = torch.ones(2, requires_grad=True)
    with torch.inference_mode():
        get_constant((3.5, 4.5), x)
    (x * get_constant((3.5, 4.5), x)).sum().backward()
    assert x.grad.tolist() == [3.5, 4.5]


def test_counter_reports_each_kind_of_synchronisation():
    x = torch.ones(3)
    counter = count_operators(lambda: (x.sum().item(), x[x > 0], x.tolist(), x.view(3, 1)))
    assert counter.synchronisations == ["_local_scalar_dense", "index", "tolist"]
    assert counter.call_count == 4


def test_image_range_compiles_and_runs_on_meta():
    image_range, x = ImageRange("imagenet"), torch.rand(1, 3, 4, 4)
    compiled = torch.compile(lambda x: as_images(x, image_range), backend="eager", fullgraph=True)
    assert_close(compiled(x), x * STD + MEAN)
    assert as_images(x.to("meta"), image_range).is_meta
