"""Estimators that count the distinct rows of discrete samples."""

import math

import numpy as np
import torch
from torch import Tensor

from .estimate import LN2, Estimate, estimate_mean
from .variable import MAX_SYMBOLS, Variable, encode_by_first_appearance, find_first_rows

# If more than this fraction of the rows are the only one of their class, many classes are unseen.
MAX_SINGLETON_FRACTION = 0.05
# A category that q lacks makes the divergence infinite if q would otherwise have had this many
# rows of it (p < 0.01), and p has as many. A rarer one counts as half a row.
MIN_EXPECTED_ROWS, UNSEEN_ROWS = 5, 0.5
# The weights of the prior, in rows, among which leave-one-out likelihood selects.
PRIOR_WEIGHTS = tuple(2.0**exponent for exponent in range(-20, 21))


def compute_surprisal(codes: Tensor) -> Tensor:
    """Returns ``-ln p`` of each of ``codes``, ``(N,)``, by their relative frequencies."""
    return (len(codes) / codes.bincount().double()).log()[codes]


def compute_plug_in_entropy(codes: Tensor) -> float:
    """Returns the entropy in bits of the relative frequencies of ``codes``."""
    return float(compute_surprisal(codes).mean()) / LN2


def estimate_discrete_entropy(x: Variable) -> Estimate:
    """Returns the Shannon entropy of the rows, with the Miller-Madow correction."""
    estimate = estimate_mean(_compute_corrected_surprisal(x.row_codes))
    singleton_count = int((x.row_codes.bincount() == 1).sum())
    if singleton_count > MAX_SINGLETON_FRACTION * len(x):
        warning = f"{singleton_count} classes occur only once, so the entropy is underestimated"
        return estimate + Estimate(0.0, warnings=(warning,))
    return estimate.clip_to_range(0, math.log2(x.symbol_count))


def estimate_discrete_total_correlation(x: Variable) -> Estimate:
    """Returns the total correlation of columns whose joint rows are countable."""
    marginals = (encode_by_first_appearance(column) for column in x.values.T)
    joint = _compute_corrected_surprisal(x.row_codes)
    return estimate_mean(sum(map(_compute_corrected_surprisal, marginals), -joint))


def estimate_discrete_information(x: Variable, y: Variable) -> Estimate:
    """Returns the mutual information of two labels.

    A sparse contingency table would bias the counts upwards. It gets the leave-one-out likelihood
    ratio of the table, smoothed towards independence, which is a lower bound.
    """
    joint = x.append_columns(y)
    if joint.is_countable:
        terms = [_compute_corrected_surprisal(v.row_codes) for v in (x, y, joint)]
        return estimate_mean(terms[0] + terms[1] - terms[2])
    first, second, both = (v.row_codes.bincount().double()[v.row_codes] for v in (x, y, joint))
    weights = first.new_tensor(PRIOR_WEIGHTS)[:, None]
    terms = [
        ((both - 1) * len(x) / target + weights).log() - (given - 1 + weights).log()
        for given, target in ((first, second), (second, first))
    ]
    candidates = torch.cat(terms)
    return estimate_mean(candidates[candidates.mean(1).argmax()])


def estimate_discrete_divergence(
    pooled: Variable, p_count: int, categories: dict[int, np.ndarray]
) -> Estimate:
    """Returns the plug-in divergence of the first ``p_count`` rows from the others."""
    codes, q_count = pooled.row_codes, len(pooled) - p_count
    in_p, in_q = (
        part.bincount(minlength=pooled.symbol_count).double()
        for part in (codes[:p_count], codes[p_count:])
    )
    missing = in_p * (in_q == 0)
    if missing.max() * min(q_count / p_count, 1) >= MIN_EXPECTED_ROWS:
        row = pooled.values[find_first_rows(codes)[missing.argmax()]].tolist()
        names = [
            str(categories[j][int(value)]) if j in categories else f"{value:.15g}"
            for j, value in enumerate(row)
        ]
        warning = f"category {', '.join(names)} occurs {int(missing.max())} times in p, never in q"
        return Estimate(math.inf, 0.0, (warning,))
    ratios = (in_p / p_count) / (in_q.clamp(min=UNSEEN_ROWS) / q_count)
    q_stderr = float(ratios[codes[p_count:]].std()) / q_count**0.5 / LN2
    return estimate_mean(ratios[codes[:p_count]].log()) + Estimate(0.0, q_stderr)


def recode_to_unit_cells(x: Variable) -> Variable:
    """Recodes discrete columns to a spacing of 1, so that dequantized, they keep their entropy."""
    if not x.is_discrete.any():
        return x
    values = x.values.clone()
    for j in x.is_discrete.nonzero()[:, 0].tolist():
        if x.is_categorical[j] or x.level_counts[j] <= MAX_SYMBOLS:
            values[:, j] = values[:, j].unique(return_inverse=True)[1]
        else:
            gaps = x.sorted_columns[j].diff().long().cpu().numpy()
            values[:, j] /= float(np.gcd.reduce(gaps))
    return Variable(values, x.is_categorical, x.has_discrete_type)


def order_classes(labels: Variable, other: Variable) -> Variable:
    """Recodes labels as one column, ordered by the classes' mean ranks in ``other``.

    A method for continuous samples then gives one result for every coding of the classes.
    """
    codes, ranks = labels.row_codes, other.compute_ranks() - 0.5
    counts = codes.bincount()[:, None]
    sums = ranks.new_zeros(len(counts), other.width).index_add_(0, codes, ranks)
    direction = torch.linalg.svd(sums / counts.double().sqrt(), full_matrices=False).Vh[0]
    positions = (sums / counts) @ (direction * direction[direction.abs().argmax()].sign())
    return Variable.from_continuous(positions.argsort(stable=True).argsort()[codes, None])


def _compute_corrected_surprisal(codes: Tensor) -> Tensor:
    return compute_surprisal(codes) + int(codes.max()) / (2 * len(codes))
