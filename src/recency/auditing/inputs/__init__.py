"""What an audit is given: documents, entities and logs, and the time of each item."""
