"""Illuminants, and the cone responses to the surfaces and photographs that they illuminate."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import lsq_linear
from torch import Tensor

from .._utils.files import PathLike
from ..layers import SpectralIntegration
from ..layers.colour.spaces import D65, RGB_TO_XYZ, XYZ_TO_LMS, decode_srgb

Spectrum = NDArray[np.float64]
Illuminant = PathLike | ArrayLike
"""``"D65"``, ``"A"``, ``"E"``, or a file or an array with rows of nanometres and power."""

VISIBLE = np.arange(400.0, 701.0, 10.0)
WHITES = {"A": (1.0985, 1, 0.3558), "E": (1, 1, 1)}  # XYZ, from colour-science
TO_LUMINANCE = XYZ_TO_LMS.inverse()[1]
RGB_TO_LMS = XYZ_TO_LMS @ RGB_TO_XYZ
# The CIE 2015 luminous efficiency of unit-peak cones, in lumens per watt.
EFFICACY = 683 * torch.tensor([0.68990, 0.34832, 0], dtype=torch.float64)
# Each band's power is the mean of this many samples across its width.
BAND_SAMPLE_COUNT = 100
# A spectrum must cover this range, in nanometres. Outside it, the cones are nearly insensitive.
MIN_COVERAGE = (420, 680)
# The weight of the constraints on the primary reflectances, relative to their roughness.
CONSTRAINT_WEIGHT = 1e3


def spectral_power(illuminant: Illuminant, wavelengths: ArrayLike = VISIBLE) -> Spectrum:
    """Returns an illuminant's mean power in each band, on an arbitrary scale.

    Arguments:
        illuminant: ``"D65"``, ``"A"``, ``"E"``, or a table or array of shape ``(N, 2)`` whose rows
            hold a wavelength in nanometres and a power.
        wavelengths: The centres of the bands, ``(bands,)``, in nanometres.

    >>> spectral_power("A", [400, 560, 700]).round(1)
    array([ 14.7, 100. , 198.3])
    """
    bands = np.asarray(wavelengths, dtype=float)
    name = illuminant.upper() if isinstance(illuminant, str) else None
    if name == "E":
        return np.ones_like(bands)
    if name == "A":  # Planck's law, with the constants that define it
        exponent_scale = 1.435e7 / 2848
        return (
            100
            * (560 / bands) ** 5
            * np.expm1(exponent_scale / 560)
            / np.expm1(exponent_scale / bands)
        )
    if name == "D65":
        return np.interp(bands, *np.loadtxt(Path(__file__).with_name("d65.csv"), delimiter=",").T)
    # Sampling only the band centres would miss or overweight narrow emission lines.
    positions = (np.arange(BAND_SAMPLE_COUNT) + 0.5) / BAND_SAMPLE_COUNT - 0.5
    offsets = positions[:, None] * np.gradient(bands)
    return np.interp(bands + offsets, *_read_spectrum(illuminant)).mean(0)


def _read_spectrum(illuminant: Illuminant) -> Spectrum:
    name = "the illuminant"
    if isinstance(illuminant, str | Path):
        from .tables import read_samples

        if not Path(name := str(illuminant)).is_file():
            raise ValueError(f"got illuminant {name!r}, expected D65, A, E or a spectrum's file")
        illuminant = read_samples(illuminant)
    table = np.asarray(illuminant, dtype=float)
    if table.ndim != 2 or table.shape[1] != 2 or not np.isfinite(table).all():
        raise ValueError(f"{name} has shape {table.shape}, expected rows of nanometres and power")
    nanometres, power = table[table[:, 0].argsort()].T
    if nanometres[0] > MIN_COVERAGE[0] or nanometres[-1] < MIN_COVERAGE[1] or power.sum() <= 0:
        raise ValueError(
            f"{name} ranges from {nanometres[0]:g} to {nanometres[-1]:g} with a total power of "
            f"{power.sum():g}, expected positive power over at least {MIN_COVERAGE[0]} to "
            f"{MIN_COVERAGE[1]} nm, with the wavelengths in the first column"
        )
    return np.stack([nanometres, power.clip(min=0)])


def compute_cone_weights(wavelengths: ArrayLike = VISIBLE) -> Tensor:
    """The ``(3, bands)`` matrix from spectral radiance to cone responses, with Y in cd/m².

    Each cone is scaled so that D65 has the colour of sRGB's white.
    """
    bands = np.asarray(wavelengths, dtype=float)
    weights = SpectralIntegration(bands.tolist()).weights.start
    daylight = weights @ torch.from_numpy(spectral_power("D65", bands))
    return weights * (D65 * (EFFICACY @ daylight) / daylight)[:, None]


def compute_reflectance_matrix(illuminant: Illuminant, wavelengths: ArrayLike = VISIBLE) -> Tensor:
    """The ``(3, bands)`` matrix from reflectance to cone responses. A white surface has Y = 1.

    >>> compute_reflectance_matrix("D65").sum(1)
    tensor([1.0636, 0.9102, 0.5773], dtype=torch.float64)
    """
    weights = compute_cone_weights(wavelengths) * torch.from_numpy(
        spectral_power(illuminant, wavelengths)
    )
    return weights / (TO_LUMINANCE @ weights.sum(1))


def compute_white_point(illuminant: Illuminant) -> Tensor:
    """The cone responses to a white surface, at Y = 1, from its tabulated XYZ if known."""
    if isinstance(illuminant, str) and illuminant.upper() in WHITES:
        return XYZ_TO_LMS @ torch.tensor(WHITES[illuminant.upper()], dtype=torch.float64)
    return compute_reflectance_matrix(illuminant).sum(1)


@cache
def compute_primary_reflectances() -> Tensor:
    """The smoothest three reflectances that sum to 1 and match sRGB's primaries under D65."""
    primaries, bands = np.eye(3), np.eye(len(VISIBLE))
    constraints = np.vstack(
        [np.kron(primaries, compute_reflectance_matrix("D65").numpy()), np.tile(bands, 3)]
    )
    constraint_targets = np.r_[RGB_TO_LMS.T.flatten(), np.ones(len(bands))]
    roughness = np.kron(primaries, np.diff(bands, 1, 0))
    system = np.vstack([CONSTRAINT_WEIGHT * constraints, roughness])
    targets = np.r_[CONSTRAINT_WEIGHT * constraint_targets, np.zeros(len(roughness))]
    spectra = lsq_linear(system, targets, bounds=(0, 1), method="bvls").x
    return torch.from_numpy(spectra).reshape(3, -1).T


def recover_reflectances(colours: Tensor) -> Tensor:
    """Returns smooth reflectances in [0, 1] that have the given sRGB colours under D65.

    A colour does not determine a spectrum, so the result is one metamer among many.

    Arguments:
        colours: ``(..., 3)``, sRGB in [0, 1].

    Returns:
        ``(..., 31)``, from 400 to 700 nm in steps of 10 nm.

    >>> recover_reflectances(torch.ones(3))[::10].round(decimals=3)
    tensor([1., 1., 1., 1.])
    """
    return decode_srgb(colours) @ compute_primary_reflectances().to(colours).T


def compute_relighting_matrix(illuminant: Illuminant) -> Tensor:
    """The matrix that takes the cone responses to recovered reflectances from D65 to another."""
    source, target = (
        compute_reflectance_matrix(name) @ compute_primary_reflectances()
        for name in ("D65", illuminant)
    )
    return target @ source.inverse()
