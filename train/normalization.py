"""Fits the Schwartz-Simoncelli normalization to photographs."""

from torchvis.training import run

if __name__ == "__main__":
    run("normalization")
