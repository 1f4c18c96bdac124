"""The estimators' one preprocessing stage, for what no density fits.

:func:`prepare_variables` validates, shuffles and subsamples, and removes repeated rows and extreme
outliers. The other functions find redundant columns and dequantize ties.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._utils.samples import check_finite, check_shapes, create_generator
from ..flows.steps.linear import compute_robust_scale
from .encoding import EncodedColumns, decode_one_hot, encode_columns
from .method import Method
from .variable import MAX_SYMBOLS, Variable, find_first_rows, hash_rows

# Outliers. At most 3 rows, plus one per thousand, at each end of a column may be dropped, if they
# lie a hundred times farther out than the range of the others. No Cauchy tail does that often.
MAX_OUTLIERS, ROWS_PER_OUTLIER, OUTLIER_DISTANCE = 3, 1000, 100

# Repeated rows. They come from resampling, not from rounding, if a real-valued column separates
# this fraction of the distinct rows.
MIN_DISTINCT_FRACTION = 0.7
# One such column is no evidence if it lies on a grid: if consecutive gaps agree within 5% for
# half as many values as are tied, or for 15%. By chance they do for 2.5%.
GRID_TOLERANCE, MAX_GRID_FRACTION = 0.05, 0.15
# A row that occurs ten times as often as the median one, plus 20, is a point mass and is kept.
POINT_MASS_RATIO, POINT_MASS_ROWS = 10, 20

# Redundant columns. The search sees this many rows more than there are columns.
REDUNDANCY_ROWS = 2000
# With fewer rows, two strongly dependent columns may have equal ranks by chance.
MIN_RANK_ROWS = 30
# A residual counts as rounding error within this many units in the last place of the values, or
# this fraction of their spread, but never above MAX_ROUNDING of the spread. A column inherits at
# most MAX_INHERITED_ROUNDING from those before it.
ROUNDING_ULPS, MIN_ROUNDING, MAX_ROUNDING, MAX_INHERITED_ROUNDING = 4, 1e-12, 0.01, 1e-6

# Ties. Fewer than this fraction of the rows, plus 2, affect no estimate.
NEGLIGIBLE_TIE_FRACTION = 0.005
# Beside a point mass, at least this fraction of the other values are distinct.
CONTINUOUS_FRACTION = 0.9
# The gap to the next level is a cell's width only if the level occurs more often than this.
MIN_CELL_ROWS = 8


def read_columns(x: Any, decodes_one_hot: bool = True) -> EncodedColumns:
    """Encodes one argument of an estimator, and rejects missing values and invalid shapes."""
    columns = decode_one_hot(encode_columns(x)) if decodes_one_hot else encode_columns(x)
    check_shapes(columns.values)
    check_finite(columns.values)
    return columns


def prepare_variables(
    method: Method, arguments: Sequence[EncodedColumns], keeps_outliers: bool = False
) -> list[Variable]:
    """Returns the rows of paired samples that ``method`` uses, on one device."""
    tensors = [argument.values for argument in arguments]
    check_shapes(*tensors)
    device = next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
    rows = method.select_rows(len(tensors[0]), sum(x.shape[1] for x in tensors))
    variables = [
        Variable(x[rows].to(device).double(), is_categorical.to(device), is_discrete.to(device))
        for x, is_categorical, is_discrete, _ in arguments
    ]
    is_kept = ~find_repeated_rows(variables)
    for variable in [] if keeps_outliers else variables:
        is_kept &= ~find_outliers(variable)
    if is_kept.all():
        return variables
    variables = [variable.select_rows(is_kept) for variable in variables]
    check_shapes(*(variable.values for variable in variables))
    return variables


def find_outliers(x: Variable) -> Tensor:
    """Marks the rare rows that lie far beyond the tail of a column that has many levels."""
    k = MAX_OUTLIERS + len(x) // ROWS_PER_OUTLIER
    low, high = x.sorted_columns[:, k], x.sorted_columns[:, -1 - k]
    is_checked = (
        (high > low) & ~x.is_categorical & ~x.is_discrete.logical_and(x.level_counts <= MAX_SYMBOLS)
    )
    margin = (OUTLIER_DISTANCE * (high - low)).where(is_checked, torch.inf)
    return ((x.values < low - margin) | (x.values > high + margin)).any(1)


def find_repeated_rows(variables: Sequence[Variable]) -> Tensor:
    """Marks the later copies of continuous rows, as in a bootstrap sample."""
    n = len(variables[0])
    none = variables[0].values.new_zeros(n, dtype=torch.bool)
    if any(variable.symbol_count == n for variable in variables):
        return none
    joint = reduce(Variable.append_columns, variables)
    is_continuous = joint.level_counts > max(
        MIN_DISTINCT_FRACTION * joint.symbol_count, MAX_SYMBOLS
    )
    is_continuous &= ~joint.has_discrete_type
    if joint.symbol_count == n or not is_continuous.any():
        return none
    columns = joint.sorted_columns[is_continuous]
    # If the distinct rows are exactly the levels of a column, the others may be functions of it.
    is_ambiguous = len(columns) == 1 or joint.level_counts.max() == joint.symbol_count
    if is_ambiguous and all(_lies_on_grid(column) for column in columns):
        return none
    counts = joint.row_codes.bincount()
    is_point_mass = counts > POINT_MASS_RATIO * counts.median() + POINT_MASS_ROWS
    is_repeated = ~none
    is_repeated[find_first_rows(joint.row_codes)] = False
    # A point mass keeps its probability, so its rows are thinned at the rate of the others.
    is_kept = torch.arange(n, device=none.device) < n / counts[~is_point_mass].double().mean()
    return is_repeated & ~(is_point_mass[joint.row_codes] & is_kept)


def _lies_on_grid(sorted_column: Tensor) -> bool:
    levels = sorted_column.unique_consecutive()
    gaps = levels.diff()
    equal_fraction = (gaps.diff().abs() <= GRID_TOLERANCE * gaps[1:]).double().mean()
    tied_fraction = 1 - len(levels) / len(sorted_column)
    return bool(equal_fraction > min(tied_fraction / 2, MAX_GRID_FRACTION))


def find_redundant_columns(x: Variable) -> Tensor:
    """Marks each column that is a linear or a monotone function of the columns before it."""
    if x.width < 2:
        return x.is_categorical & False
    subset = x.select_rows(slice(REDUNDANCY_ROWS + x.width))
    is_redundant = _find_linear_dependents(subset.values, x.sorted_columns)
    if len(subset) >= MIN_RANK_ROWS:
        is_redundant |= _find_monotone_dependents(subset)
    # A column that varies only in the other rows is not redundant.
    return is_redundant & (subset.values != subset.values[0]).any(0)


def find_singular_columns(x: Variable) -> Tensor:
    """Marks the redundant continuous columns, which confine the samples to a subspace."""
    is_continuous = (x.level_counts > min(MAX_SYMBOLS, len(x) // 2)) & ~x.is_categorical
    return find_redundant_columns(x) & is_continuous if is_continuous.any() else is_continuous


def _find_linear_dependents(x: Tensor, sorted_columns: Tensor) -> Tensor:
    median, scale = compute_robust_scale(sorted_columns)
    design = torch.cat([torch.ones_like(x[:, :1]), (x - median) / scale], 1)
    # Rows of unit norm keep heavy tails from dominating the factorisation.
    norms = design.norm(dim=1, keepdim=True)
    design /= norms
    spreads = design[:, 1:].norm(dim=0)
    residuals = torch.linalg.qr(design, mode="r").R.diagonal()[1:].abs() / spreads
    is_single = (x.float() == x).all(0) & (x % 1 != 0).any(0)
    eps = torch.where(is_single, torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps)
    rounding = ROUNDING_ULPS * eps * (x / scale / norms).norm(dim=0) / spreads
    inherited = rounding.nan_to_num(0, 0).cummax(0).values.clamp(max=MAX_INHERITED_ROUNDING)
    return residuals <= (rounding + inherited).clamp(MIN_ROUNDING, MAX_ROUNDING)


def _find_monotone_dependents(x: Variable) -> Tensor:
    def compare_columns(keys: Tensor) -> Tensor:
        ascending, descending = hash_rows(keys.T), hash_rows(-keys.T)
        return ((ascending[:, None] == ascending) | (ascending[:, None] == descending)).tril(-1)

    # The signs of consecutive differences are far cheaper than ranks, and rule out most pairs.
    is_equal = compare_columns(x.values.diff(dim=0).sign_())
    if is_equal.any():
        is_equal = compare_columns((2 * len(x) * x.compute_ranks()).round() - len(x))
    return is_equal.any(1)


def find_point_masses(x: Variable) -> Tensor:
    """Marks the columns that have a frequent value among continuous ones, as after a ReLU."""
    n, is_marked = len(x), torch.zeros_like(x.is_categorical)
    for j in _list_tied_columns(x):
        counts = x.sorted_columns[j].unique_consecutive(return_counts=True)[1]
        other_count = n - counts.topk(min(2, len(counts))).values.sum()  # Both ends may be clipped.
        is_frequent = counts.max() > NEGLIGIBLE_TIE_FRACTION * n + POINT_MASS_ROWS
        is_continuous = len(counts) > CONTINUOUS_FRACTION * other_count
        is_marked[j] = is_frequent & is_continuous & (other_count > POINT_MASS_ROWS)
    return is_marked


def dequantize_ties(x: Variable, seed: int, max_symbols: int = 0) -> Tensor:
    """Returns the samples with tied values spread by independent noise.

    The original values could be recovered, so no dependence changes. Rounded values fill their
    cells. A column with a point mass has no cells, and becomes Gaussian values of the same ranks,
    as does one with at most ``max_symbols`` levels.
    """
    if not (tied_columns := _list_tied_columns(x)):
        return x.values
    n, generator, result = len(x), create_generator(seed, "ties"), x.values.clone()
    uses_ranks = (find_point_masses(x) | (x.level_counts <= max_symbols)).tolist()
    for j in tied_columns:
        levels, counts = x.sorted_columns[j].unique_consecutive(return_counts=True)
        index = torch.searchsorted(levels, result[:, j].contiguous())
        noise = torch.rand(n, generator=generator, dtype=torch.float64).to(result.device)
        if uses_ranks[j]:
            gaussian = torch.randn(n, generator=generator, dtype=torch.float64).to(result.device)
            result[(index + noise).argsort(), j] = gaussian.sort().values
        else:
            gaps = F.pad(levels.diff(), (1, 1), value=torch.inf)
            cells = torch.minimum(gaps[:-1], gaps[1:])
            # In a sparse tail the nearest level is several cells away.
            cells = cells.where(counts > MIN_CELL_ROWS, cells.clamp(max=cells[index].median()))
            result[:, j] += (noise - 0.5) * cells[index]
    return result


def dequantize_pair(x: Variable, y: Variable, seed: int) -> tuple[Tensor, Tensor]:
    """Dequantizes paired variables with independent noise, for a measure of dependence."""
    joint = dequantize_ties(x.append_columns(y), seed, MAX_SYMBOLS)
    return joint[:, : x.width], joint[:, x.width :]


def _list_tied_columns(x: Variable) -> list[int]:
    tie_counts = len(x) - x.level_counts
    return (tie_counts > NEGLIGIBLE_TIE_FRACTION * len(x) + 2).nonzero()[:, 0].tolist()
