import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from torchvis.data import read_dataframe, read_samples
from torchvis.data.tables import MIN_PARALLEL_BYTES

CLEAN = "x,y\n1.5,-2\n0.25,1234.5\n3,0.004\n"
VALUES = [[1.5, -2], [0.25, 1234.5], [3, 0.004]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame(VALUES, columns=["x", "y"])


def write_file(directory, content):
    path = directory / "samples.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "no header": CLEAN[4:],
    "semicolons and decimal commas": EUROPEAN,
    "semicolons and no header": EUROPEAN[4:],
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": 'x,y\n"1,5",-2\n"0,25","1234,5"\n3,"0,004"\n',
    "aligned with spaces": "   1.5      -2\n  0.25  1234.5\n     3   0.004\n",
    "BOM and CRLF": "\ufeff" + CLEAN[4:].replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows code page": CLEAN.replace("x,y", "durée,température").encode("cp1252"),
    "empty rows": CLEAN.replace("\n", "\n\n") + ",\n",
    "title": "Samples of 2024, first run\n\n" + CLEAN,
    "title with a number": "Run,2024\n" + CLEAN,
    "title and no header": "Samples\n" + CLEAN[4:],
    "title above semicolons": "Samples\n" + EUROPEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas": pd.DataFrame(VALUES).to_csv(),
    "pandas with no index": pd.DataFrame(VALUES).to_csv(index=False),
    "pandas with an id": FRAME.to_csv(index_label="id"),
    "pandas with a reloaded index": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "pandas with a text index": FRAME.set_axis(list("abc")).to_csv(),
    "R write.csv": '"","x","y"\n"1",1.5,-2\n"2",0.25,1234.5\n"3",3,0.004\n',
    "R write.csv2": '"";"x";"y"\n"1";1,5;-2\n"2";0,25;1234,5\n"3";3;0,004\n',
    "R write.table": '"x" "y"\n"4" 1.5 -2\n"7" 0.25 1234.5\n"9" 3 0.004\n',
    "R write.table without quotes": "x\ty\n1\t1.5\t-2\n2\t0.25\t1234.5\n3\t3\t0.004\n",
    "numpy.savetxt": "# x y\n" + CLEAN[4:].replace(",", " "),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_readers_ignore_the_layout(tmp_path, name):
    path = write_file(tmp_path, EQUIVALENT_FILES[name])
    assert read_samples(path).tolist() == VALUES
    assert read_dataframe(path).to_numpy().tolist() == VALUES


def test_read_samples_reads_a_workbook(tmp_path):
    FRAME.to_excel(path := tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert read_samples(path).tolist() == VALUES
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame(["Measured in May"]).to_excel(writer, header=False, index=False)
        FRAME.to_excel(writer, sheet_name="a")
    assert read_samples(path).tolist() == VALUES
    with pd.ExcelWriter(path) as writer:
        for name in "ab":
            FRAME.to_excel(writer, sheet_name=name)
    with pytest.raises(ValueError, match=r"sheets \['a', 'b'\]"):
        read_samples(path)


@pytest.mark.parametrize(
    "text",
    ["1.5\n2.05\n", "my value\n1.5\n2.05\n", "x\n1,5\n2,05\n", '"x"\n"1" 1.5\n"2" 2.05\n'],
)
def test_read_samples_reads_one_column(tmp_path, text):
    assert read_samples(write_file(tmp_path, text)).tolist() == [[1.5], [2.05]]


def test_read_samples_keeps_a_first_row_of_integers(tmp_path):
    path = write_file(tmp_path, "0,1\n1,1\n0,0\n" * 10)
    assert read_samples(path).tolist() == [[0, 1], [1, 1], [0, 0]] * 10


@pytest.mark.parametrize("names", [[0], [0, 1, 2], [2, 1, 0], [400, 410, 420], ["a", 2020, 2021]])
def test_read_samples_recognizes_a_header_of_integers(tmp_path, names):
    values = np.random.default_rng(0).integers(990, 1010, (200, len(names)))
    path = write_file(tmp_path, pd.DataFrame(values, columns=names).to_csv(index=False))
    assert read_samples(path).tolist() == values.tolist()


@pytest.mark.parametrize("row_count", [100, 2000], ids=["numpy", "pandas"])
def test_read_samples_keeps_every_digit(tmp_path, row_count):
    if row_count > 100:
        pytest.importorskip("pandas", minversion="3.1")
    samples = np.random.default_rng(0).normal(size=(row_count, 3))
    np.savetxt(tmp_path / "a.txt", samples, header="a b c")
    assert (read_samples(tmp_path / "a.txt") == samples).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_samples_reads_a_file_that_pandas_parses_in_parallel(tmp_path, encoding):
    header, rows = EUROPEAN.split("\n", 1)
    repeat_count = MIN_PARALLEL_BYTES // len(rows) + 1
    path = write_file(tmp_path, f"{header}\n{rows * repeat_count}".encode(encoding))
    assert np.array_equal(read_samples(path), np.tile(VALUES, (repeat_count, 1)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "0 bytes"),
        ("x,y\n", "rows of values"),
        (CLEAN + "1,\n", "line 5, column 'y'.*empty cell"),
        (CLEAN + "\nTotal,3\n", "line 6, column 'x'.*'Total'"),
        (EUROPEAN + "Total;3\n", "line 5, column 'x'.*'Total'"),
        ("x,y\n1.5x,2\n" + CLEAN[4:], "line 2.*'1.5x'"),
        ("x\nn/a\n1.5\n2.5\n", "line 2"),
        ('x\n1.5\n""\n2.5\n', r"line 3.*\(1 of 3 rows"),
        ("x\n1,5\n2,25\n", "two integers or one number"),
        ("x\ty\n1,234\t1\n2,500\t2\n", "thousands"),
        ("".join(f"{i},{i % 7}.5\n" for i in range(5, 300)) + "1,2.5,3\n", "line 296"),
        ("t,y\n" + "".join(f"{i},0.5\n" for i in range(30)), "'t' counts the rows"),
        ("".join(f"{2 * i},{2 * i + 1}\n" for i in range(30)), "either a header or data"),
        (bytes(range(256)) * 4, "cannot read"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_read_samples_names_the_cause_of_an_error(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_samples(write_file(tmp_path, content))


def test_read_samples_reads_npy_files(tmp_path):
    np.save(path := tmp_path / "a.npy", np.arange(6).reshape(3, 2))
    assert read_samples(path).tolist() == [[0, 1], [2, 3], [4, 5]]
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="cannot read"):
        read_samples(path)
    np.save(path, np.array([{}]))
    with pytest.raises(ValueError, match="objects"):
        read_samples(path)


def test_read_dataframe_keeps_names_and_dtypes(tmp_path):
    text = (
        "Survey\n\nID;Length;Count;Strand;Alive;Note;Count\n"
        "a;1,5;3;+;TRUE;None;1\n;;;;;;\nb;?;4;-;FALSE;NA;1\n\nc;2,5;5;- ;TRUE;very large;1\n"
    )
    expected = {
        "Length": [1.5, np.nan, 2.5],
        "Count": [3, 4, 5],
        "Strand": ["+", "-", "-"],
        "Alive": [True, False, True],
        "Note": ["None", np.nan, "very large"],
        "Count.1": [1, 1, 1],
    }
    table = read_dataframe(write_file(tmp_path, text))
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, index=[4, 6, 8]))


@pytest.mark.parametrize("units", ["kg,kg", "(m),(s)", "mm,"])
def test_read_dataframe_skips_a_row_of_units(tmp_path, units):
    table = read_dataframe(write_file(tmp_path, CLEAN.replace("\n", f"\n{units}\n", 1)))
    assert table.to_dict("list") == FRAME.to_dict("list")


def test_read_dataframe_unifies_unicode_forms(tmp_path):
    table = read_dataframe(write_file(tmp_path, "x,label\n1.5,\xe9lan\n2.5,e\u0301lan\n"))
    assert table["label"].nunique() == 1


@pytest.mark.parametrize("header", ["", "species\n"])
@pytest.mark.parametrize("label", ["tabby cat", "stage 2"])
def test_read_dataframe_reads_a_column_of_labels(tmp_path, header, label):
    labels = [label, "dog", label, "dog"]
    table = read_dataframe(write_file(tmp_path, header + "\n".join(labels)))
    assert table.iloc[:, 0].tolist() == labels


@pytest.mark.parametrize("cell", ["Total", "12%", '"1,234.5"', "−2", "2.5-"])
def test_read_dataframe_rejects_text_in_a_numeric_column(tmp_path, cell):
    with pytest.raises(ValueError, match="line 5, column 'x'"):
        read_dataframe(write_file(tmp_path, f"{CLEAN}{cell},1\n"))


@settings(max_examples=80)
@given(
    values=arrays(
        float,
        st.tuples(st.integers(2, 30), st.integers(1, 4)),
        elements=st.integers(-(10**6), 10**6).map(lambda value: value / 64),
    ),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), (" ", ".")]),
    has_names=st.booleans(),
    has_index=st.booleans(),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_readers_invert_pandas_to_csv(
    tmp_path_factory, values, dialect, has_names, has_index, line_ending, encoding
):
    separator, decimal = dialect
    table = pd.DataFrame(values, columns=list("wxyz")[: values.shape[1]] if has_names else None)
    # Without a second column, the decimal comma of "1,5" is also a separator.
    has_index = (has_index or (decimal == "," and values.shape[1] == 1)) and separator != " "
    text = table.to_csv(sep=separator, decimal=decimal, index=has_index, lineterminator=line_ending)
    path = write_file(tmp_path_factory.getbasetemp(), text.encode(encoding))
    assert read_samples(path).tolist() == values.tolist()
    assert read_dataframe(path).to_numpy().tolist() == values.tolist()
