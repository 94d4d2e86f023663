"""Measure what studies need from a live model besides activations, and save it as arrays."""
