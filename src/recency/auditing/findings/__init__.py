"""Turn the losses that an audit read into its findings, with one module for each question."""
