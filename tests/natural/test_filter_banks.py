import math

import numpy as np
import pytest
import torch
from scipy import fft, signal
from torch.testing import assert_close

from torchvis.natural import Gammatone, SteerablePyramid, Subbands
from torchvis.natural.filters.fft_size import find_fft_size


def flatten_subbands(subbands):
    return subbands.highpass, *subbands.bands, subbands.lowpass


@pytest.mark.parametrize("shape", [(64, 64), (100, 36)])
@pytest.mark.parametrize("orientations", [1, 2, 3, 4, 6])
def test_pyramid_matches_pyrtools(shape, orientations):
    pyramids = pytest.importorskip("pyrtools").pyramids
    x = torch.rand(shape, dtype=torch.float64)
    expected = pyramids.SteerablePyramidFreq(x.numpy(), 3, orientations - 1).pyr_coeffs
    highpass, bands, lowpass = SteerablePyramid(3, orientations)(x)
    actual = {(s, k): band for s, scale in enumerate(bands) for k, band in enumerate(scale)}
    actual |= {"residual_highpass": highpass, "residual_lowpass": lowpass}
    # pyrtools interpolates its filters from tables.
    assert_close(
        {key: band.numpy() for key, band in actual.items()}, dict(expected), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shape", [(1, 1), (7, 9), (2, 3, 17, 33), (3, 50, 36), (0, 3, 8, 8)])
@pytest.mark.parametrize("orientations", [1, 3, 4])
@pytest.mark.parametrize("downsample", [True, False])
def test_pyramid_reconstructs_exactly(shape, orientations, downsample):
    pyramid, x = SteerablePyramid(4, orientations, downsample), torch.rand(shape).double()
    assert_close(pyramid.inverse(pyramid(x)), x, atol=1e-13, rtol=0)
    if not downsample:
        assert_close(
            sum(band.square().sum() for band in flatten_subbands(pyramid(x))), x.square().sum()
        )


@pytest.mark.parametrize("shape", [(5, 200, 200), (2, 400, 400)])
def test_pyramid_chunked_batch_matches_single_image(shape):
    pyramid, x = SteerablePyramid(2), torch.rand(shape)
    x[0, 0, 0] = torch.nan
    assert_close(
        [band[-1] for band in flatten_subbands(pyramid(x))], flatten_subbands(pyramid(x[-1]))
    )
    assert_close(pyramid.inverse(pyramid(x))[1:], x[1:])


@pytest.mark.parametrize("orientations", [3, 4])
def test_pyramid_gradients_match_finite_differences(orientations):
    pyramid = SteerablePyramid(2, orientations)
    x = torch.rand(2, 10, 13, dtype=torch.float64, requires_grad=True)
    with torch.inference_mode():
        pyramid(x.detach())
    options = {"fast_mode": True, "check_forward_ad": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(lambda x: flatten_subbands(pyramid(x)), x, **options)
    assert torch.autograd.gradcheck(lambda x: pyramid.bands(x, [1])[0], x, **options)
    assert torch.autograd.gradgradcheck(lambda x: pyramid(x).bands[1] ** 2, x, fast_mode=True)
    parts = [band.detach().requires_grad_() for band in flatten_subbands(pyramid(x))]
    assert torch.autograd.gradcheck(
        lambda *p: pyramid.inverse(Subbands(p[0], p[1:-1], p[-1])), parts, fast_mode=True
    )

    def compute_energy(x):
        return pyramid(x).bands[1].square().sum()

    assert_close(
        torch.vmap(torch.func.grad(compute_energy))(x), torch.autograd.grad(compute_energy(x), x)[0]
    )


def test_pyramid_converts_dtypes_and_rejects_invalid_arguments():
    pyramid, x = SteerablePyramid(2), torch.randint(256, (16, 16), dtype=torch.uint8)
    assert_close(pyramid(x), pyramid(x / 255))
    with torch.autocast("cpu", torch.bfloat16):
        autocast_result = pyramid(x.bfloat16())
    assert_close(autocast_result, pyramid(x.float()))
    with pytest.raises(ValueError, match="subbands"):
        SteerablePyramid(3).inverse(pyramid(x))
    with pytest.raises(ValueError, match="ascending"):
        pyramid.bands(x, [1, 0])


def test_gammatone_impulse_response_matches_scipy():
    bank, impulse = Gammatone().double(), torch.eye(1, 3000, dtype=torch.float64)[0]
    assert bank.frequencies[[0, -1]].tolist() == pytest.approx([205, 4768])
    for frequency, response in zip(bank.frequencies.tolist(), bank(impulse).numpy()):
        taps, _ = signal.gammatone(frequency, "fir", numtaps=3000, fs=22050)
        # SciPy's gain is a continuous-time approximation.
        assert_close(response, taps, atol=2e-4 * taps.max(), rtol=0)
        gain = abs(response @ np.exp(2j * math.pi * frequency * np.arange(3000) / 22050))
        assert gain == pytest.approx(1)


@pytest.mark.parametrize("length", [1, 50, 40_000])
def test_gammatone_matches_causal_convolution(length):
    bank, x = Gammatone(3), torch.randn(2, length, dtype=torch.float64)
    expected = signal.fftconvolve(x[:, None].numpy(), bank.taps[None].numpy(), axes=-1)
    assert_close(bank(x).numpy(), expected[..., :length])


def test_gammatone_handles_gradients_empty_batch_half_and_invalid_rate():
    bank, x = Gammatone(3), torch.randn(2, 200, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(bank, x, fast_mode=True)
    assert bank(torch.zeros(0, 9)).shape == (0, 3, 9)
    assert_close(Gammatone(3).half()(x.half()), bank(x.half().float()))
    with pytest.raises(ValueError, match="half the rate"):
        Gammatone(rate=8000)


def test_find_fft_size_matches_scipy():
    lengths = [*range(1, 1000), 22_050, 1_000_001, 2**32 - 1]
    assert [find_fft_size(n) for n in lengths] == [fft.next_fast_len(n, real=True) for n in lengths]
