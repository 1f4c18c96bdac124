"""Speed and memory of the quality metrics, the readers of tables and the commands."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import piq
import torch
from timing import HEADER, create_command_job, print_table, time_against_peer

import torchvis as tv
from torchvis.data.databases import read_database
from torchvis.data.distortions import write_pairs
from torchvis.data.tables import read_samples

SHAPES = [(1, 3, 64, 64), (1, 3, 384, 512), (8, 3, 256, 256), (1, 3, 1200, 1600)]


def time_metrics(shape):
    size = " x ".join(map(str, shape))
    x, y = torch.rand(shape), torch.rand(shape)
    distance, fidelity = tv.PerceptualDistance(), tv.InformationFidelity()

    def bind_forward(metric):
        return lambda: metric(x, y)

    def bind_backward(metric):
        return lambda: metric(x.clone().requires_grad_(), y).backward()

    yield time_against_peer(
        "PerceptualDistance", size, bind_forward(distance), "HaarPSI", bind_forward(piq.haarpsi)
    )
    peer = ("MS-SSIM", bind_backward(piq.multi_scale_ssim)) if shape[-1] > 160 else ()
    yield time_against_peer(
        "PerceptualDistance, with backward", size, bind_backward(distance), *peer
    )
    yield time_against_peer("PerceptualDistance.map", size, bind_forward(distance.map))
    aligning = tv.PerceptualDistance(align=True)
    yield time_against_peer(
        "PerceptualDistance(align=True)", size, lambda: aligning(y.roll(2, 3), y)
    )
    yield time_against_peer(
        "InformationFidelity", size, bind_forward(fidelity), "vif_p", bind_forward(piq.vif_p)
    )
    yield time_against_peer("InformationFidelity, with backward", size, bind_backward(fidelity))
    yield time_against_peer("ResponseDistance", size, bind_forward(tv.quality.ResponseDistance()))
    if shape[0] == 1:
        yield time_against_peer(
            "estimate_fidelity", size, bind_forward(tv.quality.estimate_fidelity)
        )


def time_samples(directory, count):
    path = directory / "samples.csv"
    pd.DataFrame(np.random.default_rng(0).normal(size=(count, 4))).to_csv(path, index=False)
    yield time_against_peer(
        "read_samples",
        f"{count:,} x 4",
        lambda: read_samples(path),
        "pandas",
        lambda: pd.read_csv(path),
    )


def time_databases(directory):
    table = write_pairs(tv.data.find_images(), directory).rename(columns={"strength": "score"})
    distance = tv.PerceptualDistance()
    for repeats in (200, 1):
        pd.concat([table] * repeats).to_csv(directory / "pairs.csv", index=False)
        size = f"{repeats * len(table):,} pairs"
        yield time_against_peer("read_database", size, lambda: read_database(directory))
    yield time_against_peer("correlate", size, lambda: tv.quality.correlate(distance, directory))
    yield time_against_peer(
        "Correlation.table", size, tv.quality.correlate(distance, directory).table
    )
    yield time_against_peer("torchvis correlate", size, create_command_job("correlate", directory))
    yield time_against_peer(
        "torchvis compare",
        "384 x 512",
        create_command_job("compare", directory / "0.png", directory / "0-jpeg-1.png"),
    )


def generate_rows(directory):
    for shape in SHAPES:
        yield from time_metrics(shape)
    for count in (100, 20_000, 200_000):
        yield from time_samples(directory, count)
    yield from time_databases(directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print_table(HEADER, generate_rows(Path(directory)))
