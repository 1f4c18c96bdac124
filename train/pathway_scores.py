"""Fits the pathway's normalization to human scores."""

from torchvis.training import run

if __name__ == "__main__":
    run("pathway-scores")
