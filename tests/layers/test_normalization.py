import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from torchvis.layers import DivisiveNormalization, Pathway
from torchvis.layers.spatial import fused_normalization, systems


@pytest.fixture
def fuse_small_inputs(monkeypatch):
    monkeypatch.setattr(fused_normalization, "MIN_FUSED_SIZE", 1)
    monkeypatch.setattr(fused_normalization, "CHUNK_SIZE", 100)


def build_layer(channel_count, group_size, **options):
    kernel = torch.rand(group_size, group_size) / group_size
    layer = DivisiveNormalization(channel_count, kernel, learnable=True, **options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


def compute_formula(layer, x):
    """Evaluates the documented formula with channels last, without the library's helpers."""
    x = x.movedim(1, -1)
    kernel, b, exponent, gain = (
        value() for value in (layer.kernel, layer.semisaturation, layer.exponent, layer.gain)
    )
    parabola = x * 1e-4 ** (exponent - 1) * (2 - exponent + (exponent - 1) * x.abs() / 1e-4)
    signed = torch.where(x.abs() < 1e-4, parabola, x.sign() * x.abs().clamp(min=1e-4) ** exponent)
    pool = signed.abs() @ torch.block_diag(*[kernel] * (len(b) // len(kernel))).T
    return (gain * signed / (b + pool)).movedim(-1, 1)


def assert_matches_formula(layer, x, tolerance):
    inputs, weights = [x.requires_grad_(), *layer.parameters()], torch.randn_like(x)
    actual, expected = (
        (y, *torch.autograd.grad(y, inputs, weights)) for y in (layer(x), compute_formula(layer, x))
    )
    for value, expected_value in zip(actual, expected, strict=True):
        assert (value - expected_value).norm() <= tolerance * expected_value.norm()


@pytest.mark.parametrize("learn_exponent", [True, False])
@pytest.mark.parametrize("group_size", [6, 3])
@pytest.mark.parametrize("shape", [(40, 6), (5, 6, 2, 3), (2, 6, 5, 7), (2, 6, 2, 1, 3)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_fused_pass_matches_formula(
    fuse_small_inputs, shape, group_size, learn_exponent, channels_last
):
    layer = build_layer(6, group_size, learn_exponent=learn_exponent).double()
    x = torch.randn(shape).double() * 10 ** torch.randint(-5, 1, shape).double()
    x[torch.rand(shape) < 0.1] = 0
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x
    assert_matches_formula(layer, x, 1e-10)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_wide_float32_layer_matches_formula(memory_format):
    x = torch.randn(3, 32, 27, 29).contiguous(memory_format=memory_format)
    assert_matches_formula(build_layer(32, 32), x, 1e-4)


def test_fused_pass_supports_higher_order_and_batched_derivatives(fuse_small_inputs):
    layer, x = build_layer(3, 3).double(), torch.randn(2, 3, 2, 1).double().requires_grad_()
    assert torch.autograd.gradcheck(layer, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(layer, x)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent
    assert_close(tangent, torch.autograd.functional.jvp(layer, x, x)[1])


def test_fused_output_can_be_modified_in_place(fuse_small_inputs):
    layer, x = build_layer(3, 3), torch.randn(2, 3, 4, 4, requires_grad=True)
    actual, expected = (
        torch.autograd.grad(y.sum(), x) for y in (layer(x).relu_(), layer(x).relu())
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("size", [2, 5, 64])
def test_systems_match_lapack(size):
    kernel = torch.rand(size, size).double().softmax(1)
    # The spectral radii range from 0 to about 1.2, and only those below 1 have a positive solution.
    gains = torch.rand(size, 300).double() * torch.linspace(0, 2.4, 300)
    constants = 0.1 + torch.rand(size, 300).double()
    matrices = torch.eye(size) - kernel * gains.T[:, None]
    expected = torch.linalg.solve(matrices, constants.T).T
    actual, is_valid = systems.solve_systems(kernel, gains, constants), (expected > 0).all(0)
    assert 100 < is_valid.sum() < 300
    assert torch.equal((actual > 0).all(0), is_valid)
    assert_close(actual[:, is_valid], expected[:, is_valid], atol=0, rtol=1e-10)
    assert_close(systems.compute_log_dets(kernel, gains), matrices.slogdet().logabsdet)


@pytest.mark.parametrize("variant", ["baseline", "flexible"])
def test_large_inverse_and_log_det_match_the_differentiable_path(variant):
    pathway, x = Pathway(variant=variant), torch.rand(3, 3, 48, 48)
    x[0, 0, 0, 0] = torch.nan
    y, log_det = pathway.forward_and_log_det(x)
    assert log_det[0].isnan() and pathway.inverse(y)[0].isnan().any()
    assert_close(log_det[1:], pathway.log_det(x[1:].requires_grad_()), atol=0.02, rtol=0)
    assert_close(pathway.inverse(y)[1:], x[1:], atol=2e-4, rtol=0)


@pytest.mark.parametrize(("channel_count", "size"), [(4, 1), (4, 200), (64, 200)])
def test_inverse_rejects_unreachable_responses(channel_count, size):
    layer = DivisiveNormalization(channel_count)
    y = torch.tensor([0.5, 1.5]).view(2, 1, 1, 1).expand(-1, channel_count, size, 1)
    assert layer.in_range(y).tolist() == [True, False]
    with pytest.raises(ValueError, match="1 of 2 responses that no input can produce"):
        layer.inverse(y)


def test_unchecked_inverse_returns_nan_for_unreachable_responses():
    x = torch.vmap(DivisiveNormalization(4).inverse)(torch.tensor([[0.5] * 4, [1.5] * 4]))
    assert_close(x, torch.tensor([[0.05] * 4, [torch.nan] * 4]), equal_nan=True)


def test_window_pools_over_space_and_has_no_log_det():
    layer, x = DivisiveNormalization(2, window=3), torch.randn(1, 2, 5, 5)
    assert_close(layer(x)[0, :, 2, 2], x[0, :, 2, 2] / (0.05 + x[..., 1:4, 1:4].abs().mean()))
    with pytest.raises(ValueError, match="no inverse"):
        layer.log_det(x)


def test_spatial_kernel_pools_each_group_separately():
    kernel, x = torch.rand(2, 2, 3, 3), torch.randn(1, 4, 5, 5)
    pool = (kernel[1] * x[0, 2:, 1:4, 1:4].abs()).sum()
    assert_close(DivisiveNormalization(4, kernel)(x)[0, 3, 2, 2], x[0, 3, 2, 2] / (0.05 + pool))
