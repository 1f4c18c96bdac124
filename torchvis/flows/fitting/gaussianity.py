"""Smooth tests of Gaussianity and of independence, on Legendre moments."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import gammainc, ndtr

# Neyman's choice: four moments detect most smooth departures without diluting the test.
DEGREE = 4
# Standard errors for significance. A search runs dozens of tests, so this is strict.
SIGNIFICANCE = 3.5


class DivergenceStatistic(NamedTuple):
    """A divergence in nats as low-order moments measure it, and its standard error if it is 0."""

    size: float
    noise: float

    def exceeds(self, tolerance: float = 0.0) -> bool:
        """Returns whether the divergence is significantly above ``tolerance`` nats."""
        return self.size > SIGNIFICANCE * self.noise + tolerance


def measure_non_gaussianity(z: Tensor) -> DivergenceStatistic:
    """Tests the marginals and the norm of ``z``, ``(N, d)``, and each pair for dependence."""
    (n, d), features = z.shape, _compute_legendre_features(z)
    columns, marginals = features[:, :d].flatten(0, 1), features.mean(2)
    squares = (columns @ columns.T).square_().view(DEGREE, d, DEGREE, d).sum((0, 2))
    pairs = squares.triu_(1).sqrt_() / n
    # Many weak dependences with a common direction accumulate in the correlation with the norm.
    radial = features[0, :d] @ features[0, d] / n
    count = DEGREE**2 * d * (d - 1) // 2 + marginals.numel()
    overall = _compute_chi_square(torch.cat([pairs.flatten(), marginals.flatten()]), n, count)
    specific = [_compute_chi_square(m, n) for m in (marginals, marginals[:, d], radial)]
    return _select_most_significant([overall, *specific])


def measure_dependence(a: Tensor, b: Tensor) -> DivergenceStatistic:
    """Tests whether two sets of Gaussianized columns, each ``(N, d)``, are independent."""
    first, second = (_compute_legendre_features(z) for z in (a, b))
    first, second = (f - f.mean(2, keepdim=True) for f in (first, second))
    moments = torch.einsum("kin,ljn->klij", first, second) / len(a)
    # The norm of one or two columns is redundant with their own features.
    rows, columns = (slice(None) if z.shape[1] > 2 else slice(-1) for z in (a, b))
    tests = (moments[:, :, :-1, :-1], moments[0, 0, rows, columns], moments[0, 0, -1, -1])
    return _select_most_significant([_compute_chi_square(m, len(a)) for m in tests])


def _compute_legendre_features(z: Tensor) -> Tensor:
    """Returns ``(DEGREE, d + 1, N)``: bounded functions of each column and of the norm.

    They are orthonormal under a standard Gaussian.
    """
    z = z.float().T
    radius = gammainc(z.new_tensor(len(z) / 2), z.square().sum(0, keepdim=True) / 2)
    u = 2 * torch.cat([ndtr(z), radius]) - 1
    polynomials = [torch.ones_like(u), u]
    for k in range(1, DEGREE):
        polynomials.append(((2 * k + 1) * u * polynomials[k] - k * polynomials[k - 1]) / (k + 1))
    return torch.stack([p * (2 * k + 1) ** 0.5 for k, p in enumerate(polynomials) if k])


def _compute_chi_square(moments: Tensor, n: int, count: int | None = None) -> DivergenceStatistic:
    count = count or moments.numel()
    size = (float(moments.square().sum()) - count / n) / 2
    return DivergenceStatistic(size, (count / 2) ** 0.5 / n)


def _select_most_significant(statistics: list[DivergenceStatistic]) -> DivergenceStatistic:
    return max(statistics, key=lambda statistic: statistic.size - SIGNIFICANCE * statistic.noise)
