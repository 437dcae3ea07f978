"""Command-line interface. Nothing here imports numpy or pandas until a command runs."""
