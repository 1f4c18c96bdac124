"""A mixture of Student distributions as a flow step."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self, override

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from ..._utils.tensors import map_chunks
from ...layers.chain import compute_normal_log_prob
from .base import Step, get_chunk_values, map_row_chunks

LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
# The constant term in the approximation of the Student distribution function, fitted to it.
CDF_CORRECTION = 0.2
# Keeps the ratio of two vanishing terms defined at the centre of a component.
MIN_SQUARED_RATIO = 1e-12
# Below this log-probability, ndtri would underflow in float32 and its asymptote is used.
MIN_LOG_PROBABILITY = -60
# The largest exponent whose power is finite in float32, with a margin.
MAX_EXPONENT = 80
# The inverse stops within this many units in the last place, or after this many iterations.
SOLVER_ULPS, MAX_SOLVER_ITERATIONS = 64, 100
# Every fourth iteration bisects, so that the bracket always shrinks.
BISECTION_PERIOD = 4
# Matrix products need longer chunks than elementwise operations to run at full speed.
CHUNK_FACTOR, MIN_CHUNK_ROWS = 4, 256
# The floor on responsibilities avoids subnormal numbers, which are many times slower.
MIN_LOG_RESPONSIBILITY = -30


class StudentMixtureParameters(NamedTuple):
    """The parameters of ``K`` multivariate Student components. Field names are state keys."""

    log_weights: Tensor
    means: Tensor
    whiteners: Tensor
    """Inverse Cholesky factors of the scale matrices, ``(K, d, d)``, lower triangular."""
    freedoms: Tensor
    """Degrees of freedom, ``(K,)``."""

    def to(self, like: Tensor) -> "StudentMixtureParameters":
        """Returns the parameters in the dtype and on the device of ``like``."""
        return StudentMixtureParameters(*(part.to(like) for part in self))

    def whiten_samples(self, x: Tensor) -> Tensor:
        """Returns samples ``(N, d)`` in the coordinates of each component, ``(K, d, N)``."""
        shift = -self.whiteners @ self.means[..., None]
        stacked = torch.addmm(shift.flatten(0, 1), self.whiteners.flatten(0, 1), x.T)
        return stacked.unflatten(0, self.means.shape)

    def compute_log_joint(self, distances: Tensor) -> Tensor:
        """Returns ``ln p(x, k)`` from squared Mahalanobis distances ``(K, N)``."""
        nu, d = self.freedoms.double(), self.means.shape[1]
        constant = ((nu + d) / 2).lgamma() - (nu / 2).lgamma() - d / 2 * (nu * math.pi).log()
        constant += self.log_weights + self.whiteners.diagonal(0, 1, 2).log().sum(1)
        nu = self.freedoms[:, None]
        return constant.to(nu)[:, None] - (nu + d) / 2 * (distances / nu).log1p()

    def map_log_joint(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Applies a function to chunks of ``ln p(x, k)``, ``(N, K)``, of samples ``(N, d)``."""

        def evaluate_chunk(x: Tensor) -> Tensor:
            return function(self.compute_log_joint(self.whiten_samples(x).square_().sum(1)).T)

        return map_chunks(evaluate_chunk, x, size=self.count_chunk_rows())

    def count_chunk_rows(self) -> int:
        """Returns how many samples to whiten at once."""
        values = CHUNK_FACTOR * get_chunk_values(self.means)
        return max(values // self.means.numel(), MIN_CHUNK_ROWS)


class Mixture(Step):
    r"""Maps each column through its distribution function given the columns before it.

    .. math:: z_j = \Phi^{-1}\left(\sum_k p(k \mid x_{<j}) \, F_k(x_j \mid x_{<j})\right)

    PyTorch has no Student distribution function, so :math:`F_k` is an approximation whose density
    has a closed form: :math:`\Phi(\pm\sqrt{c \ln(1 + t^2 / \nu)})`.
    """

    means: Tensor
    log_weights: Tensor

    def __init__(self) -> None:
        super().__init__(*StudentMixtureParameters._fields)

    def set_parameters(self, parameters: StudentMixtureParameters) -> Self:
        """Stores the components."""
        for name, part in parameters._asdict().items():
            setattr(self, name, part.double())
        return self

    def compute_log_joint(self, x: Tensor) -> Tensor:
        """Returns ``ln p(x, k)`` of the Student mixture itself, ``(N, K)``."""
        return self._get_parameters(x).map_log_joint(lambda terms: terms, x)

    @override
    def compute_log_prob(self, x: Tensor) -> Tensor:
        # The Student mixture's own density costs a small fraction of the transform. Its input is
        # whitened, so single precision is enough, as it was for the fit.
        mixture = self._get_parameters(x.float())
        return mixture.map_log_joint(_sum_components, x.float()).to(x)

    def _get_parameters(self, like: Tensor) -> StudentMixtureParameters:
        parts = (getattr(self, name) for name in StudentMixtureParameters._fields)
        return StudentMixtureParameters(*parts).to(like)

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mixture = self._get_parameters(x)
        scales = mixture.whiteners.diagonal(0, 1, 2)[..., None]
        nu = mixture.freedoms[:, None, None]
        column_index = torch.arange(x.shape[1], device=x.device)[:, None]

        def transform_chunk(x: Tensor) -> tuple[Tensor, Tensor]:
            y = mixture.whiten_samples(x)
            squared_scale = nu + _compute_exclusive_cumsum(y.square())
            w, log_density = _evaluate_conditional(y, squared_scale, nu + column_index, scales)
            log_joint = mixture.log_weights[:, None, None] + _compute_exclusive_cumsum(log_density)
            z = _mix_normal_scores(log_joint.log_softmax(0), w).T
            return z, (log_joint[:, -1] + log_density[:, -1]).logsumexp(
                0
            ) - compute_normal_log_prob(z)

        return map_row_chunks(transform_chunk, x, mixture.means.numel())

    def _inverse(self, z: Tensor) -> Tensor:
        mixture = self._get_parameters(z)
        return map_row_chunks(lambda z: _invert_columns(mixture, z), z, len(mixture.means))


def _sum_components(log_joint: Tensor) -> Tensor:
    floor = log_joint.amax(1, keepdim=True) + MIN_LOG_RESPONSIBILITY
    return log_joint.maximum(floor).logsumexp(1)


def _compute_exclusive_cumsum(terms: Tensor) -> Tensor:
    """Sums ``(K, d, N)`` over the columns before each one."""
    return F.pad(terms[:, :-1].cumsum(1), (0, 0, 1, 0))


def _compute_cdf_coefficient(nu: Tensor) -> Tensor:
    return nu - 0.5 + CDF_CORRECTION / (nu + CDF_CORRECTION)


def _evaluate_conditional(
    y: Tensor, squared_scale: Tensor, nu: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the normal score and the log-density of a whitened value ``y``.

    ``squared_scale`` is ν plus the squared norm of the whitened values before ``y``.
    """
    ratio = y.square() / squared_scale + MIN_SQUARED_RATIO
    log_ratio, coefficient = ratio.log1p(), _compute_cdf_coefficient(nu)
    gain = (coefficient * log_ratio / (ratio * squared_scale)).sqrt()
    w = y * gain
    log_slope = (scale * coefficient / (gain * squared_scale)).log() - log_ratio
    return w, log_slope - w.square() / 2 - LOG_ROOT_TAU


def _mix_normal_scores(log_weights: Tensor, w: Tensor) -> Tensor:
    """Returns Φ⁻¹(Σ weights Φ(w)) over dimension 0, from the nearer tail to avoid saturation."""
    sign = torch.where((log_weights.exp() * ndtr(w)).sum(0) > 0.5, -1.0, 1.0).to(w)
    log_p = (log_weights + log_ndtr(sign * w)).logsumexp(0)
    square = -2 * log_p.detach().clamp(max=-1)
    asymptote = -(square - (2 * math.pi * square).log()).sqrt()
    z = torch.where(log_p > MIN_LOG_PROBABILITY, ndtri(log_p.detach().exp()), asymptote)
    for _ in range(2):  # Newton's method, which also propagates the gradient.
        log_cdf = log_ndtr(z)
        z = z + (log_p - log_cdf) * (log_cdf + z.square() / 2 + LOG_ROOT_TAU).exp()
    return sign * z


def _invert_columns(mixture: StudentMixtureParameters, z: Tensor) -> Tensor:
    """Solves for the columns in order."""
    x = z[:, :0]
    log_joint = mixture.log_weights[:, None].expand(-1, len(z))
    squared_scale = mixture.freedoms[:, None].expand(-1, len(z))
    for j, target in enumerate(z.T):
        row, nu = mixture.whiteners[:, j], mixture.freedoms[:, None] + j
        scale = row[:, j, None]
        offset = row[:, :j] @ x.T - (row * mixture.means).sum(1, keepdim=True)
        value = _solve_column(target, log_joint.log_softmax(0), offset, squared_scale, nu, scale)
        y = scale * value + offset
        log_joint = log_joint + _evaluate_conditional(y, squared_scale, nu, scale)[1]
        x, squared_scale = torch.cat([x, value[:, None]], 1), squared_scale + y.square()
    return x


def _solve_column(
    target: Tensor,
    log_weights: Tensor,
    offset: Tensor,
    squared_scale: Tensor,
    nu: Tensor,
    scale: Tensor,
) -> Tensor:
    """Runs Newton's method within the bracket that the components' own solutions give."""

    def compute_residual(guess: Tensor) -> tuple[Tensor, Tensor]:
        w, log_density = _evaluate_conditional(scale * guess + offset, squared_scale, nu, scale)
        score = _mix_normal_scores(log_weights, w)
        log_slope = (log_weights + log_density).logsumexp(0) + score.square() / 2 + LOG_ROOT_TAU
        return score - target, (-log_slope).exp()

    with torch.no_grad():
        ratio = (target.square() / _compute_cdf_coefficient(nu)).clamp(max=MAX_EXPONENT).expm1()
        solutions = (target.sign() * (squared_scale * ratio).sqrt() - offset) / scale
        low, high = solutions.aminmax(dim=0)
        guess = solutions.gather(0, log_weights.argmax(0, keepdim=True))[0]
        tolerance = SOLVER_ULPS * torch.finfo(target.dtype).eps * (1 + target.abs())
        for iteration in range(1, MAX_SOLVER_ITERATIONS + 1):
            residual, inverse_slope = compute_residual(guess)
            low, high = guess.where(residual < 0, low), guess.where(residual > 0, high)
            middle = ((low.asinh() + high.asinh()) / 2).sinh()
            proposal = guess - residual * inverse_slope
            can_improve = (proposal != guess) & (low < middle) & (middle < high)
            is_unsolved = (residual.abs() > tolerance) & can_improve
            if not is_unsolved.any():
                break
            is_accepted = (low < proposal) & (proposal < high) & (iteration % BISECTION_PERIOD > 0)
            guess = proposal.where(is_accepted, middle).where(is_unsolved, guess)
    if not (torch.is_grad_enabled() and target.requires_grad):
        return guess
    residual, inverse_slope = compute_residual(guess)
    # The gradient of the implicit function.
    return guess - (residual - residual.detach()) * inverse_slope.detach()
