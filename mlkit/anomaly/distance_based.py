"""Distance-based outlier detectors."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from mlkit.anomaly.detector import AttributingDetector
from mlkit.anomaly.neighbor_scores import NeighborGraph, compute_neighbor_statistic, get_kth_distances
from mlkit.anomaly.options import Outliers
from mlkit.anomaly.reasons import Attribution
from mlkit.core.arrays import Floats, Ints, count_codes, iter_row_slices, map_codes
from mlkit.core.lazy import lazy
from mlkit.core.search.index import NeighborIndex
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.core.tail import ExponentialTail
from mlkit.data.dataset import Dataset
from mlkit.errors import UsageError
from mlkit.log_messages import format_count
from mlkit.modeling.centroids import Centroids
from mlkit.modeling.search import NeighborSearch, PreparedSearch, log_search, resolve_neighborhood
from mlkit.options.shared import DEFAULT_K

MIN_RELATIVE_CONTRIBUTION = 0.35
"""Minimum contribution, relative to the largest, for a reason to name a column. Set by hand."""
LOF_K = 20
"""The default of scikit-learn's LocalOutlierFactor."""
MIN_LOF_CUT_OFF = 1.5
"""Matches scikit-learn's contamination="auto"."""
SMALL_CLUSTER_FRACTION = 1 / 20
"""Maximum size of a small cluster, as a fraction of the mean size. Set by hand."""
SINGLETON_DISTANCE_FACTOR = 2
"""A new row is a singleton cluster beyond this multiple of the maximum training distance to a centroid. Set by hand."""


@dataclass(frozen=True, eq=False)
class DistanceDetector(AttributingDetector):
    """A detector that scores rows by a neighbour search over the training rows."""

    search: NeighborSearch

    default_k: ClassVar[int] = DEFAULT_K
    default_scale: ClassVar[str] = "standard"

    @classmethod
    def get_neighborhood(cls, rows: Dataset, params: Outliers) -> Neighborhood:
        """Return the neighbourhood that `params` requests, for a leave-one-out search of `rows`."""
        return resolve_neighborhood(params, len(rows) - 1, cls.default_k)

    def log_settings(self) -> None:
        """Log the metric, the scaling and the neighbourhood size."""
        log_search(self.params, self.rows, self.get_neighborhood(self.rows, self.params), self.default_scale)

    def compute_attribution(self, flagged: Dataset, inliers: Ints, cut_off: float) -> Attribution:
        """Return each feature's contribution to the distance from the nearest inlier."""
        comparison = self.search.prepare_queries(flagged)
        nearest = np.zeros(len(flagged), np.intp)

        def record_nearest(neighbors: Neighbors) -> None:
            listing = neighbors.list_neighbors(1)
            nearest[listing.row] = inliers[listing.neighbor]

        NeighborIndex(comparison.index.space, inliers).search(comparison.points, Neighborhood(1), record_nearest)
        rows = np.arange(len(flagged))
        chunks = iter_row_slices(*comparison.points.shape)
        contributions = np.vstack([comparison.compute_contributions(rows[chunk], nearest[chunk]) for chunk in chunks])
        return Attribution(
            contributions,
            contributions >= MIN_RELATIVE_CONTRIBUTION * contributions.max(axis=1, keepdims=True),
            nearest,
        )


@dataclass(frozen=True, eq=False)
class KthNeighborDetector(DistanceDetector):
    """A detector whose score is the distance to the k-th neighbour.

    Also implements --method radius: fewer than n rows are within the radius if and only if the n-th is outside it.
    """

    @classmethod
    def _compute_scores(cls, comparison: PreparedSearch, params: Outliers) -> Floats:
        neighborhood = cls.get_neighborhood(comparison.rows, params)
        if params.method == "radius":
            neighborhood = Neighborhood(params.min_neighbors)
        return compute_neighbor_statistic(
            comparison.index, comparison.queries, neighborhood, partial(get_kth_distances, k=neighborhood.k)
        )

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        if params.method == "radius" and params.min_neighbors >= len(rows):
            available = format_count(len(rows) - 1, "row")
            raise UsageError(f"--min-neighbors {params.min_neighbors} is more than the {available} to choose from")
        search = NeighborSearch.fit(rows, params)
        return cls(params, rows, cls._compute_scores(search.prepare_leave_one_out(), params), search)

    def score(self, queries: Dataset) -> Floats:
        return self._compute_scores(self.search.prepare_queries(queries), self.params)

    @lazy
    def cut_off(self) -> float:
        """The value of --radius if given, otherwise the cut-off from the tail of the scores."""
        return super().cut_off if self.params.radius is None else self.params.radius


@dataclass(frozen=True, eq=False)
class LocalOutlierFactor(DistanceDetector):
    """A detector whose score is the local outlier factor: the ratio of the neighbours' density to the row's."""

    radii: Floats
    """Each training row's k-distance."""
    densities: Floats
    """Each training row's local reachability density."""

    default_k = LOF_K

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        search = NeighborSearch.fit(rows, params)
        graph = NeighborGraph(search.index, None, cls.get_neighborhood(rows, params))
        radii, _ = graph.compute_distinct_radii()
        reachability = graph.compute_mean_reachability(radii)
        densities = 1 / reachability
        return cls(params, rows, reachability * graph.compute_neighbor_means(densities), search, radii, densities)

    def score(self, queries: Dataset) -> Floats:
        comparison = self.search.prepare_queries(queries)
        graph = NeighborGraph(comparison.index, comparison.queries, self.get_neighborhood(self.rows, self.params))
        return np.asarray(graph.compute_mean_reachability(self.radii) * graph.compute_neighbor_means(self.densities))

    @lazy
    def cut_off(self) -> float:
        """The cut-off from the tail of the scores, but at least `MIN_LOF_CUT_OFF`."""
        return max(MIN_LOF_CUT_OFF, ExponentialTail.fit(self.scores).compute_cutoff())


@dataclass(frozen=True, eq=False)
class SmallClusterDetector(DistanceDetector):
    """A detector whose score is the mean k-means cluster size divided by the size of the row's cluster."""

    centroids: Centroids
    sizes: Ints
    max_distance: float
    mean_distance: float
    """Maximum and mean distance of the training rows from their centroids."""

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        centroids = Centroids.fit(rows, params, params.clusters, params.seed)
        cluster, distance = centroids.find_nearest(rows)
        sizes = count_codes(cluster, len(centroids))
        max_distance = float(np.nanmax(distance))
        mean_distance = float(np.nanmean(distance)) or 1.0
        unscored = cls(
            params, rows, np.empty(0), NeighborSearch.fit(rows, params), centroids, sizes, max_distance, mean_distance
        )
        return replace(unscored, scores=unscored._compute_scores(cluster, distance))

    def _compute_scores(self, cluster: Floats, distance: Floats) -> Floats:
        is_singleton = distance > SINGLETON_DISTANCE_FACTOR * self.max_distance
        size = np.where(is_singleton, 1, np.maximum(map_codes(cluster, self.sizes), 1))
        # The discount is below 0.5, so distance only breaks ties between clusters of equal size.
        discount = 0.5 * distance / (distance + self.mean_distance)
        return np.asarray(self.sizes.mean() / (size - discount))

    def score(self, queries: Dataset) -> Floats:
        return self._compute_scores(*self.centroids.find_nearest(queries))

    @lazy
    def cut_off(self) -> float:
        """The score that separates the rows of small clusters from the others."""
        mean_size = float(self.sizes.mean())
        max_small_size = max(1, int(mean_size * SMALL_CLUSTER_FRACTION))
        # 0.25 puts the cut-off between that size and the next larger size minus its discount.
        return mean_size / (max_small_size + 0.25)

    def log_settings(self) -> None:
        """Log the k-means settings."""
        self.centroids.log_summary(self.params)
