"""Fits PerceptualDistance to several studies at once."""

from torchvis.training import run

if __name__ == "__main__":
    run("distance-studies")
