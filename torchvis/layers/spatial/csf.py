"""Contrast sensitivity functions, of frequencies in cycles per degree."""

import torch
from torch import Tensor


def compute_contrast_sensitivity(fx: Tensor, fy: Tensor) -> Tensor:
    """Returns the sensitivities of the A, T and D channels, stacked, relative to A's peak.

    A is the Standard Spatial Observer with its oblique effect (Malo's ``csfsso.m``). T and D are
    his fits to Mullen 1985 (``csf_chrom.m``), which these exponentials match within 1.2e-4.

    Arguments:
        fx: Horizontal frequencies in cycles per degree, of any shape.
        fy: Vertical frequencies, of the same shape.

    >>> compute_contrast_sensitivity(torch.tensor(4.0), torch.tensor(0.0))
    tensor([0.9381, 0.4106, 0.2088])
    """
    f = torch.hypot(fx, fy)
    obliqueness = 4 * (fx * fy / f.clamp(min=1e-9) ** 2) ** 2
    radial = 330.74 / 201.3 * ((-f / 7.28).exp() - 0.837 * (-((f / 1.809) ** 2)).exp())
    achromatic = radial * (1 + obliqueness * (-f / 6.664).expm1())
    return torch.stack([achromatic, 0.75 * (-f / 6.64).exp(), 0.55 * (-f / 4.13).exp()])
