import itertools
import math

import numpy as np
import pytest
import torch

from torchvis.patterns import (
    Tracker,
    classify_patterns,
    decode_patterns,
    entropy_yield,
    select_patterns,
    select_rarest,
)


@pytest.mark.parametrize("seed", range(20))
def test_select_patterns_matches_published_algorithm(seed):
    rng = np.random.default_rng(seed)
    counts = rng.lognormal(1, 2.5, 200).astype(int)
    n, w = int(rng.integers(1, 80)), rng.uniform(0.005, 0.5)
    p = counts / counts.sum()
    ranked = sorted(p.nonzero()[0], key=lambda i: p[i] * math.log(p[i]) / max(1 / n, p[i] / w))
    expected = [i for i, total in zip(ranked[:n], p[ranked].cumsum()) if total < w]
    assert select_patterns(counts, n, w).indices.tolist() == expected
    assert select_patterns(p.reshape(10, 20), n, w).indices.tolist() == expected


def test_entropy_yield_peaks_at_published_probability():
    p = torch.logspace(-6, 0, 6001, dtype=torch.float64)
    assert p[entropy_yield(p, 100, 0.001).argmax()] == pytest.approx(0.001 / 100, rel=0.01)
    assert p[entropy_yield(p, 100, math.inf).argmax()] == pytest.approx(1 / math.e, rel=0.01)
    assert (entropy_yield(p, math.inf, 0.001).diff() < 0).all()


def test_select_rarest_returns_minimal_set():
    counts = torch.arange(100) ** 3
    rare = select_rarest(counts, 0.05)
    assert rare.indices.tolist() == list(range(1, len(rare.indices) + 1))
    assert 0.05 <= rare.information < 0.056


@pytest.mark.parametrize("counts", [[], [0, 0], [1, -1, 3], [1, math.nan]])
def test_select_patterns_rejects_invalid_counts(counts):
    with pytest.raises(ValueError, match="counts"):
        select_patterns(counts, 5, 0.1)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ("000 000 000", "uniform"),
        ("111 000 000", "edge"),
        ("110 100 000", "edge"),
        ("010 010 010", "bar"),
        ("110 110 000", "corner"),
        ("010 010 000", "end-stop"),
        ("101 010 101", "other"),
    ],
)
def test_classify_patterns_labels_known_shapes(rows, kind):
    pattern = torch.tensor([[int(bit) for bit in row] for row in rows.split()])
    assert classify_patterns(pattern[None]) == [kind]


def test_classify_patterns_is_invariant_to_rotation_reflection_and_polarity():
    patterns = decode_patterns(torch.arange(512))
    for changed in (~patterns, patterns.mT, patterns.flip(1)):
        assert classify_patterns(changed) == classify_patterns(patterns)


def test_tracker_counts_every_combination_of_hits():
    tracker, expected = Tracker(noise=0.1), torch.zeros((8,) * 4, dtype=torch.int64)
    for event in tracker.simulate(100, torch.Generator().manual_seed(3)):
        for pattern in itertools.product(*(layer.nonzero()[:, 0].tolist() for layer in event)):
            expected[pattern] += 1
    assert torch.equal(tracker.count(100, seed=3), expected)


def test_single_tracks_produce_exactly_the_valid_patterns():
    tracker = Tracker(noise=0, stuck=())
    hits = tracker.simulate(50_000, torch.Generator().manual_seed(0))
    assert hits.any(2).all(1).float().mean() == pytest.approx(1 - math.exp(-50 / 72), abs=0.01)
    single_tracks = hits[(hits.sum(2) == 1).all(1)].int().argmax(2)
    assert torch.equal(single_tracks.unique(dim=0), tracker.valid().nonzero())


def test_select_patterns_finds_tracks_in_noise():
    tracker = Tracker(stuck=())
    selected = select_patterns(tracker.count(), 50, 0.15).indices
    assert len(selected) > 30 and tracker.valid().flatten()[selected].all()


def test_track_counts_are_intermediate_with_stuck_channels():
    counts, valid = Tracker().count(), Tracker().valid()
    low, high = counts[valid].min(), counts[valid].max()
    assert high < 10 * low
    assert (counts < low).sum() > 3500 and (counts > high).sum() > 10
