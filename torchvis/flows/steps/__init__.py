"""The invertible steps that a flow is composed of."""
