"""Bits per dimension of held-out 8-bit patches: python density.py TRAINING_IMAGES TEST_IMAGES."""

import math
import sys

from timing import print_table

import torchvis as tv
from torchvis.layers import LMS, Chain, Flatten


def load_patches(directory, seed):
    scenes = tv.data.find_scenes(directory)
    return LMS().inverse(tv.data.draw_patches(scenes, 30_000, 3, seed).cones)


def generate_rows(training, test):
    for flow in (tv.RBIG, tv.Gaussianizer):
        chains = (Chain(*front, Flatten(), flow()).fit(training) for front in ([], [tv.Pathway(3)]))
        yield (
            flow.__name__,
            *(8 - float(c.log_prob(test).mean()) / 27 / math.log(2) for c in chains),
        )


if __name__ == "__main__":
    print_table(
        ["Flow", "Alone", "After Pathway"], generate_rows(*map(load_patches, sys.argv[1:3], (0, 1)))
    )
