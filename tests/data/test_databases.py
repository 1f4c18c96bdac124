import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch

import torchvis as tv
from torchvis.data import databases
from torchvis.data.databases import LIVE_DIRECTORIES, decode_pairs, read_database


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_pairs(directory, **options):
    return [
        (
            pair.reference.name,
            pair.distorted.relative_to(directory).as_posix(),
            pair.score,
            pair.kind,
        )
        for pair in read_database(directory, **options).pairs
    ]


@pytest.mark.parametrize(
    "text",
    [
        "reference,distorted,score,kind\nA.png,é/b c.png,4.5,01\n",
        "\ufeffMine\r\n\r\nKind;SCORE ;Distorted;Reference\r\n;;;\r\n01;4,5;É\\B C.PNG;a.png\r\n",
        "reference, distorted, score, kind, remark\nA.png, e\u0301/b c.png , 4.5, 01, fine\n",
    ],
)
def test_read_database_ignores_the_table_layout(tmp_path, text):
    create_files(tmp_path, "A.png", "é/b c.png")
    (tmp_path / "my scores.CSV").write_bytes(text.encode())
    assert list_pairs(tmp_path) == [("A.png", "é/b c.png", 4.5, "01")]


def test_read_database_counts_missing_files(tmp_path):
    create_files(tmp_path, "a.png", "b.png")
    (tmp_path / "pairs.csv").write_text(
        "reference,distorted,score\na.png,b.png,1\na.png,c.png,2\nd.png,b.png,3\n"
    )
    with pytest.raises(ValueError, match=r"2 of the 3 pairs.*'c.png'"):
        read_database(tmp_path)
    assert list_pairs(tmp_path, allow_missing=True) == [("a.png", "b.png", 1, "")]
    assert read_database(tmp_path, allow_missing=True).missing == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes.txt", "holds none of"),
        ("pairs.csv", "header"),
        ("mos_with_names.txt", "I01_08_3"),
        ("dmos.mat", "982 values"),
        ("csiq.DMOS.xlsx", "CSIQ"),
    ],
)
def test_read_database_rejects_other_files(tmp_path, name, cause):
    (tmp_path / name).write_text("1.5 a\n2.5 b\n")
    with pytest.raises(ValueError, match=cause):
        read_database(tmp_path)


def test_read_database_reads_tid(tmp_path):
    create_files(tmp_path, "reference_images/I01.BMP", "reference_images/i25.bmp")
    create_files(tmp_path, "distorted_images/I01_08_2.bmp", "distorted_images/i25_17_4.bmp")
    (tmp_path / "mos_with_names.txt").write_bytes(b"5.5 i01_08_2.bmp\r\n3 I25_17_4.bmp\r\n")
    assert list_pairs(tmp_path) == [
        ("I01.BMP", "distorted_images/I01_08_2.bmp", 5.5, "08"),
        ("i25.bmp", "distorted_images/i25_17_4.bmp", 3, "17"),
    ]


def test_read_database_reads_the_published_tid2013_list(shared):
    database = read_database(shared / "tid2013", allow_missing=True)
    assert (len(database.pairs), database.missing, database.pairs[0].score) == (7, 2993, 5.56757)


def test_read_database_reads_kadid(tmp_path):
    create_files(tmp_path, "images/I01.png", "images/I01_25_03.png")
    (tmp_path / "dmos.csv").write_text("dist_img,ref_img,dmos,var\nI01_25_03.png,I01.png,4.3,0.5\n")
    assert list_pairs(tmp_path) == [("I01.png", "images/I01_25_03.png", 4.3, "25")]
    assert read_database(tmp_path).higher_is_better


def test_read_database_reads_live(tmp_path):
    create_files(
        tmp_path, "refimgs/bikes.bmp", "jp2k/img10.bmp", "jpeg/img1.bmp", "fastfading/img174.bmp"
    )
    count = sum(LIVE_DIRECTORIES.values())
    copies = ~np.isin(np.arange(count), [9, 227, 981])
    scipy.io.savemat(tmp_path / "dmos.mat", {"dmos": np.arange(count), "orgs": copies})
    names = np.array(["bikes.bmp"] * count, dtype=object)
    scipy.io.savemat(tmp_path / "refnames_all.mat", {"refnames_all": names})
    assert list_pairs(tmp_path) == [
        ("bikes.bmp", "jp2k/img10.bmp", 9, "jp2k"),
        ("bikes.bmp", "jpeg/img1.bmp", 227, "jpeg"),
        ("bikes.bmp", "fastfading/img174.bmp", 981, "fastfading"),
    ]
    realigned = {"dmos_new": 2 * np.arange(count), "orgs": np.zeros(779)}
    scipy.io.savemat(tmp_path / "dmos_realigned.mat", realigned)
    assert [row[2] for row in list_pairs(tmp_path)] == [18, 454, 1962]
    assert read_database(tmp_path).higher_is_better is False


def test_read_database_reads_csiq(tmp_path):
    files = ["dst_imgs/awgn/1600.AWGN.1.png", "dst_imgs/jpeg2000/1600.jpeg2000.5.png"]
    create_files(tmp_path, "src_imgs/1600.png", *files)
    columns = {
        "image": 1600,
        "dst_type": ["noise", "jpeg 2000"],
        "dst_lev": [1, 5],
        "dmos": [0.1, 0.9],
    }
    pd.DataFrame(columns).to_excel(
        tmp_path / "csiq.DMOS.xlsx", sheet_name="all_by_image", startrow=3, startcol=2
    )
    assert list_pairs(tmp_path) == [
        ("1600.png", files[0], 0.1, "awgn"),
        ("1600.png", files[1], 0.9, "jpeg2000"),
    ]


def test_decode_pairs_decodes_each_reference_once(tmp_path, monkeypatch):
    for level in range(4):
        tv.write_image(torch.full((3, 2, 2 + level // 3), level / 255), tmp_path / f"{level}.png")
    rows = "1.png,2.png,1\n0.png,2.png,2\n1.png,2.png,3\n1.png,3.png,4\n"
    (tmp_path / "pairs.csv").write_text("reference,distorted,score\n" + rows)
    pairs, read = read_database(tmp_path).pairs, []
    monkeypatch.setattr(databases, "read_image", lambda p: read.append(p.stem) or tv.read_image(p))
    levels = {i: round(255 * reference.max().item()) for i, _, reference in decode_pairs(pairs[:3])}
    assert levels == {0: 1, 1: 0, 2: 1}
    assert sorted(read) == ["0", "1", "2", "2", "2"]
    with pytest.raises(ValueError, match=r"3\.png is 3 x 2 pixels"):
        list(decode_pairs(pairs))
