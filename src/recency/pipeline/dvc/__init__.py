"""Read and write DVC's own files, and start DVC."""
