import json

import numpy as np
import pandas as pd
import pytest
import torch
from feature_tasks import SCORING_TASKS, SELECTION_TASKS, make_selection_task
from hypothesis import given, settings
from hypothesis import strategies as st

from torchvis.info import compute_pairwise_information, score_features, select_features

# About twice the mean error at 5,000 rows, in bits. Sharp edges and sparse tables are harder.
SCORE_TOLERANCES = {
    "independent": 0.002,
    "sawtooth": 0.4,
    "100 categories": 0.2,
    "100 classes": 0.06,
}


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def table(generator):
    """Its target is one bit, set by ``colour`` and ``size`` together."""
    colour = generator.choice(["red", "green", "blue", "grey"], 2000)
    size, noise = generator.standard_normal((2, 2000))
    is_positive = np.isin(colour, ["red", "grey"]) ^ (size > 0)
    return pd.DataFrame(
        {
            "noise": noise,
            "colour": colour,
            "size": size,
            "hint": pd.Categorical(
                np.where(is_positive ^ (generator.random(2000) < 0.3), "a", "b")
            ),
            "name": [f"row {index}" for index in range(2000)],
            "flag": generator.random(2000) < 0.5,
            "Outcome": np.where(is_positive, "yes", "no"),
        }
    )


@pytest.mark.parametrize("name", SCORING_TASKS)
def test_scores_match_known_information(name, generator):
    x, y, truth = SCORING_TASKS[name](generator, 5000, 6)
    assert np.abs(score_features(x, y) - truth).mean() < SCORE_TOLERANCES.get(name, 0.04)


@pytest.mark.parametrize("class_count", [2, 7, 60])
def test_scores_ignore_label_coding(class_count, generator):
    y = generator.integers(class_count, size=3000)
    x = generator.standard_normal((3000, 3)) + np.outer(y / class_count, [0, 2, 30])
    codings = [
        255 * generator.permutation(class_count)[y],
        y.astype(str),
        y.astype(float),
        pd.Categorical(y),
        torch.eye(class_count)[y],
        y[:, None],
    ]
    expected = score_features(x, y)
    for coding in codings:
        assert score_features(torch.tensor(x), coding) == pytest.approx(expected, abs=1e-9)
    assert score_features(y, x[:, 1]) == pytest.approx(expected[1], abs=1e-9)


def test_scores_ignore_scale_and_outliers(generator):
    x, y, _ = SCORING_TASKS["square"](generator, 2000, 4)
    expected = score_features(x, y)
    assert score_features(1e9 + x, np.exp(y)) == pytest.approx(expected, abs=1e-3)
    x[0] = 1e12
    assert score_features(x, y) == pytest.approx(expected, abs=0.02)


def test_scores_of_mixed_columns_in_a_table_sorted_by_target(table):
    table = table.sort_values("Outcome")
    scores = score_features(table.iloc[:, :-1], table["Outcome"])
    assert scores == pytest.approx([0, 0, 0, 0.119, 0, 0], abs=0.02)


def test_ties_invent_no_dependence(generator):
    x = generator.standard_normal((4000, 5))
    x = np.column_stack(
        [x[:, 0].clip(0), x[:, 1].round(), (40 * x[:, 2]).round(), x[:, 3:].clip(0)]
    )
    x = x[x[:, -1].argsort(kind="stable")]
    assert score_features(x[:, :-1], x[:, -1]).max() < 0.01


def test_constant_and_copied_columns(generator):
    y = generator.standard_normal(500)
    x = np.column_stack([np.ones(500), -np.exp(y), y > np.median(y)])
    assert score_features(x, y) == pytest.approx([0, np.inf, 1], abs=0.02)
    assert score_features(x, np.zeros(500)).tolist() == [0, 0, 0]


def test_repeated_rows_count_once(generator):
    x, y = generator.standard_normal((400, 3)), generator.standard_normal(400)
    assert score_features(x.repeat(10, 0), y.repeat(10)) == pytest.approx(score_features(x, y))


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_missing_values_are_excluded_per_column(missing, generator):
    x, y, _ = SCORING_TASKS["2 classes"](generator, 600, 3)
    frame, labels = pd.DataFrame(x).astype(object), pd.Series(y).astype(object)
    frame.iloc[:200, 1], frame[3], labels[500:] = missing, missing, missing
    scores = score_features(frame, labels)
    assert scores[1] == score_features(x[200:500, 1], y[200:500])[0]
    assert scores[2] == score_features(x[:500, 2], y[:500])[0]
    assert scores[3] == 0
    assert select_features(frame, labels, 1).tolist() == [2]


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "message"),
    [((50, 3), (49,), "49, 1"), ((50, 3), (50, 2), "one column"), ((5, 3), (5,), "5 usable rows")],
)
def test_invalid_shapes_are_rejected(x_shape, y_shape, message, generator):
    with pytest.raises(ValueError, match=message):
        score_features(generator.random(x_shape), generator.random(y_shape))


def test_scores_fit_scikit_learn(generator):
    feature_selection = pytest.importorskip("sklearn.feature_selection")
    x = generator.standard_normal((300, 400))
    selector = feature_selection.SelectKBest(score_features, k=1).fit(x, x[:, 123] ** 2 > 1)
    assert selector.get_support(indices=True).tolist() == [123]


def test_pairwise_information_matches_closed_forms(generator):
    a, b, c = generator.standard_normal((3, 5000))
    frame = pd.DataFrame({"a": a, "sum": a + b, "sign": np.where(c > 0, "+", "-"), "c": c})
    frame.loc[:999, "sum"] = np.nan
    expected = [[np.inf, 0.5, 0, 0], [0.5, np.inf, 0, 0], [0, 0, 1, 1], [0, 0, 1, np.inf]]
    matrix = compute_pairwise_information(frame)
    assert matrix == pytest.approx(np.array(expected), abs=0.04)
    assert (matrix == matrix.T).all()


@settings(max_examples=25)
@given(
    st.integers(12, 300),
    st.lists(st.lists(st.floats(width=32), min_size=1, max_size=30), min_size=1, max_size=3),
    st.integers(1, 40),
)
def test_any_table_gives_bounded_scores_and_distinct_indices(row_count, levels, class_count):
    generator = np.random.default_rng(0)
    columns = [generator.choice(values, row_count) for values in levels]
    x = np.column_stack([*columns, generator.random(row_count)])
    y = np.arange(len(x)) % class_count
    scores = score_features(x, y.astype(str))
    assert (scores >= 0).all() and (scores <= np.log2(class_count) + 1e-9).all()
    assert (compute_pairwise_information(x) >= 0).all()
    for target in (y, x[:, -1]):
        assert sorted(select_features(x, target, 9)) == list(range(x.shape[1]))


@pytest.mark.parametrize("name", SELECTION_TASKS)
def test_selection_finds_each_relevant_column_once(name, generator):
    x, y, relevant = make_selection_task(name, generator, 2000, 24)
    selected = set(select_features(x, y, len(relevant) + 1).tolist())
    assert [len(selected & group) for group in relevant] == [1] * len(relevant)


def test_selection_finds_a_pair_of_mixed_types(table):
    assert select_features(table.iloc[:, :-1], table["Outcome"], 2).tolist() == [1, 2]


@pytest.mark.parametrize("feature_count", [0, 2.5])
def test_selection_rejects_invalid_counts(feature_count, table):
    with pytest.raises(ValueError, match="feature_count"):
        select_features(table, table["Outcome"], feature_count)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_scores_accept_cuda_tensors():
    x = torch.randn(1000, 3)
    assert (score_features(x.cuda(), x[:, 0].cuda() > 0) == score_features(x, x[:, 0] > 0)).all()


def test_features_command_ranks_and_selects(cli, table, tmp_path):
    table.loc[:9, "Outcome"], table.loc[100:199, "noise"] = None, None
    table.to_csv(path := tmp_path / "table.csv")
    status, output, error = cli("features", path, "--target", "outcome", "--json")
    result = json.loads(output)
    assert status == 0 and "10 rows" in error
    assert result["selected"][:2] == ["colour", "size"]
    assert result["features"][0] == {
        "column": "hint",
        "bits": pytest.approx(0.119, abs=0.02),
        "rows": 1990,
    }
    assert {row["column"]: row["rows"] for row in result["features"]}["noise"] == 1890
    lines = cli("features", path, "--target", "Outcome", "--count", 0)[1].splitlines()
    assert lines[1].split()[::2] == ["hint", "1990"]


def test_features_command_names_an_unknown_target(cli, table, tmp_path):
    table.to_csv(path := tmp_path / "table.csv")
    status, output, error = cli("features", path, "--target", "price")
    assert status == 1 and not output and "'price'" in error and "'colour'" in error
