"""Label information and its cost at five layers of a pretrained ResNet-18, beside a linear probe.

python benchmarks/networks.py IMAGES

IMAGES has a subdirectory per class, as CIFAR-10's test set does. It needs timm.
"""

import math
import sys
import time

import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from torchvis.info import layer_information

LAYERS = ["maxpool", "layer1", "layer2", "layer3", "layer4"]
IMAGE_COUNT, SIDE_LENGTH = 2000, 128


def load_batches(directory, model):
    normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    steps = [v2.Resize((SIDE_LENGTH, SIDE_LENGTH)), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    images = ImageFolder(directory, v2.Compose([*steps, normalise]))
    indices = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    return list(DataLoader(images, 50, sampler=indices[:IMAGE_COUNT].tolist()))


def compute_mean_features(model, batches):
    features = {name: [] for name in LAYERS}
    hooks = [
        model.get_submodule(name).register_forward_hook(
            lambda module, inputs, output, parts=parts: parts.append(output.mean((2, 3)))
        )
        for name, parts in features.items()
    ]
    with torch.no_grad():
        for images, _ in batches:
            model(images)
    for hook in hooks:
        hook.remove()
    return {name: torch.cat(parts).numpy() for name, parts in features.items()}


def estimate_with_probe(features, labels):
    """H(labels) minus the cross-validated cross-entropy of tuned logistic regression, in bits."""
    losses = []
    for penalty in (1, 10, 30, 100):
        probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=penalty, max_iter=300))
        losses.append(-cross_val_score(probe, features, labels, scoring="neg_log_loss").mean())
    return (
        float(torch.special.entr(labels.bincount() / len(labels)).sum()) - min(losses)
    ) / math.log(2)


if __name__ == "__main__":
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    batches = load_batches(sys.argv[1], model)
    start = time.process_time()
    features = compute_mean_features(model, batches)
    forward_seconds = time.process_time() - start
    result = layer_information(model, batches, LAYERS)
    extra_seconds = time.process_time() - start - 2 * forward_seconds
    print(f"CPU seconds: {forward_seconds:.0f} for the forward passes, {extra_seconds:.0f} beyond")
    labels = torch.cat([labels for _, labels in batches])
    print_table(
        ["Layer", "Total correlation", "Transmitted", "Label information", "stderr", "Probe"],
        (
            [
                name,
                layer.total_correlation.value,
                layer.transmitted_information.value,
                layer.label_information.value,
                layer.label_information.stderr,
                estimate_with_probe(features[name], labels),
            ]
            for name, layer in result.items()
        ),
    )
