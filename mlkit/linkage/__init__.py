"""The match command: record linkage and deduplication."""
