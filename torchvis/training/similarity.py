"""Multi-scale structural similarity, fast enough to train on."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The constants of Wang, Simoncelli and Bovik (2003).
_SCALE_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_LUMINANCE_CONSTANT, _CONTRAST_CONSTANT = 0.01**2, 0.03**2
_WINDOW_SIZE, _WINDOW_STD = 11, 1.5
_MIN_SIMILARITY = 1e-4  # Keeps the fractional powers and their gradients finite.


def ms_ssim(
    images: Tensor, references: Tensor, strides: tuple[int, ...] = (4, 3, 2, 1, 1)
) -> Tensor:
    """Returns the MS-SSIM of each image, averaged over R, G and B, with shape ``(B,)``.

    Below 176 pixels a side, the windows of the coarsest scales shrink.

    Arguments:
        images: ``(B, 3, H, W)`` in [0, 1].
        references: The same shape.
        strides: The distance between windows at each of the five scales. The default changes the
            value little and saves most of the work; all ones give the standard value.

    >>> images = torch.rand(1, 3, 32, 32)
    >>> ms_ssim(images, images)
    tensor([1.])
    """
    x, y, product = images, references, images.new_ones(())
    for scale, (exponent, stride) in enumerate(zip(_SCALE_EXPONENTS, strides, strict=True), 1):
        rows, columns = (_build_windows(length, stride, x) for length in x.shape[2:])
        moments = (x, y, (x - y).square(), x.square() + y.square())
        mean_x, mean_y, error, power = (rows @ (moment @ columns.T) for moment in moments)
        mean_error, mean_power = (mean_x - mean_y).square(), mean_x.square() + mean_y.square()
        similarity = 1 - (error - mean_error) / (power - mean_power + _CONTRAST_CONSTANT)
        if scale == len(_SCALE_EXPONENTS):
            similarity = similarity * (1 - mean_error / (mean_power + _LUMINANCE_CONSTANT))
        product = product * similarity.mean(dim=(2, 3)).clamp(min=_MIN_SIMILARITY) ** exponent
        x, y = (F.avg_pool2d(z, 2, ceil_mode=True) for z in (x, y))
    return product.mean(dim=1)


def _build_windows(length: int, stride: int, like: Tensor) -> Tensor:
    """Returns a matrix with one Gaussian window over ``length`` positions in each row."""
    radius = (min(length, _WINDOW_SIZE) - 1) / 2
    centres = torch.arange(radius, length - radius, stride, device=like.device)
    distances = (torch.arange(length, device=like.device) - centres[:, None]).abs()
    # The clamp avoids denormal numbers, which are slow.
    weights = (-distances.clamp(max=radius).square() / (2 * _WINDOW_STD**2)).exp()
    return F.normalize(weights * (distances <= radius), p=1, dim=1).to(like.dtype)
