"""All the checks of a table, as a model keeps them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from mlkit.cleaning.coded import CodedColumn, CodedEvidence
from mlkit.cleaning.findings import CheckScope, ProblemType, TableRepairs, count_findings
from mlkit.cleaning.quantities.amounts import AmountSpelling
from mlkit.cleaning.quantities.check import QuantityCheck
from mlkit.cleaning.runs import QueryRun, TrainingRun
from mlkit.cleaning.text_forms import MergedCells
from mlkit.cleaning.votes import Votes
from mlkit.core.lazy import lazy
from mlkit.data.arrow_types import is_binary_or_nested
from mlkit.data.column import Column
from mlkit.data.dataset import Dataset
from mlkit.data.decoding import decode_dataset
from mlkit.data.features.base import Feature
from mlkit.data.identifiers import find_added_columns, is_identifier_name
from mlkit.data.roles import find_target
from mlkit.data.storage import TextColumn
from mlkit.data.table import Table
from mlkit.data.text import combine_chunks, repeat_string
from mlkit.options.shared import ColumnOptions

MOST_COLUMNS_IN_PASSING = 200
"""Checks take some milliseconds a column. In a wider table, only `clean` gives them plain numbers. Set by hand."""


def scope_of(table: Table, params: ColumnOptions) -> CheckScope:
    """Return the scope in which -c and -C choose the columns to change, and every column is evidence."""
    added = find_added_columns(table.names)
    names = [name for name in table.names if name not in added and not is_binary_or_nested(table.get_array(name).type)]
    wanted = table.lookup.select(params.columns, "columns") if params.columns else names
    excluded = {*table.lookup.select(params.exclude, "exclude"), *table.excluded_columns}
    target = find_target(table, params)
    spelling_only = [one for one in names if one == target or is_identifier_name(one) or one in table.identifiers]
    changeable = [name for name in names if name in wanted and name not in excluded]
    return CheckScope(tuple(names), tuple(changeable), tuple(spelling_only), target)


def in_passing(scope: CheckScope, table: Table) -> CheckScope:
    """Return the part of a scope that is worth its time to a command with other work to do."""
    if len(scope.names) <= MOST_COLUMNS_IN_PASSING:
        return scope
    names = tuple(name for name in scope.names if not Column(table, name).plain_numbers)
    changeable = tuple(sorted(set(names) & set(scope.changeable)))
    compares_rows = scope.compares_rows and len(names) <= MOST_COLUMNS_IN_PASSING
    return scope._replace(names=names, changeable=changeable, compares_rows=compares_rows)


@dataclass(frozen=True, eq=False)
class Checks:
    """This is what the checks have learned from a table, after its own wrong cells were repaired."""

    scope: CheckScope
    declared: tuple[Feature, ...]
    """Flags have given these columns their kinds."""
    quantities: tuple[tuple[str, QuantityCheck], ...]
    columns: tuple[CodedColumn, ...]
    dependencies: tuple[tuple[str, str], ...]
    """Each is the name of a determinant, and that of its dependent."""
    merged: tuple[MergedCells, ...]
    changed: tuple[tuple[tuple[str, ProblemType], int], ...]
    flagged: tuple[tuple[tuple[str, ProblemType], int], ...]
    """These two count the training cells by column and problem."""

    @classmethod
    def fit(cls, table: Table, scope: CheckScope, declared: tuple[Feature, ...]) -> "tuple[Checks, TableRepairs]":
        """Return the checks of a table, and its own corrections."""
        # A pipeline has settled which columns are no quantities. Only a flag vouches for the far values of the others.
        settled = {name: kind for name, kind in table.fixed_features.items() if not kind.is_quantity}
        run = TrainingRun(table, scope, settled | {one.name: one for one in declared})
        corrections = run.run()
        checks = cls(
            scope,
            declared,
            tuple((name, reading.quantity) for name, reading in run.readings.items() if reading.quantity),
            tuple(run.coded.values()),
            tuple(run.pairs),
            tuple(run.merged_cells(needs_gaps=False)),
            tuple(count_findings(corrections.changes).items()),
            tuple(count_findings(corrections.flagged).items()),
        )
        return checks, corrections

    def for_features(self, names: Iterable[str]) -> "Checks":
        """Return the checks without the cells of any other columns, unless those take part in a dependency."""
        kept = {*names, *(name for pair in self.dependencies for name in pair)}
        return replace(self, columns=tuple(one for one in self.columns if one.name in kept), merged=())

    def having_seen(self, earlier: "Checks") -> "Checks":
        """Return the checks with the earlier repairs counted in, which the repaired rows no longer show."""
        return replace(self, changed=tuple((Counter(dict(self.changed)) + Counter(dict(earlier.changed))).items()))

    @lazy
    def votes(self) -> Votes:
        """Return the checks that compare rows with the training rows."""
        columns = {one.name: one for one in self.columns}
        return Votes(CodedEvidence(columns, self.scope.target, dict(self.changed)), self.dependencies)

    def _keep_training_decimals(self, table: Table, table_names: dict[str, str]) -> Table:
        """Return the table without column marks that the training rows contradict, so that such cells are repaired."""
        training_marks = {
            table_names.get(name): check.spelling.decimal
            for name, check in self.quantities
            if isinstance(check.spelling, AmountSpelling)
        }
        kept = tuple(pair for pair in table.notation.column_decimals if training_marks.get(pair[0], pair[1]) == pair[1])
        return replace(table, notation=replace(table.notation, column_decimals=kept))

    def correct(self, table: Table) -> TableRepairs:
        """Return the corrections of new rows. They may lack columns, or have the names in another case."""
        own = {name: found for name in self.scope.names if (found := table.lookup.find(name))}
        if not own or not len(table):
            return TableRepairs(table, self.scope)
        table = self._keep_training_decimals(table, own)
        renamed = replace(table, columns={name: table.columns[found] for name, found in own.items()}, encoded_values={})
        corrections = QueryRun(renamed, self).run()
        changed = {own[found.column]: corrections.table.columns[found.column] for found in corrections.changes}
        changes, flags = (
            [replace(found, column=own[found.column]) for found in findings]
            for findings in (corrections.changes, corrections.flagged)
        )
        return TableRepairs(table.with_edited_columns(changed), self.scope, changes, flags)

    def refit(self, rows: Dataset, later: Table) -> "Checks":
        """Return checks fitted on the training `rows` and on `later`, so that its new values count as valid."""
        training = decode_dataset(rows, self.scope.names, as_text=True)
        columns = {}
        for name in self.scope.names:
            later_name = later.lookup.find(name)
            later_cells = combine_chunks(later.get_text(later_name)) if later_name else repeat_string("", len(later))
            columns[name] = TextColumn(pa.concat_arrays([combine_chunks(training.get_text(name)), later_cells]))
        notation = rows.schema.notation
        combined = Table(columns, list(columns), later.source, later.merge_notation(notation).notation)
        combined = combined.with_decimal(notation.decimal).detect_column_decimals(notation)
        refitted, _ = Checks.fit(combined, self.scope, self.declared)
        if self.scope.ignored:  # only `clean` ignores nothing, and keeps the cells of every column
            refitted = refitted.for_features(column.name for column in self.columns)
        return refitted.having_seen(self)
