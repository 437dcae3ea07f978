"""Detection of the decimal mark (point or comma) of a file and of its columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Mask
from mlkit.data.numbers import (
    AMBIGUOUS_NUMBER,
    MIN_PARSED_FRACTION,
    build_number_pattern,
    has_substring,
    normalize_signs,
    parse_limits,
    split_units,
)
from mlkit.data.text import TEXT, StringArray, match_regex

SAMPLE_CELLS = 5000
"""Sample size in cells. The first rows are nearly always decisive, and take a few milliseconds. Heuristic."""
SAMPLE_ROWS = 200
"""Number of leading rows used to rule out a text column. Heuristic; it affects only speed."""
CELLS_PER_TYPO = 20
"""A mark rarer than the other by this factor is a typo. Heuristic: 1,234 drops a trailing zero in one cell of ten."""


def has_ambiguous_number(texts: StringArray) -> bool:
    """Return whether any of `texts` is ambiguous, such as 1,234 or 1.234."""
    return bool(match_regex(pc.utf8_trim_whitespace(texts), AMBIGUOUS_NUMBER).any())


@dataclass(frozen=True)
class DecimalEvidence:
    """Evidence for each decimal mark from the mostly numeric columns, additive across chunks."""

    point_count: int = 0
    """The number of cells that require a decimal point."""
    comma_count: int = 0
    has_ambiguous_comma: bool = False
    """Whether any cell is like 1,234."""
    has_ambiguous_point: bool = False
    """Whether any cell is like 1.234 €."""

    def __add__(self, other: "DecimalEvidence") -> "DecimalEvidence":
        return DecimalEvidence(
            self.point_count + other.point_count,
            self.comma_count + other.comma_count,
            self.has_ambiguous_comma or other.has_ambiguous_comma,
            self.has_ambiguous_point or other.has_ambiguous_point,
        )

    @classmethod
    def from_columns(cls, columns: list[StringArray], delimiter: str) -> "DecimalEvidence":
        """Collect evidence from the first rows of `columns`, or from all rows if those are inconclusive."""
        if not columns or not len(columns[0]):
            return cls()
        sample_rows = max(5, SAMPLE_CELLS // len(columns))
        evidence, is_numeric = _count_evidence([cells[:sample_rows] for cells in columns], delimiter)
        if evidence.point_count or (evidence.comma_count and delimiter == ";"):
            return evidence
        numeric = [cells for cells, is_selected in zip(columns, is_numeric, strict=True) if is_selected]
        marked = [cells for cells in numeric if has_substring(cells, ",") or has_substring(cells, ".")]
        return _count_evidence(marked, delimiter)[0] if marked else evidence

    def choose_mark(self, delimiter: str, default: str | None) -> str | None:
        """Return the mark that the evidence supports, otherwise `default`. None means that both are possible."""
        if self.point_count or self.comma_count:
            return "," if self.comma_count > self.point_count else "."
        if delimiter == ",":
            return default if default and (self.has_ambiguous_comma or self.has_ambiguous_point) else "."
        return default or (None if delimiter == ";" or self.has_ambiguous_comma else ".")


def _count_evidence(columns: list[StringArray], delimiter: str) -> tuple[DecimalEvidence, Mask]:
    """Return the evidence of equal-length `columns`, and a mask of those that are mostly numeric."""
    chunks = [chunk.cast(TEXT).fill_null("") for cells in columns for chunk in cells.chunks]
    texts = normalize_signs(pc.utf8_trim_whitespace(pa.chunked_array(chunks, TEXT)))
    numbers = pc.coalesce(split_units(texts)[0], texts)
    is_unitless = np.asarray(pc.equal(numbers, texts)).reshape(len(columns), -1)
    fits_point, fits_comma, is_ambiguous, has_digit, has_comma = (
        match_regex(numbers, pattern).reshape(len(columns), -1)
        for pattern in (build_number_pattern("."), build_number_pattern(","), AMBIGUOUS_NUMBER, r"\d", ",")
    )
    is_numeric = (fits_point | fits_comma).sum(axis=1) >= MIN_PARSED_FRACTION * has_digit.sum(axis=1)
    needs_point = fits_point & ~fits_comma
    needs_comma = fits_comma & ~fits_point
    ambiguous_point = is_ambiguous & ~has_comma
    if delimiter == ",":
        needs_comma &= has_comma
        # A few cells like 105,25 among many like 1,234 or 12.5 oz are typos.
        # A cell like 0,950 is not: it is evidence that 1,234 has a decimal comma.
        opposing_count = (needs_point | (is_ambiguous & has_comma))[is_numeric].sum()
        if CELLS_PER_TYPO * needs_comma[is_numeric].sum() <= opposing_count:
            needs_comma &= match_regex(numbers, r",\d{3}$").reshape(len(columns), -1)
        # In a comma-delimited file, 1.234 without a unit was written by a program.
        if not match_regex(numbers, r"\.\d{3},").any() and (ambiguous_point & is_unitless)[is_numeric].any():
            return DecimalEvidence(point_count=1), is_numeric
    if ((needs_point | needs_comma) & is_unitless)[is_numeric].any():  # cells with a unit may be free text
        needs_point &= is_unitless
        needs_comma &= is_unitless
    evidence = DecimalEvidence(
        int(needs_point[is_numeric].sum()),
        int(needs_comma[is_numeric].sum()),
        bool((is_ambiguous & has_comma)[is_numeric].any()),
        bool(ambiguous_point[is_numeric].any()),
    )
    return evidence, is_numeric


class MarkCounts(NamedTuple):
    """The number of cells in one column that require each decimal mark."""

    point_count: int
    comma_count: int
    ambiguous_count: int
    """Cells such as 1,234, whose mark may separate thousands."""
    number_count: int

    @classmethod
    def from_cells(cls, cells: StringArray) -> "MarkCounts | None":
        """Return the counts, or None unless most cells are numbers, with or without a unit."""
        for sample in (cells[:SAMPLE_ROWS], cells):  # the first rows rule out text cheaply
            distinct, counts = pc.utf8_trim_whitespace(sample.cast(TEXT).fill_null("")).value_counts().flatten()
            counts = np.asarray(counts)
            texts = normalize_signs(parse_limits(distinct).bounds)
            texts = pc.coalesce(split_units(texts)[0], texts)
            fits_point, fits_comma = (match_regex(texts, build_number_pattern(mark)) for mark in ".,")
            number_count = counts[fits_point | fits_comma].sum()
            if number_count < MIN_PARSED_FRACTION * counts[match_regex(texts, r"\d|\pL.*[.,]")].sum():
                return None
        masks = fits_point & ~fits_comma, fits_comma & ~fits_point, match_regex(texts, AMBIGUOUS_NUMBER)
        points, commas, ambiguous = (int(counts[mask].sum()) for mask in masks)
        return cls(points, commas, ambiguous, int(number_count))

    def choose_mark(self, expected: str | None) -> str | None:
        """Return the column's mark, or None if too few cells require one to tell them from typos."""
        if expected and self.ambiguous_count:
            return expected
        count = max(self.point_count, self.comma_count)
        if (
            self.point_count == self.comma_count
            or CELLS_PER_TYPO * count <= self.number_count
            or count <= self.ambiguous_count
        ):
            return None
        return "," if self.comma_count > self.point_count else "."


def find_column_marks(
    columns: Mapping[str, StringArray], file_mark: str, expected: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Return the decimal mark by name for each column that does not use `file_mark`; None if it is ambiguous.

    `expected` has the marks from --decimal or the training rows, which resolve any column with a cell such as 1,234.
    Without them, such cells are ambiguous in a file whose columns use both marks.
    """
    other_mark = "," if file_mark == "." else "."
    marks: dict[str, str | None] = {}
    for name, cells in columns.items():
        if has_substring(cells, other_mark) or expected.get(name) == other_mark:
            counts = MarkCounts.from_cells(cells)
            if counts and counts.choose_mark(expected.get(name)) == other_mark:
                marks[name] = other_mark
    if marks:
        undecided = (name for name in columns if name not in marks and not expected.get(name))
        marks |= {name: None for name in undecided if _is_ambiguous(columns[name])}
    return marks


def _is_ambiguous(cells: StringArray) -> bool:
    """Return whether a column has numbers such as 1,234, and no cell that shows which decimal mark it uses."""
    counts = MarkCounts.from_cells(cells)
    return bool(counts and counts.ambiguous_count and not counts.point_count and not counts.comma_count)
