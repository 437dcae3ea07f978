"""The `describe`, `drift` and `importance` commands."""
