"""Derive the DVC pipeline from the studies' declarations, and give each stage its identity."""
