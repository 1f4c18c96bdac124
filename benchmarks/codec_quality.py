"""Bjøntegaard rates of the codec and its peers against AVIF, from whole files.

Run: python benchmarks/codec_quality.py IMAGES... [--weights codec.pt] [--figures docs/figures]
JPEG XL is included if pillow-jxl-plugin is installed.
"""

import argparse
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import piq
import torch
from PIL import Image
from scipy.interpolate import PchipInterpolator
from timing import print_table

import torchvis as tv
from torchvis.compression.codec import WEIGHTS
from torchvis.reporting.report import create_subplots
from torchvis.training.similarity import ms_ssim

METRICS = ("PSNR", "MS-SSIM", "HaarPSI", "PerceptualDistance")
BPP_RANGE = (0.25, 2)
QUALITIES = (24, 45, 67, 90)
# Each peer's qualities and its other options in Pillow.
PEERS = {
    "AVIF": ((28, 47, 66, 85), {"subsampling": "4:4:4", "speed": 6}),
    "WebP": ((3, 35, 80, 94), {}),
    "JPEG": ((10, 30, 72, 94), {}),
}
with suppress(ImportError):
    import pillow_jxl

    PEERS["JXL"] = ((5, 40, 75, 91), {})


def create_pillow_coder(image_format, **options):
    def code_image(image, quality):
        file = io.BytesIO()
        pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(file, image_format, quality=quality, **options)
        data = file.getvalue()
        if image_format == "JXL":  # The plugin's Image.open fails on Pillow 13.
            decoded = np.frombuffer(pillow_jxl.Decoder()(data)[2], np.uint8).reshape(pixels.shape)
        else:
            decoded = np.array(Image.open(io.BytesIO(data)))
        return len(data), torch.tensor(decoded).permute(2, 0, 1) / 255

    return code_image


def create_coder(codec):
    def code_image(image, quality=None, bpp=None):
        data = codec.compress(image, quality, bpp)
        return len(data), (255 * codec.decompress(data).cpu()).round() / 255

    return code_image


def score_images(decoded, images):
    """Returns each of METRICS for a batch, with shape (B, 4)."""
    scores = [
        -10 * (decoded - images).square().mean(dim=(1, 2, 3)).log10(),
        ms_ssim(decoded, images, strides=(1,) * 5),
        piq.haarpsi(decoded, images, reduction="none").view(-1),
        tv.PerceptualDistance("none").to(images.device)(decoded, images),
    ]
    return torch.stack(scores, dim=1).cpu().numpy()


def average_points(points):
    """Maps (qualities, images, bpp and METRICS) to a curve of means, with metrics in decibels."""
    curve = np.mean(points, axis=1)
    curve[:, 2:4] = -10 * np.log10(1 - curve[:, 2:4])
    curve[:, 4] = -20 * np.log10(curve[:, 4])
    return curve


def measure_curve(code_image, images, qualities):
    def measure_point(image, quality):
        size, decoded = code_image(image, quality)
        return 8 * size / image[0].numel(), *score_images(decoded[None], image[None])[0]

    return average_points([[measure_point(x, quality) for x in images] for quality in qualities])


def compute_bd_rates(curve, anchor):
    """Returns the mean change of rate in percent for each metric, where the anchor is in range."""
    changes = []
    for column in range(1, curve.shape[1]):
        span = np.interp(np.log(BPP_RANGE), np.log(anchor[:, 0]), anchor[:, column])
        levels = np.linspace(max(span[0], curve[0, column]), min(span[1], curve[-1, column]), 200)
        rates = [PchipInterpolator(c[:, column], np.log(c[:, 0]))(levels) for c in (curve, anchor)]
        changes.append(float(100 * np.expm1((rates[0] - rates[1]).mean())))
    return changes


def draw_curves(curves, path):
    figure, panels = create_subplots(2, 2, (4, 3))
    for column, panel in enumerate(np.ravel(panels), 1):
        for name, curve in curves.items():
            panel.plot(curve[:, 0], curve[:, column], ".-", label=name.replace("JXL", "JPEG XL"))
        top = max(np.interp(2.2, curve[:, 0], curve[:, column]) for curve in curves.values())
        panel.set(xlabel="bits per pixel", ylabel=f"{METRICS[column - 1]} (dB)", xlim=(0, 2.2))
        panel.set_ylim(top=top + 0.5)
        panel.grid(alpha=0.3)
    np.ravel(panels)[0].legend()
    figure.savefig(path)


def draw_crops(code_image, path):
    figure, panels = create_subplots(2, 3, (2.4, 1.9))
    for row, (name, top, left) in zip(panels, [("chelsea", 80, 130), ("astronaut", 60, 150)]):
        image = tv.data.photographs()[name]
        avif_size, avif_image = create_pillow_coder("AVIF", **PEERS["AVIF"][1])(image, 25)
        size, decoded = code_image(image, bpp=8 * avif_size / image[0].numel())
        views = {
            "Original": image,
            f"AVIF, {avif_size:,} bytes": avif_image,
            f"torchvis, {size:,} bytes": decoded,
        }
        for panel, (title, view) in zip(row, views.items()):
            crop = view[:, top : top + 88, left : left + 128]
            panel.imshow(crop.permute(1, 2, 0), interpolation="nearest")
            panel.set_title(title, fontsize=9)
            panel.axis("off")
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--weights", default=WEIGHTS)
    parser.add_argument("--figures", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()

    images = [tv.read_image(path) for path in tv.data.find_images(arguments.images)]
    coder = create_coder(tv.Codec.pretrained(arguments.weights))
    curves = {"torchvis": measure_curve(coder, images, QUALITIES)}
    for name in dict.fromkeys(["AVIF", *arguments.peers]):
        qualities, options = PEERS[name]
        curves[name] = measure_curve(create_pillow_coder(name, **options), images, qualities)
    points = zip(QUALITIES, curves["torchvis"])
    print_table(["Quality", "bpp", *METRICS], ([quality, *row] for quality, row in points))
    print_table(
        ["Codec", *(f"{metric}, % rate" for metric in METRICS)],
        ([name, *compute_bd_rates(curve, curves["AVIF"])] for name, curve in curves.items()),
    )
    if arguments.figures:
        draw_curves(curves, arguments.figures / "codec-curves.png")
        draw_crops(coder, arguments.figures / "codec-crops.png")
