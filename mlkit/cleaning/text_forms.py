"""Cells that are right except for outer spaces, letter case, or a merge with the next cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.cleaning.coded import Coded, CodedColumn
from mlkit.cleaning.dependency_search import GAP
from mlkit.cleaning.findings import CellFindings
from mlkit.core.arrays import Ints, subsample_evenly
from mlkit.data.arrow_types import is_text
from mlkit.data.column import Column
from mlkit.data.formatting import format_thousands
from mlkit.data.identifiers import is_sentence_like
from mlkit.data.levels import make_caseless_keys, make_level_keys
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, combine_chunks, join_strings, match_regex, repeat_string, select_strings

CASE_CONFIDENCE = 0.99
"""Two values that differ in case alone are the same value so often. Set by hand."""
STRAY_CASE_SHARE = 0.1
"""Codes of one or two letters are written in one case if less than this share of the cells is not. Set by hand."""
MIXED_CODES_SHARE = 0.3
"""Where so many values are like dQw4w9, case tells codes apart. Set by hand."""

MOST_WORDS = 3
"""The swallowed value has at most so many words. Set by hand."""
SAMPLED_ROWS = 1000
"""How often a cell ends like that by chance is measured on so many rows. Set by hand."""
SWALLOWED_GAPS = 0.2
"""Where cells do get merged, about this share of the gaps is swallowed values. Set by hand."""
HABIT_CELLS = 3
"""So many cells beyond twice chance show that they do, as does a start that is a value by itself. Set by hand."""


def outer_spaces(column: Column) -> Iterator[CellFindings]:
    """Yield the cells that begin or end with a space."""
    if not is_text(column.array.type):
        return
    trimmed = pc.utf8_trim_whitespace(column.array)
    is_padded = pc.not_equal(pc.binary_length(trimmed), pc.binary_length(column.array)).fill_null(False)
    if len(rows := np.flatnonzero(is_padded)):
        new = combine_chunks(trimmed.take(rows)).cast(TEXT)
        yield CellFindings(
            column.name, "outer spaces", rows, new, repeat_string("outer spaces", len(rows)), np.ones(len(rows))
        )


def letter_case(known: CodedColumn, asked: CodedColumn) -> Iterator[CellFindings]:
    """Yield the cells whose value more of the known rows have in another case, or with or without a final full stop."""
    counts = known.counts_for(asked)
    # Aa is not aa, unless the column plainly writes its codes in capitals.
    is_in_capitals = counts[match_regex(asked.levels, "[a-z]")].sum() < STRAY_CASE_SHARE * counts.sum()
    if (
        match_regex(known.levels, r"^\S*[a-z][A-Z]\S*$").mean() > MIXED_CODES_SHARE
        and match_regex(known.levels, r"\d").any()
    ):
        return
    texts = pc.utf8_upper(asked.levels) if is_in_capitals else asked.levels
    keys = select_strings(is_sentence_like(texts), make_level_keys(pc.utf8_lower(texts)), make_caseless_keys(texts))
    groups = np.asarray(combine_chunks(keys).dictionary_encode().indices)
    if groups.max() + 1 == len(groups):
        return
    # A tie goes to the spelling that is in mixed case if the column mostly is, or else to the one that is not.
    is_mixed = match_regex(asked.levels, "[A-Z].*[a-z]")
    standing = counts + 0.5 * (is_mixed == (2 * counts[is_mixed].sum() > counts.sum()))
    order = np.lexsort((-standing, groups))
    usual = order[np.diff(groups[order], prepend=-1) > 0][groups]
    is_other = (standing[usual] > standing) & (counts[usual] > 0)
    rows = np.flatnonzero(is_other[asked.codes] & (asked.codes != GAP))
    usual = usual[asked.codes[rows]]
    new = asked.texts(usual)
    reasons = join_strings(
        format_thousands(counts[usual]), select_strings(counts[usual] == 1, ' row has "', ' rows have "'), new, '"'
    )
    yield CellFindings(asked.name, "letter case", rows, new, reasons, np.full(len(rows), CASE_CONFIDENCE))


def _split(texts: StringArray, values: StringArray) -> tuple[StringArray, StringArray]:
    """Return the start of each text and the longest of the values that it ends in, or two empty texts."""
    starts = ends = repeat_string("", len(texts))
    for words in range(MOST_WORDS):
        parts = pc.extract_regex(texts, rf"^(?P<start>.*[^\s,;])[\s,;]+(?P<end>(?:[^\s,;]+ ){{{words}}}[^\s,;]+)$")
        is_found = pc.is_in(pc.struct_field(parts, "end"), values)
        starts = select_strings(is_found, pc.struct_field(parts, "start"), starts)
        ends = select_strings(is_found, pc.struct_field(parts, "end"), ends)
    return combine_chunks(starts), combine_chunks(ends)


def _rows_with(texts: StringArray) -> Ints:
    return np.flatnonzero(pc.not_equal(texts, ""))


class MergedCells(NamedTuple):
    """This check is for a column of text, and the column of categories to its right."""

    left: str
    right: str
    chance: float
    """So often the left cell ends in a value of the right column although the right cell is filled."""

    @classmethod
    def fit(cls, table: Table, left: str, right: CodedColumn) -> "MergedCells":
        """Return the check of two neighbouring columns."""
        rows = subsample_evenly(np.flatnonzero(right.codes != GAP), SAMPLED_ROWS)
        ends = _split(table.columns[left].take(rows).to_text(None), right.levels)[1]
        return cls(left, right.name, (len(_rows_with(ends)) + 0.5) / (len(rows) + 1))

    def findings(self, table: Table, known: Coded, asked: Coded, earlier: int) -> Iterator[CellFindings]:
        """Yield the left cells without their ends, and those ends for the gaps. `earlier` counts such repairs."""
        if not len(gaps := np.flatnonzero(asked[self.right].codes == GAP)):
            return
        starts, ends = _split(table.columns[self.left].take(gaps).to_text(None), known[self.right].levels)
        found = _rows_with(ends)
        is_habit = earlier + (len(found) - 2 * self.chance * len(gaps)) * (asked is known) >= HABIT_CELLS
        if not is_habit:
            whole_values = known[self.left].levels if self.left in known else repeat_string("", 0)
            found = found[np.asarray(pc.is_in(starts.take(found), whole_values))]
        starts, ends = starts.take(found), ends.take(found)
        confidence = np.full(len(found), SWALLOWED_GAPS / (SWALLOWED_GAPS + self.chance))
        reasons = join_strings('"', ends, f'" belongs in {self.right}, which is empty')
        yield CellFindings(self.left, "merged cells", gaps[found], starts, reasons, confidence)
        reasons = join_strings(f'{self.left} ends in "', ends, '"')
        yield CellFindings(self.right, "merged cells", gaps[found], ends, reasons, confidence)
