"""Times the codec, beside CompressAI's bmshj2018-factorized. Run: python benchmarks/codec.py"""

import tempfile
from pathlib import Path

import torch
from compressai_peers import bmshj2018_factorized
from timing import (
    HEADER,
    create_command_job,
    measure_peak_megabytes,
    measure_seconds,
    print_table,
    time_against_peer,
)

import torchvis as tv


def create_image(height, width):
    coffee = tv.data.photographs()["coffee"]
    return coffee.repeat(1, -(-height // 400), -(-width // 600))[:, :height, :width].contiguous()


def generate_rows(codec, directory):
    # The smaller of the peer's two sizes. Untrained weights take the same time.
    peer = bmshj2018_factorized(quality=3).eval().requires_grad_(False)
    peer.update()

    yield time_against_peer("Codec.pretrained", "", tv.Codec.pretrained)
    for height, width in (64, 64), (512, 768), (1600, 2464):
        image, size = create_image(height, width), f"{width} x {height}"
        data = codec.compress(image)
        yield time_against_peer("Codec.compress", size, lambda x=image: codec.compress(x))
        yield time_against_peer("Codec.decompress", size, lambda data=data: codec.decompress(data))
        if height <= 512:
            yield time_against_peer(
                "compress and decompress",
                size,
                lambda x=image: codec.decompress(codec.compress(x)),
                "bmshj2018-factorized",
                lambda x=image: peer.decompress(**peer.compress(x[None])),
            )

    image = create_image(512, 768)
    yield time_against_peer(
        "Codec.compress(bpp=0.5)", "768 x 512", lambda: codec.compress(image, bpp=0.5)
    )
    yield time_against_peer(
        "Codec.compress(distance=0.3)", "768 x 512", lambda: codec.compress(image, distance=0.3)
    )
    yield time_against_peer("Codec.forward", "768 x 512", lambda: codec(image))
    latent = codec.encoder(image[None])
    yield time_against_peer("Transform", "768 x 512", lambda: codec.encoder(image[None]))
    yield time_against_peer("Transform.inverse", "768 x 512", lambda: codec.encoder.inverse(latent))

    trainable, crops = tv.Codec(), create_image(192, 192).repeat(4, 1, 1, 1)

    def run_forward_backward():
        coded = trainable(crops)
        (coded.bpp.mean() + coded.images.square().mean()).backward()

    yield time_against_peer("Codec, forward and backward", "4 x 192 x 192", run_forward_backward)

    tv.write_image(image, directory / "a.png")
    for name, source, out in ("compress", "a.png", "a.tvc"), ("decompress", "a.tvc", "b.png"):
        job = create_command_job(name, directory / source, directory / out, "--force")
        yield time_against_peer(f"torchvis {name}", "768 x 512", job)

    image, memory = create_image(4000, 6000), []

    def run_round_trip():
        memory.append(measure_peak_megabytes(lambda: codec.decompress(codec.compress(image))))

    elapsed = measure_seconds(run_round_trip, budget=0.1)[0]
    yield ["compress and decompress", "6000 x 4000", 1e3 * elapsed, round(memory[0]), *[""] * 3]


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as directory:
        print_table(HEADER, generate_rows(tv.Codec.pretrained(), Path(directory)))
