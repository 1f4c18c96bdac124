"""Times global experiment 2 at the paper's size, against the NumPy RBIG baseline.

    python benchmarks/global_information.py [PHOTOS]

Both totals are extrapolated from a few timed cells. The baseline's time per layer is measured at
the full size. Its layer count is measured on 20,000 rows, where its tolerance is wider, and it
Gaussianizes the input once per realization. torchvis uses the default estimator, which fits a
random subset of the patches, and measures a response common to several variants once. Times are
CPU seconds, so run this on one thread.
"""

import sys
import time
from unittest.mock import patch

import baselines
import numpy as np
from timing import print_table

from torchvis.experiments.global_experiments import GlobalInformation

TIMED_LAYERS = 2
COUNTED_ROWS = 20_000


def measure_cpu_seconds(job, *arguments):
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def run_baseline(x):
    """Returns the baseline's output and its layer count, which equals its calls to ``eigh``."""
    with patch.object(np.linalg, "eigh", wraps=np.linalg.eigh) as rotations:
        return baselines.gaussianize(x)[0], rotations.call_count


def main():
    experiment = GlobalInformation(sys.argv[1:], samples=500_000, realizations=10)
    sampling_seconds = measure_cpu_seconds(experiment.patches_of, 0)
    cell_seconds = np.mean(
        [measure_cpu_seconds(experiment.compute, "baseline", name, 0) for name in ("r1", "x3")]
    )
    cells = len(experiment.cells())
    total_seconds = experiment.realizations * sampling_seconds + cells * cell_seconds

    inputs = experiment.patches_of(0).cones.flatten(1).double().numpy()
    noisy = inputs + 0.05 * inputs.std(0) * np.random.default_rng(0).standard_normal(inputs.shape)
    outputs, counts = zip(*(run_baseline(x[:COUNTED_ROWS]) for x in (inputs, noisy)))
    layers = counts[1], run_baseline(np.hstack(outputs))[1]
    with patch.object(baselines, "MAX_LAYERS", TIMED_LAYERS):
        marginal_seconds, joint_seconds = (
            measure_cpu_seconds(baselines.gaussianize, x) / TIMED_LAYERS * count
            for x, count in zip((noisy, np.hstack([inputs, noisy])), layers)
        )
    baseline_cell_count = experiment.realizations * len(experiment.canonical_layers)
    baseline_seconds = experiment.realizations * (sampling_seconds + marginal_seconds)
    baseline_seconds += baseline_cell_count * (marginal_seconds + joint_seconds)
    print_table(
        ("Global experiment 2", "Cells", "Seconds per cell", "Hours in all", "Times faster"),
        [
            (
                f"NumPy RBIG, {layers} layers",
                baseline_cell_count,
                marginal_seconds + joint_seconds,
                baseline_seconds / 3600,
                "",
            ),
            (
                "torchvis",
                cells,
                float(cell_seconds),
                total_seconds / 3600,
                baseline_seconds / total_seconds,
            ),
        ],
    )


if __name__ == "__main__":
    main()
