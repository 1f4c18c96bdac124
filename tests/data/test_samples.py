"""The estimate command on tables whose rows or columns must correspond."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from torchvis.data.samples import read_paired_samples, read_unpaired_samples

X, NOISE = np.random.default_rng(0).normal(size=(2, 200))
Y = X + 0.1 * NOISE
NORMAL_ENTROPY = math.log2(2 * math.pi * math.e) / 2


def write_tables(directory, *tables, **options):
    paths = [directory / f"{index}.csv" for index in range(len(tables))]
    for table, path in zip(tables, paths):
        if isinstance(table, str):
            path.write_text(table)
        else:
            pd.DataFrame(table).to_csv(path, **{"index": False} | options)
    return paths


@pytest.fixture
def estimate(cli):
    def run_estimate(quantity, paths):
        status, out, error = cli("estimate", quantity, *paths, "--method", "gaussian", "--json")
        assert status == 0, error
        return json.loads(out)["value"]

    return run_estimate


@pytest.mark.filterwarnings("ignore:excluded 2 of 200 rows")
@pytest.mark.parametrize("style", ["pandas", "pandas with an index", "R", "Excel"])
def test_estimate_excludes_missing_rows_from_both_files(estimate, tmp_path, style):
    x, y = X.copy(), Y.copy()
    x[10] = y[190] = np.nan
    options = {"pandas with an index": {"index": True}, "R": {"na_rep": "NA"}}.get(style, {})
    paths = write_tables(tmp_path, {"x": x}, {"y": y}, **options)
    for path in paths if style == "Excel" else []:
        path.write_text(path.read_text().replace('""', ""))
    # Over three standard errors of the estimate from 200 rows.
    assert estimate("mutual-information", paths) == pytest.approx(math.log2(101) / 2, abs=0.35)


def test_read_paired_samples_excludes_rows_from_an_array(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(4.0))
    paths = write_tables(tmp_path, "y,label\n5,cat\n6,\n,\n8,dog\n")
    with pytest.warns(UserWarning, match="excluded 2 of 4 rows"):
        x, y = read_paired_samples([tmp_path / "x.npy", *paths])
    assert x.tolist() == [0, 3] and y.to_numpy().tolist() == [[5, "cat"], [8, "dog"]]
    assert y["y"].dtype == np.int64


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2\n\n3,4\n5,6\n",
        "a,b\n1.5,2\n,\n3,4\n5,6\n,\n",
        '"","a","b"\n"1",1.5,2\n"2",3,4\n"3",5,6',
    ],
    ids=["blank line", "empty cells", "R row numbers"],
)
def test_read_paired_samples_ignores_spacer_rows(tmp_path, text):
    x, y = read_paired_samples(write_tables(tmp_path, text, ",y\n0,7\n1,8\n2,9\n"))
    assert np.c_[x, y].tolist() == [[1.5, 2, 7], [3, 4, 8], [5, 6, 9]]


def test_read_paired_samples_recognizes_the_default_header_of_labels(tmp_path):
    labels = (X > 0).astype(int)
    _, y = read_paired_samples(write_tables(tmp_path, X, labels))
    assert np.ravel(y).tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (("x\n1.5\n\n3\n4\n", "y\n1.5\n2\n3\n"), "4 in .* 3 in"),
        ((",x\n0,1.5\n2,3\n", ",y\n0,1.5\n1,3\n"), "row labels .* differ"),
        (("x\n1.5\nNA\n", "y\nNA\n1.5\n"), "all 2 rows"),
        (({"file": [f"{i}.png" for i in range(200)], "x": X},), "200 distinct strings"),
        (({"step": range(200), "x": X},), "counts the rows"),
    ],
)
def test_read_paired_samples_rejects_ambiguous_rows(tmp_path, tables, cause):
    with pytest.raises(ValueError, match=cause):
        read_paired_samples(write_tables(tmp_path, *tables))


@pytest.mark.parametrize("names", [("a", "b"), (0, 1)])
def test_estimate_matches_the_columns_of_a_divergence_by_name(estimate, tmp_path, names):
    p, q = (
        pd.DataFrame(samples, columns=names)
        for samples in np.random.default_rng(0).normal((0, 5), size=(2, 200, 2))
    )
    assert abs(estimate("kl-divergence", write_tables(tmp_path, p, q.iloc[:, ::-1]))) < 0.1


def test_read_unpaired_samples_rejects_partly_equal_names(tmp_path):
    with pytest.raises(ValueError, match="same names"):
        read_unpaired_samples(*write_tables(tmp_path, {"a": X, "b": Y}, {"b": X, "c": Y}))
    p, q = read_unpaired_samples(*write_tables(tmp_path, {"a": X, "b": Y}, {"c": X, "d": Y}))
    assert np.array_equal(p, q)


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", False])
def test_estimate_excludes_row_numbers(estimate, tmp_path, name):
    table = pd.DataFrame({"a": X, "b": NOISE}, index=range(1, 201))
    paths = write_tables(tmp_path, table, index=True, index_label=name)
    assert estimate("entropy", paths) == pytest.approx(2 * NORMAL_ENTROPY, abs=0.2)


def test_estimate_excludes_a_header_of_integers(estimate, tmp_path):
    values = np.random.default_rng(0).normal(1000, 10, (200, 3)).round().astype(int)
    expected = 3 * (NORMAL_ENTROPY + math.log2(10))
    assert estimate("entropy", write_tables(tmp_path, values)) == pytest.approx(expected, abs=0.25)
