"""Probing a model and entities that users bring, with no DVC project."""
