"""Fits the perceptual front end to photographs."""

from torchvis.training import run

if __name__ == "__main__":
    run("front-end")
