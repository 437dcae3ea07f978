"""impute --auto: a network's predictions, blended with donor rows."""
