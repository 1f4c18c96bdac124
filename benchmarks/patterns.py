"""Times the pattern filter beside a plain ``unfold`` version: ``python benchmarks/patterns.py``."""

import tempfile
from functools import partial
from pathlib import Path

import pattern_reference as reference
import torch
from timing import HEADER, create_command_job, print_table, time_against_peer

import torchvis as tv
from torchvis import patterns

PHOTOGRAPH = tv.data.photographs()["astronaut"]
SHAPES = ((1, 64, 64), (1, 576, 768), (10, 576, 768))


def make_images(count, height, width):
    return PHOTOGRAPH.repeat(count, 1, 2, 2)[..., :height, :width].contiguous()


def generate_rows():
    for shape in SHAPES:
        x, name = make_images(*shape), " x ".join(map(str, shape))
        for size in (3, 5):
            module = tv.PatternFilter(size=size).fit(x)
            count = partial(reference.count_patterns, x, size)
            sketch = partial(reference.draw_sketch, x, module.codes[module.selected], size)
            counting = partial(patterns.count_patterns, x, size)
            yield time_against_peer(f"count_patterns, size {size}", name, counting, "unfold", count)
            yield time_against_peer(
                f"PatternFilter, size {size}", name, partial(module, x), "unfold", sketch
            )
        yield time_against_peer("PatternFilter.fit", name, partial(tv.PatternFilter().fit, x))
        yield time_against_peer("binarise", name, partial(patterns.binarise, x))
    for n in (512, 100_000, 1_000_000):
        counts = torch.randn(n).mul(3).exp()
        select = partial(patterns.select_patterns, counts, 50, 0.05)
        yield time_against_peer("select_patterns", f"{n:,}", select)
        yield time_against_peer(
            "select_rarest", f"{n:,}", partial(patterns.select_rarest, counts, 0.05)
        )
    for n in (50, 512, 5120):
        decoded = patterns.decode_patterns(torch.arange(n) % 512)
        yield time_against_peer(
            "classify_patterns", f"{n:,}", partial(patterns.classify_patterns, decoded)
        )
    for n in (1000, 100_000, 1_000_000):
        yield time_against_peer(
            "Tracker.count", f"{n:,} events", partial(patterns.Tracker().count, n)
        )
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "in.png"), Path(directory, "out.png")
        for tiles in (1, 3):
            tv.write_image(PHOTOGRAPH.repeat(1, tiles, tiles), input_path, overwrite=True)
            job = create_command_job("sketch", input_path, output_path, "--force")
            yield time_against_peer("torchvis sketch", f"{512 * tiles} x {512 * tiles}", job)


if __name__ == "__main__":
    print_table(HEADER, generate_rows())
