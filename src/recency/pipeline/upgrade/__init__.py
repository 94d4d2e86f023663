"""Bring a project of an earlier release up to date. Only the command line imports this."""
