"""Findings of the cell checks, and the table to which the confident findings are applied."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask
from mlkit.data.column import Column
from mlkit.data.edits import convert_categories, replace_column_cells
from mlkit.data.table import Table
from mlkit.data.text import StringArray

REPAIR_THRESHOLD = 10 / 11
"""Minimum confidence for a repair: corrupting one correct cell costs as much as ten repairs gain."""
FLAG_THRESHOLD = 0.4
"""Minimum confidence for flagging an unchanged cell. Heuristic, to keep the log short enough to read."""

ProblemType = Literal[
    "outer spaces",
    "letter case",
    "other spelling",
    "placeholder",
    "sentinel",
    "unreadable",
    "limit",
    "far value",
    "merged cells",
    "misspelling",
    "contradiction",
    "gap",
    "repeated row",
]
PARSE_PROBLEMS: tuple[ProblemType, ...] = ("other spelling", "placeholder", "unreadable")
"""Problems that would make a command fail to parse the column."""

FORMAT_PROBLEMS: tuple[ProblemType, ...] = ("outer spaces", "letter case", "other spelling", "misspelling")
"""The only problems that are repaired in identifiers and the target."""
MAX_FLAG_ONLY_CONFIDENCE = 0.9
"""Confidence cap for findings that may only be flagged; just below `REPAIR_THRESHOLD`."""


@dataclass(frozen=True)
class CellFindings:
    """Cells of one column with one problem type. Each array has one entry per cell."""

    column: str
    problem: ProblemType
    rows: Ints
    """Row indices of the cells, in ascending order."""
    new_values: StringArray
    """Proposed text of each cell; empty if the cell should be missing or no replacement is known."""
    reasons: StringArray
    """Phrases that follow the cell's value, such as "another spelling of 12 oz"."""
    confidence: Floats
    """Probability that the proposed text is correct. Below `REPAIR_THRESHOLD`, the cell is only flagged."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_confident(self) -> Mask:
        """Mask of the cells whose confidence reaches `REPAIR_THRESHOLD`."""
        return self.confidence >= REPAIR_THRESHOLD

    def filter(self, is_kept: Mask) -> "CellFindings":
        """Return the findings selected by the mask `is_kept`."""
        kept = np.flatnonzero(is_kept)
        return replace(
            self,
            rows=self.rows[kept],
            new_values=self.new_values.take(kept),
            reasons=self.reasons.take(kept),
            confidence=self.confidence[kept],
        )


def count_findings(findings: Iterable[CellFindings]) -> dict[tuple[str, ProblemType], int]:
    """Count the cells per (column, problem)."""
    counts: Counter[tuple[str, ProblemType]] = Counter()
    for finding in findings:
        counts[finding.column, finding.problem] += len(finding)
    return counts


class CheckScope(NamedTuple):
    """Columns to check, by their names in the training table, and the checks that apply."""

    names: tuple[str, ...]
    """Columns used as evidence."""
    changeable: tuple[str, ...]
    format_only: tuple[str, ...]
    target: str | None
    compares_rows: bool = True
    """If false, cells are only parsed; no check uses value frequencies or co-occurrence."""
    ignored: tuple[ProblemType, ...] = ()
    fills_all_missing: bool = False
    """If true, missing values are filled even where missingness may be informative."""

    def filter_findings(self, findings: Iterable[CellFindings]) -> list[CellFindings]:
        """Return the `findings` within the scope, capping the confidence of those that may only be flagged."""
        return [
            replace(finding, confidence=np.minimum(finding.confidence, MAX_FLAG_ONLY_CONFIDENCE))
            if finding.column in self.format_only and finding.problem not in FORMAT_PROBLEMS
            else finding
            for finding in findings
            if finding.column in self.changeable and finding.problem not in self.ignored
        ]


@dataclass(eq=False)
class TableRepairs:
    """Table with the confident findings applied, those findings in order, and the flagged findings."""

    table: Table
    scope: CheckScope
    changes: list[CellFindings] = field(default_factory=list)
    """Applied findings. A cell may change more than once, such as when it is emptied and then filled from its row."""
    flagged: list[CellFindings] = field(default_factory=list)
    """Findings to review, including valid cells that cannot be parsed like the rest of their column."""
    _columns: dict[str, Column] = field(default_factory=dict)

    def get_column(self, name: str) -> Column:
        """Return the current column `name`, cached until one of its cells changes."""
        if name not in self._columns:
            self._columns[name] = Column(self.table, name)
        return self._columns[name]

    def apply_findings(self, findings: Iterable[CellFindings]) -> bool:
        """Apply the confident `findings` and flag the others. Return whether any cell changed."""
        previous_count = len(self.changes)
        for finding in self.scope.filter_findings(findings):
            is_kept = (finding.confidence >= FLAG_THRESHOLD) | (finding.problem == "unreadable")
            if len(uncertain := finding.filter(~finding.is_confident & is_kept)):
                self.flagged.append(uncertain)
            if len(confident := finding.filter(finding.is_confident)):
                column = self.get_column(confident.column)
                cells = replace_column_cells(column, confident.rows, convert_categories(column, confident.new_values))
                self.table = self.table.with_edited_columns({confident.column: cells})
                self.changes.append(confident)
                del self._columns[confident.column]
        return len(self.changes) > previous_count

    def to_parsable_table(self) -> Table:
        """Return the repaired table, with the remaining unparsable cells set to missing."""
        table = self.table
        for finding in self.flagged:
            if finding.problem in PARSE_PROBLEMS:
                table = table.with_edited_columns(
                    {finding.column: table.columns[finding.column].with_missing(finding.rows)}
                )
        return table
