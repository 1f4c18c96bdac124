"""Internal helpers that every package may import."""
