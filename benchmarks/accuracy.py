"""The error and the CPU time of each estimator on distributions with known information."""

import argparse
import math
import time

import numpy as np
from baselines import Knn, Rbig
from embedding_tasks import EMBEDDING_TASKS, MANIFOLD_TASKS, PLANAR_TASKS
from further_tasks import FURTHER, UNSEEN
from network_tasks import NETWORK_TASKS
from peers import PEERS
from tasks import TASKS, Task, error, make
from timing import print_table

from torchvis import info

TASK_SETS = {
    "main": TASKS,
    "further": FURTHER,
    "unseen": UNSEEN,
    "network": NETWORK_TASKS,
    "embedding": EMBEDDING_TASKS,
    "manifold": MANIFOLD_TASKS,
    "planar": PLANAR_TASKS,
}
BASELINES = {"baseline-rbig": Rbig, "baseline-knn": Knn}


def run_method(method: str, task: Task) -> tuple[float, float]:
    """Returns the error and the CPU seconds; NaN for both where a peer does not apply."""
    start = time.process_time()
    if method in BASELINES:
        value = getattr(BASELINES[method], task.quantity)(*task.samples)
    elif method in PEERS:
        value = PEERS[method](*task.samples) if task.quantity == "mutual_information" else math.nan
    else:
        value = getattr(info, task.quantity)(*task.samples, method=method)
    seconds = math.nan if math.isnan(value) else time.process_time() - start
    return error(float(value), task.truth), seconds


def format_result(mean_error: float, seconds: float) -> str:
    return "" if math.isnan(mean_error) else f"{mean_error:.3f} ({seconds:.2f} s)"


def generate_rows(tasks: dict, methods: list[str], sample_count: int, seed_count: int):
    results = []
    for name in tasks:
        draws = [make(name, sample_count, seed, tasks) for seed in range(seed_count)]
        results.append([np.mean([run_method(m, task) for task in draws], 0) for m in methods])
        yield name, f"{draws[0].truth:.2f}", *(format_result(*result) for result in results[-1])
    errors, seconds = np.moveaxis(np.array(results), 2, 0)
    totals = map(format_result, np.nanmean(errors, 0), np.nansum(seconds, 0))
    yield "**mean error (total time)**", "", *totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["flow", "rbig", *BASELINES],
        choices=["flow", "rbig", "knn", "gaussian", *BASELINES, *PEERS],
    )
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", choices=TASK_SETS, default="main")
    parser.add_argument("--only", nargs="+", help="names of tasks")
    args = parser.parse_args()
    tasks = TASK_SETS[args.tasks]
    tasks = {name: tasks[name] for name in args.only or tasks}
    rows = generate_rows(tasks, args.methods, args.samples, args.seeds)
    print_table(["Task", "Truth", *args.methods], rows)
