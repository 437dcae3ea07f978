"""The `pipeline` command: several steps as one model."""
