"""Approximate functional dependencies between columns of codes, in which -1 is a gap."""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide, enumerate_within_groups, pack_pairs, unpack_pairs
from mlkit.core.parallel import map_columns

GAP = -1

SAMPLED_ROWS = 30_000
"""Rows that share a value are looked for among so many. Set by hand: groups of three still show in a million rows."""
SAMPLED_PAIRS = 600
"""A determinant is tried on so many pairs of rows. Set by hand, for a rate that is right to about 0.02."""
FEWEST_DIFFERENCES = 6
"""By chance, so many of the pairs must be expected to differ. That none does has a chance of 1 in 400 (Poisson)."""
MOST_DISAGREEMENT = 0.35
"""Rows that share a determinant differ at most this share as often as any two. Set by hand, to allow 10% of errors."""
REACH = 500
"""A dependent stands within so many columns of its determinant. Set by hand, so that the work is not quadratic."""
MOST_DETERMINANTS = 5
"""A column keeps its best so many determinants. Set by hand, to bound the work in a wide table."""


def pairs_sharing(codes: Ints) -> tuple[Ints, Ints]:
    """Return two (pairs,) arrays of rows that have the same code. They are a fair sample if the rows are shuffled."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    firsts = np.flatnonzero((ordered[1:] == ordered[:-1]) & (ordered[1:] != GAP))
    firsts = firsts[np.argsort(order[firsts + 1])[:SAMPLED_PAIRS]]
    return order[firsts], order[firsts + 1]


def _chance_of_differing(codes: Ints) -> float:
    counts = np.bincount(codes[codes != GAP]).astype(float)
    return float(1 - divide(counts @ (counts - 1), counts.sum() * (counts.sum() - 1), 1))


def find_dependencies(
    columns: list[Ints], determinants: list[int], most: float = MOST_DISAGREEMENT
) -> list[tuple[int, int]]:
    """Return the places of each likely determinant and its dependent, among these (rows,) columns.

    Each determinant takes one pass: some pairs of rows that share its value are compared in all columns at once.
    """
    if len(columns) < 2 or not determinants:
        return []
    sample = np.random.default_rng(0).permutation(len(columns[0]))[:SAMPLED_ROWS]
    codes = np.column_stack([column[sample] for column in columns])
    chances = np.array([_chance_of_differing(column) for column in codes.T])

    def likely_dependents(determinant: int) -> tuple[Ints, Ints, Floats]:
        near = slice(max(0, determinant - REACH), determinant + REACH + 1)
        first, second = (codes[rows, near] for rows in pairs_sharing(np.ascontiguousarray(codes[:, determinant])))
        are_known = (first != GAP) & (second != GAP)
        expected = chances[near] * np.count_nonzero(are_known, axis=0)
        ratios = (np.count_nonzero(are_known & (first != second), axis=0) + 1) / (expected + 1)
        ratios[determinant - near.start] = np.inf
        found = np.flatnonzero((expected >= FEWEST_DIFFERENCES) & (ratios <= most))
        return np.full(len(found), determinant), found + near.start, ratios[found]

    keys, dependents, ratios = map(
        np.concatenate, zip(*map_columns(likely_dependents, determinants, len(sample)), strict=True)
    )
    order = np.lexsort((ratios, dependents))
    order = order[enumerate_within_groups(dependents[order]) < MOST_DETERMINANTS]
    return list(zip(keys[order].tolist(), dependents[order].tolist(), strict=True))


class Tally(NamedTuple):
    """This holds how often each of some whole numbers occurs."""

    keys: Ints
    counts: Ints

    @classmethod
    def of(cls, keys: Ints) -> "Tally":
        """Return the tally of an array of any shape."""
        return cls(*np.unique(keys, return_counts=True))

    def count_of(self, keys: Ints) -> Ints:
        """Return how often each key occurs, in the keys' shape."""
        if not len(self.keys):
            return np.zeros(keys.shape, np.intp)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.counts[places], 0)


class Majorities(NamedTuple):
    """This holds, for each value of a determinant, what its rows have in the dependent column.

    The arrays have one more entry than the determinant has levels, which serves gaps and unseen levels.
    """

    value: Ints
    """This is the commonest known code of each group. Of tied ones, it is the commoner in the whole column."""
    support: Ints
    """So many of the group's rows have that code."""
    size: Ints
    """So many of the group's rows have any."""
    pairs: Tally

    @classmethod
    def of(cls, determinant: Ints, dependent: Ints, levels: int, counts: Ints) -> "Majorities":
        """Return the majorities of two (rows,) columns, given the first one's levels and the second one's counts."""
        pairs = Tally.of(pack_pairs(determinant, dependent)[(determinant != GAP) & (dependent != GAP)])
        groups, codes = unpack_pairs(pairs.keys)
        order = np.lexsort((counts[codes], pairs.counts, groups))
        best = order[np.diff(groups[order], append=levels) > 0]
        value = np.full(levels + 1, GAP)
        value[groups[best]] = codes[best]
        support = np.zeros(levels + 1, np.intp)
        support[groups[best]] = pairs.counts[best]
        return cls(value, support, np.bincount(groups, pairs.counts, levels + 1).astype(np.intp), pairs)

    def groups_of(self, determinant: Ints) -> Ints:
        """Return the entry for each of the determinant's codes."""
        return np.where(determinant == GAP, len(self.value) - 1, determinant.clip(max=len(self.value) - 1))


def excess_evidence(seen: Ints, expected: Floats) -> Floats:
    """Return the log likelihood ratio for a Poisson count being above its expectation, or 0 where it is not."""
    expected = np.maximum(expected, 1e-12)
    return np.where(seen > expected, seen * np.log(np.maximum(seen, 1) / expected) - (seen - expected), 0)
