"""Times torchvis.natural, the pyramid beside plenoptic's: ``python benchmarks/natural.py``."""

import tempfile
from functools import partial
from pathlib import Path

import plenoptic
import torch
from scipy import signal
from scipy.io import wavfile
from timing import HEADER, print_table, time_against_peer

import torchvis as tv
from torchvis import natural
from torchvis.data.sounds import read_sound

PHOTOGRAPH = tv.data.photographs()["astronaut"][1]
SAMPLE_RATE = 22050


def run_forward_backward(module, x):
    """Runs a forward pass, and a backward pass through every output."""
    y = module(x.detach().requires_grad_())
    if isinstance(y, natural.Subbands):
        y = [y.highpass, *y.bands, y.lowpass]
    outputs = list(y.values()) if isinstance(y, dict) else y if isinstance(y, list) else [y]
    torch.autograd.backward(outputs, [output.detach() for output in outputs])


def time_images(count, side_length):
    x = PHOTOGRAPH[:side_length, :side_length].repeat(count, 1, 1, 1)
    name = f"{count} x {side_length} x {side_length}"
    pyramid = natural.SteerablePyramid(4, 4)
    peer_pyramid = plenoptic.process.SteerablePyramidFreq(
        (side_length, side_length), height=4, order=3
    )
    for feature, job, peer_job in (
        ("", partial(pyramid, x), partial(peer_pyramid, x)),
        (
            " and backward",
            partial(run_forward_backward, pyramid, x),
            partial(run_forward_backward, peer_pyramid, x),
        ),
        (
            ".inverse",
            partial(pyramid.inverse, pyramid(x)),
            partial(peer_pyramid.recon_pyr, peer_pyramid(x)),
        ),
    ):
        yield time_against_peer(f"SteerablePyramid{feature}", name, job, "plenoptic", peer_job)
    model = natural.CorticalModel.pretrained()
    for feature, job in {
        "CorticalModel": partial(model, x),
        "CorticalModel and backward": partial(run_forward_backward, model, x),
        "NeighbourNormalization": partial(model.normalization, model.linear(x)),
        "power_spectrum": partial(natural.power_spectrum, x),
        "kurtosis_by_bandwidth": partial(natural.kurtosis_by_bandwidth, x, [0.5, 1, 2]),
    }.items():
        yield time_against_peer(feature, name, job)


def time_sounds(seconds):
    x, name, bank = torch.randn(int(seconds * SAMPLE_RATE)), f"{seconds} s", natural.Gammatone()
    peer_job = partial(signal.oaconvolve, x[None].numpy(), bank.taps.float().numpy(), axes=1)
    yield time_against_peer("Gammatone", name, partial(bank, x), "SciPy", peer_job)
    yield time_against_peer("Gammatone and backward", name, partial(run_forward_backward, bank, x))
    yield time_against_peer("CochlearModel", name, partial(natural.CochlearModel(), x))
    with tempfile.TemporaryDirectory() as directory:
        wavfile.write(path := Path(directory, "a.wav"), 44100, x.repeat(2).numpy())
        yield time_against_peer("read_sound", name, partial(read_sound, path))


def time_statistics(n):
    x = torch.randn(n, 8, 3, 3) * torch.randn(n, 1, 1, 1).exp()
    centre, other = x[:, :2, 1, 1].T
    neighbour = torch.arange(72).reshape(8, 3, 3) == 0
    for feature, job in {
        "NeighbourNormalization.fit": partial(natural.NeighbourNormalization(8).fit, x),
        "principal_components": partial(natural.principal_components, x),
        "independent_components": partial(natural.independent_components, x, 36, 50),
        "fit_generalized_gaussian": partial(natural.fit_generalized_gaussian, centre),
        "entropy_shortfall": partial(natural.entropy_shortfall, centre, torch.abs),
        "conditional_histogram": partial(natural.conditional_histogram, centre, other),
        "neighbour_information, a pair": partial(natural.neighbour_information, x, neighbour),
    }.items():
        yield time_against_peer(feature, f"{n:,} samples", job)


def generate_rows():
    for count, side_length in ((1, 64), (1, 512), (10, 512)):
        yield from time_images(count, side_length)
    for seconds in (0.1, 3, 30):
        yield from time_sounds(seconds)
    for n in (500, 10_000, 100_000):
        yield from time_statistics(n)
    neuron = natural.VisualNeuron(natural.CorticalModel.pretrained(), frequency=7.5, orientation=0)
    yield time_against_peer(
        "VisualNeuron.contrast_response", "20 stimuli", neuron.contrast_response
    )
    fibre = natural.AuditoryFibre(natural.CochlearModel(), 10, 2000)
    yield time_against_peer(
        "AuditoryFibre.two_tone_suppression", "57 stimuli", fibre.two_tone_suppression
    )


if __name__ == "__main__":
    print_table(HEADER, generate_rows())
