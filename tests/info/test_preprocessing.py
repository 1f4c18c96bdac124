import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from torchvis.info import preprocessing
from torchvis.info.encoding import encode_columns
from torchvis.info.variable import Variable

INTEGER_ROWS = st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 2)), min_size=12, max_size=40)


@given(INTEGER_ROWS)
def test_row_codes_number_distinct_rows_by_first_appearance(rows):
    codes = Variable.from_continuous(torch.tensor(rows)).row_codes
    assert codes.tolist() == [list(dict.fromkeys(rows)).index(row) for row in rows]


@given(INTEGER_ROWS, st.sampled_from([0, 32]))
def test_dequantization_keeps_the_order_of_distinct_values(rows, max_symbols):
    x = Variable.from_continuous(torch.tensor([*rows, (9, 9)]))
    result = preprocessing.dequantize_ties(x, 0, max_symbols)
    assert (x.values.gather(0, result.argsort(0)).diff(dim=0) >= 0).all()


def test_ranks_match_scipy():
    x = torch.randn(50, 2).round()
    expected = (stats.rankdata(x.double(), axis=0) - 0.5) / 50
    assert_close(Variable.from_continuous(x).compute_ranks(), torch.from_numpy(expected))


def test_redundant_columns_are_linear_or_monotone_functions():
    a, b, noise = torch.randn(3, 500, dtype=torch.float64)
    columns = [a, b, a - 2 * b, (-a).exp(), b + 1e-5 * noise.roll(1), a * b, noise + 1e9]
    is_redundant = preprocessing.find_redundant_columns(
        Variable.from_continuous(torch.stack(columns, 1))
    )
    assert is_redundant.nonzero()[:, 0].tolist() == [2, 3]


def test_point_masses_are_told_from_rounding():
    z = torch.randn(2000)
    x = Variable.from_continuous(torch.stack([z, z.relu(), z.clamp(-1, 1), (10 * z).round()], 1))
    assert preprocessing.find_point_masses(x).tolist() == [False, True, True, False]


def test_outliers_exclude_cauchy_tails():
    x = torch.from_numpy(stats.cauchy.rvs(size=(5000, 1), random_state=0))
    x[7] = -1e12
    assert preprocessing.find_outliers(Variable.from_continuous(x)).nonzero().tolist() == [[7]]


def test_removing_repeated_rows_keeps_the_probability_of_a_point_mass():
    x = torch.randn(1000, 1).relu().repeat(10, 1)[torch.randperm(10_000)]
    kept = x[~preprocessing.find_repeated_rows([Variable.from_continuous(x)])]
    assert len(kept) == pytest.approx(1000, abs=60)
    assert (kept == 0).double().mean() == pytest.approx(0.5, abs=0.05)


def test_table_columns_keep_their_types():
    table = pd.DataFrame(
        {
            "text": ["b", "a"],
            "flag": [True, False],
            "count": [3, 1],
            "time": pd.to_datetime(["2020-01-01 00:00", "2020-01-01 00:01"]),
        }
    )
    columns = encode_columns(table)
    np.testing.assert_array_equal(columns.values, [[0, 1, 3, 0], [1, 0, 1, 60]])
    assert columns.is_categorical.tolist() == [True, True, False, False]
    assert columns.is_discrete.tolist() == [True, True, True, False]
