"""Reading a file or an in-memory table into columns."""
