"""The clean model, which repairs erroneous cells and flags duplicate rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from mlkit.cleaning.checks import Checks, scope_of
from mlkit.cleaning.findings import FLAG_THRESHOLD, CellFindings, TableRepairs
from mlkit.cleaning.log import CellLogEntries, build_log_entries, build_log_table
from mlkit.cleaning.options import Clean
from mlkit.core.search.groups import group_rows
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import get_display_columns
from mlkit.data.fields import PassthroughField
from mlkit.data.formatting import format_thousands
from mlkit.data.identifiers import MIN_IDENTIFIER_ROWS
from mlkit.data.result_table import build_result
from mlkit.data.roles import parse_declared_types
from mlkit.data.schema import Schema
from mlkit.data.table import Table
from mlkit.data.text import join_strings, repeat_string
from mlkit.errors import DataError
from mlkit.log_messages import RowCountMessage, format_count, format_list, log_info
from mlkit.modeling.base import Model, ReviewLog, StepResult, ViolationCount

DUPLICATE_CONFIDENCE = 0.5
"""Confidence of a duplicate-row flag: only the data's owner knows whether a non-random duplicate is an error."""
MIN_DISTINCT_FRACTION = 0.9
"""Fraction of the distinct rows that one column must distinguish for duplicates not to be due to chance. Heuristic."""


def find_duplicate_rows(corrections: TableRepairs) -> Iterator[CellFindings]:
    """Yield the rows that duplicate an earlier row."""
    table = corrections.table
    columns = [corrections.get_column(name) for name in corrections.scope.names]
    max_cardinality = max((len(column.distinct_texts) for column in columns), default=0)
    if len(columns) < 2 or not MIN_IDENTIFIER_ROWS <= max_cardinality < len(table):
        return
    groups = group_rows(
        np.column_stack(
            [column.expand_to_rows(np.arange(len(column.distinct_texts), dtype=float)) for column in columns]
        )
    )
    if not groups.has_only_singletons and max_cardinality >= MIN_DISTINCT_FRACTION * len(groups.first_rows):
        originals = groups.first_rows[groups.group_ids]
        rows = np.flatnonzero(originals != np.arange(len(table)))
        reasons = join_strings("repeats row ", format_thousands(table.cited_rows[originals[rows]]))
        yield CellFindings(
            "", "repeated row", rows, repeat_string("", len(rows)), reasons, np.full(len(rows), DUPLICATE_CONFIDENCE)
        )


def _format_counts(repaired: int, emptied: int, flagged: int) -> str:
    if not repaired + emptied + flagged:
        return "found no wrong cell"
    return f"repaired {format_count(repaired, 'cell')}, emptied {emptied:,} and flagged {flagged:,}"


def _format_absent_columns(names: list[str]) -> str:
    return f"the input lacks {format_list(names)}, which the training rows have"


@dataclass(frozen=True, eq=False)
class Cleaner(Model[Clean]):
    """Fitted model of clean. `rows` has no features; the learned state is in `rows.schema.checks`."""

    @classmethod
    def read_dataset(cls, table: Table, params: Clean) -> Dataset:
        """Return the dataset with its fitted checks. Columns that they do not store are kept as text for update."""
        declared = tuple(parse_declared_types(table.lookup, params).values())
        checks, corrections = Checks.fit(table, scope_of(table, params), declared)
        coded_names = {column.name for column in checks.columns}
        shown = get_display_columns(corrections.table, [name for name in checks.scope.names if name not in coded_names])
        row_numbers = table.row_numbers
        schema = Schema((), table.notation, checks=checks)
        batch_ends = np.array([row_numbers.max(initial=0)])
        return Dataset(
            schema, np.empty((len(table), 0)), row_numbers, batch_ends, display_columns=shown, corrections=corrections
        )

    @classmethod
    def fit(cls, rows: Dataset, params: Clean, only_for: Dataset | None = None) -> Self:
        return cls(params, rows)

    @property
    def checks(self) -> Checks:
        """The fitted checks."""
        assert self.rows.schema.checks
        return self.rows.schema.checks

    @property
    def input_names(self) -> list[str]:
        return list(self.checks.scope.names)

    def check_queries(self, queries: Dataset) -> None:
        """Skip the mismatch warning: rows that differ from the training rows are the expected input."""

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        expected = [name for name in self.checks.scope.changeable if name != self.checks.scope.target]
        absent = [name for name in expected if not table.lookup.find(name)]
        if absent and absent == expected:
            raise DataError(f"{table.source} has none of the columns of the training rows: {format_list(absent)}")
        if absent:
            log_info(RowCountMessage(_format_absent_columns, absent))
        assert queries.corrections
        return self._build_result(table, queries.corrections, list(self._find_outliers(queries.corrections)))

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        assert rows.corrections
        flagged = [*self._find_outliers(rows.corrections), *find_duplicate_rows(rows.corrections)]
        return self._build_result(table, rows.corrections, flagged)

    def _find_outliers(self, corrections: TableRepairs) -> Iterator[CellFindings]:
        for name, check in self.checks.quantities:
            if name in self.checks.scope.changeable and (column_name := corrections.table.lookup.find(name)):
                yield from check.far_values(corrections.get_column(column_name))

    def _log_counts(self, entries: list[CellLogEntries]) -> None:
        emptied = sum(pc.sum(pc.equal(entry.new_values, "")).as_py() for entry in entries if entry.is_changed)
        changed = sum(len(entry.rows) for entry in entries if entry.is_changed)
        flagged = sum(len(entry.rows) for entry in entries) - changed
        log_info(RowCountMessage(_format_counts, changed - emptied, emptied, flagged))

    def _list_source_columns(self, corrections: TableRepairs) -> set[str]:
        """Return the columns of each dependency involved in a repair. Other repairs use no second column."""
        find_name = corrections.table.lookup.find
        repaired = {(change.column, change.problem) for change in corrections.changes}
        names = set()
        for determinant, dependent in self.checks.dependencies:
            if any((find_name(dependent), problem) in repaired for problem in ("contradiction", "gap", "misspelling")):
                names |= {determinant, dependent}
        return names

    def _build_result(self, table: Table, corrections: TableRepairs, extra_flagged: list[CellFindings]) -> StepResult:
        flagged = [finding.filter(finding.confidence >= FLAG_THRESHOLD) for finding in corrections.flagged]
        entries = list(build_log_entries(corrections.changes, [*flagged, *extra_flagged]))
        self._log_counts(entries)
        changes = [entry for entry in entries if entry.is_changed]
        changed = {
            entry.column: PassthroughField.from_edited_cells(
                table, entry.column, corrections.table.columns[entry.column]
            )
            for entry in changes
        }
        cell_count = len(table) * len(self.checks.scope.changeable)
        fault_count = ViolationCount(self.params, sum(len(entry.rows) for entry in changes), cell_count)
        log = build_log_table(table, entries)
        output = build_result(table, self.params, changed=changed).with_provenance(
            self._list_source_columns(corrections)
        )
        review = ReviewLog(self.params.command, log, {"rows": len(table)})
        return StepResult(output, log if self.params.log else None, (fault_count,), review=review)
