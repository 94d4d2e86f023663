"""Fit linear probes on cached activations, and score them by cross-validation."""
