"""Shared functions for log pages, and the default page of a log that has no dedicated report."""

from collections.abc import Iterable

import pyarrow as pa

from mlkit.data.fields import EscapedTextField, TextField
from mlkit.data.result_table import ResultTable
from mlkit.data.text import StringArray
from mlkit.log_messages import format_count
from mlkit.reporting.blocks import TableBlock
from mlkit.reporting.formatting import truncate_text

MAX_LOG_ROWS = 200
"""Maximum number of log rows on a page. Heuristic: more are better filtered in a spreadsheet."""
MAX_CELL_LENGTH = 160
"""Maximum length of a cell on a page. Heuristic, for a phone."""


def get_text_column(log: ResultTable, name: str) -> StringArray:
    """Return column `name` of `log` as text, without the apostrophes that escape spreadsheet formulas."""
    field = log.fields[log.header.index(name)]
    return (TextField(field.unescaped) if isinstance(field, EscapedTextField) else field).to_text(
        slice(None), log.style
    )


def concat_logs(logs: Iterable[ResultTable], names: Iterable[str] | None = None) -> pa.Table:
    """Concatenate the chunks `logs` into one string table with the columns `names`, by default all."""
    return pa.concat_tables(
        pa.table({name: get_text_column(log, name) for name in names or log.header}) for log in logs
    )


def truncate_cell(text: str) -> str:
    """Truncate `text` to `MAX_CELL_LENGTH` characters."""
    return truncate_text(text, MAX_CELL_LENGTH)


def describe_omitted(count: int, total: int, noun: str, selection: str) -> list[str]:
    """Return a footnote if `count` is less than `total`. `selection` describes which items are shown."""
    if count == total:
        return []
    return [
        f"This page lists {count:,} of {format_count(total, noun)}, "
        f"{selection}. A log named .xlsx or .csv has them all."
    ]


def build_log_preview(log: pa.Table, title: str = "") -> TableBlock:
    """Return a table of the first rows of `log`, without the columns that are empty in all of them."""
    head = log.slice(0, MAX_LOG_ROWS)
    columns = {
        name: list(map(truncate_cell, cells)) for name, cells in head.to_pydict().items() if any(cells) or not cells
    }
    notes = describe_omitted(len(head), len(log), "line", "from the top")
    return TableBlock(list(columns), list(zip(*columns.values(), strict=True)), range(1, len(columns)), title, notes)
