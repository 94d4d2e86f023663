"""Each file here asks one question, and binds a `recency.Study` to the name `STUDY`."""
