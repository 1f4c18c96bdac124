"""Layers that combine positions or frequencies."""
