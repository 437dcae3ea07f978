"""Rare values that are a slip of the finger from a common one, judged within their own column.

Two explanations are weighed. The common value was mistyped, which is likelier the more rows it has and the more slips
the table shows. Or a rare true value happens to look like it, which is likelier the more rare values the column has,
the shorter the word is, and the more its common values look like each other.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.cleaning.coded import Coded, CodedColumn, CodedEvidence, Proposals
from mlkit.cleaning.concentration import Suspects
from mlkit.cleaning.typos import changed_word_lengths, differ_in_numbers_alone, edit_distances, lengths_of
from mlkit.core.arrays import Floats, Ints, pack_pairs, subsample_evenly, unpack_pairs
from mlkit.core.lazy import lazy
from mlkit.data.formatting import format_row_counts, format_thousands
from mlkit.data.text import StringArray, join_strings

# These were set by hand, against planted slips and the changes that they make in published tables.
COMMON_FROM_ROWS = 4
"""A right spelling has at least so many rows."""
RARE_RATIO = 0.05
"""A misspelling has one row, or at most this share of the right spelling's."""
PRIOR_SLIPS = 0.3
"""A column in a table that shows no slips is expected to have so many."""
CHANCE_BY_LENGTH = np.array([1.0, 1.0, 0.08, 0.01, 0.003, 0.001])
"""Two true values are one edit apart with this chance, by the length of the word in which they differ."""
SHORT_WORD = 3
"""Words of up to so many letters are often codes, which look alike on purpose."""
PRIOR_PAIRS = 3
"""Those chances count as much as so many pairs of the column's own common values."""
SAMPLED_VALUES = 200
"""So many of the common values are compared with the others for that."""
FURTHER_EDIT = 0.2
"""Each edit after the first makes a slip this much less likely."""
LETTERS_PER_EDIT = 3
"""A slip of several edits leaves at least two letters in three as they were."""
COMMONEST_TRIED = 8
NEAREST_TRIED = 2
"""A value is compared with the commonest few, and with so many on each side when sorted forwards and backwards."""
MOST_RARE_PER_ROW = 300
"""With more rare values than so many for each row of the commonest, no slip can stand out."""


class _Slips(NamedTuple):
    """Each of these pairs of levels is a slip apart."""

    level: Ints
    right: Ints
    edits: Ints
    word_length: Ints


def _likely_pairs(levels: StringArray, asked: Ints, common: Ints) -> tuple[Ints, Ints]:
    """Return the pairs of an asked and a common level that are worth comparing. `common` has the commonest first.

    A slip leaves a long start or a long end intact, so it sorts near its source in one of the two directions.
    """
    partners = [np.tile(common[:COMMONEST_TRIED], (len(asked), 1))]
    if len(common) > COMMONEST_TRIED:
        lower = pc.utf8_lower(levels)
        for texts in (lower, pc.utf8_reverse(lower)):
            ranks = np.asarray(pc.rank(texts, tiebreaker="max")).astype(np.intp)
            ordered = common[np.lexsort((common, ranks[common]))]
            places = np.searchsorted(ranks[ordered], ranks[asked])[:, None] + np.arange(
                -NEAREST_TRIED, NEAREST_TRIED + 1
            )
            partners.append(ordered[places.clip(0, len(common) - 1)])
    return unpack_pairs(np.unique(pack_pairs(asked[:, None], np.hstack(partners))))


def _slips(levels: StringArray, asked: Ints, common: Ints) -> _Slips:
    """Return the pairs of an asked and a common level that are a slip apart."""
    level, right = _likely_pairs(levels, asked, common)
    lengths = lengths_of(levels)
    # Several more letters are a prefix or an ending, as in "unmarried".
    is_close = (level != right) & (np.abs(lengths[level] - lengths[right]) <= 1)
    level, right = level[is_close], right[is_close]
    edits = edit_distances(levels.take(level), levels.take(right))
    is_close = (edits > 0) & (edits <= np.maximum(1, lengths[right] // LETTERS_PER_EDIT))
    level, right, edits = level[is_close], right[is_close], edits[is_close]
    texts = levels.take(level), levels.take(right)
    words = changed_word_lengths(*texts).astype(np.intp)
    is_slip = (edits <= np.maximum(1, words // LETTERS_PER_EDIT)) & ~differ_in_numbers_alone(*texts)
    return _Slips(level[is_slip], right[is_slip], edits[is_slip], (words // edits)[is_slip])


@dataclass(frozen=True, eq=False)
class Misspellings:
    """This check finds the misspelt values of one column."""

    evidence: CodedEvidence
    column: CodedColumn

    @lazy
    def _common(self) -> Ints:
        counts = self.column.counts
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= COMMON_FROM_ROWS)]

    @lazy
    def _rare(self) -> Ints:
        counts = self.column.counts
        return np.flatnonzero(counts <= max(1, RARE_RATIO * counts.max()))

    @lazy
    def _own_slips(self) -> _Slips:
        slips = _slips(self.column.levels, self._rare, self._common)
        counts = self.column.counts
        is_rarer = counts[slips.level] <= np.maximum(1, RARE_RATIO * counts[slips.right])
        return _Slips(*(values[is_rarer] for values in slips))

    @lazy
    def _suspects(self) -> Suspects:
        return Suspects(
            self.evidence, self.column.name, np.flatnonzero(np.isin(self.column.codes, self._own_slips.level))
        )

    @lazy
    def _chances(self) -> Floats:
        """Return the chance that a true value is a slip from a given other, by the length of the word."""
        true = np.setdiff1d(self._common, self._own_slips.level, assume_unique=True)
        sample = subsample_evenly(true, SAMPLED_VALUES)
        alike = _slips(self.column.levels, sample, true).word_length
        short = np.count_nonzero(alike <= SHORT_WORD)
        seen = np.where(np.arange(len(CHANCE_BY_LENGTH)) <= SHORT_WORD, short, len(alike) - short)
        own = (seen + PRIOR_PAIRS * CHANCE_BY_LENGTH) / (len(sample) * (len(true) - 1) + PRIOR_PAIRS)
        return np.asarray(np.maximum(own, CHANCE_BY_LENGTH / max(1, len(true)) ** 0.5))

    def _odds(self, slips: _Slips, counts: Ints) -> Floats:
        """Return the odds of each pair's being a slip, given how many rows have each level."""
        seen = max(self.evidence.changed.get((self.column.name, "misspelling"), 0), self.evidence.slips_per_column)
        expected = (seen + PRIOR_SLIPS) * counts[slips.right] / counts.sum()
        as_slip = (
            expected * FURTHER_EDIT ** (slips.edits - 1.0) / np.maximum(1, counts[slips.level] / (1 + expected)) ** 2
        )
        rare_truths = len(np.setdiff1d(self._rare, self._own_slips.level)) + 1
        return np.asarray(as_slip / (rare_truths * self._chances.take(slips.word_length, mode="clip")))

    def proposals(self, asked: Coded) -> list[Proposals]:
        """Return a common spelling for each misspelt cell. A value that the training rows have kept is true."""
        column = asked[self.column.name]
        if not len(self._common) or len(self._rare) > MOST_RARE_PER_ROW * self.column.counts.max():
            return []
        counts = self.column.counts_for(column)
        unseen = np.arange(len(self.column.levels), len(column.levels))
        slips = self._own_slips if column is self.column else _slips(column.levels, unseen, self._common)
        if not len(slips.level):
            return []
        odds = self._odds(slips, counts)
        own = counts[slips.level]
        reasons = join_strings(
            format_row_counts(own),
            join_strings('; "', column.texts(slips.right), '" has ', format_thousands(counts[slips.right])),
        )
        best = Proposals.best_of([Proposals(slips.level, slips.right, odds / (1 + odds), reasons.take)])
        rows = np.flatnonzero(np.isin(column.codes, best.rows))
        gather = self._suspects.local_shares(asked, rows) > 0
        is_true = np.bincount(column.codes[rows], np.where(gather, 1, -1), len(counts)) > 0
        rows = rows[~gather & ~(is_true[column.codes[rows]] & (column is self.column))]
        at = np.searchsorted(best.rows, column.codes[rows])
        return [Proposals(rows, best.values[at], best.confidence[at], lambda some: best.explain(at[some]))]
