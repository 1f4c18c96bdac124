"""PSNR and SSIM, with the calling convention of a metric.

They equal kornia's, which has no build for Python 3.15. torchmetrics' SSIM is five times slower.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Wang, Bovik, Sheikh and Simoncelli (2004).
WINDOW_RADIUS, WINDOW_STD = 5, 1.5
LUMINANCE_OFFSET, CONTRAST_OFFSET = 0.01**2, 0.03**2


def compute_psnr(image: Tensor, reference: Tensor) -> Tensor:
    """Returns the PSNR of the RGB channels in dB, which is infinite for equal images."""
    return -10 * F.mse_loss(image, reference).log10()


def compute_ssim(image: Tensor, reference: Tensor) -> Tensor:
    """Returns the mean SSIM of ``(B, 3, H, W)``, with reflected borders and no downsampling."""
    # In float32 on a GPU, convolutions round to TensorFloat-32, which the variances do not survive.
    x, y = (v if v.is_cpu else v.double() for v in (image, reference))
    x_mean, y_mean = _average_locally(x), _average_locally(y)
    product, squares = 2 * x_mean * y_mean, x_mean.square() + y_mean.square()
    luminance = (product + LUMINANCE_OFFSET) / (squares + LUMINANCE_OFFSET)
    covariance, variance = (
        2 * _average_locally(x * y) - product,
        _average_locally(x.square() + y.square()) - squares,
    )
    structure = (covariance + CONTRAST_OFFSET) / (variance + CONTRAST_OFFSET)
    return (luminance * structure).mean().to(image.dtype)


def _average_locally(x: Tensor) -> Tensor:
    taps = torch.signal.windows.gaussian(2 * WINDOW_RADIUS + 1, std=WINDOW_STD).to(x)
    kernel = (taps / taps.sum()).expand(x.shape[1], 1, 1, -1)
    x = F.pad(x, [WINDOW_RADIUS] * 4, "reflect").contiguous(memory_format=torch.channels_last)
    return F.conv2d(F.conv2d(x, kernel, groups=x.shape[1]), kernel.mT, groups=x.shape[1])
