"""Fits the cost of a warp to RAID, and measures the agreement of ``align=True`` with it.

    python benchmarks/quality_alignment.py RAID [PIXELS_PER_DEGREE]

RAID is a table of pairs. The fit uses every second reference, and the table the others.
"""

import sys

import numpy as np
import torch
from scipy import optimize, stats
from timing import print_table

import torchvis as tv
from torchvis.data.databases import decode_pairs, read_database
from torchvis.quality.base import FITTED_PIXELS_PER_DEGREE
from torchvis.quality.distance import WARP_FACTORS, WARP_GAIN, compute_displacements

LOG_OFFSET = 0.3  # The logarithm of the distance plus this is about linear in the scores.


def measure_pair(image, reference, distance):
    """Returns the distance without the warp's cost, and the three displacements in degrees."""
    warp = tv.quality.estimate_warp(image, reference)
    terms = distance.terms(image, reference, warp)
    residual = sum(terms.values()) - terms["warp"]
    displacements = compute_displacements(warp, image.shape[-2:]) / distance.pixels_per_degree
    return torch.cat([residual, displacements[:, 0]]).tolist()


def add_warp_cost(rows, gain):
    return rows[:, 0] + gain * np.linalg.norm(rows[:, 1:] * WARP_FACTORS, axis=1)


def fit_warp_gain(rows, scores):
    def compute_loss(gain):
        return -abs(stats.pearsonr(np.log(add_warp_cost(rows, gain) + LOG_OFFSET), scores)[0])

    return optimize.minimize_scalar(compute_loss, bounds=(0, 10)).x


def evaluate_alignment(pairs, pixels_per_degree):
    """Returns the refitted gain, and the held-out correlation with the shipped gain."""
    scores = np.array([pair.score for pair in pairs])
    fitted_references = sorted({pair.reference for pair in pairs})[::2]
    is_fitted = np.array([pair.reference in fitted_references for pair in pairs])
    distance = tv.PerceptualDistance(pixels_per_degree=pixels_per_degree)
    measured = {index: measure_pair(*pair, distance) for index, *pair in decode_pairs(pairs)}
    rows = np.array([measured[index] for index in range(len(pairs))])
    values = add_warp_cost(rows[~is_fitted], WARP_GAIN)
    spearman = -stats.spearmanr(values, scores[~is_fitted]).statistic
    return fit_warp_gain(rows[is_fitted], scores[is_fitted]), spearman


if __name__ == "__main__":
    pixels_per_degree = float(sys.argv[2]) if sys.argv[2:] else FITTED_PIXELS_PER_DEGREE
    row = evaluate_alignment(read_database(sys.argv[1]).pairs, pixels_per_degree)
    print_table(("Refitted gain", "Held-out Spearman, shipped gain"), [row])
