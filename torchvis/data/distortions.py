"""Common distortions at any strength, for synthesising unrated pairs of images."""

import io
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, ndimage

from .images import read_image, write_image

CROP_SIZE = (384, 512)  # That of KADID-10k and TID2013.

Pixels = NDArray[np.float32]  # (H, W, 3), from 0 to 255


def apply_distortion(
    image: NDArray[np.uint8], kind: str, strength: float, seed: int = 0
) -> NDArray[np.uint8]:
    """Applies one distortion to an image.

    Arguments:
        image: ``(3, H, W)``, from 0 to 255. The result has the same shape and dtype.
        kind: A key of ``DISTORTIONS``.
        strength: From 0, near the detection threshold, to 1, severe.
        seed: Selects the random numbers.

    >>> grey = np.full((3, 64, 64), 128, np.uint8)
    >>> round(float(apply_distortion(grey, "white_noise", 0.0).std()))
    2
    """
    pixels = image.transpose(1, 2, 0).astype(np.float32)
    distorted = DISTORTIONS[kind](pixels, strength, np.random.default_rng(seed))
    return np.ascontiguousarray(_quantize_pixels(distorted).transpose(2, 0, 1))


def _quantize_pixels(x: Pixels) -> NDArray[np.uint8]:
    return x.round().clip(0, 255).astype(np.uint8)


def _interpolate_geometric(mild: float, severe: float, strength: float) -> float:
    return float(mild * (severe / mild) ** strength)


def _apply_codec(x: Pixels, codec: str, **options: object) -> Pixels:
    file = io.BytesIO()
    Image.fromarray(_quantize_pixels(x)).save(file, codec, **options)
    return np.asarray(Image.open(file), dtype=np.float32)


def _compress_jpeg(x: Pixels, strength: float, _: np.random.Generator) -> Pixels:
    return _apply_codec(x, "JPEG", quality=round(_interpolate_geometric(90, 2, strength)))


def _compress_jpeg2000(x: Pixels, strength: float, _: np.random.Generator) -> Pixels:
    ratio = _interpolate_geometric(10, 400, strength)
    return _apply_codec(x, "JPEG2000", quality_layers=[ratio], irreversible=True, mct=1)


def _apply_blur(x: Pixels, strength: float, _: np.random.Generator) -> Pixels:
    return ndimage.gaussian_filter(x, _interpolate_geometric(0.45, 7, strength), axes=(0, 1))


def _add_white_noise(x: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    return x + _interpolate_geometric(2, 90, strength) * rng.standard_normal(x.shape, np.float32)


def _add_coloured_noise(x: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Adds grey or RGB noise whose amplitude spectrum is a random power of frequency."""
    height, width, _ = x.shape
    white = rng.standard_normal((rng.choice([1, 3]), height, width), np.float32)
    frequency = np.hypot(fft.fftfreq(height)[:, None], fft.rfftfreq(width)) + 0.005
    noise = fft.irfft2(fft.rfft2(white) * frequency ** rng.uniform(-1.5, 1), (height, width))
    noise *= _interpolate_geometric(2, 40, strength) / (noise.std() + 1e-9)
    return x + noise.transpose(1, 2, 0).astype(np.float32)


def _blur_noisy_image(x: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    noisy = _quantize_pixels(_add_white_noise(x, 0.2 + 0.7 * strength, rng))
    return _apply_blur(noisy.astype(np.float32), rng.uniform(0, 0.5), rng)


def _reduce_contrast(x: Pixels, strength: float, _: np.random.Generator) -> Pixels:
    return x + _interpolate_geometric(0.07, 0.7, strength) * (x.mean() - x)


def _corrupt_patches(x: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Displaces or tints rectangles, as transmission errors do."""
    source = np.roll(x, rng.integers(2, 12, 2).tolist(), (0, 1))
    if rng.random() < 0.5:
        source = x + rng.normal(0, 25, 3).astype(np.float32)
    distorted, size = x.copy(), 2 ** rng.integers(3, 7, 2)
    for _ in range(
        1 + int(_interpolate_geometric(0.003, 0.4, strength) * x[..., 0].size / size.prod())
    ):
        top, left = rng.integers(x.shape[:2])
        box = np.s_[top : top + size[0], left : left + size[1]]
        distorted[box] = source[box]
    return distorted


DISTORTIONS: dict[str, Callable[[Pixels, float, np.random.Generator], Pixels]] = {
    "jpeg": _compress_jpeg,
    "jpeg2000": _compress_jpeg2000,
    "blur": _apply_blur,
    "white_noise": _add_white_noise,
    "coloured_noise": _add_coloured_noise,
    "denoised": _blur_noisy_image,
    "fading": _reduce_contrast,
    "patches": _corrupt_patches,
}


def write_pairs(photographs: Sequence[Path], output_directory: Path) -> pd.DataFrame:
    """Writes each photograph, and a mild and a severe version of each distortion.

    Arguments:
        photographs: Image files; each is cropped to at most ``CROP_SIZE`` about its centre.
        output_directory: Receives the PNG files.

    Returns:
        The columns of a table of pairs, with ``strength`` in place of a score.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    rows: list[tuple[str, str, float, str]] = []

    def write_pixels(pixels: NDArray[np.uint8], name: str) -> str:
        write_image(torch.from_numpy(pixels), output_directory / name, overwrite=True)
        return name

    for index, path in enumerate(photographs):
        image = read_image(path)
        top, left = (
            max(length - limit, 0) // 2 for length, limit in zip(image.shape[1:], CROP_SIZE)
        )
        pixels = _quantize_pixels(
            255 * image[:, top : top + CROP_SIZE[0], left : left + CROP_SIZE[1]].numpy()
        )
        reference = write_pixels(pixels, f"{index}.png")
        for kind, severity in itertools.product(DISTORTIONS, range(2)):
            strength = (severity + rng.random()) / 2
            name = write_pixels(
                apply_distortion(pixels, kind, strength, len(rows)),
                f"{index}-{kind}-{severity}.png",
            )
            rows.append((reference, name, strength, kind))
    return pd.DataFrame(rows, columns=["reference", "distorted", "strength", "kind"])
