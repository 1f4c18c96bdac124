import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from dispatch import assert_no_cuda_synchronisation, count_operators
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torchvision.transforms.v2.functional import normalize
from viewing_conditions import CONDITIONS, FURTHER_CONDITIONS, apply_auto_levels

import torchvis as tv
from torchvis._utils.checks import IMAGENET_MEAN, IMAGENET_STD
from torchvis.layers.front_end.conditions import ViewingConditions, discount_conditions

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "front-end"
FRONT_END = tv.PerceptualFrontEnd()


@pytest.fixture(scope="module")
def photos():
    """The embedded photographs, which the shipped parameters were not fitted on."""
    images = [tv.read_image(path)[None] for path in tv.data.find_images()]
    return torch.cat([F.interpolate(image, (96, 112), mode="area") for image in images])


@pytest.fixture(scope="module")
def foggy(photos):
    return CONDITIONS["fog"](photos)


def compute_error(images, photos):
    return (images - photos).abs().mean()


def test_known_conditions_are_inverted(photos):
    scenes = photos.double().clamp(min=0.1)
    veil, white = torch.rand(2, 3, 3, 1, 1, dtype=torch.float64) / 2 + 0.1
    exponent = torch.tensor([0.8, 1.0, 1.5], dtype=torch.float64).view(3, 1, 1, 1)
    images = (veil + white * scenes ** (2.2 / exponent)) ** (1 / 2.2) - 2**-13
    restored = discount_conditions(images, ViewingConditions(veil, white.log(), exponent.log()))
    assert_close(restored, scenes)


@pytest.mark.parametrize("name", [*list(CONDITIONS)[1:], *FURTHER_CONDITIONS])
def test_error_falls_under_each_condition(photos, name, request):
    if name == "hard shadow":
        reason = "the smooth white cannot follow a sharp edge"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    images = (CONDITIONS | FURTHER_CONDITIONS)[name](photos)
    assert compute_error(FRONT_END(images), photos) < compute_error(images, photos)


@pytest.mark.parametrize("name", ["fog", "shadow", "spotlight", "glare"])
def test_error_is_below_auto_levels_under_local_conditions(photos, name):
    images = (CONDITIONS | FURTHER_CONDITIONS)[name](photos)
    baseline_error = compute_error(apply_auto_levels(images), photos)
    assert compute_error(FRONT_END(images), photos) < baseline_error


@pytest.mark.parametrize("flat_channels", [slice(1), slice(3)])
def test_every_constant_level_gives_finite_output(flat_channels):
    images = torch.linspace(0, 1, 16).repeat(256, 3, 16, 1)
    images[:, flat_channels] = torch.arange(256).view(-1, 1, 1, 1) / 255
    assert FRONT_END(images).isfinite().all()


def test_high_contrast_texture_reaches_the_parameters():
    front_end = tv.PerceptualFrontEnd(learnable=True)
    front_end(torch.rand(2, 3, 32, 32)).sum().backward()
    assert all(parameter.grad.any() for parameter in front_end.parameters())


def test_photographs_under_standard_viewing_barely_change(shared):
    images = (tv.read_image(path) for path in tv.data.find_images(shared / "kodak")[:8])
    changes = torch.stack([compute_error(FRONT_END(image), image) for image in images])
    assert changes.median() < 0.02


def test_clean_images_keep_their_structure(photos):
    for pair in torch.stack([FRONT_END(photos), photos], 1).diff().flatten(2):
        assert pair.corrcoef()[0, 1] > 0.95


@pytest.mark.parametrize("level", [0.0, 0.02, 0.5, 1.0])
@pytest.mark.parametrize("noise_std", [0.0, 0.002, 0.01, 0.05])
@pytest.mark.parametrize("size", [32, 128, 384])
def test_flat_images_and_their_noise_are_unchanged(level, noise_std, size):
    images = (level + noise_std * torch.randn(1, 3, size, size)).clamp(0, 1).requires_grad_()
    output = FRONT_END(images)
    output.sum().backward()
    assert torch.equal(output, images)
    assert torch.equal(images.grad, torch.ones_like(images))


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_output_is_bounded_with_finite_gradient(height, width, low, high, seed):
    coarse = torch.rand(2, 3, 3, 3, generator=torch.Generator().manual_seed(seed)).round()
    images = F.interpolate(low + (high - low) * coarse, (height, width)).clamp(0, 1)
    output = FRONT_END(images.requires_grad_())
    output.square().sum().backward()
    assert output.shape == images.shape
    assert output.min() >= -1e-6 and output.max() <= 1 + 1e-6
    assert images.grad.isfinite().all()


def test_images_are_independent(photos):
    batch = torch.stack([photos[0] * 0.05, photos[1], photos[2]])
    batch[2, 0, 5, 5] = torch.nan
    output = FRONT_END(batch)
    for index in range(2):
        assert_close(output[index], FRONT_END(batch[index]), atol=1e-4, rtol=0)
    assert output[2].isnan().any()


def test_overshoot_is_kept_with_its_gradient(photos):
    images = photos.clone()
    images[:, :, 0, 0], images[:, :, 50, 50] = -0.3, 1.3
    output = FRONT_END(images.requires_grad_())
    (output[:, :, 50, 50].sum() + output[:, :, 0, 0].sum()).backward()
    assert (images.grad[:, :, [0, 50], [0, 50]] > 0.5).all()


def test_gradient_matches_finite_differences(foggy):
    images = (foggy[:1].double() + 1e-3 * torch.randn_like(foggy[:1])).requires_grad_()
    assert torch.autograd.gradcheck(FRONT_END, images, eps=1e-9, rtol=0.01, fast_mode=True)


def test_uint8_grey_and_empty_inputs(foggy):
    pixels = (255 * foggy).round().byte()
    assert_close(FRONT_END(pixels), FRONT_END(pixels / 255))
    assert_close(FRONT_END(foggy[:, :1]), FRONT_END(foggy[:, [0, 0, 0]]), atol=1e-4, rtol=0)
    assert FRONT_END(foggy[:0]).shape == foggy[:0].shape


def test_channels_last_is_preserved(foggy):
    output = FRONT_END(foggy.contiguous(memory_format=torch.channels_last))
    assert output.is_contiguous(memory_format=torch.channels_last)
    assert_close(output, FRONT_END(foggy), atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_compute_in_float32(foggy, dtype):
    images = foggy.to(dtype)
    expected = FRONT_END(images.float())
    assert_close(copy.deepcopy(FRONT_END).to(dtype)(images), expected.to(dtype))
    with torch.autocast("cpu", dtype):
        assert_close(FRONT_END(images.float()), expected)


def test_value_range_applies_to_input_and_output(foggy):
    images, expected = (
        normalize(x, IMAGENET_MEAN, IMAGENET_STD) for x in (foggy, FRONT_END(foggy))
    )
    assert_close(tv.PerceptualFrontEnd(value_range="imagenet")(images), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x: 255 * x, "divide by 255"),
        (lambda x: 2 * x - 1, "value_range"),
        (lambda x: x.movedim(1, -1), "movedim"),
        (lambda x: x[:, :, :0], "at least 1 x 1"),
    ],
)
def test_invalid_images_are_rejected(photos, convert, message):
    with pytest.raises(ValueError, match=message):
        FRONT_END(convert(photos))


def test_frozen_instance_has_no_state_and_leaves_generator_unchanged():
    generator_state = torch.get_rng_state()
    model = nn.Sequential(tv.PerceptualFrontEnd())
    assert not model.state_dict() and not list(model.parameters())
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_learned_parameters_reduce_loss_and_load(foggy, photos, tmp_path):
    front_end = tv.PerceptualFrontEnd(learnable=True)
    optimizer = torch.optim.Adam(front_end.parameters(), 1e-3)
    for _ in range(5):
        optimizer.zero_grad()
        compute_error(front_end(foggy), photos).backward()
        optimizer.step()
    assert all(parameter.grad.abs().sum() > 0 for parameter in front_end.parameters())
    expected = front_end(foggy).detach()
    assert compute_error(expected, photos) < compute_error(FRONT_END(foggy), photos)
    restored = tv.PerceptualFrontEnd(learnable=True)
    restored.load_state_dict(front_end.state_dict())
    torch.save(front_end.estimator.state_dict(), tmp_path / "weights.pt")
    for module in (restored, tv.PerceptualFrontEnd(weights=tmp_path / "weights.pt")):
        assert_close(module(foggy), expected, atol=1e-4, rtol=0)


def test_weights_of_another_kind_are_rejected(tmp_path):
    torch.save(nn.Linear(1, 1).state_dict(), tmp_path / "linear.pt")
    with pytest.raises(ValueError, match="train front-end"):
        tv.PerceptualFrontEnd(weights=tmp_path / "linear.pt")


def test_stored_weights_reproduce_stored_output():
    images, expected = torch.load(FIXTURE_DIRECTORY / "output-1.pt", weights_only=True)
    front_end = tv.PerceptualFrontEnd(weights=FIXTURE_DIRECTORY / "weights-1.pt")
    assert_close(front_end(images), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("learnable", [False, True])
def test_training_step_makes_no_host_synchronisation(foggy, learnable):
    front_end, images = tv.PerceptualFrontEnd(learnable), foggy.clone().requires_grad_()
    assert count_operators(lambda: front_end(images).sum().backward()).synchronisations == []
    assert front_end.to("meta")(images.to("meta")).is_meta


@pytest.mark.parametrize("exporter", ["onnx", "compile"])
def test_exported_front_end_runs_at_a_second_size(foggy, exporter):
    front_end, first = tv.PerceptualFrontEnd().eval(), torch.rand(2, 3, 32, 48)
    if exporter == "onnx":
        pytest.importorskip("onnxruntime")
        sizes = (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)
        program = torch.onnx.export(front_end, (first,), dynamic_shapes=sizes, verbose=False)
        assert_close(program.exported_program.module()(foggy), front_end(foggy), atol=1e-3, rtol=0)
        actual = program(foggy)[0]
    else:
        actual = torch.compile(front_end, backend="eager", fullgraph=True)(foggy)
    assert_close(actual, front_end(foggy), atol=2e-3, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_matches_cpu_without_synchronisation(foggy):
    front_end, images = tv.PerceptualFrontEnd(learnable=True).cuda(), foggy.cuda()
    assert_close(front_end(images).cpu(), FRONT_END(foggy), atol=2e-3, rtol=0)
    assert_no_cuda_synchronisation(lambda: front_end(images).sum().backward())
