"""Cells that differ from those of the rows which share a value of another column, such as one zip in two states.

A dependency has errors and true exceptions. Errors are scattered: one here and one there, in any kind of row. True
exceptions repeat within a group, or gather in rows that have something else in common. The more of those a dependency
has, the likelier it is that a lone departure is one too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.cleaning.coded import Coded, CodedColumn, CodedEvidence, Proposals
from mlkit.cleaning.concentration import EXPLAINED_FROM, Suspects
from mlkit.cleaning.dependency_search import GAP, Majorities
from mlkit.cleaning.findings import REPAIR_THRESHOLD
from mlkit.cleaning.typos import differ_in_numbers_alone, edit_distances, lengths_of
from mlkit.core.arrays import Floats, Ints, Mask, pack_pairs, subsample_evenly, unpack_pairs
from mlkit.core.lazy import lazy
from mlkit.data.formatting import format_row_counts
from mlkit.data.text import StringArray, join_strings, select_strings, truncate_strings

# These were set by hand, against planted errors and the changes that they make in published tables.
SLIP_EDITS = 0.5
"""A rare value is a misspelling of its group's if at most this share of the characters differ."""
FEW_EDITS = 2
"""Its length differs by at most so much. If just one row has the right value, so do its characters."""
SAME_SLIP = 0.15
"""Two slips in one text are the same slip with this chance."""
TELLING_GROUP = 4
"""Only a group of so many rows can show that a departure does not repeat."""
PRIOR_GROUPS = 5
"""Before any is seen, the share of true exceptions is guessed from the rate, with the weight of so many groups."""
PRIOR_SHARE = 0.02
PRIOR_SLOPE = 5
"""That guess is the share, plus the slope times the rate of departures over their rate without the dependency."""
MEASUREMENT_SLOPE = 10
"""The slope is this where the determinant is a measurement, which more often gives a tendency than a rule."""
EXCEPTIONS_AMONG_GAPS = 8
"""A row with a gap is taken to be an exception so many times as often as another row."""
PRIOR_EXCEPTIONS = 0.3
"""A dependency that shows no exception is taken to have so many."""
NEW_VALUE_IS_WRONG = 0.6
"""A value that contradicts a dependency, but that the column has not had before, is wrong at most so often."""
COMPARED_GROUPS = 100
"""So many groups show whether two columns hold the same texts."""
MOST_GAPS = 0.25
"""If more of the cells are gaps although their group has a value, then a gap means something."""


class Departures(NamedTuple):
    """These rows have another value than their group's."""

    rows: Ints
    groups: Ints
    alike: Ints
    """So many rows of the group have this row's value, counting the row itself."""
    is_slip: Mask
    """The value is no group's own, and is spelled like this group's."""


class _Reliability(NamedTuple):
    """This holds the shares of one kind of departure that are errors."""

    lone: float
    repeated: float


def _sharpened(share: float) -> float:
    """Return the share with its odds squared around `REPAIR_THRESHOLD`.

    Most exceptions that show stand for others that do not, so a share that looks middling is low in truth.
    """
    return share**2 / (share**2 + (1 - share) ** 2 * REPAIR_THRESHOLD / (1 - REPAIR_THRESHOLD))


@dataclass(frozen=True, eq=False)
class Dependency:
    """This check knows which value of the dependent column goes with each value of the determinant."""

    evidence: CodedEvidence
    determinant: CodedColumn
    dependent: CodedColumn

    @lazy
    def majorities(self) -> Majorities:
        """Return each group's value."""
        return Majorities.of(
            self.determinant.codes, self.dependent.codes, len(self.determinant.levels), self.dependent.counts
        )

    def expected(self, asked: Coded, rows: Ints) -> Ints:
        """Return the value that the other rows of each row's group have, or a gap if they do not agree on one."""
        majorities = self.majorities
        groups = majorities.groups_of(asked[self.determinant.name].codes[rows])
        own = asked[self.dependent.name].codes[rows]
        is_counted = (asked is self.evidence.columns) & (own != GAP)
        support = majorities.support[groups] - (is_counted & (own == majorities.value[groups]))
        return np.where(2 * support > majorities.size[groups] - is_counted, majorities.value[groups], GAP)

    def rows_with(self, asked: Coded, rows: Ints, values: Ints) -> Ints:
        """Return how many training rows in each row's group have this value."""
        keys = pack_pairs(asked[self.determinant.name].codes[rows], values)
        return np.where(values == GAP, 0, self.majorities.pairs.count_of(keys))

    def _departures(self, asked: Coded) -> Departures:
        majorities = self.majorities
        column = asked[self.dependent.name]
        groups = majorities.groups_of(asked[self.determinant.name].codes)
        usual = majorities.value[groups]
        rows = np.flatnonzero((column.codes != usual) & (column.codes != GAP) & (usual != GAP))
        groups, own, usual = groups[rows], column.codes[rows], usual[rows]
        alike = majorities.pairs.count_of(pack_pairs(groups, own)) + (asked is not self.evidence.columns)
        is_slip = ~np.isin(own, majorities.value[majorities.support > 1]) & (not column.is_quantity)
        pairs, places = np.unique(pack_pairs(own[is_slip], usual[is_slip]), return_inverse=True)
        texts = [column.texts(codes) for codes in unpack_pairs(pairs)]
        edits = edit_distances(*texts)
        own_lengths, lengths = map(lengths_of, texts)
        is_near = (edits <= SLIP_EDITS * lengths) & (np.abs(own_lengths - lengths) <= FEW_EDITS)
        is_backed = (majorities.support[groups[is_slip]] > 1) | (edits <= FEW_EDITS)[places]
        is_slip[is_slip] = (is_near & ~differ_in_numbers_alone(*texts))[places] & is_backed
        return Departures(rows, groups, alike, is_slip)

    @lazy
    def _own(self) -> Departures:
        return self._departures(self.evidence.columns)

    def departures(self, asked: Coded) -> Departures:
        """Return the asked rows that have another value than their group's."""
        return self._own if asked is self.evidence.columns else self._departures(asked)

    @lazy
    def _suspects(self) -> Suspects:
        return Suspects(self.evidence, self.dependent.name, self._own.rows)

    @lazy
    def _compared(self) -> int:
        """Return how many rows could depart: all but the first of each group."""
        return int(np.maximum(self.majorities.size - 1, 0).sum())

    def _reliability(self, is_slip: bool) -> _Reliability:
        own = self._own
        is_counted = (own.is_slip == is_slip) & (self._suspects.own_shares < EXPLAINED_FROM)
        gather = self._suspects.own_shares[is_counted] > 0
        groups = own.groups[is_counted]
        sizes = self.majorities.size[groups]
        counts = self.dependent.counts
        rate = len(groups) / max(self._compared, 1)

        usual_rows = counts[self.majorities.value[groups]]
        own_rows = counts[self.dependent.codes[own.rows[is_counted]]]
        same_value = SAME_SLIP if is_slip else own_rows / np.maximum(counts.sum() - usual_rows, 1)
        by_chance = float((1 - np.exp(-rate * (sizes - 1) * same_value))[~gather].sum())
        repeated = int(np.count_nonzero((own.alike[is_counted] > 1) & ~gather))
        excess = max(0.0, repeated - by_chance - 2 * by_chance**0.5)

        without = 1.0 if is_slip else float(1 - counts.max() / counts.sum())
        slope = 1 if is_slip else MEASUREMENT_SLOPE if self.determinant.is_quantity else PRIOR_SLOPE
        guess = min(1.0, PRIOR_SHARE + slope * rate / max(without, 1e-9))
        is_telling = (sizes >= TELLING_GROUP) & ~gather & (own.alike[is_counted] == 1)
        cleared = self.evidence.changed.get((self.dependent.name, "misspelling" if is_slip else "contradiction"), 0)
        lone = len(np.unique(groups[is_telling])) + cleared
        exceptions = excess + int(gather.sum())
        errors = 1 - (exceptions + PRIOR_GROUPS * guess) / (exceptions + lone + PRIOR_GROUPS)
        if not is_slip:  # with few values to choose from, a mere tendency is soon as exact as a rule with errors
            errors = min(errors, max(0.0, 1 - min(1.0, 2 * (1 - without)) * rate / max(without, 1e-9)))
        of_repeated = min(1.0, by_chance / max(repeated, 1) + (not excess) * min(1.0, by_chance))
        return _Reliability(_sharpened(errors), _sharpened(errors * of_repeated))

    @lazy
    def _reliabilities(self) -> Floats:
        """Return the shares of errors as a (2, 2) array, by whether it is a slip and whether it is repeated."""
        return np.array([self._reliability(is_slip) for is_slip in (False, True)])

    def _reasons(self, groups: Ints) -> StringArray:
        groups, places = np.unique(groups, return_inverse=True)
        support = self.majorities.support[groups]
        return join_strings(
            format_row_counts(support),
            join_strings(f' with {self.determinant.name} "', truncate_strings(self.determinant.texts(groups))),
            select_strings(support == 1, '" has "', '" have "'),
            join_strings(truncate_strings(self.dependent.texts(self.majorities.value[groups])), '"'),
        ).take(places)

    def _proposals(self, rows: Ints, groups: Ints, confidence: Floats) -> Proposals:
        return Proposals(rows, self.majorities.value[groups], confidence, lambda some: self._reasons(groups[some]))

    def proposals(self, asked: Coded, are_slips: bool) -> Proposals:
        """Return the group's value for each misspelt cell, or else for each that has another valid value."""
        found = self.departures(asked)
        is_own = asked is self.evidence.columns
        gather = self._suspects.local_shares(asked, found.rows) > 0
        rows, groups, alike, _ = (values[(found.is_slip == are_slips) & ~gather] for values in found)
        confidence = self._reliabilities[int(are_slips), (alike > 1).astype(np.intp)]
        support = self.majorities.support[groups]
        has_majority = 2 * support > self.majorities.size[groups] + (not is_own)
        if are_slips:  # the rest of the column breaks a tie, and other slips do not weaken the majority
            counts = self.dependent.counts_for(asked[self.dependent.name])
            own = counts[asked[self.dependent.name].codes[rows]] + (not is_own)
            has_majority = (support > alike) | (counts[self.majorities.value[groups]] > own)
        elif not is_own or self.determinant.is_quantity:
            # A value that no group has may be a new name, or a rare kind that a measurement cannot rule out.
            is_valid = np.isin(asked[self.dependent.name].codes[rows], self.majorities.value)
            confidence = np.where(is_valid, confidence, np.minimum(confidence, NEW_VALUE_IS_WRONG))
        return self._proposals(rows, groups, np.where(has_majority, confidence, confidence / 2))

    def fills(self, asked: Coded, are_all_wanted: bool) -> Proposals:
        """Return the group's value for each gap."""
        majorities = self.majorities
        rows = self._fillable(asked)
        if not are_all_wanted:  # gaps mean something if they are many, or gather as in one year
            are_few = len(self._own_gaps.rows) <= MOST_GAPS * (len(self._own_gaps.rows) + self._compared)
            rows = rows[self._own_gaps.local_shares(asked, rows) == 0] if are_few else rows[:0]
        groups = majorities.groups_of(asked[self.determinant.name].codes[rows])
        exceptions = 1 - self._reliabilities[0, 0]
        rate = (exceptions * np.count_nonzero(~self._own.is_slip) + PRIOR_EXCEPTIONS) / (self._compared + 1)
        sizes = majorities.size[groups]
        in_group = (sizes - majorities.support[groups]) / (sizes + 1)
        return self._proposals(rows, groups, max(0, 1 - EXCEPTIONS_AMONG_GAPS * rate) * (1 - in_group))

    def _fillable(self, asked: Coded) -> Ints:
        """Return the rows with a gap whose group agrees on a value."""
        rows = np.flatnonzero(asked[self.dependent.name].codes == GAP)
        return np.asarray(rows[self.expected(asked, rows) != GAP])

    @lazy
    def _own_gaps(self) -> Suspects:
        return Suspects(self.evidence, self.dependent.name, self._fillable(self.evidence.columns))

    @property
    def is_identity(self) -> bool:
        """Return whether the columns mostly hold the same text, as last year's team and this year's do.

        Where two such columns differ, something has changed.
        """
        groups = subsample_evenly(np.flatnonzero(self.majorities.support), COMPARED_GROUPS)
        are_equal = pc.equal(self.determinant.texts(groups), self.dependent.texts(self.majorities.value[groups]))
        return bool(2 * np.count_nonzero(are_equal) > len(groups))
