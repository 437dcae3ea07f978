"""The order in which the checks run, over training rows or over new ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mlkit.cleaning.coded import Coded, CodedColumn, CodedEvidence
from mlkit.cleaning.findings import CellFindings, CheckScope, ProblemType, TableRepairs, count_findings
from mlkit.cleaning.quantities.check import QuantityCheck
from mlkit.cleaning.text_forms import MergedCells, letter_case, outer_spaces
from mlkit.cleaning.votes import Votes, dependencies_in
from mlkit.core.parallel import map_columns
from mlkit.data.arrow_types import is_text
from mlkit.data.column import Column
from mlkit.data.features.base import Feature
from mlkit.data.table import Table

if TYPE_CHECKING:
    from mlkit.cleaning.checks import Checks

MOST_PASSES = 10
"""One repair can reveal the next, so the checks run until nothing changes, or so often. Set by hand: four suffice."""


class _Reading(NamedTuple):
    """This is what the checks make of one column as it stands."""

    column: Column
    quantity: QuantityCheck | None
    findings: list[CellFindings]
    coded: CodedColumn | None


class _Run(ABC):
    """A run takes one table through the checks, until they find nothing more to change."""

    judges_each_row_alone = False

    def __init__(self, table: Table, scope: CheckScope) -> None:
        self.scope = scope
        self.names = [name for name in scope.names if name in table.columns]
        self.corrections = TableRepairs(table, scope)
        self.readings: dict[str, _Reading] = {}

    @abstractmethod
    def quantity_check(self, column: Column) -> QuantityCheck | None:
        """Return the check of a column of numbers, dates or times."""

    @abstractmethod
    def code(self, column: Column, quantity: QuantityCheck | None) -> CodedColumn | None:
        """Return a column's codes, if it is one that rows are compared by."""

    @abstractmethod
    def known(self, asked: CodedColumn) -> CodedColumn:
        """Return the training rows' codes of the same column."""

    @abstractmethod
    def merged_cells(self) -> Iterable[MergedCells]:
        """Return the checks of neighbouring columns."""

    @abstractmethod
    def votes(self) -> tuple[Votes, Coded]:
        """Return the checks that compare rows, and the codes that they are asked about."""

    def _each(self, function: Callable[[str], Iterable[CellFindings]], names: Iterable[str]) -> Iterator[CellFindings]:
        return chain.from_iterable(map_columns(lambda name: list(function(name)), names, len(self.corrections.table)))

    def _read(self, name: str) -> _Reading:
        column = self.corrections.get_column(name)
        if name in self.readings and self.readings[name].column is column:
            return self.readings[name]
        quantity = self.quantity_check(column)
        is_read = quantity and "unreadable" not in self.scope.ignored
        findings = self.scope.filter_findings(quantity.findings(column) if quantity and is_read else [])
        if any(found.is_confident.any() for found in findings):
            return _Reading(column, quantity, findings, None)  # it is read again after the repairs
        coded = self.code(column, quantity) if self.scope.compares_rows else None
        if coded and not quantity and not column.notation.keep_case and "letter case" not in self.scope.ignored:
            findings = list(letter_case(self.known(coded), coded))
        return _Reading(column, quantity, findings, coded)

    @property
    def coded(self) -> dict[str, CodedColumn]:
        """Return the coded columns as they stand, by name."""
        return {name: reading.coded for name, reading in self.readings.items() if reading.coded}

    def _pass(self, is_staged: bool) -> bool:
        """Run the checks, the simplest first, until one changes a cell. Return whether the rows were compared."""
        corrections = self.corrections
        corrections.flagged.clear()
        self.readings = dict(zip(self.names, map_columns(self._read, self.names, len(corrections.table)), strict=True))
        if corrections.apply_findings(found for reading in self.readings.values() for found in reading.findings):
            return False
        votes, asked = self.votes()
        for check in self.merged_cells():
            earlier = votes.evidence.changed.get((check.left, "merged cells"), 0)
            merged = check.findings(corrections.table, votes.evidence.columns, asked, earlier)
            if {check.left, check.right} <= self.readings.keys() and corrections.apply_findings(merged):
                return False
        names = [name for name in self.coded if name in self.scope.changeable]

        def found_by(check: Callable[[Coded, str], Iterable[CellFindings]], problem: ProblemType) -> list[CellFindings]:
            return [] if problem in self.scope.ignored else list(self._each(partial(check, asked), names))

        findings = found_by(votes.misspellings, "misspelling")
        # A misspelt key has no group, so those repairs come first. Later ones are few, and save a pass if they do not.
        if not (is_staged and any(found.is_confident.any() for found in findings)):
            findings += found_by(votes.contradictions, "contradiction")
            findings += found_by(partial(votes.gaps, are_all_wanted=self.scope.fills_all_missing), "gap")
        corrections.apply_findings(findings)
        return True

    def run(self) -> TableRepairs:
        """Return the table with its wrong cells repaired."""
        corrections = self.corrections
        if "outer spaces" not in self.scope.ignored:
            corrections.apply_findings(self._each(lambda name: outer_spaces(corrections.get_column(name)), self.names))
        comparisons = 0
        for _ in range(MOST_PASSES + len(self.names)):
            changes = len(corrections.changes)
            comparisons += self._pass(is_staged=not comparisons or self.judges_each_row_alone)
            if len(corrections.changes) == changes or comparisons == MOST_PASSES:
                break
        return corrections


class TrainingRun(_Run):
    """This run judges a table by its own rows."""

    def __init__(self, table: Table, scope: CheckScope, kinds: Mapping[str, Feature]) -> None:
        super().__init__(table, scope)
        self.kinds = kinds
        self.pairs: list[tuple[str, str]] = []

    def quantity_check(self, column: Column) -> QuantityCheck | None:
        kind = self.kinds.get(column.name)
        check = None if kind and not kind.is_quantity else QuantityCheck.fit(column, kind)
        previous = self.readings.get(column.name)
        if check and previous and previous.quantity:
            # The repaired column no longer has the codes that were detected because they repeat.
            return replace(check, sentinels=np.union1d(check.sentinels, previous.quantity.sentinels))
        return check

    def code(self, column: Column, quantity: QuantityCheck | None) -> CodedColumn | None:
        kind = self.kinds.get(column.name)
        return (
            None if kind and kind.is_multi_column else CodedColumn.of(column, bool(quantity and not quantity.is_code))
        )

    def known(self, asked: CodedColumn) -> CodedColumn:
        return asked

    def merged_cells(self, needs_gaps: bool = True) -> Iterator[MergedCells]:
        if "merged cells" in self.scope.ignored:
            return
        free = set(self.scope.changeable) - set(self.scope.format_only)
        for left, right in pairwise(self.readings.values()):
            is_words = left.column.name in free and not left.quantity and is_text(left.column.array.type)
            values = right.coded
            if not (is_words and values and values.name in free and not values.is_quantity):
                continue
            if not needs_gaps or values.counts.sum() < len(values.codes):
                yield MergedCells.fit(self.corrections.table, left.column.name, values)

    def votes(self) -> tuple[Votes, Coded]:
        evidence = CodedEvidence(self.coded, self.scope.target, count_findings(self.corrections.changes))
        self.pairs = dependencies_in(evidence)
        return Votes(evidence, self.pairs), evidence.columns


class QueryRun(_Run):
    """This run judges each row by the training rows alone."""

    judges_each_row_alone = True

    def __init__(self, table: Table, checks: "Checks") -> None:
        super().__init__(table, checks.scope)
        self.checks = checks

    def quantity_check(self, column: Column) -> QuantityCheck | None:
        return dict(self.checks.quantities).get(column.name)

    def code(self, column: Column, quantity: QuantityCheck | None) -> CodedColumn | None:
        known = self.checks.votes.evidence.columns.get(column.name)
        return known.encode(column) if known else None

    def known(self, asked: CodedColumn) -> CodedColumn:
        return self.checks.votes.evidence.columns[asked.name]

    def merged_cells(self) -> Iterable[MergedCells]:
        return self.checks.merged

    def votes(self) -> tuple[Votes, Coded]:
        coded = self.coded
        rows = len(self.corrections.table)
        return self.checks.votes, {one.name: coded.get(one.name) or one.all_gaps(rows) for one in self.checks.columns}
