"""Image decoding by Pillow, libvips and netpbmfile, into one common representation.

libvips evaluates images in a thread pool that does not survive ``fork``, so a forked
``DataLoader`` worker would wait for it forever. Every libvips result is therefore read through
:func:`fetch_samples`, which computes in the calling thread.
"""

import contextlib
import io
import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

if TYPE_CHECKING:
    import pyvips

Samples = NDArray[Any]

MAX_PIXELS = 500_000_000
# Above this size, libvips' faster PNG decoder outweighs its fixed cost of about 0.5 ms.
MAX_PILLOW_PNG_PIXELS = 256 * 256
# libvips buffers each requested region, so small regions keep the peak memory near one image.
FETCH_ROW_COUNT = 256
UINT16_MAX = 2**16 - 1

# Pillow is the faster decoder of JPEG and WebP, and libvips' wheels have no BMP decoder.
PILLOW_DECODERS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\xff\xd8": JpegImageFile,
    b"RI": WebPImageFile,
    b"BM": BmpImageFile,
}
NETPBM_SIGNATURES = {b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"}
TIFF_SIGNATURES = {b"II", b"MM"}
PNG_SIGNATURE = b"\x89P"
LIBVIPS_FIELDS = ("icc-profile-data", "orientation", "n-pages")
COLOUR_CHANNEL_COUNTS = {
    "b-w": 1,
    "grey16": 1,
    "srgb": 3,
    "scrgb": 3,  # libvips' label for every floating-point RGB TIFF
    "rgb": 3,
    "rgb16": 3,
    "cmyk": 4,
}


class Raster(NamedTuple):
    """The first page of a file, before colour management and rotation."""

    samples: Samples
    """``(H, W, C)``, ``uint8`` or ``uint16``: the colour channels, then straight alpha if any."""
    colour_channel_count: int
    """1 for greyscale, 3 for RGB and 4 for CMYK."""
    icc_profile: bytes | None = None
    orientation: int = 1
    page_count: int = 1


def decode_raster(data: bytes) -> Raster:
    """Decodes the contents of an image file. Raises ``ValueError`` if they are invalid."""
    signature = data[:2]
    try:
        if signature in PILLOW_DECODERS:
            return _decode_with_pillow(PILLOW_DECODERS[signature], data)
        if signature in NETPBM_SIGNATURES:
            return _decode_netpbm(data)
        if signature == PNG_SIGNATURE and _is_pillow_png(data):
            return _decode_with_pillow(PngImageFile, data)
        return _decode_with_libvips(data)
    # Pillow signals corrupt headers with SyntaxError.
    except (OSError, EOFError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"it is truncated, corrupt or in an unknown format ({error})") from None


def fetch_samples(image: "pyvips.Image") -> Samples:
    """Evaluates a libvips image in the calling thread, into an ``(H, W, C)`` array."""
    import pyvips

    height, width = image.height, image.width
    samples = np.empty((height, width, image.bands), pyvips.vimage.FORMAT_TO_TYPESTR[image.format])
    region = pyvips.Region.new(image)
    for top in range(0, height, FETCH_ROW_COUNT):
        rows = samples[top : top + FETCH_ROW_COUNT]
        buffer = region.fetch(0, top, width, len(rows))
        rows[:] = np.frombuffer(buffer, samples.dtype).reshape(rows.shape)
    return samples


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(
            f"its header specifies {width} x {height} pixels, expected 1 to {MAX_PIXELS:,} in total"
        )


def _scale_to_uint16(samples: Samples, maximum: float) -> Samples:
    """Maps [0, ``maximum``] to the range of ``uint16``, and rejects values outside it."""
    low, high = float(samples.min()), float(samples.max())
    tolerance = maximum / UINT16_MAX / 2
    if not -tolerance < low <= high < maximum + tolerance:
        raise ValueError(
            f"its {samples.dtype.name} samples range from {low:g} to {high:g}, expected 0 to "
            f"{maximum:g}; rescale them, or save calibrated data as .npy"
        )
    return np.rint(samples * (UINT16_MAX / maximum)).astype(np.uint16)


def _is_pillow_png(data: bytes) -> bool:
    """Pillow reduces 16-bit colour to 8 bits, and libvips does not count an APNG's frames."""
    width, height, bit_depth = struct.unpack_from(">IIB", data, 16)
    is_animated = b"\0\0\0\x08acTL" in data[: data.find(b"IDAT")]
    return bit_depth <= 8 and (is_animated or width * height <= MAX_PILLOW_PNG_PIXELS)


def _decode_with_pillow(decoder: type[ImageFile.ImageFile], data: bytes) -> Raster:
    # Image.open would apply Pillow's global size limit, which is lower than MAX_PIXELS.
    file = decoder(io.BytesIO(data))
    _check_size(*file.size)
    colour_mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(file.mode, "RGB")
    mode = f"{colour_mode}A" if file.has_transparency_data else colour_mode
    samples = _extract_samples(file if file.mode == mode else file.convert(mode))
    orientation = 1
    if "exif" in file.info:
        with contextlib.suppress(SyntaxError, struct.error):  # Viewers ignore corrupt EXIF data.
            orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    return Raster(
        samples,
        len(colour_mode),
        _get_bmp_profile(data) if decoder is BmpImageFile else file.info.get("icc_profile"),
        orientation,
        getattr(file, "n_frames", 1),
    )


def _extract_samples(image: Image.Image) -> Samples:
    """Returns ``(H, W, C)``, stored channels first since Pillow transposes faster than NumPy."""
    if image.mode == "LA":  # the only mode whose channels cannot be packed separately
        return np.asarray(image)
    planes = bytearray().join(image.tobytes("raw", channel) for channel in image.mode)
    return np.frombuffer(planes, np.uint8).reshape(-1, image.height, image.width).transpose(1, 2, 0)


def _get_bmp_profile(data: bytes) -> bytes | None:
    """The ICC profile of a BITMAPV5HEADER, which Pillow does not expose."""
    header = data[14:]
    if int.from_bytes(header[:4], "little") < 124:
        return None
    colour_space, offset, size = struct.unpack_from("<4s52xII", header, 56)
    if colour_space == b"KNIL":
        raise ValueError("it links to an external ICC profile; embed the profile, or use sRGB")
    return header[offset : offset + size] if colour_space == b"DEBM" else None


def _decode_netpbm(data: bytes) -> Raster:
    import netpbmfile

    with netpbmfile.NetpbmFile(io.BytesIO(data)) as file:
        _check_size(file.width, file.height)
        shape = (file.height, file.width, file.depth)
        values = file.asarray().ravel()
    if values.size < math.prod(shape) or not file.maxval:
        raise EOFError(f"{values.size} samples with maxval {file.maxval} for shape {shape}")
    samples = values[: math.prod(shape)].reshape(shape)
    if samples.dtype == bool:  # In a bitmap, 1 is black.
        samples = np.where(samples, np.uint8(0), np.uint8(255))
    elif file.maxval != 255:
        samples = _scale_to_uint16(samples, file.maxval)
    return Raster(samples, file.depth, page_count=file.frames)


def _decode_with_libvips(data: bytes) -> Raster:
    import pyvips

    try:
        image = pyvips.Image.new_from_buffer(data, "", access="sequential", fail_on="error")
        _check_size(image.width, image.height)
        metadata = {name: image.get(name) for name in LIBVIPS_FIELDS if image.get_typeof(name)}
        profile = metadata.get("icc-profile-data")
        if image.interpretation in ("lab", "labs"):
            image, profile = image.colourspace("rgb16"), None
        if not (colour_channel_count := COLOUR_CHANNEL_COUNTS.get(image.interpretation)):
            raise ValueError(
                f"its {image.bands} channels are not greyscale, RGB, CMYK or CIELAB; convert it"
            )
        samples = _convert_to_unsigned(fetch_samples(image))
    except pyvips.Error as error:
        raise OSError(" ".join(str(error).split())) from None
    raster = Raster(
        samples,
        colour_channel_count,
        profile,
        metadata.get("orientation", 1),
        metadata.get("n-pages", 1),
    )
    return _apply_tiff_tags(raster, data) if data[:2] in TIFF_SIGNATURES else raster


def _convert_to_unsigned(samples: Samples) -> Samples:
    if samples.dtype in (np.uint8, np.uint16):
        return samples
    if samples.dtype.kind == "f":
        return _scale_to_uint16(samples, 1)
    if samples.dtype in (np.int8, np.int16):
        return _scale_to_uint16(samples, np.iinfo(samples.dtype).max)
    raise ValueError(
        f"its {samples.dtype.name} samples have no standard white level; save it as uint8, "
        "uint16, or floats in [0, 1]"
    )


def _apply_tiff_tags(raster: Raster, data: bytes) -> Raster:
    """Accounts for the tags that libvips ignores."""
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile

    with TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        # Thumbnails and pyramid levels are stored as pages too.
        page_count = sum(not other.aspage().is_reduced for other in file.pages)
    samples, maximum = raster.samples, np.iinfo(raster.samples.dtype).max
    if page.is_reduced:
        raise ValueError("its first page is a thumbnail, as in a camera raw file; export it")
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg:
        raise ValueError("it holds YCbCr samples without JPEG compression; convert it to RGB")
    if page.photometric == PHOTOMETRIC.MINISWHITE and page.sampleformat != SAMPLEFORMAT.UINT:
        raise ValueError("it holds signed or floating-point samples with 0 as white; invert it")
    extra_samples = samples[..., raster.colour_channel_count :]
    is_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if not is_alpha and (extra_samples != maximum).any():
        raise ValueError(
            f"it has {samples.shape[2]} channels, expected {raster.colour_channel_count} and "
            "optionally one marked as alpha; extract the channels to use"
        )
    channel_count = raster.colour_channel_count + is_alpha
    return raster._replace(samples=samples[..., :channel_count], page_count=page_count)
