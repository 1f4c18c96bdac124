"""Times layers, losses, the distance and the estimator on a CUDA device, each beside its peer.

python benchmarks/gpu.py [distance pathway normalization loss front_end estimator tf32] [--eager]
"""

import argparse

import pytorch_msssim
import torch
import torch.nn.functional as F
import torchvision
from timing import measure_seconds, print_table
from torch import nn

import torchvis as tv

CALLS_PER_SYNCHRONIZATION = 10


def create_step(function, *inputs, backward=True):
    """Returns a job of several calls, so that the queue of kernels fills as it does in training."""

    def run_steps():
        for _ in range(CALLS_PER_SYNCHRONIZATION):
            with torch.set_grad_enabled(backward):
                output = function(*inputs)
            if backward:
                output.backward(torch.ones_like(output))
        torch.cuda.synchronize()

    return run_steps


def create_resnet():
    model = torchvision.models.resnet18().cuda().to(memory_format=torch.channels_last)
    return torch.autocast("cuda", torch.bfloat16)(model.forward)


def draw_images(count, size):
    photographs = torch.stack([x[:, :size, :size] for x in tv.data.photographs().values()])
    return photographs[torch.arange(count) % len(photographs)].cuda()


def create_distance_case():
    reference = draw_images(16, 256)
    image = (reference + 0.05 * torch.randn_like(reference)).requires_grad_()
    peer = pytorch_msssim.MS_SSIM(data_range=1).cuda()
    return "pytorch-msssim", tv.PerceptualDistance().cuda(), peer, (image, reference), (True, True)


def create_pathway_case():
    images = draw_images(128, 224)
    return "ResNet-18, bf16 step", tv.Pathway().cuda(), create_resnet(), (images,), (False, True)


def create_normalization_case():
    x = torch.randn(32, 64, 56, 56, device="cuda", requires_grad=True)
    layer = tv.layers.DivisiveNormalization(64, learnable=True).cuda()
    peer = nn.Sequential(nn.BatchNorm2d(64), nn.ReLU()).cuda()
    return "BatchNorm and ReLU", layer, peer, (x,), (True, True)


def create_loss_case():
    x, y = (torch.randn(256, 16, device="cuda", requires_grad=True) for _ in range(2))
    critics = [
        nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 32)).cuda() for _ in "xy"
    ]

    def compute_info_nce(x, y):
        return F.cross_entropy(critics[0](x) @ critics[1](y).T, torch.arange(256, device="cuda"))

    return "InfoNCE", tv.losses.MutualInformation(), compute_info_nce, (x, y), (True, True)


def create_front_end_case():
    front_end, images = tv.PerceptualFrontEnd().cuda(), draw_images(128, 224)
    return "ResNet-18, bf16 forward", front_end, create_resnet(), (images,), (False, False)


CASES = {
    "distance": create_distance_case,
    "pathway": create_pathway_case,
    "normalization": create_normalization_case,
    "loss": create_loss_case,
    "front_end": create_front_end_case,
}


def time_case(name, compiled):
    peer_name, ours, peer, inputs, backward = CASES[name]()
    functions = [torch.compile(f, fullgraph=True) if compiled else f for f in (ours, peer)]
    jobs = [create_step(f, *inputs, backward=b) for f, b in zip(functions, backward)]
    for job in jobs:
        job()
    ours, peer = (1e3 * time / CALLS_PER_SYNCHRONIZATION for time in measure_seconds(*jobs))
    shape, mode = " x ".join(map(str, inputs[0].shape)), "compiled" if compiled else "eager"
    return name, shape, mode, ours, peer_name, peer, peer / ours


def time_estimator():
    images = [x.double() ** 2.2 for x in tv.data.photographs().values()]
    patches = torch.cat([F.unfold(x[None], 3)[0].T for x in images])
    patches = patches[torch.randperm(len(patches))[:500_000]].float()
    tv.info.total_correlation(patches[:5000].cuda())
    for samples in (patches.cuda(), patches):
        estimates = []
        (time,) = measure_seconds(
            lambda x=samples, out=estimates: out.append(tv.info.total_correlation(x)), budget=0.1
        )
        yield samples.device.type, len(samples), time, float(estimates[0])


def measure_tf32_errors():
    """Yields the largest change under TensorFloat-32, relative to the largest output."""
    for name, create_case in CASES.items():
        _, module, _, inputs, _ = create_case()
        outputs = []
        for allowed in (False, True):
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
            outputs.append(module(*inputs).detach())
        yield name, float((outputs[1] - outputs[0]).abs().max() / outputs[0].abs().max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*CASES, "estimator", "tf32"])
    parser.add_argument("--eager", action="store_true", help="Skip torch.compile.")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    modes = (False,) if arguments.eager else (False, True)
    print_table(
        ["What", "Input", "Mode", "ms", "Peer", "Peer's ms", "Times faster"],
        (time_case(name, mode) for mode in modes for name in arguments.parts if name in CASES),
    )
    if "estimator" in arguments.parts:
        print(f"\n{torch.get_num_threads()} CPU threads")
        print_table(["Total correlation on", "Rows of 27", "Seconds", "Bits"], time_estimator())
    if "tf32" in arguments.parts:
        print_table(["What", "Relative change under TF32"], measure_tf32_errors())
