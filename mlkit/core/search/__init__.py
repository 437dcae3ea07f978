"""Nearest-neighbour search: filters propose candidates, and exact distances rank them."""
