"""Statistics of natural signals."""
