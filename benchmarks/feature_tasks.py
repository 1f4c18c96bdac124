"""Tables with known information per column, and tables with known relevant columns.

A scoring task maps ``(generator, row_count, column_count)`` to ``(x, y, truth in bits)``. Columns
are conditionally independent given the target, with strengths from none to strong.
"""

from functools import partial

import numpy as np
from scipy import special, stats

LN2 = np.log(2)
QUANTILES = stats.norm.ppf((np.arange(400) + 0.5) / 400)


def compute_mixture_entropy(means, scales, weights):
    """The entropy of a one-dimensional Gaussian mixture by quadrature, in bits."""
    grid = np.linspace((means - 8 * scales).min(), (means + 8 * scales).max(), 2001)
    density = np.exp(-(((grid[:, None] - means) / scales) ** 2) / 2) @ (weights / scales)
    density /= np.sqrt(2 * np.pi)
    return np.trapezoid(special.entr(density), grid) / LN2


def compute_mixture_information(means, scales, weights=None):
    means, scales = np.broadcast_arrays(means, scales)
    weights = np.full(len(means), 1 / len(means)) if weights is None else weights
    conditional = weights @ stats.norm.entropy(scale=scales) / LN2
    return compute_mixture_entropy(means, scales, weights) - conditional


def make_gaussian(generator, row_count, column_count, low, high):
    correlations = np.linspace(low, high, column_count)
    y, noise = (
        generator.standard_normal(row_count),
        generator.standard_normal((row_count, column_count)),
    )
    x = correlations * y[:, None] + np.sqrt(1 - correlations**2) * noise
    return x, y, -np.log2(1 - correlations**2) / 2


def make_function(generator, row_count, column_count, function, low=0.05, high=2.0):
    """Each column is a function of the Gaussian target, plus noise."""
    scales, y = np.geomspace(low, high, column_count), generator.standard_normal(row_count)
    x = function(y)[:, None] + scales * generator.standard_normal((row_count, column_count))
    nodes = np.linspace(-4.5, 4.5, 901)
    weights = stats.norm.pdf(nodes) / stats.norm.pdf(nodes).sum()
    return (
        x,
        y,
        np.array([compute_mixture_information(function(nodes), s, weights) for s in scales]),
    )


def make_variance(generator, row_count, column_count):
    """The target sets each column's standard deviation, and nothing else."""
    slopes, y = np.linspace(0, 0.6, column_count), generator.standard_normal(row_count)
    x = np.exp(slopes * y[:, None]) * generator.standard_normal((row_count, column_count))
    return x, y, np.array([compute_mixture_information(0, np.exp(s * QUANTILES)) for s in slopes])


def make_periodic(generator, row_count, column_count):
    """Uniform noise on a sawtooth of 1 to 40 periods, so that the density has sharp edges."""
    periods, widths = np.geomspace(1, 40, column_count).round(), np.resize([0.1, 0.5], column_count)
    y = generator.random(row_count)
    x = (periods * y[:, None] + widths * generator.random((row_count, column_count))) % 1
    return x, y, -np.log2(widths)


def make_classes(generator, row_count, column_count, class_count, separation):
    weights = 1 / np.sqrt(np.arange(1, class_count + 1))
    weights /= weights.sum()
    y = generator.choice(class_count, row_count, p=weights)
    means = generator.standard_normal((class_count, column_count)) * np.linspace(
        0, separation, column_count
    )
    x = means[y] + generator.standard_normal((row_count, column_count))
    return x, y, np.array([compute_mixture_information(m, 1.0, weights) for m in means.T])


def make_categories(generator, row_count, column_count, level_count):
    """Each column is the label with some probability, and else a uniform draw."""
    y, probabilities = (
        generator.integers(level_count, size=row_count),
        np.linspace(0, 0.9, column_count),
    )
    is_kept = generator.random((row_count, column_count)) < probabilities
    x = np.where(is_kept, y[:, None], generator.integers(level_count, size=is_kept.shape))
    other = (1 - probabilities) / level_count
    conditional = special.entr(probabilities + other) + (level_count - 1) * special.entr(other)
    return x, y, np.log2(level_count) - conditional / LN2


def make_relu(generator, row_count, column_count):
    """Two classes; about half of each column is exactly zero."""
    y, shifts = generator.integers(2, size=row_count), np.linspace(0, 2, column_count)
    x = (shifts * (2 * y[:, None] - 1) + generator.standard_normal((row_count, column_count))).clip(
        0
    )
    grid, means = np.linspace(0, 12, 4001), np.stack([-shifts, shifts])

    def compute_information(probabilities):
        return special.entr(probabilities.mean(0)) - special.entr(probabilities).mean(0)

    positive = np.trapezoid(compute_information(stats.norm.pdf(grid, means[..., None])), grid)
    return x, y, (positive + compute_information(stats.norm.cdf(-means))) / LN2


def make_counts(generator, row_count, column_count):
    """Poisson counts at an exponential rate, whose marginal is geometric."""
    y, gains = generator.exponential(size=row_count), np.geomspace(0.1, 40, column_count)
    rates, counts = stats.expon.ppf((np.arange(500) + 0.5) / 500), np.arange(500)[:, None]
    conditional = [special.entr(stats.poisson.pmf(counts, g * rates)).sum(0).mean() for g in gains]
    truth = (stats.geom.entropy(1 / (1 + gains)) - conditional) / LN2
    return generator.poisson(gains * y[:, None]), y, truth


SCORING_TASKS = {
    "independent": partial(make_gaussian, low=0, high=0),
    "Gaussian, r to 0.95": partial(make_gaussian, low=0, high=0.95),
    "Gaussian, r from 0.95": partial(make_gaussian, low=0.95, high=0.9999),
    "square": partial(make_function, function=np.square, low=0.1, high=5),
    "sine": partial(make_function, function=lambda y: np.sin(4 * y)),
    "tanh": partial(make_function, function=lambda y: np.tanh(2 * y)),
    "variance": make_variance,
    "sawtooth": make_periodic,
    "counts": make_counts,
    "2 classes": partial(make_classes, class_count=2, separation=2),
    "10 classes": partial(make_classes, class_count=10, separation=4),
    "100 classes": partial(make_classes, class_count=100, separation=8),
    "2 classes, ReLU": make_relu,
    "5 categories": partial(make_categories, level_count=5),
    "100 categories": partial(make_categories, level_count=100),
}


def make_selection_task(name, generator, row_count, column_count):
    """Returns ``(x, y, relevant)``. Columns 10 and up are noise or derived from the first ten.

    ``relevant`` lists sets of interchangeable columns. A right selection has one of each set.
    """
    x = generator.standard_normal((row_count, column_count))
    noise, uniform = generator.standard_normal(row_count), generator.random(row_count)
    a, b, c, d, e = x.T[:5]
    relevant = [{index} for index in range(5)]
    match name:
        case "XOR":
            y, relevant = (a > 0) ^ (b > 0), relevant[:2]
        case "XOR and a weak column":
            y, relevant = uniform < special.expit(2 * np.sign(a * b) + 0.7 * c), relevant[:3]
        case "product":
            y, relevant = a * b + 0.5 * c + 0.5 * noise, relevant[:3]
        case "copies" | "copies, classes":
            x[:, 10], x[:, 11], x[:, 12] = (
                a,
                np.exp(a),
                a + 0.1 * generator.standard_normal(row_count),
            )
            y = 2 * a + 0.5 * b + 0.25 * c + 0.3 * noise
            y = y if name == "copies" else np.digitize(y, [-1, 1])
            relevant = [{0, 10, 11, 12}, {1}, {2}]
        case "proxies":
            x[:, 10:20] = 0.8 * a[:, None] + 0.6 * x[:, 10:20]
            y, relevant = uniform < special.expit(3 * a + 0.6 * b + 0.5 * c), relevant[:3]
        case "Friedman":
            x = stats.norm.cdf(x)
            a, b, c, d, e = x.T[:5]
            y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + noise
        case "decaying weights":
            y = x[:, :5] @ 0.4 ** np.arange(5) + 0.02 * noise
        case "variance":
            y, relevant = a + np.exp(0.5 * b) * noise, relevant[:2]
        case "32 classes":
            y = (x[:, :5] + 0.3 * generator.standard_normal((row_count, 5)) > 0) @ 2 ** np.arange(5)
    return x, y, relevant


SELECTION_TASKS = (
    "XOR",
    "XOR and a weak column",
    "product",
    "copies",
    "copies, classes",
    "proxies",
    "Friedman",
    "decaying weights",
    "variance",
    "32 classes",
)
