"""Cone responses to spectral images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..._utils.checks import as_float
from ..._utils.devices import disable_autocast
from ..channels import apply_channel_matrix
from ..state import Positive


class SpectralIntegration(nn.Module):
    r"""Integrates spectra against the Stockman-Sharpe 2 degree fundamentals, at unit peak.

    .. math:: y_c = \sum_\lambda x(\lambda) \, \bar{c}(\lambda) \, \Delta\lambda

    Many spectra give the same responses, so there is no inverse.

    Shape: ``(B, bands, ...)`` in, ``(B, 3, ...)`` out.

    Arguments:
        wavelengths: The centre of each band, increasing, in nanometres.
        learnable: Whether the fundamentals are trained.

    >>> SpectralIntegration(range(390, 831))(torch.ones(1, 441)).round()
    tensor([[116.,  95.,  58.]])
    """

    def __init__(
        self, wavelengths: Sequence[float] = range(400, 701, 10), learnable: bool = False
    ) -> None:
        super().__init__()
        bands = np.asarray(wavelengths, dtype=float)
        table, *cones = np.loadtxt(Path(__file__).with_name("cones.csv"), delimiter=",").T
        if len(bands) < 2 or (np.diff(bands) <= 0).any() or bands[-1] < table[0]:
            raise ValueError(
                f"got wavelengths {bands}, expected two or more, increasing, in nanometres"
            )
        curves = np.stack([np.interp(bands, table, cone, left=0, right=0) for cone in cones])
        weights = torch.from_numpy(curves * np.gradient(bands))
        self.weights = Positive("fundamentals", weights, learnable, zeros=True)

    def forward(self, spectra: Tensor) -> Tensor:
        """Returns the cone responses to ``spectra``, given as radiance per nanometre."""
        x = as_float(spectra)
        weights = self.weights(x)
        bands = weights.shape[1]
        if x.ndim in (1, 3) and x.shape[0] == bands and x.shape[1:2] != (bands,):
            return self(spectra[None])[0]
        if x.shape[1:2] != (bands,):
            raise ValueError(f"got shape {tuple(x.shape)}, expected {bands} bands second")
        with disable_autocast(x):
            return apply_channel_matrix(weights, x)
