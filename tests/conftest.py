from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from torchvis.cli import main

# Property tests are deterministic, and independent of the machine's load.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seed_global_generator():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The directory of real data, which is not part of the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs ../shared/data")
    return directory


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, output and errors."""

    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as error:
            return error.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run
