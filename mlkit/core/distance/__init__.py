"""The exact distance between two rows, under each metric."""
