"""The default estimator's stderr beside its spread over 16 fresh sets of 4,000 samples."""

import numpy as np
from tasks import make
from timing import print_table

from torchvis import info

NAMES = (
    "T student 10",
    "T uniform mixture 10",
    "h banana 6",
    "I gaussian 27, noise 5%",
    "I infomax df 4, noise 5%",
    "I warped 10",
    "KL gaussian 10",
    "T natural colours 3",
    "T natural patches 27",
    "KL natural colours 3",
)


def measure_row(name):
    tasks = (make(name, 4000, seed) for seed in range(16))
    estimates = [getattr(info, task.quantity)(*task.samples) for task in tasks]
    stderr, spread = (
        np.mean([e.stderr for e in estimates]),
        np.std([e.value for e in estimates], ddof=1),
    )
    return name, float(stderr), float(spread), float(stderr / spread)


if __name__ == "__main__":
    print_table(["Task", "stderr", "Spread", "Ratio"], map(measure_row, NAMES))
