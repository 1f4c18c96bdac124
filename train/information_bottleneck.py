"""Trains an encoder with the information bottleneck."""

from torchvis.training import run

if __name__ == "__main__":
    run("information-bottleneck")
