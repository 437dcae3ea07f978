"""The change log of --log, with one row per changed cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlkit.core.arrays import Ints
from mlkit.data.fields import NumberField, TextField
from mlkit.data.result_table import ResultTable, build_report_table, make_escaped_field
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, combine_chunks, repeat_string


class LogEntries(NamedTuple):
    """The logged cells of one column."""

    column: str
    rows: Ints
    details: tuple[StringArray, ...]
    """One string array per extra log column, each aligned with `rows`."""


def _build_sorted_log(row_numbers: list[Ints], columns: dict[str, TextField]) -> ResultTable:
    rows = np.concatenate([np.empty(0, np.intp), *row_numbers])
    return build_report_table({"row": NumberField(rows), **columns}).take(np.argsort(rows, kind="stable"))


def build_cell_log(table: Table, entries: Sequence[LogEntries], headings: tuple[str, ...]) -> ResultTable:
    """Return a log with each cell's old text from `table` under `value`, followed by its details under `headings`."""
    texts = {
        "column": [repeat_string(entry.column, len(entry.rows)) for entry in entries],
        "value": [combine_chunks(table.get_text(entry.column).take(entry.rows)) for entry in entries],
    }
    for index, heading in enumerate(headings):
        texts[heading] = [combine_chunks(entry.details[index]) for entry in entries]
    columns = {name: make_escaped_field(pa.chunked_array(chunks, TEXT)) for name, chunks in texts.items()}
    return _build_sorted_log([table.row_numbers[entry.rows] for entry in entries], columns)


def merge_logs(logs: Sequence[tuple[str, ResultTable]]) -> ResultTable:
    """Merge the (command, log) pairs of several steps into one log."""
    fields_by_log = [dict(zip(log.header, log.fields, strict=True)) for _, log in logs]
    row_numbers = []
    texts = {"step": [repeat_string(command, len(log)) for command, log in logs]}
    headings = dict.fromkeys(name for log_fields in fields_by_log for name in log_fields if name != "row")
    leading = [name for name in ("column", "value", "new_value") if name in headings]
    texts |= {name: [] for name in (*leading, *headings)}
    for log_fields, (_, log) in zip(fields_by_log, logs, strict=True):
        assert isinstance(log_fields["row"], NumberField)
        row_numbers.append(log_fields["row"].values)
        for name in texts.keys() - {"step"}:
            cells = (
                log_fields[name].to_text(slice(None), log.style) if name in log_fields else repeat_string("", len(log))
            )
            texts[name].append(combine_chunks(cells))
    return _build_sorted_log(
        row_numbers, {name: TextField(pa.chunked_array(chunks, TEXT)) for name, chunks in texts.items()}
    )
