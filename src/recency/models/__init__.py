"""Loading causal models and running them on batches."""
