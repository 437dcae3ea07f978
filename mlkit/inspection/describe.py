"""The `describe` command: each column's type, missing values and range, for a table or a stored model."""

import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlkit.cleaning.checks import Checks, in_passing, scope_of
from mlkit.cleaning.log import build_log_entries
from mlkit.core.arrays import Floats
from mlkit.core.parallel import map_columns
from mlkit.data.column import Column
from mlkit.data.features.base import HISTOGRAM_BINS, Feature
from mlkit.data.result_table import ResultTable
from mlkit.data.roles import (
    IDENTIFIER,
    OPAQUE,
    TARGET,
    ColumnRole,
    assign_roles,
    find_target,
    infer_role,
    parse_declared_types,
)
from mlkit.data.sentinels import describe_sentinel
from mlkit.data.table import Table
from mlkit.inspection.options import Describe
from mlkit.io.archive import is_model_file
from mlkit.io.inputs import InputReader, InputSource
from mlkit.log_messages import format_count, log_warning, quote_text
from mlkit.modeling.base import AnalysisResult
from mlkit.options.base import format_shell_options
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import (
    BarChart,
    Block,
    Cell,
    Chart,
    Examples,
    Histogram,
    Paragraph,
    StretchLayout,
    TableBlock,
    Text,
)
from mlkit.reporting.formatting import MAX_BARS, format_percent, join_names

if TYPE_CHECKING:
    from mlkit.persistence.store import LoadedModel

MAX_CHECKED_ROWS = 10_000
"""Number of leading rows passed to the checks of `clean`. Set by hand, to keep `describe` fast."""

_QUARTILES = ("q1", "median", "q3")
"""Column names of the three quartiles in the result table."""
MAX_RARE_VALUES = 4
"""Maximum rare values listed per column. Set by hand."""
MAX_LEVELS_SHOWN = 4
"""Maximum levels listed as the range of a categorical column. Set by hand."""
FIXED_WIDTH = 47
"""Characters reserved for all columns of the summary table except the name and the range. Set by hand."""


def describe_table(table: Table, params: Describe) -> dict[str, Any]:
    """Return the report on `table`: each column's type, missing values and range, and whether it is a feature."""
    declared = parse_declared_types(table.lookup, params)
    table = replace(table, source=Path(table.source).name)  # errors quoted in the report must not show the directory

    def describe_column(role: ColumnRole) -> dict[str, Any]:
        examined = (
            role
            if role.exclusion_reason in (None, IDENTIFIER, OPAQUE)
            else infer_role(table, role.name, declared.get(role.name), True)
        )
        error = role.error or examined.error
        if examined.encoded:
            feature, values = examined.encoded
            summary = _summarise_feature(feature, values.reshape(len(table), -1))
        else:
            column = Column(table, role.name)
            counts = column.counts[column.is_present()]
            type_name = role.exclusion_reason if role.exclusion_reason in (IDENTIFIER, OPAQUE) else "empty"
            summary = {
                "kind": "unreadable" if error else type_name,
                "missing": len(table) - int(counts.sum()),
                "distinct": len(counts),
            }
        if examined.encoded and (advice := describe_sentinel(examined.encoded.feature)):
            summary["advice"] = str(advice)
            log_warning(advice)
        return _build_entry(role.name, summary, role.exclusion_reason or (str(error) if error else None))

    roles = assign_roles(table, params, find_target(table, params))
    columns = map_columns(describe_column, roles, len(table))
    cell_errors = _count_cell_errors(table, params)
    columns = [column | {"wrong_cells": cell_errors.get(column["column"], [])} for column in columns]
    return {"rows": len(table), "checked_rows": min(len(table), MAX_CHECKED_ROWS), "columns": columns}


def _count_cell_errors(table: Table, params: Describe) -> dict[str, list[dict[str, Any]]]:
    """Return, by column, each problem that `clean` would repair in the leading rows, with a count and an example."""
    table = table.take(np.arange(MAX_CHECKED_ROWS)) if len(table) > MAX_CHECKED_ROWS else table
    scope = in_passing(scope_of(table, params), table)
    _, corrections = Checks.fit(table, scope, tuple(parse_declared_types(table.lookup, params).values()))
    cell_errors = {}
    for entries in build_log_entries(corrections.changes, []):
        problems, first_indices, counts = np.unique(np.asarray(entries.problems), return_index=True, return_counts=True)
        values = (
            table.columns[entries.column].take(entries.rows[first_indices]).to_text(table.notation.decimal).to_pylist()
        )
        cell_errors[entries.column] = [
            {"kind": problem, "cells": int(count), "row": int(table.row_numbers[row]), "value": value}
            for problem, count, row, value in zip(problems, counts, entries.rows[first_indices], values, strict=True)
        ]
    return cell_errors


def _summarise_feature(feature: Feature, values: Floats) -> dict[str, Any]:
    """Return the type, missing count and statistics of `feature`, given its (rows, width) `values`."""
    is_missing = np.isnan(values[:, 0])
    summary = {"kind": feature.type_name, "missing": int(is_missing.sum())}
    return (
        summary
        if is_missing.all()
        else summary | feature.summarize(values[~is_missing] if is_missing.any() else values)
    )


def _build_entry(name: str, summary: dict[str, Any], exclusion_reason: str | None) -> dict[str, Any]:
    blank = dict.fromkeys(("kind", "missing", "distinct", "min", "max", "mean", "quartiles"))
    return {
        "column": name,
        **blank,
        "histogram": [],
        "rare": {},
        **summary,
        "feature": not exclusion_reason,
        "reason": exclusion_reason,
    }


def describe_model(loaded: "LoadedModel") -> dict[str, Any]:
    """Return the report on a stored model: its command, options, format and columns."""
    from mlkit.persistence.store import get_stored_options

    model = loaded.model
    rows = loaded.model.rows
    columns = [
        _build_entry(feature.name, _summarise_feature(feature, rows.get_feature_values(index)), None)
        for index, feature in enumerate(rows.features)
    ]
    if rows.schema.target and rows.labels is not None:
        columns.append(
            _build_entry(rows.schema.target.name, _summarise_feature(rows.schema.target, rows.labels[:, None]), TARGET)
        )
    options = {
        name: value
        for name, value in get_stored_options(model.params).items()
        if name in model.params.get_non_defaults()
    }
    checks = rows.schema.checks
    return {
        **({"dependencies": [list(pair) for pair in checks.dependencies]} if checks and checks.dependencies else {}),
        "command": model.params.command,
        "format": loaded.format_version,
        "flags": options,
        "rows": len(rows),
        "columns": columns,
    }


def _format_rare_values(column: dict[str, Any]) -> str:
    shown = [f"{value[:30]} ({count:,})" for value, count in column["rare"].items()][:MAX_RARE_VALUES]
    omitted_count = column["rare_count"] - len(shown)
    return ", ".join(shown) + (f" and {omitted_count:,} more" if omitted_count else "")


class DescriptionReport(BaseReport):
    """A report of each column's type, missing values and range, and why any column is not a feature."""

    @property
    def title(self) -> str:
        return "What the model holds" if "command" in self.data else "What the table holds"

    @property
    def _incomplete_columns(self) -> list[dict[str, Any]]:
        """The columns with missing values, by descending missing count."""
        return sorted(
            (column for column in self.data["columns"] if column["missing"]), key=lambda column: -column["missing"]
        )

    def summarize(self) -> list[str]:
        columns = self.data["columns"]
        row_count = self.data["rows"]
        subject = f"This {self.data['command']} model holds" if "command" in self.data else "The table has"
        sentences = [f"{subject} {format_count(row_count, 'row')}."]
        if not columns:
            return sentences
        missing_count = sum(column["missing"] for column in self._incomplete_columns)
        missing_text = (
            f"{format_percent(missing_count / (row_count * len(columns)))} of its cells are empty"
            if missing_count
            else "no cell is empty"
        )
        sentences = [
            f"{subject} {format_count(row_count, 'row')} and {format_count(len(columns), 'column')}, "
            f"and {missing_text}."
        ]
        if missing_count:
            worst = self._incomplete_columns[0]
            sentences.append(
                f"The emptiest column is {worst['column']}, "
                f"with {format_percent(worst['missing'] / row_count)} missing."
            )
        if error_columns := [column for column in columns if column.get("wrong_cells")]:
            cell_count = sum(error["cells"] for column in error_columns for error in column["wrong_cells"])
            checked = self.data["checked_rows"]
            scope_text = f" of the first {checked:,} rows" * (checked < row_count)
            names = join_names([column["column"] for column in error_columns])
            verb = "looks" if cell_count == 1 else "look"
            sentences.append(f"{format_count(cell_count, 'cell')}{scope_text} {verb} wrong, in {names}.")
        if unused := [column["column"] for column in columns if not column["feature"]]:
            sentences.append(f"Rows are compared without {join_names(unused)}.")
        return sentences

    def build_charts(self) -> list[Chart]:
        if missing_fractions := [
            (column["column"], column["missing"] / self.data["rows"]) for column in self._incomplete_columns
        ]:
            return [
                BarChart(
                    missing_fractions[:MAX_BARS], "share of cells that are empty, the most first", is_percentage=True
                )
            ]
        type_counts = Counter(column["kind"] for column in self.data["columns"])
        return [BarChart(type_counts.most_common(), "columns of each kind")] if type_counts else []

    def to_table(self) -> ResultTable:
        names = ("column", "kind", "missing", "distinct", "min", "max", "mean", "feature", "reason")
        records = [
            column | dict(zip(_QUARTILES, column["quartiles"] or (), strict=False)) | {"rare": "|".join(column["rare"])}
            for column in self.data["columns"]
        ]
        return self.tabulate_records(records, (*names, *_QUARTILES, "rare"))

    def _format_cell(self, value: float | str | None) -> str:
        """Format `value` without thousands separators, since it may be a year."""
        if value is None or isinstance(value, str):
            return value or ""
        if self.decimals is not None:
            return f"{value:.{self.decimals}f}"
        return f"{value:.0f}" if 1e5 < abs(value) < 1e15 else f"{value:g}"

    def _build_row(self, column: dict[str, Any]) -> list[Cell]:
        name = column["column"] if column["feature"] else Text(column["column"] + "*", "faint")
        cells = [self.format_value(column[key]) for key in ("kind", "missing", "distinct")]
        value_range: Cell = Examples(column.get("commonest", [])[:MAX_LEVELS_SHOWN], column["distinct"] or 0)
        if column["min"] is not None:
            value_range = " to ".join(dict.fromkeys(map(self._format_cell, (column["min"], column["max"]))))
        return [name, *cells, value_range, Histogram(column["histogram"])]

    def _build_summary(self) -> Paragraph:
        columns = self.data["columns"]
        reasons: dict[str, list[str]] = {}
        for column in columns:
            reasons.setdefault(column["reason"], []).append(column["column"])
        features = sum(column["feature"] for column in columns)
        counts = f"{self.data['rows']:,} rows; {features:,} of {len(columns):,} columns are features"
        counts = counts if columns else format_count(self.data["rows"], "row")
        return Paragraph([counts, *(f"* {', '.join(names)}: {reason}" for reason, names in reasons.items() if reason)])

    def build_blocks(self) -> list[Block]:
        columns = self.data["columns"]
        blocks: list[Block] = []
        if "command" in self.data:
            options = dict(self.data["flags"])
            words = [self.data["command"], *filter(None, [options.pop("steps", None)])]
            command = f"mlkit {shlex.join(words)} {format_shell_options(options)}"
            blocks.append(Paragraph([Text(command, "strong"), f"model format {self.data['format']}"]))
        # Long names reduce the width of the range column first, and then of the histogram.
        longest_name = max((len(column["column"]) for column in columns), default=0)
        fit = StretchLayout(min_width=11, reserved_width=FIXED_WIDTH + longest_name, optional_width=HISTOGRAM_BINS + 2)
        header = ("column", "kind", "missing", "distinct", "range", "histogram")
        if columns:
            blocks.append(TableBlock(header, list(map(self._build_row, columns)), left=(0, 1, 4, 5), fit=fit))
        if numeric := [column for column in columns if column["quartiles"]]:
            rows = [
                [column["column"], *map(self._format_cell, [column["mean"], *column["quartiles"]])]
                for column in numeric
            ]
            blocks.append(TableBlock(("column", "mean", "25%", "median", "75%"), rows))
        if rare := [(column["column"], _format_rare_values(column)) for column in columns if column["rare"]]:
            blocks.append(TableBlock(("column", "rare values (rows)"), rare, left=(0, 1)))
        return [*blocks, *self._build_error_blocks(), *self._build_dependency_blocks(), self._build_summary()]

    def _build_error_blocks(self) -> list[Block]:
        rows = [
            [
                column["column"],
                error["kind"],
                self.format_value(error["cells"]),
                f"{quote_text(error['value'])} in row {error['row']:,}",
            ]
            for column in self.data["columns"]
            for error in column.get("wrong_cells", ())
        ]
        if not rows:
            return []
        checked = self.data["checked_rows"]
        footnote = "mlkit clean mends these" + (
            f"; the first {checked:,} rows were checked" * (checked < self.data["rows"])
        )
        return [TableBlock(("column", "wrong cells", "count", "for example"), rows, left=(0, 1, 3), notes=[footnote])]

    def _build_dependency_blocks(self) -> list[Block]:
        determinants: dict[str, list[str]] = {}
        for determinant, dependent in self.data.get("dependencies", ()):
            determinants.setdefault(dependent, []).append(determinant)
        rows = [[name, ", ".join(sources)] for name, sources in determinants.items()]
        return [TableBlock(("column", "follows from"), rows, left=(0, 1))] if rows else []


def run_describe(data: InputSource, params: Describe, inputs: InputReader) -> AnalysisResult:
    """Return the description of a table, or of a stored model."""
    if isinstance(data, Path) and is_model_file(data):
        from mlkit.persistence.store import load_model

        report = describe_model(load_model(data))
    else:
        table = inputs.read(data)
        report = describe_table(table, inputs.drop_absent_target(table, params))
    return AnalysisResult(DescriptionReport(report, params.decimals))
