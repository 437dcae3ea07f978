"""The clean command, and the cell checks that outliers, impute and describe also use."""
