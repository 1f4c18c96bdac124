"""Gaussianization flows, fitted to samples."""

from .fitting.ica import fast_ica
from .flow import RBIG, Gaussianizer

__all__ = ["RBIG", "Gaussianizer", "fast_ica"]
