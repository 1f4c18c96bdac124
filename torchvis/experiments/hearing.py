"""Dependence and simulated physiology in the cochlear model, fitted to sounds."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import override

import torch
from torch import Tensor

from ..data.sounds import find_sounds, read_sound
from ..natural import AuditoryFibre, CochlearModel, Curves
from ..natural.models.sensory import DELAY_COUNT
from ..reporting.report import Report
from .dependence import measure_dependence, report_dependence
from .physiology import RATIO_LIMIT, Effect, compute_tuning_width, report_effects
from .runner import Cell, Experiment
from .signals import NOISE, sample_white_noise

# The sample rate and the channel count of the default Gammatone bank.
SAMPLE_RATE, CHANNEL_COUNT = 22050, 16
# The index of delay 0 in a neighbourhood.
ZERO_DELAY_INDEX = DELAY_COUNT - 1
# The name of the synthetic source, in cell arguments and tables.
SYNTHETIC = "synthetic knocks"
# The gain of a recording is arbitrary, so each is scaled to this root mean square.
TARGET_RMS = 0.05
# In seconds. Segments go alternately to the training and the test set.
SEGMENT_DURATION, MAX_DURATION = 0.5, 60
# The duration of the white noise and of the synthetic sound, in seconds.
SYNTHETIC_DURATION = 10
# An impact is a sum of damped sinusoids. Its parameters are log-uniform: the frequencies from 150
# Hz to 6 kHz, the decay rate from 20 to 100 per second, and the amplitude from 0.02 to 1.
IMPACT_COUNT, MODE_COUNT = 120, 8
MIN_FREQUENCY, FREQUENCY_RATIO = 150, 40
MIN_DECAY_RATE, DECAY_RATE_RATIO = 20, 5
MIN_AMPLITUDE, BACKGROUND_STD = 0.02, 1e-3


@dataclass
class Hearing(Experiment):
    """Fits the cochlear model to half of each sound, and tests it on the other half and on tones.

    Arguments:
        data: WAV files or directories; by default a synthetic sequence of impacts.
        channel: The channel of the measured fibre, from 0 to 15; 10 is near 2 kHz.
        floors: The minimum sigma of each fit, relative to the filter's standard deviation.
        fit_samples: The number of neighbourhoods per fit.
        samples: The number of neighbourhoods per sound for the mutual information.

    >>> Hearing(floors=[0.25]).cells()
    [{'floor': 0.25}, {'source': 'synthetic knocks'}, {'source': 'white noise'}]
    """

    channel: int = 10
    floors: list[float] = field(default_factory=lambda: [0.0, 0.25])
    fit_samples: int = 60_000
    samples: int = 5000

    @cached_property
    def sources(self) -> list[str]:
        """The paths of the sounds, or the name of the synthetic one."""
        return [str(path) for path in find_sounds(self.data)] or [SYNTHETIC]

    @override
    def cells(self) -> list[Cell]:
        if not 0 <= self.channel < CHANNEL_COUNT:
            raise ValueError(f"got channel {self.channel}, expected 0 to {CHANNEL_COUNT - 1}")
        return [{"floor": f} for f in self.floors] + [{"source": s} for s in (*self.sources, NOISE)]

    @override
    def compute(self, floor: float = 0.0, source: str | None = None) -> Cell:
        model, unit_channel = self._get_fitted_model(floor), self.channel
        if source is None:
            fibre = AuditoryFibre(model, unit_channel, float(model.bank.frequencies[unit_channel]))
            protocols = fibre.two_tone_suppression, fibre.frequency_tuning
            return {"curves": {protocol.__name__: list(protocol()) for protocol in protocols}}
        indices = product(range(CHANNEL_COUNT), [0], range(ZERO_DELAY_INDEX + 1))
        kinds = {
            (c, i, t): _classify_neighbour(unit_channel, c, t)
            for c, i, t in indices
            if (c, t) != (unit_channel, ZERO_DELAY_INDEX)
        }
        nearby_channel = unit_channel - 2 if unit_channel > 1 else unit_channel + 2
        plotted = {"frequency": (nearby_channel, 0, ZERO_DELAY_INDEX), "time": (unit_channel, 0, 0)}
        held_out = _split_sound(source, self.seed)[1]
        return measure_dependence(
            model, held_out, unit_channel, kinds, plotted, self.samples, self.seed
        )

    @cached_property
    def _models_by_floor(self) -> dict[float, CochlearModel]:
        return {}

    def _get_fitted_model(self, floor: float) -> CochlearModel:
        if floor not in self._models_by_floor:
            sounds = (_split_sound(source, self.seed)[0] for source in self.sources)
            samples_per_sound = math.ceil(self.fit_samples / len(self.sources))
            self._models_by_floor[floor] = CochlearModel().fit(
                sounds, samples_per_sound, floor, self.seed
            )
        return self._models_by_floor[floor]

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        fits = results[: len(self.floors)]
        report_dependence(results[len(fits) :], report)
        effects = [
            measure_auditory_effects(*(Curves(*c) for c in r["curves"].values())) for r in fits
        ]
        report_effects(fits, effects, report)
        if not self.data:
            report.note("No WAV files were given, so these results are of synthetic sounds.")


def measure_auditory_effects(two_tones: Curves, tuning: Curves) -> list[Effect]:
    """Measures two effects on the default ``two_tones`` and ``tuning`` curves of a fibre."""
    unmasked, *_, masked = two_tones.responses
    half_maximum_index = int((unmasked >= unmasked.max() / 2).int().argmax())
    suppression = float(masked[half_maximum_index] / unmasked[half_maximum_index])
    low_level_width, *_, high_level_width = compute_tuning_width(tuning.responses).tolist()
    width_ratio = low_level_width / high_level_width
    return [
        Effect("two-tone suppression", "with / without, at half range", suppression, RATIO_LIMIT),
        Effect("tuning broadens with level", "quiet width / loud width", width_ratio, RATIO_LIMIT),
    ]


def _classify_neighbour(unit_channel: int, channel: int, time: int) -> str:
    if time == ZERO_DELAY_INDEX:
        return "same time"
    return "earlier, " + ("same filter" if channel == unit_channel else "other filter")


def _split_sound(source: str, seed: int) -> tuple[Tensor, Tensor]:
    """Splits a sound into alternating half seconds: a training batch and a test batch."""
    if source == NOISE:
        sound = sample_white_noise(seed, SYNTHETIC_DURATION * SAMPLE_RATE)
    elif source == SYNTHETIC:
        sound = _synthesize_impacts(seed)
    else:
        sound = read_sound(source, SAMPLE_RATE)[: MAX_DURATION * SAMPLE_RATE]
    segment_length = min(int(SEGMENT_DURATION * SAMPLE_RATE), len(sound) // 2)
    if segment_length < SAMPLE_RATE // 10 or sound.min() == sound.max():
        raise ValueError(f"{source} is silent or shorter than 0.2 s; exclude it")
    sound = (sound - sound.mean()) * (TARGET_RMS / sound.std())
    segments = sound.unfold(0, segment_length, segment_length)
    return segments[0::2], segments[1::2]


def _synthesize_impacts(seed: int) -> Tensor:
    """Returns random impacts. As in natural sounds, their onsets are common to all frequencies."""
    generator = torch.Generator().manual_seed(seed)
    sound = BACKGROUND_STD * sample_white_noise(seed, (SYNTHETIC_DURATION + 1) * SAMPLE_RATE)
    t = torch.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    for onset, attenuation, damping in torch.rand(IMPACT_COUNT, 3, generator=generator).tolist():
        exponents = torch.rand(MODE_COUNT, 1, generator=generator)
        frequencies = MIN_FREQUENCY * FREQUENCY_RATIO**exponents
        envelope = (-MIN_DECAY_RATE * DECAY_RATE_RATIO**damping * t).exp()
        impact = (2 * math.pi * frequencies * t).sin().sum(0) * envelope
        start = int(onset * SYNTHETIC_DURATION * SAMPLE_RATE)
        sound[start : start + len(t)] += MIN_AMPLITUDE**attenuation * impact
    return sound[: SYNTHETIC_DURATION * SAMPLE_RATE]
