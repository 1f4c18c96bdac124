"""Training against the losses, checked by measures that the training did not see."""

import pytest
import torch
import torch.nn.functional as F
from loss_exploitation import minimize_loss
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from torchvis import info, losses


def compute_amari_index(product):
    p = product.abs()
    spread = sum((p.sum(k) / p.amax(k) - 1).sum() for k in (0, 1))
    return spread / (2 * len(p) * (len(p) - 1))


def score_probe(probe, code, labels):
    (fit_code, test_code), (fit_labels, test_labels) = code.detach().chunk(2), labels.chunk(2)
    return probe.fit(fit_code, fit_labels).score(test_code, test_labels)


@pytest.mark.parametrize(("uniform_count", "laplace_count"), [(2, 0), (3, 3)])
def test_total_correlation_unmixes_white_sources(uniform_count, laplace_count):
    def draw_sources():
        uniform = (torch.rand(128, uniform_count) - 0.5) * 12**0.5
        laplace = torch.distributions.Laplace(0, 0.5**0.5).sample((128, laplace_count))
        return torch.cat([uniform, laplace], 1)

    d = uniform_count + laplace_count
    mixing = torch.as_tensor(stats.ortho_group.rvs(d, random_state=1)).float()
    unmixing, loss = nn.Parameter(torch.eye(d)), losses.TotalCorrelation()
    assert compute_amari_index(mixing) > 0.2
    minimize_loss([unmixing], lambda: loss(draw_sources() @ mixing @ unmixing), 80 * d, 0.03)
    assert compute_amari_index(mixing @ unmixing) < 0.05


def test_transmitted_information_equalises_bounded_sensor():
    logits, edges = nn.Parameter(torch.zeros(24)), torch.linspace(0, 6, 25)
    loss = losses.TransmittedInformation(noise=0.01, relative=False)

    def draw_responses(count):
        x = torch.empty(count, 1).exponential_()
        return ((x - edges[:-1]) / edges.diff()).clamp(0, 1) @ logits.softmax(0)

    minimize_loss([logits], lambda: -loss(draw_responses(128)), 400, 0.1)
    assert stats.kstest(draw_responses(20_000).detach(), "uniform").statistic < 0.05


@pytest.mark.parametrize("width", [1, 6])
def test_mutual_information_removes_uncorrelated_nuisance(width):
    weights = nn.Parameter(torch.cat([torch.eye(width), torch.ones(1, width)]))

    def draw_pairs(count):
        nuisance = torch.randn(count, 1)
        inputs = torch.cat([torch.randn(count, width), nuisance.square() - 1], 1)
        return inputs @ weights, nuisance

    assert info.mutual_information(*draw_pairs(4000), method="knn").value > 0.4
    minimize_loss([weights], lambda: losses.MutualInformation()(*draw_pairs(128)), 200, 0.03)
    assert info.mutual_information(*draw_pairs(4000), method="knn").value < 0.03


def test_maximised_information_gives_linearly_separable_code():
    encoder = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 4))

    def draw_codes(count):
        x = torch.randn(count, 6)
        return encoder(x), 2 * (x[:, 0] * x[:, 1] > 0) + (x[:, 2] > 0)

    minimize_loss(
        encoder.parameters(), lambda: -losses.MutualInformation()(*draw_codes(128)), 200, 0.03
    )
    assert score_probe(LogisticRegression(max_iter=1000), *draw_codes(2000)) > 0.9


def test_penalty_removes_attribute_without_killing_relu_units():
    encoder = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 4), nn.ReLU())
    nn.init.constant_(encoder[2].bias, 0.1)
    head, penalty = nn.Linear(4, 2), losses.MutualInformation()

    def draw_codes(count):
        target, attribute = torch.randint(2, (2, count))
        means = torch.stack([4 * target + 3 * attribute, 6 * attribute, 0 * target, 0 * target], 1)
        return encoder(means - 2 + torch.randn(count, 4)), target, attribute

    def compute_loss():
        code, target, attribute = draw_codes(128)
        return F.cross_entropy(head(code), target) + penalty(code, attribute)

    minimize_loss([*encoder.parameters(), *head.parameters()], compute_loss, 300, 0.02)
    code, target, attribute = draw_codes(4000)
    assert (head(code).argmax(1) == target).float().mean() > 0.9
    assert (code > 0).any(0).sum() >= 3
    assert score_probe(KNeighborsClassifier(25), code / (code.std(0) + 1e-9), attribute) < 0.6
