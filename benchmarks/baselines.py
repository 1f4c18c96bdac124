"""The baselines: the papers' RBIG in plain NumPy, and nearest-neighbour estimators. All in bits.

`Rbig` and `Knn` have the four functions of `torchvis.info`, so one loop can score all three.
"""

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.spatial import KDTree

LN2 = np.log(2)
MAX_STALLED_LAYERS, MAX_LAYERS = 60, 1000
# Standard error of a histogram entropy, for 1e2 ... 1e8 samples.
TOLERANCE = (0.1571, 0.0468, 0.0145, 0.0046, 0.0014, 0.0001, 0.00001)
Map = Callable[[np.ndarray], np.ndarray]


def marginal_entropies(x: np.ndarray) -> np.ndarray:
    """Histograms of sqrt(n) bins, with the Miller-Madow correction."""
    n, out = len(x), []
    for column in x.T:
        counts, edges = np.histogram(column, round(n**0.5))
        p = counts[counts > 0] / n
        out.append(-p @ np.log2(p) + (len(p) - 1) / (2 * n) + np.log2(edges[1] - edges[0]))
    return np.array(out)


def gaussianizer(column: np.ndarray) -> Map:
    n = len(column)
    counts, edges = np.histogram(column, round(n**0.5))
    cdf = (np.r_[0, counts.cumsum()] + 0.5) / (n + 1)
    return lambda v: special.ndtri(np.interp(v, edges, cdf))


def gaussianize(x: np.ndarray, other: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Return x (or `other`) through the flow fitted to x, and the total correlation of x."""
    n, d = x.shape
    tolerance = np.interp(n, 10.0 ** np.arange(2, 9), TOLERANCE)
    gains: list[float] = []
    while len(gains) < MAX_LAYERS and (
        len(gains) < MAX_STALLED_LAYERS or any(gains[-MAX_STALLED_LAYERS:])
    ):
        maps = [gaussianizer(column) for column in x.T]
        z = np.array([f(column) for f, column in zip(maps, x.T)]).T
        rotation = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))[1]
        x = z @ rotation
        if other is not None:
            other = np.array([f(column) for f, column in zip(maps, other.T)]).T @ rotation
        change = marginal_entropies(z) - marginal_entropies(x)
        significant = np.linalg.norm(change) > tolerance * np.sqrt(d) / 2
        gains.append(max(change.sum(), 0) if significant else 0)
    return (x if other is None else other), sum(gains)


class Rbig:
    """Malo 2020, Eqs. 5 and 7; Malo 2022, Eqs. 5 and 7."""

    @staticmethod
    def total_correlation(x: np.ndarray) -> float:
        return gaussianize(x)[1]

    @staticmethod
    def entropy(x: np.ndarray) -> float:
        return marginal_entropies(x).sum() - gaussianize(x)[1]

    @staticmethod
    def mutual_information(x: np.ndarray, y: np.ndarray) -> float:
        return gaussianize(np.hstack([gaussianize(x)[0], gaussianize(y)[0]]))[1]

    @staticmethod
    def kl_divergence(p: np.ndarray, q: np.ndarray) -> float:
        z = gaussianize(q, other=p)[0]
        cross_entropy = ((z**2).mean(0) + np.log(2 * np.pi)).sum() / 2 / LN2
        return cross_entropy - Rbig.entropy(z)


def kth_distance(points: np.ndarray, queries: np.ndarray, k: int, p: float = 2) -> np.ndarray:
    return KDTree(points).query(queries, [k], p=p, workers=-1)[0][:, 0]


class Knn:
    """Kozachenko-Leonenko after whitening, Kraskov-Stoegbauer-Grassberger, Wang-Kulkarni-Verdu."""

    K = 3

    @staticmethod
    def entropy(x: np.ndarray) -> float:
        n, d = x.shape
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
        z = x @ axes / np.sqrt(variances)
        ball = d / 2 * np.log(np.pi) - special.gammaln(d / 2 + 1)
        spread = d * np.log(kth_distance(z, z, Knn.K + 1)).mean() + np.log(variances).sum() / 2
        return (special.digamma(n) - special.digamma(Knn.K) + ball + spread) / LN2

    @staticmethod
    def total_correlation(x: np.ndarray) -> float:
        return sum(Knn.entropy(column[:, None]) for column in x.T) - Knn.entropy(x)

    @staticmethod
    def mutual_information(x: np.ndarray, y: np.ndarray) -> float:
        x, y = x / x.std(0), y / y.std(0)
        joint = np.hstack([x, y])
        radius = np.nextafter(kth_distance(joint, joint, Knn.K + 1, np.inf), 0)
        within = [
            KDTree(v).query_ball_point(v, radius, p=np.inf, return_length=True, workers=-1)
            for v in (x, y)
        ]
        return (
            special.digamma([len(x), Knn.K]).sum() - special.digamma(within).sum(0).mean()
        ) / LN2

    @staticmethod
    def kl_divergence(p: np.ndarray, q: np.ndarray) -> float:
        ratio = kth_distance(q, p, Knn.K) / kth_distance(p, p, Knn.K + 1)
        return p.shape[1] * np.log2(ratio).mean() + np.log2(len(q) / (len(p) - 1))
