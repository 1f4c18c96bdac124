"""Fits Student mixtures of increasing size by expectation-maximisation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..steps.mixture import MIN_LOG_RESPONSIBILITY, StudentMixtureParameters

# Growth. A component is split only if each half keeps 2 d + 10 rows, and growth stops once
# splitting adds less than a fifth to the number of components.
MAX_COMPONENTS = 256
SPLIT_ROWS_PER_DIMENSION, SPLIT_ROWS = 4, 20
MIN_GROWTH = 1.2

# Rows. A hundred per component and dimension determine a mixture; more only cost time.
ROWS_PER_DIMENSION, MIN_ROWS = 100, 10_000
# The multiplications of one iteration, K d² N, are limited to this budget for up to
# BUDGET_ROWS samples, and to one that grows as the square root of N beyond.
MULTIPLICATION_BUDGET, BUDGET_ROWS = 4e9, 40_000
MIN_BUDGET_ROWS_PER_DIMENSION = 20
# A larger mixture is fitted only if the budget covers all rows, since it would overfit fewer.
MAX_SUBSAMPLED_COMPONENTS = 128

# Convergence. Fitting noise gains 0.5 nats per parameter, so far smaller gains do not matter.
MIN_ITERATIONS, MAX_ITERATIONS = 5, 20
TOLERANCE_PER_PARAMETER, TOLERANCE_PER_ROW = 0.02, 1e-4

# Degrees of freedom are chosen from this grid in every third iteration, by a histogram of the
# logarithms of squared distances that covers exp(-10) to exp(30).
DEGREES_OF_FREEDOM = (0.5, 0.7, 1, 1.4, 2, 3, 4, 5, 7, 10, 14, 20, 30, 60, 150, 1000)
INITIAL_DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM_PERIOD = 10, 3
BIN_COUNT, BINS_PER_NAT, UNIT_DISTANCE_BIN = 640, 16, 160

# Keeps the factorisation of a singular scale matrix defined, above float64 rounding.
CHOLESKY_JITTER = 1e-12

# Sparsity. Above this many multiplications per iteration on a CPU, the rows of each component are
# compared only with the few components that are most responsible for them.
SPARSE_MULTIPLICATIONS, ACTIVE_COMPONENTS = 5e8, 6


class Block(NamedTuple):
    """Samples ``(n, d)``, and the indices of the components that may be responsible for them."""

    x: Tensor
    components: Tensor | slice


def grow_mixtures(white: Tensor, unwhitening: Tensor) -> Iterator[StudentMixtureParameters]:
    """Yields mixtures of 1, 2, 4, ... components, each by splitting those of the previous one.

    Arguments:
        white: Whitened samples ``(N, d)``, for which single precision is enough.
        unwhitening: The matrix ``(d, d)`` back to the original columns. Whitening hides the
            longest axis of a cluster or a curve, so the splits are chosen there.
    """
    x, (n, d) = white.float(), white.shape
    nu = x.new_full((1,), INITIAL_DEGREES_OF_FREEDOM)
    identity = torch.eye(d).to(x)[None]
    mixture = StudentMixtureParameters(x.new_zeros(1), x.new_zeros(1, d), identity, nu)
    budget = MULTIPLICATION_BUDGET * max(n / BUDGET_ROWS, 1) ** 0.5 / d**2

    def count_rows(component_count: int) -> int:
        sufficient = max(ROWS_PER_DIMENSION * d * component_count, MIN_ROWS)
        affordable = max(budget / component_count, MIN_BUDGET_ROWS_PER_DIMENSION * d)
        return int(min(n, sufficient, affordable))

    while True:
        mixture = run_em(mixture, x[: count_rows(len(mixture.means))])
        yield mixture
        count = len(mixture.means)
        if count > MAX_SUBSAMPLED_COMPONENTS / 2 and budget / (2 * count) < n:
            return
        row_counts = mixture.log_weights.exp() * count_rows(2 * count)
        is_large = row_counts > SPLIT_ROWS_PER_DIMENSION * d + SPLIT_ROWS
        if not MIN_GROWTH * count <= count + is_large.sum() <= MAX_COMPONENTS:
            return
        mixture = split_components(mixture, is_large, unwhitening)


def split_components(
    mixture: StudentMixtureParameters, is_split: Tensor, unwhitening: Tensor
) -> StudentMixtureParameters:
    """Replaces each marked component by two along its longest axis, with the same moments."""
    log_weights, means, whiteners, nu = (part[is_split].double() for part in mixture)
    roots = whiteners.inverse()
    axis = roots @ torch.linalg.svd(roots.mT @ unwhitening.double()).U[..., :1]
    narrower = _compute_whiteners(roots @ roots.mT - axis @ axis.mT / 2)
    halves = [
        (log_weights - math.log(2), means + offset * axis[..., 0], narrower, nu)
        for offset in (-(0.5**0.5), 0.5**0.5)
    ]
    others = (part[~is_split] for part in mixture)
    return StudentMixtureParameters(*map(torch.cat, zip(others, *halves))).to(mixture.means)


def run_em(mixture: StudentMixtureParameters, x: Tensor) -> StudentMixtureParameters:
    """Iterates from ``mixture`` until the likelihood of ``x``, ``(N, d)``, stops rising."""
    parameter_count = len(mixture.means) * (x.shape[1] + 1) * (x.shape[1] + 2) / 2
    tolerance = TOLERANCE_PER_PARAMETER * parameter_count + TOLERANCE_PER_ROW * len(x)
    previous, blocks, component_count = -torch.inf, [], 0
    for iteration in range(MAX_ITERATIONS):
        fits_nu = iteration % DEGREES_OF_FREEDOM_PERIOD == 1
        if len(mixture.means) != component_count:
            blocks, component_count = partition_rows(mixture, x), len(mixture.means)
        mixture, log_likelihood = run_em_iteration(mixture, blocks, fits_nu)
        if iteration + 1 >= MIN_ITERATIONS and log_likelihood - previous < tolerance:
            break
        previous = log_likelihood
    return mixture


def partition_rows(mixture: StudentMixtureParameters, x: Tensor) -> list[Block]:
    """Splits ``x`` into the blocks of an E step: chunks, or for a large mixture its clusters."""
    k, d = mixture.means.shape
    if not x.is_cpu or k < 2 * ACTIVE_COMPONENTS or k * d**2 * len(x) < SPARSE_MULTIPLICATIONS:
        return [Block(chunk, slice(None)) for chunk in x.split(mixture.count_chunk_rows())]

    best = mixture.map_log_joint(lambda terms: terms.topk(ACTIVE_COMPONENTS // 2).indices, x)
    order, sizes = best[:, 0].argsort(stable=True), best[:, 0].bincount().tolist()
    return [
        Block(rows, indices.flatten().bincount(minlength=k).topk(ACTIVE_COMPONENTS).indices)
        for rows, indices in zip(x[order].split(sizes), best[order].split(sizes))
        if len(rows)
    ]


def run_em_iteration(
    mixture: StudentMixtureParameters, blocks: list[Block], fits_nu: bool
) -> tuple[StudentMixtureParameters, float]:
    """Returns the updated mixture, and the total log-likelihood before the update.

    Moments are taken in each component's own coordinates, where they are well scaled.
    """
    (k, d), new_zeros = mixture.means.shape, mixture.means.new_zeros
    counts, masses, first, second = (
        new_zeros(k),
        new_zeros(k),
        new_zeros(k, d, 1),
        new_zeros(k, d, d),
    )
    log_likelihood, histograms = 0.0, new_zeros(k, BIN_COUNT if fits_nu else 0)
    for x, index in blocks:
        active = StudentMixtureParameters(*(part[index] for part in mixture))
        y, nu = active.whiten_samples(x), active.freedoms[:, None]
        distances = y.square().sum(1)
        log_joint = active.compute_log_joint(distances)
        maximum = log_joint.amax(0)
        responsibilities = (log_joint - maximum).clamp_(min=MIN_LOG_RESPONSIBILITY).exp_()
        evidence = responsibilities.sum(0)
        responsibilities /= evidence
        weights = responsibilities * (nu + d) / (nu + distances)
        root_weights = weights.sqrt()[:, None]
        y *= root_weights
        counts[index] += responsibilities.sum(1)
        masses[index] += weights.sum(1)
        first[index] += (y * root_weights).sum(2, keepdim=True)
        second[index] += y @ y.mT
        log_likelihood += float((maximum + evidence.log()).sum())
        if fits_nu:
            histograms[index] += _bin_distances(responsibilities, distances)
    updated = _update_components(mixture, counts, masses, first, second).to(counts)
    if fits_nu:
        updated = updated._replace(freedoms=_select_degrees_of_freedom(histograms, d))
    is_valid = counts > (counts.max() / 2).clamp(max=d + 2)
    is_valid &= updated.whiteners.isfinite().flatten(1).all(1)
    if not is_valid.any():
        return mixture, log_likelihood
    valid = StudentMixtureParameters(*(part[is_valid] for part in updated))
    return valid._replace(log_weights=valid.log_weights.log_softmax(0)), log_likelihood


def _update_components(
    mixture: StudentMixtureParameters, counts: Tensor, masses: Tensor, first: Tensor, second: Tensor
) -> StudentMixtureParameters:
    """Runs the M step on the weighted moments of order 0, 1 and 2."""
    masses = masses.double()[:, None, None]
    shift = first.double() / masses
    scatter = second.double() / masses - shift @ shift.mT
    # A prior of one row at the previous scale matrix keeps small components from collapsing.
    prior = (1 / (counts.double() + 1))[:, None, None]
    scatter = (1 - prior) * scatter + prior * torch.eye(scatter.shape[1]).to(scatter)
    roots = mixture.whiteners.double().inverse()
    return mixture._replace(
        log_weights=(counts / counts.sum()).log(),
        means=mixture.means + (roots @ shift)[..., 0],
        whiteners=_compute_whiteners(roots @ scatter @ roots.mT),
    )


def _compute_whiteners(covariances: Tensor) -> Tensor:
    identity = torch.eye(covariances.shape[-1]).to(covariances)
    jitter = CHOLESKY_JITTER * identity * (1 + covariances.abs())
    roots = torch.linalg.cholesky_ex(covariances + jitter).L
    return torch.linalg.solve_triangular(roots, identity, upper=False)


def _bin_distances(responsibilities: Tensor, distances: Tensor) -> Tensor:
    """Returns each component's weighted histogram of its squared distances ``(K, N)``."""
    positions = distances.log() * BINS_PER_NAT + (UNIT_DISTANCE_BIN + 0.5)
    bins = positions.nan_to_num(0).clamp_(0, BIN_COUNT - 1).long()
    return distances.new_zeros(len(distances), BIN_COUNT).scatter_add_(1, bins, responsibilities)


def _select_degrees_of_freedom(histograms: Tensor, d: int) -> Tensor:
    """Returns the most likely of ``DEGREES_OF_FREEDOM`` for each component."""
    nu = torch.tensor(DEGREES_OF_FREEDOM, dtype=torch.float64, device=histograms.device)
    centres = ((torch.arange(BIN_COUNT).to(nu) - UNIT_DISTANCE_BIN) / BINS_PER_NAT).exp()[:, None]
    constant = ((nu + d) / 2).lgamma() - (nu / 2).lgamma() - d / 2 * nu.log()
    scores = histograms.double() @ (constant - (nu + d) / 2 * (centres / nu).log1p())
    return nu[scores.argmax(1)].to(histograms)
