"""Layers that transform each colour independently."""
