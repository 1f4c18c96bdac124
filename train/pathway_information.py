"""Fits the pathway's normalization to photographs, with no labels."""

from torchvis.training import run

if __name__ == "__main__":
    run("pathway-information")
