"""Fine-tuning one checkpoint of the tree."""
