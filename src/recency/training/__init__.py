"""Fine-tune one checkpoint of the training history from its parent."""
