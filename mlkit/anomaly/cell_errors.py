"""Cell errors detected by the checks of `clean`, as reasons to flag their rows."""

from collections.abc import Iterator

import numpy as np

from mlkit.anomaly.options import Outliers
from mlkit.anomaly.reasons import ReasonCells
from mlkit.cleaning.checks import Checks, in_passing, scope_of
from mlkit.cleaning.findings import FLAG_THRESHOLD, PARSE_PROBLEMS, CellFindings, ProblemType, TableRepairs
from mlkit.cleaning.log import build_log_entries
from mlkit.core.arrays import Mask
from mlkit.data.dataset import Dataset
from mlkit.data.numbers import parse_numbers
from mlkit.data.roles import parse_declared_types
from mlkit.data.table import Table
from mlkit.data.text import combine_chunks, join_strings, repeat_string, truncate_strings
from mlkit.log_messages import log_row_count
from mlkit.modeling.search import parse_feature_weights

MIN_CONFIDENCE: dict[ProblemType, float] = {
    "misspelling": 0.5,
    "contradiction": 0.8,
    **dict.fromkeys(PARSE_PROBLEMS, FLAG_THRESHOLD),
}
"""Minimum confidence at which each problem flags a row. Set by hand, on injected errors and false positives."""
MIN_COMMON_FRACTION = 0.05
MIN_COMMON_CELLS = 3
"""A format with at least this fraction of a column, and this cell count, is too common to flag a row. Set by hand."""


def fit_checks(table: Table, params: Outliers) -> tuple[Checks, TableRepairs]:
    """Fit the checks to the selected columns. Methods other than auto only need the cells to be parsed."""
    scope = scope_of(table, params)
    names = tuple(name for name in scope.changeable if name != scope.target)
    scope = scope._replace(
        names=names,
        changeable=names,
        target=None,
        compares_rows=params.method == "auto",
        ignored=("sentinel", "gap", "merged cells"),  # the detector scores extreme values; missing is not anomalous
    )
    return Checks.fit(table, in_passing(scope, table), tuple(parse_declared_types(table.lookup, params).values()))


def _find_common_formats(training: Dataset) -> set[tuple[str, ProblemType]]:
    """Return the (column, problem) pairs whose format is too common in `training` to flag a row."""
    checks = training.schema.checks
    assert checks
    min_count = max(MIN_COMMON_CELLS, MIN_COMMON_FRACTION * len(training))
    return {
        key
        for key, cell_count in (*checks.changed, *checks.flagged)
        if cell_count >= min_count and key[1] in PARSE_PROBLEMS
    }


def _is_parsed_equally(table: Table, findings: CellFindings) -> Mask:
    """Return a mask of the cells that every command already parses as their corrected value, such as 8,450 for 8450."""
    decimal = table.notation.get_decimal(findings.column)
    texts = table.columns[findings.column].take(findings.rows).to_text(decimal)
    old, new = (parse_numbers(combine_chunks(strings), decimal).values for strings in (texts, findings.new_values))
    return np.asarray((old == new) & (findings.problem == "other spelling"))


def find_cell_errors(table: Table, queries: Dataset, training: Dataset, params: Outliers) -> Iterator[ReasonCells]:
    """Yield the cell errors of each feature, with row indices into `table`."""
    if not (corrections := queries.corrections):
        return
    schema = training.schema
    weights = parse_feature_weights(schema, params.feature_weights)
    feature_indices = {
        table.lookup.find(feature.name): index for index, feature in enumerate(schema.features) if weights[index] > 0
    }
    common_formats = _find_common_formats(training)
    reported: list[CellFindings] = []
    for findings in (*corrections.changes, *corrections.flagged):
        if findings.column not in feature_indices or findings.problem not in MIN_CONFIDENCE:
            continue
        if (schema.features[feature_indices[findings.column]].name, findings.problem) in common_formats:
            description = "as missing values" if findings.problem != "other spelling" else "from another format"
            log_row_count(
                len(findings), f"read {{}} of {findings.column} {description}; mlkit clean lists them", "cell"
            )
        else:
            reported.append(
                findings.filter(
                    (findings.confidence >= MIN_CONFIDENCE[findings.problem]) & ~_is_parsed_equally(table, findings)
                )
            )
    for entries in build_log_entries([], reported):
        values = table.columns[entries.column].take(entries.rows).to_text(table.notation.decimal)
        phrases = join_strings(entries.column, ' is "', truncate_strings(values), '" (', entries.reasons, ")")
        cell_count = len(entries.rows)
        yield ReasonCells(
            entries.rows,
            np.full(cell_count, feature_indices[entries.column]),
            np.full(cell_count, np.inf),
            phrases,
            entries.new_values,
            repeat_string("", cell_count),
        )
