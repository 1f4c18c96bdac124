"""The flow as a layer: a chain of steps that were selected and fitted to samples."""

from typing import Any, Self, override

import torch
from torch import Tensor

from .._utils.samples import as_rows, as_samples, create_generator, disable_grad_and_autocast
from ..layers.chain import Chain
from ..layers.state import Fitted
from . import moves
from .fitting.candidate import CandidateFlow
from .fitting.search import Strategy
from .steps.autoregressive import Autoregressive
from .steps.linear import Linear, fit_standardisation
from .steps.marginal import Marginal
from .steps.mixture import Mixture
from .steps.radial import Radial

# A step's class name is part of its keys in a state dict, so these names never change.
STEPS = {
    kind.__name__.lower(): kind for kind in (Linear, Marginal, Radial, Mixture, Autoregressive)
}
# Ties and duplicated columns have no density. Gaussian jitter well above the dtype's rounding
# error keeps the flow invertible. The stream's name is hashed into the seed.
JITTER_STD = {torch.float32: 3e-5, torch.float64: 1e-6}
JITTER_STREAM = "hair"


class Gaussianizer(Chain):
    """A flow onto a standard Gaussian that chooses its own steps by held-out likelihood.

    It chooses among whitening, marginal and radial Gaussianization, ICA, a small autoregressive
    network and a Student mixture, and stops when the output is Gaussian or no step improves it.

    Arguments:
        seed: Seeds the split into training and held-out rows, and the network.

    Shape: samples ``(N, d)`` in and out. A feature map has a sample at each position.

    >>> x = torch.randn(4000, 2, generator=torch.Generator().manual_seed(0)).exp()
    >>> flow = Gaussianizer().fit(x)
    >>> round(-flow.log_prob(x).mean().item(), 1)  # the entropy is 2.84 nats
    2.8
    >>> flow.sample(5).shape
    torch.Size([5, 2])
    """

    strategy: Strategy = moves.DEFAULT_STRATEGY
    origin: Tensor

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed = seed
        self.register_buffer("origin", torch.empty(0))

    def fit(self, x: Any, seed: int | None = None) -> Self:
        """Fits the flow, replacing any earlier fit.

        Arguments:
            x: Samples ``(N, d)`` or a feature map ``(B, d, ...)``, as a tensor or an array.
            seed: Overrides the seed given to the constructor.
        """
        seed = self.seed if seed is None else seed
        x = as_samples(x)
        with disable_grad_and_autocast(x):
            rows = self.strategy.select_rows(len(x), x.shape[1], seed)
            start = CandidateFlow.from_samples(x[rows].double(), seed).fit_step(fit_standardisation)
            generator = create_generator(seed, JITTER_STREAM)
            jitter = torch.randn(start.x.shape, generator=generator, dtype=torch.float32)
            start.output[0].add_(jitter.to(x.device), alpha=JITTER_STD[x.dtype])
            self._set_steps(self.strategy.search_flow(start).steps)
            self.origin = x.new_zeros(x.shape[1])  # Gives samples their width, dtype and device.
        return self

    def _set_steps(self, steps: tuple[Fitted, ...]) -> None:
        self._modules.clear()
        for index, step in enumerate(steps):
            self.add_module(f"{type(step).__name__.lower()}_{index}", step)

    def _get_output_template(self) -> Tensor:
        if not len(self):
            raise ValueError(f"{type(self).__name__} is not fitted; call fit, or load a state")
        return self.origin

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 1 and len(self._get_output_template()) > 1

    def _validate_input(self, x: Tensor, backwards: bool) -> Tensor:
        d = len(self._get_output_template())
        if as_rows(x[:0]).shape[1] != d:
            raise ValueError(f"got shape {tuple(x.shape)}, expected (N, {d}) as in fit")
        return x

    def _forward(self, x: Tensor) -> Tensor:
        return _restore_shape(x, super()._forward(as_rows(x)))

    def _inverse(self, z: Tensor) -> Tensor:
        return _restore_shape(z, super()._inverse(as_rows(z)))

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z, log_det = super()._forward_and_log_det(as_rows(x))
        return _restore_shape(x, z), log_det.reshape(x.shape[0], x.shape[2:].numel()).sum(1)

    @override
    def in_range(self, y: Tensor) -> Tensor:
        return y.new_ones(len(y), dtype=torch.bool)

    def _invert_possible(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.inverse(y), torch.arange(len(y), device=y.device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        names = {key[len(prefix) :].split(".")[0] for key in state if key.startswith(prefix)}
        indexed_kinds = sorted(
            (int(i), kind) for kind, _, i in (n.partition("_") for n in names) if kind in STEPS
        )
        if indexed_kinds:
            self._set_steps(
                tuple(STEPS[kind]().to(self.origin.device) for _, kind in indexed_kinds)
            )
            self.origin = torch.empty_like(state[prefix + "origin"], device=self.origin.device)
        super()._load_from_state_dict(state, prefix, *args)


def _restore_shape(x: Tensor, rows: Tensor) -> Tensor:
    if x.ndim == 1:
        return rows[:, 0]
    return rows.reshape(x.movedim(1, -1).shape).movedim(-1, 1).contiguous()


class RBIG(Gaussianizer):
    r"""Rotation-based iterative Gaussianization (Malo 2020, Eq. 4): the flow with a single move.

    Each layer Gaussianizes the marginals and rotates onto the principal axes,
    :math:`x \leftarrow R \, \Psi(x)`. Unlike the authors' histograms, :math:`\Psi` is a smooth
    spline with monotone tails, and held-out likelihood stops the iteration.

    Arguments:
        seed: Seeds the split into training and held-out rows.

    Shape: samples ``(N, d)`` in and out.

    >>> x = torch.rand(2000, 2, generator=torch.Generator().manual_seed(0))
    >>> flow = RBIG().fit(x)
    >>> torch.allclose(flow.inverse(flow(x)), x, atol=1e-4)
    True
    """

    strategy = moves.RBIG_STRATEGY
