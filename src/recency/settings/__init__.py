"""The typed settings that the library takes as arguments, and the models' presets."""
