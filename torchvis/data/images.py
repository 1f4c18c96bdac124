"""Reading and writing images."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._utils.dependencies import import_dependency
from .._utils.files import PathLike, write_atomically
from .decoders import Raster, Samples, decode_raster, fetch_samples
from .files import find_files

ALPHA_SUFFIXES = {".avif", ".png", ".tif", ".tiff", ".webp"}
UINT16_SUFFIXES = {".png", ".tif", ".tiff"}
WRITABLE_SUFFIXES = ALPHA_SUFFIXES | {".bmp", ".gif", ".jpeg", ".jpg", ".ppm"}
SUFFIXES = WRITABLE_SUFFIXES | {".jfif", ".jpe", ".pbm", ".pgm", ".pnm"}
# Image formats without a decoder here, camera raw formats included. Listings report them.
UNSUPPORTED_SUFFIXES = {
    *(".bpg", ".dcm", ".dds", ".exr", ".fits", ".hdr", ".heic", ".heif", ".hif", ".j2k", ".jp2"),
    *(".jxl", ".jxr", ".pam", ".pcx", ".pfm", ".psd", ".qoi", ".tga"),
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"),
}
ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    ".jpeg": {"quality": 95},
    ".jpg": {"quality": 95},
    ".png": {"compress_level": 2},
    ".webp": {"lossless": True, "exact": True},  # exact keeps the colour of transparent pixels
}
# For each EXIF orientation: whether to transpose, then the axes to flip.
ORIENTATIONS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}
PHOTOGRAPHS = Path(__file__).with_name("photographs")


class DecodedImage(NamedTuple):
    """The first page of an image file, upright and in sRGB, with the file's own channels.

    Arguments:
        pixels: ``(C, H, W)``, ``uint8`` or ``uint16``. ``C`` is 1 for greyscale and 3 for RGB,
            plus 1 if there is alpha, which comes last and is not premultiplied.
        page_count: The number of pages or animation frames in the file.
    """

    pixels: Tensor
    page_count: int


def find_images(paths: PathLike | Iterable[PathLike] | None = None) -> list[Path]:
    """Lists image files in a fixed order, and warns about those in unsupported formats.

    Arguments:
        paths: Files, and directories to search recursively; by default the embedded photographs.

    >>> [path.stem for path in find_images()]
    ['astronaut', 'chelsea', 'coffee']
    """
    return find_files(paths or PHOTOGRAPHS, SUFFIXES, UNSUPPORTED_SUFFIXES)


def photographs() -> dict[str, Tensor]:
    """Returns the three embedded photographs by name. They are CC0 or in the public domain.

    >>> photographs()["chelsea"].shape
    torch.Size([3, 300, 451])
    """
    return {path.stem: read_image(path) for path in find_images()}


def read_image(path: PathLike) -> Tensor:
    """Reads an image as a viewer shows it: upright, in sRGB, over white, at its full bit depth.

    Arguments:
        path: A file of at most 500 megapixels. If it has several pages, the first is read with a
            warning.

    Returns:
        ``(3, H, W)``, ``float32`` in [0, 1].

    >>> read_image(find_images()[0]).shape
    torch.Size([3, 512, 512])
    """
    planes = _read_rgb_samples(path).transpose(2, 0, 1)
    image = planes.astype(np.float32, order="C")
    image /= np.iinfo(planes.dtype).max
    return torch.from_numpy(image)


def read_pixels(path: PathLike) -> Tensor:
    """As :func:`read_image`, but keeps the file's integers: ``uint8`` or ``uint16``."""
    return _convert_to_tensor(_read_rgb_samples(path))


def decode_image(path: PathLike) -> DecodedImage:
    """Reads an image without discarding its alpha channel or expanding greyscale to RGB.

    Arguments:
        path: A file, as for :func:`read_image`.

    >>> pixels, page_count = decode_image(find_images()[0])
    >>> pixels.shape, pixels.dtype, page_count
    (torch.Size([3, 512, 512]), torch.uint8, 1)
    """
    samples, page_count = _read_samples(path)
    return DecodedImage(_convert_to_tensor(samples), page_count)


def write_image(image: Tensor, path: PathLike, overwrite: bool = False) -> None:
    """Writes an sRGB image in the format that the suffix of ``path`` names.

    Arguments:
        image: ``(C, H, W)``, with channels as in :class:`DecodedImage`. Floats in [0, 1] and
            ``uint8`` are written at 8 bits, and ``uint16`` at 16 bits. Floats that round to a
            level outside that range raise an error.
        path: The output file. Alpha requires PNG, TIFF, WebP or AVIF, and 16 bits PNG or TIFF.
        overwrite: Whether to replace an existing file.

    >>> path = getfixture("tmp_path") / "grey.png"
    >>> write_image(torch.full((1, 2, 2), 0.2), path)
    >>> read_image(path)[:, 0, 0]
    tensor([0.2000, 0.2000, 0.2000])
    """
    if image.ndim != 3 or not 1 <= len(image) <= 4 or not image.numel():
        raise ValueError(f"got shape {tuple(image.shape)}, expected (C, H, W) with 1 to 4 channels")
    suffix = Path(path).suffix.lower()
    for is_required, suffixes, content in (
        (True, WRITABLE_SUFFIXES, "an image"),
        (len(image) in (2, 4), ALPHA_SUFFIXES, "an alpha channel"),
        (image.dtype == torch.uint16, UINT16_SUFFIXES, "16 bits"),
    ):
        if is_required and suffix not in suffixes:
            raise ValueError(
                f"cannot write {content} to {path}, expected one of {', '.join(sorted(suffixes))}"
            )
    samples = _quantize_image(image, path).cpu().numpy().transpose(1, 2, 0)
    with write_atomically(path, overwrite) as temporary_path:
        if samples.dtype == np.uint16:
            _write_uint16(samples, temporary_path)
        else:
            bitmap = Image.fromarray(samples[..., 0] if len(image) == 1 else samples)
            bitmap.save(temporary_path, **ENCODER_OPTIONS.get(suffix, {}))


def _read_samples(path: PathLike) -> tuple[Samples, int]:
    """Returns upright sRGB samples ``(H, W, C)`` and the page count."""
    try:
        raster = decode_raster(Path(path).read_bytes())
        samples = _convert_to_srgb(raster)
    except ValueError as error:
        raise ValueError(f"cannot read the image {path}: {error}") from None
    if raster.orientation in ORIENTATIONS:
        is_transposed, flipped_axes = ORIENTATIONS[raster.orientation]
        samples = np.flip(samples.swapaxes(0, 1) if is_transposed else samples, flipped_axes)
    return samples, raster.page_count


def _read_rgb_samples(path: PathLike) -> Samples:
    samples, page_count = _read_samples(path)
    if page_count > 1:
        warnings.warn(f"{path} has {page_count} pages; only the first is read", stacklevel=3)
    if samples.shape[2] in (2, 4):
        maximum = np.iinfo(samples.dtype).max
        samples = maximum - _multiply_levels(maximum - samples[..., :-1], samples[..., -1:])
    return samples if samples.shape[2] == 3 else np.broadcast_to(samples, (*samples.shape[:2], 3))


def _convert_to_srgb(raster: Raster) -> Samples:
    if not raster.icc_profile and raster.colour_channel_count != 4:
        return raster.samples
    colour, alpha = np.split(raster.samples, [raster.colour_channel_count], axis=2)
    if raster.icc_profile:
        colour = _apply_icc_profile(colour, raster.icc_profile)
    else:  # CMYK without a profile is converted as in web browsers.
        inverted = np.iinfo(colour.dtype).max - colour
        colour = _multiply_levels(inverted[..., :3], inverted[..., 3:])
    return np.concatenate([colour, alpha], axis=2) if alpha.size else colour


def _apply_icc_profile(colour: Samples, profile: bytes) -> Samples:
    import pyvips

    bit_depth, channel_count = 8 * colour.itemsize, colour.shape[2]
    interpretations = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}
    image = pyvips.Image.new_from_array(
        np.ascontiguousarray(colour), interpretation=interpretations[channel_count][bit_depth == 16]
    )
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    try:
        srgb = fetch_samples(image.icc_transform("srgb", embedded=True, depth=bit_depth))
    except pyvips.Error as error:
        raise ValueError(f"its ICC profile is invalid ({' '.join(str(error).split())})") from None
    return srgb[..., 1:2] if channel_count == 1 else srgb


def _multiply_levels(first: Samples, second: Samples) -> Samples:
    """Multiplies unsigned integers that represent [0, 1], rounding to the nearest level."""
    maximum = np.iinfo(first.dtype).max
    product = np.multiply(first, second, dtype=f"u{2 * first.itemsize}")
    return ((product + maximum // 2) // maximum).astype(first.dtype)


def _convert_to_tensor(samples: Samples) -> Tensor:
    if not samples.flags.writeable or min(samples.strides) < 0:
        samples = samples.copy()
    return torch.from_numpy(samples).permute(2, 0, 1)


def _quantize_image(image: Tensor, path: PathLike) -> Tensor:
    if image.dtype in (torch.uint8, torch.uint16):
        return image
    if not image.is_floating_point() and image.dtype != torch.bool:
        raise TypeError(f"cannot write {image.dtype} to {path}, expected floats, uint8 or uint16")
    levels = image.detach().float().mul(255).round_()
    low, high = levels.aminmax()
    if not 0 <= low <= high <= 255:
        raise ValueError(
            f"cannot write values from {low / 255:.3g} to {high / 255:.3g} to {path}, expected "
            "finite values in [0, 1]; rescale the image, or use image.clamp(0, 1)"
        )
    return levels.byte()


def _write_uint16(samples: Samples, path: Path) -> None:
    """Pillow has no 16-bit colour modes, and libvips' encoders are not fork-safe."""
    channel_count = samples.shape[2]
    if path.suffix.lower() == ".png":
        kornia = import_dependency("kornia", "writing a 16-bit PNG file")
        # kornia has no mode for greyscale with alpha.
        samples = samples[..., [0, 0, 0, 1]] if channel_count == 2 else samples
        kornia.io.write_image(path, _convert_to_tensor(samples))
        return
    import tifffile

    tifffile.imwrite(
        path,
        samples[..., 0] if channel_count == 1 else samples,
        photometric="rgb" if channel_count > 2 else "minisblack",
        planarconfig="contig" if channel_count > 1 else None,
        extrasamples=["unassalpha"] if channel_count in (2, 4) else None,
    )
