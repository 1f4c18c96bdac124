import colour
import numpy as np
import pytest
import torch
from scipy import fft
from torch import nn
from torch.testing import assert_close

import torchvis as tv
from torchvis import layers
from torchvis.layers.colour.spaces import XYZ_TO_LMS


def as_double(values):
    return torch.tensor(values, dtype=torch.float64)


def test_lms_matches_colour_science():
    rgb = torch.rand(100, 3, dtype=torch.float64)
    expected = torch.from_numpy(colour.sRGB_to_XYZ(rgb.numpy())) @ XYZ_TO_LMS.T
    assert_close(layers.LMS().double()(rgb), expected, atol=1e-13, rtol=0)


def test_opponent_channels_match_known_values():
    actual = tv.Pathway()[:3](as_double([[1, 1, 1], [1, 0, 0], [0.2, 0.4, 0.8]]))
    expected = as_double([[1, 0, 0], [0.2142, 0.2096, 0.0789], [0.1459, 0.0256, -0.1588]])
    assert_close(actual, expected, atol=2e-4, rtol=0)


def test_spectral_integration_matches_colour_science():
    shape, spectra = colour.SpectralShape(400, 700, 10), torch.rand(2, 31, 3, 4).double()
    cones = colour.MSDS_CMFS["Stockman & Sharpe 2 Degree Cone Fundamentals"][shape.wavelengths]
    expected = torch.einsum("bwij,wc->bcij", spectra, torch.from_numpy(10 * cones))
    assert_close(layers.SpectralIntegration()(spectra), expected, atol=1e-4, rtol=0)


def test_saturation_matches_known_values_on_both_branches():
    x = as_double([1e-4, 2.5e-4, 0.5, -0.5])[:, None].expand(-1, 3)
    expected = as_double([0.00196527, 0.00396223, 0.378929, -0.378929])
    assert_close(layers.Saturation()(x)[:, 0], expected, atol=0, rtol=1e-5)


@pytest.mark.parametrize("block", [1, 3, 8, 16])
def test_dct_matches_scipy(block):
    layer, x = layers.DCTCSF(block), torch.rand(1, 3, block, 2 * block, dtype=torch.float64)
    expected = fft.dctn(x[0, ..., block:].numpy(), axes=(1, 2), norm="ortho").ravel()
    assert np.allclose(layer(x)[0, :, 0, 1] / layer.weights(x), expected, atol=1e-12, rtol=0)


def test_dct_weights_match_known_sensitivities():
    weights = layers.DCTCSF(16).weights().view(3, 16, 16)[:, 0, [1, 15]]
    expected = torch.tensor(
        [[0.8003, 0.0345], [0.75 * 0.7540, 0.75 * 0.0145], [0.55 * 0.6352, 1e-3]]
    )
    assert_close(weights, expected, atol=2e-4, rtol=0)


def test_per_image_whites_remove_colour_casts():
    scene, casts = torch.rand(1, 3, 8, 8), torch.tensor([[1.0, 1, 1], [1.3, 1, 0.4]])
    illuminated = scene * casts[..., None, None]
    adapted = layers.VonKries(layers.estimate_white(illuminated))(illuminated)
    assert_close(adapted[0] / adapted[0].mean(), adapted[1] / adapted[1].mean())
    assert_close(*tv.Pathway(source="lms").adapted_to(casts)(illuminated), atol=1e-4, rtol=0)
    assert layers.estimate_white(torch.zeros(1, 3, 2, 2)).isfinite().all()


def test_parameters_stay_valid_under_any_step():
    pathway, x = tv.Pathway(2, learnable=True), torch.rand(2, 3, 4, 4).double()
    assert not list(tv.Pathway().parameters())
    for parameter in pathway.parameters():
        nn.init.normal_(parameter, std=1e6)
    assert pathway(x).isfinite().all() and pathway[:5].log_det(x).isfinite().all()
    assert (pathway.x3.semisaturation() > 0).all() and (pathway.x3.kernel() >= 0).all()


def test_learned_state_loads_into_a_frozen_pathway():
    learned, frozen, x = tv.Pathway(2, learnable=True), tv.Pathway(2), torch.rand(1, 3, 4, 4)
    for parameter in learned.parameters():
        nn.init.normal_(parameter, std=0.2)
    frozen.load_state_dict(learned.state_dict())
    assert_close(frozen(x), learned(x))


def test_linear_variant_is_linear_in_xyz():
    pathway, (a, b) = tv.Pathway(variant="linear", source="xyz"), torch.rand(2, 3, 8, 8)
    assert_close(pathway(a + 2 * b), pathway(a) + 2 * pathway(b))


def test_pathway_inverts_overshoot_and_primaries():
    x = torch.cat(
        [1.6 * torch.rand(3, 3, 8, 8) - 0.3, torch.eye(3)[..., None, None].expand(3, 3, 8, 8)]
    )
    pathway, x = tv.Pathway(), x.double().requires_grad_()
    assert_close(pathway.inverse(pathway(x)), x, atol=1e-7, rtol=0)
    pathway(x).square().sum().backward()
    assert x.grad.isfinite().all() and (x.grad[:3] != 0).all()


def test_pathway_converts_or_rejects_each_input_format():
    pathway, pixels = tv.Pathway(), torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    assert_close(pathway(pixels), pathway(pixels / 255))
    assert_close(pathway(pixels[:, :1]), pathway(pixels[:, :1].expand(-1, 3, -1, -1)))
    assert pathway.responses(pixels[0])["x3"].shape == (192, 1, 1)
    assert torch.vmap(pathway)(pixels.float()).isfinite().all()
    for invalid, hint in [
        (pixels.float(), "divide by 255"),
        (pixels.movedim(1, -1), "movedim"),
        (torch.rand(1, 4, 8, 8), "alpha"),
        (pixels.long(), "float"),
    ]:
        with pytest.raises((ValueError, TypeError), match=hint):
            pathway(invalid)


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (17, 33), (100, 84)])
def test_pathway_pads_partial_blocks(size):
    pathway, x = tv.Pathway(), torch.rand(1, 3, *size, dtype=torch.float64)
    assert_close(pathway.inverse(pathway(x))[..., : size[0], : size[1]], x)
    with pytest.raises(ValueError, match="multiples of the block"):
        pathway.log_det(x)


def test_chunked_pathway_matches_its_layers(monkeypatch):
    monkeypatch.setattr("torchvis.layers.pathway.CHUNK_SIZE", 2**11)
    pathway, x = tv.Pathway(4), torch.rand(2, 3, 45, 43, dtype=torch.float64)
    assert_close(pathway(x), pathway.responses(x)["x3"])
    x = x[..., :44, :40]
    assert_close(pathway.forward_and_log_det(x), pathway[:].forward_and_log_det(x))
    assert_close(pathway.inverse(pathway(x)), x)


def test_pathway_calls_hooks_on_its_layers():
    pathway, shapes = tv.Pathway(), []
    pathway.r3.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    pathway(torch.rand(1, 3, 8, 16))
    assert shapes == [(1, 3, 8, 16)]


def test_pathway_follows_changes_to_frozen_state():
    pathway, x = tv.Pathway(2), torch.rand(1, 3, 4, 4)
    with torch.inference_mode():
        pathway(x)
    pathway(x.requires_grad_()).sum().backward()
    pathway.x2.exponent.start.fill_(0.8)
    pathway.r3.weights.change = torch.full((12,), 0.5)
    expected = tv.Pathway(2)
    expected.load_state_dict(pathway.state_dict())
    assert_close(pathway(x), expected(x))


@pytest.mark.parametrize("build", [tv.Pathway, layers.LMS])
@pytest.mark.parametrize(
    ("value_range", "mean", "std"),
    [
        ((0, 255), [0] * 3, [1 / 255] * 3),
        ((-1, 1), [0.5] * 3, [0.5] * 3),
        ("imagenet", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ],
)
def test_value_range_is_converted_if_declared_and_rejected_if_not(build, value_range, mean, std):
    pixels = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    x, default, layer = pixels.double() / 255, build(), build(value_range=value_range)
    encoded = (x - as_double(mean)[:, None, None]) / as_double(std)[:, None, None]
    assert_close(layer(encoded), default(x))
    assert_close(layer(pixels[0]), default(pixels[0]))
    assert_close(layer.inverse(default(x)), encoded)
    assert_close(layer.log_det(encoded), layers.autograd_log_det(layer, encoded))
    for method in (default.forward, default.log_det):
        with pytest.raises(ValueError, match="value_range"):
            method(encoded)


def test_chain_accepts_other_modules():
    chain, x = layers.Chain(layers.LMS(), nn.Conv2d(3, 3, 1)), torch.rand(2, 3, 2, 2)
    expected = chain[0].log_det(x) + 4 * chain[1].weight[..., 0, 0].slogdet().logabsdet
    assert_close(chain.log_det(x), expected)
    assert chain.bfloat16()(x.bfloat16()).dtype == torch.bfloat16


@pytest.mark.parametrize("exporter", ["export", "onnx", "compile"])
def test_exported_pathway_runs_at_a_second_size(exporter):
    pathway, first, second = tv.Pathway().eval(), torch.rand(2, 3, 32, 48), torch.rand(3, 3, 41, 27)
    sizes = (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)
    if exporter == "export":
        actual = torch.export.export(pathway, (first,), dynamic_shapes=sizes).module()(second)
    elif exporter == "onnx":
        actual = torch.onnx.export(pathway, (first,), dynamic_shapes=sizes, verbose=False)(second)[
            0
        ]
    else:
        compiled = torch.compile(pathway, backend="aot_eager", fullgraph=True)
        compiled(first)
        actual = compiled(second)
    assert_close(actual, pathway(second), atol=1e-4, rtol=1e-3)
