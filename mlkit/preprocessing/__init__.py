"""The `scale` and `reduce` commands."""
