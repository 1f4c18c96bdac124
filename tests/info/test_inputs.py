"""Ties, redundant columns, repeated rows, outliers and invalid input."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from torchvis import info

A, B, C = np.random.default_rng(0).standard_normal((3, 4000))
RELATED = 0.8 * A + 0.6 * B
TRUTH = -math.log2(0.6)
GAUSSIAN_ENTROPY = math.log2(2 * math.pi * math.e) / 2
METHODS = ["flow", "rbig", "knn", "gaussian"]
QUANTIZERS = {
    "4 levels": lambda v: np.digitize(v, [-0.7, 0, 0.7]),
    "256 levels": lambda v: np.clip(128 + 35 * v, 0, 255).astype(np.uint8),
    "relu": lambda v: np.maximum(v, 0),
    "sign": lambda v: v > 0,
}


@pytest.mark.parametrize("method", ["flow", "rbig", "knn"])
@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_ties_add_no_dependence(quantizer, method):
    a, b, c = map(QUANTIZERS[quantizer], (A, B, C))
    assert abs(info.mutual_information(a, b, method).raw_value) < 0.05
    assert abs(info.total_correlation(np.c_[a, b, c], method).raw_value) < 0.08


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_ties_remove_no_dependence(quantizer):
    # The reference counts many more samples on a fine grid.
    quantize, (u, v) = QUANTIZERS[quantizer], np.random.default_rng(1).standard_normal((2, 10**6))
    counts = np.histogram2d(*(quantize(w).astype(float) for w in (u, 0.8 * u + 0.6 * v)), 128)[0]
    truth = sum(stats.entropy(counts.sum(k), base=2) for k in (0, 1))
    truth -= stats.entropy(counts.ravel(), base=2)
    a, b = quantize(A), quantize(RELATED)
    assert info.mutual_information(a, b).value == pytest.approx(truth, abs=0.06)
    assert info.total_correlation(np.c_[a, b]).value == pytest.approx(truth, abs=0.06)


@pytest.mark.parametrize("method", METHODS)
def test_constant_columns_add_no_dependence(method):
    constant, expected = np.ones(len(A)), info.mutual_information(A, RELATED, method).value
    assert info.entropy(np.c_[A, constant], method).value == -math.inf
    assert info.total_correlation(np.c_[A, constant], method).value == 0
    assert info.mutual_information(constant, A, method).value == 0
    assert info.mutual_information(np.c_[A, constant, 3 * A], RELATED, method).value == expected


@pytest.mark.parametrize("method", METHODS)
def test_deterministic_columns_give_infinity_with_a_warning(method):
    grey = np.repeat(QUANTIZERS["256 levels"](A)[:, None], 3, 1)
    for estimate in (
        info.mutual_information(A, A, method),
        info.mutual_information(np.c_[A, B], (A + B).astype(np.float32), method),
        info.mutual_information((A + B).astype(np.float32), np.c_[A, B], method),
        info.mutual_information(A, np.exp(-A), method),
        info.total_correlation(np.c_[A, B, A], method),
        info.total_correlation(grey, method),
        info.kl_divergence(np.c_[A, A], np.c_[A, B], method),
    ):
        assert estimate.value == math.inf and estimate.warnings


@pytest.mark.parametrize("d", [1, 4])
def test_independent_samples_are_within_their_stderr_and_clipped(d):
    for seed in range(3):
        x, y = np.random.default_rng(seed).standard_normal((2, 200, d))
        estimate = info.mutual_information(x, y)
        assert abs(estimate.raw_value) <= min(3 * estimate.stderr, 0.1)
        assert estimate.value == max(estimate.raw_value, 0)


def test_one_outlier_does_not_change_estimates():
    clean = np.c_[A, RELATED]
    corrupt = clean.copy()
    corrupt[17, 0] = 1e12
    for quantity in (info.entropy, info.total_correlation, lambda x: info.mutual_information(*x.T)):
        assert quantity(corrupt).value == pytest.approx(quantity(clean).value, abs=0.02)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_total_correlation_ignores_units_and_row_order(scale):
    x = np.c_[A * scale, RELATED + 1e6][A.argsort()]
    assert info.total_correlation(x).value == pytest.approx(TRUTH, abs=0.05)


def test_timestamp_column_is_not_redundant():
    x = np.c_[C.astype(np.float32), A + 1e9]
    assert info.mutual_information(x, RELATED).value == pytest.approx(TRUTH, abs=0.05)
    assert info.entropy(x).value == pytest.approx(2 * GAUSSIAN_ENTROPY, abs=0.06)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("resampling", ["bootstrap", "repeat"])
def test_repeated_rows_give_the_result_of_the_distinct_rows(resampling, method):
    rows = np.random.default_rng(0).integers(2000, size=2000)
    rows = rows if resampling == "bootstrap" else np.arange(2000).repeat(10)
    assert abs(info.mutual_information(A[rows], B[rows], method).raw_value) < 0.06
    assert info.entropy(A[rows], method).value == pytest.approx(GAUSSIAN_ENTROPY, abs=0.08)


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_rounded_values_are_not_repeated_rows(decimals):
    assert info.entropy(A.round(decimals)).value == pytest.approx(GAUSSIAN_ENTROPY, abs=0.06)


@pytest.mark.parametrize("q_count", [2, 20])
def test_kl_divergence_counts_a_cluster_that_is_rare_in_q(q_count):
    p, q = np.random.default_rng(0).standard_normal((2, 2000, 2))
    p[:200] += 1e4
    q[:q_count] += 1e4
    expected = stats.entropy([200, 1800], [q_count, 2000 - q_count], base=2)
    assert info.kl_divergence(p, q).value == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(
    "x",
    [
        np.r_[A[:98], np.nan, np.inf],
        np.ma.masked_array(A[:100], np.arange(100) < 2),
        np.ma.masked_array(np.arange(100) % 3, np.arange(100) < 2),
        [*A[:98], None, None],
        pd.Series([1, 2] * 49 + [None, None], dtype="Int64"),
        pd.Series([True, False] * 49 + [None, None], dtype="boolean"),
        pd.Categorical(["a", "b"] * 49 + [None, None]),
        np.array(["a", "b"] * 49 + [None, pd.NA], dtype=object),
        ["a", "b"] * 49 + [math.nan, None],
        np.array([*range(98), "NaT", "NaT"], dtype="datetime64[s]"),
        pd.DataFrame({"a": pd.array([*A[:98], None, None], dtype="Float64"), "b": ["x", "y"] * 50}),
    ],
)
def test_missing_values_are_rejected_with_their_count(x):
    with pytest.raises(ValueError, match="2 of 100 samples"):
        info.entropy(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: info.entropy(np.ones((20, 50))), "20 samples of 50 dimensions"),
        (lambda: info.entropy([]), "got 0 samples"),
        (lambda: info.mutual_information(A, B[:100]), "4000 and 100"),
        (lambda: info.kl_divergence(A, np.c_[A, B]), "1 and 2 columns"),
        (lambda: info.entropy(A, "best"), "flow, rbig"),
        (lambda: info.entropy(A + 1j), "real numbers"),
        (lambda: info.entropy("samples.csv"), "got str, expected a dense array"),
        (lambda: info.entropy(A, k=5), "option k for method 'flow'"),
        (lambda: info.entropy(A, "knn", k=0), "k=0, expected an integer"),
        (lambda: info.entropy(A, "knn", k=2.5), "k=2.5, expected an integer"),
        (lambda: info.entropy(A[:20], "knn", k=20), "k=20 for 20 samples"),
        (lambda: info.entropy(A, "rbig", equation=5), "6 or 7"),
        (lambda: info.entropy(A, seed=None), "seed=None"),
        (lambda: info.transmitted_information(A, noise=0), "above 0"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("method", METHODS)
def test_minimum_sample_count_gives_finite_estimates(method):
    x, q = np.c_[A, B, C, A * B][:12], np.c_[C, B, A, B * C][-30:]
    assert math.isfinite(info.mutual_information(x[:, :2], x[:, 2:], method).value)
    assert math.isfinite(info.mutual_information(x, np.arange(12) % 3, method).value)
    assert math.isfinite(info.kl_divergence(x, q, method).value)


def test_total_correlation_accepts_half_precision_feature_maps():
    z = torch.randn(4, 2, 32, 32, requires_grad=True).cumsum(1)
    assert info.total_correlation(z.bfloat16()).value == pytest.approx(0.5, abs=0.06)


def test_estimates_ignore_the_default_dtype():
    x, y = np.c_[A, B, C][:300], RELATED[:300]

    def compute_estimates():
        return [
            info.entropy(np.c_[A, B + A**2, C][:400]).value,
            info.mutual_information(x, y > 0).value,
            info.mutual_information(np.maximum(x, 0), np.exp(y)).value,
            info.transmitted_information(x[:, :1]).value,
        ]

    expected = compute_estimates()
    torch.set_default_dtype(torch.float64)
    try:
        assert compute_estimates() == expected
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", METHODS)
def test_cuda_estimates_match_the_cpu(method):
    a, b = torch.from_numpy(A), torch.from_numpy(RELATED).exp()
    for y in (b, b > 1):
        expected = info.mutual_information(a, y, method).value
        actual = info.mutual_information(a.cuda(), y, method).value
        assert actual == pytest.approx(expected, abs=0.02)
