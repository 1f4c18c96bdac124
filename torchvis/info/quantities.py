"""Entropy, total correlation, mutual information and divergence, from samples."""

import math
from dataclasses import fields
from functools import reduce
from typing import Any, Unpack

import torch
from torch import Tensor

from .._utils.samples import disable_grad_and_autocast, draw_permutation
from .discrete import (
    compute_plug_in_entropy,
    estimate_discrete_divergence,
    estimate_discrete_entropy,
    estimate_discrete_total_correlation,
    order_classes,
    recode_to_unit_cells,
)
from .encoding import EncodedColumns, concatenate_rows, decode_one_hot
from .estimate import Estimate
from .estimators.flow import FlowEstimator, RbigEstimator
from .estimators.gaussian import GaussianEstimator
from .estimators.neighbours import NeighbourEstimator
from .method import Method, MethodOptions
from .planar import MAX_PLANAR_ROWS, estimate_planar_entropy, estimate_planar_information
from .preprocessing import (
    dequantize_pair,
    dequantize_ties,
    find_outliers,
    find_point_masses,
    find_redundant_columns,
    find_singular_columns,
    prepare_variables,
    read_columns,
)
from .selection import select_information_estimate
from .variable import MAX_SYMBOLS, Variable, encode_by_first_appearance

METHODS: dict[str, type[Method]] = {
    "flow": FlowEstimator,
    "rbig": RbigEstimator,
    "knn": NeighbourEstimator,
    "gaussian": GaussianEstimator,
}
# A condition of at most this many classes, with this many rows in each, is estimated per class.
MAX_STRATA, MIN_STRATUM_ROWS = 16, 100
# The plug-in divergence of K integer levels has a bias of about 3 K / N bits. With fewer rows per
# level than this, they are modelled as rounded numbers.
MIN_PLUG_IN_ROWS = 200

SINGULAR_WARNING = (
    "a column is a function of others, as in a duplicated column or a grey image stored as RGB"
)


def entropy(
    x: Any, method: str = "flow", seed: int = 0, **options: Unpack[MethodOptions]
) -> Estimate:
    r"""Estimates the entropy :math:`h(x) = -\mathrm{E} \log_2 p(x)`, in bits.

    It is Shannon's for integers and labels, and differential for real numbers. A rounded real
    number stands for its whole cell.

    Arguments:
        x: Samples ``(N, d)``: a tensor, an array, a list or a pandas object. A vector is one
            column, a one-hot matrix is one label, and a feature map ``(B, C, H, W)`` is
            ``B * H * W`` samples.
        method: ``"flow"``, ``"rbig"`` (the papers'), ``"knn"`` or ``"gaussian"``.
        seed: Seeds the order of the rows and every fit.
        options: ``k`` and ``offset`` for ``"knn"``; ``equation`` for ``"rbig"``.

    >>> x = torch.randn(5000, 2, generator=torch.Generator().manual_seed(0))
    >>> f"{entropy(x):.1f}"  # the true value is 4.09
    '4.1'
    >>> entropy(["cat", "dog"] * 50).value
    1.0
    """
    estimator, columns = _create_method(method, seed, options), read_columns(x)
    with disable_grad_and_autocast(columns.values):
        (variable,) = prepare_variables(estimator, [columns])
        if variable.is_discrete.all():
            if variable.is_countable or (variable.width == 1 and variable.is_label):
                return estimate_discrete_entropy(variable)
            variable = variable.drop_constant_columns()
            variable = variable.select_columns(~find_redundant_columns(variable))
        if (variable.level_counts == 1).any():
            return Estimate(-math.inf, 0.0, ("a column is constant",))
        if find_singular_columns(variable).any():
            return Estimate(-math.inf, 0.0, (SINGULAR_WARNING,))
        if (find_point_masses(variable) & ~variable.has_discrete_type).any():
            warning = "a column has a point mass, as after a ReLU; add noise"
            return Estimate(-math.inf, 0.0, (warning,))
        values = dequantize_ties(recode_to_unit_cells(variable), seed)
        estimate = estimate_planar_entropy(values, seed) if _is_planar(values, estimator) else None
        return estimate or estimator.entropy(values)


def total_correlation(
    x: Any, method: str = "flow", seed: int = 0, **options: Unpack[MethodOptions]
) -> Estimate:
    r"""Estimates :math:`T(x) = \sum_j h(x_j) - h(x)`, the columns' redundancy (Malo 2020, Eq. 5).

    The value is in bits, and at least 0.

    Arguments:
        x: Samples ``(N, d)``, of the types that :func:`entropy` accepts.
        method: ``"flow"``, ``"rbig"``, ``"knn"`` or ``"gaussian"``.
        seed: Seeds the order of the rows and every fit.
        options: Those of the method, as in :func:`entropy`.

    >>> z = torch.randn(5000, 2, generator=torch.Generator().manual_seed(0))
    >>> f"{total_correlation(z.cumsum(1)):.1f}"  # the true value is 0.5
    '0.5'
    """
    estimator, columns = _create_method(method, seed, options), read_columns(x)
    with disable_grad_and_autocast(columns.values):
        variable = prepare_variables(estimator, [columns])[0].drop_constant_columns()
        if variable.width < 2:
            return Estimate(0.0)
        if find_singular_columns(variable).any():
            return Estimate(math.inf, 0.0, (SINGULAR_WARNING,))
        if method == "flow" and variable.is_countable:
            estimate = estimate_discrete_total_correlation(variable)
        else:
            values = dequantize_ties(variable, seed, MAX_SYMBOLS)
            planar = _is_planar(values, estimator) and estimate_planar_information(values, seed)
            estimate = planar or estimator.total_correlation(values)
        return estimate.clip_to_range(0, _compute_max_total_correlation(variable))


def mutual_information(
    x: Any, y: Any, method: str = "flow", seed: int = 0, **options: Unpack[MethodOptions]
) -> Estimate:
    r"""Estimates :math:`I(x; y) = h(x) + h(y) - h(x, y)` from paired samples, in bits.

    Either variable may be class labels, a wide embedding or a table of mixed columns. The value is
    at least 0, and at most the entropy of a discrete variable.

    Arguments:
        x: Samples ``(N, d)``, of the types that :func:`entropy` accepts.
        y: Samples ``(N, e)`` of the same rows.
        method: ``"flow"`` selects among flows, classifiers, critics and neighbours. The others
            are ``"rbig"`` (Malo 2020, Eqs. 6 and 7), ``"knn"`` and ``"gaussian"``.
        seed: Seeds the order of the rows and every fit.
        options: Those of the method, as in :func:`entropy`.

    >>> x, noise = torch.randn(2, 5000, generator=torch.Generator().manual_seed(0))
    >>> f"{mutual_information(x, x + noise / 1024):.1f}"  # the true value is 10.0
    '10.0'
    >>> f"{mutual_information(x, x > 0):.1f}"
    '1.0'
    """
    estimator, arguments = _create_method(method, seed, options), [*map(read_columns, (x, y))]
    with disable_grad_and_autocast(arguments[0].values):
        first, second = prepare_variables(estimator, arguments)
        estimate = _estimate_information(first, second, estimator)
        return estimate.clip_to_range(0, _compute_max_information(first, second))


def conditional_mutual_information(
    x: Any,
    y: Any,
    given: Any,
    method: str = "flow",
    seed: int = 0,
    **options: Unpack[MethodOptions],
) -> Estimate:
    r"""Estimates :math:`I(x; y \mid z) = I(x; y, z) - I(x; z)` from paired samples, in bits.

    The value is at least 0, and at most the entropy of a discrete ``x`` or ``y``.

    Arguments:
        x: Samples ``(N, d)``, of the types that :func:`entropy` accepts.
        y: Samples ``(N, e)`` of the same rows.
        given: The samples ``(N, f)`` of the condition :math:`z`.
        method: ``"flow"``, ``"rbig"``, ``"knn"`` or ``"gaussian"``.
        seed: Seeds the order of the rows and every fit.
        options: Those of the method, as in :func:`entropy`.

    >>> z, a, b = torch.randn(3, 5000, generator=torch.Generator().manual_seed(0))
    >>> conditional_mutual_information(z + a, z + b, given=z).value < 0.02
    True
    """
    estimator = _create_method(method, seed, options)
    arguments = [*map(read_columns, (x, y, given))]
    with disable_grad_and_autocast(arguments[0].values):
        first, second, condition = prepare_variables(estimator, arguments)
        if _can_stratify(first, second, condition):
            estimate = _estimate_per_stratum(first, second, condition.row_codes, estimator)
        else:
            # Both terms are then predictions of the same, simpler variable.
            target, source = sorted((first, second), key=lambda v: (not v.is_label, v.width))
            known = _estimate_information(target, condition, estimator)
            if math.isinf(known.value):
                name = "x" if target is first else "y"
                warning = f"{name} is in part a function of the condition; remove those columns"
                return Estimate(math.nan, 0.0, (warning,))
            joint = condition.append_columns(source)
            estimate = _estimate_information(target, joint, estimator) - known
        return estimate.clip_to_range(0, _compute_max_information(first, second))


def kl_divergence(
    p: Any, q: Any, method: str = "flow", seed: int = 0, **options: Unpack[MethodOptions]
) -> Estimate:
    r"""Estimates :math:`D(p \| q) = \mathrm{E}_p \log_2 (p / q)` in bits (Malo 2022, Eq. 7).

    The value is at least 0. For labels it is the divergence of the relative frequencies.

    Arguments:
        p: Samples ``(N, d)``, of the types that :func:`entropy` accepts.
        q: Samples ``(M, d)`` of the reference distribution.
        method: ``"flow"``, ``"rbig"``, ``"knn"`` or ``"gaussian"``.
        seed: Seeds the order of the rows and every fit.
        options: Those of the method, as in :func:`entropy`.

    >>> p, q = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0))
    >>> f"{kl_divergence(p + 1, q):.1f}"  # the true value is 0.72
    '0.7'
    """
    estimator = _create_method(method, seed, options)
    first, second = (read_columns(x, decodes_one_hot=False) for x in (p, q))
    if (widths := [x.values.shape[1] for x in (first, second)])[0] != widths[1]:
        raise ValueError(f"got {widths[0]} and {widths[1]} columns, expected as many in each")
    with disable_grad_and_autocast(first.values):
        columns = decode_one_hot(concatenate_rows(first, second))
        pooled, p_count = _pool_samples(columns, len(first.values), estimator)
        if pooled.is_label and (pooled.is_discrete.all() or pooled.symbol_count <= MAX_SYMBOLS):
            max_count = max(MAX_SYMBOLS, len(pooled) / MIN_PLUG_IN_ROWS)
            is_counted = pooled.symbol_count <= max_count or pooled.is_categorical.all()
            estimate = estimate_discrete_divergence(pooled, p_count, columns.categories)
            if is_counted or math.isinf(estimate.value):
                return estimate.clip_to_range(0)
        return _estimate_continuous_divergence(pooled, p_count, estimator).clip_to_range(0)


def _create_method(name: str, seed: int, options: MethodOptions) -> Method:
    if name not in METHODS:
        raise ValueError(f"got method {name!r}, expected one of {', '.join(METHODS)}")
    valid = [field.name for field in fields(METHODS[name]) if field.name != "seed"]
    if unknown := [key for key in options if key not in valid]:
        raise TypeError(
            f"got option {', '.join(unknown)} for method {name!r}, "
            f"expected {' or '.join(valid) or 'none'}"
        )
    return METHODS[name](seed, **options)  # type: ignore[misc]


def _is_planar(x: Tensor, method: Method) -> bool:
    return isinstance(method, FlowEstimator) and x.shape[1] <= 2 and len(x) <= MAX_PLANAR_ROWS


def _estimate_information(x: Variable, y: Variable, method: Method) -> Estimate:
    """Returns the unclipped mutual information of prepared variables."""
    x, y = x.drop_constant_columns(), y.drop_constant_columns()
    if not x.width or not y.width:
        return Estimate(0.0)
    if isinstance(method, FlowEstimator) and (x.is_label or y.is_label):
        return select_information_estimate(x, y, method)
    if find_redundant_columns(x.append_columns(y)).any():
        x, y = (v.select_columns(~find_redundant_columns(v)) for v in (x, y))
        if find_singular_columns(x.append_columns(y)).any():
            return Estimate(math.inf, 0.0, ("y is in part a function of x, with no noise",))
    if isinstance(method, FlowEstimator):
        return select_information_estimate(x, y, method)
    x, y = (
        order_classes(v, other) if v.width == 1 and v.is_label and v.is_discrete[0] else v
        for v, other in ((x, y), (y, x))
    )
    return method.mutual_information(*dequantize_pair(x, y, method.seed))


def _compute_max_information(*variables: Variable) -> float:
    """Returns the least entropy of the variables that are labels, or infinity."""
    entropies = (compute_plug_in_entropy(v.row_codes) for v in variables if v.is_label)
    return min(entropies, default=math.inf)


def _compute_max_total_correlation(x: Variable) -> float:
    """Returns the sum of all but the largest of the columns' entropies."""
    is_label = x.is_categorical | (x.level_counts <= min(MAX_SYMBOLS, len(x) // 2))
    if (~is_label).sum() > 1:
        return math.inf
    codes = map(encode_by_first_appearance, x.values.T[is_label])
    entropies = sorted(map(compute_plug_in_entropy, codes))
    return sum(entropies[: x.width - 1])


def _can_stratify(x: Variable, y: Variable, condition: Variable) -> bool:
    if x.is_label or y.is_label or not condition.is_label or condition.symbol_count > MAX_STRATA:
        return False
    return bool(condition.row_codes.bincount().min() >= MIN_STRATUM_ROWS + x.width + y.width)


def _estimate_per_stratum(x: Variable, y: Variable, codes: Tensor, method: Method) -> Estimate:
    """Returns the mean of the information within each class of the condition."""
    total = Estimate(0.0)
    for code in range(int(codes.max()) + 1):
        rows = codes == code
        part = _estimate_information(x.select_rows(rows), y.select_rows(rows), method)
        weight = float(rows.double().mean())
        total += Estimate(weight * part.value, weight * part.stderr, part.warnings)
    return total


def _pool_samples(columns: EncodedColumns, p_count: int, method: Method) -> tuple[Variable, int]:
    """Returns the prepared rows of p followed by those of q, and the number of the former."""
    p, q = (
        prepare_variables(method, [columns._replace(values=values)], keeps_outliers=True)[0]
        for values in columns.values.tensor_split([p_count])
    )
    pooled = Variable(torch.cat([p.values, q.values]), p.is_categorical, p.has_discrete_type)
    # A cluster that is rare in one set and common in the other is the divergence, not outliers.
    is_outlier = find_outliers(pooled)
    if is_outlier.any():
        return pooled.select_rows(~is_outlier), len(p) - int(is_outlier[: len(p)].sum())
    return pooled, len(p)


def _estimate_continuous_divergence(pooled: Variable, p_count: int, method: Method) -> Estimate:
    if not (pooled := pooled.drop_constant_columns()).width:
        return Estimate(0.0)
    shuffled = pooled.select_rows(draw_permutation(len(pooled), method.seed))
    pooled = pooled.select_columns(~find_redundant_columns(shuffled))
    p, q = pooled.select_rows(slice(p_count)), pooled.select_rows(slice(p_count, None))
    is_degenerate = reduce(
        torch.logical_or, (find_redundant_columns(x) | (x.level_counts == 1) for x in (p, q))
    )
    if (is_degenerate & (pooled.level_counts > MAX_SYMBOLS) | (q.level_counts == 1)).any():
        return Estimate(math.inf, 0.0, ("one set lies in a subspace that the other does not",))
    values = dequantize_ties(pooled, method.seed, MAX_SYMBOLS)
    return method.kl_divergence(values[:p_count], values[p_count:])
