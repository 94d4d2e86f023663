"""Define the commands, which are thin and import heavy libraries only when they run."""
