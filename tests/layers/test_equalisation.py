import math

import pytest
import torch
from torch.special import ndtr
from torch.testing import assert_close

from torchvis.layers import SPCA, Pleistochrome, WebsterClifford

MIXING = torch.tensor([[2.0, 1.0, 0.5], [0.0, 0.7, 0.2], [0.1, 0.0, 0.3]], dtype=torch.float64)
each_fitted_layer = pytest.mark.parametrize("layer_class", [WebsterClifford, Pleistochrome, SPCA])


def sample_gaussian(n):
    return torch.randn(n, 3, dtype=torch.float64) @ MIXING


def sample_arc(n):
    """Returns colours near half a unit circle, with increasing spread, and their angles."""
    angle = math.pi * torch.rand(n, dtype=torch.float64)
    radial, height = torch.randn(2, n) * torch.tensor([[0.04], [0.02]]) * (1 + angle / 3)
    return torch.stack([(1 + radial) * angle.cos(), (1 + radial) * angle.sin(), height], 1), angle


def measure_nonuniformity(y):
    """Returns the divergence in bits from uniform, over 5 x 5 x 5 bins of the unit cube."""
    bins = (5 * y).clamp(0, 4).long() @ torch.tensor([25, 5, 1])
    p = bins.bincount(minlength=125) / len(y)
    return float(torch.xlogy(p, 125 * p).sum() / math.log(2))


def test_webster_clifford_matches_both_moments():
    source, target = sample_gaussian(500).exp(), sample_gaussian(300) + 3
    layer = WebsterClifford().fit(source, target)
    assert_close(layer(source).mean(0), target.mean(0))
    assert_close(layer(source).T.cov(), target.T.cov())
    assert_close(layer.whiten(source).T.cov(), torch.eye(3).double())
    assert_close(WebsterClifford().fit(source, source)(source), source)


@pytest.mark.parametrize(("metric", "exponent"), [("infomax", 1), ("error", 1 / 3)])
def test_pleistochrome_matches_the_gaussian_cdf(metric, exponent):
    layer = Pleistochrome(metric).fit(2 * torch.randn(200_000, 3))
    x = torch.linspace(-5, 5, 30)[:, None].expand(-1, 3)
    # The sample ends near 4.5 standard deviations, which truncates 0.5% of each tail.
    assert_close(layer(x), ndtr(x * math.sqrt(exponent) / 2), rtol=0, atol=0.012)


@pytest.mark.parametrize("layer_class", [Pleistochrome, SPCA])
def test_error_metric_minimises_reconstruction_error(layer_class):
    x = torch.distributions.Laplace(0.0, 1.0).sample((20_000, 3)).double() * MIXING.diag()
    errors = {}
    for metric in ("infomax", "error", "length"):
        layer = layer_class(metric).fit(x)
        y = layer(x)
        errors[metric] = (layer.inverse(y + 0.002 * torch.randn_like(y)) - x).square().mean()
    assert errors["error"] < min(errors["infomax"], errors["length"])


def test_spca_maps_a_gaussian_to_a_uniform_cube():
    layer = SPCA().fit(sample_gaussian(50_000))
    assert measure_nonuniformity(layer(sample_gaussian(50_000))) < 0.015


def test_spca_follows_a_curve():
    layer, (x, angle) = SPCA().fit(sample_arc(50_000)[0]), sample_arc(20_000)
    assert (layer.first_curve()[:, :2].norm(dim=1) - 1).abs().max() < 0.04
    y = layer(x)
    assert torch.stack([y[:, 0], angle]).corrcoef()[0, 1].abs() > 0.9995
    assert measure_nonuniformity(y) < 0.03 < 0.8 < measure_nonuniformity(Pleistochrome().fit(x)(x))
    assert_close(layer.inverse(y), x)


def test_spca_lengths_are_arc_lengths():
    x, _ = sample_arc(20_000)
    y = SPCA("length").fit(x)(x)
    # The first response spans the semicircle, and the others share its unit.
    assert 0.9 < math.pi * y[:, 1].std() / x[:, :2].norm(dim=1).std() < 1.1


@each_fitted_layer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fitted_layer_inverts_distant_colours(layer_class, dtype):
    layer = layer_class().fit(sample_arc(5000)[0].to(dtype))
    x = (50 * torch.randn(200, 3, dtype=dtype)).requires_grad_()
    y, log_det = layer.forward_and_log_det(x)
    (y.sum() + log_det.sum()).backward()
    assert x.grad.isfinite().all() and log_det.isfinite().all()
    assert (layer.inverse(y) - x).norm(dim=1).median() < 1e4 * torch.finfo(dtype).eps
    assert len(y.unique(dim=0)) == len(y)


@pytest.mark.parametrize("layer_class", [Pleistochrome, SPCA])
def test_fit_tolerates_ties_and_an_outlier(layer_class):
    x = (4 * sample_gaussian(5000)).round().relu()
    x[0] = 1e12
    layer = layer_class().fit(x)
    y, log_det = layer.forward_and_log_det(x[1:])
    assert log_det.isfinite().all() and 0.2 < y[:, 0].std() < 0.4
    assert_close(layer.inverse(y), x[1:], rtol=0, atol=1e-4)


@each_fitted_layer
def test_fit_treats_images_as_colours_and_preserves_rng_state(layer_class):
    image = torch.rand(3, 20, 30)
    state = torch.get_rng_state()
    assert_close(layer_class().fit(image)(image), layer_class().fit(image.flatten(1).T)(image))
    assert torch.equal(state, torch.get_rng_state())


@each_fitted_layer
def test_fitted_layer_rejects_invalid_use(layer_class):
    with pytest.raises(ValueError, match="call fit"):
        layer_class()(torch.rand(4, 3))
    with pytest.raises(ValueError, match="got 5 colours"):
        layer_class().fit(torch.rand(5, 3))
    with pytest.raises(ValueError, match="NaN or inf in 1 of 101"):
        layer_class().fit(torch.cat([torch.rand(100, 3), torch.full((1, 3), math.nan)]))


@pytest.mark.parametrize("layer_class", [WebsterClifford, SPCA])
def test_fit_rejects_grey_colours(layer_class):
    with pytest.raises(ValueError, match="grey image"):
        layer_class().fit(torch.rand(1000, 1))
