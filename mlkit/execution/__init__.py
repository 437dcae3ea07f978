"""Execution of a command from input to output, on threads or a dask cluster."""
