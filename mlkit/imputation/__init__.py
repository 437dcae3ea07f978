"""impute: fills missing values."""
