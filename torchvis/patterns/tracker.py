"""A Monte Carlo simulation of a four-layer particle tracker."""

from dataclasses import dataclass

import torch
from torch import Tensor

LAYER_COUNT = 4
# The table of counts has bins**4 entries: 134 MB at this limit.
MAX_BINS = 64
# Bounds the memory of a simulation, and keeps the float32 counts of a chunk exact.
EVENTS_PER_CHUNK = 2**15


@dataclass(frozen=True)
class Tracker:
    r"""One sector of a tracking detector (Del Viva 2013, Fig. 2). A pattern is a bin per layer.

    A track crosses depth :math:`R` = 1/4, 1/2, 3/4 and 1 in bin :math:`\lfloor x_0 + \kappa R
    \rfloor`, with :math:`x_0` uniform over the sector and :math:`\kappa` on [-1, 1]. Tracks that
    leave the sector are drawn again. The paper gives the rates but no geometry.

    Arguments:
        bins: The number of bins per layer, from 1 to 64.
        tracks: The mean number of tracks per event. The default is 50 tracks over 72 sectors.
        noise: The probability of a false hit, per bin and event.
        stuck: The channels that are always on, as (layer, bin).

    >>> int(Tracker().valid().sum())
    50
    """

    bins: int = 8
    tracks: float = 50 / 72
    noise: float = 0.01
    stuck: tuple[tuple[int, int], ...] = ((0, 1), (1, 6), (2, 3), (3, 5))

    def __post_init__(self) -> None:
        inside = all(
            0 <= layer < LAYER_COUNT and 0 <= bin_index < self.bins
            for layer, bin_index in self.stuck
        )
        if not (
            1 <= self.bins <= MAX_BINS and self.tracks >= 0 and 0 <= self.noise <= 1 and inside
        ):
            raise ValueError(
                f"got {self}, expected 1 to {MAX_BINS} bins, tracks >= 0, noise in [0, 1], and "
                f"stuck channels within the bins of the {LAYER_COUNT} layers"
            )

    def valid(self) -> Tensor:
        """Returns a boolean mask ``(bins,) * 4`` of the patterns that a track can produce."""
        return self.track_shares() > 0

    def track_shares(self) -> Tensor:
        """Returns the fraction of tracks that produce each pattern, ``(bins,) * 4``."""
        # Quadrature on two grids with coprime steps, so that no point falls on a bin's border.
        start = (torch.arange(100 * self.bins, dtype=torch.float64) + 0.5) / 100
        slope = (torch.arange(202, dtype=torch.float64) + 0.37) / 101 - 1
        crossed = self._find_crossed_bins(*torch.cartesian_prod(start, slope).T)
        fractions = torch.zeros((self.bins,) * LAYER_COUNT, dtype=torch.float64)
        return fractions.index_put_(tuple(crossed.T), fractions.new_tensor(1 / len(crossed)), True)

    def simulate(self, events: int, generator: torch.Generator) -> Tensor:
        """Returns the boolean hits of simulated events, ``(events, 4, bins)``.

        Arguments:
            events: The number of events.
            generator: The source of random numbers.
        """
        hits = torch.rand(events, LAYER_COUNT, self.bins, generator=generator) < self.noise
        track_counts = torch.poisson(torch.full((events,), float(self.tracks)), generator)
        pending_events = torch.repeat_interleave(track_counts.long())
        while len(pending_events):
            start, slope = torch.rand(
                2, len(pending_events), generator=generator, dtype=torch.float64
            )
            crossed = self._find_crossed_bins(start * self.bins, 2 * slope - 1)
            hits[pending_events[: len(crossed), None], torch.arange(LAYER_COUNT), crossed] = True
            pending_events = pending_events[len(crossed) :]
        for layer, bin_index in self.stuck:
            hits[:, layer, bin_index] = True
        return hits

    def count(self, events: int = 100_000, seed: int = 0) -> Tensor:
        """Counts every combination of one hit per layer, as ``(bins,) * 4``.

        Arguments:
            events: The number of simulated events.
            seed: The seed of the simulation.
        """
        generator = torch.Generator().manual_seed(seed)
        counts = torch.zeros(self.bins**2, self.bins**2, dtype=torch.int64)
        for start in range(0, events, EVENTS_PER_CHUNK):
            hits = self.simulate(min(events - start, EVENTS_PER_CHUNK), generator).float()
            inner, outer = (hits[:, 0::2, :, None] * hits[:, 1::2, None]).flatten(2).unbind(1)
            counts += (inner.T @ outer).long()
        return counts.reshape((self.bins,) * LAYER_COUNT)

    def _find_crossed_bins(self, start: Tensor, slope: Tensor) -> Tensor:
        """Returns the bins ``(n, 4)`` crossed by the tracks that stay in the sector."""
        depths = torch.arange(1, LAYER_COUNT + 1) / LAYER_COUNT
        crossed = (start[:, None] + slope[:, None] * depths).floor().long()
        return crossed[((crossed >= 0) & (crossed < self.bins)).all(1)]
