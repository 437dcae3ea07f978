"""The Parquet reader and writer, which preserve Arrow types."""
