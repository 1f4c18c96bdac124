import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.autograd.functional import jacobian
from torch.testing import assert_close

import torchvis as tv
from torchvis.compression import LappedTransform, context, recurrent_context, wavelet
from torchvis.compression.fixed_point import quantize_parameters
from torchvis.compression.passes import CONDITION_COUNT
from torchvis.compression.rate_control import search_quality
from torchvis.compression.stream import EntropyModels, SymbolReader, SymbolWriter
from torchvis.compression.tables import ERROR_COST, MAX_MAGNITUDE, PRECISION, TABLE_COUNT, Tables


def test_lapped_transform_satisfies_layer_contract():
    layer, x = LappedTransform().double(), torch.rand(1, 3, 16, 24, dtype=torch.float64)
    for parameter in layer.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    assert_close(layer.inverse(layer(x)), x)
    matrix = jacobian(layer, x, vectorize=True).reshape(x.numel(), -1)
    assert_close(layer.log_det(x)[0], matrix.slogdet().logabsdet)


def test_masking_attenuates_high_contrast_and_inverts(codec, image_crop):
    transform, images = codec.encoder, image_crop[None]
    latent = transform.lapped(images)
    high_gain, low_gain = (transform.masking(k * latent)[:, :-3].norm() / k for k in (0.01, 1))
    assert low_gain < 0.7 * high_gain
    assert_close(transform.inverse(transform(images)), images, rtol=0, atol=0.5 / 255)


def test_wavelet_has_published_taps():
    lines = torch.eye(33, dtype=torch.float64)
    wavelet._apply_lifting(lines, 0, inverse=False)
    # The analysis low-pass filter of Cohen, Daubechies and Feauveau, scaled to a sum of sqrt(2).
    taps = torch.tensor([0.852699, 0.377403, -0.110624, -0.023849, 0.037828, 0]).double()
    assert_close(lines[16, 16:22], taps, rtol=0, atol=2e-6)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (17, 32), (33, 5)])
def test_wavelet_inverts_and_has_no_details_for_constant(size):
    planes = torch.rand(2, *size, dtype=torch.float64)
    assert_close(wavelet.recompose_planes(wavelet.decompose_planes(planes)), planes)
    details = wavelet.decompose_planes(torch.ones(size, dtype=torch.float64))
    details[::16, ::16] = 0
    assert details.abs().max() < 1e-6


def apply_rational_layers(layers, row):
    values = [Fraction(value) for value in row.tolist()]
    for depth, layer in enumerate(layers):
        if depth:
            values = [Fraction(min(max(round(32 * value), 0), 255), 32) for value in values]
        weight, bias = quantize_parameters(layer.weight, layer.bias)
        values = [
            sum(Fraction(w) * value for w, value in zip(weights, values)) + Fraction(b)
            for weights, b in zip(weight.tolist(), bias.tolist())
        ]
    return values


@pytest.fixture(params=["highest", "medium"])  # "medium" allows bfloat16 products.
def matmul_precision(request):
    torch.set_float32_matmul_precision(request.param)
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("row_count", [64, 256], ids=["matmul", "convolution"])
def test_context_network_equals_rational_arithmetic(version_1_codec, matmul_precision, row_count):
    network = version_1_codec.context.networks[-1]
    x = torch.randint(125, (row_count, network.layers[0].in_features)) / 16
    x[0] = x[0] * (torch.rand(x.shape[1]) < 0.05)
    output = network(x, exact=True)
    for index in 0, 1:
        expected = apply_rational_layers(network.layers, x[index])
        assert list(map(Fraction, output[index].tolist())) == expected


def test_recurrent_pass_is_exact_in_float32(matmul_precision):
    network = recurrent_context.ContextPass(101).requires_grad_(False)
    state = torch.randint(-255, 256, (1, 16, 16, recurrent_context.STATE_WIDTH)) / 32
    kernel = quantize_parameters(network.kernel)[0].double()
    expected = nn.functional.conv2d(
        state.double().movedim(3, 1), kernel, padding=1, groups=len(kernel)
    )
    neighbours = network.filter_state(state, exact=True)
    assert torch.equal(neighbours.double(), expected.movedim(1, 3).flatten(0, 2))

    features = network.compute_features(state.flatten(0, 2), neighbours, exact=True)
    row = torch.cat([state[0, 0, 0], (32 * neighbours[0]).round().clamp(-255, 255) / 32])
    expected = apply_rational_layers([network.first, network.second], row)
    assert (32 * features[0]).tolist() == [min(max(round(32 * x), 0), 255) for x in expected]


def test_cached_parameters_follow_modification():
    weight = torch.ones(2, 3)
    assert quantize_parameters(weight)[0] is quantize_parameters(weight)[0]
    assert torch.equal(quantize_parameters(weight.mul_(2))[0], torch.full((2, 3), 2.0))


def test_largest_sums_fit_float32():
    layer = nn.Linear(1, 1).requires_grad_(False)
    layer.weight.fill_(1.9999), layer.bias.fill_(1e9)
    weight, bias = (
        64 * parameter.item() for parameter in quantize_parameters(layer.weight, layer.bias)
    )
    assert weight == 128
    # Version 1 reads each channel's own magnitude and sums of 2, 2 and 4 neighbours.
    inputs = 9 * max(context._LOG_MAGNITUDES) * context.MAX_CHANNEL_COUNT + 16 * (
        CONDITION_COUNT + 3
    )
    assert weight * inputs + 16 * bias < 2**24
    layers = [x for x in tv.Codec().context.modules() if isinstance(x, nn.Linear)]
    assert weight * 255 * max(layer.in_features for layer in layers) + 32 * bias < 2**24


def test_compressed_magnitudes_are_far_from_rounding_boundaries():
    expected = torch.tensor([32 * math.log1p(n) for n in range(256)], dtype=torch.float64)
    assert (expected % 1 - 0.5).abs().min() > 100 * 2**-17  # 100 ulps of the largest.
    actual = recurrent_context.compress_magnitude(-torch.arange(256.0), exact=True)
    assert torch.equal(32 * actual.double(), expected.round())


@pytest.mark.parametrize("mixture", [{4: 1.0}, {8: 0.97, 2: 0.03}])
def test_tables_match_scipy_student_mixture(mixture):
    tables = Tables(mixture)
    assert tables.counts.min() >= 1 and (tables.counts.sum(dim=1) == 2**PRECISION).all()
    edges = np.maximum(np.append(tables.token_starts.numpy(), np.inf) - 0.4, 0)
    t = edges / np.logspace(-1.7, 2.5, TABLE_COUNT)[:, None]
    expected = sum(2 * weight * np.diff(stats.t.cdf(t, n)) for n, weight in mixture.items())
    assert np.allclose(tables.counts / 2**PRECISION, expected, atol=3e-6)


def test_quantizer_selects_cheaper_neighbour(codec):
    values, table_index = 6 * torch.rand(5000) - 3, torch.randint(20, 40, (5000,))
    tables = codec.tables
    symbols = tables.quantize_values(values, table_index.float())
    bits = tables.count_bits(symbols, values, table_index.float())
    assert_close(bits, tables.costs[table_index, symbols.abs().long()])
    for other in values.floor(), values.ceil():
        cost = tables.costs[table_index, other.abs().long()] + ERROR_COST * (other - values) ** 2
        assert (bits + ERROR_COST * (symbols - values) ** 2 <= cost + 1e-4).all()


def test_any_symbol_round_trips_under_any_table(codec):
    rng, models = np.random.default_rng(0), EntropyModels(codec.tables)
    magnitudes = np.r_[:300, rng.integers(MAX_MAGNITUDE, size=699), MAX_MAGNITUDE]
    symbols = np.r_[magnitudes, -magnitudes].astype(np.int32)
    table_index = rng.integers(TABLE_COUNT, size=len(symbols), dtype=np.uint8)
    writer = SymbolWriter(models)
    writer.write_pass(symbols, table_index)
    assert np.array_equal(
        SymbolReader(models, writer.get_payload()).read_pass(table_index), symbols
    )


@pytest.mark.parametrize("direction", [1, -1])
def test_search_finds_limit_of_staircase_in_few_evaluations(direction):
    evaluated = []

    def evaluate_quality(hundredths):
        evaluated.append(hundredths)
        return hundredths, math.exp(direction * (hundredths // 500) / 4)

    hundredths, _ = search_quality(evaluate_quality, math.exp(direction * 3.1), 0.005, direction)
    assert hundredths == (6499 if direction == 1 else 6500)
    assert len(evaluated) < 40
