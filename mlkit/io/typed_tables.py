"""Table construction shared by the readers of typed formats."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlkit.data.storage import StoredColumn
from mlkit.data.table import Notation, Table, normalize_header
from mlkit.io.sizes import check_column_count
from mlkit.log_messages import format_list, log_info
from mlkit.options.shared import ReadOptions


def build_typed_table(
    header: Sequence[Any], columns: Sequence[StoredColumn], source: str, options: ReadOptions
) -> Table:
    """Build a table from typed `columns`, with normalised names and the notation of `options`."""
    check_column_count(len(header), source)
    columns_by_name = dict(zip(normalize_header(header, source), columns, strict=True))
    return apply_notation(Table(columns_by_name, list(header), source), options)


def apply_notation(table: Table, options: ReadOptions) -> Table:
    """Return `table` with the missing-value markers of `options` and the decimal separator of its text cells."""
    decimal = options.decimal or table.choose_decimal_mark(table.collect_decimal_evidence())
    table = replace(
        table, notation=Notation.from_options(options, decimal), is_decimal_given=options.decimal is not None
    )
    return log_column_decimals(table.detect_column_decimals())


def log_column_decimals(table: Table) -> Table:
    """Log the columns whose decimal separator differs from the table's, and return `table`."""
    if names := [name for name, separator in table.notation.column_decimals if separator]:
        separators = "points" if table.notation.decimal == "," else "commas"
        log_info(f"{table.source} has decimal {separators} in {format_list(names)}")
    return table
