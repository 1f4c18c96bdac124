"""Simulated visual cortex recordings, from a unit of any module."""

import math

import torch
from torch import Tensor, nn

from .probes import Curves, Levels, make_octave_grid, record_channel, sweep_stimuli

CONTRASTS = (0.003, 0.006, 0.01, 0.02, 0.03, 0.06, 0.1, 0.2, 0.3, 0.5)
FRAME_COUNT = 8
# Cycles that a mask or a surround drifts per cycle of the test grating. At equal speeds the two
# could cancel linearly, which would be measured as suppression.
MASK_DRIFT = 3
# Normalization flattens the tuning, so the preferred stimulus is searched at a low contrast.
SEARCH_CONTRAST = 0.01
SEARCH_ORIENTATIONS = range(0, 180, 15)
MIN_SCREEN_SIZE, MAX_SCREEN_SIZE = 4, 4096


class VisualNeuron:
    """Measures the responses of the central unit of one output channel to drifting gratings.

    The response is the unit's absolute difference from its output for a uniform screen, averaged
    over the drift. Angles and sizes are in degrees, and frequencies in cycles per degree. An
    orientation of 0 is vertical; the methods take orientations relative to the preferred one.
    Contrast is the Michelson contrast of the values that the module receives.

    Arguments:
        module: Takes ``(B, colours, H, W)`` and returns ``(B, C, ...)``.
        channel: The index of the recorded output channel.
        pixels_per_degree: The resolution of the screen.
        field: The side length of the screen.
        centre: The offset of the receptive field from the screen's centre, right and down.
        frequency: The preferred frequency; by default found by grid search.
        orientation: The preferred orientation; by default found by grid search.
        background: The mean pixel value of the screen.
        colours: The number of input channels of the module, which all receive the same values.

    >>> from torchvis.natural import CorticalModel
    >>> neuron = VisualNeuron(CorticalModel.pretrained(), frequency=7.5, orientation=0)
    >>> alone, masked = neuron.cross_orientation(contrasts=[0.1], masks=[0, 0.5]).responses
    >>> bool(masked < alone / 2)
    True
    """

    def __init__(
        self,
        module: nn.Module,
        channel: int = 0,
        pixels_per_degree: float = 60,
        field: float = 1.6,
        centre: tuple[float, float] = (0, 0),
        frequency: float | None = None,
        orientation: float | None = None,
        background: float = 0.5,
        colours: int = 3,
    ) -> None:
        screen_size = round(field * pixels_per_degree)
        if not (pixels_per_degree > 0 and MIN_SCREEN_SIZE <= screen_size <= MAX_SCREEN_SIZE):
            raise ValueError(
                f"got field={field} and pixels_per_degree={pixels_per_degree}, expected positive "
                f"values that give a screen of {MIN_SCREEN_SIZE} to {MAX_SCREEN_SIZE} pixels"
            )
        self.module, self.channel, self.background = module, channel, background
        self.field, self.pixels_per_degree, self.colours = field, pixels_per_degree, colours
        axis = (torch.arange(screen_size) - screen_size // 2) / pixels_per_degree
        self.x, self.y = axis - centre[0], axis[:, None] - centre[1]
        self.baseline_activity = self._record_activity(torch.zeros(1, screen_size, screen_size))
        self.orientation = orientation or 0.0
        if frequency is None or orientation is None:
            frequency, orientation_offset = self._find_preferred_stimulus(
                frequency, SEARCH_ORIENTATIONS if orientation is None else [0]
            )
            self.orientation += orientation_offset
        self.frequency = frequency

    def grating(
        self,
        contrast: float,
        orientation: float = 0,
        frequency: float | None = None,
        drift: int = 1,
    ) -> Tensor:
        """Returns the frames ``(8, H, W)`` of a drifting grating, in units of contrast.

        Arguments:
            contrast: From 0 to 1.
            orientation: In degrees from the preferred orientation.
            frequency: In cycles per degree; by default the preferred frequency.
            drift: The number of cycles that the grating moves over the frames.
        """
        frequency = self.frequency if frequency is None else frequency
        if not (0 <= contrast <= 1 and 0 < frequency < self.pixels_per_degree / 2):
            raise ValueError(
                f"got contrast {contrast} at {frequency:g} cycles per degree, expected a contrast "
                f"in [0, 1] and a frequency between 0 and {self.pixels_per_degree / 2:g}"
            )
        angle = math.radians(self.orientation + orientation)
        cycles = frequency * (self.x * math.cos(angle) + self.y * math.sin(angle))
        # The half-step offset avoids the phases at which a unit and its pool are both 0.
        phases = drift * (torch.arange(FRAME_COUNT)[:, None, None] + 0.5) / FRAME_COUNT
        return contrast * (2 * math.pi * (cycles + phases)).cos()

    def disc(self, diameter: float) -> Tensor:
        """Returns an anti-aliased disc ``(H, W)`` of ``diameter`` degrees, centred on the unit."""
        inside = diameter / 2 - torch.hypot(self.x, self.y)
        return (inside * self.pixels_per_degree + 0.5).clamp(0, 1)

    def surrounded(
        self,
        surround: float,
        orientation: float,
        frequency: float,
        contrast: float = 0.1,
        diameter: float | None = None,
        gap: float = 0,
    ) -> Tensor:
        """Returns the frames ``(8, H, W)`` of a disc of the preferred grating in a surround.

        The surround drifts three times as fast, so that it cannot cancel the disc linearly.

        Arguments:
            surround: The contrast of the surround.
            orientation: Its orientation, in degrees from the preferred one.
            frequency: Its frequency, in cycles per degree.
            contrast: The contrast of the disc.
            diameter: The diameter of the disc, in degrees; by default two cycles.
            gap: The width of a uniform ring between the disc and the surround, in degrees.
        """
        diameter = diameter or 2 / self.frequency
        outside = self.grating(surround, orientation, frequency, drift=MASK_DRIFT)
        centre = self.grating(contrast) * self.disc(diameter)
        return centre + outside * (1 - self.disc(diameter + 2 * gap))

    def respond(self, frames: Tensor) -> float:
        """Returns the mean response to ``frames`` of shape ``(N, H, W)``, in units of contrast."""
        return float((self._record_activity(frames) - self.baseline_activity).abs().mean())

    def contrast_response(
        self, contrasts: Levels = CONTRASTS, orientations: Levels = (0, 22.5)
    ) -> Curves:
        """Measures the response to full-field gratings as a function of contrast.

        Arguments:
            contrasts: From 0 to 1.
            orientations: In degrees from the preferred orientation; one curve each.
        """

        def measure_response(contrast: float, angle: float) -> float:
            return self.respond(self.grating(contrast, angle))

        return sweep_stimuli(
            "contrast", contrasts, "orientation (deg)", orientations, measure_response
        )

    def cross_orientation(
        self, contrasts: Levels = CONTRASTS, masks: Levels = (0, 0.1, 0.25, 0.5)
    ) -> Curves:
        """Measures the response to the preferred grating plus an orthogonal, faster mask.

        Arguments:
            contrasts: The contrasts of the preferred grating.
            masks: The contrasts of the mask; one curve each.
        """

        def measure_response(contrast: float, mask: float) -> float:
            return self.respond(self.grating(contrast) + self.grating(mask, 90, drift=MASK_DRIFT))

        return sweep_stimuli("contrast", contrasts, "mask contrast", masks, measure_response)

    def orientation_tuning(
        self, orientations: Levels = range(-90, 91, 10), contrasts: Levels = (0.01, 0.05, 0.5)
    ) -> Curves:
        """Measures the response to full-field gratings as a function of orientation.

        Arguments:
            orientations: In degrees from the preferred orientation.
            contrasts: From 0 to 1; one curve each.
        """

        def measure_response(angle: float, contrast: float) -> float:
            return self.respond(self.grating(contrast, angle))

        return sweep_stimuli(
            "orientation (deg)", orientations, "contrast", contrasts, measure_response
        )

    def surround_suppression(
        self,
        surrounds: Levels = (0, 0.03, 0.06, 0.1, 0.2, 0.3, 0.5),
        orientations: Levels = (0, 90),
        **geometry: float,
    ) -> Curves:
        """Measures the response to a disc as a function of the contrast of its surround.

        Arguments:
            surrounds: The contrasts of the surround.
            orientations: Its orientations, in degrees from the preferred one; one curve each.
            **geometry: ``contrast``, ``diameter`` and ``gap``, as in :meth:`surrounded`.
        """

        def measure_response(surround: float, angle: float) -> float:
            return self.respond(self.surrounded(surround, angle, self.frequency, **geometry))

        return sweep_stimuli(
            "surround contrast",
            surrounds,
            "surround orientation (deg)",
            orientations,
            measure_response,
        )

    def surround_frequency(
        self, frequencies: Levels | None = None, surrounds: Levels = (0, 0.5), **geometry: float
    ) -> Curves:
        """Measures the response to a disc as a function of the frequency of a parallel surround.

        Arguments:
            frequencies: In cycles per degree; by default from 3 octaves below the preferred
                frequency to 2 above.
            surrounds: The contrasts of the surround; one curve each.
            **geometry: ``contrast``, ``diameter`` and ``gap``, as in :meth:`surrounded`.
        """
        if frequencies is None:
            grid = make_octave_grid(self.frequency, below=3, above=2, steps_per_octave=2)
            frequencies = [f for f in grid if f < self.pixels_per_degree / 2]

        def measure_response(frequency: float, surround: float) -> float:
            return self.respond(self.surrounded(surround, 0, frequency, **geometry))

        return sweep_stimuli(
            "surround frequency (cycles/deg)",
            frequencies,
            "surround contrast",
            surrounds,
            measure_response,
        )

    def size_tuning(
        self, diameters: Levels | None = None, contrasts: Levels = (0.01, 0.05, 0.5)
    ) -> Curves:
        """Measures the response to a disc of the preferred grating as a function of its diameter.

        Arguments:
            diameters: In degrees; by default from half a cycle to 8 cycles.
            contrasts: From 0 to 1; one curve each.
        """
        if diameters is None:
            grid = make_octave_grid(1 / self.frequency, below=1, above=3, steps_per_octave=4)
            diameters = [d for d in grid if d <= self.field]

        def measure_response(diameter: float, contrast: float) -> float:
            return self.respond(self.grating(contrast) * self.disc(diameter))

        return sweep_stimuli("diameter (deg)", diameters, "contrast", contrasts, measure_response)

    def _find_preferred_stimulus(
        self, frequency: float | None, angles: Levels
    ) -> tuple[float, float]:
        def measure_response(candidate: tuple[float, float]) -> float:
            return self.respond(self.grating(SEARCH_CONTRAST, candidate[1], candidate[0]))

        # Periods from 128 pixels down to 2.8, of which at least one must fit the screen.
        grid = make_octave_grid(self.pixels_per_degree / 8, below=4, above=1.5, steps_per_octave=2)
        grid = [f for f in grid if f >= 1 / self.field]
        return max(
            ((f, a) for f in ([frequency] if frequency else grid) for a in angles),
            key=measure_response,
        )

    def _record_activity(self, frames: Tensor) -> Tensor:
        images = (self.background * (1 + frames))[:, None].repeat(1, self.colours, 1, 1)
        output = record_channel(self.module, images, self.channel)
        while output.ndim > 1:
            output = output[..., output.shape[-1] // 2]
        return output
