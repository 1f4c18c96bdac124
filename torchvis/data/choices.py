"""Two-alternative judgements: which of two distorted images is closer to their reference."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._utils.files import PathLike
from .._utils.outputs import list_input_files
from .databases import Pair, find_score_file, parse_kinds, parse_strings, resolve_rows
from .files import create_file_finder
from .tables import has_column, read_npy, read_table

FILE_COLUMNS = ["reference", "distorted_a", "distorted_b"]
PREFERENCES = {"a": 0.0, "b": 1.0}
BAPPS_IMAGE_DIRECTORIES = ["ref", "p0", "p1"]

# The three file names, the fraction that preferred the second image, and the kind.
Trial = tuple[list[str], float, str]


@dataclass(frozen=True, eq=False)
class Choices:
    """Human choices between two distorted versions of a reference.

    Arguments:
        path: The table, or the directory of a data set in the layout of BAPPS.
        pairs: Each distinct pair of a reference and a distorted image. Their scores are NaN.
        indices: ``(N, 2)``: for each trial, the indices in ``pairs`` of its two images.
        preferences: ``(N,)``: the fraction of the trial's observers who preferred the second.
        kinds: ``(N,)``: the subset of each trial, or an empty string.
        missing: The number of listed trials that were excluded because a file is missing.

    >>> pairs = [Pair(Path("a.png"), Path(name), np.nan, "") for name in ("b.png", "c.png")]
    >>> Choices(Path(), pairs, np.array([[0, 1]]), np.array([0.8]), np.array([""])).missing
    0
    """

    path: Path
    pairs: list[Pair]
    indices: NDArray[np.intp]
    preferences: NDArray[np.float64]
    kinds: NDArray[np.str_]
    missing: int = 0


def read_choices(path: PathLike, allow_missing: bool = False) -> Choices:
    r"""Reads two-alternative judgements from a table, or from the directory layout of BAPPS.

    A table has the columns ``reference``, ``distorted_a``, ``distorted_b``, ``preferred`` (``a`` or
    ``b``, the image that is closer to the reference) and optionally ``kind``. In BAPPS, each subset
    has the directories ``ref``, ``p0``, ``p1`` and ``judge``, and its relative path is its kind.

    Arguments:
        path: The table, a directory with ``choices.csv``, or a directory at or above the subsets.
        allow_missing: Whether to exclude trials that lack a file, instead of raising an error.

    >>> directory = getfixture("tmp_path")
    >>> for name in "rxy":
    ...     (directory / name).touch()
    >>> table = "reference,distorted_a,distorted_b,preferred\nr,x,y,b\nr,y,x,a"
    >>> _ = (directory / "choices.csv").write_text(table)
    >>> choices = read_choices(directory)
    >>> choices.indices.tolist(), choices.preferences.tolist()
    ([[0, 1], [1, 0]], [1.0, 0.0])
    """
    source = _find_choice_table(Path(path)) or Path(path)
    trials = _read_choice_table(source) if source.is_file() else _read_bapps(source)
    if not trials:
        raise ValueError(
            f"{path} holds no table with the columns {', '.join(FILE_COLUMNS)} and preferred, and "
            "no judge/*.npy files as in BAPPS"
        )
    files = resolve_rows(source, [names for names, _, _ in trials], allow_missing, "trials")
    pair_indices: dict[tuple[Path, Path], int] = {}
    indices = [
        [pair_indices.setdefault((reference, image), len(pair_indices)) for image in images]
        for reference, *images in files.values()
    ]
    return Choices(
        source,
        [Pair(reference, image, np.nan, "") for reference, image in pair_indices],
        np.array(indices),
        np.array([trials[index][1] for index in files]),
        np.array([trials[index][2] for index in files]),
        len(trials) - len(files),
    )


def holds_choices(path: PathLike) -> bool:
    """Whether ``path`` holds choices rather than scores. A directory with both holds scores."""
    if score_file := find_score_file(Path(path)):
        return has_column(score_file, "distorted_a")
    return bool(_find_choice_table(Path(path)) or any(Path(path).glob("**/judge/*.npy")))


def _find_choice_table(path: Path) -> Path | None:
    if path.is_file():
        return path
    if table := create_file_finder(path)("choices.csv"):
        return path / table.name
    score_file = find_score_file(path)
    return score_file if score_file and has_column(score_file, "distorted_a") else None


def _read_choice_table(path: Path) -> list[Trial]:
    required = [*FILE_COLUMNS, "preferred"]
    table = read_table(path, required, [*required, "kind"])
    answers = [answer.casefold() for answer in parse_strings(table["preferred"])]
    for line_number, answer in zip(table.index, answers):
        if answer not in PREFERENCES:
            raise ValueError(
                f"{path}, line {line_number}: got preferred={answer!r}, expected 'a' or 'b'"
            )
    names = zip(*(parse_strings(table[column]) for column in FILE_COLUMNS))
    return list(zip(map(list, names), map(PREFERENCES.__getitem__, answers), parse_kinds(table)))


def _read_bapps(root: Path) -> list[Trial]:
    files = [path.relative_to(root) for path in list_input_files(root)]
    images = {path.with_suffix(""): path for path in files}
    trials = []
    for path in (path for path in files if path.match("judge/*.npy")):
        judgement = read_npy(root / path)
        if judgement.size != 1 or not 0 <= (preference := float(judgement.item())) <= 1:
            raise ValueError(f"{root / path} holds {judgement}, expected one fraction in [0, 1]")
        subset = path.parent.parent
        stems = [subset / directory / path.stem for directory in BAPPS_IMAGE_DIRECTORIES]
        names = [images.get(stem, stem).as_posix() for stem in stems]
        trials.append((names, preference, subset.as_posix() if subset.parts else ""))
    return trials
