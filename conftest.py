"""Fixtures for the tests and the doctests."""

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def reset_print_options():
    """Importing colour-science switches NumPy to legacy printing, which breaks later doctests."""
    np.set_printoptions(legacy=False)
