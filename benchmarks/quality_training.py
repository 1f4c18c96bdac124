"""Trains a four-layer network with each loss, and scores it by metrics outside the distance's fit.

python benchmarks/quality_training.py PHOTOS KODAK [STEPS...]

One run of each loss is scored after each number of steps.
"""

import itertools
import sys
from pathlib import Path

import piq
import torch
import torch.nn.functional as F
from pytorch_msssim import ms_ssim
from timing import print_table
from torch import nn

import torchvis as tv

CROP_SIZE, CROP_COUNT, PHOTO_COUNT, BATCH_SIZE = 72, 1024, 48, 4
UPSCALING_FACTOR, NOISE_STD = 3, 0.1
TEST_IMAGES, TEST_CROP = (1, 3, 5, 15, 19, 23), slice(160, 352)
JUDGES = {
    "HaarPSI": piq.haarpsi,
    "FSIM": piq.fsim,
    "MDSI (lower)": piq.mdsi,
    "GMSD (lower)": piq.gmsd,
    "VIF": piq.vif_p,
    "PSNR": piq.psnr,
}


class Network(nn.Module):
    """Sub-pixel super-resolution without a skip connection, or a residual denoiser."""

    def __init__(self, is_denoiser):
        super().__init__()
        width, output_count = (16, 3) if is_denoiser else (32, 3 * UPSCALING_FACTOR**2)
        sizes = (3, width, width, width, output_count)
        layers = [(nn.Conv2d(*pair, 3, padding=1), nn.ReLU()) for pair in itertools.pairwise(sizes)]
        self.layers, self.is_denoiser = nn.Sequential(*sum(layers, ())[:-1]), is_denoiser

    def forward(self, x):
        y = self.layers(x).contiguous()
        return x + y if self.is_denoiser else F.pixel_shuffle(y, UPSCALING_FACTOR)


def compute_mixed_loss(x, y):
    """L1 + MS-SSIM, weighted as in Zhao et al. 2017, with the four scales that fit a crop."""
    weights = [weight / 0.8668 for weight in (0.0448, 0.2856, 0.3001, 0.2363)]
    similarity = ms_ssim(x, y, data_range=1, win_size=5, weights=weights)
    return 0.16 * F.l1_loss(x, y) + 0.84 * (1 - similarity)


def degrade_images(images, is_denoiser, generator):
    if is_denoiser:
        return images + NOISE_STD * torch.randn(images.shape, generator=generator)
    return F.interpolate(images, scale_factor=1 / UPSCALING_FACTOR, mode="bicubic", antialias=True)


def train_network(loss, is_denoiser, inputs, crops, batches):
    """Yields the network after each step."""
    torch.manual_seed(0)
    network = Network(is_denoiser).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for rows in batches:
        optimizer.zero_grad()
        loss(network(inputs[rows]), crops[rows]).backward()
        optimizer.step()
        yield network


def generate_rows(crops, targets, step_counts, generator):
    losses = {
        "distance": tv.PerceptualDistance(),
        "L1": F.l1_loss,
        "squared error": F.mse_loss,
        "L1 + MS-SSIM": compute_mixed_loss,
    }
    degraded = [[degrade_images(x, flag, generator) for x in (crops, targets)] for flag in (0, 1)]
    batches = torch.randint(len(crops), (max(step_counts), BATCH_SIZE), generator=generator)
    for is_denoiser, task in enumerate(("super-resolution", "denoising")):
        train_inputs, test_inputs = degraded[is_denoiser]
        for name, loss in losses.items():
            networks = train_network(loss, is_denoiser, train_inputs, crops, batches)
            for step, network in enumerate(networks, 1):
                if step in step_counts:
                    outputs = network(test_inputs).detach().clamp(0, 1)
                    scores = (f"{judge(outputs, targets):.4f}" for judge in JUDGES.values())
                    yield [task, name, step, *scores]


if __name__ == "__main__":
    photos = [tv.read_image(path) for path in tv.data.find_images(sys.argv[1])[:PHOTO_COUNT]]
    generator = torch.Generator().manual_seed(0)
    limit = min(min(photo.shape[1:]) for photo in photos) - CROP_SIZE
    corners = torch.randint(limit, (CROP_COUNT, 2), generator=generator).tolist()
    crops = [
        photos[index % len(photos)][:, top : top + CROP_SIZE, left : left + CROP_SIZE]
        for index, (top, left) in enumerate(corners)
    ]
    paths = [Path(sys.argv[2], f"{number}.png") for number in TEST_IMAGES]
    targets = torch.stack([tv.read_image(path)[:, TEST_CROP, TEST_CROP] for path in paths])
    step_counts = list(map(int, sys.argv[3:])) or [1500, 5000]
    rows = generate_rows(torch.stack(crops), targets, step_counts, generator)
    print_table(("Task", "Loss", "Steps", *JUDGES), rows)
