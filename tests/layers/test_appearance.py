import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchvis.layers import CIECAM02, CIELAB, LLAB, autograd_log_det
from torchvis.layers.colour.spaces import RGB_TO_XYZ, decode_srgb

with warnings.catch_warnings(action="ignore"):
    colour = pytest.importorskip("colour")

CONDITIONS = {
    "daylight": ((95.05, 100, 108.88), 31.83, 20),
    "tungsten": ((109.85, 100, 35.58), 318.31, 20),
    "blue sky": ((94.97, 100, 150.0), 2.0, 100),
}
MODELS = {"CIELAB": lambda white, *_: CIELAB(white), "LLAB": LLAB, "CIECAM02": CIECAM02}
each_model = pytest.mark.parametrize("model", MODELS)
each_condition = pytest.mark.parametrize("condition", CONDITIONS)


def compute_reference(model, xyz, white, luminance, background):
    if model == "CIELAB":
        return colour.XYZ_to_Lab(xyz / 100, colour.XYZ_to_xy(white))
    if model == "LLAB":
        result = colour.XYZ_to_LLAB(xyz, white, background, luminance)
        return np.stack([result.J, result.a, result.b], 1)
    result = colour.XYZ_to_CIECAM02(xyz, white, luminance, background)
    hue = np.radians(result.h)
    return np.stack([result.J, result.C * np.cos(hue), result.C * np.sin(hue)], 1)


def convert_srgb_to_xyz(rgb):
    return 100 * decode_srgb(rgb.double()) @ RGB_TO_XYZ.T


def list_cube_corners():
    return torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3)


@each_model
@each_condition
def test_model_matches_colour_science(model, condition):
    conditions = CONDITIONS[condition]
    greys = torch.logspace(-8, 0.3, 30).double()[:, None] * torch.tensor(conditions[0])
    rgb = torch.cat([torch.rand(5000, 3), torch.rand(1000, 3) / 100, list_cube_corners()])
    xyz = torch.cat([convert_srgb_to_xyz(rgb), greys])
    expected = torch.from_numpy(compute_reference(model, xyz.numpy(), *conditions))
    assert_close(MODELS[model](*conditions)(xyz), expected, rtol=0, atol=1e-8)


@each_model
@each_condition
def test_model_inverts_out_of_gamut_colours(model, condition):
    layer = MODELS[model](*CONDITIONS[condition])
    xyz = convert_srgb_to_xyz(torch.cat([1.6 * torch.rand(5000, 3) - 0.3, list_cube_corners()]))
    error = (layer.inverse(layer(xyz)) - xyz).abs().amax(1)
    # LLAB's blue divides by luminance, so it is not injective for imaginary colours that have none.
    is_defined = xyz[:, 1].abs() > 0.03 * xyz[:, 2].abs() if model == "LLAB" else error >= 0
    assert error[is_defined].max() < 1e-7
    assert layer.in_range(layer(xyz)).all()
    assert_close(layer.log_det(xyz[:500]), autograd_log_det(layer, xyz[:500]))


@each_model
@each_condition
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_model_has_finite_gradients_at_black_and_grey(model, condition, dtype):
    levels = torch.tensor([0, 1e-20, 1e-6, 0.2, 1], dtype=dtype)[:, None]
    xyz = (levels * torch.tensor(CONDITIONS[condition][0], dtype=dtype)).requires_grad_()
    layer = MODELS[model](*CONDITIONS[condition])
    y, log_det = layer.forward_and_log_det(xyz)
    (y.sum() + log_det.sum()).backward()
    assert log_det.isfinite().all() and xyz.grad.isfinite().all()
    assert_close(layer.inverse(y), xyz, rtol=1e-4, atol=1e-4)


@each_model
@pytest.mark.parametrize("shape", [(70_000, 3), (2, 3, 200, 201)])
def test_chunked_forward_matches_differentiable_forward(model, shape):
    layer, xyz = MODELS[model](*CONDITIONS["tungsten"]), 100 * torch.rand(shape).double()
    assert_close(layer(xyz), layer(xyz.clone().requires_grad_()))


@each_model
def test_model_equals_its_two_stages(model):
    layer, xyz = MODELS[model](*CONDITIONS["tungsten"]), convert_srgb_to_xyz(torch.rand(10, 3))
    assert_close(layer.opponents(layer.cones(xyz)), layer(xyz))


@each_model
@pytest.mark.parametrize("white", [(95, 0, 108), (95, 100), (95, float("nan"), 108)])
def test_model_rejects_invalid_white(model, white):
    with pytest.raises(ValueError, match="white"):
        MODELS[model](white, 20, 20)


@pytest.mark.parametrize("luminance", [1e-12, 1e-8, 1e-3, 1e5])
def test_ciecam02_matches_colour_science_at_extreme_luminance(luminance):
    conditions = (95.047, 100, 108.883), luminance, 20
    xyz = torch.tensor([20.0, 21, 22]).double() * torch.logspace(0, -6, 7).double()[:, None]
    expected = torch.from_numpy(compute_reference("CIECAM02", xyz.numpy(), *conditions))
    layer = CIECAM02(*conditions)
    assert_close(layer(xyz), expected, rtol=1e-5, atol=1e-8)
    assert_close(layer(xyz.float()), expected.float(), rtol=1e-4, atol=1e-3)
    assert_close(layer.inverse(layer(xyz)), xyz)


def test_ciecam02_rejects_luminance_below_its_limit():
    with pytest.raises(ValueError, match="got luminance = 1e-13"):
        CIECAM02(luminance=1e-13)
