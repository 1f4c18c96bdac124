"""Visual information fidelity on our own model (Malo 2020, section 6)."""

from typing import override

import torch
from torch import Tensor, nn

from .._utils.checks import ValueRange
from .._utils.files import PathLike
from ..info import mutual_information
from ..layers import Pathway
from ..layers.state import Positive
from .base import FITTED_PIXELS_PER_DEGREE, FittedComparison, PairValidator, Reduction
from .energies import BANDS, ScaleEnergies
from .masking import FLOOR, Normalization

# Sensors whose standard deviation is below this, as the colour ones on a grey image, hold only
# rounding error.
MIN_SENSOR_STD = 1e-3


class NoisyChannels(nn.Module):
    """The Gaussian channels of one scale: what fraction of its information each band loses."""

    def __init__(self, band_count: int, learnable: bool) -> None:
        super().__init__()
        kernel = 0.001 + 0.03 * torch.eye(band_count)
        self.noise = Normalization(kernel, 0.02**2, exponent=1.0, gain=1.0, learnable=learnable)
        self.prior = Positive("prior", torch.full((band_count,), 1e-3), learnable)

    def pool_energies(self, scale: ScaleEnergies) -> tuple[Tensor, Tensor]:
        """Returns the lost and the available information, summed over positions: ``(B, bands)``."""
        weights = scale.weights.flatten(1)[:, None]
        _, reference, error = scale.values.flatten(3).unbind(1)
        powered = ((reference + FLOOR).log() * self.noise.exponent(reference)[:, None]).exp()
        noise = self.noise.compute_denominator(powered)
        signal = reference + self.prior(reference)[:, None]
        ratio = signal / noise
        # The available minus the transmitted, in a form that is exactly 0 without an error.
        lost = (ratio * error / (signal + noise + error)).log1p()
        return (lost * weights).sum(2), (ratio.log1p() * weights).sum(2)


class InformationFidelity(FittedComparison):
    r"""The fraction of a reference's visible information that an image keeps: 1 if they are equal.

    As in VIF (Sheikh and Bovik 2006), each band of the reference is locally Gaussian. Its variance
    :math:`s` is the local energy :math:`e` plus a constant, so that flat regions carry
    information too. The image's error counts as noise of its local energy :math:`v`. Neural noise
    comes after divisive normalization, so relative to the input it grows with the energy:

    .. math:: F = \sum_k K_k
        \frac{\langle \log(1 + s_k / (v_k + n_k)) \rangle}{\langle \log(1 + s_k / n_k) \rangle},
        \quad n = b + H e^\gamma, \quad \sum_k K_k = 1

    The bands are those of :class:`PerceptualDistance`. :math:`F` lies in (0, 1], and unlike VIF
    does not reward added contrast. To train with it, minimise ``1 - F``.
    :func:`estimate_fidelity` does without the Gaussian assumption.

    Shape: two of ``(B, 3, H, W)`` in sRGB, any size; a scalar out, or ``(B,)`` with ``"none"``.

    Arguments:
        reduction: ``"mean"`` or ``"sum"`` over the batch, or ``"none"``.
        pixels_per_degree: The viewing distance. The default is a 96 dpi screen at 60 cm.
        weights: ``"shipped"``, the ``weights.pt`` of a training run, or ``None`` for unfitted.
        learnable: Whether the weights are parameters. Only then are they in ``state_dict``.
        value_range: As for :class:`PerceptualDistance`.

    >>> fidelity, reference = InformationFidelity(), torch.rand(1, 3, 32, 32)
    >>> fidelity(reference, reference)
    tensor(1.)
    """

    def __init__(
        self,
        reduction: Reduction = "mean",
        pixels_per_degree: float = FITTED_PIXELS_PER_DEGREE,
        weights: PathLike | None = "shipped",
        learnable: bool = False,
        value_range: ValueRange = None,
    ) -> None:
        super().__init__(reduction, pixels_per_degree, learnable, value_range)
        self.scales = nn.ModuleList(NoisyChannels(len(bands), learnable) for bands in BANDS)
        self._initialize_weights(weights, "fidelity.pt")

    @override
    def score_energies(self, scales: list[ScaleEnergies], pixel_errors: Tensor) -> Tensor:
        return self._combine_bands(self._pool_strips([scales]))

    def _compare(self, image: Tensor, reference: Tensor) -> Tensor:
        return self._combine_bands(self._pool_strips(self._iterate_energies(image, reference)))

    def _combine_bands(self, sums: list[tuple[Tensor, ...]]) -> Tensor:
        lost, available = (torch.cat(parts, 1) for parts in zip(*sums))
        gains = torch.cat([scale.noise.gain(lost) for scale in self.scales])  # type: ignore[operator, union-attr]
        return 1 - (lost / available * gains).sum(1) / gains.sum()


@torch.no_grad()
def estimate_fidelity(
    image: Tensor,
    reference: Tensor,
    pathway: nn.Module | None = None,
    noise: float = 0.2,
    samples: int = 10_000,
    method: str = "flow",
    seed: int = 0,
    value_range: ValueRange = None,
) -> Tensor:
    r"""Estimates information fidelity with no model of the images or of the distortion.

    .. math:: F = I(S(x) + n; S(y)) \, / \, I(S(y) + n; S(y))

    Each position of the responses is a sample. The estimate has no gradient, takes seconds, and
    can exceed 1 where the image has more contrast than its reference.

    Shape: two of ``(B, 3, H, W)`` in, ``(B,)`` out.

    Arguments:
        image: The distorted images, in sRGB.
        reference: Their references.
        pathway: :math:`S`; by default a :class:`Pathway` on blocks of 2 x 2 pixels.
        noise: The standard deviation of :math:`n`, relative to the sensors' on the reference. It
            is the same for all, so that those with low contrast sensitivity count little.
        samples: The maximum number of positions that are drawn.
        method: As for :func:`torchvis.info.mutual_information`.
        seed: Selects the positions and the noise.
        value_range: As for :class:`PerceptualDistance`.

    >>> reference = torch.rand(1, 3, 32, 32)
    >>> estimate_fidelity(reference, reference, method="gaussian")
    tensor([1.])
    """
    if not 0 < noise < torch.inf:
        raise ValueError(f"got noise = {noise}, expected a finite ratio above 0")
    pathway = Pathway(2, 20, value_range=(0, 1)).to(image.device) if pathway is None else pathway

    def estimate_ratio(x: Tensor, y: Tensor) -> float:
        generator = torch.Generator().manual_seed(seed)
        x, y = (pathway(item[None])[0].flatten(1).T.cpu() for item in (x, y))
        if not (x.isfinite().all() and y.isfinite().all()):
            return torch.nan
        is_varying = y.std(0, correction=0) > MIN_SENSOR_STD
        if not is_varying.any():
            return 1.0
        rows = torch.randperm(len(y), generator=generator)[:samples]
        x, y = x[rows][:, is_varying], y[rows][:, is_varying]
        n = noise * y.var(0).mean().sqrt() * torch.randn(y.shape, generator=generator)
        kept, available = (mutual_information(r + n, y, method=method, seed=seed) for r in (x, y))
        return float(kept) / float(available)

    with PairValidator(value_range).prepare_pair(image, reference) as pair:
        return pair[0].new_tensor(list(map(estimate_ratio, *torch.broadcast_tensors(*pair))))
