"""Sparse storage and distances for small sets over a large universe, such as tags or the terms of texts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mlkit.core.arrays import (
    CACHE_CELLS,
    Floats,
    Ints,
    Mask,
    Numbers,
    compute_offsets,
    compute_ranks,
    divide,
    expand_ranges,
    iter_budgeted_slices,
    iter_row_slices,
    iter_slices,
    pack_pairs,
    sort_unique,
    unpack_pairs,
)
from mlkit.core.lazy import lazy

MAX_TABLE_CELLS = 1 << 22
"""Approximate maximum size of the dense set membership table, in one-byte cells. Heuristic."""


@dataclass(frozen=True, eq=False)
class SparseSets:
    """A list of integer sets, stored as flat arrays."""

    members: Ints
    """The concatenated sets, each in ascending order."""
    sizes: Ints

    @classmethod
    def from_pairs(cls, set_ids: Ints, members: Ints, set_count: int) -> "SparseSets":
        """Return `set_count` sets, where set `set_ids[i]` contains the non-negative integer `members[i]`."""
        set_ids, members = unpack_pairs(sort_unique(pack_pairs(set_ids, members)))
        return cls(members, np.bincount(set_ids, minlength=set_count))

    @classmethod
    def from_pairs_by_frequency(cls, set_ids: Ints, members: Ints, set_count: int) -> "SparseSets":
        """Return the sets as `from_pairs` does, with the members renumbered by ascending frequency."""
        return cls.from_pairs(set_ids, compute_ranks(np.bincount(members))[members], set_count)

    @lazy
    def starts(self) -> Ints:
        """The (sets,) start offset of each set in `members`."""
        return compute_offsets(self.sizes)

    @lazy
    def set_ids(self) -> Ints:
        """The (entries,) set index of each entry of `members`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @lazy
    def universe_size(self) -> int:
        """The number of possible members: the highest member plus 1."""
        return int(self.members.max(initial=0)) + 1

    def gather_members(self, sets: Ints) -> tuple[Ints, Ints]:
        """Return two (entries,) arrays: the index in `sets` of each member's set, and the member."""
        set_index, entries = expand_ranges(self.starts.take(sets), self.sizes.take(sets))
        return set_index, self.members.take(entries)

    def sum_weights(self, weights: Floats | Mask) -> Floats:
        """Return the (sets,) sum of the member `weights` of each set."""
        return np.bincount(self.set_ids, weights[self.members], len(self.sizes)).astype(float)

    def count_members(self, set_counts: Numbers, member_count: int) -> Floats:
        """Return the (`member_count`,) frequency of each member, given the frequency of each set."""
        return np.bincount(self.members, set_counts[self.set_ids], member_count).astype(float)

    def renumber_members(self, counts: Floats) -> "SparseSets":
        """Return the sets with their members renumbered by ascending (members,) `counts`.

        Weights derived from `counts` are then summed in the same order, whatever the original numbering.
        """
        return self.from_pairs(self.set_ids, compute_ranks(counts)[self.members], len(self.sizes))

    def sum_intersections(self, left: Ints, right: Ints, weights: Floats) -> Floats:
        """Return the (pairs,) total weight of the intersection of each pair of sets.

        Fastest if the pairs are sorted by `left`.
        """
        is_new = np.diff(left, prepend=-1) != 0
        left_sets = left[is_new]
        left_index = np.cumsum(is_new) - 1
        step = max(1, MAX_TABLE_CELLS // self.universe_size)
        totals = np.empty(len(left))
        membership = np.zeros(min(step, len(left_sets)) * self.universe_size, bool)
        for chunk in iter_slices(len(left_sets), step):
            set_index, left_members = self.gather_members(left_sets[chunk])
            membership[set_index * self.universe_size + left_members] = True
            start, stop = np.searchsorted(left_index, [chunk.start, chunk.stop])
            for batch in iter_budgeted_slices(self.sizes.take(right[start:stop]), CACHE_CELLS):
                pairs = slice(start + batch.start, start + batch.stop)
                pair, members = self.gather_members(right[pairs])
                in_both = np.flatnonzero(
                    membership.take(((left_index[pairs] - chunk.start) * self.universe_size).take(pair) + members)
                )
                terms = weights.take(members.take(in_both))
                totals[pairs] = np.bincount(pair.take(in_both), terms, batch.stop - batch.start)
            membership[set_index * self.universe_size + left_members] = False
        return totals


@dataclass(frozen=True, eq=False)
class SetDistance:
    """The distance between the sets of one column. With `frequencies`, it equals that of one 0/1 column per member."""

    sets: SparseSets
    form: Literal["jaccard", "cosine", "sum"]
    """`sum` is the total weight of the symmetric difference."""
    weights: Floats
    frequencies: Floats | None = None
    """The fraction of stored rows with each member. If None, a missing stored value is disjoint from every set."""
    power: float = 1.0
    """A score is the difference to this power."""

    @lazy
    def set_weights(self) -> Floats:
        """The (sets,) total weight of each set."""
        return self.sets.sum_weights(self.weights)

    def score(self, intersection: Floats, left_weight: Floats, right_weight: Floats | float) -> Floats:
        """Return the (pairs,) scores, from the weight of the `intersection` and that of each set."""
        if self.form == "cosine":
            return np.where(
                left_weight + right_weight > 0,
                np.maximum(1 - divide(intersection, np.sqrt(left_weight * right_weight), 0), 0),
                0,
            )
        difference = np.maximum(left_weight + right_weight - 2 * intersection, 0)
        return np.asarray(difference if self.form == "sum" else divide(difference, difference + intersection, 0))

    def compute_max_weights(self, limits: Floats, intersection: Floats, left_weight: Floats) -> Floats:
        """Return the (pairs,) maximum weight of the right set for which the score is within `limits`."""
        if self.form == "sum":
            return np.asarray(limits - left_weight + 2 * intersection)
        ratio = divide(intersection, np.maximum(1 - limits, 0), np.inf)
        if self.form == "jaccard":
            return np.asarray(ratio - left_weight + intersection)
        return np.where(np.isinf(ratio), np.inf, divide(ratio**2, left_weight, 0))

    def compute_differences(self, left: Ints, right: Ints) -> Floats:
        """Return the difference between the sets of each pair, as (pairs,)."""
        intersection = self.sets.sum_intersections(left, right, self.weights)
        return np.asarray(self.score(intersection, self.set_weights[left], self.set_weights[right]) ** (1 / self.power))

    def compute_min_differences(self, codes: Ints, others: Ints) -> Floats:
        """Return the (codes,) minimum difference between each set in `codes` and the `others`, excluding itself."""
        minima = np.empty(len(codes))
        for chunk in iter_row_slices(len(codes), len(others)):
            left, right = np.repeat(codes[chunk], len(others)), np.tile(others, len(codes[chunk]))
            differences = np.where(left == right, np.inf, self.compute_differences(left, right))
            minima[chunk] = differences.reshape(-1, len(others)).min(axis=1)
        return minima

    @lazy
    def missing_scores(self) -> Floats:
        """The (sets,) score of each set against a missing stored value, which is treated as the mean row."""
        if self.frequencies is None:
            return np.ones(len(self.set_weights))
        expected = self.frequencies * self.weights
        return self.score(self.sets.sum_weights(expected), self.set_weights, np.sum(expected[expected > 0]))

    def compute_missing_differences(self, codes: Floats) -> Floats:
        """Return the (queries,) difference between each set in `codes` and a missing stored value."""
        return np.asarray(self.missing_scores[np.nan_to_num(codes).astype(np.intp)] ** (1 / self.power))
