"""Size limits beyond which input is rejected. Each is documented in the manual."""

MAX_COLUMNS = 50_000
"""Maximum columns per table. Chosen heuristically."""
MAX_CELL_BYTES = 8 << 20
"""Maximum bytes per cell. Chosen heuristically."""
MAX_LINE_BYTES = 32 << 20
"""Maximum bytes per line. Chosen heuristically."""
MAX_CLASSES = 2_000
"""Maximum classes per target, since each gets a probability column. Chosen heuristically."""
MAX_NEIGHBORS = 10_000
"""Maximum value of -k. Chosen heuristically."""
MAX_LISTED_PAIRS = 50_000_000
"""Maximum pairs that `neighbors` lists, since they are held in memory. Chosen heuristically."""
MAX_CLUSTERS = 10_000
"""Maximum value of --clusters. Chosen heuristically."""
MAX_CLUSTER_COUNTS = 100
"""Maximum candidate counts for --clusters, since each requires a fit. Chosen heuristically."""
MAX_SET_MEMBERS = 10_000
"""Maximum positions in a --bits column, or distinct members in a --tags column. Chosen heuristically."""
MAX_DENSE_SET_CELLS = 250_000_000
"""Maximum rows times members for methods that need one column per set member. Chosen heuristically."""
MAX_LEARNED_COLUMNS = 5_000
"""Maximum columns for impute --auto. Chosen heuristically."""
MAX_MAGNITUDE = 1e100
"""Maximum absolute value of a number; sums of squares of larger values would overflow."""
ALLOWED_EXPANSION_BYTES = 256 << 20
"""Decompressed size that is allowed at any compression ratio. Chosen heuristically."""
MAX_EXPANSION_RATIO = 100
"""Maximum compression ratio of a gzip file, Parquet file or workbook larger than `ALLOWED_EXPANSION_BYTES`.

Chosen heuristically.
"""
MAX_SHEET_ROWS = 1_048_575
"""Maximum rows below the header of a worksheet, from the Excel specification."""
MAX_SHEET_COLUMNS = 16_384
"""Maximum columns per worksheet, from the Excel specification."""
MAX_SHEET_CELL_CHARS = 32_767
"""Maximum characters per worksheet cell, from the Excel specification."""
MAX_TABLE_CELLS = 500_000
"""Maximum cells rendered as a table, which is far slower than CSV. Chosen heuristically."""
