import io

import pytest
import safetensors.torch
import torch
from cases import CASES, fit_case, make_case
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from torchvis.layers import autograd_log_det

pytestmark = pytest.mark.parametrize("name", CASES)
# PyTorch's notes on operators that are slow under vmap, which `autograd_log_det` uses.
ignore_vmap_performance = pytest.mark.filterwarnings(
    "ignore:There is a performance drop", "ignore:torch.searchsorted"
)


@ignore_vmap_performance
def test_inverse_and_log_det_match_autograd(name):
    layer, x = make_case(name)
    y, log_det = layer.forward_and_log_det(x)
    assert_close(y, layer(x))
    assert_close(log_det, layer.log_det(x))
    assert_close(layer.inverse(y), x, rtol=1e-8, atol=1e-8)
    assert_close(log_det, autograd_log_det(layer, x), rtol=1e-8, atol=1e-8)


@ignore_vmap_performance
@settings(max_examples=5)
@given(seed=st.integers(0, 2**16), batch_size=st.integers(1, 3), log_scale=st.floats(-3, 0))
def test_contract_holds_for_random_parameters_and_scales(name, seed, batch_size, log_scale):
    torch.manual_seed(seed)
    layer, x = make_case(name)
    x = 10**log_scale * (1.5 * x[:batch_size] - 0.1)
    y, log_det = layer.forward_and_log_det(x)
    assert layer.in_range(y).all()
    assert_close(layer.inverse(y), x, rtol=1e-6, atol=1e-8)
    assert_close(log_det[-1:], autograd_log_det(layer, x[-1:]), rtol=1e-7, atol=1e-7)


def test_gradients_match_finite_differences(name):
    layer, x = make_case(name)
    x = x[:1].requires_grad_()
    assert torch.autograd.gradcheck(layer.forward_and_log_det, x, eps=1e-8, fast_mode=True)
    y = layer(x).detach().requires_grad_()
    assert torch.autograd.gradcheck(layer.inverse, y, eps=1e-8, fast_mode=True)


def test_batch_items_are_independent(name):
    layer, x = make_case(name)
    x[0] = torch.nan
    x[1] *= 0.01
    y, log_det = layer.forward_and_log_det(x)
    assert y[0].isnan().any()
    assert layer.inverse(y)[1:].isfinite().all()
    for i in (1, 2):
        assert_close((y[i], log_det[i]), layer.forward_and_log_det(x[i]))


def test_empty_batch_gives_empty_results(name):
    layer, x = make_case(name)
    y, log_det = layer.forward_and_log_det(x[:0])
    assert y.shape == (0, *layer(x).shape[1:])
    assert log_det.shape == (0,)
    assert layer.inverse(y).shape == x[:0].shape


@pytest.mark.parametrize("level", [0.0, 0.5])
def test_black_and_grey_give_finite_results(name, level):
    layer, x = make_case(name, torch.float32)
    x = torch.full_like(x, level, requires_grad=True)
    y, log_det = layer.forward_and_log_det(x)
    (y.sum() + log_det.sum()).backward()
    for value in (y, log_det, x.grad, *(p.grad for p in layer.parameters())):
        assert value.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_matches_float32(name, dtype):
    layer, x = make_case(name, torch.float32)
    x = x.to(dtype)
    y, log_det = layer.forward_and_log_det(x.float())
    with torch.autocast("cpu", dtype):
        assert_close(layer(x.float()), y)
    assert_close(layer.to(dtype).forward_and_log_det(x), (y.to(dtype), log_det))


def test_state_loads_into_a_fresh_parent(name):
    layer, x = make_case(name, torch.float32)
    file = io.BytesIO()
    torch.save(nn.Sequential(layer).state_dict(), file)
    fresh = nn.Sequential(CASES[name][0]())
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(fresh(x), layer(x))


def test_state_holds_no_storage_beyond_its_values(name):
    state = fit_case(name).state_dict()
    for key, tensor in state.items():
        assert tensor.untyped_storage().nbytes() == tensor.nbytes, key
    assert_close(safetensors.torch.load(safetensors.torch.save(state)), dict(state))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_cpu(name):
    layer, x = make_case(name)
    expected = layer.forward_and_log_det(x)
    y, log_det = layer.cuda().forward_and_log_det(x.cuda())
    assert_close((y.cpu(), log_det.cpu()), expected)
    assert_close(layer.inverse(y).cpu(), x)
