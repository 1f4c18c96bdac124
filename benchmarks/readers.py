"""Times the image and table readers against torchvision and pandas."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torchvision.io
from PIL import Image
from timing import HEADER, print_table, time_against_peer

from torchvis.data import find_images, read_dataframe, read_image, read_samples

IMAGE_SIDE_LENGTHS = (32, 256, 1024, 2048)
TABLE_SHAPES = ((100, 4), (2_000, 4), (20_000, 4), (200_000, 4), (1_000, 512))


def read_with_torchvision(path):
    return torchvision.io.decode_image(str(path)) / 255


def read_with_pandas(path):
    return pd.read_csv(path).to_numpy()


def time_images(directory):
    with Image.open(find_images()[0]) as photograph:
        pixels = np.tile(photograph, (4, 4, 1))
    for suffix in ("png", "jpg", "webp"):
        for side_length in IMAGE_SIDE_LENGTHS:
            path = directory / f"image.{suffix}"
            Image.fromarray(pixels[:side_length, :side_length]).save(path, method=0)
            size = f"{suffix}, {side_length} x {side_length}"
            jobs = partial(read_image, path), partial(read_with_torchvision, path)
            yield time_against_peer("read_image", size, jobs[0], "torchvision", jobs[1])


def time_tables(directory):
    path = directory / "samples.csv"
    for shape in TABLE_SHAPES:
        table = pd.DataFrame(np.random.default_rng(0).normal(size=shape)).add_prefix("x")
        table.to_csv(path, index=False)
        size = "{:,} x {}".format(*shape)
        jobs = partial(read_samples, path), partial(read_with_pandas, path)
        yield time_against_peer("read_samples", size, jobs[0], "pandas", jobs[1])
        table.assign(label=np.where(table["x0"] > 0, "cat", "dog")).to_csv(path, index=False)
        jobs = partial(read_dataframe, path), partial(pd.read_csv, path)
        yield time_against_peer("read_dataframe", f"{size} and labels", jobs[0], "pandas", jobs[1])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The image decoding", DeprecationWarning)
    with tempfile.TemporaryDirectory() as name:
        print_table(HEADER, time_images(Path(name)))
        print_table(HEADER, time_tables(Path(name)))
