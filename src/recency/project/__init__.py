"""Tasks on a DVC project as a whole."""
