"""Resolve params.yaml and the presets into one validated, frozen recipe."""
