"""Fine-tunes the codec with and without each information term, for equally many steps.

Run: python benchmarks/codec_ablation.py PHOTOS TEST_IMAGES [TRAINING_OPTIONS...]
TEST_IMAGES holds images of one size.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from codec_quality import METRICS, average_points, compute_bd_rates, score_images
from timing import print_table

import torchvis as tv
from torchvis.training import run
from torchvis.training.codec import INFORMATION_SIGNS, compute_information_term

QUALITIES = (30, 50, 70, 90)
TRAINING_OPTIONS = (
    *("--model.pretrained=true", "--model.learning_rate=5e-4", "--data.augment=true"),
    *("--data.size=160", "--trainer.max_steps=250", "--trainer.limit_val_batches=0"),
    *("--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"),
)


@torch.no_grad()
def evaluate_codec(codec, images):
    """Returns the curve from real files, and the information terms at quality 50."""
    points = []
    for quality in QUALITIES:
        files = codec.compress_batch(images, quality)
        decoded = (255 * torch.stack(codec.decompress_batch(files))).round() / 255
        bpp = [8 * len(data) / images[0, 0].numel() for data in files]
        points.append(np.column_stack([bpp, score_images(decoded, images)]))
    coded = codec(images)
    terms = [float(compute_information_term(name, coded, images)) for name in INFORMATION_SIGNS]
    return average_points(points), terms


def generate_rows(photos, images, out, beta, options):
    variants = {"none": "--seed_everything=0"}
    variants |= {name: f"--model.{name}={beta}" for name in INFORMATION_SIGNS}
    variants["none, another seed"] = "--data.seed=1"
    anchor = None
    for name, option in variants.items():
        paths = f"--data.path={photos}", f"--out={out / name}"
        cli = run("codec", [*TRAINING_OPTIONS, *paths, *options, option])
        device = cli.trainer.strategy.root_device
        curve, terms = evaluate_codec(cli.model.codec.eval().to(device), images.to(device))
        anchor = curve if anchor is None else anchor
        yield [name, *compute_bd_rates(curve, anchor), *terms]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("test_images")
    parser.add_argument("--out", type=Path, default="runs/ablation")
    parser.add_argument("--beta", type=float, default=0.1)
    arguments, options = parser.parse_known_args()
    images = torch.stack([tv.read_image(x) for x in tv.data.find_images(arguments.test_images)])
    print_table(
        ["Term", *(f"{metric}, % rate" for metric in METRICS), *INFORMATION_SIGNS],
        generate_rows(arguments.photos, images, arguments.out, arguments.beta, options),
    )
