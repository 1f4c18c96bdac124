"""Trains the image codec; see docs/codec.md."""

from torchvis.training import run

if __name__ == "__main__":
    run("codec")
