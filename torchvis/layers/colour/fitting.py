"""Preparation of the colours to which a layer is fitted."""

import torch
from torch import Tensor

from ..._utils.checks import as_float
from ..base import ColourLayer

MIN_COLOUR_COUNT = 16
# A variance this far below the largest is float32 rounding error.
MIN_VARIANCE_RATIO = 1e-12


def prepare_colours(
    layer: ColourLayer, colours: Tensor, min_count: int = MIN_COLOUR_COUNT
) -> Tensor:
    """Validates any input of ``layer``, and returns it as ``(N, 3)`` in ``float64`` on the CPU."""
    x = as_float(colours).detach()
    x = layer._validate_input(x[None] if layer._lacks_batch(x, False) else x, False)
    x = x.movedim(1, -1).reshape(-1, 3).cpu().double()
    if len(x) < min_count:
        raise ValueError(f"got {len(x)} colours to fit, expected at least {min_count}")
    if invalid_count := int((~x.isfinite()).any(1).sum()):
        raise ValueError(
            f"got NaN or inf in {invalid_count} of {len(x)} colours; remove those first"
        )
    return x


def compute_principal_axes(colours: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the descending standard deviations of ``(N, d)`` colours, and their axes in rows."""
    variances, axes = torch.linalg.eigh(torch.atleast_2d(colours.T.cov()))
    if variances[0] <= MIN_VARIANCE_RATIO * variances[-1]:
        raise ValueError(
            "got colours that lie on a line or a plane, as those of a grey image do, "
            "expected them to vary in all three dimensions"
        )
    axes = axes.T.flip(0)
    return variances.flip(0).sqrt(), axes * axes.gather(1, axes.abs().argmax(1, True)).sign()
