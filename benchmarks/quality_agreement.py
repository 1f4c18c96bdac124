"""Spearman correlation with human scores, beside piq's metrics.

    python benchmarks/quality_agreement.py DATABASE... [--weights RUN/weights.pt]... [--held-out]

With --held-out, only every fifth reference is scored: those that a fit leaves out.
"""

import argparse
import dataclasses

import piq
from timing import print_table

import torchvis as tv
from torchvis.training.scores import select_held_out_references


def read_pairs(path, is_held_out):
    database = tv.data.read_database(path)
    if not is_held_out:
        return database
    references = select_held_out_references(database.pairs)
    pairs = [pair for pair in database.pairs if pair.reference in references]
    return dataclasses.replace(database, pairs=pairs)


def format_result(result):
    return "{:.3f} ({:.3f} to {:.3f})".format(result.spearman, *result.interval())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("databases", nargs="+")
    parser.add_argument("--weights", action="append", default=[])
    parser.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    metrics = {
        "PerceptualDistance": tv.PerceptualDistance(),
        "InformationFidelity": tv.InformationFidelity(),
        "HaarPSI": piq.haarpsi,
        "MDSI": piq.mdsi,
    } | {path: tv.PerceptualDistance(weights=path) for path in arguments.weights}
    results = [
        tv.quality.correlate_all(metrics, read_pairs(path, arguments.held_out))
        for path in arguments.databases
    ]
    print_table(
        ("Spearman", *arguments.databases),
        ([name, *(format_result(result[name]) for result in results)] for name in metrics),
    )
