"""The image codec and its file format."""

from .codec import Codec
from .model import Coded
from .transform import LappedTransform, Masking, Transform

__all__ = ["Codec", "Coded", "LappedTransform", "Masking", "Transform"]
