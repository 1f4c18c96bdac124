"""The information about class labels, as their entropy less a held-out cross-entropy."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.samples import create_generator
from ..._utils.tensors import map_chunks
from ..discrete import compute_surprisal
from ..estimate import Estimate, estimate_mean
from ..variable import Variable
from .folds import Fold, estimate_bound, interleave_classes, is_precise, iterate_folds
from .inputs import WhitenedInputs, merge_rare_classes
from .mlp import apply_mlp, initialise_mlp, train_weights
from .projection import fit_projection
from .screening import find_dependent_columns
from .stacking import stack_classifiers

# Time and memory are linear in the classes, so rarer ones than these are merged.
MAX_CLASSES, MAX_COMPONENTS = 2048, 256
# Full class covariances are fitted while classes x components² is at most this.
MAX_QUADRATIC_PARAMETERS = 100_000
# The pooled covariance is a prior of this many rows, plus two per component, for each class.
COVARIANCE_PRIOR_ROWS = 10
# Keeps the within-class covariance of separable classes invertible.
MIN_VARIANCE = 1e-6
# The least fraction of a component's variance that is assumed to lie between the classes.
MIN_BETWEEN_VARIANCE = 0.01
# The degrees of freedom of each class's Student density, which is robust to outlying rows.
DEGREES_OF_FREEDOM = 30
# Neighbourhood sizes, the weight of the class prior in rows, and limits on the search.
NEIGHBOUR_COUNTS, NEIGHBOUR_PRIOR_ROWS = (8, 48), 1
MAX_NEIGHBOUR_ROWS, NEIGHBOUR_CHUNK_ROWS = 16_000, 256
# Early stopping scores the best of these inverse temperatures, since calibration follows.
INVERSE_TEMPERATURES = (0.6, 1.0, 1.5)
# A column with a sharp dependence gets a piecewise-linear encoding of this many quantile bins.
QUANTILE_BINS = 16
# Below this many rows per class, a network learns nothing that the Gaussian models do not.
MIN_NETWORK_ROWS_PER_CLASS = 25
# A further network sees this many principal components of a wide variable, and nothing else.
UNSUPERVISED_COMPONENTS = 128
# The correction for the fitting error is first-order, so it is limited to this part of the bound.
MAX_CORRECTION_FRACTION = 0.1
# With fewer rows per class, the bound is reported as loose.
MIN_ROWS_PER_CLASS = 20


def estimate_label_information(x: Variable, labels: Tensor, seed: int) -> Estimate:
    """Estimates the information in ``x`` about class codes ``labels``, ``(N,)``."""
    class_count = int(labels.max()) + 1
    labels = merge_rare_classes(labels, MAX_CLASSES)
    inputs, indicators = WhitenedInputs.from_variable(x), WhitenedInputs.from_labels(labels)
    log_prior = (labels.bincount().float() / len(labels)).log()
    generator = create_generator(seed, "classifier")
    uses_networks = x.width > 1 and len(x) >= MIN_NETWORK_ROWS_PER_CLASS * len(log_prior)
    fixed_inputs = list(_build_fixed_inputs(x, inputs, indicators)) if uses_networks else []
    fold_logits, fold_rows, ridge = [], [], None
    for fold in iterate_folds(interleave_classes(labels, generator)):
        component_count = min(len(log_prior) - 1, MAX_COMPONENTS)
        projection = fit_projection(inputs, indicators, fold, component_count, ridge)
        ridge, features = projection.ridge, inputs.build_network_inputs(projection.x)
        logits = list(_fit_gaussian_classifiers(projection.x, labels, fold))
        logits += _fit_neighbour_classifiers(features, labels, fold, log_prior)
        for network_inputs in [features, *fixed_inputs] if uses_networks else []:
            logits.append(_fit_network(network_inputs, labels, fold, log_prior, generator))
        fold_logits.append(torch.stack([part.unflatten(0, (2, -1)) for part in logits], 1))
        fold_rows.append(fold.scored.view(2, -1))
        rows = torch.cat(fold_rows, 1)
        terms = stack_classifiers(torch.cat(fold_logits, 2), labels[rows], log_prior)
        estimate = _average_terms(terms, compute_surprisal(labels), rows)
        if is_precise(estimate, rows.shape[1]):
            break
    if class_count > MAX_CLASSES or len(x) < MIN_ROWS_PER_CLASS * class_count:
        warning = f"too few samples ({len(x)}) for {class_count} classes, so the value may be low"
        return estimate + Estimate(0.0, warnings=(warning,))
    return estimate


def _average_terms(terms: Tensor, surprisal: Tensor, rows: Tensor) -> Estimate:
    """Averages the terms ``(2, N)`` of held-out and of training rows.

    The labels' surprisal, whose mean over all rows is known, is a control variate. As for a flow,
    the two means have opposite biases, so the held-out one moves towards their midpoint.
    """
    control = surprisal[rows[0]] - surprisal[rows[0]].mean()
    slope = (terms[0] @ control / control.square().sum()).nan_to_num(0).clamp(0, 1)
    held_out, in_sample = map(estimate_bound, terms - slope * (surprisal[rows] - surprisal.mean()))
    limit = MAX_CORRECTION_FRACTION * max(held_out.value, 0)
    correction = min(max((in_sample.value - held_out.value) / 2, -limit), limit)
    stderr = held_out.stderr
    if abs(correction) < limit:
        stderr *= (rows.shape[1] / len(rows.unique())) ** 0.5
    entropy_error = Estimate(0.0, float(slope) * estimate_mean(surprisal).stderr)
    return Estimate(held_out.value + correction, stderr) + entropy_error


def _build_fixed_inputs(
    x: Variable, inputs: WhitenedInputs, indicators: WhitenedInputs
) -> Iterator[Tensor]:
    """Yields the inputs of further networks, whose errors differ from those of the projection."""
    if inputs.columns is None:
        yield inputs.get_leading_components(UNSUPERVISED_COMPONENTS)
    if len(columns := find_dependent_columns(x, indicators.white)):
        # One ramp per quantile (Gorishniy et al. 2022) lets a network learn sharp thresholds.
        ranks = x.select_columns(columns).compute_ranks().float()
        edges = torch.arange(1, QUANTILE_BINS, device=ranks.device)
        yield (QUANTILE_BINS * ranks[..., None] - edges).clamp_(-1, 1).flatten(1)


def _fit_gaussian_classifiers(u: Tensor, labels: Tensor, fold: Fold) -> Iterator[Tensor]:
    """Yields logits under one shared covariance, a scale per class, and full ones."""
    class_count, k = int(labels.max()) + 1, u.shape[1]
    training, classes = u[fold.training].double(), labels[fold.training]
    counts = classes.bincount(minlength=class_count)[:, None]
    sums = training.new_zeros(class_count, k).index_add_(0, classes, training)
    means = sums / counts.clamp(min=1)
    residuals = training - means[classes]
    covariance = residuals.T @ residuals / max(len(training) - class_count, 1)
    variances, axes = torch.linalg.eigh(covariance)
    whitening = axes * (variances + MIN_VARIANCE).rsqrt()
    # Each mean is shrunk by its sampling variance over the variance between the classes.
    means = (
        (means @ whitening)
        * counts
        / (counts + variances / (1 - variances).clamp(min=MIN_BETWEEN_VARIANCE))
    )
    means = means.nan_to_num(0)
    residuals, z = residuals @ whitening, u[fold.scored].double() @ whitening
    distances = torch.cdist(z, means).square_()
    yield (-distances / 2).float()

    def compute_student_logits(distances: Tensor, log_dets: Tensor) -> Tensor:
        nu = DEGREES_OF_FREEDOM
        return (-(nu + k) / 2 * (distances / nu).log1p_() - log_dets / 2).float()

    prior_rows = COVARIANCE_PRIOR_ROWS
    squares = residuals.new_zeros(class_count).index_add_(0, classes, residuals.square().mean(1))
    scales = (squares + prior_rows) / ((counts[:, 0] - 1).clamp(min=0) + prior_rows)
    yield compute_student_logits(distances / scales, k * scales.log())
    if k == 1 or class_count * k**2 > MAX_QUADRATIC_PARAMETERS:
        yield compute_student_logits(distances, distances.new_zeros(()))
    else:
        groups = residuals[classes.argsort()].split(counts[:, 0].tolist())
        prior_rows += 2 * k
        prior = prior_rows * scales[:, None, None] * torch.eye(k).to(z)
        scatters = torch.stack([group.T @ group for group in groups])
        roots = torch.linalg.cholesky((scatters + prior) / (counts[..., None] + prior_rows))
        whiteners = roots.inverse().float()
        distances = map_chunks(
            lambda z: ((z - means[:, None]).float() @ whiteners.mT).square_().sum(2).T,
            z,
            size=NEIGHBOUR_CHUNK_ROWS,
        )
        yield compute_student_logits(distances, 2 * roots.diagonal(0, 1, 2).log().sum(1))


def _fit_neighbour_classifiers(
    features: Tensor, labels: Tensor, fold: Fold, log_prior: Tensor
) -> list[Tensor]:
    """Returns logits from the classes of the nearest other training rows."""
    rows = fold.training[:MAX_NEIGHBOUR_ROWS]
    points, count = features[rows], min(NEIGHBOUR_COUNTS[-1] + 1, len(rows))
    half_norms = points.square().sum(1) / 2
    nearest = map_chunks(
        lambda queries: torch.addmm(-half_norms, queries, points.T).topk(count).indices,
        features[fold.scored],
        size=NEIGHBOUR_CHUNK_ROWS,
    )
    held_out, training = nearest.chunk(2)
    classes, logits = labels[rows][torch.cat([held_out[:, :-1], training[:, 1:]])], []
    for size in NEIGHBOUR_COUNTS:
        counts = NEIGHBOUR_PRIOR_ROWS * log_prior.exp().repeat(len(classes), 1)
        counts.scatter_add_(1, classes[:, :size], torch.ones_like(classes).float())
        logits.append(counts.log() - log_prior)
    return logits


def _fit_network(
    features: Tensor, labels: Tensor, fold: Fold, log_prior: Tensor, generator: torch.Generator
) -> Tensor:
    """Returns the logits of a network."""
    held_out, held_out_labels = features[fold.held_out], labels[fold.held_out]

    def compute_loss(weights: list[Tensor], rows: Tensor) -> Tensor:
        return F.cross_entropy(apply_mlp(weights, features[rows]) + log_prior, labels[rows])

    def compute_score(weights: list[Tensor]) -> float:
        logits = apply_mlp(weights, held_out)
        return -float(log_prior[held_out_labels].mean()) - min(
            float(F.cross_entropy(scale * logits + log_prior, held_out_labels))
            for scale in INVERSE_TEMPERATURES
        )

    initial = initialise_mlp(features.shape[1], len(log_prior), generator)
    weights = train_weights(initial, compute_loss, compute_score, fold.training, generator)
    return apply_mlp(weights, features[fold.scored])
