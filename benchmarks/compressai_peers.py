"""CompressAI's layer and model that the benchmarks compare with."""

import sys
import warnings
from unittest.mock import MagicMock

# CompressAI imports torch_geometric for point clouds only, and that does not import on torch 2.16.
for suffix in "", ".data", ".data.datapipes", ".transforms":
    sys.modules[f"torch_geometric{suffix}"] = MagicMock()
with warnings.catch_warnings(action="ignore"):
    from compressai.layers import GDN
    from compressai.zoo import bmshj2018_factorized

__all__ = ["GDN", "bmshj2018_factorized"]
