"""A corrupted file gives a result or a ValueError: never a crash, a hang or a huge allocation."""

import importlib.util
import random
import struct
import subprocess
import sys
import tempfile
import warnings
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import wavfile

import torchvis as tv

resource = pytest.importorskip("resource")
MAX_BYTES, MAX_CPU_SECONDS, MUTATION_COUNT = 4 * 2**30, 120, 200
TOKENS = [
    b'"',
    b";",
    b",",
    b"\t",
    b"\n",
    b"\r",
    b"\0",
    b"\xff\xfe",
    b"1e999",
    b"nan",
    b"-",
    b"9" * 40,
]
HEADER_SIZE = 24


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        start = rng.randrange(min(len(data), rng.choice([HEADER_SIZE, len(data)])) + 1)
        replacement = rng.choice([b"", rng.randbytes(1), rng.choice(TOKENS), data[:start]])
        data[start : start + rng.choice([len(replacement), len(replacement), 0, 5])] = replacement
    return bytes(data)


def create_coded_file(directory):
    codec = tv.Codec.pretrained()

    def decompress_file(path):
        # With a valid length and checksum, the corruption reaches the decoder itself.
        data = path.read_bytes()
        body = data[12:]
        codec.decompress(data[:4] + struct.pack("<II", len(data), zlib.crc32(body)) + body)

    path = directory / "a.tvc"
    path.write_bytes(codec.compress(tv.data.photographs()["chelsea"][:, :24, :24]))
    return path, decompress_file


def create_table(text, reader, directory):
    for name in "abc":
        (directory / f"{name}.png").touch()
    (directory / "table.csv").write_text(text)
    return directory / "table.csv", getattr(tv.data, reader)


def create_image(suffix, directory):
    pixels = np.random.default_rng(0).integers(256, size=(4, 5, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(directory / f"a.{suffix}")
    return directory / f"a.{suffix}", tv.read_image


def create_sound(directory):
    wavfile.write(directory / "a.wav", 22050, np.arange(8, dtype=np.int16))
    return directory / "a.wav", tv.data.read_sound


SCORES = "reference,distorted,score,kind\na.png,b.png,3.5,blur\na.png,c.png,1.25,noise\n"
CHOICES = "reference,distorted_a,distorted_b,preferred\na.png,b.png,c.png,a\n"
FORMATS = {
    "tvc": create_coded_file,
    "scores": partial(create_table, SCORES, "read_database"),
    "choices": partial(create_table, CHOICES, "read_choices"),
    "samples": partial(create_table, "x,y\n1.5,2\n-3,4e-2\n5,6.25\n", "read_samples"),
    "labels": partial(create_table, "id,x,y\n1,1.5,a\n2,NA,b\n3,6.25,a\n", "read_dataframe"),
    "wav": create_sound,
    **{name: partial(create_image, name) for name in ("png", "jpg", "tif", "bmp", "gif", "ppm")},
}
OPTIONAL_LIBRARIES = {"tvc": "constriction", "ppm": "netpbmfile"}


def count_rejections(name):
    rng, rejection_count = random.Random(0), 0
    with tempfile.TemporaryDirectory() as directory:
        path, read_file = FORMATS[name](Path(directory))
        read_file(path)
        data = path.read_bytes()
        for _ in range(MUTATION_COUNT):
            path.write_bytes(mutate_bytes(data, rng))
            try:
                read_file(path)
            except ValueError:
                rejection_count += 1
    return rejection_count


def test_readers_parse_or_reject_corrupted_files():
    names = [n for n in FORMATS if importlib.util.find_spec(OPTIONAL_LIBRARIES.get(n, "torch"))]
    # A separate process, since resource limits cannot be lifted again.
    result = subprocess.run([sys.executable, __file__, *names], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = dict(line.split() for line in result.stdout.splitlines())
    assert [name for name in names if int(counts[name]) < MUTATION_COUNT / 10] == []


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        print(name, count_rejections(name), flush=True)
