"""What else needs a live model, written as arrays."""
