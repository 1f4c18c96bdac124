"""Removes an attribute from a code, with `MutualInformation` and with its peers.

Each row is one penalty at one weight on `invariance_task.py`, averaged over the seeds. The leak is
the accuracy above chance of a probe that is fitted afterwards, on fresh samples.
"""

import argparse
from statistics import fmean

import torch
import torch.nn.functional as F
from invariance_task import compute_hsic, evaluate_penalty
from timing import print_table
from torch import nn

import torchvis as tv

SETTINGS = {
    "default": {},
    "relu": {"relu": True},
    "wide": {"code_dim": 64},
    "binary": {"attribute_count": 2},
    "all": {"relu": True, "code_dim": 64, "attribute_count": 2},
}
WEIGHTS = {
    "none": [0.0],
    "torchvis": [0.3, 1.0],
    "hsic": [3.0, 10.0, 30.0],
    "adversary": [0.3, 1.0, 3.0],
    "club": [0.1, 0.3, 1.0],
}
# A critic that takes one step per step of the encoder lags behind it.
CRITIC_STEP_COUNT = 3


class Critic:
    """A classifier of the attribute with its own optimiser, trained on each batch."""

    def __init__(self, code_dim, attribute_count, device):
        self.network = nn.Sequential(
            nn.BatchNorm1d(code_dim, affine=False),
            nn.Linear(code_dim, 128),
            nn.ReLU(),
            nn.Linear(128, attribute_count),
        ).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), 3e-3, fused=True)

    def fit_and_predict(self, code, attribute):
        for _ in range(CRITIC_STEP_COUNT):
            self.optimizer.zero_grad()
            F.cross_entropy(self.network(code.detach()), attribute).backward()
            self.optimizer.step()
        return self.network(code).log_softmax(1)

    def compute_adversarial_penalty(self, code, attribute):
        return -F.nll_loss(self.fit_and_predict(code, attribute), attribute)

    def compute_club_penalty(self, code, attribute):
        log_probabilities = self.fit_and_predict(code, attribute)
        unpaired = log_probabilities.mean(0)[attribute].mean()
        return -F.nll_loss(log_probabilities, attribute) - unpaired


def create_penalty(name, device, code_dim=8, attribute_count=4, relu=False):
    critic = Critic(code_dim, attribute_count, device)
    return {
        "none": lambda code, attribute: 0.0,
        "torchvis": tv.losses.MutualInformation(),
        "hsic": compute_hsic,
        "adversary": critic.compute_adversarial_penalty,
        "club": critic.compute_club_penalty,
    }[name]


def measure_penalty(name, weight, setting, seed_count, device):
    results = []
    for seed in range(seed_count):
        torch.manual_seed(seed)
        penalty = create_penalty(name, device, **setting)
        results.append(evaluate_penalty(penalty, weight, **setting, seed=seed, device=device))
    leaks = [result.leak for result in results]
    return fmean(result.target_accuracy for result in results), fmean(leaks), max(leaks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--penalties", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--seed-count", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    rows = (
        (
            setting,
            name,
            weight,
            *measure_penalty(name, weight, SETTINGS[setting], options.seed_count, options.device),
        )
        for setting in options.settings
        for name in options.penalties
        for weight in WEIGHTS[name]
    )
    print_table(["Setting", "Penalty", "Weight", "Accuracy", "Leak", "Worst leak"], rows)
