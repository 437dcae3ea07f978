"""The log of clean: one row per changed or flagged cell."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.cleaning.findings import CellFindings
from mlkit.core.arrays import Floats, Ints
from mlkit.data.fields import NumberField
from mlkit.data.result_table import ResultTable, build_report_table, make_escaped_field
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, combine_chunks, join_runs, repeat_string, select_strings, to_string_array

CONFIDENCE_DECIMALS = 3


class CellLogEntries(NamedTuple):
    """Changed or flagged cells of one column, each once, in row order."""

    column: str
    is_changed: bool
    rows: Ints
    new_values: StringArray
    reasons: StringArray
    confidence: Floats
    problems: StringArray


def _concat_strings(arrays: Sequence[StringArray]) -> StringArray:
    return pa.concat_arrays([to_string_array([]), *(combine_chunks(array).cast(TEXT) for array in arrays)])


def _merge_findings(findings: Sequence[CellFindings], is_changed: bool) -> CellLogEntries:
    """Return one entry per cell: its successive changes combined, or else its most confident flag."""
    rows = np.concatenate([finding.rows for finding in findings])
    confidence = np.concatenate([finding.confidence for finding in findings])
    order = np.argsort(rows, kind="stable") if is_changed else np.lexsort((confidence, rows))
    ends = np.flatnonzero(np.diff(rows[order], append=-1))
    lengths = np.diff(ends, prepend=-1)
    last = order[ends]
    reasons = _concat_strings([finding.reasons for finding in findings])
    return CellLogEntries(
        findings[0].column,
        is_changed,
        rows[last],
        _concat_strings([finding.new_values for finding in findings]).take(last),
        join_runs(reasons.take(order), lengths, "; ") if is_changed else reasons.take(last),
        np.multiply.reduceat(confidence[order], ends - lengths + 1) if is_changed else confidence[last],
        _concat_strings([repeat_string(finding.problem, len(finding)) for finding in findings]).take(last),
    )


def build_log_entries(changes: Sequence[CellFindings], flags: Sequence[CellFindings]) -> Iterator[CellLogEntries]:
    """Yield the log entries of each column. A changed cell is also flagged only if its new value is an outlier."""
    by_column: dict[str, tuple[list[CellFindings], list[CellFindings]]] = {}
    for index, findings in enumerate((changes, flags)):
        for finding in filter(len, findings):
            by_column.setdefault(finding.column, ([], []))[index].append(finding)
    for changed, flagged in by_column.values():
        if changed:
            yield (entries := _merge_findings(changed, is_changed=True))
            flagged = [
                finding.filter(~np.isin(finding.rows, entries.rows) | (finding.problem == "far value"))
                for finding in flagged
            ]
        if any(map(len, flagged)):
            yield _merge_findings(flagged, is_changed=False)


def build_log_table(table: Table, entries: Sequence[CellLogEntries]) -> ResultTable:
    """Return the log, sorted by row and then by column. `table` holds the original cells."""
    column_indices = {name: index for index, name in enumerate(table.names)}
    entries = sorted(entries, key=lambda entry: column_indices.get(entry.column, -1))

    def get_old_values(entry: CellLogEntries) -> StringArray:
        if not entry.column:
            return repeat_string("", len(entry.rows))
        return table.columns[entry.column].take(entry.rows).to_text(table.notation.decimal)

    def get_actions(entry: CellLogEntries) -> StringArray:
        return (
            select_strings(pc.equal(entry.new_values, ""), "emptied", "repaired")
            if entry.is_changed
            else repeat_string("flagged", len(entry.rows))
        )

    rows = np.concatenate([np.empty(0, np.intp), *(entry.rows for entry in entries)])
    confidence = np.concatenate([np.empty(0), *(entry.confidence for entry in entries)])
    columns = {
        "row": NumberField(table.row_numbers[rows]),
        "column": make_escaped_field(
            _concat_strings([repeat_string(entry.column, len(entry.rows)) for entry in entries])
        ),
        "value": make_escaped_field(_concat_strings([get_old_values(entry) for entry in entries])),
        "new_value": make_escaped_field(_concat_strings([entry.new_values for entry in entries])),
        "action": make_escaped_field(_concat_strings([get_actions(entry) for entry in entries])),
        "reason": make_escaped_field(_concat_strings([entry.reasons for entry in entries])),
        "confidence": NumberField(confidence.round(CONFIDENCE_DECIMALS)),
        "kind": make_escaped_field(_concat_strings([entry.problems for entry in entries])),
    }
    return build_report_table(columns).take(np.argsort(rows, kind="stable"))
