"""Class labels and counts, in every coding."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from torchvis import info

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(3, size=600)
FEATURES = RNG.standard_normal((600, 1)) + 1.5 * CLASSES[:, None]
NAMES = np.array(["zebra", "ant", "mole"])
CODINGS = {
    "permuted": lambda y: np.array([255, 0, 7], np.uint8)[y],
    "floats": lambda y: np.array([-3.0, 1e6, 2])[y],
    "identifiers": lambda y: 10**18 + y,
    "strings": lambda y: NAMES[y],
    "list": lambda y: NAMES[y].tolist(),
    "categorical": lambda y: pd.Series(pd.Categorical(NAMES[y], ["unused", *NAMES])),
    "one-hot": lambda y: torch.eye(4)[y],
    "dummies": lambda y: pd.get_dummies(NAMES[y]),
}


@pytest.mark.parametrize("method", ["flow", "knn"])
@pytest.mark.parametrize("coding", CODINGS)
def test_estimates_ignore_the_coding_of_labels(coding, method):
    labels, expected = CODINGS[coding](CLASSES), info.mutual_information(FEATURES, CLASSES, method)
    assert info.mutual_information(FEATURES, labels, method) == expected
    assert info.entropy(labels, method).value == pytest.approx(math.log2(3), abs=0.01)


def test_label_information_is_symmetric_and_matches_quadrature():
    grid = np.linspace(-6, 9, 3001)
    density = stats.norm.pdf(grid, [[0], [1.5], [3]]).mean(0)
    truth = stats.entropy(density, base=2) + math.log2(0.005) - stats.norm.entropy() / math.log(2)
    estimate = info.mutual_information(FEATURES, CLASSES)
    assert estimate == info.mutual_information(CLASSES, FEATURES)
    assert estimate.value == pytest.approx(truth, abs=3 * estimate.stderr)


@pytest.mark.parametrize("method", ["flow", "knn", "gaussian"])
def test_separable_classes_give_at_most_their_entropy(method):
    labels = np.arange(1000) % 2
    x = np.random.default_rng(0).standard_normal((1000, 10))
    x[:, 0] += 8 * labels
    value = info.mutual_information(x, 255 * labels, method).value
    assert (0.99 if method == "flow" else 0) < value <= 1
    assert info.entropy(255 * labels, method).value == 1


def test_noisy_labels_of_separable_classes_are_calibrated():
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=4000)
    x = 20 * classes + rng.standard_normal(4000)
    labels = np.where(rng.random(4000) < 0.2, rng.integers(4, size=4000), classes)
    truth = 2 - stats.entropy([0.85, 0.05, 0.05, 0.05], base=2)
    assert info.mutual_information(x, labels).value == pytest.approx(truth, abs=0.07)


def test_random_labels_of_wide_features_give_zero():
    rng = np.random.default_rng(0)
    estimate = info.mutual_information(rng.standard_normal((400, 300)), rng.integers(40, size=400))
    assert abs(estimate.raw_value) < 0.05 and "too few samples" in str(estimate)


@pytest.mark.parametrize("class_count", [6, 100])
def test_information_between_labels_is_not_biased_by_sparse_counts(class_count):
    a, b = np.random.default_rng(0).integers(class_count, size=(2, 4000))
    assert info.mutual_information(a, b).value < 0.01
    assert info.mutual_information(a, a.astype(str)).value == pytest.approx(
        math.log2(class_count), abs=0.03
    )


def test_entropy_of_integers_is_shannons():
    rng = np.random.default_rng(0)
    assert info.entropy(np.zeros(20, int)).value == 0
    x = 10 * rng.integers(100, size=(4000, 2))
    assert info.entropy(x).value == pytest.approx(2 * math.log2(100), abs=0.05)


def test_mixed_table_is_encoded_by_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"colour": NAMES[CLASSES], "size": rng.standard_normal(600)})
    labels = (CLASSES == 1) ^ (table["size"] > 0)
    assert info.mutual_information(table, labels).value > 0.85


def test_kl_divergence_of_labels_is_the_plug_in_value():
    p, q = ["b"] * 30 + ["a"] * 70, ["c"] * 100 + ["a"] * 50 + ["b"] * 50
    assert info.kl_divergence(p, q).value == pytest.approx(
        stats.entropy([70, 30, 0], [50, 50, 100], base=2)
    )
    estimate = info.kl_divergence(q, p)
    assert estimate.value == math.inf and "category c " in estimate.warnings[0]
    assert "category 7 " in str(info.kl_divergence([1, 7] * 20, [1, 2] * 20))


def test_conditional_information_accepts_labels_in_each_position():
    rng = np.random.default_rng(0)
    sign, (x, noise) = rng.choice([-1, 1], 3000), rng.standard_normal((2, 3000))
    y = sign * x + noise
    assert info.conditional_mutual_information(x, y, sign).value == pytest.approx(0.5, abs=0.06)
    a, b = rng.random((2, 3000)) < 0.5
    assert info.conditional_mutual_information(a, b, a ^ b).value == pytest.approx(1, abs=0.01)
    assert info.conditional_mutual_information(x, a, (x > 0) ^ a).value > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_label_information_matches_the_cpu():
    labels = torch.randint(10, (3000,))
    x = (torch.randn(10, 100)[labels] / 4 + torch.randn(3000, 100)).relu()
    expected = info.mutual_information(x, labels).value
    actual = info.mutual_information(x.cuda(), labels.numpy().astype(str)).value
    assert actual == pytest.approx(expected, abs=0.05)
