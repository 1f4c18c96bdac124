"""Mutual information by scikit-learn, a linear probe, InfoNCE and MINE, with their usual settings.

Each function takes paired arrays and returns bits, or NaN where the method does not apply. Trained
models are scored on a held-out fifth of the rows, and keep their best epoch there.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from torch import nn

LN2 = math.log(2)
WIDTH, EMBEDDING_WIDTH, BATCH_SIZE, LEARNING_RATE = 256, 32, 256, 1e-3
MAX_EPOCHS, MAX_STALLED_EPOCHS = 50, 5


def estimate_by_columns(x: np.ndarray, y: np.ndarray) -> float:
    """The sum of ``mutual_info_classif`` over the columns, capped at the labels' entropy."""
    if y.ndim > 1:
        return math.nan
    return min(mutual_info_classif(x, y, random_state=0).sum(), stats.entropy(np.bincount(y))) / LN2


def estimate_by_probe(x: np.ndarray, y: np.ndarray) -> float:
    """The labels' entropy less the cross-entropy of the best of three logistic regressions."""
    if y.ndim > 1:
        return math.nan
    x, split, losses = scale(x), int(0.8 * len(x)), []
    is_seen = np.isin(y[split:], y[:split])
    for penalty in (100, 10, 1):
        probe = LogisticRegression(alpha=penalty, max_iter=1000).fit(x[:split], y[:split])
        probabilities = probe.predict_proba(x[split:][is_seen])
        losses.append(log_loss(y[split:][is_seen], probabilities, labels=probe.classes_))
    return (stats.entropy(np.bincount(y)) - min(losses)) / LN2


def estimate_by_infonce(x: np.ndarray, y: np.ndarray) -> float:
    def compute_bound(scores: torch.Tensor) -> torch.Tensor:
        return math.log(len(scores)) - F.cross_entropy(scores, torch.arange(len(scores)))

    return train_critic(x, y, compute_bound)


def estimate_by_mine(x: np.ndarray, y: np.ndarray) -> float:
    def compute_bound(scores: torch.Tensor) -> torch.Tensor:
        n = len(scores)
        negatives = scores.masked_fill(torch.eye(n, dtype=torch.bool), -math.inf)
        return scores.diagonal().mean() - negatives.logsumexp((0, 1)) + math.log(n * (n - 1))

    return train_critic(x, y, compute_bound)


def train_critic(x: np.ndarray, y: np.ndarray, compute_bound) -> float:
    """Trains a separable critic of two networks by Adam."""
    torch.manual_seed(0)
    pair = [
        F.one_hot(torch.from_numpy(v)).float()
        if v.ndim == 1
        else torch.from_numpy(scale(v)).float()
        for v in (x, y)
    ]
    networks = nn.ModuleList(
        nn.Sequential(nn.Linear(v.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, EMBEDDING_WIDTH))
        for v in pair
    )
    optimiser, split = torch.optim.Adam(networks.parameters(), LEARNING_RATE), int(0.8 * len(x))

    def evaluate_bound(rows) -> torch.Tensor:
        return compute_bound(networks[0](pair[0][rows]) @ networks[1](pair[1][rows]).T)

    bounds = []
    while len(bounds) < MAX_EPOCHS:
        for rows in torch.randperm(split).split(BATCH_SIZE):
            optimiser.zero_grad()
            (-evaluate_bound(rows)).backward()
            optimiser.step()
        with torch.no_grad():
            bounds.append(float(evaluate_bound(slice(split, None))))
        if np.argmax(bounds) < len(bounds) - MAX_STALLED_EPOCHS:
            break
    return max(bounds) / LN2


PEERS = {
    "mutual_info_classif": estimate_by_columns,
    "linear-probe": estimate_by_probe,
    "infonce": estimate_by_infonce,
    "mine": estimate_by_mine,
}
