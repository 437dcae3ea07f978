"""The JSON reader, and the JSON writer for rows and reports."""
