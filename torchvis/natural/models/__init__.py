"""Sensory models with fitted divisive normalization."""
