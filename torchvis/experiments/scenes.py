"""The base class of experiments on colour scenes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import override

from ..data.scenes import Calibration, Content, Source, find_scenes
from ..reporting.report import Report
from .runner import Experiment


@dataclass
class SceneExperiment(Experiment):
    """An experiment on images or calibrated scenes.

    Arguments:
        illuminants: The illuminants of images and reflectances: D65, A, E, or files of spectra.
        space: The content of calibrated arrays whose file names do not state it.
        wavelengths: The first wavelength, the last and the step of their bands, in nanometres.
        taken_under: The illuminant of the arrays that match each glob, such as {"*_A.npy": "A"}.
        white_luminance: The luminance of white in the arrays' units; by default estimated from
            each scene's brightest pixels.
    """

    illuminants: list[str] = field(default_factory=lambda: ["D65"])
    space: Content | None = None
    wavelengths: list[float] | None = None
    taken_under: dict[str, str] = field(default_factory=dict)
    white_luminance: float | None = None

    @override
    def files(self) -> list[str]:
        return [*self.data, *self.illuminants, *self.taken_under.values()]

    @cached_property
    def scenes(self) -> list[Source]:
        """The scenes of ``data`` under each illuminant."""
        calibration = Calibration(
            self.space, self.wavelengths, self.taken_under, self.white_luminance
        )
        return find_scenes(self.data, self.illuminants, calibration)

    def report_illumination(self, report: Report, jacobian: bool = True) -> None:
        """Notes simulated illuminants in ``report`` and, with ``jacobian``, the limits of Eq. 9."""
        if simulated := sorted({str(s.illuminant) for s in self.scenes if s.simulated}):
            report.note(
                f"Illuminant {', '.join(simulated)} is a simulation: photographs were assumed "
                "to be lit by D65, and were relit through recovered reflectance spectra."
            )
        illuminants = {scene.illuminant for scene in self.scenes}
        if jacobian and (len(illuminants) > 1 or None in illuminants):
            report.note(
                "Scenes are adapted to their own whites and pooled, so adaptation is not "
                "one-to-one: Eq. 9 is only approximate at x1, and in the sums that follow it."
            )
