"""Linear probes, their cross-validation and their intervals."""
