"""Times the pathway and its layers against ResNet-18, BatchNorm and CompressAI's GDN.

python benchmarks/layers.py [normalization pathway stages large]
"""

import sys
from functools import partial

import torch
import torchvision
from compressai_peers import GDN
from timing import HEADER, print_table, time_against_peer
from torch import nn

import torchvis as tv


def create_training_step(module, x):
    x = x.clone().requires_grad_()
    output_gradient = torch.randn_like(module(x))
    return lambda: torch.autograd.grad(module(x), [x, *module.parameters()], output_gradient)


def format_shape(x):
    suffix = "" if x.is_contiguous() else ", channels_last"
    return " x ".join(map(str, x.shape)) + suffix


def time_normalization():
    peers = {"BatchNorm and ReLU": nn.Sequential(nn.BatchNorm2d(64), nn.ReLU()), "GDN": GDN(64)}
    large = torch.randn(32, 64, 56, 56)
    for x in (torch.randn(1, 64, 4, 4), large, large.contiguous(memory_format=torch.channels_last)):
        for learn_exponent in (True, False):
            layer = tv.layers.DivisiveNormalization(
                64, learnable=True, learn_exponent=learn_exponent
            )
            name = f"DivisiveNormalization({learn_exponent=}), with backward"
            for peer_name, peer in peers.items():
                step, peer_step = (create_training_step(module, x) for module in (layer, peer))
                yield time_against_peer(name, format_shape(x), step, peer_name, peer_step)


def time_pathway():
    resnet = torchvision.models.resnet18()
    for batch_size in (1, 8, 32):
        x = torch.rand(batch_size, 3, 224, 224)
        for learnable in (False, True):
            step = create_training_step(tv.Pathway(learnable=learnable), x)
            name = f"Pathway({learnable=}), with backward"
            yield time_against_peer(
                name, format_shape(x), step, "ResNet-18", create_training_step(resnet, x)
            )


def time_methods(layer, x):
    name, size = type(layer).__name__, format_shape(x)
    yield time_against_peer(name, size, partial(layer, x))
    yield time_against_peer(f"{name}.inverse", size, partial(layer.inverse, layer(x)))
    yield time_against_peer(f"{name}.log_det", size, partial(layer.log_det, x))


def time_stages():
    pathway = tv.Pathway()
    for shape in ((1, 3, 16, 16), (8, 3, 224, 224), (80, 3, 224, 224)):
        x = torch.rand(shape)
        yield from time_methods(pathway, x)
        for layer in pathway:
            yield from time_methods(layer, x)
            x = layer(x)


def time_large_images():
    for side_length in (1000, 2000, 4900):
        x = torch.rand(1, 3, side_length, side_length)
        yield time_against_peer(
            "Pathway", f"{side_length**2 / 1e6:.0f} megapixels", partial(tv.Pathway(), x)
        )


SECTIONS = {
    "normalization": time_normalization,
    "pathway": time_pathway,
    "stages": time_stages,
    "large": time_large_images,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        print_table(HEADER, SECTIONS[section]())
