"""Counts operator calls and host synchronisations, on any device."""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

WARMUP_CALL_COUNT = 5
# On an accelerator, these operators read a value or a data-dependent size on the host.
SYNCHRONISING_OPERATORS = {
    "_linalg_check_errors",
    "_linalg_eigh",
    "_linalg_svd",
    "_local_scalar_dense",
    "_unique2",
    "allclose",
    "bincount",
    "equal",
    "is_nonzero",
    "item",
    "masked_select",
    "nonzero",
    "unique_consecutive",
    "unique_dim",
}
# These copy between host and device, which a dispatch mode cannot observe on the CPU.
TRANSFER_FUNCTIONS = {"cpu", "new_tensor", "numpy", "tensor", "tolist"}


class OperatorCounter(TorchDispatchMode):
    """Records operators other than views by name, and those that would synchronise a GPU."""

    def __init__(self):
        super().__init__()
        self.operators = Counter()
        self.synchronisations = []

    @property
    def call_count(self):
        return self.operators.total()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if not operator.is_view and name != "_unsafe_view":
            self.operators[name] += 1
        if name in SYNCHRONISING_OPERATORS or has_boolean_index(name, args):
            self.synchronisations.append(name)
        return operator(*args, **(kwargs or {}))


class TransferRecorder(TorchFunctionMode):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (name := getattr(function, "__name__", "")) in TRANSFER_FUNCTIONS:
            self.names.append(name)
        return function(*args, **(kwargs or {}))


def has_boolean_index(name, args):
    return name in ("index", "index_put", "index_put_") and any(
        index is not None and index.dtype == torch.bool for index in args[1]
    )


def count_operators(step, warmup_call_count=WARMUP_CALL_COUNT):
    """Calls `step` to warm up, and returns the `OperatorCounter` of one more call."""
    for _ in range(warmup_call_count):
        step()
    with OperatorCounter() as counter, TransferRecorder(counter.synchronisations):
        step()
    return counter


def assert_no_cuda_synchronisation(step):
    """Calls `step` to warm up, then once more with CUDA's synchronisation check enabled."""
    for _ in range(WARMUP_CALL_COUNT):
        step()
    torch._C._cuda_set_sync_debug_mode(2)  # The public wrapper emits a warning.
    try:
        step()
    finally:
        torch._C._cuda_set_sync_debug_mode(0)
