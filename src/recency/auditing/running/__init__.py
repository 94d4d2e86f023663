"""Find an audit's models, and run them over its items."""
