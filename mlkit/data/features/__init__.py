"""Feature types: how each type of column is parsed, encoded, formatted and compared."""
