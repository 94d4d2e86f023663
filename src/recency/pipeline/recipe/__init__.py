"""Turn params.yaml and the studies' declarations into a checked and pinned recipe."""
