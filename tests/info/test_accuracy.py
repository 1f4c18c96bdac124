"""The estimators on distributions with known information."""

import numpy as np
import pytest
import tasks
from baselines import Knn
from embedding_tasks import EMBEDDING_TASKS, MANIFOLD_TASKS, PLANAR_TASKS
from further_tasks import FURTHER
from network_tasks import NETWORK_TASKS

from torchvis import info

ALL_TASKS = tasks.TASKS | FURTHER | NETWORK_TASKS | EMBEDDING_TASKS | MANIFOLD_TASKS | PLANAR_TASKS


def estimate_task(task, **options):
    return getattr(info, task.quantity)(*task.samples, **options)


def measure_error(name, row_count=10_000, seed=3, **options):
    task = tasks.make(name, row_count, seed, ALL_TASKS)
    return tasks.error(estimate_task(task, **options).value, task.truth)


@pytest.mark.parametrize("name", tasks.TASKS)
def test_default_method_on_main_tasks(name):
    # Divergences and natural mixtures have relative standard errors of 0.02 and more.
    is_noisy = name.startswith("KL") or "natural" in name
    assert measure_error(name) < (0.08 if is_noisy else 0.045)


@pytest.mark.parametrize("name", ["h spiral 2", "h cauchy 5", "T clusters 10", "I shear 4"])
def test_default_method_on_further_tasks(name):
    assert measure_error(name, 5000) < 0.06


@pytest.mark.parametrize(
    ("name", "row_count", "max_error"),
    [
        ("I labels 10, relu 64", 5000, 0.08),
        ("I labels 100, linear 256", 5000, 0.04),
        ("I views, fourier 128", 5000, 0.08),
        ("I views, linear 256", 5000, 0.04),
        ("I class views, relu 256", 3000, 0.04),
        ("I parity 3 of 6", 5000, 0.08),
        ("I checkerboard 6, 10 nuisance", 5000, 0.1),
        ("I swiss roll 2", 5000, 0.06),
    ],
)
def test_default_method_on_labels_embeddings_and_manifolds(name, row_count, max_error):
    assert measure_error(name, row_count) < max_error


def test_periodic_dependence_among_nuisance_columns_is_found():
    assert measure_error("I periodic 20, 15 nuisance", 5000) < 0.1


def test_independent_embeddings_have_no_information():
    task = tasks.make("I views, relu 64", 3000, tasks=NETWORK_TASKS)
    estimate = info.mutual_information(task.samples[0], task.samples[1][::-1])
    assert abs(estimate.raw_value) < 0.02


def test_many_independent_columns_have_no_total_correlation():
    x = np.random.default_rng(0).standard_normal((3000, 256))
    assert abs(info.total_correlation(x).raw_value) < 0.02


@pytest.mark.parametrize("name", PLANAR_TASKS)
def test_default_method_on_small_planar_tasks(name):
    assert measure_error(name, 1000) < (0.2 if "chessboard" in name else 0.1)


@pytest.mark.parametrize("method", ["rbig", "gaussian"])
@pytest.mark.parametrize("name", ["T gaussian 3", "I gaussian 27, noise 50%", "KL gaussian 10"])
def test_other_methods_on_gaussians(name, method):
    assert measure_error(name, 5000, 0, method=method) < 0.05


@pytest.mark.parametrize("seed", [0, 5])
def test_divergence_of_identical_distributions_is_zero(seed):
    assert measure_error("KL identical 10", seed=seed) < 0.01


def test_rbig_equations_6_and_7_differ_and_stay_near_the_truth():
    task = tasks.make("I gaussian 3, noise 0.05%", 3000)
    six, seven = (estimate_task(task, method="rbig", equation=n).value for n in (6, 7))
    assert 0.7 * task.truth < min(six, seven) < max(six, seven) < 1.02 * task.truth


@pytest.mark.parametrize("name", ["T student 10", "h banana 6", "I student 5", "KL warped 3"])
def test_neighbours_match_the_reference_implementation(name):
    task = tasks.make(name, 1000)
    expected = getattr(Knn, task.quantity)(*task.samples)
    assert estimate_task(task, method="knn").value == pytest.approx(expected, abs=1e-6)


def test_neighbours_count_alike_with_and_without_a_tree():
    task = tasks.make("I warped 10", 500)
    expected = Knn.mutual_information(*task.samples)
    assert estimate_task(task, method="knn").value == pytest.approx(expected, abs=1e-6)


def test_neighbour_offset_corrects_for_unequal_scales():
    x = np.random.default_rng(0).standard_normal((2000, 3)) * [1, 1, 1e-4]
    truth = 3 * 2.047 + np.log2(1e-4)
    assert info.entropy(x, "knn").value == pytest.approx(truth, abs=0.15)
    assert info.entropy(x, "knn", offset=False).value > truth + 2


@pytest.mark.parametrize(
    "name", ["T gaussian 3", "I gaussian 3, noise 0.05%", "h student 27", "I counts"]
)
def test_stderr_matches_the_spread_over_fresh_samples(name):
    estimates = [estimate_task(tasks.make(name, 2000, seed, ALL_TASKS)) for seed in range(20)]
    spread = np.std([estimate.value for estimate in estimates], ddof=1)
    assert 1 / 1.5 < np.mean([estimate.stderr for estimate in estimates]) / spread < 1.5


def test_estimate_warns_only_with_too_few_samples():
    assert estimate_task(tasks.make("T gaussian 3")).reliable
    assert "too few samples" in str(estimate_task(tasks.make("T student 10", 150)))
    assert estimate_task(tasks.make("T gaussian 3"), method="rbig").reliable


@pytest.mark.parametrize("name", ["T student 10", "T uniform mixture 10", "T natural colours 3"])
def test_rbig_warns_when_it_underestimates(name):
    task = tasks.make(name)
    estimate = estimate_task(task, method="rbig")
    assert estimate.value < 0.95 * task.truth and "not reach a Gaussian" in str(estimate)


@pytest.mark.parametrize("row_count", [120, 300])
def test_few_samples_of_many_dimensions_are_not_overfitted(row_count):
    task = tasks.make("I gaussian 27, noise 50%", row_count)
    estimate = estimate_task(task)
    assert tasks.error(estimate.value, task.truth) < 0.5 and not estimate.reliable
