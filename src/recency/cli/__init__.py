"""Thin commands. Each imports heavy libraries only when it runs."""
