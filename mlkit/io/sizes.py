"""Size limits for inputs of every format, and for worksheets."""

import numpy as np
import pyarrow.compute as pc

from mlkit import limits
from mlkit.data.arrow_types import is_binary, is_text
from mlkit.data.table import Table
from mlkit.errors import Advice, DataError


def check_column_count(column_count: int, name: str) -> None:
    """Raise an error if `column_count` is 0 or exceeds `limits.MAX_COLUMNS`."""
    if column_count > limits.MAX_COLUMNS:
        raise DataError(f"{name} has {column_count:,} columns; the limit is {limits.MAX_COLUMNS:,}")
    if not column_count:
        raise DataError(f"{name} has no columns")


def is_expansion_allowed(file_bytes: int, expanded_bytes: float) -> bool:
    """Return whether a file of `serialize_results` may expand to `expanded_bytes` in memory."""
    return expanded_bytes <= max(limits.ALLOWED_EXPANSION_BYTES, limits.MAX_EXPANSION_RATIO * file_bytes)


def check_expansion(file_bytes: int, expanded_bytes: float, name: str, remedy: str) -> None:
    """Raise an error if a file of `serialize_results` may not expand to `expanded_bytes` in memory."""
    if not is_expansion_allowed(file_bytes, expanded_bytes):
        limit = f"{limits.ALLOWED_EXPANSION_BYTES >> 20} MiB and {limits.MAX_EXPANSION_RATIO} times its size"
        raise DataError(f"{name} expands past the limit of {limit}", remedy)


def check_cell_sizes(table: Table) -> None:
    """Raise an error if a text or binary cell of `table` exceeds `limits.MAX_CELL_BYTES`."""
    for name in table.names:
        cells = table.get_array(name)
        if (is_text(cells.type) or is_binary(cells.type)) and cells.get_total_buffer_size() > limits.MAX_CELL_BYTES:
            sizes = pc.binary_length(cells).fill_null(0)
            if pc.max(sizes).as_py() > limits.MAX_CELL_BYTES:
                location = table.format_location(int(np.argmax(sizes)), name)
                raise DataError(f"{location}: a cell is over the limit of {limits.MAX_CELL_BYTES >> 20} MiB")


def check_worksheet_size(subject: str, row_count: int, column_count: int) -> None:
    """Raise an error if `row_count` or `column_count` exceeds the capacity of a worksheet."""
    for count, limit, noun, option in (
        (row_count, limits.MAX_SHEET_ROWS, "rows", "--head"),
        (column_count, limits.MAX_SHEET_COLUMNS, "columns", "--select"),
    ):
        if count > limit:
            raise DataError(
                f"{subject} has {count:,} {noun}, and a workbook's sheet holds {limit:,}",
                "write .csv or .parquet instead",
                Advice(f"keep fewer with {option}", requires=option),
            )
