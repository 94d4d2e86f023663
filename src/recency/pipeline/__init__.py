"""The DVC project on top of the library: all that knows about DVC, git or params.yaml."""
