"""Layers in sequence, which define a density when a Gaussian follows them."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Self, override

import torch
from torch import Tensor, nn
from torch.distributions import Transform, constraints

from .base import Identity, Layer, sum_per_sample
from .jacobian import forward_and_log_det
from .state import Fitted

# Rejection sampling stops after this many batches of Gaussian draws.
MAX_DRAWS = 100


def compute_normal_log_prob(z: Tensor) -> Tensor:
    """Returns the standard normal log-density of each item of ``z``, in nats."""
    return -0.5 * sum_per_sample(z.square() + math.log(2 * math.pi))


class Chain(Layer, nn.Sequential):
    r"""Applies layers in order, and is a normalizing flow onto a standard Gaussian.

    .. math:: \ln p(x) = \ln \mathcal{N}(f(x)) + \ln |\det \partial f / \partial x|

    Arguments:
        args: The layers, or an ``OrderedDict`` of them, as for ``nn.Sequential``. Any other
            ``nn.Module`` is accepted, and its log-determinant comes from autograd.

    >>> from torchvis.layers import LMS, VonKries
    >>> Chain(LMS(), VonKries())(torch.ones(1, 3))
    tensor([[1.0000, 1.0000, 1.0000]])
    """

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Chain(OrderedDict(list(self._modules.items())[index]))
        return super().__getitem__(index)

    @torch.no_grad()
    def fit(self, x: Tensor) -> Self:
        """Fits each layer that has a ``fit`` to the preceding layers' output for inputs ``x``."""
        for layer in self:
            x = (layer.fit(x) if hasattr(layer, "fit") else layer)(x)  # type: ignore[operator]
        return self

    def log_prob(self, x: Tensor) -> Tensor:
        """Returns the log-density of each item of ``x``, in nats, with shape ``(B,)``."""

        def compute_log_prob(x: Tensor) -> tuple[None, Tensor]:
            z, log_det = self._forward_and_log_det(x)
            return None, compute_normal_log_prob(z) + log_det

        return self._run(compute_log_prob, x)[1]

    def sample(self, n: int, shape: Sequence[int] | None = None) -> Tensor:
        """Draws inputs from the density. Gaussian draws that no input can produce are redrawn.

        Arguments:
            n: The number of samples.
            shape: That of one output, if the chain does not end in a fitted flow.
        """
        like = (
            self._get_output_template()
            if shape is None
            else next(self.buffers(), torch.zeros(())).float()
        )
        accepted: list[Tensor] = []
        for _ in range(MAX_DRAWS):
            z = torch.randn(n, *(shape or like.shape), dtype=like.dtype, device=like.device)
            accepted.append(self._invert_possible(z)[0])
            if sum(map(len, accepted)) >= n:
                return torch.cat(accepted)[:n]
        raise ValueError(f"under 1 in {MAX_DRAWS} draws can be inverted; fit or train the chain")

    @override
    def in_range(self, y: Tensor) -> Tensor:
        return torch.isin(torch.arange(len(y), device=y.device), self._invert_possible(y)[1])

    def as_transform(self, shape: Sequence[int]) -> Transform:
        """Returns the chain as a ``torch.distributions`` transform.

        ``TransformedDistribution(base, chain.as_transform(shape).inv)`` is a density of inputs.

        Arguments:
            shape: That of one input, without the batch dimension.
        """
        like = next(self.parameters(), next(self.buffers(), torch.zeros(())))
        return _Transform(self, torch.Size(shape), self(like.new_zeros(1, *shape)).shape[1:])

    def _get_output_template(self) -> Tensor:
        """Returns a tensor with the shape, dtype and device of one output."""
        if not (len(self) and isinstance(last := self[-1], Chain)):
            raise ValueError("the chain does not end in a fitted flow; pass the shape of an output")
        return last._get_output_template()

    def _invert_possible(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the inputs of the items of ``y`` that have one, and their indices."""
        indices = torch.arange(len(y), device=y.device)
        for layer in reversed(self):
            selection = layer.in_range(y) if isinstance(layer, Layer) else slice(None)
            y, indices = _invert_layer(layer, y[selection]), indices[selection]
        return y, indices

    def _run(self, function: Callable[[Tensor], tuple], x: Tensor, backwards: bool = False) -> Any:
        if all(isinstance(layer, Layer) for layer in self) or self._lacks_batch(x, backwards):
            return super()._run(function, x, backwards)
        return function(x)  # Other modules keep their own dtype, and autocast.

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        layers = reversed(self) if backwards else self
        first = next((layer for layer in layers if not isinstance(layer, Identity)), None)
        return isinstance(first, Layer) and first._lacks_batch(x, backwards)

    def _converts_uint8(self) -> bool:
        return len(self) > 0 and isinstance(first := self[0], Layer) and first._converts_uint8()

    def _forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for layer in reversed(self):
            y = _invert_layer(layer, y)
        return y

    def _log_det(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[1]

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_det = x.new_zeros(x.shape[0])
        for layer in self:
            x, term = forward_and_log_det(layer, x)
            log_det = log_det + term
        return x, log_det


def _invert_layer(layer: Any, y: Tensor) -> Tensor:
    if not hasattr(layer, "inverse"):
        raise TypeError(f"{type(layer).__name__} has no inverse; replace it with a torchvis layer")
    return layer.inverse(y)


class Flatten(Fitted, Identity):
    """Reshapes ``(B, ...)`` to samples ``(B, d)``; the inverse restores the shape.

    Arguments:
        shape: That of one input. By default it is taken from ``fit`` or the first call.

    >>> Flatten((2, 2)).inverse(torch.zeros(5, 4)).shape
    torch.Size([5, 2, 2])
    """

    shape: Tensor

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__("shape")
        self._set_shape(shape)

    def fit(self, x: Tensor) -> Self:
        """Records the shape of one item of the batch ``x``."""
        self._set_shape(x.shape[1:])
        return self

    def _set_shape(self, shape: Sequence[int]) -> None:
        # Reading the buffer would synchronise with its device, so the inverse uses this copy.
        self._sizes = tuple(shape)
        self.shape = torch.tensor(self._sizes, dtype=torch.long, device=self.shape.device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state, prefix, *args)
        if not self.shape.is_meta:
            self._sizes = tuple(self.shape.tolist())

    def _forward(self, x: Tensor) -> Tensor:
        if not self._sizes:
            self.fit(x)
        return x.flatten(1)

    def _inverse(self, y: Tensor) -> Tensor:
        self.check_fitted()
        return y.unflatten(1, self._sizes)


class _Transform(Transform):
    bijective = True

    def __init__(self, chain: Chain, input_shape: torch.Size, output_shape: torch.Size) -> None:
        super().__init__()
        self.chain, self.input_shape, self.output_shape = chain, input_shape, output_shape
        self.domain = constraints.independent(constraints.real, len(input_shape))
        self.codomain = constraints.independent(constraints.real, len(output_shape))

    def forward_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size((*shape[: -len(self.input_shape)], *self.output_shape))

    def inverse_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size((*shape[: -len(self.output_shape)], *self.input_shape))

    def _call(self, x: Tensor) -> Tensor:
        return self.chain(x.reshape(-1, *self.input_shape)).reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        x = self.chain.inverse(y.reshape(-1, *self.output_shape))
        return x.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_det = self.chain.log_det(x.reshape(-1, *self.input_shape))
        return log_det.reshape(x.shape[: -len(self.input_shape)])
