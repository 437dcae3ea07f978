"""The `cluster` command: k-means and connected components."""
