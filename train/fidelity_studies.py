"""Fits InformationFidelity to several studies at once."""

from torchvis.training import run

if __name__ == "__main__":
    run("fidelity-studies")
