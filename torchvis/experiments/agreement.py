"""Agreement of each layer with human scores: Malo 2020's Table 1."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import torch

from ..data.databases import Database, decode_pairs, read_database
from ..layers import Pathway
from ..layers.pathway import Variant
from ..quality.base import compute_rms
from ..quality.correlation import Correlation
from ..reporting.agreement import plot_scatter
from ..reporting.report import Report
from .runner import Cell, Experiment


@dataclasses.dataclass
class LayerCorrelations(Experiment):
    """Correlates the Euclidean distance at each layer with human scores (Malo 2020, Table 1).

    Arguments:
        data: One database of human scores.
        block: The side length of a block in pixels, for every variant.
        small_block: That of the last row, the baseline at a smaller extent.
        pixels_per_degree: The viewing distance.
        allow_missing: Whether to exclude pairs that lack a file, instead of raising an error.

    >>> [variant for variant, _ in LayerCorrelations(block=4).pathways]
    ['flexible', 'baseline', 'rigid', 'linear', 'baseline']
    """

    block: int = 16
    small_block: int = 3
    pixels_per_degree: float = 60.0
    allow_missing: bool = False

    @functools.cached_property
    def database(self) -> Database:
        """The pairs and their scores."""
        if len(self.data) != 1:
            raise ValueError(f"got {len(self.data)} paths, expected one database of human scores")
        return read_database(self.data[0], self.allow_missing)

    @functools.cached_property
    def pathways(self) -> list[tuple[Variant, Pathway]]:
        """The variant and the pathway of each row of the table."""
        variants: tuple[Variant, ...] = ("flexible", "baseline", "rigid", "linear")
        rows = [*((variant, self.block) for variant in variants), (variants[1], self.small_block)]
        return [(name, Pathway(block, self.pixels_per_degree, name)) for name, block in rows]

    def cells(self) -> list[Cell]:
        """Returns one cell per reference."""
        return [{"rows": rows} for rows in self.database.by_reference().values()]

    def compute(self, rows: list[int]) -> Cell:
        """Returns the distances by pair, pathway and layer, for the pairs of one reference."""
        pairs = self.database.pairs
        targets: list[dict[str, torch.Tensor]] = []
        distances = []
        for _, image, reference in decode_pairs([pairs[row] for row in rows]):
            targets = targets or [p.responses(reference[None]) for _, p in self.pathways]
            distances += [
                compute_rms(response - target[layer])
                for (_, pathway), target in zip(self.pathways, targets)
                for layer, response in pathway.responses(image[None]).items()
            ]
        return {"distances": torch.cat(distances).view(len(rows), len(targets), -1)}

    def report(self, results: list[Cell], report: Report) -> None:
        """Writes the Pearson and Spearman tables, and the baseline's scatter plots."""
        order = np.argsort([row for result in results for row in result["rows"]])
        distances = torch.cat([result["distances"] for result in results]).double().numpy()[order]
        layers = [name for name, _ in self.pathways[0][1].named_children()]
        rows = [
            (
                {"variant": variant, "degrees": pathway.block / self.pixels_per_degree},
                {name: Correlation(values, self.database) for name, values in zip(layers, columns)},
            )
            for (variant, pathway), columns in zip(self.pathways, distances.transpose(1, 2, 0))
        ]
        for name in ("pearson_raw", "spearman"):
            table = [
                label | {layer: getattr(result, name) for layer, result in by_layer.items()}
                for label, by_layer in rows
            ]
            report.table(name, pd.DataFrame(table))
        report.figure(
            "baseline",
            plot_scatter({layer: rows[1][1][layer] for layer in layers[::2] + layers[-1:]}),
        )
        for note in rows[1][1][layers[-1]].notes:
            report.note(note)
