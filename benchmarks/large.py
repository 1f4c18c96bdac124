"""Total correlation of many 3 x 3 patches in linear light, beside the baseline RBIG."""

import argparse
import time
from functools import partial

from baselines import Rbig
from timing import measure_peak_megabytes, print_table

import torchvis as tv


def measure_row(name, x, function):
    values, start = [], time.process_time()
    memory = measure_peak_megabytes(lambda: values.append(float(function(x))))
    size = f"{len(x):,} x {x.shape[1]}"
    return name, size, time.process_time() - start, memory / (x.nbytes / 2**20), f"{values[0]:.1f}"


def generate_rows(args):
    scenes = tv.data.find_scenes(args.images)
    for count in args.counts:
        x = tv.data.draw_patches(scenes, count, args.patch_size).cones.flatten(1)
        for method in ("rbig", "flow"):
            yield measure_row(method, x, partial(tv.info.total_correlation, method=method))
        if not args.no_baseline:
            yield measure_row("baseline RBIG", x.double().numpy(), Rbig.total_correlation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="?", help="a directory; by default the embedded images")
    parser.add_argument("--counts", type=int, nargs="+", default=[500_000])
    parser.add_argument("--patch-size", type=int, default=3)
    parser.add_argument("--no-baseline", action="store_true", help="it takes a quarter of an hour")
    header = ["Method", "Samples", "CPU seconds", "Peak memory / data", "Bits"]
    print_table(header, generate_rows(parser.parse_args()))
