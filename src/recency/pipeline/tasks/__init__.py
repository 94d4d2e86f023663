"""What the commands do to a project as a whole, such as planning, reporting and comparing."""
