"""Accuracy against bits on CIFAR-10, beside the variational bottleneck (Alemi et al. 2017).

Both train the same two-layer encoder on frozen ResNet-18 features. Accuracy is that of one noisy
code per test image. Neither method's own bound is trusted: I(Z; X) comes from the mixture of the
test images' code distributions, which is exact for that set of images.
"""

import argparse
import io
import math
import zipfile
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from loss_exploitation import minimize_loss
from matplotlib.figure import Figure
from PIL import Image
from timing import print_table
from torch import nn

from torchvis.training.bottleneck import InformationBottleneck

BATCH_SIZE, STEP_COUNT, LEARNING_RATE = 256, 800, 3e-3
IMAGE_SIZE, HIDDEN_DIM, CODE_DIM, CLASS_COUNT = 64, 128, 16, 10
BETAS = {
    "torchvis": (0.01, 0.04, 0.1, 0.2, 0.3),
    "variational": (0.01, 0.03, 0.1, 0.25, 0.4, 0.55),
}
NOISE_DRAW_COUNT = 5


@torch.no_grad()
def compute_features(path, backbone, device):
    """Returns (features, labels) of the training images and of the test images."""
    backbone, splits = backbone.eval().to(device, memory_format=torch.channels_last), []
    mean, std = (torch.tensor(backbone.pretrained_cfg[k], device=device) for k in ("mean", "std"))
    with zipfile.ZipFile(path) as archive:
        for split in ("train", "test"):
            names = sorted(n for n in archive.namelist() if n.startswith(split) and n.endswith("g"))
            pixels = np.stack([Image.open(io.BytesIO(archive.read(name))) for name in names])
            images = ((torch.tensor(pixels, device=device) / 255 - mean) / std).permute(0, 3, 1, 2)
            with torch.autocast(device, torch.bfloat16):
                resized = (F.interpolate(x, IMAGE_SIZE, mode="bilinear") for x in images.split(100))
                features = torch.cat([backbone(x) for x in resized]).float()
            labels = np.unique([name.split("/")[1] for name in names], return_inverse=True)[1]
            splits.append((features, torch.tensor(labels, device=device)))
    return splits


def create_encoder(feature_dim):
    return nn.Sequential(
        nn.BatchNorm1d(feature_dim), nn.Dropout(0.2), nn.Linear(feature_dim, HIDDEN_DIM), nn.ReLU()
    )


def train_torchvis(draw_batch, beta, feature_dim, device):
    """Returns a map from features to the code's mean and standard deviation, and the classifier."""
    model = InformationBottleneck(
        create_encoder(feature_dim), CODE_DIM, beta, class_count=CLASS_COUNT
    ).to(device)
    model(draw_batch()[0])  # Gives the lazy layer its shape.

    def compute_loss():
        features, labels = draw_batch()
        terms = model.compute_terms(model(features), labels)
        return terms["loss"] + terms["probe_loss"]

    probe = {"params": model.probe.parameters(), "lr": 10 * LEARNING_RATE}
    minimize_loss(
        [{"params": model.network.parameters()}, probe], compute_loss, STEP_COUNT, LEARNING_RATE
    )
    model.eval()
    return lambda features: (mean := model(features), torch.ones_like(mean)), model.probe


def train_variational(draw_batch, beta, feature_dim, device):
    """As `train_torchvis`, with cross-entropy plus the divergence from a Gaussian prior."""
    network = create_encoder(feature_dim).append(nn.Linear(HIDDEN_DIM, 2 * CODE_DIM)).to(device)
    classifier = nn.Linear(CODE_DIM, CLASS_COUNT).to(device)

    def encode_batch(features):
        mean, spread = network(features).chunk(2, 1)
        return mean, F.softplus(spread)

    def compute_loss():
        features, labels = draw_batch()
        mean, std = encode_batch(features)
        rate = ((mean.square() + std.square() - 1) / 2 - std.log()).sum(1).mean()
        return F.cross_entropy(classifier(mean + std * torch.randn_like(std)), labels) + beta * rate

    head = {"params": classifier.parameters(), "lr": 10 * LEARNING_RATE}
    minimize_loss([{"params": network.parameters()}, head], compute_loss, STEP_COUNT, LEARNING_RATE)
    network.eval()
    return encode_batch, classifier


@torch.no_grad()
def evaluate_code(encode_batch, classifier, features, labels):
    """Returns I(Z; X) in bits, and the accuracy."""
    (mean, std), results = encode_batch(features), []
    precision = std**-2
    offset = (mean.square() * precision / 2 + std.log()).sum(1)
    for _ in range(NOISE_DRAW_COUNT):
        z = mean + std * torch.randn_like(std)
        log_densities = z @ (mean * precision).T - z.square() @ precision.T / 2 - offset
        nats = log_densities.log_softmax(1).diagonal().mean() + math.log(len(z))
        accuracy = (classifier(z).argmax(1) == labels).float().mean()
        results.append(torch.stack([nats / math.log(2), accuracy]))
    return torch.stack(results).mean(0).tolist()


def measure_curves(splits, device):
    (features, labels), test = splits

    def draw_batch():
        indices = torch.randint(len(features), (BATCH_SIZE,), device=device)
        return features[indices], labels[indices]

    for name, train in {"torchvis": train_torchvis, "variational": train_variational}.items():
        for beta in BETAS[name]:
            torch.manual_seed(0)
            model = train(draw_batch, beta, features.shape[1], device)
            yield name, beta, *evaluate_code(*model, *test)


def plot_curves(rows, path):
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    for name in BETAS:
        axes.plot(*zip(*(row[2:] for row in rows if row[0] == name)), "o-", label=name)
    axes.set(xlabel="I(Z; X), bits", ylabel="test accuracy")
    axes.legend()
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="train/CLASS/*.jpg and test/CLASS/*.jpg, zipped")
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    splits = compute_features(options.archive, backbone, options.device)
    rows = list(measure_curves(splits, options.device))
    print_table(["Method", "β", "I(Z; X), bits", "Accuracy"], rows)
    if options.figure:
        plot_curves(rows, options.figure)
