"""Reading tables from files, streams and data frames, and writing result tables to them."""
