"""Capture a model's activations, and keep them in a Zarr store."""
