"""Connect the project's files to the library, with one module for each kind of DVC stage."""
