"""Invertible layers that know their log-determinant."""

from .base import Layer
from .chain import Chain, Flatten
from .colour.adaptation import VonKries, estimate_white
from .colour.alignment import WebsterClifford
from .colour.ciecam02 import CIECAM02
from .colour.cielab import CIELAB
from .colour.llab import LLAB
from .colour.pleistochrome import Pleistochrome
from .colour.saturation import Saturation
from .colour.spaces import ATD, LMS
from .colour.spca import SPCA
from .colour.spectral import SpectralIntegration
from .front_end.module import PerceptualFrontEnd
from .jacobian import autograd_log_det
from .pathway import Pathway
from .spatial.dct import DCTCSF
from .spatial.normalization import DivisiveNormalization

__all__ = [
    "ATD",
    "CIECAM02",
    "CIELAB",
    "DCTCSF",
    "LLAB",
    "LMS",
    "SPCA",
    "Chain",
    "DivisiveNormalization",
    "Flatten",
    "Layer",
    "Pathway",
    "PerceptualFrontEnd",
    "Pleistochrome",
    "Saturation",
    "SpectralIntegration",
    "VonKries",
    "WebsterClifford",
    "autograd_log_det",
    "estimate_white",
]
