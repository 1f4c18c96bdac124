"""The stimuli of the two psychophysical experiments of Del Viva et al. 2013."""

from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.images import read_image, read_pixels, write_image
from ..layers.colour.luma import compute_luma
from ..patterns import PatternFilter, binarise, classify_patterns, decode_patterns
from ..reporting.report import Report
from .patterns import Patterns
from .runner import Cell
from .signals import crop_centre, sample_white_noise

# All 3 x 3 patterns; larger ones are subsampled evenly by rank.
MAX_PATTERN_COUNT = 512
# The width in pixels of the border that blends a pattern into the background, and the number of
# Jacobi iterations of Laplace's equation that fill it.
BORDER_WIDTH, JACOBI_ITERATIONS = 6, 100
STIMULUS_FILES = [
    f"{directory}/[0-9][0-9][0-9]*.png"
    for directory in ("patterns", "grey", "one-bit", "sketches", "masks")
]


@dataclass
class PatternStimuli(Patterns):
    """Writes single patterns for detection, and sketches with distractors for recognition.

    Arguments:
        targets: The number of sketched images. Each gives one trial per condition.

    >>> from torchvis.experiments import load
    >>> load("pattern-stimuli", ["--targets=10"]).targets
    10
    """

    targets: int = 300

    @override
    def cells(self) -> list[Cell]:
        if len(self.image_paths) < 2 or self.targets < 1:
            raise ValueError(
                f"got {len(self.image_paths)} images and targets {self.targets}, expected at least "
                "2 images, for distractors, and 1 target"
            )
        return super().cells()

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        report.directory.check_writable(*STIMULUS_FILES)
        report.directory.reserve(*STIMULUS_FILES)
        filters = self.fit_filters(results)
        detection = self._write_detection_stimuli(filters, report)
        recognition = self._write_recognition_stimuli(filters, report)
        report.table("detection", detection, show=False)
        report.table("recognition", recognition, show=False)
        report.note(
            f"detection.csv lists {len(detection)} patterns by descending probability. Values "
            "are linear in contrast: scale them about mid-grey, and correct for your display."
        )
        report.note(
            f"recognition.csv lists {len(recognition)} trials in random order. The paper showed "
            "the stimulus for 20 ms, the mask for 750 ms, then left and right for 700 ms."
        )

    def _write_detection_stimuli(
        self, filters: dict[str, PatternFilter], report: Report
    ) -> pd.DataFrame:
        table = next(iter(filters.values()))
        order = table.counts.argsort(descending=True, stable=True)
        order = order[torch.linspace(0, len(order) - 1, MAX_PATTERN_COUNT).round().long().unique()]
        patterns = decode_patterns(table.codes[order], self.size)
        files = [
            _write_stimulus(report, f"patterns/{n:03}", image)
            for n, image in enumerate(_blend_into_background(patterns))
        ]
        columns = {
            "file": files,
            "code": table.codes[order].tolist(),
            "probability": (table.counts[order].double() / table.counts.sum()).tolist(),
            "kind": classify_patterns(patterns),
            **{name: torch.isin(order, f.selected).tolist() for name, f in filters.items()},
        }
        return pd.DataFrame(columns)

    def _write_recognition_stimuli(
        self, filters: dict[str, PatternFilter], report: Report
    ) -> pd.DataFrame:
        rng, trials = np.random.default_rng(self.seed), []
        image_indices = rng.permutation(len(self.image_paths))[: max(self.targets, 2)].tolist()
        # A common crop size prevents an image's shape from identifying the answer.
        sizes = [read_pixels(self.image_paths[n]).shape[1:] for n in image_indices]
        height, width = map(min, zip(*sizes, strict=True))
        for n in image_indices:
            image = crop_centre(read_image(self.image_paths[n]), height, width)
            _write_stimulus(report, f"one-bit/{n:04}", binarise(image)[0].float())
            stimuli = {"grey": _write_stimulus(report, f"grey/{n:04}", compute_luma(image))}
            pixel_counts = {"grey": image[0].numel()}
            for filter_index, (name, pattern_filter) in enumerate(filters.items()):
                sketch = pattern_filter(image)
                stimuli[name] = _write_stimulus(report, f"sketches/{n:04}-{filter_index}", sketch)
                pixel_counts[name] = int((sketch != 0.5).sum())
            noise = sample_white_noise(self.seed + n, 1, *image.shape[1:]) > 0
            mask = _write_stimulus(report, f"masks/{n:04}", noise.float())
            for name, stimulus in stimuli.items():
                pair = rng.permutation(
                    [n, rng.choice([other for other in image_indices if other != n])]
                )
                left, right = (
                    f"{'grey' if name == 'grey' else 'one-bit'}/{k:04}.png" for k in pair
                )
                answer = "left" if pair[0] == n else "right"
                trials.append(
                    (
                        name,
                        stimulus,
                        pixel_counts[name],
                        mask,
                        left,
                        right,
                        answer,
                        self.image_paths[n].name,
                    )
                )
        columns = ["condition", "stimulus", "points", "mask", "left", "right", "answer", "source"]
        return pd.DataFrame(trials, columns=columns).sample(frac=1, random_state=rng)


def _write_stimulus(report: Report, name: str, image: Tensor) -> str:
    write_image(image, report.directory.path / f"{name}.png", overwrite=True)
    return f"{name}.png"


def _blend_into_background(patterns: Tensor) -> Tensor:
    """Shifts each pattern to the background's mean, and interpolates a smooth border around it."""
    values = patterns[:, None].float()
    values = values - values.mean((2, 3), keepdim=True)
    field = F.pad(values, (BORDER_WIDTH,) * 4)
    kernel = torch.tensor([[[[0, 0.25, 0], [0.25, 0, 0.25], [0, 0.25, 0]]]])
    for _ in range(JACOBI_ITERATIONS):
        field = F.conv2d(field, kernel, padding=1)
        field[..., BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH] = values
    return (1 + field) / 2
