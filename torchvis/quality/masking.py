"""The fitted stages of the perceptual distance: masking, pooling over space, and summation."""

import math

import torch
from torch import Tensor, nn

from .._utils.devices import get_constant, multiply_matrices
from ..layers.state import Coefficient, Positive, cache_if_frozen
from .energies import ScaleEnergies

CHANGES = ("gained", "lost", "rearranged")
# Far below the energy of one grey level; it keeps roots and logarithms differentiable.
FLOOR = 1e-10
# The masked energy and the masking denominator at a mid-scale distortion. Dividing by them
# decouples the exponents from the gains.
TYPICAL_ENERGY, TYPICAL_DENOMINATOR = 0.04, math.exp(-4)

# The maps that weigh positions in the pooling: uniform, the edge contrast of both images, and of
# the reference its information, lightness and edge energy. Offsets keep each map positive.
EDGE_ENERGY_OFFSET = 1e-3
ATTENTION_OFFSETS = (0.0, 0.02, 0.05 - math.log(EDGE_ENERGY_OFFSET), 0.05, 0.0)
# The means of the reference's three maps on photographs, about which the context acts.
TYPICAL_CONTEXT = (1.0, 0.5, 0.01)
CONTEXT_GAIN = 0.3
LIGHTNESS_INDEX = 2

POOL_COUNT = 16
# Below this a pool is linear, so that its slope stays finite.
POOL_KNEE = 0.05
# Past the most severe distortion that people scored, the sum grows logarithmically. Steeper
# gradients at a start from noise would stay in Adam's second moment for a thousand steps.
SATURATION_LEVEL = 4.0


class Normalization(nn.Module):
    """The coefficients of a divisive normalization of energies, one set for each output."""

    def __init__(
        self, kernel: Tensor, semisaturation: float, exponent: float, gain: float, learnable: bool
    ) -> None:
        super().__init__()
        ones = torch.ones(len(kernel), dtype=torch.float64)
        self.kernel = Positive("kernel", kernel, learnable, zeros=True)
        self.semisaturation = Positive("semisaturation", semisaturation * ones, learnable)
        self.exponent = Positive("exponent", exponent * ones, learnable, limit=2)
        self.gain = Positive("gain", gain * ones, learnable)

    def compute_denominator(self, energies: Tensor) -> Tensor:
        """Returns :math:`b + H e` for ``(B, inputs, positions)``."""
        kernel = self.kernel(energies).expand(energies.shape[0], -1, -1)
        return multiply_matrices(kernel, energies) + self.semisaturation(energies)[:, None]


class MaskedScale(nn.Module):
    """Maps the energies of one scale to a term for each change of each band."""

    def __init__(self, bands: tuple[str, ...], learnable: bool) -> None:
        super().__init__()
        band_count, term_count = len(bands), len(CHANGES) * len(bands)
        # Initially a band is masked by its own energy in both images, and weakly by the others.
        is_mean = torch.tensor([band in ("lightness", "colour") for band in bands])
        kernel = torch.where(is_mean, 6e-4, 0.02).repeat(term_count, 3, 1)
        # Only the reference's local means mask other bands, or a colour cast would hide errors.
        is_own_band = torch.eye(band_count, dtype=torch.bool).repeat(len(CHANGES), 1)
        kernel[:, ::2] *= (is_own_band | ~is_mean)[:, None]
        kernel = kernel.flatten(1)
        kernel[:, : 2 * band_count] += torch.eye(band_count).repeat(3, 2)
        ones = torch.ones(term_count)
        self.masking = Normalization(kernel, 0.06**2, exponent=1.3, gain=0.02, learnable=learnable)
        self.attention = Positive(
            "attention", torch.ones(term_count, len(ATTENTION_OFFSETS)), learnable
        )
        self.expansion = Positive("expansion", 0.3 * ones, learnable, limit=1.5)
        self.masking_power = Positive("masking_power", ones, learnable, limit=2)
        self.context = Coefficient(torch.zeros(term_count, len(TYPICAL_CONTEXT)), learnable)

    def pool_energies(self, scale: ScaleEnergies) -> tuple[Tensor, Tensor]:
        """Returns the sums over positions of each map times each change, and of each map."""
        visible, maps = self._mask_changes(scale)
        return multiply_matrices(visible, maps.mT).mT, maps.sum(2, keepdim=True)

    def distribute_terms(
        self, terms: Tensor, scale: ScaleEnergies, sums: Tensor, map_sums: Tensor
    ) -> Tensor:
        """Returns a ``(B, 1, h, w)`` density of ``(B, terms)``, whose mean is their sum."""
        attention = self.attention(sums).mT / map_sums
        factors = attention * (terms / (attention * sums).sum(1))[:, None] * map_sums[:, :1]
        visible, maps = self._mask_changes(scale._replace(weights=torch.ones_like(scale.weights)))
        density = (multiply_matrices(factors, visible) * maps).sum(1, keepdim=True)
        return density.unflatten(2, scale.values.shape[3:])

    def _mask_changes(self, scale: ScaleEnergies) -> tuple[Tensor, Tensor]:
        """Returns the masked changes to the power of the pooling, and the attention maps."""
        energies = scale.values.flatten(3)
        image, reference, error = energies.unbind(1)
        reference = reference.detach() if scale.is_reference_constant else reference
        image_contrast, reference_contrast = ((x + FLOOR).sqrt_() for x in (image, reference))
        change = image_contrast - reference_contrast
        gained, total = change.relu() * change, change * change
        changes = torch.cat([gained, total - gained, (error - total).relu_()], 1)
        denominator = self.masking.compute_denominator(energies.flatten(1, 2))
        exponent, masking_exponent = self._get_exponents(energies)
        log_changes = changes.add_(denominator, alpha=FLOOR).log()
        visible = torch.addcmul(log_changes * exponent, denominator.log(), masking_exponent).exp_()
        edge_energy = reference[:, 0] + EDGE_ENERGY_OFFSET
        maps = [
            get_constant(1.0, energies).expand_as(edge_energy),
            image_contrast[:, 0] + reference_contrast[:, 0],
            edge_energy.log(),
            reference_contrast[:, LIGHTNESS_INDEX],
            edge_energy,
        ]
        offsets = get_constant(ATTENTION_OFFSETS, energies)[:, None]
        return visible, (torch.stack(maps, 1) + offsets) * scale.weights.flatten(1)[:, None]

    @cache_if_frozen
    def _get_exponents(self, like: Tensor) -> tuple[Tensor, Tensor]:
        exponent = self.masking.exponent(like)[:, None]
        return exponent, -exponent * self.masking_power(like)[:, None]


class MaskedScales(nn.ModuleList):
    """All scales. Their terms are finished together, which saves operator calls."""

    def forward(self, pooled: list[tuple[Tensor, ...]]) -> Tensor:
        """Maps each scale's result of ``pool_energies`` to ``(B, terms)``."""
        sums = torch.cat([sums for sums, _ in pooled], 2)
        map_sums = torch.cat([map_sums.expand_as(sums) for sums, map_sums in pooled], 2)
        attention, root, context, offset, expansion, gain = self._get_coefficients(sums)
        log_energy = torch.addcmul(offset, (sums / map_sums * attention).sum(1).log(), root)
        log_energy = log_energy + (map_sums.log() * context).sum(1)
        return gain * (log_energy * expansion).exp()

    @cache_if_frozen
    def _get_coefficients(self, like: Tensor) -> tuple[Tensor, ...]:
        def join_coefficients(name: str) -> Tensor:
            return torch.cat([scale.get_submodule(name)(like) for scale in self])

        attention, context = (
            join_coefficients("attention").T,
            CONTEXT_GAIN * join_coefficients("context").T,
        )
        offset = (join_coefficients("masking_power") - 1) * math.log(TYPICAL_DENOMINATOR)
        typical = (context * get_constant(TYPICAL_CONTEXT, like).log()[:, None]).sum(0)
        # The reference's means are the sums of the last maps over the sum of the uniform one.
        context = torch.cat([-context.sum(0, True), torch.zeros_like(context[:1]), context])
        return (
            attention / attention.sum(0),
            1 / join_coefficients("masking.exponent"),
            context,
            offset - typical - math.log(TYPICAL_ENERGY),
            # A power of the energy above a half keeps the slope finite where the images agree.
            0.5 + join_coefficients("expansion"),
            join_coefficients("masking.gain"),
        )


class Summation(nn.Module):
    """Weighs the terms, so that they sum to a few pools, each of which grows by its own power.

    A pool represents a kind of distortion. All weights are positive, so no term cancels another.
    """

    def __init__(self, term_count: int, learnable: bool) -> None:
        super().__init__()
        # Equal pools would stay equal in training.
        generator = torch.Generator().manual_seed(0)
        membership = torch.randn(POOL_COUNT, term_count, generator=generator, device="cpu").exp()
        self.membership = Positive("membership", membership, learnable)
        self.power = Positive("power", torch.ones(POOL_COUNT), learnable, limit=2)
        self.gain = Positive("gain", torch.full((POOL_COUNT,), 1 / POOL_COUNT), learnable)

    def forward(self, terms: Tensor) -> Tensor:
        """Maps ``(B, terms)`` to summands of the same shape."""
        membership = self.membership(terms)
        slopes = (POOL_KNEE + multiply_matrices(terms, membership.T)) ** (self.power(terms) - 1)
        terms = terms * multiply_matrices(self.gain(terms) * slopes, membership)
        excess = terms.sum(1, keepdim=True) / SATURATION_LEVEL + 1e-6
        return terms * (excess.asinh() / excess)
