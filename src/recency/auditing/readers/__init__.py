"""What an audit reads from a model or a text about each item."""
