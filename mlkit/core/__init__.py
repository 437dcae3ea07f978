"""Numerical routines on arrays. This package imports numpy and no other mlkit package."""
