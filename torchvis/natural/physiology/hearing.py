"""Simulated auditory nerve recordings, from a unit of any module."""

import math

import torch
from torch import Tensor, nn

from .probes import Curves, Levels, make_octave_grid, record_channel, sweep_stimuli

SILENCE = -math.inf
# A tone's amplitude rises linearly over 1 / ONSET_DIVISOR of its duration, which avoids a click.
ONSET_DIVISOR = 10


class AuditoryFibre:
    """Measures the responses of one output channel of a module to tones.

    The response is the channel's mean absolute change from silence, over the second half of the
    sound. Levels are in decibels, where 0 is an amplitude of 1.

    Arguments:
        module: Takes ``(B, T)`` and returns ``(B, C, ...)``, with time last.
        channel: The index of the recorded output channel.
        frequency: The channel's preferred frequency, in Hz.
        rate: The sample rate, in Hz.
        duration: The duration of a tone, in seconds.

    >>> from torchvis.natural import Gammatone
    >>> bank = Gammatone()
    >>> fibre = AuditoryFibre(bank, 10, float(bank.frequencies[10]))
    >>> round(fibre.respond(fibre.tone(0)), 2)  # The mean of |cos| is 2 / pi.
    0.64
    """

    def __init__(
        self,
        module: nn.Module,
        channel: int,
        frequency: float,
        rate: int = 22050,
        duration: float = 0.2,
    ) -> None:
        self.module, self.channel, self.frequency, self.rate = module, channel, frequency, rate
        self.times = torch.arange(max(round(duration * rate), 2), dtype=torch.float64) / rate
        self.baseline_activity = record_channel(module, self.tone(SILENCE)[None], channel)

    def tone(self, level: float, frequency: float | None = None) -> Tensor:
        """Returns a tone ``(T,)`` with a linear onset ramp over its first tenth.

        Arguments:
            level: The amplitude, in dB; ``-inf`` is silence.
            frequency: In Hz; by default the preferred frequency.
        """
        frequency = self.frequency if frequency is None else frequency
        if not 0 < frequency < self.rate / 2:
            raise ValueError(
                f"got frequency={frequency:g}, expected between 0 and {self.rate / 2:g} Hz"
            )
        envelope = (ONSET_DIVISOR * self.times / self.times[-1]).clamp(max=1)
        carrier = (2 * math.pi * frequency * self.times).sin()
        return (10 ** (level / 20) * envelope * carrier).float()

    def respond(self, sound: Tensor) -> float:
        """Returns the response to ``sound``, which has the shape ``(T,)`` of :meth:`tone`."""
        activity = record_channel(self.module, sound[None], self.channel)
        change = (activity - self.baseline_activity).abs()
        return float(change[..., change.shape[-1] // 2 :].mean())

    def two_tone_suppression(
        self,
        levels: Levels = range(-100, -9, 5),
        masks: Levels = (SILENCE, -50, -30),
        ratio: float = 1.25,
    ) -> Curves:
        """Measures the response to the preferred tone in the presence of a second tone.

        Arguments:
            levels: The levels of the preferred tone, in dB.
            masks: The levels of the second tone, in dB; one curve each.
            ratio: The frequency of the second tone divided by the preferred frequency.
        """

        def measure_response(level: float, mask: float) -> float:
            return self.respond(self.tone(level) + self.tone(mask, ratio * self.frequency))

        return sweep_stimuli("level (dB)", levels, "second tone (dB)", masks, measure_response)

    def frequency_tuning(
        self, frequencies: Levels | None = None, levels: Levels = (-80, -60, -40, -20)
    ) -> Curves:
        """Measures the response to single tones.

        Arguments:
            frequencies: In Hz; by default within an octave of the preferred frequency.
            levels: In dB; one curve each.
        """
        if frequencies is None:
            grid = make_octave_grid(self.frequency, below=1, above=1, steps_per_octave=24)
            frequencies = [f for f in grid if f < self.rate / 2]

        def measure_response(frequency: float, level: float) -> float:
            return self.respond(self.tone(level, frequency))

        return sweep_stimuli("frequency (Hz)", frequencies, "level (dB)", levels, measure_response)
