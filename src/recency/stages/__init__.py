"""One module per DVC stage: the glue between the project's files and the library."""
