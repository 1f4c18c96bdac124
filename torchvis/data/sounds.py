"""Reading sounds."""

import io
import struct
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import Tensor

from .._utils.files import PathLike
from .files import find_files

RATES = range(1_000, 1_000_001)
UNSUPPORTED_SUFFIXES = {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wma"}


def find_sounds(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Lists WAV files in a fixed order, and warns about sounds in other formats.

    Arguments:
        paths: Files, and directories to search recursively.

    >>> directory = getfixture("tmp_path")
    >>> (directory / "a.wav").touch()
    >>> [path.name for path in find_sounds(directory)]
    ['a.wav']
    """
    return find_files(paths, {".wav", ".wave"}, UNSUPPORTED_SUFFIXES)


def read_sound(path: PathLike, rate: int = 22050) -> Tensor:
    """Reads an integer or float WAV file as the mean of its channels, resampled to ``rate``.

    Arguments:
        path: The file.
        rate: The sample rate of the result, in Hz. Both rates must be from 1 kHz to 1 MHz.

    Returns:
        ``(T,)``, ``float32``, with full scale at 1.

    >>> path = getfixture("tmp_path") / "a.wav"
    >>> wavfile.write(path, 8000, np.full(8000, 2**14, np.int16))
    >>> read_sound(path, rate=4000).shape
    torch.Size([4000])
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            # A file that was written to a pipe is complete, but its header specifies 2 GB or more.
            warnings.filterwarnings("error", r"Reached EOF.* expected \d{1,9} bytes")
            # From a buffer, SciPy allocates only what the file holds, whatever its header says.
            file_rate, samples = wavfile.read(io.BytesIO(Path(path).read_bytes()))
    except (ValueError, ZeroDivisionError, UnboundLocalError, struct.error, Warning) as error:
        raise ValueError(f"{path} is not a complete integer or float WAV file: {error}") from None
    if int(file_rate) not in RATES or rate not in RATES:
        raise ValueError(
            f"cannot resample {path} from {file_rate} to {rate} Hz, expected 1 kHz to 1 MHz"
        )
    if not samples.size or not np.isfinite(samples).all():
        raise ValueError(f"{path} holds no samples, or NaN or inf; expected a finite sound")
    sound = samples.reshape(len(samples), -1).mean(1, dtype=np.float32)
    if samples.dtype.kind != "f":
        # Only 8-bit files are unsigned, and SciPy aligns 24-bit samples to the top of 32.
        sound = sound / 2 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    return torch.from_numpy(resample_poly(sound, rate, file_rate, padtype="edge")).float()
