"""The DVC pipeline, derived from the studies' declarations, and the identity of each stage."""
