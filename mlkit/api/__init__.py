"""Python API: runs the same code as the CLI, with DataFrames as input and output."""
