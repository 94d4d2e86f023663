"""params.yaml and the presets, resolved into one validated, frozen recipe."""
