"""Filters that propose candidates cheaply. The choice of an exact filter affects speed, but never results."""
