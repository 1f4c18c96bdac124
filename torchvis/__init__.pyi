from . import (
    compression,
    data,
    flows,
    info,
    layers,
    losses,
    natural,
    patterns,
    quality,
    training,
    transforms,
)
from .compression import Codec
from .data import read_image, write_image
from .flows import RBIG, Gaussianizer
from .layers import Pathway, PerceptualFrontEnd
from .patterns import PatternFilter
from .quality import InformationFidelity, PerceptualDistance

__version__: str
__all__ = [
    "RBIG",
    "Codec",
    "Gaussianizer",
    "InformationFidelity",
    "Pathway",
    "PatternFilter",
    "PerceptualDistance",
    "PerceptualFrontEnd",
    "compression",
    "data",
    "flows",
    "info",
    "layers",
    "losses",
    "natural",
    "patterns",
    "quality",
    "read_image",
    "training",
    "transforms",
    "write_image",
]
