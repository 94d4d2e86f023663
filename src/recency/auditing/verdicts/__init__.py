"""What an audit concludes from its readers, by the rules of `recency.evidence`."""
