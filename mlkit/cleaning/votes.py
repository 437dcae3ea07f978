"""All the dependencies of a table at once: which cell of a row is the wrong one, and what it should be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlkit.cleaning.coded import Coded, CodedEvidence, Proposals
from mlkit.cleaning.dependencies import Dependency
from mlkit.cleaning.dependency_search import GAP, find_dependencies
from mlkit.cleaning.findings import FLAG_THRESHOLD, CellFindings, ProblemType
from mlkit.cleaning.misspellings import SHORT_WORD, Misspellings
from mlkit.cleaning.typos import lengths_of
from mlkit.core.arrays import Floats, Ints
from mlkit.core.lazy import lazy
from mlkit.data.identifiers import is_identifier_name
from mlkit.data.text import match_regex

FINER_KEY_IS_RIGHT = 0.98
"""If only two cells of a row disagree, the one that determines the other is the right one so often. Set by hand."""
MOST_KEY_SHARE = 0.1
"""A number that this share of the rows has, such as a count of 0, names no one thing. Set by hand."""
OBJECTION = 3
"""A valid cell that a repair would contradict outweighs fewer than so many that agree with it. Set by hand."""


def dependencies_in(evidence: CodedEvidence) -> list[tuple[str, str]]:
    """Return the names of each determinant and its dependent. Measurements with fractions determine nothing."""
    columns = [one for one in evidence.columns.values() if one.name != evidence.target]
    keys = [
        at
        for at, one in enumerate(columns)
        if not (one.is_quantity and match_regex(one.levels, r"\d[.,]\d*[1-9]").any())
    ]
    return [(columns[a].name, columns[b].name) for a, b in find_dependencies([one.codes for one in columns], keys)]


@dataclass(frozen=True, eq=False)
class Votes:
    """This weighs what each dependency, and each column alone, says about a cell."""

    evidence: CodedEvidence
    pairs: Sequence[tuple[str, str]]

    @lazy
    def dependencies(self) -> list[Dependency]:
        """Return a check for each pair of a determinant and a dependent."""
        columns = self.evidence.columns
        return [Dependency(self.evidence, columns[a], columns[b]) for a, b in self.pairs if {a, b} <= columns.keys()]

    @lazy
    def _into(self) -> dict[str, list[Dependency]]:
        found: dict[str, list[Dependency]] = {name: [] for name in self.evidence.columns}
        for one in self.dependencies:
            found[one.dependent.name].append(one)
        return found

    @lazy
    def _out_of(self) -> dict[str, list[Dependency]]:
        found: dict[str, list[Dependency]] = {name: [] for name in self.evidence.columns}
        for one in self.dependencies:
            found[one.determinant.name].append(one)
        return found

    @lazy
    def _misspellings(self) -> dict[str, Misspellings]:
        columns = self.evidence.columns.values()
        return {one.name: Misspellings(self.evidence, one) for one in columns if not one.is_quantity}

    def _findings(
        self, asked: Coded, name: str, problem: ProblemType, parts: list[Proposals]
    ) -> Iterator[CellFindings]:
        """Yield the best of the proposals, apart from those for cells that some dependency defends."""
        if not any(len(part.rows) for part in parts):
            return
        rows, values, confidence, explain = Proposals.best_of(parts)
        column = asked[name]
        is_defended = np.zeros(len(rows), bool)
        for one in self._into[name] if problem != "gap" else ():
            is_defended |= one.expected(asked, rows) == column.codes[rows]
        kept = np.flatnonzero(~is_defended & (confidence >= FLAG_THRESHOLD))
        yield CellFindings(name, problem, rows[kept], column.texts(values[kept]), explain(kept), confidence[kept])

    def _fitting_the_row(self, asked: Coded, name: str, proposals: Proposals, are_slips: bool) -> Proposals:
        """Return the proposals with no confidence where the new value would be at odds with the rest of its row."""
        rows, values, confidence, _ = proposals
        # A long value is hardly spelled like another by chance, whatever else is wrong with its row.
        objection = np.where(are_slips & (lengths_of(asked[name].texts(values)) > SHORT_WORD), 1, OBJECTION)
        votes: dict[str, Ints] = {}
        for one in self._into[name]:
            votes[one.determinant.name] = _agreement(one.expected(asked, rows), values)
        for one in self._out_of[name]:
            other = asked[one.dependent.name]
            agreement = _agreement(one.majorities.value[one.majorities.groups_of(values)], other.codes[rows])
            is_valid = np.isin(other.codes[rows], one.majorities.value)  # or else it may be a slip as well
            votes[other.name] = np.where(is_valid & (agreement < 0), -objection, agreement)
        return proposals._replace(confidence=confidence * (sum(votes.values()) >= 0))

    def misspellings(self, asked: Coded, name: str) -> Iterator[CellFindings]:
        """Yield the cells of a column that are a slip from their group's value, or from a common one."""
        if name in self._misspellings:
            parts = [one.proposals(asked, are_slips=True) for one in self._into[name]]
            parts += self._misspellings[name].proposals(asked)
            parts = [self._fitting_the_row(asked, name, part, are_slips=True) for part in parts if len(part.rows)]
            yield from self._findings(asked, name, "misspelling", parts)

    def _conflicts(self, asked: Coded, name: str, rows: Ints) -> tuple[Ints, Ints]:
        """Return with how many other cells of its row each cell disagrees, and with how many it agrees.

        Two values that other rows have together as well do not disagree.
        """
        by_partner: dict[str, Ints] = {}
        for one in (*self._into[name], *self._out_of[name]):
            partner = one.determinant.name if one.dependent.name == name else one.dependent.name
            own = asked[one.dependent.name].codes[rows]
            agreement = _agreement(one.expected(asked, rows), own)
            agreement[(agreement < 0) & (one.rows_with(asked, rows, own) > (asked is self.evidence.columns))] = 0
            earlier = by_partner.get(partner, agreement)
            by_partner[partner] = np.where(np.minimum(earlier, agreement) < 0, -1, np.maximum(earlier, agreement))
        agreements = np.array(list(by_partner.values()))
        return np.count_nonzero(agreements < 0, axis=0), np.count_nonzero(agreements > 0, axis=0)

    def _blame(self, asked: Coded, one: Dependency, rows: Ints) -> Floats:
        """Return the chance that the dependent cell, rather than the determinant, is the wrong one in each row."""
        key, name = one.determinant.name, one.dependent.name
        key_conflicts, key_agreements = self._conflicts(asked, key, rows)
        conflicts, agreements = self._conflicts(asked, name, rows)
        lead = (conflicts - agreements) - (key_conflicts - key_agreements)
        is_finer = is_identifier_name(key) or all(other.dependent.name != key for other in self._out_of[name])
        sizes = one.majorities.size[one.majorities.groups_of(asked[key].codes[rows])]
        is_key = (sizes < MOST_KEY_SHARE * len(one.determinant.codes)) | (not one.determinant.is_quantity)
        if_tied = np.where((key_conflicts == 1) & is_finer & is_key, FINER_KEY_IS_RIGHT, 0.5)
        return np.where(lead == 0, if_tied, lead > 0)

    def contradictions(self, asked: Coded, name: str) -> Iterator[CellFindings]:
        """Yield the cells of a column that have a valid value, but not the one that their row calls for."""
        parts = []
        own = self.evidence.columns
        for one in self._into[name]:
            if len((part := one.proposals(asked, are_slips=False)).rows) and not one.is_identity:
                # Where whole rows often differ, as after a change of address, one cell of such a row may differ alone.
                departing = one.departures(own).rows
                whole_rows = np.count_nonzero(self._blame(own, one, departing) == 0) / (len(departing) + 1)
                part = part._replace(confidence=part.confidence * self._blame(asked, one, part.rows) * (1 - whole_rows))
                parts.append(self._fitting_the_row(asked, name, part, are_slips=False))
        yield from self._findings(asked, name, "contradiction", parts)

    def gaps(self, asked: Coded, name: str, are_all_wanted: bool) -> Iterator[CellFindings]:
        """Yield the gaps of a column whose value the row's other cells determine."""
        parts = []
        for one in self._into[name]:
            if len((part := one.fills(asked, are_all_wanted)).rows) and not one.is_identity:
                conflicts, agreements = self._conflicts(asked, one.determinant.name, part.rows)
                is_trusted = conflicts <= agreements
                for other in self._into[name]:  # a group with two values gives way to one that tells them apart
                    finer = other.expected(asked, part.rows)
                    is_trusted &= (finer == part.values) | (one.rows_with(asked, part.rows, finer) == 0)
                parts.append(part._replace(confidence=part.confidence * is_trusted))
        # A doubtful fill is no news to whoever sees the gap.
        yield from (found.filter(found.is_confident) for found in self._findings(asked, name, "gap", parts))


def _agreement(expected: Ints, seen: Ints) -> Ints:
    """Return 1 where two codes are equal, -1 where they differ, and 0 where either is a gap."""
    return np.where((expected == GAP) | (seen == GAP), 0, np.where(expected == seen, 1, -1))
