"""The model interface, and the search, folds and diagnostics that several features share."""
