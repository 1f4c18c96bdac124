"""Databases of human quality scores, each in its own layout."""

import functools
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from .._utils.files import PathLike
from .files import create_file_finder, normalize_name
from .images import read_image
from .tables import parse_numbers, read_table

LIVE_DIRECTORIES = {"jp2k": 227, "jpeg": 233, "wn": 174, "gblur": 174, "fastfading": 174}
CSIQ_DIRECTORIES = {"noise": "awgn", "jpeg 2000": "jpeg2000"}
CSIQ_HEADER_ROW = 3

Row = tuple[str, str, float, str]


class Pair(NamedTuple):
    """A distorted image, its reference, its score and its kind of distortion."""

    reference: Path
    distorted: Path
    score: float
    kind: str


@dataclass(frozen=True)
class Database:
    """Pairs of images with human quality scores.

    Arguments:
        path: The score file.
        pairs: For each pair, its ``reference`` and ``distorted`` paths, ``score`` and ``kind``.
        higher_is_better: The direction of the scores, or None if the layout does not define it.
        missing: The number of listed pairs that were excluded because a file is missing.

    >>> pairs = [Pair(Path("a.png"), Path(f"{i}.png"), i, "blur") for i in range(2)]
    >>> list(Database(Path("pairs.csv"), pairs).by_reference().values())
    [[0, 1]]
    """

    path: Path
    pairs: list[Pair]
    higher_is_better: bool | None = None
    missing: int = 0

    def by_reference(self) -> dict[Path, list[int]]:
        """Returns the indices of the pairs of each reference."""
        groups: dict[Path, list[int]] = {}
        for row, pair in enumerate(self.pairs):
            groups.setdefault(pair.reference, []).append(row)
        return groups


def read_database(path: PathLike, allow_missing: bool = False) -> Database:
    r"""Reads TID2008, TID2013, KADID-10k, LIVE or CSIQ, or a table of pairs.

    A table has the columns ``reference``, ``distorted``, ``score`` and optionally ``kind``, with
    paths relative to its directory. File names are matched case-insensitively.

    Arguments:
        path: The database's directory, or its score file.
        allow_missing: Whether to exclude pairs that lack a file, instead of raising an error.

    >>> directory = getfixture("tmp_path")
    >>> for name in ("a.png", "b.png"):
    ...     (directory / name).touch()
    >>> _ = (directory / "pairs.csv").write_text("reference,distorted,score\na.png,B.PNG,4.5")
    >>> [(pair.distorted.name, pair.score) for pair in read_database(directory).pairs]
    [('b.png', 4.5)]
    """
    if (score_file := find_score_file(Path(path))) is None:
        raise ValueError(f"{path} holds none of {', '.join(LAYOUTS)}; pass the score file itself")
    reader, higher_is_better = LAYOUTS.get(score_file.name.lower(), LAYOUTS["pairs.csv"])
    rows = reader(score_file)
    files = resolve_rows(score_file, [row[:2] for row in rows], allow_missing, "pairs")
    pairs = [
        Pair(reference, distorted, float(rows[index][2]), rows[index][3])
        for index, (reference, distorted) in files.items()
    ]
    return Database(score_file, pairs, higher_is_better, len(rows) - len(pairs))


def find_score_file(path: Path) -> Path | None:
    """Returns a file as it is, and a directory's known score file or its only CSV file."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_file():
        return path
    find_file = create_file_finder(path)
    known_files = [path / file.name for name in LAYOUTS if (file := find_file(name))]
    tables = [file for file in path.glob("[!.]*") if file.suffix.lower() == ".csv"]
    return (known_files or tables)[0] if known_files or len(tables) == 1 else None


def resolve_rows(
    path: Path, rows: Sequence[Sequence[str]], allow_missing: bool, unit: str
) -> dict[int, list[Path]]:
    """Finds the files that each row names, and returns the complete rows by index.

    Arguments:
        path: The directory that the names are relative to, or a table in it.
        rows: The file names of each row.
        allow_missing: Whether to exclude rows that lack a file, instead of raising an error.
        unit: What the rows are called in that error.
    """
    find_file = create_file_finder(path if path.is_dir() else path.parent)
    names = dict.fromkeys(name for row in rows for name in row)
    files = {name: file for name in names if (file := find_file(name))}
    complete_rows = {
        index: [files[name] for name in row]
        for index, row in enumerate(rows)
        if all(name in files for name in row)
    }
    missing_names = [name for name in names if name not in files]
    if missing_names and not (allow_missing and complete_rows):
        hint = "allow a partial set with allow_missing" if complete_rows else "correct the paths"
        raise ValueError(
            f"{len(rows) - len(complete_rows)} of the {len(rows)} {unit} in {path} lack a file "
            f"({len(missing_names)} missing, the first {missing_names[0]!r}); add the files, or "
            + hint
        )
    return complete_rows


def decode_pairs(pairs: Sequence[Pair]) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yields the index, image and reference of each pair, ordered by reference.

    Threads decode a few images ahead, and each reference once.
    """
    thread_count = torch.get_num_threads()
    pending: deque[tuple[int, Future[Tensor], Future[Tensor]]] = deque()

    def take_oldest() -> tuple[int, Tensor, Tensor]:
        index, *futures = pending.popleft()
        image, reference = (future.result() for future in futures)
        if image.shape != reference.shape:
            size, expected_size = (f"{x.shape[2]} x {x.shape[1]}" for x in (image, reference))
            raise ValueError(
                f"{pairs[index].distorted} is {size} pixels, expected the {expected_size} of its "
                f"reference {pairs[index].reference}"
            )
        return index, image, reference

    with ThreadPoolExecutor(thread_count) as executor:
        decode_once = functools.lru_cache(1)(lambda path: executor.submit(read_image, path))
        for index in sorted(range(len(pairs)), key=lambda index: pairs[index].reference):
            reference = decode_once(pairs[index].reference)
            pending.append((index, executor.submit(read_image, pairs[index].distorted), reference))
            if len(pending) > thread_count:
                yield take_oldest()
        while pending:
            yield take_oldest()


def parse_strings(column: pd.Series) -> list[str]:
    """Returns the cells without surrounding spaces. A missing cell is an empty string."""
    return [str(cell).strip() for cell in column.fillna("")]


def parse_kinds(table: pd.DataFrame) -> list[str]:
    """Returns the optional column ``kind``, in which equivalent spellings are unified."""
    kinds = parse_strings(table["kind"]) if "kind" in table else [""] * len(table)
    spellings: dict[str, str] = {}
    return [spellings.setdefault(normalize_name(kind), kind) for kind in kinds]


def _read_pair_table(path: Path) -> list[Row]:
    table = read_table(
        path, ["reference", "distorted", "score"], ["reference", "distorted", "kind"]
    )
    files = parse_strings(table["reference"]), parse_strings(table["distorted"])
    return list(zip(*files, parse_numbers(table["score"], path), parse_kinds(table)))


def _extract_kinds(names: list[str], path: Path) -> list[str]:
    """Extracts the 08 of ``I01_08_3.bmp``."""
    if invalid_names := [name for name in names if name.count("_") != 2]:
        raise ValueError(f"{path} lists {invalid_names[0]!r}, expected a name such as I01_08_3.bmp")
    return [name.split("_")[1] for name in names]


def _read_tid(path: Path) -> list[Row]:
    table = read_table(path)
    names = parse_strings(table.iloc[:, -1])
    kinds, scores = _extract_kinds(names, path), parse_numbers(table.iloc[:, 0], path)
    return [
        (f"reference_images/{name.split('_')[0]}.bmp", f"distorted_images/{name}", score, kind)
        for name, score, kind in zip(names, scores, kinds)
    ]


def _read_kadid(path: Path) -> list[Row]:
    table = read_table(path, ["dist_img", "ref_img", "dmos"])
    names, references = parse_strings(table["dist_img"]), parse_strings(table["ref_img"])
    kinds, scores = _extract_kinds(names, path), parse_numbers(table["dmos"], path)
    return [
        (f"images/{reference}", f"images/{name}", score, kind)
        for reference, name, score, kind in zip(references, names, scores, kinds)
    ]


def _read_live(path: Path) -> list[Row]:
    files = [(kind, i + 1) for kind, count in LIVE_DIRECTORIES.items() for i in range(count)]
    find_file = create_file_finder(path.parent)

    def read_variable(name: str, key: str) -> np.ndarray:
        try:
            file = find_file(name) or path.with_name(name)
            return scipy.io.loadmat(file, squeeze_me=True)[key].reshape(len(files))
        except (OSError, KeyError, IndexError, ValueError, scipy.io.matlab.MatReadError) as error:
            raise ValueError(
                f"expected {len(files)} values of {key} in {path.with_name(name)}: {error}"
            ) from None

    realigned = find_file("dmos_realigned.mat")
    scores = (
        read_variable(realigned.name, "dmos_new")
        if realigned
        else read_variable("dmos.mat", "dmos")
    )
    references, is_original = (
        read_variable("refnames_all.mat", "refnames_all"),
        read_variable("dmos.mat", "orgs"),
    )
    return [
        (f"refimgs/{reference}", f"{kind}/img{number}.bmp", score, kind)
        for (kind, number), reference, score, is_copy in zip(files, references, scores, is_original)
        if not is_copy
    ]


def _read_csiq(path: Path) -> list[Row]:
    try:
        columns = ["image", "dst_type", "dst_lev", "dmos"]
        table = pd.read_excel(
            path, "all_by_image", header=CSIQ_HEADER_ROW, usecols=columns, dtype=object
        )
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not CSIQ's score sheet: {error}") from None
    table = table.set_axis(table.index + CSIQ_HEADER_ROW + 2).dropna(how="all")
    kinds = [CSIQ_DIRECTORIES.get(kind, kind) for kind in parse_strings(table["dst_type"])]
    levels, scores = parse_numbers(table["dst_lev"], path), parse_numbers(table["dmos"], path)
    return [
        (f"src_imgs/{image}.png", f"dst_imgs/{kind}/{image}.{kind}.{level:g}.png", score, kind)
        for image, kind, level, score in zip(parse_strings(table["image"]), kinds, levels, scores)
    ]


# The name of a score file, its reader, and whether higher scores are better.
LAYOUTS: dict[str, tuple[Callable[[Path], list[Row]], bool | None]] = {
    "pairs.csv": (_read_pair_table, None),
    "mos_with_names.txt": (_read_tid, True),
    "dmos.mat": (_read_live, False),
    "dmos_realigned.mat": (_read_live, False),
    "csiq.dmos.xlsx": (_read_csiq, False),
    "dmos.csv": (_read_kadid, True),
}
