import json
import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import torchvis as tv
from torchvis import natural


@pytest.mark.parametrize("power", [2, 1, 0.5])
def test_maximum_entropy_gives_generalized_gaussians(power):
    distribution, half = stats.gennorm(power, scale=0.3), torch.logspace(-6, 3, 4000)
    grid = torch.cat([-half.flip(0), half])
    result = natural.maximum_entropy(lambda r: r.abs() ** power, 0.3**power / power, grid)
    assert_close(result.density.numpy(), distribution.pdf(result.grid), atol=1e-3, rtol=0)
    assert result.entropy == pytest.approx(distribution.entropy() / math.log(2), abs=1e-4)


def test_maximum_entropy_supports_bounded_range():
    grid = torch.linspace(0, 1, 501)
    assert_close(natural.maximum_entropy(torch.abs, 0.5, grid).density.float(), torch.ones(501))
    assert natural.maximum_entropy(torch.abs, 0.8, grid).multiplier < 0
    with pytest.raises(ValueError, match="mean cost"):
        natural.maximum_entropy(torch.abs, 2, grid)


def test_entropy_shortfall_matches_closed_form():
    rates = 40 * torch.empty(20_000).exponential_()
    assert natural.entropy_shortfall(rates, torch.abs) == pytest.approx(0, abs=0.03)
    expected = math.log2(math.pi / math.e) / 2
    assert natural.entropy_shortfall(rates, torch.square) == pytest.approx(expected, abs=0.03)
    assert natural.entropy_shortfall(torch.ones(100), torch.abs) == math.inf


@pytest.mark.parametrize("exponent", [0, 1, 2, 3])
def test_power_spectrum_recovers_exponent(exponent):
    radius = torch.hypot(torch.fft.fftfreq(300)[:, None], torch.fft.rfftfreq(400)).clamp(min=1e-3)
    x = torch.fft.irfft2(torch.fft.rfft2(torch.randn(8, 1, 300, 400)) / radius ** (exponent / 2))
    spectrum = natural.power_spectrum(x / 1000)
    assert spectrum.exponent.mean() == pytest.approx(exponent, abs=0.1)
    level = (spectrum.power * spectrum.frequencies**exponent)[:, -5:].mean()
    assert level == pytest.approx(1e-6, rel=0.03)


def test_power_spectrum_is_nan_for_constant_image_and_rejects_small_image():
    assert natural.power_spectrum(torch.full((3, 40, 40), 0.3)).exponent.isnan()
    with pytest.raises(ValueError, match="32 pixels"):
        natural.power_spectrum(torch.rand(3, 7, 9))


@pytest.mark.parametrize("power", [0.5, 0.8, 2])
def test_fit_generalized_gaussian_matches_scipy(power):
    x = stats.gennorm(power, scale=1e-3).rvs(50_000, random_state=0)
    fit = natural.fit_generalized_gaussian(torch.from_numpy(x))
    exponent, _, scale = stats.gennorm.fit(x * 1e3, floc=0)
    assert fit == pytest.approx((scale / 1e3, exponent), rel=0.005)
    assert fit.exponent == pytest.approx(power, rel=0.03)
    expected = stats.gennorm(fit.exponent, scale=fit.scale).logpdf(x)
    assert_close(fit.log_prob(torch.from_numpy(x)).numpy(), expected)
    assert natural.kurtosis(torch.from_numpy(x)) == pytest.approx(stats.kurtosis(x, fisher=False))


def test_image_functions_apply_value_range():
    images, options = torch.rand(1, 3, 40, 40), {"value_range": (-1, 1)}
    assert_close(natural.power_spectrum(2 * images - 1, **options), natural.power_spectrum(images))
    assert_close(
        natural.kurtosis_by_bandwidth(2 * images - 1, [1], **options),
        natural.kurtosis_by_bandwidth(images, [1]),
    )
    assert_close(
        natural.CorticalModel.pretrained(**options).linear(2 * images - 1),
        natural.CorticalModel.pretrained().linear(images),
    )
    with pytest.raises(ValueError, match="value_range"):
        natural.power_spectrum(2 * images - 1)


def test_kurtosis_by_bandwidth_separates_noise_from_impulses():
    noise = natural.kurtosis_by_bandwidth(torch.rand(1, 400, 400), [0.5, 1, 2])
    assert_close(noise, torch.full((1, 3), 3.0), atol=0.3, rtol=0)
    dots = (torch.rand(1, 300, 300) < 0.001).float()
    assert (natural.kurtosis_by_bandwidth(dots, [0.5, 1, 2]).diff() > 0).all()


@pytest.mark.parametrize("kind", ["principal", "whitening", "independent"])
def test_components_whiten_and_reconstruct(kind):
    x = (torch.rand(3000, 6).double() @ torch.randn(6, 6).double()).reshape(-1, 2, 3)
    code = getattr(natural, f"{kind}_components")(x)
    assert_close(code.responses(x).T.cov(), torch.eye(6).double())
    assert_close(torch.tensordot(code.responses(x), code.bases, 1) + code.mean, x)


def test_ica_recovers_sources_and_pca_does_not():
    sources = torch.distributions.Laplace(0.0, 1.0).sample((10_000, 4))
    x = sources @ torch.randn(4, 6)

    def compute_min_correlation(code):
        assert len(code.filters) == 4
        return torch.cat([sources, code.responses(x)], 1).T.corrcoef()[:4, 4:].abs().amax(1).min()

    assert compute_min_correlation(natural.independent_components(x)) > 0.99
    assert compute_min_correlation(natural.principal_components(x)) < 0.9
    with pytest.raises(ValueError, match="values per patch"):
        natural.principal_components(x[:5])


def test_conditional_histogram_shows_variance_dependence():
    x, z = torch.randn(2, 100_000)
    widths = natural.conditional_histogram(x, z * (0.1 + x**2).sqrt(), 11).columns.sum(0)
    assert min(widths[0], widths[-1]) > 3 * widths[5]
    widths = natural.conditional_histogram(x, z, 11).columns.sum(0)
    assert widths.max() < 1.2 * widths.min()


def test_image_statistics_experiment_separates_images_from_noise(cli, tmp_path):
    options = "--patches=3000", "--patch_size=6", "--components=16", "--samples=2000", "--json"
    _, text, _ = cli("reproduce", "image-statistics", "--out", tmp_path, *options)
    rows = {row["statistic"]: row for row in json.loads(text)["statistics"]}
    assert rows["spectral exponent"]["median"] > 1.8 and rows["subband exponent"]["median"] < 0.8
    assert rows["subband exponent"]["white noise"] == pytest.approx(2, abs=0.1)
    pca, _, ica = (row["median kurtosis"] for row in json.loads(text)["components"])
    assert ica > pca


def test_physiology_experiment_rejects_blank_image(cli, tmp_path):
    tv.write_image(torch.ones(3, 200, 200), tmp_path / "blank.png")
    status, _, error = cli(
        "reproduce", "physiology", tmp_path / "blank.png", "--out", tmp_path / "o"
    )
    assert status == 1 and "blank.png is blank" in error
