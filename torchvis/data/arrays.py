"""The layouts of calibrated databases: NumPy and MATLAB arrays, CAVE and van Hateren."""

import re
import warnings
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.dependencies import import_dependency
from .images import read_pixels

Array = NDArray[Any]

ARRAY_SUFFIXES = {".mat", ".npy"}
VAN_HATEREN_SUFFIXES = {".imc", ".iml"}
VAN_HATEREN_SHAPE = (1024, 1536)
CAVE_BAND = re.compile(r"(.*_ms_)\d\d(\.png)", re.IGNORECASE)
CAVE_BAND_COUNT = 31
HDF5_SIGNATURE = b"\x89HDF"
# A compressed HDF5 dataset can be far larger than its file.
MAX_VALUES = 2**32


def read_arrays(path: Path) -> dict[str, Array]:
    """Returns the scenes of a ``.npy`` or ``.mat`` file by name, found by their shape.

    A scene is a 3-d array, also inside structures and cells. A 4-d array is a stack of scenes,
    along its first dimension in NumPy and its last in MATLAB. 8-bit arrays are taken as previews.
    """
    status = path.stat()
    return _read_arrays(path.resolve(), status.st_size, status.st_mtime_ns)


# MATLAB files are read whole and hold many scenes, so the most recent file is cached.
@lru_cache(1)
def _read_arrays(path: Path, *cache_key: int) -> dict[str, Array]:
    from scipy.io.matlab import MatReadError

    is_npy, scenes = path.suffix.lower() == ".npy", {}
    try:
        arrays = (
            [("", np.lib.format.open_memmap(path, "r"))] if is_npy else list(_read_matlab(path))
        )
    except (ValueError, TypeError, IndexError, OSError, MatReadError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete file of numeric arrays: {error}") from None
    for name, array in arrays:
        if _is_scene(array) and array.ndim == 3:
            scenes[name] = array
        elif _is_scene(array):
            stack = array if is_npy else np.moveaxis(array, -1, 0)
            scenes |= {f"{name}[{index}]": scene for index, scene in enumerate(stack)}
        elif is_npy and array.ndim > 2:
            warnings.warn(
                f"skipped {path}: got {array.dtype} of shape {array.shape}, expected 3 or 4 "
                "dimensions of floats, or of integers wider than 8 bits",
                stacklevel=2,
            )
    return scenes


def _is_scene(array: Any) -> bool:
    is_numeric = array.dtype.kind in "fiu" and array.dtype.itemsize > 1
    return is_numeric and array.ndim in (3, 4) and array.size > 0


def _read_matlab(path: Path) -> Iterator[tuple[str, Array]]:
    from scipy.io.matlab import loadmat, matfile_version

    with path.open("rb") as file:
        # Octave writes HDF5 without MATLAB's header.
        is_hdf5 = file.read(4) == HDF5_SIGNATURE or matfile_version(file)[0] == 2
    if not is_hdf5:
        yield from _find_nested_arrays("", loadmat(path, simplify_cells=True))
        return
    h5py = import_dependency("h5py", f"reading the MATLAB 7.3 file {path}")
    with h5py.File(path) as file:  # version 7.3, which stores every array transposed
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if isinstance(item := file[name], h5py.Dataset) and _is_scene(item):
                if item.size > MAX_VALUES:
                    raise ValueError(f"{name} has {item.size:,} values, expected <= {MAX_VALUES:,}")
                yield f"/{name}", item[()].T


def _find_nested_arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _find_nested_arrays(f"{name}/{key}", item)
    elif isinstance(value, list | np.ndarray):
        for index, item in enumerate(value):
            yield from _find_nested_arrays(f"{name}[{index}]", item)
    elif hasattr(value, "_fieldnames"):  # a structure in a 2-d array, which SciPy does not convert
        yield from _find_nested_arrays(name, vars(value))


def dequantize_array(array: Array) -> Array:
    """Returns ``float32``. Integers have ties, so they get uniform noise of one level."""
    values = np.array(array, dtype=np.float32)
    if array.dtype.kind != "f":
        values += np.random.default_rng(0).random(values.shape, np.float32) - 0.5
    return values


def read_cave(band: Path) -> Array:
    """Reads the ``(31, H, W)`` reflectances, 400 to 700 nm, that one band's file belongs to."""
    numbers = range(1, CAVE_BAND_COUNT + 1)
    paths = [band.with_name(CAVE_BAND.sub(rf"\g<1>{i:02}\2", band.name)) for i in numbers]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise ValueError(
            f"{band.parent} lacks {len(missing)} of {len(paths)} bands, first {missing[0]}"
        )
    bands = np.stack([read_pixels(path)[0].numpy() for path in paths])
    return dequantize_array(bands) / np.iinfo(bands.dtype).max


def read_van_hateren(path: Path) -> Array:
    """Reads an ``.iml`` or ``.imc`` file: linear ``uint16`` of shape ``(1024, 1536)``."""
    if (size := path.stat().st_size) != (expected := 2 * np.prod(VAN_HATEREN_SHAPE)):
        raise ValueError(f"{path} holds {size:,} bytes, expected van Hateren's {expected:,}")
    return np.fromfile(path, ">u2").reshape(VAN_HATEREN_SHAPE).astype(np.uint16)
