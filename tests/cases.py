"""Every layer under the contract: a name, how to build it, and the shape of one input."""

import copy
import functools

import torch
from torch import nn

import torchvis as tv
from torchvis import layers

IMAGE = (3, 4, 4)
TUNGSTEN = (109.85, 100, 35.58)
CASES = {
    "LMS": (lambda: layers.LMS(learnable=True), IMAGE),
    "LMS from XYZ": (lambda: layers.LMS("xyz", learnable=True), (3,)),
    "VonKries": (lambda: layers.VonKries(learnable=True), IMAGE),
    "ATD": (lambda: layers.ATD(learnable=True), IMAGE),
    "Saturation": (lambda: layers.Saturation(knee=0.5, learnable=True), IMAGE),
    "DCTCSF": (lambda: layers.DCTCSF(2, learnable=True), IMAGE),
    "DCTCSF, separable": (lambda: layers.DCTCSF(9, 20), (3, 9, 9)),
    "DivisiveNormalization": (lambda: layers.DivisiveNormalization(5, learnable=True), (5, 2, 3)),
    "DivisiveNormalization, any width": (layers.DivisiveNormalization, (4,)),
    "Chain": (lambda: layers.Chain(layers.LMS(), layers.VonKries(), layers.ATD()), IMAGE),
    "Pathway": (lambda: tv.Pathway(2, learnable=True), IMAGE),
    "Pathway, flexible": (lambda: tv.Pathway(4, variant="flexible"), IMAGE),
    "Pathway, rigid, unadapted": (lambda: tv.Pathway(2, 30, "rigid", adaptation=False), IMAGE),
    "Pathway, linear": (lambda: tv.Pathway(2, variant="linear"), IMAGE),
    "WebsterClifford": (layers.WebsterClifford, IMAGE),
    "Pleistochrome": (layers.Pleistochrome, IMAGE),
    "Pleistochrome, least error": (lambda: layers.Pleistochrome("error"), (3,)),
    "CIELAB": (layers.CIELAB, IMAGE),
    "LLAB": (lambda: layers.LLAB(TUNGSTEN), IMAGE),
    "CIECAM02": (lambda: layers.CIECAM02(TUNGSTEN), IMAGE),
    "RBIG": (tv.RBIG, (4,)),
    "Gaussianizer": (tv.Gaussianizer, (3,)),
    "SPCA": (layers.SPCA, (3, 2, 2)),
    "SPCA, least error": (lambda: layers.SPCA("error"), (3,)),
}
LAYER_CASES = [name for name in CASES if name not in ("RBIG", "Gaussianizer")]


@functools.cache
def fit_case(name):
    """Returns a layer fitted to fixed samples. Fitting is slow, so each case is fitted once."""
    build, shape = CASES[name]
    layer, generator = build(), torch.Generator().manual_seed(0)
    if hasattr(layer, "fit"):
        scales = torch.rand(2000, *[1] * len(shape), generator=generator)
        layer.fit(scales * torch.rand(2000, *shape, generator=generator))
    return layer


def make_case(name, dtype=torch.float64):
    """Returns a fitted layer with perturbed parameters, and three inputs."""
    layer, shape = copy.deepcopy(fit_case(name)), CASES[name][1]
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.1)
    return layer.to(dtype), 0.1 + 0.5 * torch.rand(3, *shape, dtype=dtype)
