"""A sample of each pair's local energies, from which a metric's value is estimated quickly."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..quality.base import BORDER_TAPER
from ..quality.energies import ScaleEnergies, compute_pixel_errors, iterate_energies

# The sampling density is a mixture of these, each normalised: uniform, a generic masked error,
# its square, and the error of the edges. The second to fourth keep rare large errors in the sample.
DENSITY_FRACTIONS = (0.35, 0.35, 0.15, 0.15)
# The generic masking: the error's energy over the reference's, this much of the image's, and a
# floor near the threshold of visibility.
IMAGE_MASKING, MASKING_FLOOR = 0.2, 3e-4


class SampledEnergies(NamedTuple):
    """The arguments of ``score_energies`` for ``N`` pairs.

    Arguments:
        values: For each scale, ``(N, 3, bands, 1, positions)``.
        weights: For each scale, the importance weights, ``(N, 1, positions)``.
        pixel_errors: ``(N, 2, 3)``.
    """

    values: list[Tensor]
    weights: list[Tensor]
    pixel_errors: Tensor

    @classmethod
    def concatenate_pairs(cls, parts: Sequence[Self]) -> Self:
        """Joins samples along the pairs."""
        values, weights, pixel_errors = zip(*parts)
        return cls(
            [torch.cat(scale) for scale in zip(*values)],
            [torch.cat(scale) for scale in zip(*weights)],
            torch.cat(pixel_errors),
        )

    def select_rows(self, rows: Tensor, positions: slice = slice(None)) -> Self:
        """Returns some pairs, at some of their positions."""
        return type(self)(
            [scale[..., positions][rows] for scale in self.values],
            [scale[..., positions][rows] for scale in self.weights],
            self.pixel_errors[rows],
        )

    def get_arguments(self) -> tuple[list[ScaleEnergies], Tensor]:
        """Returns the arguments of a metric's ``score_energies``."""
        return list(map(ScaleEnergies, self.values, self.weights)), self.pixel_errors


@torch.no_grad()
def sample_energies(pairs: Iterable[Sequence[Tensor]], position_count: int) -> SampledEnergies:
    """Draws positions of each scale by stratified importance sampling.

    Arguments:
        pairs: Batches of images and of references, each ``(B, 3, H, W)`` in [0, 1].
        position_count: The number of positions per pair and scale.

    >>> sample_energies([torch.rand(2, 1, 3, 64, 64)], 16).values[0].shape
    torch.Size([1, 3, 6, 1, 16])
    """
    parts = []
    for image, reference in pairs:
        scales = zip(*iterate_energies(image, reference, image.new_tensor(BORDER_TAPER)))
        values, weights = zip(*(_sample_scale(strips, position_count) for strips in scales))
        pixel_errors = compute_pixel_errors(image, reference).cpu()
        parts.append(SampledEnergies(list(values), list(weights), pixel_errors))
    return SampledEnergies.concatenate_pairs(parts)


def _sample_scale(strips: Sequence[ScaleEnergies], position_count: int) -> tuple[Tensor, Tensor]:
    values = torch.cat([strip.values.flatten(3) for strip in strips], 3)
    areas = torch.cat([strip.weights.flatten() for strip in strips])
    image, reference, error = values.unbind(1)
    masked = _normalize_mean(error / (reference + IMAGE_MASKING * image + MASKING_FLOOR)).mean(1)
    uniform, squared = torch.ones_like(masked), _normalize_mean(masked.square())
    components = uniform, masked, squared, _normalize_mean(error[:, 0])
    density = torch.stack([f * part for f, part in zip(DENSITY_FRACTIONS, components)]).sum(0)
    cumulative = (areas * density).double().cumsum(1)
    # All pairs share the jitter, so that similar images are sampled at similar positions.
    jitter = torch.rand(position_count, generator=torch.Generator().manual_seed(0))
    quantiles = ((torch.arange(position_count) + jitter) / position_count).to(cumulative)
    indices = torch.searchsorted(cumulative, quantiles * cumulative[:, -1:])
    sample = values.take_along_dim(indices[:, None, None], 3)
    return sample[..., None, :].cpu(), 1 / density.gather(1, indices)[:, None].cpu()


def _normalize_mean(x: Tensor) -> Tensor:
    return x / (x.mean(-1, keepdim=True) + torch.finfo(x.dtype).tiny)
