"""Report of the clean command, by column and problem type."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlkit.data.result_table import ResultTable
from mlkit.log_messages import format_count
from mlkit.modeling.base import ReviewLog
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import BarChart, Block, Cell, Chart, Examples, Paragraph, StretchLayout, TableBlock, Text
from mlkit.reporting.formatting import MAX_BARS, truncate_text
from mlkit.reporting.logs import MAX_LOG_ROWS, concat_logs, describe_omitted, truncate_cell

MAX_EXAMPLES = 3
"""Maximum number of examples per summary row. Heuristic."""
MAX_EXAMPLE_LENGTH = 30
"""Maximum length of a value in an example. Heuristic."""
RESERVED_WIDTH = 38
"""Characters reserved in the summary table for everything but the column names and examples. Heuristic."""
MAX_PROBLEM_TYPES = 3
"""Maximum number of problem types named in a sentence. Heuristic."""
_DETAIL_COLUMNS = ("row", "column", "value", "new_value", "reason", "kind", "action")
_WHOLE_ROW = "(whole row)"


def _format_detail_value(value: str) -> str:
    return f'"{truncate_cell(value)}"' if value != value.strip() else truncate_cell(value)


def _format_most_common(counts: Counter[str]) -> str:
    most_common = counts.most_common(MAX_PROBLEM_TYPES)
    if other_count := counts.total() - sum(count for _, count in most_common):
        most_common.append(("others", other_count))
    return ", ".join(f"{name} ({count:,})" for name, count in most_common)


def _format_example_value(value: str) -> str:
    if not value or value != value.strip():
        return f'"{value[:MAX_EXAMPLE_LENGTH]}"'
    return truncate_text(value, MAX_EXAMPLE_LENGTH)


def _format_example(value: str, new_value: str, action: str, reason: str) -> str:
    if action == "repaired":
        return f"{_format_example_value(value)} → {_format_example_value(new_value)}"
    if not value:
        return reason
    return (
        f"{_format_example_value(value)} ({_format_example_value(new_value)}?)"
        if new_value
        else _format_example_value(value)
    )


def summarize_changes(logs: Sequence[ResultTable]) -> dict[str, Any]:
    """Return the cell count and most frequent examples in `logs`, per column, problem type and action."""
    keys = ["column", "kind", "action"]
    names = [*keys, "value", "new_value", "reason"]
    log = concat_logs(logs, names)
    value_counts = log.group_by(names[:-1], use_threads=False).aggregate([("reason", "first"), ([], "count_all")])
    frame = value_counts.to_pandas().sort_values("count_all", ascending=False, kind="stable")
    findings = []
    for (column, problem, action), group in frame.groupby(keys, sort=False):
        head = group[:MAX_EXAMPLES]
        examples = [_format_example(row.value, row.new_value, action, row.reason_first) for row in head.itertuples()]
        cell_count = int(group["count_all"].sum())
        findings.append(
            {
                "column": column,
                "kind": problem,
                "action": action,
                "cells": cell_count,
                "distinct": len(group),
                "examples": examples,
            }
        )
    return {"findings": sorted(findings, key=lambda finding: (finding["action"] == "flagged", -finding["cells"]))}


class CleaningReport(BaseReport):
    """Summary report of the changed and flagged cells."""

    def __init__(self, reviews: Sequence[ReviewLog]) -> None:
        self.logs = [review.log for review in reviews]
        super().__init__(
            summarize_changes(self.logs) | {"rows": sum(review.statistics["rows"] for review in reviews)}, None
        )

    def _count_cells(self, key: str, *actions: str) -> Counter[str]:
        """Count the cells with one of `actions`, grouped by `key` ("column" or "kind")."""
        counts: Counter[str] = Counter()
        for finding in self.data["findings"]:
            if finding["action"] in actions:
                counts[finding[key] or _WHOLE_ROW] += finding["cells"]
        return counts

    @property
    def title(self) -> str:
        return "What cleaning changed"

    def summarize(self) -> list[str]:
        table_phrase = f"a table of {format_count(self.data['rows'], 'row')}"
        changed = self._count_cells("column", "repaired", "emptied")
        if not self.data["findings"]:
            return [f"Cleaning found no wrong cell in {table_phrase}."]
        opening = (
            f"Cleaning changed {format_count(changed.total(), 'cell') if changed else 'no cell'} in {table_phrase}"
        )
        flagged = self._count_cells("kind", "flagged").total()
        sentences = [f"{opening}, and flagged {flagged:,} for a person to check." if flagged else f"{opening}."]
        descriptions = {
            "repaired": "Repaired, since the right value was clear",
            "emptied": "Emptied, since the value cannot be used",
            "flagged": "Flagged, and left for a person to decide",
        }
        for action, description in descriptions.items():
            if counts := self._count_cells("kind", action):
                sentences.append(
                    f"{description}: {format_count(counts.total(), 'cell')}. By kind: {_format_most_common(counts)}."
                )
        return sentences

    def build_charts(self) -> list[Chart]:
        charts: list[Chart] = []
        for verb, actions in {"changed": ("repaired", "emptied"), "flagged": ("flagged",)}.items():
            if counts := self._count_cells("column", *actions):
                qualifier = (
                    f"in the top {MAX_BARS} of {len(counts):,} columns" if len(counts) > MAX_BARS else "by column"
                )
                charts.append(BarChart(counts.most_common(MAX_BARS), f"cells {verb}, {qualifier}"))
        return charts

    def build_page_blocks(self) -> list[Block]:
        return [*self.build_blocks(), *self._build_detail_blocks()]

    def _build_detail_blocks(self) -> list[Block]:
        """Return tables of flagged and changed cells, sampled round-robin so that rare columns and problems appear."""
        log = concat_logs(self.logs, _DETAIL_COLUMNS).to_pandas()
        ranks = log.groupby(["column", "kind", "action"], sort=False).cumcount().to_numpy()
        shown = log.iloc[np.sort(np.argsort(ranks, kind="stable")[:MAX_LOG_ROWS])]
        changed: list[list[Cell]] = []
        flagged: list[list[Cell]] = []
        for row, column, value, new_value, reason, _, action in shown.to_numpy().tolist():
            empty = Text("(empty)" if column else "", "faint")
            leading_cells: list[Cell] = [row, column or _WHOLE_ROW, _format_detail_value(value) or empty]
            if action == "flagged":
                flagged.append([*leading_cells, _format_detail_value(new_value), truncate_cell(reason)])
            else:
                changed.append(
                    [
                        *leading_cells,
                        Text(_format_detail_value(new_value), "good") if new_value else empty,
                        truncate_cell(reason),
                    ]
                )
        tables = [
            TableBlock(("row", "column", "value", "perhaps", "why"), flagged, range(5), "cells to check"),
            TableBlock(("row", "column", "was", "now", "why"), changed, range(5), "changed cells"),
        ]
        notes = describe_omitted(len(shown), len(log), "cell", "the first of each column and kind")
        return [*([Paragraph(notes)] if notes else []), *(table for table in tables if table.rows)]

    def to_table(self) -> ResultTable:
        return self.tabulate_records(self.data["findings"], ("column", "kind", "action", "cells"))

    def build_blocks(self) -> list[Block]:
        findings = self.data["findings"]
        rows = [
            [
                finding["column"],
                finding["kind"],
                Text(finding["action"], "faint" if finding["action"] == "flagged" else "plain"),
                self.format_value(finding["cells"]),
                Examples(finding["examples"], finding["distinct"]),
            ]
            for finding in findings
        ]
        layout = StretchLayout(
            min_width=16,
            reserved_width=RESERVED_WIDTH + max((len(finding["column"]) for finding in findings), default=0),
        )
        return (
            [TableBlock(("column", "kind", "action", "cells", "for example"), rows, left=(0, 1, 2, 4), fit=layout)]
            if rows
            else []
        )
