"""Capturing activations, and the Zarr store that holds them."""
