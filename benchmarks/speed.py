"""Times every public module, function and command, each part in a process of its own."""

import subprocess
import sys
from pathlib import Path

from timing import measure_seconds, print_table

PARTS = (
    "layers",
    "readers",
    "information",
    "features",
    "quality",
    "codec",
    "colour_layers",
    "natural",
    "patterns",
)
IMPORTS = (
    "import torchvis",
    "import torch",
    "import torch; from torchvis import Pathway, RBIG, info, losses",
    "import torch; from torchvis import PerceptualDistance, Codec, read_image",
)


def create_python_job(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        print_table(
            ["Python runs", "Seconds"],
            zip(IMPORTS, measure_seconds(*map(create_python_job, IMPORTS), budget=8)),
        )
    for part in sys.argv[1:] or PARTS:
        print(f"\n### {part}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{part}.py")], check=False)
