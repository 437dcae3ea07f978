"""Estimators fitted on arrays: scaling, encodings, k-means, PCA and metric learning."""
