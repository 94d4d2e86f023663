"""Each figure function takes a study's result and returns its figures by name."""
