"""A perceptual distance: masked changes of local contrast, pooled over space."""

from collections.abc import Sequence
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor

from .._utils.checks import ValueRange
from .._utils.files import PathLike
from .base import FITTED_PIXELS_PER_DEGREE, FittedComparison, Reduction, State, compute_fitted_size
from .energies import (
    BANDS,
    SPACINGS,
    ScaleEnergies,
    compute_pixel_errors,
    split_pixel_error,
    split_strips,
)
from .masking import CHANGES, FLOOR, MaskedScale, MaskedScales, Summation
from .registration import Warp, compute_rms_radius, register_pair, resample_image

TERM_COUNTS = [len(CHANGES) * len(bands) for bands in BANDS]
# The unmasked errors, by luma and two colour axes. Their weights are fixed, since scores would fit
# best with none. Only the first pulls every pixel all the way to the reference, and without the
# second a network in training leaves a coloured checkerboard between the samples of the bands.
PIXEL_WEIGHTS = {"pixels": (1.5, 3.0, 3.0), "finest pixels": (8.0, 8.0, 8.0)}
PIXEL_WEIGHTS_VERSION_0_1 = ((1.0, 1.0, 1.0), (10.0, 10.0, 10.0))
# The cost of a warp per degree of RMS displacement, which benchmarks/quality_alignment.py fits to
# RAID. Translation and scale count less than rotation: they also displace a static frame,
# such as RAID's, and that error stays in the other terms.
WARP_GAIN, WARP_FACTORS = 0.67, (0.3, 1.0, 0.3)


class PerceptualDistance(FittedComparison):
    r"""How visibly an image differs from its reference: 0 only if they are equal.

    In each opponent band at three scales, the energy of the error splits into contrast that was
    gained, lost and rearranged. Each part :math:`c_k` is divisively normalized by the local
    energies :math:`e` of all bands, as in Malo 2020, section 2.1, and pooled over space:

    .. math:: t_k = K_k \left( R_k \left\langle \left( \frac{c_k}{(b_k + (H e)_k)^{m_k}}
        \right)^{p_k} \right\rangle^{1 / p_k} \right)^{q_k}

    :math:`R_k` is a power law in the reference's mean lightness and contrast. The terms add up to
    16 sums :math:`s = M t`, each of which grows by its own power:

    .. math:: d = \mathrm{RMS}(W (x - y)) + 8 \, \mathrm{RMS}(\mathrm{highpass}(x - y))
        + 4 \operatorname{asinh}\left(\frac{1}{4} \sum_j g_j s_j (s_j + 0.05)^{a_j - 1}\right)

    :math:`W` weighs colour twice as much as luma. The distance is not symmetric: the reference
    comes second. docs/quality.md credits the studies to which the shipped parameters were fitted.

    Shape: two of ``(B, 3, H, W)`` in sRGB, any size; a scalar out, or ``(B,)`` with ``"none"``.

    Arguments:
        reduction: ``"mean"`` or ``"sum"`` over the batch, or ``"none"``.
        pixels_per_degree: The viewing distance. The default is a 96 dpi screen at 60 cm.
        weights: ``"shipped"``, the ``weights.pt`` of a training run, or ``None`` for unfitted.
        learnable: Whether the weights are parameters. Only then are they in ``state_dict``.
        value_range: The values of black and white, such as ``(-1, 1)``, or ``"imagenet"``; by
            default ``(0, 1)``. A reference that is plainly outside it raises an error.
        align: Whether to register the image first, as :func:`estimate_warp` does, and add the
            perceived cost of the warp. The value of an aligned pair does not change.

    >>> distance, reference = PerceptualDistance(), torch.rand(1, 3, 32, 32)
    >>> distance(reference, reference)
    tensor(0.)
    >>> bool(distance(0.9 * reference, reference) < distance(0.5 * reference, reference))
    True
    """

    pixel_weights: Tensor

    def __init__(
        self,
        reduction: Reduction = "mean",
        pixels_per_degree: float = FITTED_PIXELS_PER_DEGREE,
        weights: PathLike | None = "shipped",
        learnable: bool = False,
        value_range: ValueRange = None,
        align: bool = False,
    ) -> None:
        super().__init__(reduction, pixels_per_degree, learnable, value_range)
        self.align = align
        self.scales = MaskedScales(MaskedScale(bands, learnable) for bands in BANDS)
        self.summation = Summation(sum(TERM_COUNTS), learnable)
        self.register_buffer("pixel_weights", torch.tensor(list(PIXEL_WEIGHTS.values())))
        self._initialize_weights(weights, "distance.pt")

    def forward(self, image: Tensor, reference: Tensor, warp: Warp | None = None) -> Tensor:
        """Returns the distance. A given ``warp`` replaces the registration, whatever ``align``."""
        return self._reduce_values(
            self._compute_terms(image, reference, warp).sum(1), image, reference
        )

    def terms(
        self, image: Tensor, reference: Tensor, warp: Warp | None = None
    ) -> dict[str, Tensor]:
        """Returns the summands by name, each ``(B,)``, such as ``"detail lost, 4 px"``.

        The arguments are those of :meth:`forward`. With a registration, the last is ``"warp"``.
        """
        names = [
            f"{band} {change}, {spacing} px"
            for bands, spacing in zip(BANDS, SPACINGS)
            for change in CHANGES
            for band in bands
        ]
        terms = self._compute_terms(image, reference, warp).T
        return dict(zip([*PIXEL_WEIGHTS, *names, "warp"], terms))

    def map(self, image: Tensor, reference: Tensor, warp: Warp | None = None) -> Tensor:
        """Returns where the difference is visible: ``(B, 1, H, W)``, whose mean is the distance.

        The arguments are those of :meth:`forward`. The cost of a warp is spread uniformly.
        """
        with self.validator.prepare_pair(image, reference) as (x, y):
            x, warp_cost = self._register_image(x, y, warp)
            pixel_terms = self._weigh_pixel_errors(compute_pixel_errors(x, y))
            total = self._map_pixel_terms(x, y, pixel_terms) + self._map_masked_terms(x, y)
            total *= (pixel_terms[:, 0] != 0)[:, None, None, None]
            if warp_cost is not None:
                total += warp_cost[:, None, None, None]
        return total[0] if image.ndim == reference.ndim == 3 else total

    @override
    def score_energies(self, scales: list[ScaleEnergies], pixel_errors: Tensor) -> Tensor:
        return self._combine_terms(self._pool_strips([scales]), pixel_errors).sum(1)

    @override
    def migrate_state(self, state: State) -> State:
        # Attention maps and pools that version 0.1 lacks get zero weight.
        migrated = super().migrate_state(state)
        for name, tensor in (*self.named_buffers(), *self.named_parameters()):
            if ".masking_power." in name or ".context." in name:
                migrated[name] = torch.full_like(tensor, name.endswith("masking_power.start"))
            elif name in state and (".attention." in name or name.startswith("summation.")):
                padding = [(0, new - old) for new, old in zip(tensor.shape, state[name].shape)]
                migrated[name] = F.pad(state[name], sum(reversed(padding), ()))
        return migrated | {"pixel_weights": torch.tensor(PIXEL_WEIGHTS_VERSION_0_1)}

    def _compute_terms(self, image: Tensor, reference: Tensor, warp: Warp | None) -> Tensor:
        with self.validator.prepare_pair(image, reference) as (x, y):
            x, warp_cost = self._register_image(x, y, warp)
            sums = self._pool_strips(self._iterate_energies(x, y))
            terms = self._combine_terms(sums, compute_pixel_errors(x, y))
        return terms if warp_cost is None else torch.cat([terms, warp_cost[:, None]], 1)

    def _register_image(
        self, image: Tensor, reference: Tensor, warp: Warp | None
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the registered image and the ``(B,)`` cost of its warp, if there is one."""
        if warp is None and self.align:
            warp = register_pair(image, reference)
        if warp is None:
            return image, None
        displacements = compute_displacements(warp, image.shape[2:]) / self.pixels_per_degree
        squares = sum((factor * part) ** 2 for factor, part in zip(WARP_FACTORS, displacements))
        image = resample_image(image, reference, warp)
        return image, (WARP_GAIN * squares**0.5).to(image).expand(image.shape[0])

    def _weigh_pixel_errors(self, pixel_errors: Tensor) -> Tensor:
        return torch.linalg.vector_norm(pixel_errors * self.pixel_weights.to(pixel_errors), dim=2)

    def _sum_masked_terms(self, sums: list[tuple[Tensor, ...]]) -> Tensor:
        return self.summation(self.scales(sums))

    def _combine_terms(self, sums: list[tuple[Tensor, ...]], pixel_errors: Tensor) -> Tensor:
        pixel_terms = self._weigh_pixel_errors(pixel_errors)
        # Without this factor, FLOOR would leave equal images slightly above zero.
        is_different = pixel_terms[:, :1] != 0
        return torch.cat([pixel_terms, self._sum_masked_terms(sums)], 1) * is_different

    def _map_pixel_terms(self, image: Tensor, reference: Tensor, pixel_terms: Tensor) -> Tensor:
        factors = self.pixel_weights.to(image).square() / (3 * pixel_terms[..., None] + FLOOR)
        strips = []
        for strip in split_strips(image, reference):
            parts = split_pixel_error(image[:, :, strip.rows] - reference[:, :, strip.rows])
            squares = torch.cat(parts, 1).square() * factors.flatten(1)[..., None, None]
            strips.append(strip.crop_margin(squares.sum(1, keepdim=True)))
        return torch.cat(strips, 2)

    def _map_masked_terms(self, image: Tensor, reference: Tensor) -> Tensor:
        sums = self._pool_strips(self._iterate_energies(image, reference))
        terms = self._sum_masked_terms(sums).split(TERM_COUNTS, 1)
        strips = [
            [
                scale.distribute_terms(terms[index], energies[index], *sums[index])  # type: ignore[operator]
                for index, scale in enumerate(self.scales)
            ]
            for energies in self._iterate_energies(image, reference)
        ]
        *finer, total = (torch.cat(parts, 2) for parts in zip(*strips))
        for density in reversed(finer):
            total = density + _upsample_grid(total, 2, density.shape[2:])
        size = compute_fitted_size(image.shape[2:], self.pixels_per_degree)
        total = _upsample_grid(total, SPACINGS[0], size)
        total = F.interpolate(total, image.shape[2:], mode="bilinear")
        # Interpolation weighs the samples at the border differently from the pooling.
        expected_mean = torch.cat(terms, 1).sum(1)[:, None, None, None]
        return total * (expected_mean / total.mean((2, 3), keepdim=True))


def compute_displacements(warp: Warp, size: torch.Size) -> Tensor:
    """Returns the RMS displacement in pixels by translation, rotation and scale: ``(3, B)``."""
    radius = compute_rms_radius(size)
    parts = warp.shift_x.hypot(warp.shift_y), warp.rotation.deg2rad(), warp.scale.log()
    return torch.stack([parts[0], radius * parts[1].abs(), radius * parts[2].abs()])


def _upsample_grid(x: Tensor, factor: int, size: Sequence[int]) -> Tensor:
    """Interpolates samples that lie on every ``factor``-th position of a grid of ``size``."""
    extent = [factor * (length - 1) + 1 for length in x.shape[2:]]
    return F.interpolate(x, extent, mode="bilinear", align_corners=True)[..., : size[0], : size[1]]
