"""Terminal rendering of results: tables, charts and previews."""
