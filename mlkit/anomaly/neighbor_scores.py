"""Neighbour-based outlier scores: k-NN distance (Ramaswamy et al., 2000) and LOF (Breunig et al., 2000)."""

from collections.abc import Callable

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide
from mlkit.core.distance.space import MetricSpace
from mlkit.core.sampling import sample_indices
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.core.votes import NeighborLabels

# Set by hand.
REFERENCE_ROWS = 256
POOL_ROWS = 4 * REFERENCE_ROWS
INLIER_FRACTION = 0.85
"""Least anomalous fraction of the pool used as reference, so that a distant group cannot mask itself."""
NEIGHBOR_FRACTION = 1 / 8
"""Fraction of the reference rows, nearest first, over which a row's distance is averaged."""


def compute_neighbor_statistic(
    index: NeighborIndex, queries: Floats | None, neighborhood: Neighborhood, statistic: Callable[[Neighbors], Floats]
) -> Floats:
    """Return the (queries,) `statistic` of each query's neighbours, with NaN for an all-missing row.

    If `queries` is None, the indexed rows are searched leave-one-out.
    """
    values = np.full(len(index.points if queries is None else queries), np.nan)

    def record_statistic(neighbors: Neighbors) -> None:
        values[neighbors.rows] = statistic(neighbors)

    index.search(queries, neighborhood, record_statistic)
    return values


def get_kth_distances(neighbors: Neighbors, k: int) -> Floats:
    """Return the distance from each of `neighbors.rows` to its k-th neighbour."""
    return neighbors.pairs.compute_kth_distance(k)[neighbors.query]


def compute_mean_distances(neighbors: Neighbors) -> Floats:
    """Return the mean distance from each of `neighbors.rows` to its neighbours."""
    pairs = neighbors.pairs
    return divide(
        pairs.sum_by_query(pairs.tie_weight * pairs.count * pairs.distance)[neighbors.query],
        neighbors.count_neighbors(),
    )


def _get_global_neighborhood(row_count: int) -> Neighborhood:
    return Neighborhood(max(1, int(row_count * NEIGHBOR_FRACTION)))


def sample_inliers(space: MetricSpace, seed: int) -> Ints:
    """Return the row indices of a small sample of inliers."""
    pool = sample_indices(len(space.points), POOL_ROWS, seed)
    distances = compute_neighbor_statistic(
        NeighborIndex(space, pool), None, _get_global_neighborhood(len(pool)), compute_mean_distances
    )
    inliers = pool[~(distances > np.quantile(np.nan_to_num(distances), INLIER_FRACTION))]
    return np.asarray(inliers[sample_indices(len(inliers), REFERENCE_ROWS, seed)])


def compute_global_distances(space: MetricSpace, reference: Ints, queries: Floats | None = None) -> Floats:
    """Return the (queries,) mean distances to the nearest eighth of the `reference` rows, in linear time.

    If `queries` is None, the rows of `space` are measured, and no reference row is its own neighbour.
    """
    index = NeighborIndex(space, reference)
    neighborhood = _get_global_neighborhood(len(reference))
    distances = compute_neighbor_statistic(
        index, space.points if queries is None else queries, neighborhood, compute_mean_distances
    )
    if queries is None and len(reference) > 1:
        distances[reference] = compute_neighbor_statistic(index, None, neighborhood, compute_mean_distances)
    return distances


class NeighborGraph:
    """The k-nearest-neighbour graph from `queries` to the indexed rows; leave-one-out if `queries` is None."""

    def __init__(self, index: NeighborIndex, queries: Floats | None, neighborhood: Neighborhood) -> None:
        self.index = index
        self.neighborhood = neighborhood
        self.groups = index.get_groups(neighborhood)
        self.query_count = len(index.points if queries is None else queries)
        self.blocks: list[Neighbors] = []
        index.search(queries, neighborhood, self.blocks.append)
        self.kth_distances = self._gather_statistic(lambda neighbors: get_kth_distances(neighbors, neighborhood.k))

    def _gather_statistic(self, statistic: Callable[[Neighbors], Floats]) -> Floats:
        values = np.full(self.query_count, np.nan)
        for neighbors in self.blocks:
            values[neighbors.rows] = statistic(neighbors)
        return values

    def compute_neighbor_means(self, stored_values: Floats) -> Floats:
        """Return the (queries,) means of `stored_values`, one per indexed row, over each query's neighbours."""
        voters = NeighborLabels(self.groups, _fill_with_median(stored_values))
        return self._gather_statistic(lambda neighbors: voters.compute_means(neighbors, neighbors.pairs.tie_weight))

    def compute_mean_reachability(self, stored_radii: Floats) -> Floats:
        """Return the (queries,) means, over the neighbours, of max(distance, the neighbour's `stored_radii`)."""
        radii = _fill_with_median(stored_radii)
        group, row = self.groups.list_memberships()
        min_radii, max_radii = radii[self.groups.first_rows], radii[self.groups.first_rows]
        np.minimum.at(min_radii, group, radii[row])
        np.maximum.at(max_radii, group, radii[row])

        def compute_block_means(neighbors: Neighbors) -> Floats:
            pairs = neighbors.pairs
            reachability = np.maximum(pairs.distance, min_radii[pairs.group])
            # The rows of a pool have equal distances, but different radii.
            mixed = np.flatnonzero(max_radii[pairs.group] > reachability)
            pair, member = self.groups.list_members(pairs.group[mixed])
            sums = np.bincount(pair, np.maximum(pairs.distance[mixed[pair]], radii[member]), len(mixed))
            reachability[mixed] = sums / self.groups.counts[pairs.group[mixed]]
            total = pairs.sum_by_query(pairs.tie_weight * pairs.count * reachability)
            return divide(total[neighbors.query], neighbors.count_neighbors())

        return self._gather_statistic(compute_block_means)

    def compute_distinct_radii(self) -> tuple[Floats, Ints]:
        """Return the (rows,) radii and duplicate counts of the indexed rows.

        Normally the radius is the k-th distance and the count is 0. Where duplicates make that distance 0, the radius
        is the distance to the nearest distinct row, and the count is at least k.
        """
        groups = self.index.groups
        radii = self.kth_distances.copy()
        duplicated = np.flatnonzero(radii == 0)
        if len(duplicated) and len(groups) > 1:
            distinct_index = NeighborIndex(self.index.space, groups.first_rows)
            queries = self.index.points[duplicated]
            # The first neighbour is the row's own group.
            radii[duplicated] = compute_neighbor_statistic(
                distinct_index, queries, Neighborhood(2), lambda neighbors: get_kth_distances(neighbors, 2)
            )
        positive = radii[radii > 0]
        radii[radii == 0] = positive.min() if len(positive) else 1
        duplicate_counts = np.maximum(groups.counts[groups.group_ids], self.neighborhood.k)
        return radii, np.where(self.kth_distances == 0, duplicate_counts, 0)


def _fill_with_median(values: Floats) -> Floats:
    is_missing = np.isnan(values)
    fill_value = 1 if is_missing.all() else np.median(values[~is_missing])
    return np.where(is_missing, fill_value, values)
