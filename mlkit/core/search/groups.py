"""Grouping of identical rows, so that duplicates add nothing to the cost of a search."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, compute_offsets, enumerate_within_groups, expand_ranges, iter_row_slices
from mlkit.core.lazy import lazy
from mlkit.core.parallel import parallel_map


class RowGroups:
    """A partition of rows, with the groups numbered in order of first occurrence.

    `group_ids` has shape (rows,); `first_rows` and `counts` have shape (groups,).
    """

    def __init__(self, group_ids: Ints, first_rows: Ints) -> None:
        self.group_ids = group_ids
        self.first_rows = first_rows
        self.counts = np.bincount(group_ids, minlength=len(first_rows))

    def __len__(self) -> int:
        return len(self.first_rows)

    @classmethod
    def from_singletons(cls, row_count: int) -> "RowGroups":
        """Return the partition of `row_count` rows into groups of one row."""
        return cls(np.arange(row_count), np.arange(row_count))

    @property
    def has_only_singletons(self) -> bool:
        """Whether every group has exactly one row."""
        return len(self.first_rows) == len(self.group_ids)

    def list_memberships(self) -> tuple[Ints, Ints]:
        """Return the group and the row of each membership, as two (memberships,) arrays."""
        return self.group_ids, np.arange(len(self.group_ids))

    @lazy
    def _rows_by_group(self) -> tuple[Ints, Ints]:
        group, row = self.list_memberships()
        return row[np.argsort(group, kind="stable")], compute_offsets(self.counts)

    def list_members(self, groups: Ints, max_count: Ints | int | None = None) -> tuple[Ints, Ints]:
        """Return the members of `groups` as two (members,) arrays: the index into `groups`, and the row.

        Each group contributes its first `max_count` rows, in row order.
        """
        if self.has_only_singletons:
            return np.arange(len(groups)), groups
        rows, starts = self._rows_by_group
        counts = self.counts[groups]
        owner, positions = expand_ranges(starts[groups], counts if max_count is None else np.minimum(counts, max_count))
        return owner, rows[positions]

    def select_first_rows(self, max_count: int) -> Ints:
        """Return the sorted indices of the first `max_count` rows of every group."""
        rows, _ = self._rows_by_group
        return np.sort(rows[enumerate_within_groups(self.group_ids[rows]) < max_count])

    def take_distinct(self, points: Floats) -> Floats:
        """Return the first row of each group from the (rows, columns) `points`, as (groups, columns)."""
        return points if self.has_only_singletons else points.take(self.first_rows, axis=0)

    def sum_leave_one_out(self, values: Floats) -> Floats:
        """Return for each row the sum of `values` over the other rows of its group, as (rows,)."""
        largest = np.zeros(len(self))
        np.maximum.at(largest, self.group_ids, np.abs(values))
        # The largest values are summed separately: subtracting one from the total would lose the small ones.
        is_large = np.abs(values) == largest[self.group_ids]
        parts = np.where(is_large, values, 0), np.where(is_large, 0, values)
        large, small = (np.bincount(self.group_ids, part)[self.group_ids] - part for part in parts)
        return np.asarray(large + small)


def _view_as_bits(rows: Floats) -> Ints:
    return (rows + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0


def compute_row_hashes(points: Floats, first_column: int = 0) -> Ints:
    """Return a (rows,) hash of `points`. It is additive over columns, which are numbered from `first_column`."""
    row_count, width = points.shape
    multipliers = np.cumprod(np.full(first_column + width, 0x9E3779B97F4A7C15, np.uint64))[first_column:]
    hashes = np.empty(row_count, np.uint64)

    def hash_rows(rows: slice) -> None:
        bits = _view_as_bits(points[rows])
        bits ^= bits >> np.uint64(32)
        hashes[rows] = np.einsum("ij,j->i", bits, multipliers)

    parallel_map(hash_rows, iter_row_slices(row_count, width))
    return hashes


def group_rows(points: Floats) -> RowGroups:
    """Group the identical rows of the (rows, columns) `points`. Missing values compare equal."""
    row_count, width = points.shape
    hashes = compute_row_hashes(points)
    sorted_hashes = np.sort(hashes)
    is_new = np.append(True, sorted_hashes[1:] != sorted_hashes[:-1])
    if is_new.all():
        return RowGroups.from_singletons(row_count)
    order = np.argsort(hashes)
    first_row = np.empty(row_count, np.intp)
    first_row[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    duplicates = np.flatnonzero(first_row != np.arange(row_count))
    for span in iter_row_slices(len(duplicates), width):
        rows = duplicates[span]
        collided = rows[(_view_as_bits(points[rows]) != _view_as_bits(points[first_row[rows]])).any(axis=1)]
        first_row[collided] = collided
    is_first = first_row == np.arange(row_count)
    return RowGroups((np.cumsum(is_first) - 1)[first_row], np.flatnonzero(is_first))


def find_connected_components(node_count: int, left: Ints, right: Ints) -> Ints:
    """Return the lowest node of each node's component, as (node_count,), given the edges (left[i], right[i])."""
    root = np.arange(node_count)
    while len(left):
        np.minimum.at(root, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(root, compressed := root[root]):
            root = compressed
        is_unmerged = root[left] != root[right]
        left, right = root[left[is_unmerged]], root[right[is_unmerged]]
    return root
