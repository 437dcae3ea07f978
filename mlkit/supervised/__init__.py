"""classify, regress and neighbors, with their intervals and explanations."""
