"""The codec on image files and directories."""

import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, override

import torch
from tqdm import tqdm

from .._utils.files import write_atomically
from ..data.files import find_files
from ..data.images import decode_image, find_images, write_image
from .codec import Codec, check_targets, measure_distance, split_alpha
from .container import parse_file
from .model import DEFAULT_QUALITY
from .rate_control import BPP_TOLERANCE, DISTANCE_TOLERANCE

SUFFIX = ".tvc"


class Result(NamedTuple):
    """One converted file."""

    source: Path
    out: Path
    height: int
    width: int
    coded_size: int
    """The bytes of the ``.tvc`` file."""
    note: str = ""
    """What the conversion did not keep."""
    is_skipped: bool = False

    @property
    def bpp(self) -> float:
        """The bits per pixel of the ``.tvc`` file."""
        return 8 * self.coded_size / (self.height * self.width)


class Conversion(ABC):
    """Converts files in one direction, and never replaces other data unless told to.

    Arguments:
        codec: The codec to apply.
    """

    output_suffix: str

    def __init__(self, codec: Codec) -> None:
        self.codec = codec

    @abstractmethod
    def convert_file(self, source: Path, out: Path, overwrite: bool) -> Result:
        """Converts the file ``source`` to the file ``out``."""

    @abstractmethod
    def find_sources(self, directory: Path) -> list[Path]:
        """Lists the files to convert."""

    @abstractmethod
    def get_output_stem(self, source: Path) -> str:
        """Returns the output's name without its suffix."""

    @abstractmethod
    def verify_output(self, source: Path, out: Path) -> Result | None:
        """Returns the result of an existing output, if a fast check shows that it is finished."""

    def convert_directory(
        self, directory: Path, output_directory: Path, overwrite: bool
    ) -> tuple[list[Result], dict[Path, str]]:
        """Converts a tree of files, and returns the results and each failed file's error."""
        if output_directory.is_file():
            raise ValueError(f"{output_directory} is a file, expected an output directory")
        results, failures = [], {}
        outputs = self._assign_outputs(directory, output_directory)
        for source, out in tqdm(outputs.items(), unit="file"):
            try:
                if out.exists() and not overwrite:
                    results.append(self._resume_file(source, out))
                else:
                    results.append(self.convert_file(source, out, overwrite))
            except (ValueError, OSError) as error:
                failures[source] = " ".join(str(error).split())
        return results, failures

    def _assign_outputs(self, directory: Path, output_directory: Path) -> dict[Path, Path]:
        """Gives each source its own output, also on a file system that ignores case."""
        outputs, used_names = {}, set()
        for source in self.find_sources(directory):
            base = (
                output_directory
                / source.parent.relative_to(directory)
                / self.get_output_stem(source)
            )
            numbers = chain([""], (f".{number}" for number in count(2)))
            names = (f"{base}{number}{self.output_suffix}" for number in numbers)
            name = next(name for name in names if name.casefold() not in used_names)
            used_names.add(name.casefold())
            outputs[source] = Path(name)
        return outputs

    def _resume_file(self, source: Path, out: Path) -> Result:
        # The change time also reveals a source that was replaced by a copy of an older file.
        status = source.stat()
        if out.stat().st_mtime_ns >= max(status.st_mtime_ns, status.st_ctime_ns):
            with suppress(ValueError):
                if result := self.verify_output(source, out):
                    return result._replace(is_skipped=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            result = self.convert_file(source, Path(temporary_directory, out.name), overwrite=False)
            expected, existing = result.out.read_bytes(), out.read_bytes()
        if not expected.startswith(existing):
            raise FileExistsError(f"{out} exists with other contents; pass --force to replace it")
        if existing != expected:  # Completing a truncated copy loses nothing.
            with write_atomically(out, overwrite=True) as temporary_path:
                temporary_path.write_bytes(expected)
        return result._replace(out=out, is_skipped=existing == expected)


class Compression(Conversion):
    """Converts image files to ``.tvc`` files.

    Arguments:
        codec: The codec to apply.
        quality: See :meth:`Codec.compress`.
        bpp: See :meth:`Codec.compress`.
        distance: See :meth:`Codec.compress`.
    """

    output_suffix = SUFFIX

    def __init__(
        self, codec: Codec, quality: float | None, bpp: float | None, distance: float | None
    ) -> None:
        super().__init__(codec)
        check_targets(quality=quality, bpp=bpp, distance=distance)
        self.quality, self.bpp, self.distance = quality, bpp, distance
        self.identity = codec.identity()

    @override
    def convert_file(self, source: Path, out: Path, overwrite: bool) -> Result:
        with write_atomically(out, overwrite) as temporary_path:
            pixels, page_count = decode_image(source)
            if page_count > 1:
                raise ValueError(
                    f"{source} has {page_count} pages or frames, but a coded file holds one; "
                    "save them as separate images"
                )
            targets = self.quality, self.bpp, self.distance
            data = self.codec.compress(pixels, *targets, detect_greyscale=False)
            temporary_path.write_bytes(data)
        note = "its depth is reduced: colours of more than 8 bits are decoded to 8 bits"
        height, width = pixels.shape[1:]
        return Result(source, out, height, width, len(data), note * (pixels.dtype != torch.uint8))

    @override
    def find_sources(self, directory: Path) -> list[Path]:
        return find_images(directory)

    @override
    def get_output_stem(self, source: Path) -> str:
        return source.name

    @override
    def verify_output(self, source: Path, out: Path) -> Result | None:
        data = out.read_bytes()
        file = parse_file(data)
        result = Result(source, out, file.height, file.width, len(data))
        if file.identity != self.identity:
            return None
        if self.bpp is not None:
            is_finished = 1 - BPP_TOLERANCE <= result.bpp / self.bpp <= 1
        elif self.distance is not None:
            image = split_alpha(decode_image(source)[0])[0].expand(3, -1, -1)
            distance = measure_distance(self.codec.decompress(data)[:3], image)
            is_finished = 1 - DISTANCE_TOLERANCE <= distance / self.distance <= 1
        else:
            is_finished = file.quality_hundredths == round(100 * (self.quality or DEFAULT_QUALITY))
        return result if is_finished else None


class Decompression(Conversion):
    """Converts ``.tvc`` files to image files, with the channels that were compressed."""

    output_suffix = ".png"

    @override
    def convert_file(self, source: Path, out: Path, overwrite: bool) -> Result:
        data = source.read_bytes()
        try:
            file, image = parse_file(data), self.codec.decompress(data)
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from None
        image = image[2:] if file.is_greyscale else image
        if file.alpha_depth > 8:
            image = (image * (2**16 - 1)).round().to(torch.uint16)
        write_image(image, out, overwrite)
        note = "its floating-point alpha is rounded to 16 bits" * (file.alpha_depth > 16)
        return Result(source, out, file.height, file.width, len(data), note)

    @override
    def find_sources(self, directory: Path) -> list[Path]:
        return find_files(directory, {SUFFIX})

    @override
    def get_output_stem(self, source: Path) -> str:
        return source.stem.removesuffix(self.output_suffix)

    @override
    def verify_output(self, source: Path, out: Path) -> Result | None:
        data = source.read_bytes()
        file = parse_file(data)
        if decode_image(out)[0].shape[1:] != (file.height, file.width):
            return None
        return Result(source, out, file.height, file.width, len(data))
