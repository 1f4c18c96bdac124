from .choices import Choices, read_choices
from .databases import Database, read_database
from .illuminants import recover_reflectances, spectral_power
from .images import DecodedImage, decode_image, find_images, photographs, read_image, write_image
from .patches import draw_patches
from .scenes import Calibration, Scene, Source, find_scenes
from .sounds import find_sounds, read_sound
from .tables import read_dataframe, read_samples

__all__ = [
    "Calibration",
    "Choices",
    "Database",
    "DecodedImage",
    "Scene",
    "Source",
    "decode_image",
    "draw_patches",
    "find_images",
    "find_scenes",
    "find_sounds",
    "photographs",
    "read_choices",
    "read_database",
    "read_dataframe",
    "read_image",
    "read_samples",
    "read_sound",
    "recover_reflectances",
    "spectral_power",
    "write_image",
]
