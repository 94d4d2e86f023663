"""Handle files, errors, devices, random streams and progress bars for every other package."""
