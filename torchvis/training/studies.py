"""Training data from several studies: scores, choices and psychophysics."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities import rank_zero_warn
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor
from tqdm import tqdm

from .._utils.files import write_atomically
from .._utils.outputs import OutputDirectory
from ..data.choices import read_choices
from ..data.databases import Pair, decode_pairs, read_database
from ..quality.psychophysics import Stimulus, read_stimuli
from .sampled_energies import SampledEnergies, sample_energies
from .scores import (
    NO_SCORES_WARNING,
    SyntheticDatabase,
    generate_permutations,
    select_held_out_references,
)

MAX_STUDY_COUNT = 16
# A training step uses every n-th of the sampled positions.
POSITION_STRIDE = 4
# The psychophysical tasks of the fit, and each one's pairs of stimuli per `batch_size`. ModelFest
# and all colour differences but one set's are held out.
TASK_FRACTIONS = {
    "contrast_sensitivity": 1 / 4,
    "contrast_masking": 1 / 12,
    "contrast_matching": 1 / 8,
    "color_difference": 1 / 8,
}
FITTED_COLOUR_GROUP = "bfd_d65"
PARTNER_COUNT = 8  # The stimuli of its group with which each is compared.


class Source(NamedTuple):
    """Sampled pairs of images, and the examples that are formed from them.

    Arguments:
        kind: ``"scores"``, ``"choices"`` or ``"psychophysics"``.
        energies: The statistics of every pair.
        rows: ``(examples, 1 or 2)``: the indices of each example's pairs.
        targets: ``(examples,)``: the rank in (0, 1) with 1 the worst, the fraction of observers
            who preferred the second, or the log ratio of the first's magnitude to the second's.
        is_held_out: ``(examples,)``: whether the example is for validation.
        batch_size: The number of examples in a batch.
    """

    kind: str
    energies: SampledEnergies
    rows: Tensor
    targets: Tensor
    is_held_out: NDArray[np.bool_]
    batch_size: int


class Batch(NamedTuple):
    """The pairs of all sources' examples, and each source's kind and targets."""

    energies: SampledEnergies
    kinds: list[str]
    targets: list[Tensor]


class Studies(LightningDataModule):
    """Infinite batches from several studies; every fifth reference of each is held out.

    Each pair is decoded once, and reduced to a sample of its local energies, which is cached.

    Arguments:
        path: Databases of human scores, in either direction.
            Without one, the embedded photographs are distorted and the strength
            replaces the score, which only shows that the loop runs.
        choices: Two-alternative judgements, as :func:`torchvis.data.read_choices` takes them.
        psychophysics: A directory with the tables of ``torchvis reproduce psychophysics``.
        batch_size: The number of pairs of each database in a batch.
        position_count: The number of sampled positions per pair and scale.
        cache: The directory for the samples, which later runs reuse.
        seed: Selects the order of the examples.

    >>> Studies(["KADID", "TID2013"]).hparams.position_count
    320
    """

    def __init__(
        self,
        path: Sequence[str] = (),
        choices: str | None = None,
        psychophysics: str | None = None,
        batch_size: int = 24,
        position_count: int = 320,
        cache: str = "runs/pairs",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        if len(path) > MAX_STUDY_COUNT or batch_size < 1 or position_count < POSITION_STRIDE:
            raise ValueError(
                f"got {len(path)} databases, batch_size {batch_size} and position_count "
                f"{position_count}, expected at most {MAX_STUDY_COUNT}, at least 1 and at least "
                f"{POSITION_STRIDE}"
            )
        self.paths, self.choices, self.psychophysics = list(path), choices, psychophysics
        self.batch_size, self.position_count = batch_size, position_count
        self.cache, self.seed = Path(cache), seed

    @override
    def prepare_data(self) -> None:
        if not self.paths:
            rank_zero_warn(NO_SCORES_WARNING)
        self._read_sources()

    @override
    def setup(self, stage: str) -> None:
        self.sources = self._read_sources()

    @override
    def train_dataloader(self) -> Iterator[Batch]:
        stream_key = (self.trainer.global_rank, self.trainer.global_step) if self.trainer else ()
        rng = np.random.default_rng((self.seed, *stream_key))
        sources = list(self.sources.values())
        examples = [np.flatnonzero(~source.is_held_out) for source in sources]
        orders = [generate_permutations(len(indices), rng) for indices in examples]
        while True:
            positions = slice(rng.integers(POSITION_STRIDE), None, POSITION_STRIDE)
            energies, targets = [], []
            for source, indices, order in zip(sources, examples, orders):
                drawn = indices[list(itertools.islice(order, source.batch_size))]
                energies.append(
                    source.energies.select_rows(source.rows[drawn].flatten(), positions)
                )
                targets.append(source.targets[drawn])
            yield Batch(
                SampledEnergies.concatenate_pairs(energies), [s.kind for s in sources], targets
            )

    @override
    def val_dataloader(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.is_held_out.any()]

    def _read_sources(self) -> dict[str, Source]:
        paths = self.paths or [str(SyntheticDatabase.write_example(self.cache))]
        sources = {f"scores_{index}": self._read_scores(path) for index, path in enumerate(paths)}
        if self.choices:
            sources["choices"] = self._read_choices(self.choices)
        if self.psychophysics:
            sources |= {t: self._read_task(self.psychophysics, t) for t in TASK_FRACTIONS}
        for name, source in sources.items():
            if source.is_held_out.all():
                raise ValueError(f"{name} leaves nothing to fit; expected two references or more")
        return sources

    def _read_scores(self, path: str | Path) -> Source:
        database = read_database(path)
        scores = np.array([pair.score for pair in database.pairs])
        ranks = torch.tensor((stats.rankdata(scores) - 0.5) / len(scores)).float()
        energies, is_held_out = self._sample_pairs(database.pairs)
        if (higher_is_better := database.higher_is_better) is None:  # A table does not state it.
            errors = energies.pixel_errors[:, 0].norm(dim=1)
            higher_is_better = stats.spearmanr(errors, scores).statistic < 0
        ranks = 1 - ranks if higher_is_better else ranks
        rows = torch.arange(len(scores))[:, None]
        return Source("scores", energies, rows, ranks, is_held_out, self.batch_size)

    def _read_choices(self, path: str) -> Source:
        choices = read_choices(path)
        energies, is_held_out = self._sample_pairs(choices.pairs)
        rows, targets = torch.tensor(choices.indices), torch.tensor(choices.preferences).float()
        batch_size = max(self.batch_size // 2, 1)
        return Source("choices", energies, rows, targets, is_held_out[rows[:, 0]], batch_size)

    def _read_task(self, directory: str, task: str) -> Source:
        """Pairs each stimulus with others of its group, which cancels the group's unknown gain."""
        stimuli = [
            stimulus
            for stimulus in read_stimuli(directory, task)
            if task != "color_difference" or stimulus.group == FITTED_COLOUR_GROUP
        ]
        files = [Path(directory, f"{task}.csv")]
        energies = self._load_or_sample(files, map(Stimulus.render_pair, stimuli), len(stimuli))
        rng = np.random.default_rng(self.seed)
        table = pd.DataFrame({"group": [s.group for s in stimuli], "row": range(len(stimuli))})
        groups = table.groupby("group")["row"]
        partners = [groups.transform(rng.permutation) for _ in range(PARTNER_COUNT)]
        rows = torch.tensor(np.concatenate([np.stack([table["row"], p], 1) for p in partners]))
        magnitudes = torch.tensor([stimulus.magnitude for stimulus in stimuli]).log()[rows]
        batch_size = max(round(TASK_FRACTIONS[task] * self.batch_size), 1)
        targets, is_held_out = magnitudes[:, 0] - magnitudes[:, 1], np.zeros(len(rows), bool)
        return Source("psychophysics", energies, rows, targets, is_held_out, batch_size)

    def _sample_pairs(self, pairs: list[Pair]) -> tuple[SampledEnergies, NDArray[np.bool_]]:
        """Returns the statistics of the pairs, and which have a held-out reference."""
        order = sorted(range(len(pairs)), key=lambda index: pairs[index].reference)
        decoded = ((x[None], y[None]) for _, x, y in decode_pairs([pairs[i] for i in order]))
        files = [file for pair in pairs for file in pair[:2]]
        energies = self._load_or_sample(files, decoded, len(pairs), torch.tensor(order).argsort())
        held_out = select_held_out_references(pairs)
        return energies, np.array([pair.reference in held_out for pair in pairs])

    def _load_or_sample(
        self,
        files: list[Path],
        pairs: Iterable[Sequence[Tensor]],
        count: int,
        order: Tensor | None = None,
    ) -> SampledEnergies:
        path = self._get_cache_path(files)
        if not path.exists():
            device = self.trainer.strategy.root_device if self.trainer else "cpu"
            progress = tqdm(pairs, total=count, unit="pair", delay=2, disable=None)
            on_device = ([x.to(device) for x in pair] for pair in progress)
            energies = sample_energies(on_device, self.position_count)
            OutputDirectory(path.parent).reserve("*")
            with write_atomically(path, overwrite=True) as temporary_path:
                torch.save(
                    tuple(energies if order is None else energies.select_rows(order)),
                    temporary_path,
                )
        return SampledEnergies(*torch.load(path, weights_only=True, mmap=True))

    def _get_cache_path(self, files: list[Path]) -> Path:
        statuses = [(file.name, file.stat()) for file in files]
        identity = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
        digest = hashlib.sha256(ascii([self.position_count, identity]).encode()).hexdigest()
        return self.cache / "energies" / f"{digest[:16]}.pt"
