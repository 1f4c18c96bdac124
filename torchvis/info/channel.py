"""Transmitted information and redundancy reduction: Eqs. 8 and 9 of Malo 2020."""

import math
from collections.abc import Callable
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from .._utils.modules import use_eval_mode
from .._utils.samples import as_samples, create_generator, draw_permutation
from ..flows.fitting.ica import estimate_spacing_entropies
from ..layers.base import Layer
from ..layers.jacobian import forward_and_log_det
from .estimate import LN2, Estimate
from .method import MethodOptions
from .quantities import entropy
from .variable import Variable

GAUSSIAN_ENTROPY = math.log2(2 * math.pi * math.e) / 2
# The standard error of Eq. 9 is the spread over this many subsets, of at least this many rows.
SUBSET_COUNT, MIN_SUBSET_ROWS = 10, 5
# Samples have a density if this fraction of each column's first rows is distinct.
MIN_DISTINCT_FRACTION, TIE_CHECK_ROWS = 0.9, 2000
# A sensor with a smaller variance is constant, and is not rescaled.
MIN_VARIANCE = 1e-30


def scale_to_noise_units(response: Tensor, noise: float, relative: bool) -> Tensor:
    """Scales samples so that the noise has a standard deviation of 1."""
    if not 0 < noise < math.inf:
        raise ValueError(f"got noise {noise}, expected a standard deviation above 0")
    centred = response - response.mean(0)
    variances = centred.square().mean(0)
    scale = variances.where(variances > MIN_VARIANCE, 1).sqrt() if relative else 1
    return centred / noise / scale


def transmitted_information(
    response: Any,
    noise: float = 0.05,
    relative: bool = True,
    method: str = "flow",
    seed: int = 0,
    **options: Unpack[MethodOptions],
) -> Estimate:
    r"""The information that sensors with Gaussian noise carry about their input (Eq. 8).

    .. math:: I = \sum_i h(x_i) - T(x) - h(n) = h(x) - h(n), \quad x = \mathrm{response} + n

    Arguments:
        response: Noiseless samples ``(N, d)``, or a feature map.
        noise: The standard deviation of the noise.
        relative: Whether ``noise`` is a fraction of each sensor's standard deviation, or absolute.
        method: The estimator of :func:`entropy`.
        seed: Seeds the noise and the estimator.
        options: Those of the method, as in :func:`entropy`.

    Returns:
        Bits per sample, at least 0.

    >>> x = torch.randn(5000, 1, generator=torch.Generator().manual_seed(0))
    >>> f"{transmitted_information(x):.1f}"  # the capacity at 5% noise is 4.32
    '4.3'
    """
    x = as_samples(response)
    x = scale_to_noise_units(x[:, x.amax(0) > x.amin(0)], noise, relative)
    if not x.shape[1]:
        return Estimate(0.0)
    x += draw_sensor_noise(x, seed)
    estimate = entropy(x, method, seed, **options) - x.shape[1] * GAUSSIAN_ENTROPY
    return estimate.clip_to_range(0)


def draw_sensor_noise(x: Tensor, seed: int) -> Tensor:
    """Returns reproducible standard Gaussian noise of the shape, dtype and device of ``x``."""
    generator = create_generator(seed, "noise")
    return torch.randn(x.shape, generator=generator, dtype=torch.float32).to(x)


def redundancy_reduction(module: Callable[[Tensor], Tensor], x: Any) -> Estimate:
    r"""The total correlation that an invertible module removes, from its Jacobian (Eq. 9).

    .. math:: \Delta T = \sum_i h(x_i) - \sum_i h(y_i) + \mathrm{E} \log_2 |\det \nabla_x y|

    It needs only one-dimensional entropies, so it can check an estimate of :math:`T(x) - T(y)`.

    Arguments:
        module: An invertible map with as many outputs as inputs. Its ``log_det`` is used if it
            has one, and autograd otherwise.
        x: Its inputs ``(N, ...)``. Each, such as a whole patch, is one sample.

    Returns:
        Bits per sample.

    >>> z = torch.randn(5000, 2, generator=torch.Generator().manual_seed(0))
    >>> unmix = lambda x: x @ torch.tensor([[1.0, -1.0], [0.0, 1.0]])
    >>> f"{redundancy_reduction(unmix, z.cumsum(1)):.1f}"
    '0.5'
    """
    x = torch.as_tensor(x)
    x = x[:, None] if x.ndim == 1 else x
    if isinstance(module, nn.Module) and not isinstance(module, Layer):
        x = x.to(next(module.parameters(), x))  # NumPy's float64 must match float32 weights.
    before = as_samples(x.flatten(1))
    subset = Variable.from_continuous(before[:TIE_CHECK_ROWS])
    if (subset.level_counts < MIN_DISTINCT_FRACTION * len(subset)).any():
        raise ValueError("got tied values, but Eq. 9 needs a density; add noise of one level to x")
    with use_eval_mode(module):
        y, log_det = forward_and_log_det(module, x)
    after = y.flatten(1)
    if after.shape != before.shape:
        raise ValueError(
            f"the module maps {before.shape[1]} values to {after.shape[1]}, expected as many"
        )
    if not log_det.isfinite().all():
        return Estimate(-math.inf, 0.0, ("the module is not invertible, so outputs are redundant",))

    def compute_reduction(before: Tensor, after: Tensor, log_det: Tensor) -> Tensor:
        marginals = (
            estimate_spacing_entropies(before).sum() - estimate_spacing_entropies(after).sum()
        )
        return (marginals + log_det.double().mean()) / LN2

    subset_count = min(SUBSET_COUNT, len(x) // MIN_SUBSET_ROWS)
    subsets = draw_permutation(len(x), 0).tensor_split(subset_count)
    parts = torch.stack([compute_reduction(before[i], after[i], log_det[i]) for i in subsets])
    value = float(compute_reduction(before, after, log_det))
    return Estimate(value, float(parts.std()) / subset_count**0.5)
