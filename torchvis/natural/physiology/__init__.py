"""Simulated physiological experiments on model neurons."""
