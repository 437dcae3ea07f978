"""Whether suspect cells gather in rows that have something else in common.

Errors fall at random. Suspects that share, say, a state or a year are more likely a true exception.
"""

from dataclasses import dataclass

import numpy as np

from mlkit.cleaning.coded import Coded, CodedColumn, CodedEvidence
from mlkit.cleaning.dependency_search import excess_evidence
from mlkit.core.arrays import Floats, Ints, divide
from mlkit.core.lazy import lazy

MOST_COLUMNS = 24
"""Only so many columns, the nearest in the table, are asked. Set by hand, to bound the work in a wide table."""
FALSE_ALARMS = 0.002
"""About this share of the true errors may seem to gather by chance. Set by hand."""
FEWEST_GATHERED = 2
"""One other suspect is no gathering."""
LEAST_RATIO = 3
"""Suspects gather where they are so many times as common as elsewhere. Set by hand, to ignore mild differences."""
EXPLAINED_FROM = 0.5
"""Where this share of some kind of row is suspect, that explains it, and it says nothing of other rows. Set by hand."""


@dataclass(frozen=True, eq=False)
class Suspects:
    """These training rows have a suspect cell in one column."""

    evidence: CodedEvidence
    name: str
    rows: Ints

    @lazy
    def _others(self) -> list[CodedColumn]:
        columns = [
            one for one in self.evidence.columns.values() if one.name == self.name or one.name != self.evidence.target
        ]
        distances = np.abs(np.arange(len(columns)) - [one.name for one in columns].index(self.name))
        return [columns[at] for at in np.argsort(distances, kind="stable")[1 : MOST_COLUMNS + 1]]

    def _shares(self, suspects: Ints, asked: Coded, rows: Ints) -> Floats:
        """Return the local shares of some of the suspects. A training row is one of those, and does not count."""
        are_own = asked is self.evidence.columns
        found = np.zeros(len(rows))
        others = len(suspects) - are_own
        for one in self._others if len(rows) and others >= FEWEST_GATHERED else ():
            total = len(one.codes) - are_own
            codes = asked[one.name].codes[rows] + 1  # a gap is 0
            seen = np.bincount(one.codes[suspects] + 1, minlength=len(asked[one.name].levels) + 1)[codes] - are_own
            sizes = one.counts_with_gaps.take(codes, mode="clip") - are_own
            some = np.flatnonzero((seen >= FEWEST_GATHERED) & (seen > sizes * (others / total)))
            seen, sizes = seen[some], sizes[some]
            is_more = seen / sizes > LEAST_RATIO * divide(others - seen, total - sizes, np.inf)
            some, seen, sizes = some[is_more], seen[is_more], sizes[is_more]
            is_telling = excess_evidence(seen, sizes * others / total) > np.log(len(self._others) / FALSE_ALARMS)
            found[some] = np.maximum(found[some], seen / sizes * is_telling)
        return found

    @lazy
    def _first_shares(self) -> Floats:
        return self._shares(self.rows, self.evidence.columns, self.rows)

    def _beyond_the_explained(self, asked: Coded, rows: Ints, shares: Floats) -> Floats:
        """Return the shares, with the lesser ones measured again without the suspects that are explained."""
        unexplained = self.rows[self._first_shares < EXPLAINED_FROM]
        if len(unexplained) < len(self.rows):
            again = shares < EXPLAINED_FROM
            shares = shares.copy()
            shares[again] = self._shares(unexplained, asked, rows[again])
        return shares

    @lazy
    def own_shares(self) -> Floats:
        """Return, for each suspect, the share of suspects among the rows like it, or 0 where they do not gather."""
        return self._beyond_the_explained(self.evidence.columns, self.rows, self._first_shares)

    def local_shares(self, asked: Coded, rows: Ints) -> Floats:
        """Return the same for any rows with a suspect cell."""
        if asked is self.evidence.columns:
            return self.own_shares[np.searchsorted(self.rows, rows)]
        return self._beyond_the_explained(asked, rows, self._shares(self.rows, asked, rows))
