"""Load causal language models and run them on batches of tokens."""
