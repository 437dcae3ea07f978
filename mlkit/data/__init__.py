"""Tables, the feature types of their columns, and their encoding as matrices."""
