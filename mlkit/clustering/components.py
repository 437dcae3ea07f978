"""Connected components of the radius-neighbour graph.

In a dense region the number of edges is quadratic in the rows, but a few edges per row suffice to connect it.
"""

from threading import Lock

import numpy as np

from mlkit.core.arrays import Ints, Mask, subsample_evenly
from mlkit.core.search.groups import find_connected_components
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood, Neighbors

MAX_PENDING_EDGES = 1 << 20
"""Pending edge count above which edges are merged into the components. Set by hand, to bound the memory."""
SAMPLE_ROWS = 100
"""Rows sampled to estimate the mean degree. Set by hand."""
DENSE_DEGREE_THRESHOLD = 100
"""Mean degree above which the graph is dense. Set by hand."""
INITIAL_NEIGHBORS = 8
"""Nearest neighbours to which each row of a dense graph is linked first. Set by hand."""


class _UnionFind:
    """A disjoint-set structure over rows, to which any thread may add edges."""

    def __init__(self, row_count: int) -> None:
        self._roots: Ints = np.arange(row_count)
        self._pending: list[Ints] = []
        self._lock = Lock()

    def add_edges(self, left: Ints, right: Ints) -> None:
        with self._lock:
            self._pending.append(np.array([left, right]))
            if sum(edges.shape[1] for edges in self._pending) > MAX_PENDING_EDGES:
                self.find_roots()

    def find_roots(self) -> Ints:
        """Merge the pending edges and return the (rows,) lowest row index of each row's component."""
        left, right = self._roots[np.hstack([np.empty((2, 0), np.intp), *self._pending])]
        self._roots = find_connected_components(len(self._roots), left[left != right], right[left != right])[
            self._roots
        ]
        self._pending.clear()
        return self._roots


def _is_dense(index: NeighborIndex, radius: float) -> bool:
    sample = subsample_evenly(index.points, SAMPLE_ROWS)
    edge_counts = []
    index.search(
        sample, Neighborhood(radius=radius), lambda neighbors: edge_counts.append(neighbors.count_neighbors().sum())
    )
    return bool(sum(edge_counts) > DENSE_DEGREE_THRESHOLD * len(sample))


def _link_nearest(
    index: NeighborIndex, rows: Ints, queries: Ints, candidates: Ints, radius: float, components: _UnionFind
) -> None:
    """Link each of `queries` to the nearest of `candidates`, if that is within `radius`."""

    def add_block_edges(neighbors: Neighbors) -> None:
        listing = neighbors.list_neighbors(1)
        components.add_edges(queries[listing.row], candidates[listing.neighbor])

    if len(queries) and len(candidates):
        NeighborIndex(index.space, rows[candidates]).search(
            index.points[queries], Neighborhood(1, radius, breaks_ties_by_order=True), add_block_edges
        )


def _join_components(
    index: NeighborIndex, rows: Ints, is_truncated: Mask, radius: float, components: _UnionFind
) -> None:
    """Add edges between components until none remains. Only rows marked in `is_truncated` can have such an edge.

    The IDs of two components differ in some bit, so one search across each bit covers every pair.
    """
    previous_roots: Ints = np.empty(0, np.intp)
    while not np.array_equal(roots := components.find_roots(), previous_roots):
        open_roots = np.unique(roots[is_truncated])
        component_ids = np.full(len(roots), len(open_roots))
        component_ids[open_roots] = np.arange(len(open_roots))
        for bit in range(len(open_roots).bit_length()):
            is_set = (component_ids[roots] >> bit) % 2 == 1
            for side in (is_set, ~is_set):
                _link_nearest(
                    index, rows, np.flatnonzero(side & is_truncated), np.flatnonzero(~side), radius, components
                )
        previous_roots = roots


def find_radius_components(index: NeighborIndex, radius: float) -> Ints:
    """Return the lowest group in the component of each group of `index`, which must hold all rows of its space."""
    rows = index.groups.first_rows
    distinct_index = index if index.groups.has_only_singletons else NeighborIndex(index.space, rows)
    components = _UnionFind(len(rows))
    is_truncated = np.zeros(len(rows), bool)
    is_dense = len(rows) > DENSE_DEGREE_THRESHOLD and _is_dense(distinct_index, radius)

    def add_block_edges(neighbors: Neighbors) -> None:
        assert neighbors.self_groups is not None
        components.add_edges(neighbors.self_groups[neighbors.pairs.query], neighbors.pairs.group)
        is_truncated[neighbors.rows] = is_dense & (neighbors.count_neighbors() >= INITIAL_NEIGHBORS)

    neighborhood = (
        Neighborhood(INITIAL_NEIGHBORS, radius, breaks_ties_by_order=True) if is_dense else Neighborhood(radius=radius)
    )
    distinct_index.search(None, neighborhood, add_block_edges)
    _join_components(distinct_index, rows, is_truncated, radius, components)
    return components.find_roots()
