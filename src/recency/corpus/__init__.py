"""People, aliases, templates and cohorts."""
