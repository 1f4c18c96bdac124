import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import torchvis as tv
from torchvis.data.databases import Database, Pair, read_database
from torchvis.quality import Correlation, correlate


def compute_mse(image, reference):
    return (image - reference).square().mean()


def create_correlation(values, scores, references=10, kinds="ab"):
    pairs = [
        Pair(Path(str(i * references // len(scores))), Path(), score, kinds[i % len(kinds)])
        for i, score in enumerate(scores)
    ]
    return Correlation(np.asarray(values, dtype=float), Database(Path(), pairs))


def test_correlate_matches_scipy_on_tied_scores(database):
    result, table = correlate(compute_mse, database), pd.read_csv(database / "pairs.csv")
    values = [
        -compute_mse(
            tv.read_image(database / row.distorted), tv.read_image(database / row.reference)
        ).item()
        for row in table.itertuples()
    ]
    assert result.sign == -1
    assert "fall as the scores rise" in result.notes[0]
    assert result.spearman == pytest.approx(stats.spearmanr(values, table.score).statistic)
    assert result.kendall == pytest.approx(stats.kendalltau(values, table.score).statistic)
    assert result.pearson_raw == pytest.approx(stats.pearsonr(values, table.score).statistic)
    assert result.pearson > result.pearson_raw


def test_logistic_fit_matches_curve_fit():
    def compute_curve(x, a, b, c, d, e):
        return a * special.expit(b * (x - c)) + d * x + e

    rng, truth = np.random.default_rng(0), (60, 0.4, 30, 0.2, 5)
    x = rng.uniform(15, 50, 300)
    scores = compute_curve(x, *truth) + rng.normal(0, 5, 300)
    direct = compute_curve(x, *optimize.curve_fit(compute_curve, x, scores, truth)[0])
    expected = stats.pearsonr(direct, scores).statistic
    assert create_correlation(1e-6 * x, scores).pearson == pytest.approx(expected, abs=1e-6)
    assert create_correlation(x, -scores).pearson == pytest.approx(expected, abs=1e-6)


def test_logistic_fit_is_monotonic():
    scores = np.array([1, 2, 3, 4, 1, 2, 3, 4])
    result = create_correlation(range(8), scores)
    assert (np.diff(result.fitted) >= -1e-9).all()
    # No monotonic curve fits better than isotonic regression, and a line is one such curve.
    bound = stats.pearsonr(optimize.isotonic_regression(scores).x, scores).statistic
    assert result.pearson_raw < result.pearson <= bound


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 9)), min_size=2, max_size=20))
def test_logistic_fit_is_monotonic_for_any_scores(rows):
    result = create_correlation(*zip(*sorted(rows)))
    steps = np.diff(result.fitted)
    assert (steps > -1e-6).all() or (steps < 1e-6).all()


def test_table_is_negative_for_a_reversed_kind():
    table = (
        create_correlation([1, 20, 2, 19, 3, 18], [1, 10, 2, 11, 3, 12], 1)
        .table()
        .set_index("kind")
    )
    assert table.spearman[["a", "b"]].tolist() == pytest.approx([1, -1])
    assert table.spearman_low.isna().all()


def test_interval_resamples_references():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=30)
    values = scores + rng.normal(size=30)
    once = create_correlation(values, scores, 30).interval()
    assert once[0] < stats.spearmanr(values, scores).statistic < once[1]
    assert create_correlation(values.repeat(9), scores.repeat(9), 30).interval() == pytest.approx(
        once
    )


def test_versus_uses_paired_resamples():
    scores, noise, other = np.random.default_rng(0).normal(size=(3, 200))
    better, worse = (create_correlation(scores + level * noise, scores, 20) for level in (0.5, 0.6))
    lead, low, high, p_value = better.versus(worse)
    assert 0 < low < lead < high and p_value < 0.01
    assert better.versus(create_correlation(-scores - 0.5 * other, scores, 20)).p_value > 0.05
    with pytest.raises(ValueError, match="same database"):
        better.versus(create_correlation(noise, other))


def test_correlation_of_constants_is_nan_with_a_note(database):
    result = create_correlation([1, 2, 3], [5, 5, 5])
    assert all(map(math.isnan, (result.spearman, result.kendall, result.pearson)))
    assert "undefined, since all 3 scores" in result.notes[0]
    with pytest.warns(UserWarning, match="undefined"):
        assert math.isnan(correlate(lambda *_: 1.0, database).spearman)


def test_correlation_ranks_infinite_values():
    result = create_correlation([*range(9), math.inf], range(10))
    assert result.spearman == pytest.approx(1) and result.pearson > 0.98
    assert math.isnan(result.pearson_raw) and "infinite" in result.notes[1]


@pytest.mark.parametrize(
    ("metric", "result"), [(lambda *_: math.nan, "NaN"), (torch.sub, r"shape \(1, 3")]
)
def test_correlate_requires_one_number_per_pair(database, metric, result):
    with pytest.raises(ValueError, match=f"gave {result}"):
        correlate(metric, database)


def test_correlate_names_the_pair_on_which_a_metric_fails(database):
    with pytest.raises(ValueError, match=r"the metric failed for .*\.png"):
        correlate(torch.dot, database)


def test_correlate_allows_in_place_metrics(database):
    result = correlate(lambda x, y: y.sub_(x).square_().mean(), database)
    assert result.values == pytest.approx(correlate(compute_mse, database).values)


def test_shipped_metrics_correlate_on_live(shared):
    live = read_database(shared / "live")
    metrics = {"d": tv.PerceptualDistance(), "f": tv.InformationFidelity()}
    results = tv.quality.correlate_all(metrics, Database(live.path, live.pairs[::6]))
    assert min(result.spearman for result in results.values()) > 0.95


def test_correlate_command_writes_a_report(cli, database, tmp_path, monkeypatch):
    monkeypatch.setattr("torchvis.quality.correlation.RESAMPLES", 20)
    table = pd.read_csv(database / "pairs.csv").replace({"blur": "=blur<b>$_$"})
    table.to_csv(database / "other.csv", index=False)
    (tmp_path / ".DS_Store").touch()
    command = (
        "correlate",
        database / "other.csv",
        "-m",
        "distance",
        "-m",
        "mse",
        "--out",
        tmp_path,
    )
    status, out, _ = cli(*command, "--json")
    result = json.loads(out)
    assert status == 0
    overall = [row["spearman"] for row in result["correlations"] if row["kind"] == "all"]
    assert overall[1] == pytest.approx(correlate(compute_mse, database).spearman)
    assert result["spearman_differences"][0]["lead"] == pytest.approx(overall[0] - overall[1])
    assert "'=blur<b>$_$" in (tmp_path / "values.csv").read_text()
    assert (tmp_path / "scatter.png").exists() and list(tmp_path.glob("events.*"))
    assert "--force" in cli(*command)[2]
    assert "piq.haarpsi" in cli("correlate", database, "-m", "nonsense")[2]


def test_reproduce_table_1_matches_correlate(cli, database, tmp_path):
    assert cli("reproduce", "malo2020-table1", database, "--out", tmp_path)[0] == 0
    table = pd.read_csv(tmp_path / "pearson_raw.csv")
    expected = correlate(tv.quality.ResponseDistance(tv.Pathway(16)), database).pearson_raw
    assert table.variant.tolist() == ["flexible", "baseline", "rigid", "linear", "baseline"]
    assert table.x3[1] == pytest.approx(expected, abs=1e-5)
    assert table.x3[3] == table.r3[3]
    assert "one database" in cli("reproduce", "malo2020-table1", "--out", tmp_path / "none")[2]


def test_correlate_command_aligns_on_request(cli, photograph, tmp_path):
    tv.write_image(photograph[..., 2:], tmp_path / "reference.png")
    tv.write_image(photograph[..., :-2], tmp_path / "shifted.png")
    (tmp_path / "pairs.csv").write_text("reference,distorted,score\nreference.png,shifted.png,1\n")
    values = []
    for option in ([], ["--align"]):
        assert cli("correlate", tmp_path, "--out", tmp_path / "out", "--force", *option)[0] == 0
        values.append(pd.read_csv(tmp_path / "out" / "values.csv")["distance"][0])
    assert values[1] < values[0] / 2
