"""The model file format and its migrations."""
