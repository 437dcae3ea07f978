"""The ragged result of a search, and its truncation at k and at a radius."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import (
    TOLERANCE,
    Floats,
    Ints,
    Mask,
    Numbers,
    argsort_within_groups,
    compute_offsets,
    divide,
    enumerate_within_groups,
    expand_ranges,
    is_above,
    pack_pairs,
)
from mlkit.core.lazy import lazy
from mlkit.core.search.groups import RowGroups


@dataclass(frozen=True)
class Neighborhood:
    """A neighbourhood definition: the `k` nearest rows, all rows within `radius`, or the intersection of both."""

    k: int = 0
    """0 means that only `radius` applies."""
    radius: float | None = None
    breaks_ties_by_order: bool = False
    """Whether ties at the k-th distance are broken by row order instead of receiving fractional weights."""


@dataclass(frozen=True)
class NeighborPairs:
    """Pairs of a query and a group of identical stored rows, as (pairs,) arrays sorted by query, then distance."""

    query_count: int
    query: Ints
    group: Ints
    distance: Floats
    count: Ints
    """The number of rows in the group, excluding the query row."""
    tie_weight: Floats
    """The weight of each of those rows: 1, or a fraction in a tie at the k-th distance."""

    @classmethod
    def from_unsorted(
        cls, query_count: int, query: Ints, group: Ints, distance: Floats, count: Ints
    ) -> "NeighborPairs":
        """Return the pairs sorted by query, distance and group, each with a tie weight of 1."""
        order = argsort_within_groups(query, distance)
        query, distance = query[order], distance[order]
        # Equal distances are ordered by group, so that sums do not depend on the order of the candidates.
        is_repeat = np.append(False, (distance[1:] == distance[:-1]) & (query[1:] == query[:-1]))
        if is_repeat.any():
            tied = np.flatnonzero(is_repeat | np.append(is_repeat[1:], False))
            order[tied] = order[tied[np.argsort(pack_pairs(np.cumsum(~is_repeat[tied]), group[order[tied]]))]]
        return cls(query_count, query, group[order], distance, count[order], np.ones(len(order)))

    def select(self, keep: Mask) -> "NeighborPairs":
        """Return the pairs selected by the (pairs,) mask `keep`."""
        indices = np.flatnonzero(keep)
        if len(indices) == len(keep):
            return self
        return NeighborPairs(
            self.query_count,
            self.query[indices],
            self.group[indices],
            self.distance[indices],
            self.count[indices],
            self.tie_weight[indices],
        )

    def remap_groups(self, groups: Ints) -> "NeighborPairs":
        """Return the pairs with each group g replaced by `groups[g]`."""
        return replace(self, group=groups[self.group])

    def sum_by_query(self, values: Numbers | Mask) -> Floats:
        """Sum the (pairs,) `values` by query, giving (queries,)."""
        return np.bincount(self.query, values, self.query_count).astype(float, copy=False)

    @lazy
    def lengths(self) -> Ints:
        """The number of pairs of each query, as (queries,)."""
        return np.bincount(self.query, minlength=self.query_count)

    def compute_kth_distance(self, k: int) -> Floats:
        """Return the distance to each query's `k`-th row, as (queries,), or infinity if it has fewer rows."""
        cumulative = np.append(0, np.cumsum(self.count))
        starts = compute_offsets(self.lengths)
        indices = np.searchsorted(cumulative, cumulative[starts] + k) - 1
        has_k_rows = indices < starts + self.lengths
        kth = np.full(self.query_count, np.inf)
        kth[has_k_rows] = self.distance[indices[has_k_rows]]
        return kth

    def compute_cutoff(self, neighborhood: Neighborhood) -> Floats:
        """Return the distance at which `neighborhood` ends for each query, as (queries,)."""
        kth = self.compute_kth_distance(neighborhood.k) if neighborhood.k else np.full(self.query_count, np.inf)
        return kth if neighborhood.radius is None else np.minimum(kth, neighborhood.radius)

    def truncate(self, neighborhood: Neighborhood) -> "NeighborPairs":
        """Return the pairs inside `neighborhood`. Rows tied at the k-th distance split the remaining slots equally.

        With `breaks_ties_by_order`, the rows with the lowest indices take those slots.
        """
        cutoff = self.compute_cutoff(neighborhood)
        inside = self.select(~is_above(self.distance, cutoff[self.query]))
        if not neighborhood.k:
            return inside
        tied = np.flatnonzero(inside.distance >= (cutoff * (1 - TOLERANCE))[inside.query])
        tied_query = inside.query[tied]
        tied_rows = np.bincount(tied_query, inside.count[tied], self.query_count)
        free_slots = neighborhood.k - (inside.sum_by_query(inside.count) - tied_rows)
        free_slots = np.minimum(free_slots, tied_rows)  # a tie at the radius may not fill every slot
        tie_weight = np.ones(len(inside.query))
        if neighborhood.breaks_ties_by_order:
            by_row_order = tied[argsort_within_groups(tied_query, inside.group[tied])]
            tie_weight[by_row_order] = enumerate_within_groups(tied_query) < free_slots[tied_query]
            return inside.select(tie_weight > 0)
        tie_weight[tied] = free_slots[tied_query] / tied_rows[tied_query]
        return replace(inside, tie_weight=tie_weight)

    def compute_weights(self, by_distance: bool) -> Floats:
        """Return the vote weight per row of each pair, as (pairs,).

        With `by_distance`, exact matches receive all the weight.
        """
        if not by_distance or not len(self.query):
            return self.tie_weight
        nearest = self.distance[compute_offsets(self.lengths)[self.query]]
        return np.asarray(self.tie_weight * divide(nearest, self.distance, 1))


class NeighborList(NamedTuple):
    """One entry per query row and neighbour, sorted by distance and then by neighbour index."""

    row: Ints
    rank: Ints
    neighbor: Ints
    pair: Ints


@dataclass(frozen=True)
class Neighbors:
    """The neighbours of a batch of query rows. Identical query rows share one list of pairs."""

    pairs: NeighborPairs
    stored_groups: RowGroups
    rows: Ints
    """The indices of the query rows in this batch."""
    query: Ints
    """The query index within `pairs` of each of `rows`."""
    self_groups: Ints | None
    """The stored group of each query in a leave-one-out search; otherwise None."""

    def truncate(self, neighborhood: Neighborhood) -> "Neighbors":
        """Return the neighbours inside the smaller `neighborhood`."""
        return replace(self, pairs=self.pairs.truncate(neighborhood))

    def get_pair_mask(self, mask: Mask) -> Mask:
        """Return the (pairs,) mask of the pairs that `select` keeps for `mask`."""
        return np.asarray((np.bincount(self.query, mask, self.pairs.query_count) > 0)[self.pairs.query])

    def select(self, mask: Mask) -> "Neighbors":
        """Return the neighbours of the rows selected by the (rows,) `mask`."""
        is_kept = np.zeros(self.pairs.query_count, bool)
        is_kept[self.query[mask]] = True
        new_indices = np.cumsum(is_kept) - 1
        pairs = self.pairs.select(is_kept[self.pairs.query])
        pairs = replace(pairs, query_count=int(is_kept.sum()), query=new_indices[pairs.query])
        self_groups = None if self.self_groups is None else self.self_groups[is_kept]
        return Neighbors(pairs, self.stored_groups, self.rows[mask], new_indices[self.query[mask]], self_groups)

    @lazy
    def self_pair_mask(self) -> Mask | None:
        """The (pairs,) mask of the pairs of a query with its duplicates, or None if there can be none."""
        if self.self_groups is None or self.stored_groups.has_only_singletons:
            return None
        return np.asarray(self.pairs.group == self.self_groups[self.pairs.query])

    def compute_self_weights(self, weights: Floats) -> Floats:
        """Return the weight that each row itself receives in a sum over whole groups, as (rows,)."""
        if self.self_pair_mask is None:
            return np.zeros(len(self.rows))
        return self.pairs.sum_by_query(weights * self.self_pair_mask)[self.query]

    def sum_weights(self, weights: Floats | int) -> Floats:
        """Sum the per-pair `weights` over the neighbours of each row, giving (rows,)."""
        return self.pairs.sum_by_query(weights * self.pairs.count)[self.query]

    def count_neighbors(self) -> Floats:
        """Return the number of neighbours of each row, as (rows,). Tied neighbours count by their tie weight."""
        return self.sum_weights(self.pairs.tie_weight)

    def list_neighbors(self, max_count: int | None = None) -> NeighborList:
        """List the neighbours of each row, or its nearest `max_count`, in (entries,) arrays."""
        pairs = self.pairs
        max_with_self = None if max_count is None else max_count + 1  # one may be the row itself
        pair, neighbor = self.stored_groups.list_members(pairs.group, max_with_self)
        is_farther = is_above(pairs.distance[1:], pairs.distance[:-1]) | (np.diff(pairs.query) > 0)
        order = np.argsort(pack_pairs(np.append(0, np.cumsum(is_farther))[pair], neighbor), kind="stable")
        lengths = np.bincount(pairs.query[pair], minlength=pairs.query_count)
        kept_lengths = lengths if max_with_self is None else np.minimum(lengths, max_with_self)
        owner, indices = expand_ranges(compute_offsets(lengths)[self.query], kept_lengths[self.query])
        indices = order[indices]
        if self.self_groups is not None:
            is_other = neighbor[indices] != self.rows[owner]
            owner, indices = owner[is_other], indices[is_other]
        rank = enumerate_within_groups(owner)
        if max_count is not None:
            owner, indices, rank = (values[rank < max_count] for values in (owner, indices, rank))
        return NeighborList(self.rows[owner], rank, neighbor[indices], pair[indices])
