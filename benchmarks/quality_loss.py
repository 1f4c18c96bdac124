"""How PerceptualDistance behaves as a loss: recovery from noise, block grids and shifts."""

import sys

import torch
from timing import print_table

import torchvis as tv
from torchvis.data.distortions import apply_distortion

STEPS = 2000


def measure_recovery(distance, photograph, rate):
    """Returns the PSNR after Adam from noise, the first step at 40 dB, and the block grid in %."""
    image = torch.rand(photograph.shape, generator=torch.Generator().manual_seed(0))
    optimizer = torch.optim.Adam([image.requires_grad_()], rate)
    first, squares = "never", torch.zeros(8)
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        distance(image, photograph).backward()
        optimizer.step()
        error = (image.detach() - photograph).square()
        psnr = -10 * error.mean().log10().item()
        first = step if first == "never" and psnr >= 40 else first
        inner = error[:, 16:-16, 16:-16]
        squares += (inner + inner.mT).reshape(-1, 8).mean(0) / inner.mean()
    by_phase = squares.sqrt()
    return psnr, first, 100 * (by_phase.max() / by_phase.min() - 1).item()


def measure_shift_change(distance, photograph, kind):
    """Returns the largest change in % over three strengths and shifts of 1 to 7 pixels."""
    pixels, changes = (255 * photograph).round().byte(), []
    for strength in (0.2, 0.5, 0.8):
        pair = torch.stack(
            [torch.from_numpy(apply_distortion(pixels.numpy(), kind, strength)), pixels]
        )
        # With this padding, no content crosses the border.
        pair = torch.nn.functional.pad(pair / 255, (24,) * 4, value=0.5)
        shifts = [(n * dy, n * dx) for n in range(1, 8) for dy, dx in [(0, 1), (1, 1)]]
        start = distance(*pair)
        changes += [abs(distance(*pair.roll(shift, (2, 3))) / start - 1) for shift in shifts]
    return 100 * max(changes).item()


if __name__ == "__main__":
    distance, photographs = (
        tv.PerceptualDistance(weights=(sys.argv[1:] or ["shipped"])[0]),
        tv.data.photographs(),
    )
    kinds = ("jpeg", "jpeg2000", "blur", "white_noise")
    print_table(
        ("Largest change under a shift, %", *kinds),
        (
            [name, *(measure_shift_change(distance, p, k) for k in kinds)]
            for name, p in photographs.items()
        ),
    )
    print_table(
        ("128 x 128 of", "Learning rate", f"dB at step {STEPS}", "First step at 40 dB", "Grid, %"),
        (
            [name, rate, *measure_recovery(distance, photograph[:, 100:228, 160:288], rate)]
            for (name, photograph), rate in zip(photographs.items(), (0.01, 0.003, 0.02))
        ),
    )
