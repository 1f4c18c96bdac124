"""Accuracy and speed of feature scoring and selection, beside scikit-learn.

python benchmarks/features.py [accuracy] [selection] [speed]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from feature_tasks import SCORING_TASKS, SELECTION_TASKS, make_selection_task
from sklearn import datasets, feature_selection
from timing import HEADER, create_command_job, print_table, time_against_peer

from torchvis.info import compute_pairwise_information, score_features, select_features

ROW_COUNT, COLUMN_COUNT = 10_000, 100
# The estimator's constants were chosen on seeds 0 to 2.
SEEDS = (10, 11, 12)


def score_with_sklearn(x, y):
    """Its best use: it is told which targets are classes, and which features are discrete."""
    is_class = y.dtype.kind != "f"
    name = "mutual_info_classif" if is_class else "mutual_info_regression"
    function = getattr(feature_selection, name)
    return function(x, y, discrete_features=x.dtype.kind != "f", random_state=0) / np.log(2)


def measure_errors(task, row_count):
    errors = []
    for seed in SEEDS:
        x, y, truth = task(np.random.default_rng(seed), row_count, 12)
        errors.append([abs(f(x, y) - truth).mean() for f in (score_features, score_with_sklearn)])
    return np.mean(errors, 0)


def print_accuracy():
    errors = {
        name: [*measure_errors(task, ROW_COUNT), *measure_errors(task, 1000)]
        for name, task in SCORING_TASKS.items()
    }
    errors["mean"], errors["median"] = (f(list(errors.values()), 0) for f in (np.mean, np.median))
    header = ["Mean error, bits", "10,000 rows", "scikit-learn", "1,000 rows", "scikit-learn"]
    print_table(header, ([name, *(f"{e:.4f}" for e in row)] for name, row in errors.items()))


def measure_recall(name):
    """The fraction of the relevant columns among as many selected ones."""
    recalls = []
    for seed in SEEDS:
        x, y, relevant = make_selection_task(name, np.random.default_rng(seed), 2000, 50)
        count = len(relevant)
        selections = select_features(x, y, count), np.argsort(-score_with_sklearn(x, y))[:count]
        recalls.append([np.mean([bool(g & set(s)) for g in relevant]) for s in selections])
    return np.mean(recalls, 0).tolist()


def print_selection():
    rows = ([name, *measure_recall(name)] for name in SELECTION_TASKS)
    print_table(["Recall", "select_features", "scikit-learn's top scores"], rows)


def iterate_speed_rows():
    generator, size = np.random.default_rng(0), f"{ROW_COUNT:,} x {COLUMN_COUNT}"
    shape = {"n_samples": ROW_COUNT, "n_features": COLUMN_COUNT, "random_state": 0}
    tables = {
        "make_classification": datasets.make_classification(n_informative=10, **shape),
        "make_regression": datasets.make_regression(**shape),
    }
    for name in ("Gaussian, r to 0.95", "10 classes", "100 classes", "sine"):
        tables[name] = SCORING_TASKS[name](generator, ROW_COUNT, COLUMN_COUNT)[:2]
    tables["small"] = SCORING_TASKS["2 classes"](generator, 200, 10)[:2]
    for name, (x, y) in tables.items():
        yield time_against_peer(
            "score_features",
            f"{name}, {len(x):,} x {x.shape[1]}",
            lambda x=x, y=y: score_features(x, y),
            "scikit-learn",
            lambda x=x, y=y: score_with_sklearn(x, y),
        )
    x, y = tables["make_classification"]
    frame = pd.DataFrame(x).assign(target=y)
    yield time_against_peer(
        "score_features", f"DataFrame, {size}", lambda: score_features(frame, y)
    )
    yield time_against_peer("select_features", f"10 of {size}", lambda: select_features(x, y))
    yield time_against_peer(
        "compute_pairwise_information", size, lambda: compute_pairwise_information(x)
    )
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(path := Path(directory) / "table.csv", index=False)
        yield time_against_peer(
            "torchvis features", size, create_command_job("features", path, "--target", "target")
        )


def print_speed():
    print_table(HEADER, iterate_speed_rows())


if __name__ == "__main__":
    parts = {"accuracy": print_accuracy, "selection": print_selection, "speed": print_speed}
    for part in sys.argv[1:] or parts:
        parts[part]()
