"""The accuracy and the speed of `MutualInformation`, beside InfoNCE, MINE and CLUB.

channels: Gaussian channels of 20 + 20 dimensions. Each critic trains for 1,500 steps. The error is
    the mean distance from the true value of the last 200 batches of 128.
labels: Gaussian classes with a known posterior, in batches of 256.
probe: Encoders trained by maximising the loss and by cross-entropy, then read by a linear probe.
speed: One step with the gradient of the samples, in CPU time. The methods take turns.
"""

import argparse
import math
import time
from functools import partial
from statistics import fmean, median

import torch
import torch.nn.functional as F
from invariance_task import make_samples
from loss_exploitation import minimize_loss
from sklearn.linear_model import LogisticRegression
from timing import print_table
from torch import nn

import torchvis as tv

CHANNEL_DIM, CHANNEL_BATCH_SIZE, STEP_COUNT, SCORED_COUNT = 20, 128, 1500, 200
CHANNEL_BITS = (2, 5, 10, 20)
SEPARATIONS = (0, 0.5, 1, 2, 8)


def create_network(input_dim, output_dim):
    hidden = [nn.Linear(input_dim, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(256, output_dim))


class InfoNCE(nn.Module):
    def __init__(self, x_dim=CHANNEL_DIM, y_dim=CHANNEL_DIM):
        super().__init__()
        self.f, self.g = create_network(x_dim, 32), create_network(y_dim, 32)

    def forward(self, x, y):
        bound = (self.f(x) @ self.g(y).T).log_softmax(1).diagonal().mean() + math.log(len(x))
        return bound, -bound


class MINE(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.average = create_network(2 * CHANNEL_DIM, 1), 1.0

    def forward(self, x, y):
        joint = self.critic(torch.cat([x, y], 1)).mean()
        unpaired = self.critic(torch.cat([x, y.roll(1, 0)], 1)).clamp(max=60).exp().mean()
        self.average = 0.99 * self.average + 0.01 * unpaired.item()
        return joint - unpaired.log(), unpaired / self.average - joint


class CLUB(nn.Module):
    def __init__(self):
        super().__init__()
        self.conditional = create_network(CHANNEL_DIM, 2 * CHANNEL_DIM)

    def forward(self, x, y):
        mean, log_variance = self.conditional(x).chunk(2, 1)
        paired, unpaired = (y - mean).square(), (y.mean(0) - mean).square() + y.var(0)
        precision = (-log_variance).exp()
        bound = ((unpaired - paired) * precision).sum(1).mean() / 2
        return bound, (paired * precision + log_variance).mean()


class Torchvis(nn.Module):
    def forward(self, x, y):
        nats = tv.losses.MutualInformation()(x, y) * math.log(2)
        return nats, nats


def create_step(model):
    """Returns a function that takes one training step, and returns the estimate in nats."""
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, 1e-3, fused=True) if parameters else None

    def take_step(x, y):
        value, loss = model(x, y)
        loss.backward()
        if optimizer:
            optimizer.step()
            optimizer.zero_grad()
        return value.detach()

    return take_step


def measure_channel_error(method, bits):
    torch.manual_seed(0)
    rho, take_step, errors = (1 - 2 ** (-2 * bits / CHANNEL_DIM)) ** 0.5, create_step(method()), []
    for _ in range(SCORED_COUNT if method is Torchvis else STEP_COUNT):
        x, noise = torch.randn(2, CHANNEL_BATCH_SIZE, CHANNEL_DIM, requires_grad=True)
        value = take_step(x, rho * x + (1 - rho**2) ** 0.5 * noise)
        errors.append(abs(value.item() / math.log(2) - bits))
    return fmean(errors[-SCORED_COUNT:])


def print_channels(methods=(Torchvis, InfoNCE, MINE, CLUB)):
    errors = ([measure_channel_error(method, bits) for bits in CHANNEL_BITS] for method in methods)
    rows = ((method.__name__, *row, fmean(row)) for method, row in zip(methods, errors))
    print_table(["Error at", *(f"{bits} bits" for bits in CHANNEL_BITS), "Mean"], rows)


def measure_label_error(class_count, d, separation, batch_count=20):
    means = separation * torch.randn(class_count, d)
    labels = torch.randint(class_count, (batch_count * 256,))
    x = means[labels] + torch.randn(len(labels), d)
    logits = -torch.cdist(x, means).square() / 2
    expected = math.log2(class_count) - F.cross_entropy(logits, labels) / math.log(2)
    values = torch.stack(list(map(tv.losses.MutualInformation(), x.split(256), labels.split(256))))
    return (values - expected).abs().mean().item()


def print_labels():
    torch.manual_seed(0)
    shapes = [(2, 4), (3, 2), (5, 8), (10, 4), (10, 16)]
    errors = ([measure_label_error(*shape, s) for s in SEPARATIONS] for shape in shapes)
    rows = ((*shape, *row, fmean(row)) for shape, row in zip(shapes, errors))
    print_table(["Classes", "Width", *(f"Separation {s}" for s in SEPARATIONS), "Mean"], rows)


def measure_probe_accuracy(objective, seed, step_count=600):
    torch.manual_seed(seed)
    inputs, labels, _ = make_samples(48_000, 4, seed)
    layers = [nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 5)]
    encoder = nn.Sequential(*layers)

    def compute_loss():
        indices = torch.randint(40_000, (256,))
        return objective(encoder(inputs[indices]), labels[indices])

    minimize_loss(encoder.parameters(), compute_loss, step_count, 3e-3)
    code = encoder(inputs[40_000:]).detach()
    fit_code, test_code = ((code - code.mean(0)) / code.std(0)).chunk(2)
    fit_labels, test_labels = labels[40_000:].chunk(2)
    return LogisticRegression(max_iter=1000).fit(fit_code, fit_labels).score(test_code, test_labels)


def print_probe():
    objectives = {
        "MutualInformation": lambda code, labels: -tv.losses.MutualInformation()(code, labels),
        "Cross-entropy": F.cross_entropy,
    }
    rows = (
        (name, *(measure_probe_accuracy(objective, seed) for seed in range(3)))
        for name, objective in objectives.items()
    )
    print_table(["Accuracy", "Seed 0", "Seed 1", "Seed 2"], rows)


def time_steps(sample_count, x_dim, y_dim, is_label, round_count=15):
    x, y = (torch.randn(sample_count, d, requires_grad=True) for d in (x_dim, y_dim))
    labels = y.argmax(1)
    jobs = [
        partial(create_step(Torchvis()), x, labels if is_label else y),
        partial(
            create_step(InfoNCE(x_dim, y_dim)), x, F.one_hot(labels).float() if is_label else y
        ),
    ]
    milliseconds = [[] for _ in jobs]
    for _ in range(round_count):
        for job, times in zip(jobs, milliseconds):
            job()  # Refills the caches that the other method used.
            start = time.process_time()
            job()
            times.append(1e3 * (time.process_time() - start))
    ours, theirs = map(median, milliseconds)
    name = f"{sample_count} x {x_dim} and {y_dim} {'classes' if is_label else 'columns'}"
    return name, ours, theirs, theirs / ours


def print_speed():
    torch.set_num_threads(1)
    cases = [(128, 20, 20, False), (256, 8, 8, False), (256, 128, 128, False)]
    cases += [(256, 2048, 2048, False), (1024, 32, 32, False)]
    cases += [(256, 8, 4, True), (256, 64, 10, True), (1024, 32, 10, True)]
    print_table(["Input", "ms", "InfoNCE's ms", "Times faster"], (time_steps(*c) for c in cases))


if __name__ == "__main__":
    tables = {
        "channels": print_channels,
        "labels": print_labels,
        "probe": print_probe,
        "speed": print_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    for table in parser.parse_args().tables:
        tables[table]()
