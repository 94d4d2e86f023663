"""Files, errors, devices, random streams and progress bars, which every other package uses."""
