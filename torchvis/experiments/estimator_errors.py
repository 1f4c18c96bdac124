"""Malo 2020, Appendix B: estimators of mutual information on systems with a known answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import override

import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from ..info import Estimate, entropy, mutual_information
from ..layers import ATD
from ..layers.spatial.dct import build_dct_matrix, compute_dct_frequencies
from ..reporting.report import Report, create_subplots
from .estimation import SEED_STRIDE, summarise_realizations
from .runner import Cell, Experiment

BLOCK_SIZE = 3
# The standard deviations of the A, T and D sources.
OPPONENT_AMPLITUDES = (1.0, 0.1, 0.15)
# Keeps the 1 / f amplitude of the DC coefficient finite.
FREQUENCY_OFFSET = 0.25


def build_mixing_matrix() -> Tensor:
    """Returns the matrix from 27 sources to LMS patches: opponent channels with a 1/f spectrum."""
    basis = torch.kron(build_dct_matrix(BLOCK_SIZE), build_dct_matrix(BLOCK_SIZE)).T
    frequencies = compute_dct_frequencies(BLOCK_SIZE, 2 * BLOCK_SIZE).norm(dim=1)
    to_cones = ATD().matrix.start.inverse() * torch.tensor(OPPONENT_AMPLITUDES)
    return torch.kron(
        to_cones.contiguous(), (basis / (frequencies + FREQUENCY_OFFSET)).contiguous()
    )


def sample_system(
    degrees_of_freedom: float | None, sample_count: int, noise: float, seed: int
) -> tuple[Tensor, Tensor, float]:
    """Returns inputs and noisy responses, ``(sample_count, 27)``, and their information in bits.

    Arguments:
        degrees_of_freedom: Of the Student-t sources, which the response unmixes and maps to
            [0, 1]. ``None`` gives Gaussian sources, and a response equal to the input.
        sample_count: The number of samples.
        noise: The width of the uniform noise on a Student-t system, or the relative standard
            deviation of the Gaussian noise on the Gaussian system.
        seed: The seed of the sources and the noise.

    >>> round(sample_system(4, sample_count=10, noise=0.2, seed=0)[2], 1)
    66.6
    """
    mixing, generator = build_mixing_matrix(), torch.Generator().manual_seed(seed)
    shape, d = (2, sample_count, len(mixing)), len(mixing)
    if degrees_of_freedom is None:
        sources, unit_noise = torch.randn(shape, generator=generator, dtype=torch.float64)
        mixing = mixing / mixing.norm(dim=1, keepdim=True)
        truth = float((torch.eye(d) + mixing @ mixing.T / noise**2).logdet()) / 2
        return sources @ mixing.T, sources @ mixing.T + noise * unit_noise, truth / math.log(2)
    equalised, unit_noise = torch.rand(shape, generator=generator, dtype=torch.float64)
    inputs = torch.from_numpy(stats.t(degrees_of_freedom).ppf(equalised)) @ mixing.T
    return inputs, equalised + noise * unit_noise, d * (noise / 2 - math.log(noise)) / math.log(2)


def _estimate_from_knn_entropies(x: Tensor, y: Tensor, seed: int, offset: bool) -> Estimate:
    h = partial(entropy, method="knn", seed=seed, offset=offset)
    return h(x) + h(y) - h(torch.cat([x, y], 1))


ESTIMATORS: dict[str, Callable[..., Estimate]] = {
    "eq7": partial(mutual_information, method="rbig", equation=7),
    "eq6": partial(mutual_information, method="rbig", equation=6),
    "kl_offset": partial(_estimate_from_knn_entropies, offset=True),
    "kl": partial(_estimate_from_knn_entropies, offset=False),
    "knn": partial(mutual_information, method="knn"),
    "default": mutual_information,
}


@dataclass
class EstimatorErrors(Experiment):
    """Table 2 of Malo 2020, with the default estimator as an additional column.

    Arguments:
        freedoms: The degrees of freedom of the Student-t sources. A Gaussian system is added.
        samples: The sample sizes to compare.
        noise: The scale of the noise relative to the response. The paper does not state it.
        realizations: The number of independent samples of each system and size.

    >>> EstimatorErrors(freedoms=[4], samples=[1000], realizations=1).cells()[0]
    {'freedom': 4, 'samples': 1000, 'realization': 0}
    """

    freedoms: list[float] = field(default_factory=lambda: [3.0, 4.0, 100.0])
    samples: list[int] = field(default_factory=lambda: [1000, 4000])
    noise: float = 0.2
    realizations: int = 2

    @override
    def cells(self) -> list[Cell]:
        if not 0 < self.noise <= 1 or min([*self.freedoms, self.realizations]) <= 0:
            raise ValueError(
                f"got noise {self.noise}, freedoms {self.freedoms} and {self.realizations} "
                "realizations, expected all above 0 and the noise at most 1"
            )
        return [
            {"freedom": freedom, "samples": samples, "realization": realization}
            for realization in range(self.realizations)
            for freedom in [*self.freedoms, None]
            for samples in self.samples
        ]

    @override
    def compute(self, freedom: float | None, samples: int, realization: int) -> Cell:
        seed = SEED_STRIDE * self.seed + realization
        inputs, responses, truth = sample_system(freedom, samples, self.noise, seed)
        errors = {
            name: 100 * abs(float(estimator(inputs, responses, seed=seed)) / truth - 1)
            for name, estimator in ESTIMATORS.items()
        }
        return {"source": f"t, {freedom:g}" if freedom else "Gaussian", "truth": truth, **errors}

    @override
    def report(self, results: list[Cell], report: Report) -> None:
        table = summarise_realizations(
            pd.DataFrame(results), ["source", "samples", "truth"], list(ESTIMATORS)
        )
        report.table("table2", table, show=False)
        report.table("table2_means", table[["source", "samples", "truth", *ESTIMATORS]])
        report.note("Table 2 is the relative error in percent; the truth is in bits.")
        sources = table.groupby("source", sort=False)
        figure, axes = create_subplots(1, len(sources), (3, 3), sharey=True, squeeze=False)
        for panel, (source, rows) in zip(axes[0], sources):
            for name in ESTIMATORS:
                panel.loglog(rows.samples, rows[name], "o-", label=name)
                report.curve(f"error, {source}/{name}", rows[name])
            panel.set(title=source, xlabel="samples")
            panel.set_xticks(rows.samples, rows.samples)
            panel.minorticks_off()
        axes[0, 0].set_ylabel("relative error (%)")
        figure.legend(axes[0, 0].lines, ESTIMATORS, loc="outside right center")
        report.figure("table2", figure)
