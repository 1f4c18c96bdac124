import pytest
import torch
from torch.testing import assert_close

from torchvis.quality.baselines import compute_psnr, compute_ssim


@pytest.mark.parametrize("noise", [0, 0.02, 0.3])
def test_psnr_and_ssim_match_kornia(noise):
    metrics = pytest.importorskip("kornia.metrics")
    reference = torch.rand(1, 3, 24, 37)
    image = reference + noise * torch.randn_like(reference)
    assert_close(compute_psnr(image, reference), metrics.psnr(image, reference, 1.0))
    assert_close(compute_ssim(image, reference), metrics.ssim(image, reference, 11).mean())
