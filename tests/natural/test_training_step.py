"""A training step through each module needs no host synchronisation, and compiles as one graph."""

from functools import partial

import pytest
import torch
from dispatch import assert_no_cuda_synchronisation, count_operators
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from torchvis import natural

CASES = {
    "pyramid": (partial(natural.SteerablePyramid, 2), (2, 1, 16, 20)),
    "gammatone": (partial(natural.Gammatone, 3), (2, 300)),
    "normalization": (partial(natural.NeighbourNormalization, 2, learnable=True), (2, 2, 8, 8)),
    "cortical": (partial(natural.CorticalModel, 2, learnable=True), (2, 3, 12, 16)),
    "cochlear": (partial(natural.CochlearModel, delay=10, learnable=True), (2, 300)),
}


parametrize_cases = pytest.mark.parametrize(("build", "shape"), CASES.values(), ids=CASES)


def run_training_step(module, x):
    """Returns the gradients of a loss with respect to ``x`` and the parameters."""
    loss = sum(output.square().mean() for output in tree_leaves(module(x)))
    if isinstance(module, natural.SensoryModel):
        loss = loss + module.normalization.loss(module.maps(x))
    inputs = [tensor for tensor in (x, *module.parameters()) if tensor.requires_grad]
    return torch.autograd.grad(loss, inputs) if inputs else ()


@parametrize_cases
@pytest.mark.parametrize("requires_grad", [False, True])
def test_training_step_does_not_synchronise(build, shape, requires_grad):
    module, x = build(), torch.rand(shape, requires_grad=requires_grad)
    assert count_operators(partial(run_training_step, module, x)).synchronisations == []


@parametrize_cases
def test_training_step_stays_on_meta_device(build, shape):
    x = torch.rand(shape, device="meta", requires_grad=True)
    gradients = run_training_step(build().to("meta"), x)
    assert gradients[0].shape == shape and all(gradient.is_meta for gradient in gradients)


@parametrize_cases
def test_module_compiles_as_full_graph(build, shape):
    module, x = build(), torch.rand(shape, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    assert_close(compiled(x), module(x))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@parametrize_cases
def test_training_step_on_cuda_does_not_synchronise(build, shape):
    module, x = build().double(), torch.rand(shape, dtype=torch.float64, requires_grad=True)
    expected = run_training_step(module, x)
    module, x = module.cuda(), x.detach().cuda().requires_grad_()
    assert_no_cuda_synchronisation(partial(run_training_step, module, x))
    assert_close(run_training_step(module, x), expected, check_device=False)
