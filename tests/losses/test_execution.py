"""How the losses execute: precision, host synchronisation, compilation and several ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from dispatch import assert_no_cuda_synchronisation, count_operators
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from torchvis import losses

MUTUAL, CONDITIONAL = losses.MutualInformation(), losses.ConditionalMutualInformation()
CASES = {
    "entropy": lambda x, labels: losses.Entropy()(x[:, :4]),
    "transmitted": lambda x, labels: losses.TransmittedInformation()(x[:, :4]),
    "total": lambda x, labels: losses.TotalCorrelation()(x[:, :4]),
    "wide total": lambda x, labels: losses.TotalCorrelation()(x),
    "mutual": lambda x, labels: MUTUAL(x[:, :2], x[:, 2:4]),
    "wide mutual": lambda x, labels: MUTUAL(*x.chunk(2, 1)),
    "labels": lambda x, labels: MUTUAL(x[:, :4], labels),
    "one-hot": lambda x, labels: MUTUAL(x[:, :4], torch.eye(4, device=x.device)[labels]),
    "conditional": lambda x, labels: CONDITIONAL(x[:, :4], labels, labels // 2),
}


def draw_batch(device="cpu"):
    labels = torch.randint(4, (64,))
    x = torch.randn(64, 128) + 3 * F.one_hot(labels, 128) + torch.randn(64, 1)
    return x.to(device).requires_grad_(), labels.to(device)


class DtypeRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.dtypes.update(x.dtype for x in args if isinstance(x, torch.Tensor) and x.ndim)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", CASES)
def test_step_has_no_synchronisation_and_no_float64(name):
    batch = draw_batch()
    assert count_operators(lambda: CASES[name](*batch).backward(), 1).synchronisations == []
    with DtypeRecorder() as recorder:
        CASES[name](*batch).backward()
    assert torch.float32 in recorder.dtypes and torch.float64 not in recorder.dtypes


@pytest.mark.parametrize("name", ["entropy", "one-hot"])
def test_compiled_loss_equals_eager(name):
    x, labels = draw_batch()
    compiled = torch.compile(CASES[name], fullgraph=True, backend="eager")
    values = [loss(x, labels) for loss in (compiled, CASES[name])]
    assert_close(*values)
    assert_close(*(torch.autograd.grad(value, x)[0] for value in values))


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"transmitted"}))
def test_float32_agrees_with_float64(name):
    x, labels = draw_batch()
    assert_close(CASES[name](x, labels), CASES[name](x.double(), labels).float(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", CASES)
def test_step_reads_no_value_on_accelerator(name):
    x, labels = draw_batch("meta")  # Reading a value of a meta tensor raises.
    CASES[name](x, labels).backward()
    assert x.grad.shape == x.shape


def test_losses_add_no_state_dict_keys():
    assert not nn.ModuleList(getattr(losses, name)() for name in losses.__all__).state_dict()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", CASES)
def test_cuda_step_matches_cpu_without_synchronisation(name):
    x, labels = draw_batch("cuda")
    assert_no_cuda_synchronisation(lambda: CASES[name](x, labels).backward())
    tolerance = 0.5 if name == "transmitted" else 0.02  # Its noise differs between devices.
    expected = CASES[name](x.cpu(), labels.cpu())
    assert_close(CASES[name](x, labels).cpu(), expected, atol=tolerance, rtol=0)


def compute_gradient(model, x, labels, gather):
    code = model(x)
    loss = losses.MutualInformation(gather)(code, labels) + losses.TotalCorrelation(gather)(code)
    loss.backward()
    return loss.detach(), next(model.parameters()).grad.clone()


def compare_with_single_process(rank, store_path):
    torch.manual_seed(0)
    (x, labels), model = draw_batch(), nn.Linear(128, 3)
    expected = compute_gradient(model, x, labels, gather=False)
    model.zero_grad()
    dist.init_process_group("gloo", store=dist.FileStore(store_path, 2), rank=rank, world_size=2)
    replica = nn.parallel.DistributedDataParallel(model)
    result = compute_gradient(replica, x.chunk(2)[rank], labels.chunk(2)[rank], gather=True)
    dist.destroy_process_group()
    assert_close(result, expected, atol=1e-4, rtol=1e-3)


def test_gather_on_two_ranks_equals_whole_batch(tmp_path):
    paths = os.pathsep.join(str(Path(__file__).parents[level]) for level in (1, 2))
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, __file__, rank, tmp_path / "store"], env=environment)
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    compare_with_single_process(int(sys.argv[1]), sys.argv[2])
