"""The `outliers` command: anomaly scores for rows and cells, with reasons."""
