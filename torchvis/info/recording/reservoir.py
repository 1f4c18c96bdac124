"""A uniform sample of a stream of rows, in bounded memory."""

import math

import torch
from torch import Tensor


class Reservoir:
    """Gives each row a random priority, and keeps the ``capacity`` rows with the lowest.

    Attributes:
        seen_count: The number of rows offered so far.
    """

    def __init__(self, capacity: int, generator: torch.Generator) -> None:
        self.capacity, self.generator = capacity, generator
        self.seen_count, self.threshold = 0, math.inf
        self.chunks: list[tuple[Tensor, Tensor, Tensor]] = []

    def add_rows(self, values: Tensor, mask: Tensor | None = None) -> None:
        """Offers the rows ``(..., d)`` at which ``mask`` is true. Only those kept are copied."""
        shape = values.shape[:-1]
        indices = (
            torch.arange(shape.numel()) if mask is None else mask.flatten().cpu().nonzero()[:, 0]
        )
        priorities = torch.rand(len(indices), generator=self.generator, dtype=torch.float64)
        kept = (priorities < self.threshold).nonzero()[:, 0]
        kept = kept[self._find_lowest(priorities[kept])]
        rows = values[torch.unravel_index(indices[kept], shape)]
        self.chunks.append((priorities[kept], self.seen_count + kept, rows))
        self.seen_count += len(indices)
        if sum(len(chunk[0]) for chunk in self.chunks) > 2 * self.capacity:
            self._merge_chunks()

    def get_rows(self) -> tuple[Tensor, Tensor]:
        """Returns the positions ``(N,)`` in the stream and the values ``(N, d)`` of the sample."""
        self._merge_chunks()
        return self.chunks[0][1:]

    def _find_lowest(self, priorities: Tensor) -> Tensor:
        return priorities.topk(min(self.capacity, len(priorities)), largest=False).indices

    def _merge_chunks(self) -> None:
        priorities, positions, rows = map(torch.cat, zip(*self.chunks, strict=True))
        kept = self._find_lowest(priorities)
        self.chunks = [(priorities[kept], positions[kept], rows[kept])]
        if len(kept) == self.capacity:
            self.threshold = float(priorities[kept[-1]])
