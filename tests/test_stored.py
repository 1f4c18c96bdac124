"""States saved by a release load into every later one. Never regenerate these fixtures."""

from pathlib import Path

import pytest
import torch
from cases import CASES
from torch.testing import assert_close

import torchvis as tv

STORED = torch.load(Path(__file__).parent / "fixtures" / "layers-0.1.pt", weights_only=True)


@pytest.mark.parametrize("name", STORED)
def test_stored_state_reproduces_stored_output(name):
    state, x, y, log_det = STORED[name]
    layer = tv.Gaussianizer() if name.startswith("Gaussianizer") else CASES[name][0]()
    layer.load_state_dict(state)
    assert_close(layer.forward_and_log_det(x), (y, log_det), atol=1e-6, rtol=1e-6)
