"""The losses on class labels."""

import math

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torchvis import losses

MUTUAL, CONDITIONAL = losses.MutualInformation(), losses.ConditionalMutualInformation()
CODINGS = {
    "booleans": lambda labels: labels.bool(),
    "0 and 255": lambda labels: (255 * labels).byte(),
    "reversed": lambda labels: -labels,
    "floats": lambda labels: labels.float(),
    "column": lambda labels: labels[:, None],
    "integer one-hot": F.one_hot,
    "float one-hot": lambda labels: F.one_hot(labels, 300).float(),
    "array": lambda labels: labels.numpy(),
    "strings": lambda labels: tuple("ab"[label] for label in labels),
    "categorical": lambda labels: pd.Series(labels).map({0: "a", 1: "b"}).astype("category"),
}


def draw_classes(means, sample_count):
    labels = torch.randint(len(means), (sample_count,))
    return means[labels] + torch.randn(sample_count, means.shape[1]), labels


@pytest.mark.parametrize("name", CODINGS)
def test_result_ignores_label_coding_and_argument_order(name):
    x, labels = draw_classes(torch.eye(2, 4), 256)
    coded, expected = CODINGS[name](labels), MUTUAL(x, labels)
    assert_close(MUTUAL(x, coded), expected)
    assert_close(MUTUAL(coded, x), expected)
    assert abs(losses.Entropy()(coded) - 1) < 0.02
    assert abs(MUTUAL(coded, labels) - 1) < 0.02


@pytest.mark.parametrize(("class_count", "d"), [(2, 1), (3, 4), (10, 4)])
def test_mutual_information_follows_bayes_posterior(class_count, d):
    directions, errors = torch.randn(class_count, d), []
    for separation in (0, 0.5, 1, 2, 30):
        x, labels = draw_classes(separation * directions, 256 * 8)
        logits = -(x[:, None] - separation * directions).square().sum(2) / 2
        expected = math.log2(class_count) - F.cross_entropy(logits, labels) / math.log(2)
        values = torch.stack(list(map(MUTUAL, x.split(256), labels.split(256))))
        assert values.min() > -0.25 and values.max() <= math.log2(class_count)
        errors.append(abs(values.mean() - expected))
    assert sum(errors) / len(errors) < 0.1 and max(errors) < 0.25


def test_separated_classes_give_one_bit():
    assert abs(MUTUAL(*draw_classes(8 * torch.eye(11, 10)[[0, 10]], 1000)) - 1) < 0.02


def test_mutual_information_finds_parity():
    x = torch.randn(256, 2)
    assert MUTUAL(x, x.prod(1) > 0) > 0.7


@pytest.mark.parametrize("d", [16, 2048])
@pytest.mark.parametrize("order", ["sorted", "interleaved"])
def test_row_order_of_labels_creates_no_dependence(order, d):
    labels = torch.arange(256) // 128 if order == "sorted" else torch.arange(256) % 2
    assert abs(MUTUAL(torch.randn(256, d).relu(), labels)) < 0.1


def test_unique_labels_give_zero():
    assert abs(MUTUAL(torch.randn(64, 4), torch.arange(64))) < 1e-3


def test_wide_relu_embedding_keeps_label_information():
    latent, labels = draw_classes(6 * torch.eye(4, 8), 256)
    assert MUTUAL((latent @ torch.randn(8, 2048)).relu(), labels) > 1.9


def test_labels_in_collapsed_direction_are_found():
    x, labels = draw_classes(torch.tensor([[0.0, 0.0], [0.0, 4.0]]), 256)
    collapsed = x @ torch.tensor([[1.0, 1.0], [0.0, 1e-3]])
    assert_close(MUTUAL(collapsed, labels), MUTUAL(x, labels), atol=0.05, rtol=0)


def test_segmentation_labels_pair_with_feature_map():
    labels = torch.randint(2, (4, 8, 8))
    assert MUTUAL(torch.randn(4, 3, 8, 8) + 8 * labels[:, None], labels) > 0.95


def test_gradient_of_weak_dependence_matches_finite_differences():
    x, labels = draw_classes(0.1 * torch.eye(3).double(), 64)
    assert torch.autograd.gradcheck(lambda x: MUTUAL(x, labels), x.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("is_condition_continuous", [False, True])
def test_conditional_information_separates_attribute_from_target(is_condition_continuous):
    target, is_flipped = torch.randint(2, (1024,)), torch.rand(1024) < 0.11
    attribute = target ^ is_flipped  # H(attribute | target) is 0.5 bits.
    given = target + 0.05 * torch.randn(1024) if is_condition_continuous else target
    fair, leaky = (torch.randn(1024, 2) + 8 * label[:, None] for label in (target, attribute))
    assert MUTUAL(fair, attribute) > 0.4
    assert abs(CONDITIONAL(fair, attribute, given)) < 0.05
    assert abs(CONDITIONAL(attribute, leaky, given) - 0.5) < 0.08
    assert abs(CONDITIONAL(is_flipped, attribute, given) - 0.5) < 0.08
