"""The evaluate, roc, tune and split commands."""
