"""Fits InformationFidelity to human scores."""

from torchvis.training import run

if __name__ == "__main__":
    run("fidelity")
