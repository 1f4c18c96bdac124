import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

import torchvis as tv
from torchvis.data.distortions import DISTORTIONS, apply_distortion
from torchvis.quality import estimate_warp, undo_warp

CROP = np.s_[..., 60:188, 140:300]


@pytest.fixture(scope="module")
def scene():
    return tv.data.photographs()["astronaut"][:, :248, :440]


def apply_warp(scene, shift_x, shift_y, rotation, scale):
    """Warps with SciPy about the centre of the scene, which is that of the crop."""
    centre = (np.array(scene.shape[1:]) - 1) / 2
    cosine, sine = np.cos(np.radians(rotation)), np.sin(np.radians(rotation))
    matrix = np.array([[cosine, sine], [-sine, cosine]]) / scale
    offset = centre - matrix @ (centre + np.array([shift_y, shift_x]))
    planes = [ndimage.affine_transform(plane, matrix, offset) for plane in scene.numpy()]
    return torch.from_numpy(np.stack(planes))[CROP]


@pytest.mark.parametrize(
    "expected",
    [(0.5, 0, 0, 1), (-25, 14, 0, 1), (0, 0, 18, 1), (0, 0, 0, 1.18), (6.3, -4, -7, 0.9)],
)
def test_estimate_warp_recovers_parameters(scene, expected):
    image, reference = apply_warp(scene, *expected), scene[CROP]
    warp = estimate_warp(0.8 * image + 0.02 * torch.randn_like(image), reference)
    error = (torch.cat(warp) - torch.tensor(expected)).abs()
    assert (error < torch.tensor([0.1, 0.1, 0.1, 0.002])).all()
    assert (undo_warp(image, reference, warp) - reference).square().mean() < 1e-3


@pytest.mark.parametrize("kind", DISTORTIONS)
def test_aligned_pair_keeps_its_distance(photograph, kind):
    pixels = (255 * photograph).round().byte().numpy()
    images = torch.from_numpy(
        np.stack([apply_distortion(pixels, kind, level) for level in (0.3, 1)])
    )
    expected = tv.PerceptualDistance("none")(images, photograph)
    assert_close(tv.PerceptualDistance("none", align=True)(images, photograph), expected)


@pytest.mark.parametrize("size", [(1, 1), (15, 40), (16, 16), (20, 300)])
@pytest.mark.parametrize("fill", [0.5, torch.nan])
def test_degenerate_images_count_as_aligned(size, fill):
    assert estimate_warp(torch.full((3, *size), fill), torch.zeros(3, *size)).is_identity()


@pytest.mark.parametrize("side_length", [20, 32, 64])
def test_unrelated_images_count_as_aligned(side_length):
    assert estimate_warp(*torch.rand(2, 8, 3, side_length, side_length)).is_identity().all()


def test_small_shift_scores_better_than_jpeg(scene):
    distance, reference = tv.PerceptualDistance("none", align=True), scene[CROP]
    pixels = (255 * reference).round().byte().numpy()
    coded = torch.from_numpy(apply_distortion(pixels, "jpeg", 0.29)) / 255  # Quality 30.
    images = torch.stack([apply_warp(scene, 2, 0, 0, 1), coded, apply_warp(scene, 20, 0, 0, 1)])
    values = distance(images.requires_grad_(), reference)
    assert 0 < values[0] < min(values[1], values[2] / 3)
    assert_close(values[1], tv.PerceptualDistance()(coded, reference))
    assert torch.autograd.grad(values.sum(), images)[0].isfinite().all()


def test_warp_is_a_term_of_distance_and_map(scene):
    pair, distance = (apply_warp(scene, 3, 0, 2, 1), scene[CROP]), tv.PerceptualDistance()
    warp = estimate_warp(*pair)
    expected, terms = tv.PerceptualDistance(align=True)(*pair), distance.terms(*pair, warp)
    assert_close(distance(*pair, warp), expected)
    assert_close(sum(terms.values())[0], expected)
    assert_close(distance.map(*pair, warp).mean(), expected)
    assert 0 < terms["warp"] < expected < distance(*pair)
