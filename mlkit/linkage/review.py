"""Review output for matches: explanations, the log of pairs, and the evidence per column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, divide, subsample_evenly
from mlkit.data.fields import IntegerField, NumberField, PassthroughField, ResultField, TextField
from mlkit.data.formatting import format_numbers, format_thousands
from mlkit.data.result_table import ResultTable, build_report_table
from mlkit.data.storage import ArrowColumn
from mlkit.data.table import Dialect, Table
from mlkit.data.text import (
    StringArray,
    join_strings,
    repeat_string,
    replace_strings,
    select_strings,
    take_as_dictionary,
    to_string_array,
)
from mlkit.linkage.fields import MatchField
from mlkit.linkage.pairs import Choices
from mlkit.linkage.weights import Agreement, MatchWeights

DOUBTFUL_RANGE = (0.2, 0.8)
"""Probability range in which a pair needs manual review, whether or not it is a match. Heuristic."""
MATCH_STATUSES = ("no match", "doubtful, no match", "doubtful match", "match")
MAX_SUMMARY_MATCHES = 20_000
"""Maximum number of matches from which the per-column statistics are computed. Heuristic."""
BITS_PER_NAT = 1 / np.log(2)


def take_cells(table: Table, name: str, rows: Ints) -> ResultField:
    """Return the unmodified cells of column `name` at `rows`. Index -1 gives a missing value."""
    cells = table.columns[name].take(rows.clip(0))
    cells = cells.with_missing(np.flatnonzero(rows < 0)) if (rows < 0).any() else cells
    if isinstance(cells, ArrowColumn):
        cells = replace(cells, field=None)  # the Parquet field has the column's old name
    return PassthroughField(replace(table, columns={name: cells}, dialect=Dialect(), index_names=()), name)


def to_row_numbers(rows: Ints) -> IntegerField:
    """Convert row indices to 1-based row numbers, with a missing value for -1."""
    return IntegerField(np.where(rows < 0, np.nan, rows + 1))


def _describe_agreement(name: str, similarity: Floats, evidence: Floats) -> StringArray:
    percentages = join_strings(format_numbers(np.floor(100 * similarity)), "% alike")
    descriptions = select_strings(similarity == 1, "same", select_strings(similarity == 0, "differs", percentages))
    bits = np.rint(BITS_PER_NAT * evidence)
    weight = join_strings(select_strings(bits > 0, " (+", " ("), format_numbers(bits), ")")
    return join_strings(f"{name} ", select_strings(np.isnan(similarity), "missing", join_strings(descriptions, weight)))


@dataclass(frozen=True, eq=False)
class MatchOutcome:
    """Best candidate of each row, with the agreement and weights that selected it."""

    table: Table
    other: Table
    fields: Sequence[MatchField]
    weights: MatchWeights
    agreement: Agreement
    choices: Choices

    @property
    def is_doubtful(self) -> Mask:
        """Mask of the rows whose match probability lies within `DOUBTFUL_RANGE`."""
        return (self.choices.probability > DOUBTFUL_RANGE[0]) & (self.choices.probability < DOUBTFUL_RANGE[1])

    def explain_matches(self) -> StringArray:
        """Return, per row, each field's agreement with the best candidate, and the runner-up row."""
        choices = self.choices
        rows = np.flatnonzero(choices.pair >= 0)
        best = self.agreement.take(choices.pair[rows])
        evidence = self.weights.evidence(best)
        phrases = [
            _describe_agreement(field.name, best.similarity[:, index], evidence[:, index])
            for index, field in enumerate(self.fields)
        ]
        cited_rows = self.other.cited_rows
        prefix = join_strings(
            select_strings(choices.is_match[rows], "row ", "nearest is row "),
            format_thousands(cited_rows[choices.other_row[rows]]),
            ": ",
        )
        probabilities = format_numbers(choices.runner_up_probability[rows], decimals=2)
        runner_up = join_strings(
            "; next is row ", format_thousands(cited_rows[choices.runner_up[rows]]), " (", probabilities, ")"
        )
        texts = join_strings(
            prefix, join_strings(*phrases, separator=", "), select_strings(choices.runner_up[rows] < 0, "", runner_up)
        )
        return replace_strings(repeat_string("no row has a rare term in common", len(choices.pair)), rows, texts)

    def compute_statistics(self) -> dict[str, Any]:
        """Return each field's agreement rate among the matches, and its evidence in bits for and against a match."""
        matches = self.agreement.take(subsample_evenly(self.choices.pair[self.choices.is_match], MAX_SUMMARY_MATCHES))
        present_counts = np.count_nonzero(~np.isnan(matches.similarity), axis=0)
        statistics = {
            "same": divide(np.count_nonzero(matches.similarity == 1, axis=0), present_counts),
            "mean_bits": divide(BITS_PER_NAT * self.weights.evidence(matches).sum(axis=0), present_counts),
            "bits_if_unlike": BITS_PER_NAT * np.log(self.weights.level_shares[:, 0]),
        }
        columns = [
            {"column": field.name, "kind": field.kind}
            | {key: float(values[index]) for key, values in statistics.items()}
            for index, field in enumerate(self.fields)
        ]
        return {"columns": columns, "within_one_table": self.other is self.table}

    def build_log(self) -> ResultTable:
        """Return one log row per input row, with its compared cells beside those of its best candidate."""
        table, choices = self.table, self.choices
        status_codes = np.where(choices.is_match, 3 - self.is_doubtful, self.is_doubtful)
        columns: dict[str, ResultField] = {
            "row": NumberField(table.row_numbers),
            "candidate_row": to_row_numbers(choices.other_row),
            "probability": NumberField(choices.probability.round(3)),
            "verdict": TextField(take_as_dictionary(to_string_array(MATCH_STATUSES), status_codes)),
        }
        for field in self.fields:
            for name, other_name in zip(*field.columns, strict=True):
                columns[f"input_{name}"] = take_cells(table, table.lookup.require(name, "on"), np.arange(len(table)))
                columns[f"other_{name}"] = take_cells(self.other, other_name, choices.other_row)
        return replace(build_report_table(columns), notation=table.notation)
