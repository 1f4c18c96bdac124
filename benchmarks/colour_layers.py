"""Times the colour layers, the calibrated readers and the experiments' own work.

    python benchmarks/colour_layers.py

The estimators, which take most of an experiment's time, have their own benchmark.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.io import savemat
from timing import HEADER, print_table, time_against_peer

from torchvis import layers
from torchvis.data import draw_patches, find_scenes
from torchvis.data.illuminants import recover_reflectances
from torchvis.experiments.patch_density import compute_patch_features

with warnings.catch_warnings(action="ignore"):
    import colour

WHITE = np.array([95.047, 100.0, 108.883])
PEERS = {
    "CIELAB": colour.XYZ_to_Lab,
    "LLAB": partial(colour.XYZ_to_LLAB, XYZ_0=WHITE, Y_b=20, L=100),
    "CIECAM02": partial(colour.XYZ_to_CIECAM02, XYZ_w=WHITE, L_A=20, Y_b=20, compute_H=False),
}


def draw_natural_colours(count):
    return draw_patches(find_scenes(), count, 1).cones.flatten(1)


def time_passes(name, layer, x):
    size, y = f"{len(x):,} colours", layer(x)
    yield time_against_peer(f"{name}, inverse", size, lambda: layer.inverse(y))
    yield time_against_peer(f"{name}, log-det", size, lambda: layer.log_det(x))
    yield time_against_peer(
        f"{name}, with backward", size, lambda: layer(x.detach().requires_grad_()).sum().backward()
    )


def time_appearance_models():
    xyz = 100 * layers.LMS("xyz").inverse(draw_natural_colours(10**6)).double()
    inputs = {
        "100 colours": xyz[:100],
        "100,000 colours": xyz[:100_000],
        "1,000,000 colours": xyz,
        "1000 x 1000 image": xyz.T.reshape(1, 3, 1000, 1000).contiguous(),
    }
    for name, peer in PEERS.items():
        layer = getattr(layers, name)()
        for size, x in inputs.items():
            array = x.movedim(1, -1).contiguous().numpy() / (100 if name == "CIELAB" else 1)
            yield time_against_peer(
                f"{name}, float64", size, partial(layer, x), "colour-science", partial(peer, array)
            )
        yield from time_passes(name, layer, xyz[:100_000].float())


def time_fitted_layers():
    colours = draw_natural_colours(2_000_000)
    for layer_class in (layers.WebsterClifford, layers.Pleistochrome, layers.SPCA):
        name, layer = layer_class.__name__, layer_class()
        for count in (1000, 200_000, 2_000_000):
            yield time_against_peer(
                f"{name}.fit", f"{count:,} colours", partial(layer.fit, colours[:count])
            )
        for count in (100, 40_000, 400_000):
            yield time_against_peer(name, f"{count:,} colours", partial(layer, colours[:count]))
        yield from time_passes(name, layer, colours[:40_000])


def time_data(directory):
    def read_scene(path):
        path.touch()  # Invalidates the cached scene.
        return find_scenes(path)[0]()

    for side in (32, 512, 1600):
        np.save(directory / "xyz.npy", np.random.default_rng(0).random((side, side, 3)))
        yield time_against_peer(
            "XYZ in .npy", f"{side} x {side}", partial(read_scene, directory / "xyz.npy")
        )
    savemat(directory / "scene.mat", {"reflectances": np.ones((512, 512, 31))})
    yield time_against_peer(
        "Reflectances in .mat", "512 x 512 x 31", partial(read_scene, directory / "scene.mat")
    )
    np.ones((1024, 1536), ">u2").tofile(directory / "imk00001.iml")
    yield time_against_peer(
        "van Hateren", "1024 x 1536", partial(read_scene, directory / "imk00001.iml")
    )
    scenes = find_scenes(illuminants=["D65", "A"])
    for count in (100, 50_000, 500_000):
        yield time_against_peer(
            "draw_patches", f"{count:,} patches", partial(draw_patches, scenes, count)
        )
    cones = draw_patches(scenes, 50_000).cones
    yield time_against_peer(
        "compute_patch_features", "50,000 patches", partial(compute_patch_features, cones)
    )
    yield time_against_peer(
        "recover_reflectances",
        "100,000 colours",
        partial(recover_reflectances, torch.rand(100_000, 3)),
    )


if __name__ == "__main__":
    np.seterr(invalid="ignore")  # colour-science takes roots of negative values.
    print_table(HEADER, time_appearance_models())
    print_table(HEADER, time_fitted_layers())
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_table(HEADER, time_data(Path(temporary_directory)))
