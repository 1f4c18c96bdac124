"""The accuracy of pretrained classifiers behind each front end, and the front end's cost.

python benchmarks/front_end.py accuracy ../shared/data/classification/imagenet
python benchmarks/front_end.py speed
python benchmarks/front_end.py figure docs/figures/front-end.jpg
"""

import time
from pathlib import Path

import click
import matplotlib.pyplot as plt
import timm
import torch
from kornia.enhance import equalize_clahe
from timing import print_table
from torchvision.transforms.v2.functional import center_crop, normalize, resize
from viewing_conditions import CONDITIONS, FURTHER_CONDITIONS, GAMMA, apply_auto_levels

import torchvis as tv

ALL_CONDITIONS = CONDITIONS | FURTHER_CONDITIONS
BATCH_SIZE = 10
STANDARD_GREY = 0.18


def apply_grey_world(images):
    """Scales each channel's mean radiance to that of a standard grey."""
    radiance = images**GAMMA
    gains = STANDARD_GREY / radiance.mean((2, 3), keepdim=True).clamp(min=1e-6)
    return (radiance * gains).clamp(max=1) ** (1 / GAMMA)


FRONT_ENDS = {
    "None": lambda images: images,
    "Grey-world": apply_grey_world,
    "CLAHE": lambda images: equalize_clahe(images, clip_limit=4.0),
    "Auto levels": apply_auto_levels,
    "PerceptualFrontEnd": tv.PerceptualFrontEnd(),
}


def load_classifier(name, dtype):
    """Returns a function from sRGB images to class indices."""
    model = timm.create_model(name, pretrained=True).eval()
    mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    model.to(dtype, memory_format=torch.channels_last)
    return lambda images: model(
        normalize(images, mean, std).to(dtype, memory_format=torch.channels_last)
    ).argmax(1)


@click.group()
def main():
    torch.set_grad_enabled(False)


@main.command("accuracy")
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--backbone", default="resnet18.a1_in1k", help="A timm model.")
@click.option("--front-end", "names", type=click.Choice(list(FRONT_ENDS)), multiple=True)
@click.option("--dtype", type=click.Choice(["float32", "bfloat16"]), default="float32")
def measure_accuracy(directory, backbone, names, dtype):
    """Top-1 accuracy on every second image of DIRECTORY, whose files are named by class index."""
    paths = sorted(directory.glob("*.jpg"))[::2]
    images = torch.stack([tv.read_image(path) for path in paths])
    labels = torch.tensor([int(path.stem) for path in paths])
    classify = load_classifier(backbone, getattr(torch, dtype))

    def measure_row(name):
        accuracies = []
        for condition in ALL_CONDITIONS.values():
            batches = images.split(BATCH_SIZE)
            classes = torch.cat([classify(FRONT_ENDS[name](condition(x))) for x in batches])
            accuracies.append((classes == labels).float().mean())
        groups = torch.stack(accuracies).split([1, len(CONDITIONS) - 1, len(FURTHER_CONDITIONS)])
        values = [*accuracies, groups[1].mean(), groups[2].mean()]
        return [name, *(f"{value:.3f}" for value in values)]

    header = ["Front end", *ALL_CONDITIONS, "Mean of seven", "Mean of six"]
    print_table(header, map(measure_row, names or FRONT_ENDS))


@main.command("speed")
def measure_speed():
    """The least CPU time on one thread, in float32, with the jobs interleaved."""
    torch.set_num_threads(1)
    backbone = timm.create_model("resnet18").eval()
    jobs = {"ResNet-18": backbone} | {
        name: FRONT_ENDS[name] for name in ("PerceptualFrontEnd", "CLAHE", "Auto levels")
    }

    def measure_row(shape):
        images, best = torch.rand(shape), dict.fromkeys(jobs, float("inf"))
        for _ in range(3 if images.numel() > 1e6 else 12):
            for name, job in jobs.items():
                start = time.process_time()
                job(images)
                best[name] = min(best[name], 1e3 * (time.process_time() - start))
        fraction = best["PerceptualFrontEnd"] / best["ResNet-18"]
        return [" x ".join(map(str, shape)), *best.values(), f"{fraction:.1%}"]

    shapes = [(1, 3, 224, 224), (16, 3, 224, 224), (1, 3, 1024, 1024), (64, 3, 32, 32)]
    header = ["Input", *(f"{name}, ms" for name in jobs), "Fraction of ResNet-18"]
    print_table(header, map(measure_row, shapes))


@main.command("figure")
@click.argument("path", type=click.Path(path_type=Path))
def draw_figure(path):
    """Draws an embedded photograph under each condition, before and after."""
    photo = center_crop(resize(tv.read_image(tv.data.find_images()[1]), [224]), [224, 224])[None]
    names = ("None", "Auto levels", "PerceptualFrontEnd")
    figure, axes = plt.subplots(
        2 * len(names), len(ALL_CONDITIONS) // 2, figsize=(10, 9.4), layout="constrained"
    )
    columns = [*axes[: len(names)].T, *axes[len(names) :].T]
    for column, (title, condition) in zip(columns, ALL_CONDITIONS.items(), strict=True):
        column[0].set_title(title, fontsize=10)
        for axis, name in zip(column, names):
            axis.imshow(FRONT_ENDS[name](condition(photo))[0].permute(1, 2, 0).clamp(0, 1))
            axis.set(xticks=[], yticks=[])
    for axis, name in zip(axes[:, 0], 2 * ("Input", *names[1:])):
        axis.set_ylabel(name, fontsize=9)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main()
