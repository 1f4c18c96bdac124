"""The readers, on small files written in the layouts of the databases."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torch.testing import assert_close

from torchvis.data import draw_patches, find_scenes, write_image
from torchvis.data.illuminants import (
    VISIBLE,
    compute_reflectance_matrix,
    compute_relighting_matrix,
    recover_reflectances,
    spectral_power,
)
from torchvis.data.scenes import Calibration
from torchvis.layers import CIELAB, LMS
from torchvis.layers.colour.spaces import D65, XYZ_TO_LMS

XYZ = np.random.default_rng(0).uniform(5, 90, (6, 8, 3))
CONES = torch.from_numpy(XYZ @ XYZ_TO_LMS.numpy().T / 100).permute(2, 0, 1).float()
VERSION_73_HEADER = b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM"
WHITE_AT_100 = Calibration(white_luminance=100)


def read_scenes(path, illuminants=("D65",), **calibration):
    return [source() for source in find_scenes(path, illuminants, Calibration(**calibration))]


def save_version_73(path, **arrays):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[f"images/{name}"] = array.T
    with path.open("r+b") as file:
        file.write(VERSION_73_HEADER)


def create_cell_array(*items, shape=-1):
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


LAYOUTS = {
    "fields": lambda path: savemat(path, {"s": {"a": XYZ, "b": XYZ, "note": "text"}}),
    "cells": lambda path: savemat(path, {"c": create_cell_array(XYZ, XYZ)}, do_compression=True),
    "a grid of structures": lambda path: savemat(
        path, {"c": create_cell_array({"a": XYZ}, {"a": XYZ}, {"a": 1}, {"a": 2}, shape=(2, 2))}
    ),
    "a stack": lambda path: savemat(path, {"all": np.stack([XYZ, XYZ], -1)}),
    "with a preview": lambda path: savemat(path, {"a": XYZ, "b": XYZ, "c": XYZ.astype("uint8")}),
    "version 7.3": lambda path: save_version_73(path, a=XYZ, b=XYZ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_find_scenes_reads_ipl(tmp_path, layout):
    for name in ("images_natural_I_A.mat", "images_natural_I_D.mat"):
        LAYOUTS[layout](tmp_path / name)
    sources = find_scenes(tmp_path, calibration=WHITE_AT_100)
    assert [source.illuminant for source in sources] == ["A", "A", "D65", "D65"]
    for source in sources:
        assert_close(source().pixels, CONES)
    assert_close(sources[0]().white, XYZ_TO_LMS @ torch.tensor([1.0985, 1, 0.3558]).double())
    assert_close(sources[3]().white, D65)


def test_find_scenes_needs_h5py_only_for_version_73(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    savemat(tmp_path / "xyz.mat", {"a": XYZ})
    assert_close(read_scenes(tmp_path, white_luminance=100)[0].pixels, CONES)
    (tmp_path / "xyz.mat").write_bytes(VERSION_73_HEADER)
    with pytest.raises(ImportError, match=r"xyz\.mat requires h5py.*Python 3\.14"):
        read_scenes(tmp_path)


def test_find_scenes_reports_a_skipped_array(tmp_path):
    np.save(tmp_path / "a_xyz.npy", XYZ)
    np.save(tmp_path / "b_xyz.npy", XYZ.astype("uint8"))
    with pytest.warns(UserWarning, match=r"skipped .*b_xyz\.npy: got uint8"):
        assert len(find_scenes(tmp_path)) == 1


@pytest.mark.parametrize("array", [XYZ, XYZ.transpose(2, 0, 1), XYZ[None], XYZ.astype(">f4")])
def test_find_scenes_reads_numpy_layouts(tmp_path, array):
    np.save(tmp_path / "Garden_XYZ.npy", array)
    assert_close(read_scenes(tmp_path, white_luminance=100)[0].pixels, CONES)


def test_scenes_are_invariant_to_units_and_space(tmp_path):
    np.save(tmp_path / "a_xyz.npy", XYZ)
    np.save(tmp_path / "b_lms.npy", 1e-4 * XYZ @ XYZ_TO_LMS.numpy().T)
    a, b = read_scenes(tmp_path)
    assert_close((a.pixels, a.white), (b.pixels, b.white))
    assert read_scenes(tmp_path, taken_under={"b_*": "d65"})[1].white.allclose(D65)


@pytest.mark.parametrize(("bands", "first"), [(31, 410), (32, 400), (33, 400)])
def test_find_scenes_reads_foster(tmp_path, bands, first):
    wavelengths = first + 10 * np.arange(bands)
    spectra = np.broadcast_to((wavelengths > 555) * 0.5, (4, 5, bands))
    savemat(tmp_path / "ref_cyflower1bb_reg1.mat", {"reflectances": spectra})
    savemat(tmp_path / "ref_n7.mat", {"reflectances": spectra})
    savemat(tmp_path / "radiance_by_reflectance_cyflower1.mat", {"radiance": np.ones((33, 2))})
    write_image(torch.rand(3, 4, 5), tmp_path / "preview.bmp")
    daylight, lamplight = read_scenes(tmp_path, ["D65", "A"])
    expected = compute_reflectance_matrix("D65") @ torch.from_numpy((VISIBLE > 555) * 0.5)
    assert_close(daylight.pixels[:, 0, 0], expected.float(), rtol=0, atol=2e-3)
    assert lamplight.pixels[0, 0, 0] > daylight.pixels[0, 0, 0]


def test_radiance_converts_to_candelas(tmp_path):
    # The luminous efficiency function integrates to 106.9 nm (CIE 1924) or 113.0 nm (CIE 2015).
    np.save(tmp_path / "radiance.npy", np.ones((2, 2, 81)))
    (scene,) = read_scenes(tmp_path, wavelengths=(380, 780, 5), white_luminance=683 * 113.0)
    xyz = XYZ_TO_LMS.inverse().float() @ scene.pixels[:, 0, 0]
    assert_close(xyz, torch.ones(3), rtol=0.03, atol=0)


@pytest.mark.parametrize("is_16_bit", [True, False])
def test_find_scenes_reads_cave(tmp_path, is_16_bit):
    (directory := tmp_path / "beads_ms" / "beads_ms").mkdir(parents=True)
    band = np.full((4, 5), 13107, "uint16") if is_16_bit else np.full((4, 5, 3), 51, "uint8")
    for index in range(1, 32):
        Image.fromarray(band).save(directory / f"beads_ms_{index:02}.png")
    write_image(torch.rand(3, 4, 5), directory / "beads_RGB.bmp")
    for scene in read_scenes(tmp_path, ["D65", "A"]):
        assert_close(scene.pixels[:, 2, 3], 0.2 * scene.white.float(), rtol=0.01, atol=0)
    assert len(find_scenes(tmp_path)) == 1
    (directory / "beads_ms_07.png").unlink()
    with pytest.raises(ValueError, match=r"lacks 1 of 31 bands, first beads_ms_07\.png"):
        read_scenes(tmp_path)


def test_find_scenes_reads_van_hateren(tmp_path):
    np.full((1024, 1536), 300, ">u2").tofile(tmp_path / "imk00001.iml")
    patches = draw_patches(find_scenes(tmp_path, calibration=Calibration(white_luminance=600)), 50)
    assert patches.grey
    assert_close(patches.cones.mean((0, 2, 3)), 0.5 * D65.float(), rtol=1e-3, atol=0)
    (tmp_path / "imk00001.iml").write_bytes(b"short")
    with pytest.raises(ValueError, match="3,145,728"):
        read_scenes(tmp_path)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("films.npy", XYZ, "unknown colour space"),
        ("reflectance.npy", np.ones((4, 4, 31)), "requires wavelengths"),
        ("xyz.npy", np.ones((4, 4, 31)), r"expected \(H, W, 3\)"),
        ("xyz.npy", np.ones((4, 4)), "holds no scene"),
        ("xyz.npy", XYZ * np.nan, "NaN or inf in 48 pixels"),
        ("xyz.npy", XYZ * 0, "is black"),
        ("xyz.npy", create_cell_array({}, {}), "not a complete file"),
    ],
)
def test_find_scenes_rejects_invalid_arrays(tmp_path, name, array, cause):
    np.save(tmp_path / name, array)
    with pytest.raises(ValueError, match=cause):
        read_scenes(tmp_path)


@pytest.mark.parametrize("layout", ["fields", "cells", "version 7.3"])
@pytest.mark.parametrize("size", [0, 100, 700])
def test_find_scenes_names_a_truncated_file(tmp_path, layout, size):
    LAYOUTS[layout](path := tmp_path / "xyz.mat")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match=r"xyz\.mat"):
        read_scenes(path)


def test_draw_patches_samples_scenes_evenly_with_their_white_points(tmp_path):
    write_image(torch.full((3, 8, 8), 0.6), tmp_path / "grey.png")
    savemat(tmp_path / "scores.mat", {"dmos": np.ones(5)})
    cones, whites, _ = draw_patches(find_scenes(tmp_path, ["D65", "A"]), 1000)
    assert whites.unique(dim=0, return_counts=True)[1].tolist() == [500, 500]
    assert_close(cones.mean((2, 3)) / whites, torch.full((1000, 3), 0.3185), rtol=0.01, atol=0)


def test_recover_reflectances_is_bounded_and_reproduces_the_colours():
    colours = torch.cat([torch.rand(200, 3), torch.eye(3)]).double()
    spectra = recover_reflectances(colours)
    assert spectra.min() > -1e-6 and spectra.max() < 1 + 1e-6
    assert_close(spectra @ compute_reflectance_matrix("D65").T, LMS()(colours), rtol=0, atol=1e-4)
    assert_close(
        spectra @ compute_reflectance_matrix("A").T,
        LMS()(colours) @ compute_relighting_matrix("A").T,
        rtol=0,
        atol=1e-4,
    )


def test_relighting_predicts_real_surfaces_better_than_von_kries(shared):
    table = pd.read_csv(shared / "spectra" / "vrhel.csv")
    spectra = torch.tensor(table[[f"{nm:g}" for nm in VISIBLE]].to_numpy())
    daylight, truth = (spectra @ compute_reflectance_matrix(light).T for light in ("D65", "A"))
    white, to_xyz = compute_reflectance_matrix("A").sum(1), 100 * XYZ_TO_LMS.inverse().T
    lab = CIELAB(white @ to_xyz)
    relit_error, von_kries = (
        (lab(prediction @ to_xyz) - lab(truth @ to_xyz)).norm(dim=1).mean()
        for prediction in (daylight @ compute_relighting_matrix("A").T, daylight * white / D65)
    )
    print(f"mean CIELAB error: {relit_error:.2f} relit, {von_kries:.2f} by von Kries")
    assert relit_error < 0.6 * von_kries


def test_illuminants_match_colour_science(tmp_path):
    # Importing colour changes NumPy's print options.
    with warnings.catch_warnings(action="ignore"), np.printoptions():
        known = pytest.importorskip("colour").SDS_ILLUMINANTS
    for name in ("A", "D65"):
        np.testing.assert_allclose(spectral_power(name), known[name][VISIBLE], rtol=1e-4)
    table = pd.DataFrame({"nm": known["A"].wavelengths, "power": known["A"].values})
    table[::-1].to_csv(tmp_path / "lamp.csv", sep=";", decimal=",", index=False)
    assert_close(
        compute_reflectance_matrix(tmp_path / "lamp.csv"),
        compute_reflectance_matrix("A"),
        rtol=2e-3,
        atol=0,
    )


def test_spectral_power_integrates_a_narrow_emission_line():
    nanometres = np.arange(380, 781)
    assert spectral_power(np.c_[nanometres, nanometres == 546]).sum() == pytest.approx(0.1, 0.02)
    with pytest.raises(ValueError, match="expected D65, A, E"):
        spectral_power("D50")
    with pytest.raises(ValueError, match="420 to 680"):
        spectral_power(np.c_[nanometres / 1000, nanometres])
