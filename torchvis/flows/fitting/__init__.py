"""The algorithms that fit and select the steps of a flow."""
