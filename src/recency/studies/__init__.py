"""One file per question. Each binds a `recency.Study` to the name `STUDY`."""
