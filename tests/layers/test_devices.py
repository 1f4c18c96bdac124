"""Host synchronisation, compilation, device placement and TensorFloat-32."""

import pytest
import torch
from cases import LAYER_CASES, make_case
from dispatch import assert_no_cuda_synchronisation, count_operators
from torch.testing import assert_close

import torchvis as tv
from torchvis import layers

each_layer = pytest.mark.parametrize("name", LAYER_CASES)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def run_training_step(layer, x):
    y, log_det = layer.forward_and_log_det(x.detach().requires_grad_())
    (layer.inverse(y).sum() + layer(x).sum() + log_det.sum()).backward()


def run_adapted_step(pathway, x):
    whites = layers.estimate_white(pathway.r1(x))
    pathway.adapted_to(whites)(x.detach().requires_grad_()).sum().backward()


def compute_output_and_gradient(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    weights = torch.linspace(-1, 1, y.numel(), dtype=torch.float64).cos().view(y.shape)
    return y.detach(), torch.autograd.grad(y, x, weights.to(y))[0]


@each_layer
def test_training_step_does_not_synchronise(name):
    layer, x = make_case(name, torch.float32)
    counter = count_operators(lambda: run_training_step(layer, x), warmup_call_count=1)
    # CIELAB calls NumPy's cube root, only for CPU tensors that need no gradient.
    assert set(counter.synchronisations) <= ({"numpy"} if "LAB" in name else set())


def test_adapting_to_estimated_whites_does_not_synchronise():
    pathway, x = tv.Pathway(2), torch.rand(2, 3, 4, 4)
    assert count_operators(lambda: run_adapted_step(pathway, x)).synchronisations == []


def test_frozen_pathway_makes_few_operator_calls():
    pathway, x = tv.Pathway(), torch.rand(1, 3, 16, 16)
    assert count_operators(lambda: pathway(x)).call_count <= 45


@each_layer
def test_training_step_runs_on_meta(name):
    layer, x = make_case(name, torch.float32)
    expected_shape = layer(x).shape
    layer, x = layer.to("meta"), x.to("meta")
    run_training_step(layer, x)
    assert layer(x).is_meta and layer(x).shape == expected_shape


@pytest.mark.parametrize(
    "name",
    [
        "Pathway",
        "DivisiveNormalization",
        "WebsterClifford",
        "Pleistochrome",
        "CIECAM02",
        "LLAB",
        "SPCA",
    ],
)
def test_layer_compiles_to_one_graph(name):
    layer, x = make_case(name, torch.float32)
    torch.compiler.reset()
    compiled = torch.compile(layer.forward_and_log_det, backend="eager", fullgraph=True)
    assert_close(compiled(x), layer.forward_and_log_det(x), atol=1e-4, rtol=1e-4)


@requires_cuda
@each_layer
def test_cuda_training_step_does_not_synchronise(name):
    layer, x = make_case(name, torch.float32)
    layer, x = layer.cuda(), x.cuda()
    assert_no_cuda_synchronisation(lambda: run_training_step(layer, x))


@requires_cuda
def test_cuda_adapting_to_estimated_whites_does_not_synchronise():
    pathway, x = tv.Pathway().cuda(), torch.rand(2, 3, 64, 64, device="cuda")
    assert_no_cuda_synchronisation(lambda: run_adapted_step(pathway, x))


@requires_cuda
@pytest.mark.parametrize(
    "build",
    [
        tv.Pathway,
        lambda: tv.Pathway(16, learnable=True),
        lambda: tv.Pathway(learnable=True),
        lambda: layers.DivisiveNormalization(3, torch.rand(3, 3, 5, 5)),
        layers.CIECAM02,
        lambda: layers.SPCA().fit(torch.rand(2000, 3)),
    ],
)
def test_cuda_results_do_not_depend_on_tf32(build, monkeypatch):
    layer, x, results = build().cuda(), torch.rand(4, 3, 64, 64, device="cuda"), []
    for precision in ("ieee", "tf32"):
        monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
        monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", precision)
        results.append(compute_output_and_gradient(layer, x))
    for expected, actual in zip(*results):  # TensorFloat-32 would give about 3e-4.
        assert (actual - expected).abs().median() <= 1e-5 * expected.abs().median()


@requires_cuda
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("block", "source"), [(8, "srgb"), (4, "lms")])
def test_cuda_pathway_matches_float64(block, source, memory_format):
    pathway = tv.Pathway(block, source=source).adapted_to(0.5 + torch.rand(2, 3)).cuda()
    x = (1.6 * torch.rand(2, 3, 75, 88) - 0.3).cuda().contiguous(memory_format=memory_format)
    actual = compute_output_and_gradient(pathway, x)
    assert actual[0].is_contiguous(memory_format=memory_format)
    for value, expected in zip(actual, compute_output_and_gradient(pathway[:], x.double())):
        assert (value - expected).abs().mean() < 1e-4 * expected.abs().mean()


@requires_cuda
def test_cuda_inverse_and_log_det_of_large_images_match_the_cpu():
    pathway, x = tv.Pathway(), torch.rand(2, 3, 64, 64, dtype=torch.float64)
    expected = pathway.log_det(x)
    pathway, x = pathway.cuda(), x.cuda()
    assert_close(pathway.log_det(x).cpu(), expected)
    assert_close(pathway.inverse(pathway(x)), x)
    assert_no_cuda_synchronisation(lambda: (pathway.log_det(x), pathway.inverse(pathway(x))))
