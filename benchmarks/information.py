"""Flows, estimators and their commands, on three sizes."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from baselines import Knn, Rbig
from timing import HEADER, create_command_job, print_table, time_against_peer

import torchvis as tv


def draw_samples(n, d=6):
    z = torch.randn(n, d, generator=torch.Generator().manual_seed(n))
    return (z * z[:, :1].mul(0.3).exp()).cumsum(1)


def generate_rows():
    for n in (200, 5000, 50_000):
        x, size = draw_samples(n), f"{n:,} x 6"
        array = x.double().numpy()
        for flow_class in (tv.RBIG, tv.Gaussianizer):
            name, flow = flow_class.__name__, flow_class().fit(x)
            yield time_against_peer(f"{name}.fit", size, partial(flow_class().fit, x))
            yield time_against_peer(f"{name}.log_prob", size, partial(flow.log_prob, x))
            yield time_against_peer(f"{name}.sample", size, partial(flow.sample, n))
        for method, peer in (("flow", Rbig), ("rbig", Rbig), ("knn", Knn), ("gaussian", None)):
            job = partial(tv.info.total_correlation, array, method)
            peer_job = (peer.__name__, partial(peer.total_correlation, array)) if peer else ()
            yield time_against_peer(f"total_correlation, {method}", size, job, *peer_job)
        if n <= 5000:
            for name in ("mutual_information", "kl_divergence"):
                jobs = (
                    partial(getattr(m, name), array[:, :3], array[:, 3:]) for m in (tv.info, Rbig)
                )
                yield time_against_peer(name, size, next(jobs), "Rbig", next(jobs))
        reduction = partial(tv.info.redundancy_reduction, torch.tanh, x / 20)
        yield time_against_peer("redundancy_reduction, autograd", size, reduction)
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory) / "x.npy", draw_samples(5000).numpy())
        yield time_against_peer("torchvis --help", "", create_command_job("--help"))
        yield time_against_peer(
            "torchvis estimate entropy",
            "5,000 x 6",
            create_command_job("estimate", "entropy", path),
        )


if __name__ == "__main__":
    print_table(HEADER, generate_rows())
