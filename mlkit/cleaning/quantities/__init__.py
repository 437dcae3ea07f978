"""Checks of columns of amounts, dates and times against their dominant format."""
