"""The losses: modules that convert their arguments, and call an estimator in full precision."""

import math
from typing import Any, override

from torch import Tensor, nn

from .._utils.devices import disable_autocast
from .covariance import block_zero_shift, standardize_columns
from .entropy import estimate_entropy, estimate_transmitted_information
from .inputs import convert_batches, dispatch_on_labels, get_float_dtype, select_labels
from .mutual_information import estimate_information
from .partition import Partition
from .total_correlation import estimate_total_correlation


class InformationLoss(nn.Module):
    """Takes samples ``(N, d)`` or feature maps ``(B, C, H, W)``, and returns a scalar in bits.

    Add it to a loss to minimise it, or subtract it to maximise. It has no parameters and no
    state. A batch needs 12 samples of any width, and works well from 128.
    """

    def __init__(self, gather: bool = False) -> None:
        super().__init__()
        self.gather = gather

    def _compute_bits(self, *batches: Any) -> Tensor:
        samples = convert_batches(batches, self.gather)
        with disable_autocast(samples[0]):
            return self._compute_nats(samples).to(get_float_dtype(samples)) / math.log(2)

    def _compute_nats(self, samples: list[Tensor]) -> Tensor:
        raise NotImplementedError


class Entropy(InformationLoss):
    r"""The differential entropy :math:`h(z)`, or the Shannon entropy of labels.

    A constant column adds a large negative number instead of ``-inf``.

    Arguments:
        gather: Whether to use the batches of all ranks, which must have equal sizes.

    >>> import torch
    >>> z = torch.randn(4096, 2, generator=torch.Generator().manual_seed(0))
    >>> Entropy()(z).round(decimals=1)  # the true value is 4.09
    tensor(4.1000)
    """

    def forward(self, z: Tensor) -> Tensor:
        """Returns the entropy of samples ``(N, d)``, a feature map or labels, in bits."""
        return self._compute_bits(z)

    @override
    def _compute_nats(self, samples: list[Tensor]) -> Tensor:
        return select_labels(samples[0], Partition.estimate_entropy, estimate_entropy)


class TotalCorrelation(InformationLoss):
    r"""The total correlation :math:`T(z) = \sum_j h(z_j) - h(z)`, which is 0 for independence.

    Every column counts as a number, integers too.

    Arguments:
        gather: Whether to use the batches of all ranks, which must have equal sizes.

    >>> import torch
    >>> z = torch.randn(4096, 2, generator=torch.Generator().manual_seed(0))
    >>> TotalCorrelation()(z.cumsum(1)).round(decimals=1)  # the true value is 0.5
    tensor(0.5000)
    """

    def forward(self, z: Tensor) -> Tensor:
        """Returns the total correlation of samples ``(N, d)`` or a feature map, in bits."""
        return self._compute_bits(z)

    @override
    def _compute_nats(self, samples: list[Tensor]) -> Tensor:
        z = samples[0].to(get_float_dtype(samples))
        return estimate_total_correlation(standardize_columns(block_zero_shift(z)))


class MutualInformation(InformationLoss):
    r"""The mutual information :math:`I(x; y)` of continuous variables, labels, or one of each.

    Integers, booleans and strings are labels. So are a one-hot matrix and a column of a few whole
    numbers, if they need no gradient.

    Arguments:
        gather: Whether to use the batches of all ranks, which must have equal sizes.

    >>> import torch
    >>> x, noise = torch.randn(2, 4096, 1, generator=torch.Generator().manual_seed(0))
    >>> MutualInformation()(x, x + noise / 1024).round(decimals=1)  # the true value is 10
    tensor(10.)
    >>> labels = torch.arange(4096) % 2
    >>> MutualInformation()(x + 8 * labels[:, None], labels).round(decimals=1)
    tensor(1.)
    """

    def forward(self, x: Any, y: Any) -> Tensor:
        """Returns the information in bits. Each argument is ``(N, d)``, a feature map or labels."""
        return self._compute_bits(x, y)

    @override
    def _compute_nats(self, samples: list[Tensor]) -> Tensor:
        return dispatch_on_labels(estimate_information, samples)


class ConditionalMutualInformation(InformationLoss):
    r"""The information :math:`I(x; y \mid z)` that ``x`` and ``y`` share beyond a third variable.

    Each argument is continuous or a label, as in :class:`MutualInformation`.

    Arguments:
        gather: Whether to use the batches of all ranks, which must have equal sizes.

    >>> import torch
    >>> x, noise = torch.randn(2, 4096, 1, generator=torch.Generator().manual_seed(0))
    >>> labels = torch.arange(4096) % 2
    >>> offset = 8 * labels[:, None]
    >>> loss = ConditionalMutualInformation()
    >>> loss(x + offset, x + noise + offset, given=labels).round(decimals=1)
    tensor(0.5000)
    """

    def forward(self, x: Any, y: Any, given: Any) -> Tensor:
        """Returns the information in bits. Each argument is ``(N, d)``, a feature map or labels."""
        return self._compute_bits(x, y, given)

    @override
    def _compute_nats(self, samples: list[Tensor]) -> Tensor:
        return dispatch_on_labels(estimate_information, samples)


class TransmittedInformation(InformationLoss):
    r"""The information :math:`h(z + n) - h(n)` of sensors with Gaussian noise (Malo 2020, Eq. 8).

    Arguments:
        noise: The standard deviation of the noise.
        relative: Whether ``noise`` is a fraction of each sensor's standard deviation, or in the
            units of ``z``.
        gather: Whether to use the batches of all ranks, which must have equal sizes.

    >>> import torch
    >>> z = torch.randn(4096, 1, generator=torch.Generator().manual_seed(0))
    >>> TransmittedInformation(noise=0.05)(z).round(decimals=1)  # the true value is 4.32
    tensor(4.3000)
    """

    def __init__(self, noise: float = 0.05, relative: bool = True, gather: bool = False) -> None:
        super().__init__(gather)
        if not 0 < noise < math.inf:
            raise ValueError(f"got noise={noise}, expected a finite standard deviation above 0")
        self.noise, self.relative = noise, relative

    def forward(self, z: Tensor) -> Tensor:
        """Returns the information of noiseless responses ``(N, d)`` or a feature map, in bits."""
        return self._compute_bits(z)

    @override
    def _compute_nats(self, samples: list[Tensor]) -> Tensor:
        z = samples[0].to(get_float_dtype(samples))
        return estimate_transmitted_information(z, self.noise, self.relative)
