"""Scenes: images and calibrated arrays, with their cone responses and white points."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from .._utils.files import PathLike
from ..layers import estimate_white
from ..layers.colour.spaces import D65, XYZ_TO_LMS, Space
from . import arrays
from .files import find_files, list_paths
from .illuminants import (
    MIN_COVERAGE,
    TO_LUMINANCE,
    Illuminant,
    compute_cone_weights,
    compute_reflectance_matrix,
    compute_relighting_matrix,
    compute_white_point,
)
from .images import PHOTOGRAPHS, SUFFIXES, UNSUPPORTED_SUFFIXES, read_pixels

Content = Literal["xyz", "lms", "reflectance", "radiance"]

TO_CONES = {"xyz": XYZ_TO_LMS, "lms": torch.eye(3)}
IPL = {"images_*_d.mat": "D65", "images_*_a.mat": "A"}
# The wavelengths of Foster's scenes of 2002 and 2004, by their number of bands.
FOSTER_BANDS = {31: (410, 710, 10), 32: (400, 710, 10), 33: (400, 720, 10)}
FOSTER_GREY_CARD = "ref_n7*.mat"
CAVE_BANDS = (400, 700, 10)
SCENE_SUFFIXES = SUFFIXES | arrays.ARRAY_SUFFIXES | arrays.VAN_HATEREN_SUFFIXES
# Limits that reject wavelengths in other units than nanometres.
MIN_WAVELENGTH, MAX_WAVELENGTH, MIN_WAVELENGTH_STEP = 200, 3000, 0.1
# The luminance of an unknown white is that of the brightest pixels, excluding highlights.
WHITE_QUANTILE = 0.999


@dataclass(frozen=True)
class Scene:
    """An image with its white point.

    Arguments:
        name: Identifies the scene in error messages.
        pixels: ``(3, H, W)``. The range of an integer dtype represents [0, 1].
        space: The colour space of ``pixels``.
        white: The LMS responses to the scene's white, ``(3,)``.
        light: A ``(3, 3)`` matrix that is applied to the LMS responses of each patch.

    >>> Scene("grey", torch.full((3, 4, 4), 0.5)).space
    'srgb'
    """

    name: str
    pixels: Tensor
    space: Space = "srgb"
    white: Tensor = D65
    light: Tensor | None = None


@dataclass(frozen=True)
class Source:
    """Reads one scene when it is called.

    Arguments:
        read: The function that reads it.
        illuminant: The name of its illuminant, if that is known.
        simulated: Whether it is a photograph relit through recovered reflectances.

    >>> find_scenes()[0]().pixels.shape
    torch.Size([3, 512, 512])
    """

    read: Callable[[], Scene]
    illuminant: str | None = None
    simulated: bool = False

    def __call__(self) -> Scene:
        """Reads the scene."""
        return self.read()


@dataclass(frozen=True)
class Calibration:
    """The metadata that calibrated arrays do not store.

    Arguments:
        space: ``"xyz"``, ``"lms"``, ``"reflectance"`` or ``"radiance"``; by default the one that
            occurs in the name of the variable or the file.
        wavelengths: The first, the last and the step of spectral bands, in nanometres.
        taken_under: The illuminant of the files that match each pattern, as ``{"*_A.npy": "A"}``.
            Without one, the colour of the white is estimated from each scene.
        white_luminance: The luminance of white in the arrays' own units. By default each scene is
            exposed so that its brightest pixels are white.

    >>> Calibration("reflectance", wavelengths=(400, 700, 10)).space
    'reflectance'
    """

    space: Content | None = None
    wavelengths: Sequence[float] | None = None
    taken_under: Mapping[str, Illuminant] = field(default_factory=dict)
    white_luminance: float | None = None

    def __post_init__(self) -> None:
        if self.space not in (None, *get_args(Content)):
            raise ValueError(f"got space {self.space!r}, expected one of {get_args(Content)}")
        if self.white_luminance is not None and not 0 < self.white_luminance < np.inf:
            raise ValueError(f"got white_luminance {self.white_luminance}, expected above 0")


def find_scenes(
    paths: PathLike | Iterable[PathLike] | None = None,
    illuminants: Sequence[Illuminant] = ("D65",),
    calibration: Calibration | None = None,
) -> list[Source]:
    """Returns a reader for each scene, so that a collection need not fit in memory.

    Arguments:
        paths: Files or directories of images, ``.npy`` and ``.mat`` arrays, CAVE bands or van
            Hateren images; by default the embedded photographs.
        illuminants: Each image and each reflectance gives one scene under each of these.
            Measured light (XYZ, LMS, radiance, van Hateren) is not relit.
        calibration: The metadata of arrays.

    >>> [scene.illuminant for scene in find_scenes(illuminants=["D65", "A"])][:3]
    ['D65', 'A', 'D65']
    """
    if isinstance(illuminants, str) or not len(illuminants):
        raise ValueError(f"got illuminants {illuminants!r}, expected a list such as ['D65', 'A']")
    named_illuminants = {
        _get_illuminant_name(illuminant, index): illuminant
        for index, illuminant in enumerate(illuminants)
    }
    finder, sources = _SourceFinder(named_illuminants, calibration or Calibration()), []
    for path in list_paths(paths or PHOTOGRAPHS):
        files = find_files(path, SCENE_SUFFIXES, UNSUPPORTED_SUFFIXES)
        if not (path_sources := finder.find_sources(files)):
            raise ValueError(f"{path} holds no scene; expected arrays of shape (H, W, channels)")
        sources += path_sources
    return sources


def _get_illuminant_name(illuminant: Illuminant, index: int = 0) -> str:
    return str(illuminant) if isinstance(illuminant, str | Path) else f"illuminant {index + 1}"


class _SourceFinder:
    def __init__(self, illuminants: dict[str, Illuminant], calibration: Calibration) -> None:
        self.illuminants, self.calibration = illuminants, calibration
        self.relighting_matrices = {
            name: None if name.upper() == "D65" else compute_relighting_matrix(illuminant)
            for name, illuminant in illuminants.items()
        }

    def find_sources(self, files: list[Path]) -> list[Source]:
        # A CAVE scene consists of 31 files, and is listed under the first.
        scenes: dict[Path, Path] = {}
        for path in files:
            scenes.setdefault(path.with_name(arrays.CAVE_BAND.sub(r"\1", path.name)), path)
        sources = {path: list(self._find_file_sources(path)) for path in scenes.values()}
        spectral_directories = {
            path.parent
            for path in sources
            if sources[path] and (path.suffix.lower() == ".mat" or _is_cave(path))
        }
        # CAVE and Foster keep a BMP preview beside each scene.
        previews = {
            p for p in sources if p.suffix.lower() == ".bmp" and p.parent in spectral_directories
        }
        return [source for path in sources if path not in previews for source in sources[path]]

    def _find_file_sources(self, path: Path) -> Iterator[Source]:
        if path.suffix.lower() in arrays.VAN_HATEREN_SUFFIXES:
            yield Source(partial(_read_van_hateren_scene, path, self.calibration.white_luminance))
        elif _is_cave(path):
            yield from self._create_reflectance_sources(
                str(path), partial(arrays.read_cave, path), _compute_wavelengths(CAVE_BANDS)
            )
        elif path.suffix.lower() in SUFFIXES:
            for name, matrix in self.relighting_matrices.items():
                yield Source(partial(_read_image_scene, path, matrix), name, matrix is not None)
        elif not fnmatch(path.name.lower(), FOSTER_GREY_CARD):
            for key, array in arrays.read_arrays(path).items():
                yield from self._find_array_sources(path, key, array.shape)

    def _find_array_sources(self, path: Path, key: str, shape: tuple[int, ...]) -> Iterator[Source]:
        name, calibration = f"{path}{key}", self.calibration
        space, bands = _infer_content(path, key, calibration.space), None
        if space in ("reflectance", "radiance"):
            foster = FOSTER_BANDS.get(shape[-1]) if key == "/reflectances" else None
            if not (span := calibration.wavelengths or foster):
                raise ValueError(
                    f"{name}: spectral data requires wavelengths (first, last, step) in nm, got "
                    "None; pass them as in --wavelengths [400,700,10]"
                )
            bands = _compute_wavelengths(span)
        if (channels := 3 if bands is None else len(bands)) not in (shape[0], shape[-1]):
            raise ValueError(f"{name} has shape {shape}, expected (H, W, {channels}) for {space}")
        read = partial(_read_channels, path, key, -1 if shape[-1] == channels else 0)
        if bands is not None and space == "reflectance":
            yield from self._create_reflectance_sources(name, read, bands)
            return
        matrix = TO_CONES[space] if bands is None else compute_cone_weights(bands)
        patterns = [*calibration.taken_under.items(), *IPL.items()]
        matches = [
            illuminant for glob, illuminant in patterns if path.match(glob, case_sensitive=False)
        ]
        white = compute_white_point(matches[0]) if matches else None
        scene = partial(
            _read_measured_scene, name, read, matrix, white, calibration.white_luminance
        )
        yield Source(scene, _get_illuminant_name(matches[0]) if matches else None)

    def _create_reflectance_sources(
        self, name: str, read: Callable[[], arrays.Array], bands: arrays.Array
    ) -> Iterator[Source]:
        for label, illuminant in self.illuminants.items():
            matrix = compute_reflectance_matrix(illuminant, bands)
            yield Source(
                partial(_read_measured_scene, name, read, matrix, matrix.sum(1), 1.0), label
            )


def _is_cave(path: Path) -> bool:
    return bool(arrays.CAVE_BAND.fullmatch(path.name))


def _infer_content(path: Path, key: str, given: Content | None) -> Content:
    """Returns ``given``, or infers the content from the name of the variable or the file."""
    if given:
        return given
    for name in (key, path.name):
        words = [
            word for word in get_args(Content) if re.search(rf"(?<![a-z]){word}", name.lower())
        ]
        if len(words) == 1:
            return words[0]
    if any(fnmatch(path.name.lower(), pattern) for pattern in IPL):
        return "xyz"
    raise ValueError(
        f"{path}{key} has an unknown colour space; put one of {', '.join(get_args(Content))} in "
        "its name, or pass --space"
    )


def _compute_wavelengths(span: Sequence[float]) -> arrays.Array:
    low, high = MIN_COVERAGE
    if len(span) != 3 or not (
        MIN_WAVELENGTH <= span[0] <= low
        and high <= span[1] <= MAX_WAVELENGTH
        and span[2] >= MIN_WAVELENGTH_STEP
    ):
        raise ValueError(
            f"got wavelengths {list(span)}, expected the first, the last and the step in "
            f"nanometres, covering at least {low} to {high}"
        )
    return np.arange(span[0], span[1] + span[2] / 2, span[2])


def _read_channels(path: Path, key: str, axis: int) -> arrays.Array:
    array = arrays.read_arrays(path)[key]
    return np.moveaxis(arrays.dequantize_array(array), axis, 0)


def _read_image_scene(path: Path, matrix: Tensor | None) -> Scene:
    scene = Scene(str(path), read_pixels(path))
    return scene if matrix is None else replace(scene, white=matrix @ D65, light=matrix)


def _read_van_hateren_scene(path: Path, white_luminance: float | None) -> Scene:
    levels = arrays.read_van_hateren(path)
    gain = np.iinfo(levels.dtype).max / (
        white_luminance or _estimate_white_luminance(str(path), levels)
    )
    return Scene(
        str(path), torch.from_numpy(levels).expand(3, -1, -1), "lms", D65, gain * D65.diag()
    )


def _read_measured_scene(
    name: str,
    read: Callable[[], arrays.Array],
    matrix: Tensor,
    white: Tensor | None,
    white_luminance: float | None,
) -> Scene:
    cones = torch.tensordot(matrix.float(), torch.from_numpy(read()), 1)
    if invalid_count := int((~cones.isfinite()).any(0).sum()):
        raise ValueError(f"{name} has NaN or inf in {invalid_count} pixels; crop or fill them")
    cones /= white_luminance or _estimate_white_luminance(
        name, torch.tensordot(TO_LUMINANCE.float(), cones, 1).numpy()
    )
    return Scene(name, cones, "lms", estimate_white(cones) if white is None else white)


def _estimate_white_luminance(name: str, luminance: arrays.Array) -> float:
    if (white_luminance := float(np.quantile(luminance, WHITE_QUANTILE))) <= 0:
        raise ValueError(f"{name} is black, so it has no white point; remove it")
    return white_luminance
