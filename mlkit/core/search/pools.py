"""Hierarchical pools of stored rows that tie for a query, so that thousands of ties cost only a few pairs.

A filter proposes a whole list of tied groups, together with the few exceptions in it. The list is then covered by pools
that contain no exception, and the distance to a pool is computed from its first row.
"""

import numpy as np

from mlkit.core.arrays import Ints, compute_offsets, expand_ranges, pack_pairs, sort_unique, unpack_pairs
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.search.groups import RowGroups

POOL_BITS = 2
POOL_SIZE = 1 << POOL_BITS
"""Number of groups, or of pools of the tier below, in one pool. Set by hand."""


class PooledGroups(RowGroups):
    """Row groups followed by tiers of pools. Each tie list forms a tree whose root is a single pool.

    The members of `lists` are groups. Among the candidates of a filter, list i has the id `len(groups) + i`.
    """

    def __init__(self, groups: RowGroups, lists: SparseSets) -> None:
        self.group_ids = groups.group_ids
        self.lists = lists
        self._group_count = len(groups)
        self._entries = SparseSets.from_pairs(lists.members, np.arange(len(lists.members)), len(groups))
        self._positions = np.arange(len(lists.members)) - lists.starts[lists.set_ids]
        self._sizes = [lists.sizes]
        """Per tier, the number of pools of each list."""
        self._starts = [lists.starts]
        """Per tier, the id of each list's first pool. Tier 0 holds offsets into `lists.members` instead."""
        first_rows = [groups.first_rows]
        counts = [groups.counts]
        rows_before = np.append(0, np.cumsum(groups.counts[lists.members]))
        while (self._sizes[-1] > 1).any():
            sizes = -(-self._sizes[-1] // POOL_SIZE) * (self._sizes[-1] > 1)
            owner, position = expand_ranges(np.zeros_like(sizes), sizes)
            self._starts.append(sum(map(len, first_rows)) + compute_offsets(sizes))
            width = POOL_SIZE ** len(first_rows)
            start = lists.starts[owner] + position * width
            stop = np.minimum(start + width, (lists.starts + lists.sizes)[owner])
            first_rows.append(groups.first_rows[lists.members[start]])
            counts.append(rows_before[stop] - rows_before[start])
            self._sizes.append(sizes)
        self.first_rows = np.concatenate(first_rows)
        self.counts = np.concatenate(counts)

    @property
    def has_only_singletons(self) -> bool:
        """Always False, since a row also belongs to its pools."""
        return False

    def list_memberships(self) -> tuple[Ints, Ints]:
        """Return the group or pool and the row of each membership, as two (memberships,) arrays."""
        groups = [self.group_ids]
        rows: list[Ints] = [np.arange(len(self.group_ids))]
        row, entry = self._entries.gather_members(self.group_ids)
        owner, position = self.lists.set_ids[entry], self._positions[entry]
        for tier in range(1, len(self._sizes)):
            has_tier = self._sizes[tier][owner] > 0
            if not has_tier.all():
                row, owner, position = row[has_tier], owner[has_tier], position[has_tier]
            groups.append(self._starts[tier][owner] + (position >> POOL_BITS * tier))
            rows.append(row)
        return np.concatenate(groups), np.concatenate(rows)

    def _get_pool_ids(self, tier: int, owner: Ints, position: Ints) -> Ints:
        ids = self._starts[tier].take(owner) + position
        return np.asarray(ids if tier else self.lists.members.take(ids))

    def cover_tie_lists(self, query: Ints, candidate: Ints) -> tuple[Ints, Ints]:
        """Replace the tie lists in `candidate` by groups and pools that cover each proposed row exactly once.

        A group that is proposed individually is an exception to every list of the same query.
        """
        is_list = candidate >= self._group_count
        if not is_list.any():
            return query, candidate
        visits = np.sort(pack_pairs(query[is_list], candidate[is_list] - self._group_count))
        list_query, list_id = unpack_pairs(visits)
        parts = [(query[~is_list], candidate[~is_list])]
        exception, entry = self._entries.gather_members(parts[0][1])
        keys = pack_pairs(parts[0][0][exception], self.lists.set_ids[entry])
        visit: Ints = np.searchsorted(visits, keys)
        is_visited = visits.take(visit, mode="clip") == keys
        expanded = np.sort(pack_pairs(visit[is_visited], self._positions[entry[is_visited]]))
        without_exceptions = np.flatnonzero(np.bincount(visit[is_visited], minlength=len(visits)) == 0)
        for tier, sizes in enumerate(self._sizes):
            roots = without_exceptions[sizes[list_id[without_exceptions]] == 1]
            parts.append((list_query[roots], self._get_pool_ids(tier, list_id[roots], np.zeros_like(roots))))
            # Take the siblings of each expanded pool, and expand their parent on the next tier.
            first_siblings = sort_unique(expanded & ~(POOL_SIZE - 1))
            is_taken = np.ones((len(first_siblings), POOL_SIZE), bool)
            is_taken[np.searchsorted(first_siblings, expanded, "right") - 1, expanded & (POOL_SIZE - 1)] = False
            visit, first = unpack_pairs(first_siblings)
            lengths = sizes[list_id[visit]]
            parent, sibling = np.nonzero(is_taken & (np.arange(POOL_SIZE) < (lengths - first)[:, None]))
            taken = visit[parent]
            parts.append((list_query[taken], self._get_pool_ids(tier, list_id[taken], first[parent] + sibling)))
            expanded = pack_pairs(visit, first >> POOL_BITS)[lengths > POOL_SIZE]
        # Set distances are computed fastest in query order.
        return unpack_pairs(np.sort(np.concatenate([pack_pairs(*pairs) for pairs in parts])))
