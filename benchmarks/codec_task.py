"""Rate against top-1 accuracy, from real files, for codecs fine-tuned by `train codec-task`.

Run: python benchmarks/codec_task.py IMAGES runs/none/codec.pt runs/information/codec.pt ...
IMAGES holds images of one size, named by their ImageNet class index. The first codec is the anchor.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from timing import print_table

import torchvis as tv
from torchvis._utils.checks import ImageRange

BACKBONES = ("resnet18.a1_in1k", "mobilenetv3_small_100.lamb_in1k")
QUALITIES = (15, 28, 41)


def load_images(directory):
    paths = tv.data.find_images(directory)
    labels = torch.tensor([int(path.stem) for path in paths])
    return torch.stack([tv.read_image(path) for path in paths]), labels


@torch.no_grad()
def count_correct(networks, images, labels):
    inputs = ImageRange("imagenet").from_unit(images).contiguous(memory_format=torch.channels_last)
    return [int((network(inputs).argmax(dim=1).cpu() == labels).sum()) for network in networks]


def measure_point(codec, networks, images, labels, quality, batch_size):
    """Returns the mean bits per pixel and PSNR, then each network's accuracy."""
    totals = np.zeros(2 + len(networks))
    for batch, batch_labels in zip(images.split(batch_size), labels.split(batch_size)):
        files = codec.compress_batch(batch, quality)
        decoded = (255 * torch.stack(codec.decompress_batch(files))).round() / 255
        psnr = -10 * (decoded - batch.to(decoded)).square().mean(dim=(1, 2, 3)).log10()
        bpp = 8 * sum(map(len, files)) / batch[0, 0].numel()
        totals += [bpp, float(psnr.sum()), *count_correct(networks, decoded, batch_labels)]
    return totals / len(images)


def compare_rates(curve, anchor, column):
    """Returns the mean change of rate in percent at equal values of one column."""
    # Accuracy is noisy, so the interpolation is linear, on the running maximum.
    values = [np.maximum.accumulate(points[:, column]) for points in (curve, anchor)]
    levels = np.linspace(max(v[0] for v in values), min(v[-1] for v in values))
    rates = [np.interp(levels, v, np.log(c[:, 0])) for v, c in zip(values, (curve, anchor))]
    return float(100 * np.expm1((rates[0] - rates[1]).mean()))


def compare_curves(curve, anchor):
    """Returns the change of rate for each network, then of PSNR in decibels at equal rate."""
    changes = [compare_rates(curve, anchor, column) for column in range(2, curve.shape[1])]
    rates = np.geomspace(max(curve[0, 0], anchor[0, 0]), min(curve[-1, 0], anchor[-1, 0]))
    psnr = [np.interp(np.log(rates), np.log(c[:, 0]), c[:, 1]).mean() for c in (curve, anchor)]
    return [*changes, float(psnr[0] - psnr[1])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("weights", nargs="+")
    parser.add_argument("--batch-size", type=int, default=20)
    arguments = parser.parse_args()

    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    networks = [timm.create_model(name, pretrained=True).eval().to(device) for name in BACKBONES]
    images, labels = load_images(arguments.images)
    curves = {}
    for path in arguments.weights:
        codec = tv.Codec.pretrained(path).to(device)
        data = codec, networks, images, labels
        curves[path] = np.array([measure_point(*data, q, arguments.batch_size) for q in QUALITIES])
        print_table(
            [path, "bpp", "PSNR", *BACKBONES],
            ([q, *row] for q, row in zip(QUALITIES, curves[path])),
        )
    anchor = curves[arguments.weights[0]]
    print_table(
        ["Weights", *(f"{name}, % rate" for name in BACKBONES), "PSNR at equal rate, dB"],
        ([path, *compare_curves(curve, anchor)] for path, curve in curves.items()),
    )
