"""The match model: joins each row to its match in another table, or groups the duplicates within one table."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mlkit.core.arrays import Ints, enumerate_within_groups
from mlkit.core.lazy import lazy
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import get_display_columns
from mlkit.data.fields import NumberField, ResultField
from mlkit.data.result_table import ResultTable, build_result, check_new_names, make_escaped_field
from mlkit.data.schema import Schema
from mlkit.data.storage import TextColumn
from mlkit.data.table import Table
from mlkit.errors import Advice, UsageError
from mlkit.linkage.candidates import budget_for
from mlkit.linkage.duplicates import find_duplicates
from mlkit.linkage.fields import MatchField, choose_fields, filled_cells
from mlkit.linkage.options import Match
from mlkit.linkage.pairs import MatchCandidates
from mlkit.linkage.records import Records
from mlkit.linkage.review import MatchOutcome, take_cells, to_row_numbers
from mlkit.linkage.weights import MatchWeights
from mlkit.log_messages import RowCountMessage, format_count, format_list, log_info
from mlkit.modeling.base import Model, ReviewLog, StepResult

PROBABILITY_DECIMALS = 6
"""Decimals of match_probability; further digits would be noise."""


def _format_match_counts(match_count: int, doubtful_count: int, row_count: int) -> str:
    return f"matched {match_count:,} of {format_count(row_count, 'row')}; {doubtful_count:,} doubtful"


def _format_compared_fields(names: list[str]) -> str:
    return f"compared {format_list(names)}"


def _build_result(output: ResultTable, params: Match, outcome: MatchOutcome) -> StepResult:
    review = ReviewLog(params.command, outcome.build_log(), outcome.compute_statistics())
    return StepResult(output, review.log if params.log else None, review=review)


def select_shown_columns(other: Table, params: Match) -> list[str]:
    """Return the columns of `other` that are added to the output."""
    return list(other.lookup.select(params.show, "show")) if params.show else other.names


def list_duplicate_columns(params: Match) -> list[str]:
    """Return the names of the columns that are added without --with."""
    return [] if params.drop else ["duplicate_group", "duplicate_count", *["explanation"] * params.explain]


def list_joined_columns(shown: list[str], params: Match) -> list[str]:
    """Return the added column names. `row` and `probability` in `shown` get a trailing underscore to avoid a clash."""
    other_names = [f"match_{name}{'_' * (name in ('row', 'probability'))}" for name in shown]
    return ["match_row", "match_probability", *other_names, *["explanation"] * params.explain]


@dataclass(frozen=True, eq=False)
class Matcher(Model[Match]):
    """Fitted model of match. `rows` holds the other table as text."""

    fields: tuple[MatchField, ...]
    weights: MatchWeights
    shown_columns: tuple[str, ...]
    """Columns of the other table that are added to the output."""
    posting_budget: int
    """Number of index postings scanned per row."""
    source: Table | None = field(default=None, compare=False)
    """The other table with its original dtypes; not persisted."""

    @classmethod
    def fit(cls, rows: Dataset, params: Match, only_for: Dataset | None = None) -> Self:
        raise UsageError("match learns from two tables", Advice("name the other one with --with", requires="--with"))

    @classmethod
    def fit_tables(cls, table: Table, other: Table, params: Match) -> tuple[Self, StepResult]:
        """Fit the model on `table` and `other`, and return it with the rows of `table` joined to their matches."""
        shown = select_shown_columns(other, params)
        check_new_names(table, list_joined_columns(shown, params), params.prefix)
        fields = choose_fields(table, other, params)
        budget = budget_for(max(len(table), len(other)))
        pairs = MatchCandidates.of(Records(fields, table, other), budget, params.one_to_one)
        stored_names = {*shown, *(name for match_field in fields for name in match_field.columns[1])}
        cells = get_display_columns(other, [name for name in other.names if name in stored_names])
        rows = Dataset.from_points(Schema((), other.notation), np.empty((len(other), 0)))
        rows = replace(rows, display_columns=cells, sheet_rows=other.sheet_rows)
        model = cls(params, rows, fields, pairs.weights, tuple(shown), budget, other)
        return model, model._join_matches(table, pairs)

    @property
    def input_names(self) -> list[str]:
        return [name for match_field in self.fields for name in match_field.columns[0]]

    def refit(self, rows: Dataset) -> Self:
        return replace(self, rows=rows, source=None)

    def check_queries(self, queries: Dataset) -> None:
        """Skip the mismatch warning: the match probabilities already measure dissimilarity."""

    @lazy
    def other_table(self) -> Table:
        """The table that queries are matched against."""
        if self.source is not None:
            return self.source
        columns = {name: TextColumn(cells) for name, cells in self.rows.display_columns}
        table = Table(columns, list(columns), "the stored rows", self.rows.schema.notation, is_decimal_given=True)
        return table.with_sheet_rows(self.rows.sheet_rows)

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        records = Records(self.fields, table, self.other_table)
        return self._join_matches(
            table, MatchCandidates.of(records, self.posting_budget, self.params.one_to_one, self.weights)
        )

    def _join_matches(self, table: Table, pairs: MatchCandidates) -> StepResult:
        params = self.params
        choices = pairs.choices(params.threshold, params.one_to_one)
        log_info(RowCountMessage(_format_compared_fields, [match_field.name for match_field in self.fields]))
        outcome = MatchOutcome(table, self.other_table, self.fields, self.weights, pairs.agreement, choices)
        log_info(
            RowCountMessage(
                _format_match_counts, int(choices.is_match.sum()), int(outcome.is_doubtful.sum()), len(table)
            )
        )
        matched = np.where(choices.is_match, choices.other_row, -1)
        shown = list(self.shown_columns)
        added: list[ResultField] = [
            to_row_numbers(matched),
            NumberField(choices.probability.round(PROBABILITY_DECIMALS)),
        ]
        added += [take_cells(self.other_table, name, matched) for name in shown]
        if params.explain:
            added.append(make_escaped_field(outcome.explain_matches()))
        output = build_result(table, params, dict(zip(list_joined_columns(shown, params), added, strict=True)))
        return _build_result(
            replace(output, provenance=output.provenance | self.other_table.provenance), params, outcome
        )


def _find_most_complete_rows(table: Table, groups: Ints) -> Ints:
    """Return, in table order, the row of each group with the fewest missing values. Ties go to the first."""
    order = np.lexsort((-filled_cells(table), groups))
    return np.sort(order[enumerate_within_groups(groups[order]) == 0])


def deduplicate_table(table: Table, params: Match) -> StepResult:
    """Return the rows of `table` with their duplicate groups."""
    params.reject_options("one_to_one show", "without --with")
    names = list_duplicate_columns(params)
    check_new_names(table, names, params.prefix)
    fields = choose_fields(table, table, params)
    groups, weights, choices, agreement = find_duplicates(Records(fields, None, table), params.threshold)
    outcome = MatchOutcome(table, table, fields, weights, agreement, choices)
    sizes = np.bincount(groups)
    log_info(_format_compared_fields([match_field.name for match_field in fields]))
    log_info(
        f"found {format_count(len(table) - len(sizes), 'duplicate')} in "
        f"{format_count(np.count_nonzero(sizes > 1), 'group')}"
    )
    added: list[ResultField] = [NumberField(groups + 1), NumberField(sizes[groups])]
    if params.explain:
        added.append(make_escaped_field(outcome.explain_matches()))
    output = build_result(table, params, dict(zip(names, added, strict=False)))
    if params.drop or params.only:
        output = output.take(
            _find_most_complete_rows(table, groups) if params.drop else np.flatnonzero(sizes[groups] > 1)
        )
    return _build_result(output, params, outcome)
