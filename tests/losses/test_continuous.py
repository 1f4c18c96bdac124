"""The values and gradients of the losses on continuous samples."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from torchvis import losses

ENTROPY, TOTAL, MUTUAL = losses.Entropy(), losses.TotalCorrelation(), losses.MutualInformation()
CONDITIONAL = losses.ConditionalMutualInformation()


def compute_half_log2det(matrix):
    return matrix.logdet() / 2 / math.log(2)


def compute_mean(function, count):
    return torch.stack([function() for _ in range(count)]).mean()


def compute_gaussian_information(covariance):
    blocks = (covariance[:2, :2], covariance[2:, 2:])
    return sum(map(compute_half_log2det, blocks)) - compute_half_log2det(covariance)


CLOSED_FORMS = {
    "entropy": (ENTROPY, lambda c: compute_half_log2det(2 * math.pi * math.e * c)),
    "total": (TOTAL, lambda c: compute_half_log2det(c.diag().diag()) - compute_half_log2det(c)),
    "mutual": (lambda z: MUTUAL(z[:, :2], z[:, 2:]), compute_gaussian_information),
    "transmitted": (
        losses.TransmittedInformation(0.5, relative=False),
        lambda c: compute_half_log2det(torch.eye(len(c)) + c / 0.25),
    ),
}
DEPENDENCES = {"total": TOTAL, "mutual": lambda z: MUTUAL(*z.chunk(2, 1))}


@pytest.mark.parametrize("d", [4, 20])
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_value_and_gradient_match_gaussian_closed_form(name, d):
    loss, closed_form = CLOSED_FORMS[name]
    mixing = (torch.eye(d) + torch.randn(d, d) / d**0.5 / 2).requires_grad_()
    value = compute_mean(lambda: loss(torch.randn(256, d) @ mixing), 60)
    expected = closed_form(mixing.T @ mixing)
    assert_close(value, expected, atol=0.03 + 0.005 * d, rtol=0)
    gradient, expected_gradient = (torch.autograd.grad(v, mixing)[0] for v in (value, expected))
    assert (gradient - expected_gradient).norm() < 0.1 * expected_gradient.norm()


def test_entropy_gradient_is_right_on_exactly_white_data():
    z = torch.randn(4096, 3, dtype=torch.float64)
    z = (torch.linalg.qr(z - z.mean(0)).Q * 64).requires_grad_()
    ENTROPY(z).backward()
    expected = z.detach() / 4096 / math.log(2)
    assert (z.grad - expected).norm() < 0.1 * expected.norm()


def test_losses_measure_more_than_covariance():
    x = torch.randn(2048, 1)
    y = x.square() + 0.3 * torch.randn_like(x)
    assert MUTUAL(x, y) > 1
    assert MUTUAL(y, x) > 0.5
    assert TOTAL(torch.cat([x, y], 1)) > 0.5
    assert abs(ENTROPY(torch.rand(8192, 2))) < 0.08
    assert abs(TOTAL(torch.distributions.Laplace(0, 1).sample((4096, 16)))) < 0.15


def test_mutual_information_detects_shared_variance_of_wide_variables():
    x, y = torch.randn(2, 256, 32) * (torch.randn(256, 1) / 2).exp()
    assert MUTUAL(x, y) > 1


def test_mutual_information_of_binarised_output_is_near_one_bit():
    x = torch.randn(1024, 1)
    assert 0.9 < MUTUAL(x, x.sign() + 0.02 * torch.randn_like(x)) < 1.5


def test_mutual_information_keeps_sparse_copy_of_wide_data():
    x = torch.randn(2000, 24) * torch.randn(2000, 1).exp()
    y = x.where(x.abs() > 3, 0) + 0.01 * torch.randn_like(x)
    assert MUTUAL(x, y) > 5


@pytest.mark.parametrize("d", [4, 16, 2048])
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_losses_accept_relu_feature_maps_under_autocast(name, d):
    loss = CLOSED_FORMS[name][0]
    z = torch.randn(4, d, 8, 8).relu()
    z[:, 1] = 0
    z.requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(z.bfloat16())
    value.backward()
    assert value.dtype == torch.float32 and value.isfinite()
    assert 0 < z.grad.abs().max() < 10
    assert loss(z.detach().index_fill(0, torch.tensor(0), torch.nan)).isnan()


@pytest.mark.parametrize(("d", "tolerance"), [(8, 0.1), (32, 0.4), (100, 1.0), (2048, 0.6)])
@pytest.mark.parametrize("name", DEPENDENCES)
def test_dependence_of_independent_relu_columns_is_near_zero(name, d, tolerance):
    value = compute_mean(lambda: DEPENDENCES[name](torch.randn(256, d).relu()), 5)
    assert abs(value) < tolerance


@pytest.mark.parametrize("name", DEPENDENCES)
def test_dependence_of_wide_activations_falls_with_noise_and_along_gradient(name):
    loss, signal = DEPENDENCES[name], torch.randn(256, 8) @ torch.randn(8, 2048)
    z, noisier = ((signal + std * torch.randn_like(signal)).relu() for std in (3, 10))
    value = loss(z.requires_grad_())
    value.backward()
    assert value > loss(noisier) > 3
    assert loss(z - 10 * z.grad / z.grad.norm()) < value


@pytest.mark.parametrize("name", DEPENDENCES)
@settings(max_examples=10)
@given(exponents=st.lists(st.integers(-20, 20), min_size=4, max_size=4))
def test_dependence_ignores_column_scales(name, exponents):
    z = torch.randn(256, 4, generator=torch.Generator().manual_seed(0)).cumsum(1).relu()
    scales = 10.0 ** torch.tensor(exponents)
    assert_close(DEPENDENCES[name](z * scales), DEPENDENCES[name](z), atol=0.02, rtol=0)


@pytest.mark.parametrize("name", DEPENDENCES)
def test_dependence_keeps_column_near_1e9(name):
    z = torch.randn(256, 4, dtype=torch.float64).cumsum(1)
    assert_close(DEPENDENCES[name](z + 1e9), DEPENDENCES[name](z), atol=1e-4, rtol=0)


def test_collapsing_columns_lowers_no_dependence():
    x, noise = torch.randn(2, 256, 2)
    y = x[:, 1:] + noise[:, :1]
    collapsed = x @ torch.tensor([[1.0, 1.0], [0.0, 3e-3]])
    assert_close(MUTUAL(collapsed, y), MUTUAL(x, y), atol=0.1, rtol=0)
    assert TOTAL(collapsed) > TOTAL(x) + 5


def test_constant_and_duplicated_columns_add_no_information():
    z, constant = torch.randn(512, 2).cumsum(1), torch.ones(512, 1)
    assert_close(TOTAL(torch.cat([z, constant], 1)), TOTAL(z), atol=0.01, rtol=0)
    x, y = z.split(1, 1)
    assert_close(MUTUAL(torch.cat([x, x, constant], 1), y), MUTUAL(x, y), atol=0.02, rtol=0)
    assert ENTROPY(constant) < -40


def test_conditional_information_removes_nonlinear_common_cause():
    cause, noise, other = torch.randn(3, 1024, 1)
    x = (2 * cause).sin() + cause.square() + 0.3 * noise
    y = cause.abs() + 0.3 * other
    assert MUTUAL(x, y) > 0.4
    assert abs(CONDITIONAL(x, y, cause)) < 0.05
    assert abs(CONDITIONAL(x, y + 0.3 * noise, cause) - 0.5) < 0.1


@settings(max_examples=25)
@given(
    sample_count=st.integers(12, 70),
    widths=st.lists(st.integers(1, 40), min_size=3, max_size=3),
    threshold=st.sampled_from([-9.0, 0.0, 2.0, 9.0]),
)
def test_small_sparse_batches_give_finite_values_and_gradients(sample_count, widths, threshold):
    z = torch.randn(sample_count, sum(widths), generator=torch.Generator().manual_seed(0))
    x, y, condition = (z.requires_grad_() - threshold).relu().split(widths, 1)
    labels = torch.arange(sample_count) % widths[1]
    values = [ENTROPY(x), TOTAL(x), MUTUAL(x, y), MUTUAL(x, labels), CONDITIONAL(x, y, condition)]
    values += [CONDITIONAL(x, y, labels), CONDITIONAL(x, labels, labels % 2)]
    sum(values).backward()
    assert torch.stack(values).isfinite().all() and z.grad.isfinite().all()


def test_losses_reject_invalid_arguments():
    with pytest.raises(ValueError, match="8 samples"):
        TOTAL(torch.randn(8, 12))
    with pytest.raises(ValueError, match=r"256 and 16 samples.*pool"):
        MUTUAL(torch.randn(16, 3, 4, 4), torch.arange(16))
    with pytest.raises(TypeError, match="complex"):
        ENTROPY(torch.randn(16, dtype=torch.complex64))
    with pytest.raises(TypeError, match="missing"):
        MUTUAL(torch.randn(16), ["a", None] * 8)
    with pytest.raises(ValueError, match="noise=0"):
        losses.TransmittedInformation(noise=0)
