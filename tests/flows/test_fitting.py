"""The search, EM, ICA and the tests of Gaussianity, each on its own."""

import math
from types import SimpleNamespace

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from torchvis.flows import fast_ica
from torchvis.flows.fitting import em, ica
from torchvis.flows.fitting.adam import AveragedAdam
from torchvis.flows.fitting.candidate import (
    CandidateFlow,
    clamp_outlier_log_prob,
    select_simplest_best,
)
from torchvis.flows.fitting.gaussianity import measure_dependence, measure_non_gaussianity
from torchvis.flows.fitting.search import Strategy, estimate_remaining_gain, evaluate_candidates
from torchvis.flows.moves import CLOSED_FORM_MOVES, DEFAULT_STRATEGY
from torchvis.flows.steps.linear import fit_whitening
from torchvis.flows.steps.marginal import fit_marginal
from torchvis.flows.steps.mixture import Mixture, StudentMixtureParameters


def start_flow(x):
    return CandidateFlow.from_samples(x.double(), 0)


def create_component(nu=10.0):
    return StudentMixtureParameters(
        torch.zeros(1), torch.zeros(1, 2), torch.eye(2)[None], torch.tensor([nu])
    )


def test_remaining_gain_sums_a_geometric_series():
    assert estimate_remaining_gain([0.0]) == math.inf
    assert estimate_remaining_gain([0, 1, 1.6]) == pytest.approx(0.6 * 0.6 / 0.4)


def test_evaluation_stops_a_candidate_that_cannot_catch_up():
    leading, trailing = (
        iter([SimpleNamespace(score=score) for score in scores])
        for scores in ([5, 6, 7, 6.5], [0, 0.1, 0.2, 9])
    )
    best = evaluate_candidates([leading, trailing], -math.inf)
    assert (best[0].score, best[1].score) == (7, 0.1) and next(trailing).score == 0.2


def test_selection_prefers_the_simpler_flow_unless_the_gain_is_significant():
    z = torch.randn(2000, 2)
    for x, expected_index in ((z, 0), (z.cumsum(1), 1)):
        flows = [start := start_flow(x), start.fit_step(fit_whitening)]
        assert select_simplest_best(flows) is flows[expected_index]


def test_selection_rejects_a_flow_that_fails_on_a_training_outlier():
    x = torch.randn(1000, 1)
    x[:3, 0], x[-1] = torch.tensor([80.0, -30, 10]), 6
    flows = [start := start_flow(x), start.fit_step(fit_marginal)]
    assert select_simplest_best(flows) is flows[1]


def test_clamping_limits_one_outlier_but_not_overfitting():
    log_prob = torch.zeros(1000)
    log_prob[-1] = -math.inf
    assert clamp_outlier_log_prob(log_prob, 800).min() == -10
    log_prob[-20:] = -500
    assert clamp_outlier_log_prob(log_prob, 800)[-2] == -500


def test_search_skips_later_tiers_once_converged():
    calls = []
    strategy = Strategy([CLOSED_FORM_MOVES, [lambda flow: calls.append(flow) or iter(())]], 2)
    assert strategy.search_flow(start_flow(torch.randn(3000, 3).cumsum(1))).is_converged
    assert not calls


def test_subsampling_grows_as_the_square_root():
    counts = [len(DEFAULT_STRATEGY.select_rows(n, 100, 0)) for n in (15_000, 90_000, 360_000)]
    assert counts == [15_000, 30_000, 60_000]


def test_em_recovers_a_student_distribution():
    law = stats.multivariate_t([1, -2], [[2, 0.8], [0.8, 1]], df=4, seed=0)
    x = torch.from_numpy(law.rvs(10_000))
    fitted = em.run_em(create_component(), x.float())
    assert fitted.freedoms.item() == 4
    log_prob = Mixture().set_parameters(fitted).compute_log_prob(x)
    assert log_prob.mean() == pytest.approx(law.logpdf(x).mean(), abs=0.003)


def test_em_iterations_raise_the_likelihood():
    x = torch.randn(2000, 2) + 4 * torch.randint(2, (2000, 1))
    mixture, likelihoods = em.split_components(create_component(), torch.tensor([True]), x[:2]), []
    for _ in range(6):
        mixture, likelihood = em.run_em_iteration(mixture, em.partition_rows(mixture, x), False)
        likelihoods.append(likelihood)
    assert likelihoods == sorted(likelihoods)


def test_sparse_em_matches_dense_em(monkeypatch):
    x = 12 * torch.randn(16, 2)[torch.randint(16, (3000,))] + torch.randn(3000, 2)
    mixture = next(m for m in em.grow_mixtures(x, torch.eye(2)) if len(m.means) >= 12)
    expected = em.run_em_iteration(mixture, em.partition_rows(mixture, x), False)[1]
    monkeypatch.setattr(em, "SPARSE_MULTIPLICATIONS", 0)
    blocks = em.partition_rows(mixture, x)
    assert {len(block.components) for block in blocks} == {em.ACTIVE_COMPONENTS}
    assert em.run_em_iteration(mixture, blocks, False)[1] == pytest.approx(expected, rel=1e-3)


def test_splitting_keeps_the_mean_and_the_scale_matrix():
    unwhitening = torch.tensor([[3.0, 0], [0, 1]])
    halves = em.split_components(create_component(), torch.tensor([True]), unwhitening)
    scales = (halves.whiteners.mT @ halves.whiteners).inverse()
    assert_close(scales.mean(0) + halves.means.T @ halves.means / 2, torch.eye(2))
    assert_close(halves.means.abs(), torch.tensor([[0.5**0.5, 0]] * 2))


def test_fast_ica_recovers_uniform_sources():
    rotation = torch.as_tensor(stats.ortho_group.rvs(4, random_state=0)).float()
    white = (torch.rand(5000, 4) - 0.5) * 12**0.5 @ rotation
    assert (rotation @ fast_ica(white)).abs().amax(0).min() > 0.99


@pytest.mark.parametrize("law", [stats.expon(), stats.cauchy()])
def test_ica_recovers_skewed_and_heavy_tailed_sources(law):
    mixing = torch.randn(3, 3, dtype=torch.float64)
    x = torch.from_numpy(law.rvs((4000, 3), random_state=0)) @ mixing
    product = (mixing @ ica.fit_ica(x).matrix).abs()
    assert (product.amax(0) / product.sum(0)).min() > 0.95


@pytest.mark.parametrize("law", [stats.norm(), stats.expon(), stats.cauchy(), stats.uniform()])
def test_spacing_entropies_match_scipy(law):
    x = torch.from_numpy(law.rvs((20_000, 4), random_state=0))
    assert ica.estimate_spacing_entropies(x).mean() == pytest.approx(law.entropy(), abs=0.015)


def test_gaussianity_tests_detect_only_real_departures():
    a, b = torch.randn(2, 4000, 3)
    assert not measure_non_gaussianity(a).exceeds() and not measure_dependence(a, b).exceeds()
    same_magnitude = a.abs() * b.sign()
    assert measure_dependence(a, same_magnitude).exceeds()
    assert measure_non_gaussianity(torch.cat([a, same_magnitude], 1)).exceeds()


def test_adam_minimises_a_quadratic_and_keeps_masked_weights():
    optimiser = AveragedAdam([torch.zeros(2)], torch.zeros(()), [torch.tensor([1.0, 0])])
    with torch.no_grad():
        for _ in range(300):
            optimiser.update_weights([optimiser.weights[0] - 1], 0.05)
    assert_close(optimiser.copy_averaged_weights()[0], torch.tensor([1.0, 0]), atol=0.01, rtol=0)
