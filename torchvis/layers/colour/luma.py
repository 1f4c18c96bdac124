"""The grey image on which achromatic models operate."""

from torch import Tensor

from ..._utils.checks import ImageRange, as_images
from .spaces import RGB_TO_XYZ

RED, GREEN, BLUE = RGB_TO_XYZ[1].tolist()


def compute_luma(images: Tensor, image_range: ImageRange | None = None) -> Tensor:
    """Weights the encoded sRGB channels with the coefficients of luminance.

    Arguments:
        images: sRGB ``(B, 3, H, W)``. The result is ``(B, H, W)``, with white at 1.
        image_range: The range of ``images``; by default [0, 1].

    >>> import torch
    >>> compute_luma(torch.eye(3).reshape(3, 3, 1, 1)).flatten()
    tensor([0.2126, 0.7152, 0.0722])
    """
    red, green, blue = as_images(images, image_range).unbind(1)
    if images.shape[-3] == 1:
        return green
    # Fused products round differently at the end of a row, so equal colours would not tie.
    return (red * RED).add_(green * GREEN).add_(blue * BLUE)
