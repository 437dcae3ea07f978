"""Report of the match command: match counts, evidence per column, and example pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mlkit.data.result_table import ResultTable
from mlkit.log_messages import format_count
from mlkit.modeling.base import ReviewLog
from mlkit.reporting.base import BaseReport
from mlkit.reporting.blocks import Bar, BarChart, Block, Cell, Chart, Paragraph, StretchLayout, TableBlock, Text
from mlkit.reporting.formatting import format_percent, join_names, truncate_text
from mlkit.reporting.logs import describe_omitted, get_text_column, truncate_cell

MAX_PAIR_LINES = 14
"""Approximate line limit for the example pairs. Heuristic, to fit a 24-line terminal."""
MAX_PAIR_CELL_LENGTH = 70
"""Maximum length of a cell in a pair. Heuristic: two lines of half a screen."""
RESERVED_WIDTH = 52
"""Characters reserved in the evidence table for everything but the column names and bars. Heuristic."""
MAX_PAIRS = 50
"""Maximum number of doubtful pairs on a page. Heuristic: more are better filtered in a spreadsheet."""
_STATUS_LABELS = {
    "match": "matched",
    "doubtful match": "matched, but doubtful",
    "doubtful, no match": "not matched, but close",
    "no match": "not matched",
}


def _extract_pairs(log: ResultTable, rows: Any) -> list[dict[str, Any]]:
    subset = log.take(rows)
    cells = {name: get_text_column(subset, name).to_pylist() for name in subset.header}
    names = [name.removeprefix("input_") for name in subset.header if name.startswith("input_")]
    return [
        {key: cells[key][index] for key in ("row", "candidate_row", "probability", "verdict")}
        | {"cells": [[name, cells[f"input_{name}"][index], cells[f"other_{name}"][index]] for name in names]}
        for index in range(len(rows))
    ]


def summarize_matches(reviews: Sequence[ReviewLog]) -> dict[str, Any]:
    """Return the row count per match status, the evidence per column, and the first pairs."""
    status_counts: Counter[str] = Counter()
    for review in reviews:
        status_counts.update(
            {
                entry["values"]: entry["counts"]
                for entry in pc.value_counts(get_text_column(review.log, "verdict")).to_pylist()
            }
        )
    log = reviews[0].log
    statistics = reviews[0].statistics
    is_shown = np.asarray(pc.not_equal(get_text_column(log, "verdict"), "no match")) | (
        not statistics["within_one_table"]
    )
    shown = np.flatnonzero(is_shown)[: max(1, MAX_PAIR_LINES // len(statistics["columns"]))]
    return {
        "rows": status_counts.total(),
        "matched": status_counts["match"] + status_counts["doubtful match"],
        "doubtful": status_counts["doubtful match"] + status_counts["doubtful, no match"],
        "verdicts": {status: status_counts[status] for status in _STATUS_LABELS},
        **statistics,
        "pairs": _extract_pairs(log, shown),
    }


def _parse_probability(pair: dict[str, Any]) -> float:
    return float(pair["probability"].replace(",", "."))


class MatchReport(BaseReport):
    """Summary report of the matches."""

    def __init__(self, reviews: Sequence[ReviewLog]) -> None:
        super().__init__(summarize_matches(reviews), None)
        self.logs = [review.log for review in reviews]

    @property
    def title(self) -> str:
        return "Duplicates in the table" if self.data["within_one_table"] else "Matches between the two tables"

    def summarize(self) -> list[str]:
        data = self.data
        outcome = "have a duplicate" if data["within_one_table"] else "found a match in the other table"
        fraction = data["matched"] / max(data["rows"], 1)
        sentences = [
            f"{data['matched']:,} of {format_count(data['rows'], 'row')} ({format_percent(fraction)}) {outcome}."
        ]
        if data["doubtful"]:
            accepted_count = data["verdicts"]["doubtful match"]
            sentences.append(
                f"A person should check {format_count(data['doubtful'], 'doubtful row')}: "
                f"{accepted_count:,} matched and {data['doubtful'] - accepted_count:,} not."
            )
        else:
            sentences.append("No row is doubtful.")
        if informative := sorted(
            (column for column in data["columns"] if column["mean_bits"] > 0), key=itemgetter("mean_bits")
        ):
            names = join_names([column["column"] for column in informative[::-1][:3]])
            sentences.append(f"The matches rest most on {names}.")
        return sentences

    def build_charts(self) -> list[Chart]:
        bars = [(_STATUS_LABELS[status], count) for status, count in self.data["verdicts"].items()]
        return [BarChart(bars, "rows, by outcome")]

    def _iter_doubtful_pairs(self) -> Iterator[dict[str, Any]]:
        for log in self.logs:
            is_doubtful = np.asarray(pc.starts_with(get_text_column(log, "verdict"), "doubtful"))
            yield from _extract_pairs(log, np.flatnonzero(is_doubtful)[:MAX_PAIRS])

    def _build_pair_table(self, pair: dict[str, Any]) -> TableBlock:
        """Return a table that compares the cells of `pair`. Equal cells are faint, so that differences stand out."""
        rows = [
            [
                name,
                *(
                    Text(truncate_cell(cell), "faint" if value == other_value else "plain")
                    for cell in (value, other_value)
                ),
            ]
            for name, value, other_value in pair["cells"]
        ]
        other_row = f"{'row' if self.data['within_one_table'] else 'other row'} {pair['candidate_row']}"
        title = f"Row {pair['row']}: {_STATUS_LABELS[pair['verdict']]} ({_parse_probability(pair):.0%} likely)"
        return TableBlock(("", f"row {pair['row']}", other_row), rows, range(3), title, fit="pair")

    def _build_doubtful_blocks(self) -> list[Block]:
        """Return the first doubtful rows, each beside its best candidate. A mutual pair appears once."""
        pairs = list(islice(self._iter_doubtful_pairs(), MAX_PAIRS))
        if not pairs:
            return []
        notes = describe_omitted(len(pairs), self.data["doubtful"], "doubtful row", "from the top")
        if self.data["within_one_table"]:
            pairs = list({frozenset((pair["row"], pair["candidate_row"])): pair for pair in reversed(pairs)}.values())
            pairs.sort(key=lambda pair: int(pair["row"]))
        heading = Paragraph([Text("The doubtful rows, each beside its best candidate", "strong"), *notes])
        return [heading, *map(self._build_pair_table, pairs)]

    def to_table(self) -> ResultTable:
        return self.tabulate_records(self.data["columns"], ("column", "kind", "same", "mean_bits", "bits_if_unlike"))

    def build_pair_blocks(self) -> list[Block]:
        """Return the first rows, each beside its best candidate."""
        lines: list[list[Cell]] = []
        for pair in self.data["pairs"]:
            is_match = "no match" not in pair["verdict"]
            probability = Text(f"{_parse_probability(pair):.2f}", "good" if is_match else "faint")
            pair_cells: list[Cell] = [pair["row"], pair["candidate_row"] if is_match else "none", probability]
            for name, value, other_value in pair["cells"]:
                candidate = Text(truncate_text(other_value, MAX_PAIR_CELL_LENGTH), "plain" if is_match else "faint")
                lines.append(
                    [pair_cells[0], name, truncate_text(value, MAX_PAIR_CELL_LENGTH), candidate, *pair_cells[1:]]
                )
                pair_cells = ["", "", ""]
        notes = ["-o FILE or a pipe gets all the rows"]
        return [
            TableBlock(("row", "column", "value", "best candidate", "match", "chance"), lines, (1, 2, 3), notes=notes)
        ]

    def build_blocks(self) -> list[Block]:
        data = self.data
        verb = "have a duplicate" if data["within_one_table"] else "matched"
        heading = (
            f"{data['matched']:,} of {format_count(data['rows'], 'row')} {verb}; {data['doubtful']:,} are doubtful"
        )
        return [Paragraph([Text(heading, "strong")]), *self._build_evidence_blocks()]

    def build_page_blocks(self) -> list[Block]:
        return [*self._build_evidence_blocks(), *self._build_doubtful_blocks()]

    def _build_evidence_blocks(self) -> list[Block]:
        blocks: list[Block] = []
        if columns := [column for column in self.data["columns"] if not np.isnan(column["mean_bits"])]:
            max_bits = max(1, *(column["mean_bits"] for column in columns))
            rows: list[list[Cell]] = [
                [
                    column["column"],
                    column["kind"],
                    f"{column['same']:.0%}",
                    f"{column['bits_if_unlike']:+.1f}",
                    f"{column['mean_bits']:+.1f}",
                    Bar(max(0, column["mean_bits"]) / max_bits),
                ]
                for column in sorted(columns, key=lambda column: -column["mean_bits"])
            ]
            layout = StretchLayout(
                min_width=5,
                max_width=20,
                reserved_width=RESERVED_WIDTH + max(len(column["column"]) for column in columns),
            )
            notes = ["in bits: each one doubles or halves the odds of a match against chance"]
            header = ("column", "kind", "same", "if unlike", "in a match", "")
            blocks.append(TableBlock(header, rows, left=(0, 1, 5), notes=notes, fit=layout))
        return blocks
