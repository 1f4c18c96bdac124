import copy
import functools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from dispatch import assert_no_cuda_synchronisation, count_operators
from scipy import ndimage
from torch.export import Dim
from torch.testing import assert_close

import torchvis as tv
from torchvis.data.distortions import DISTORTIONS, apply_distortion
from torchvis.quality import PerceptualDistanceMetric, ResponseDistance, estimate_fidelity
from torchvis.quality.energies import BANDS, compute_energies, split_strips
from torchvis.quality.filters import WIDE, blur_planes

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Of the photograph, shifted by one pixel, with the weights that each version shipped.
VERSION_0_1_VALUES = {
    tv.PerceptualDistance: ("distance", 1.1536),
    tv.InformationFidelity: ("fidelity", 0.9414),
}
VERSION_0_2_VALUES = {
    tv.PerceptualDistance: ("distance", 1.21137),
    tv.InformationFidelity: ("fidelity", 0.94193),
}


@pytest.fixture(params=[tv.PerceptualDistance, tv.InformationFidelity])
def metric(request):
    return request.param("none")


def get_best_value(metric):
    return float(isinstance(metric, tv.InformationFidelity))


def create_noisy_pair(*shape):
    reference = torch.rand(shape)
    return reference + 0.05 * torch.randn(shape), reference


def distort_photograph(photograph, kind, strength):
    return torch.from_numpy(
        apply_distortion((255 * photograph).round().byte().numpy(), kind, strength)
    )


@pytest.mark.parametrize("channel_count", [2, 6], ids=["slices", "convolution"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_blur_matches_scipy_and_finite_differences(channel_count, stride, dilation):
    x = torch.rand(2, channel_count, 9, 11, dtype=torch.float64, requires_grad=True)
    taps = np.zeros(4 * dilation + 1)
    taps[::dilation] = np.array(WIDE) / 16
    kernel = np.outer(taps, taps)[None, None]
    expected = ndimage.correlate(x.detach().numpy(), kernel, mode="nearest")
    apply_blur = functools.partial(blur_planes, taps=WIDE, stride=stride, dilation=dilation)
    assert_close(apply_blur(x), torch.from_numpy(expected)[..., ::stride, ::stride])
    assert torch.autograd.gradcheck(apply_blur, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(apply_blur, x, fast_mode=True)


def test_ramp_energies_match_closed_form():
    ramp = (0.001 * torch.arange(200.0, dtype=torch.float64)).expand(1, 3, 40, -1)
    for scale, energies in enumerate(compute_energies(ramp, 2 * ramp)):
        edges = energies[0, :, BANDS[scale].index("edges"), 1, energies.shape[-1] // 2]
        assert_close(edges.tolist(), [(n * 0.004 * 2**scale) ** 2 for n in (3, 1, 2)])


@pytest.mark.parametrize("fill", ["black", "grey", "one black pixel", "random"])
def test_equal_images_give_best_value_and_finite_gradient(metric, fill):
    x = torch.rand(2, 3, 19, 24) if fill == "random" else torch.full((2, 3, 19, 24), 0.5)
    x[...] *= fill != "black"
    x[..., 3, 3] *= fill != "one black pixel"
    value = metric(x.requires_grad_(), x.detach().contiguous(memory_format=torch.channels_last))
    assert value.tolist() == [get_best_value(metric)] * 2
    assert torch.autograd.grad(value.sum(), x)[0].isfinite().all()


def test_different_flat_images_give_finite_gradients(metric):
    x = torch.tensor([0.0, 1.0, 0.0]).view(3, 1, 1, 1).repeat(1, 3, 9, 9).requires_grad_()
    value = metric(x, torch.stack([torch.ones(3, 9, 9), torch.zeros(3, 9, 9), torch.rand(3, 9, 9)]))
    assert value.isfinite().all()
    assert torch.autograd.grad(value.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("pixels_per_degree", [20, 40, 300])
def test_distance_is_zero_only_for_equal_images(photograph, pixels_per_degree):
    distance = tv.PerceptualDistance(pixels_per_degree=pixels_per_degree)
    corner = photograph.clone()
    corner[2, -1, -1] += 1 / 255
    checkerboard = 0.002 * (-1) ** (torch.arange(128)[:, None] + torch.arange(128))
    assert distance(corner, photograph) > 0
    assert distance(photograph + checkerboard, photograph) > 0


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (7, 9), (17, 33), (500, 400)])
def test_metric_accepts_any_size(metric, size):
    image, reference = create_noisy_pair(1, 3, *size)
    assert 0 < (metric(0.5 * image, reference) - get_best_value(metric)).abs() < 100


def test_metric_accepts_batches_grey_and_uint8(metric):
    image, reference = create_noisy_pair(3, 3, 20, 24)
    image[0], reference[0] = 0.02 * image[0], 0.02 * reference[0]
    individual = torch.stack([metric(x, y) for x, y in zip(image, reference)])
    assert_close(metric(image, reference), individual)
    assert_close(metric(image, reference[1])[1], individual[1])
    assert_close(metric(image[1], reference)[1], individual[1])
    assert metric(image[:0], reference[:0]).shape == (0,)
    grey = image[:, :1], reference[:, :1]
    assert_close(metric(*grey), metric(*(x.repeat(1, 3, 1, 1) for x in grey)))
    pixels = (255 * reference).byte()
    assert_close(metric(image, pixels), metric(image, pixels / 255))
    assert_close(type(metric)()(image, reference), individual.mean())
    assert_close(type(metric)("sum")(image, reference), individual.sum())
    assert_close(torch.vmap(metric)(image, reference), individual)


@pytest.mark.parametrize(
    ("image", "hint"),
    [
        (255 * torch.ones(2, 3, 8, 8), "divide by 255"),
        (torch.ones(2, 8, 8, 3), "movedim"),
        (torch.ones(2, 4, 8, 8), "alpha"),
        (torch.ones(2, 3, 8, 9), "one size"),
        (torch.ones(3, 3, 8, 8), "as many references"),
    ],
)
def test_metric_rejects_invalid_images(metric, image, hint):
    with pytest.raises(ValueError, match=hint):
        metric(image, torch.ones(2, 3, 8, 8))


@pytest.mark.parametrize(
    "options", [{"reduction": "max"}, {"pixels_per_degree": 0}, {"pixels_per_degree": math.nan}]
)
def test_distance_rejects_invalid_arguments(options):
    with pytest.raises(ValueError, match="expected"):
        tv.PerceptualDistance(**options)


def test_nan_affects_only_its_image(metric):
    image, reference = create_noisy_pair(2, 3, 16, 16)
    expected = metric(image, reference)[1]
    image[0, 0, 5, 5] = math.nan
    values = metric(image.requires_grad_(), reference)
    assert values[0].isnan()
    assert_close(values[1], expected)
    assert torch.autograd.grad(values.sum(), image)[0][1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_matches_float32(metric, dtype):
    image, reference = create_noisy_pair(2, 3, 32, 32)
    expected = metric(image, reference)
    with torch.autocast("cpu", dtype):
        assert_close(metric(image, reference), expected)
    assert_close(metric(image.to(dtype), reference), expected, rtol=0.02, atol=0)
    half_values = copy.deepcopy(metric).to(dtype)(image.to(dtype), reference.to(dtype))
    assert_close(half_values, expected, rtol=0.02, atol=0)


def test_gradients_match_finite_differences(metric):
    pair = [x.double().requires_grad_() for x in create_noisy_pair(1, 3, 9, 10)]
    assert torch.autograd.gradcheck(metric.double(), pair, fast_mode=True)


def test_metric_runs_on_meta_device(metric):
    x = torch.empty(2, 3, 16, 16, device="meta")
    metric.to("meta")(x.requires_grad_(), x.detach()).sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize("kind", sorted(set(DISTORTIONS) - {"patches"}))
def test_metric_is_monotonic_in_distortion_strength(metric, photograph, kind):
    values = metric(
        torch.stack([distort_photograph(photograph, kind, s) for s in (0, 0.5, 1)]), photograph
    )
    assert ((values - get_best_value(metric)).abs().diff() > 0).all()


def test_distance_detects_coloured_checkerboard(photograph):
    board = (-1) ** (torch.arange(128)[:, None] + torch.arange(128))
    error = 0.05 * torch.tensor([0.0, 0.0, 1.0])[:, None, None] * board
    assert tv.PerceptualDistance()(photograph + error, photograph) > 0.3


def test_local_means_of_image_and_error_mask_only_their_own_band():
    for scale, bands in zip(tv.PerceptualDistance().scales, BANDS):
        kernel = scale.masking.kernel().view(3, len(bands), 3, len(bands))
        for index in map(bands.index, ("lightness", "colour")):
            assert kernel[:, :, ::2, index].any(2).any(0).nonzero().flatten().tolist() == [index]


def test_texture_and_viewing_distance_reduce_noise_distance():
    grey, noise = torch.full((3, 96, 96), 0.5), 0.02 * torch.randn(96, 96)
    texture = grey + 0.15 * torch.randn(96, 96)
    near, default, far = (tv.PerceptualDistance(pixels_per_degree=n) for n in (25, 40, 120))
    assert default(texture + noise, texture) < 0.5 * default(grey + noise, grey)
    assert far(grey + noise, grey) < default(grey + noise, grey) < near(grey + noise, grey)


@pytest.mark.parametrize("kind", ["jpeg", "blur"])
def test_common_shift_changes_distance_by_under_2_percent(photograph, kind):
    pair = torch.stack([distort_photograph(photograph, kind, 0.6) / 255, photograph])
    pair = torch.nn.functional.pad(pair, (24,) * 4, value=0.5)
    shifted = torch.stack([pair.roll((n, 7 * n % 8), (2, 3)) for n in range(8)], 1)
    values = tv.PerceptualDistance("none")(*shifted)
    assert (values / values[0] - 1).abs().max() < 0.02


def test_adam_recovers_photograph_from_out_of_range_noise(photograph):
    distance, target = tv.PerceptualDistance(), photograph[:, 40:72, 40:72]
    image = (1.6 * torch.rand_like(target) - 0.3).requires_grad_()
    optimizer = torch.optim.Adam([image], 0.03)
    for _ in range(1000):
        optimizer.zero_grad()
        distance(image, target).backward()
        optimizer.step()
        if (error := (image - target).square().mean()) < 1e-4:
            break
    assert error < 1e-4


def test_map_and_terms_sum_to_distance(photograph):
    distance, image = tv.PerceptualDistance(), photograph.clone()
    image[:, 80:104, 24:48] += 0.1 * torch.randn(24, 24)
    visible = distance.map(image, photograph)
    assert visible.shape == (1, 128, 128)
    assert visible[:, 72:112, 16:56].sum() > 0.9 * visible.sum()
    assert_close(visible.mean(), distance(image, photograph), rtol=1e-4, atol=0)
    assert_close(sum(distance.terms(image, photograph).values())[0], distance(image, photograph))
    assert not distance.map(photograph, photograph).any()


def test_exported_distance_accepts_other_sizes():
    distance, sizes = (
        tv.PerceptualDistance("none"),
        {0: Dim("b"), 2: Dim("h", min=8), 3: Dim("w", min=8)},
    )
    program = torch.export.export(
        distance, create_noisy_pair(2, 3, 32, 48), dynamic_shapes=(sizes, sizes)
    )
    other = create_noisy_pair(1, 3, 45, 9)
    assert_close(program.module()(*other), distance(*other))


def test_onnx_matches_eager(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    distance, (image, reference) = (
        tv.PerceptualDistance("none").eval(),
        create_noisy_pair(2, 3, 33, 20),
    )
    torch.onnx.export(
        distance, (image, reference), tmp_path / "d.onnx", optimize=False, verbose=False
    )
    inputs = {"image": image.numpy(), "reference": reference.numpy()}
    (values,) = runtime.InferenceSession(tmp_path / "d.onnx").run(None, inputs)
    assert_close(torch.from_numpy(values), distance(image, reference), rtol=1e-4, atol=0)


def test_metric_compiles_to_one_graph(metric):
    pair = create_noisy_pair(2, 3, 16, 24)
    assert_close(torch.compile(metric, fullgraph=True, backend="eager")(*pair), metric(*pair))


def test_training_step_has_few_operators_and_no_synchronisation(metric):
    image, reference = create_noisy_pair(2, 3, 48, 48)
    image.requires_grad_()
    counter = count_operators(lambda: metric(image, reference).sum().backward(), 1)
    assert counter.synchronisations == []
    assert counter.call_count <= 1311 / 2  # Half those of version 0.1's distance.


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_matches_cpu_under_tf32_without_synchronisation(metric, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    pair = create_noisy_pair(2, 3, 64, 80)
    expected = metric(*pair)
    image, reference = (x.cuda() for x in pair)
    values = metric.cuda()(image.requires_grad_(), reference)
    assert_close(values.cpu(), expected, rtol=1e-4, atol=0)
    assert_no_cuda_synchronisation(lambda: metric(image, reference).sum().backward())


@pytest.mark.parametrize("height", [160, 171])
def test_strips_equal_whole_image(metric, height, monkeypatch):
    pair, distance = create_noisy_pair(2, 3, height, 24), tv.PerceptualDistance()
    expected = metric(*pair), distance.map(*pair)
    monkeypatch.setattr("torchvis.quality.energies.STRIP_PIXEL_COUNT", 1)
    monkeypatch.setattr("torchvis.quality.energies.MIN_STRIP_HEIGHT", 32)
    assert len(split_strips(*pair)) >= 5
    assert_close((metric(*pair), distance.map(*pair)), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("value_range", [(-1, 1), (0, 255)])
def test_value_range_rescales_images(metric, value_range):
    pair, (black, white) = create_noisy_pair(2, 3, 16, 16), value_range
    rescaled = [black + (white - black) * x for x in pair]
    assert_close(type(metric)("none", value_range=value_range)(*rescaled), metric(*pair))
    for default_range in (None, (0, 1)):
        with pytest.raises(ValueError, match="value_range"):
            type(metric)(value_range=default_range)(*rescaled)


def test_untrained_output_is_accepted(metric):
    assert metric(torch.randn(1, 3, 16, 16), torch.rand(1, 3, 16, 16)).isfinite().all()


@pytest.mark.parametrize("size", [72, 128, 125])
def test_border_counts_like_interior(size):
    reference = 0.5 + 0.03 * torch.randn(1, size, size)
    images = reference.repeat(3, 3, 1, 1)
    noise = 0.05 * torch.randn(3, 6, size)
    for image, row in zip(images, (size // 2, 0, size - 6)):
        image[:, row : row + 6] += noise
    interior, *borders = tv.PerceptualDistance("none")(images, reference)
    assert [border / interior for border in borders] == pytest.approx([1, 1], abs=0.25)


def test_parameters_are_frozen_unless_learnable(metric):
    assert not list(metric.parameters())
    learnable_metric = type(metric)(learnable=True)
    learnable_metric(*create_noisy_pair(1, 3, 32, 32)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in learnable_metric.parameters())


@pytest.mark.parametrize("learnable", [False, True])
def test_version_0_1_weights_give_their_values(metric, photograph, learnable):
    name, expected = VERSION_0_1_VALUES[type(metric)]
    path, pair = FIXTURES / f"{name}-0.1.pt", (photograph.roll(1, 2), photograph)
    loaded = type(metric)(weights=path, learnable=learnable)
    assert loaded(*pair).item() == pytest.approx(expected, 1e-4)
    model = torch.nn.ModuleDict({"loss": type(metric)(learnable=learnable)})
    model.loss(*pair)  # Fills the cache of frozen coefficients.
    model.load_state_dict({f"loss.{key}": value for key, value in torch.load(path).items()})
    assert model.loss(*pair).item() == pytest.approx(expected, 1e-4)


def test_version_0_2_weights_give_their_values(metric, photograph):
    name, expected = VERSION_0_2_VALUES[type(metric)]
    loaded = type(metric)(weights=FIXTURES / f"{name}-0.2.pt")
    assert loaded(photograph.roll(1, 2), photograph).item() == pytest.approx(expected, 1e-4)


def test_frozen_metric_adds_no_state_keys(metric):
    model = torch.nn.Linear(2, 2)
    checkpoint = model.state_dict()
    model.loss, model.validation = metric, PerceptualDistanceMetric()
    assert model.state_dict().keys() == checkpoint.keys()
    model.load_state_dict(checkpoint)


@pytest.mark.parametrize("learnable", [False, True])
def test_metric_rejects_other_weights(metric, learnable, tmp_path):
    other = "distance" if get_best_value(metric) else "fidelity"
    torch.save({}, tmp_path / "empty.pt")
    for path in (FIXTURES / f"{other}-0.1.pt", tmp_path / "empty.pt"):
        with pytest.raises(ValueError, match="matching weights"):
            type(metric)(weights=path, learnable=learnable)


def test_torchmetrics_weighs_images_equally():
    metric, (image, reference) = PerceptualDistanceMetric(), create_noisy_pair(4, 3, 16, 16)
    metric.update(image[:3], reference[:3])
    metric.update(image[3], reference[3])
    assert_close(metric.compute(), tv.PerceptualDistance()(image, reference))


def test_response_distance_is_euclidean():
    image, reference = create_noisy_pair(2, 3, 16, 16)
    expected = (tv.Pathway()(image) - tv.Pathway()(reference)).square().mean((1, 2, 3)).sqrt()
    assert_close(ResponseDistance(reduction="none")(image, reference), expected)


def test_flat_field_fidelity_matches_closed_form():
    fidelity, reference = tv.InformationFidelity(weights=None).double(), torch.zeros(3, 8, 8)
    prior, noise, error = 1e-3, 0.02**2, 0.1**2
    kept = math.log1p(prior / (error + noise)) / math.log1p(prior / noise)
    # Only lightness changes, which is 3 of the 14 equally weighted bands.
    assert fidelity(reference.double() + 0.1, reference) == pytest.approx((11 + 3 * kept) / 14)


def test_fidelity_is_below_one_for_added_contrast(photograph):
    stretched = 1.3 * (photograph - photograph.mean()) + photograph.mean()
    assert 0 < tv.InformationFidelity()(stretched, photograph) < 1


def test_estimate_fidelity_matches_gaussian_channel():
    reference = 0.5 + 0.1 * torch.randn(3, 70, 70)
    images = torch.stack([reference, reference + 0.05 * torch.randn_like(reference)])
    expected = math.log(1 + 1 / (0.25 + 0.04)) / math.log(1 + 1 / 0.04)
    estimates = estimate_fidelity(images, reference, torch.nn.Identity(), noise=0.2)
    assert estimates.tolist() == [1, pytest.approx(expected, abs=0.02)]


def test_estimate_fidelity_accepts_grey_and_flat_images(photograph):
    grey = photograph[:1]
    images = torch.stack([grey + level * torch.randn_like(grey) for level in (0.01, 0.1)])
    mild, severe = estimate_fidelity(images, grey, method="gaussian")
    assert 0 < severe < mild < 1
    assert estimate_fidelity(grey, torch.zeros_like(grey)) == 1
