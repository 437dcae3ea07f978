"""k-means centroids over mixed columns, which cluster, impute and outliers share."""

from dataclasses import dataclass, replace

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, compute_offsets, compute_ranks, divide, pack_pairs, unpack_pairs
from mlkit.core.distance.metrics import METRICS
from mlkit.core.distance.space import Axes, make_space
from mlkit.core.lazy import lazy
from mlkit.core.learn.kmeans import MixedMatrix, fit_kmeans
from mlkit.core.learn.one_hot import OneHotEncoder
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.data.schema import Schema
from mlkit.errors import UsageError
from mlkit.log_messages import format_count, log_info
from mlkit.modeling.search import fit_axes
from mlkit.options.shared import ScalingOptions

DEFAULT_CLUSTERS = 8
"""The default of scikit-learn's KMeans."""


def compute_centers(points: Floats, is_nominal: Mask, cluster: Ints, n_clusters: int) -> Floats:
    """Return (clusters, columns) means and modes. A cluster with no value in a column gets the overall statistic."""
    centers = np.full((n_clusters, points.shape[1]), np.nan)
    overall = np.full(points.shape[1], np.nan)
    for index, column in enumerate(points.T):
        is_present = ~np.isnan(column)
        values = column[is_present]
        cluster_ids = cluster[is_present]
        if is_nominal[index] and len(values):
            keys, counts = np.unique(pack_pairs(cluster_ids, values.astype(np.intp)), return_counts=True)
            sorted_keys = keys[np.lexsort((-keys, counts))]
            key_clusters, level = unpack_pairs(sorted_keys)
            centers[key_clusters, index] = level  # the last write, the most frequent level, wins
            overall[index] = np.bincount(values.astype(np.intp)).argmax()
        elif len(values):
            centers[:, index] = divide(
                np.bincount(cluster_ids, values, n_clusters), np.bincount(cluster_ids, minlength=n_clusters)
            )
            overall[index] = values.mean()
    return np.where(np.isnan(centers), overall, centers)


@dataclass(frozen=True, eq=False)
class Centroids:
    """The centres of fitted k-means clusters."""

    schema: Schema
    points: Floats
    """(clusters, columns), in the original units, by descending cluster size."""
    factors: Floats
    """(columns,): the multiplier of each column's differences."""

    @classmethod
    def fit(cls, rows: Dataset, params: ScalingOptions, n_clusters: int | None, seed: int) -> "Centroids":
        """Fit `n_clusters` centroids, or fewer if there are fewer distinct rows."""
        if n_clusters and n_clusters > len(rows):
            raise UsageError(f"--clusters {n_clusters} is more than the {format_count(len(rows), 'row')}")
        axes = fit_axes(rows, params)
        encoded = MixedMatrix.from_points(rows.points, OneHotEncoder.fit(rows.points, axes))
        cluster = fit_kmeans(encoded, n_clusters or DEFAULT_CLUSTERS, seed)
        sizes = np.bincount(cluster)
        size_ranks = compute_ranks(-sizes)[cluster]
        centers = compute_centers(rows.points, axes.is_categorical, size_ranks, int(np.count_nonzero(sizes)))
        return cls(rows.schema, centers, axes.factors)

    def __len__(self) -> int:
        return len(self.points)

    @lazy
    def _index(self) -> NeighborIndex:
        is_nominal = self.schema.map_to_columns(lambda feature: feature.is_nominal)
        axes = replace(Axes.from_width(len(self.factors)), is_categorical=is_nominal, factors=self.factors)
        return NeighborIndex(make_space(self.points, axes, METRICS["euclidean"]))

    def find_nearest(self, queries: Dataset) -> tuple[Floats, Floats]:
        """Return each query's zero-based cluster and its distance. Both are (rows,), and NaN for an all-missing row."""
        cluster, distance = np.full((2, len(queries)), np.nan)

        def visit_block(neighbors: Neighbors) -> None:
            first = compute_offsets(neighbors.pairs.lengths)[neighbors.query]
            cluster[neighbors.rows] = neighbors.pairs.group[first]
            distance[neighbors.rows] = neighbors.pairs.distance[first]

        points = self._index.space.prepare_queries(queries.drop_unseen_members(self.schema))
        self._index.search(points, Neighborhood(1, breaks_ties_by_order=True), visit_block)
        return cluster, distance

    def log_summary(self, params: ScalingOptions) -> None:
        """Log the cluster count, the feature count and the scaling."""
        features = format_count(len(self.schema.features), "feature")
        log_info(
            f"k-means with {format_count(len(self), 'cluster')} over {features}, scale {params.scale or 'standard'}"
        )
