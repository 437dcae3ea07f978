"""The model of `cluster`: nearest k-means centroid, or connected components within a radius."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlkit.clustering.cluster_count import select_centroids
from mlkit.clustering.components import find_radius_components
from mlkit.clustering.options import Cluster
from mlkit.core.arrays import Floats, Ints, Mask, compute_ranks, count_codes, drop_nan, is_above, map_codes
from mlkit.core.lazy import lazy
from mlkit.core.search.neighbors import Neighborhood, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.data.features.text import TextFeature
from mlkit.data.fields import IntegerField, NumberField, ResultField
from mlkit.data.result_table import build_result
from mlkit.data.table import Table
from mlkit.log_messages import format_count, log_info, log_row_count
from mlkit.modeling.base import Model, StepResult
from mlkit.modeling.centroids import Centroids
from mlkit.modeling.search import NeighborSearch
from mlkit.options.shared import SearchOptions


def _can_link(rows: Dataset) -> Mask:
    """Return a mask of the rows with any text, or of all rows if no feature is text. Only text identifies a row."""
    is_text = rows.schema.map_to_columns(lambda feature: feature.type_name == TextFeature.type_name)
    return np.asarray(~np.isnan(rows.points[:, is_text]).all(axis=1) | ~is_text.any())


def _fit_search(rows: Dataset, linkable: Ints, params: Cluster) -> NeighborSearch:
    """Return a search over the `linkable` rows, with the scaling fitted on all `rows`."""
    return replace(NeighborSearch.fit(rows, params.convert_to(SearchOptions)), rows=rows.take(linkable))


@dataclass(frozen=True, eq=False)
class RadiusClustering:
    """The clusters of --radius: the connected components of the radius-neighbour graph."""

    params: Cluster
    rows: Dataset
    labels: Floats
    """(rows,) cluster labels of the training rows, from 0 for the largest, with NaN for an all-missing row."""

    @classmethod
    def fit(cls, rows: Dataset, params: Cluster) -> "RadiusClustering":
        """Cluster `rows`, numbering the clusters by descending size."""
        linkable = np.flatnonzero(_can_link(rows))
        search = _fit_search(rows, linkable, params)
        assert params.radius is not None
        groups = search.index.groups
        roots = find_radius_components(search.index, params.radius)
        is_known = ~np.isnan(rows.points).all(axis=1)
        component = len(roots) + np.arange(len(rows))
        component[linkable] = roots[groups.group_ids]
        size_ranks = compute_ranks(-np.bincount(component, is_known))
        return cls(params, rows, np.where(is_known, size_ranks[component], np.nan))

    @lazy
    def _linkable_rows(self) -> Ints:
        return np.flatnonzero(_can_link(self.rows))

    @lazy
    def search(self) -> NeighborSearch:
        """The search over the training rows, used to assign new rows."""
        return _fit_search(self.rows, self._linkable_rows, self.params)

    def predict(self, queries: Dataset) -> Floats:
        """Return the (rows,) label of each query's nearest training row, or NaN if that is outside the radius."""
        labels = np.full(len(queries), np.nan)

        def assign_labels(neighbors: Neighbors) -> None:
            row, _, neighbor, pair = neighbors.list_neighbors(1)
            is_within_radius = ~is_above(neighbors.pairs.distance[pair], self.params.radius or 0)
            labels[row[is_within_radius]] = self.labels[self._linkable_rows[neighbor[is_within_radius]]]

        self.search.prepare_queries(queries).search(Neighborhood(1, breaks_ties_by_order=True), assign_labels)
        return np.where(_can_link(queries), labels, np.nan)

    def build_fields(self, labels: Floats) -> dict[str, ResultField]:
        """Return the output columns for (rows,) `labels`: the 1-based cluster number and the cluster size."""
        sizes = count_codes(self.labels)
        return {"cluster": IntegerField(labels + 1), "cluster_size": IntegerField(map_codes(labels, sizes))}


@dataclass(frozen=True, eq=False)
class ClusterModel(Model[Cluster]):
    """The model of `cluster`, which groups rows by k-means or by connected components."""

    clustering: Centroids | RadiusClustering

    @classmethod
    def list_added_columns(cls, params: Cluster, classes: tuple[str, ...]) -> list[str]:
        return ["cluster", "cluster_distance" if params.radius is None else "cluster_size"]

    @classmethod
    def fit(cls, rows: Dataset, params: Cluster, only_for: Dataset | None = None) -> Self:
        if params.radius is not None:
            return cls(params, rows, RadiusClustering.fit(rows, params))
        return cls(params, rows, select_centroids(rows, params).centroids)

    def transform_training(self, table: Table, rows: Dataset) -> StepResult:
        if isinstance(self.clustering, Centroids):
            return self.transform(table, rows)
        log_info(f"{format_count(len(np.unique(drop_nan(self.clustering.labels))), 'cluster')} of linked rows")
        return StepResult(build_result(table, self.params, self.clustering.build_fields(self.clustering.labels)))

    def transform(self, table: Table, queries: Dataset) -> StepResult:
        if isinstance(self.clustering, RadiusClustering):
            return StepResult(
                build_result(table, self.params, self.clustering.build_fields(self.clustering.predict(queries)))
            )
        self.clustering.log_summary(self.params)
        labels, distance = self.clustering.find_nearest(queries)
        log_row_count(np.isnan(labels).sum(), "{} had no known feature, and got no cluster")
        added = {"cluster": IntegerField(labels + 1), "cluster_distance": NumberField(distance)}
        return StepResult(build_result(table, self.params, added))
