"""Pairs of images with human scores, for fitting and checking metrics."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities import rank_zero_warn
from scipy import stats
from torch import Tensor
from torch.utils.data import DataLoader

from .._utils.files import write_atomically
from .._utils.outputs import OutputDirectory
from ..data.databases import Database, Pair, read_database
from ..data.distortions import write_pairs
from ..data.images import find_images, read_pixels
from ..quality.scoring import correlate_all, find_metrics

CACHE_BYTES = 2**32
NO_SCORES_WARNING = "no human scores were given; pass --data.path DATABASE for a real run"
HELD_OUT_INTERVAL = 5  # Every fifth reference is held out for validation.


class Example(NamedTuple):
    """One training pair.

    Arguments:
        image: The distorted image, ``(3, H, W)``.
        reference: Its reference.
        score: Standardised within its source.
        source: 0 for the database, 1 for the anchors.
    """

    image: Tensor
    reference: Tensor
    score: float
    source: int


def select_held_out_references(pairs: Sequence[Pair]) -> set[Path]:
    """Returns every fifth reference in sorted order, or the last of fewer than five."""
    references = sorted({pair.reference for pair in pairs})
    return set(references[HELD_OUT_INTERVAL - 1 :: HELD_OUT_INTERVAL] or references[-1:])


class ScoredPairs(LightningDataModule):
    """Infinite batches of a database's pairs; every fifth reference is held out for validation.

    A batch is a list, so sizes may differ. Validation and test yield the rows of one reference
    at a time, and the test takes the whole database.

    Arguments:
        path: A database of human scores. Without one, the embedded photographs are distorted and
            the strength replaces the score, which only shows that the loop runs.
        photos: Photographs that are distorted in common ways and scored by the ``judges``. These
            model-labelled anchors regularise a fit to a single database.
        judges: Metrics by name, as ``piq.haarpsi``; one named twice counts double.
        batch_size: The number of the database's pairs in a batch.
        anchors_per_batch: The number of anchors that are added to a batch.
        left_out: Kinds of distortion that training never sees.
        crop: The side length of a random square crop of each training pair; by default no crop.
        allow_missing: Whether to exclude pairs that lack a file, instead of raising an error.
        cache: The directory for distorted photographs, which later runs reuse.
        seed: Selects the order of the pairs and the crops.

    >>> ScoredPairs("TID2013", batch_size=8).hparams.batch_size
    8
    """

    def __init__(
        self,
        path: str | None = None,
        photos: str | None = None,
        judges: Sequence[str] = (),
        batch_size: int = 16,
        anchors_per_batch: int = 12,
        left_out: Sequence[str] = (),
        crop: int | None = None,
        allow_missing: bool = False,
        cache: str = "runs/pairs",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.sizes, self.crop, self.seed = (batch_size, anchors_per_batch), crop, seed
        self.left_out, self.allow_missing = set(left_out), allow_missing
        self.path = path or SyntheticDatabase(find_images(), [], Path(cache))
        self.anchors = (
            SyntheticDatabase(find_images(photos), judges, Path(cache)) if photos else None
        )

    @override
    def prepare_data(self) -> None:
        if isinstance(self.path, SyntheticDatabase):
            rank_zero_warn(NO_SCORES_WARNING)
            self.path.write_files()
        if self.anchors:
            self.anchors.write_files()

    @override
    def setup(self, stage: str) -> None:
        path = self.path.table if isinstance(self.path, SyntheticDatabase) else self.path
        self.database = read_database(path, self.allow_missing)
        pairs = self.database.pairs
        if unknown := self.left_out - (kinds := {pair.kind for pair in pairs}):
            raise ValueError(f"got left_out {sorted(unknown)}, expected some of {sorted(kinds)}")
        held_out = select_held_out_references(pairs)
        train_pairs = [
            p for p in pairs if p.reference not in held_out and p.kind not in self.left_out
        ]
        if stage == "fit" and len({pair.score for pair in train_pairs}) < 2:
            raise ValueError(f"{path} leaves no two scores to fit; expected two references or more")
        self.sources = [
            train_pairs,
            *([read_database(self.anchors.table).pairs] if self.anchors else []),
        ]
        validation_pairs = [pair for pair in pairs if pair.reference in held_out]
        self.validation = dataclasses.replace(self.database, pairs=validation_pairs)

    @override
    def train_dataloader(self) -> Iterator[list[Example]]:
        stream_key = (
            (self.trainer.global_rank, self.trainer.global_step) if self.trainer else (0, 0)
        )
        return self._generate_batches(np.random.default_rng((self.seed, *stream_key)))

    @override
    def val_dataloader(self) -> DataLoader:
        return _create_reference_loader(self.validation)

    @override
    def test_dataloader(self) -> DataLoader:
        return _create_reference_loader(self.database)

    def _generate_batches(self, rng: np.random.Generator) -> Iterator[list[Example]]:
        size = read_pixels(self.sources[0][0].reference).nbytes
        read = functools.lru_cache(CACHE_BYTES // size)(_read_image)
        scores = [stats.zscore([pair.score for pair in pairs]) for pairs in self.sources]
        orders = [generate_permutations(len(pairs), rng) for pairs in self.sources]

        def read_example(source: int, row: int, corner: np.ndarray) -> Example:
            pair = self.sources[source][row]
            image, reference = read(pair.distorted), read(pair.reference)
            if self.crop:
                offset_counts = (np.array(image.shape[1:]) - self.crop).clip(min=0) + 1
                rows, columns = (
                    slice(start, start + self.crop)
                    for start in (corner * offset_counts).astype(int)
                )
                image, reference = image[:, rows, columns], reference[:, rows, columns]
            return Example(image, reference, float(scores[source][row]), source)

        with ThreadPoolExecutor(torch.get_num_threads()) as workers:
            while True:
                draws = [
                    (source, next(order), rng.random(2))
                    for source, order in enumerate(orders)
                    for _ in range(self.sizes[source])
                ]
                yield list(workers.map(read_example, *zip(*draws)))


class SyntheticDatabase:
    """A database of distorted photographs, scored by the mean of some standardised metrics."""

    def __init__(self, photos: list[Path], judges: Sequence[str], cache: Path) -> None:
        self.photos, self.judges = photos, judges
        identity = repr([list(judges), *((path.name, path.stat().st_size) for path in photos)])
        self.table = cache / hashlib.sha256(identity.encode()).hexdigest()[:16] / "pairs.csv"

    @classmethod
    def write_example(cls, cache: Path) -> Path:
        """Returns a table of the distorted embedded photographs, for a run without scores."""
        database = cls(find_images(), [], cache)
        database.write_files()
        return database.table

    def write_files(self) -> None:
        """Writes the images and the table, unless they are cached."""
        if self.table.exists():
            return
        judges, directory = find_metrics(self.judges), self.table.parent
        OutputDirectory(directory).reserve("*")
        table = write_pairs(self.photos, directory)
        table["score"] = -table.pop("strength")
        if judges:
            pairs = [
                Pair(directory / row.reference, directory / row.distorted, row.score, row.kind)
                for row in table.itertuples()
            ]
            results = correlate_all(judges, Database(self.table, pairs))
            z_scores = [stats.zscore(results[j].sign * results[j].values) for j in self.judges]
            table["score"] = np.mean(z_scores, axis=0)
        with write_atomically(self.table, overwrite=True) as temporary_path:
            table.to_csv(temporary_path, index=False)


def _read_image(path: Path) -> Tensor:
    pixels = read_pixels(path).contiguous()
    return pixels if pixels.dtype == torch.uint8 else pixels.float() / torch.iinfo(pixels.dtype).max


def generate_permutations(count: int, rng: np.random.Generator) -> Iterator[int]:
    """Yields the indices below ``count`` forever, in a new order in each epoch."""
    return itertools.chain.from_iterable(rng.permutation(count) for _ in itertools.count())


def _create_reference_loader(database: Database) -> DataLoader:
    return DataLoader(list(database.by_reference().values()), batch_size=None)  # type: ignore[arg-type]
