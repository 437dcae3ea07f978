"""Neighbour search over the training rows, under the distance that the options specify."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from mlkit.core.arrays import Floats, Ints
from mlkit.core.distance.metrics import METRICS, Metric, compute_geo_moments, get_metric
from mlkit.core.distance.space import Axes, make_space
from mlkit.core.distance.sparse_sets import SetDistance
from mlkit.core.lazy import lazy
from mlkit.core.learn.scaling import Scaling, fit_scaling
from mlkit.core.search.index import NeighborCallback, NeighborIndex
from mlkit.core.search.neighbors import Neighborhood
from mlkit.data.dataset import Dataset
from mlkit.data.schema import Schema
from mlkit.errors import Advice, DataError, UsageError
from mlkit.log_messages import format_count, format_list, log_info, log_warning
from mlkit.options.base import StringList, parse_finite_number
from mlkit.options.shared import DEFAULT_K, ScalingOptions, SearchOptions

RANGE_IN_DEVIATIONS = 12**0.5
"""A uniform distribution's range in standard deviations. It approximates the range of geographic coordinates."""
MAX_WEIGHT = 1e20
"""Maximum value in --feature-weights. Heuristic, so that distances stay finite."""
MIN_SPREAD = 1e-250
"""Lower bound that keeps a column's factor finite at `MAX_WEIGHT`."""


def parse_feature_weights(schema: Schema, assignments: StringList) -> Floats:
    """Return the (features,) weights that --feature-weights gives, with 1 for a feature that it does not name."""
    given = schema.lookup.parse_assignments(assignments, "feature_weights", "age=2")
    weights = np.array([parse_finite_number(given.get(name, "1"), "feature_weights") for name in schema.lookup.names])
    if ((weights < 0) | (weights > MAX_WEIGHT)).any() or (given and not weights.any()):
        raise UsageError(f"--feature-weights must lie between 0 and {MAX_WEIGHT:g}, and not all be 0")
    return weights


def fit_column_scaling(rows: Dataset, scale: str, norm: float | None = 2) -> Scaling:
    """Return a shift and a spread for each column of the matrix. Categories are never scaled.

    A vector's coordinates share one spread, so that together they weigh as much as one column under the p-`norm`.
    """
    schema = rows.schema
    shifts, spreads = fit_scaling(rows.points, scale)
    if scale == "none":
        spreads = schema.map_to_columns(lambda feature: feature.natural_unit, float)
    for index, feature in enumerate(rows.features):
        if feature.is_scaled_jointly and scale != "none":
            values = rows.get_feature_values(index)
            varying = spreads[schema.get_column_slice(index)][np.fmax.reduce(values) > np.fmin.reduce(values)]
            spreads[schema.get_column_slice(index)] = np.linalg.norm(varying, norm or np.inf) if len(varying) else 1
    is_nominal = schema.map_to_columns(lambda feature: feature.is_nominal)
    return Scaling(np.where(is_nominal, 0, shifts), np.where(is_nominal, 1, spreads))


def build_axes(rows: Dataset, weights: Floats, scaling: Scaling) -> Axes:
    """Return the per-column distance parameters, given (features,) `weights` and the `scaling`."""
    schema = rows.schema
    counts = np.concatenate(
        [feature.get_column_weights(rows.get_feature_values(index)) for index, feature in enumerate(rows.features)]
    )
    factors = weights[schema.feature_indices] / np.maximum(scaling.spread, MIN_SPREAD)
    return Axes(schema.map_to_columns(lambda feature: feature.is_nominal), factors, scaling.shift, counts)


def fit_axes(rows: Dataset, params: ScalingOptions) -> Axes:
    """Return the axes for a method that is always Euclidean, and warn about features that it cannot measure well."""
    if names := [feature.name for feature in rows.features if feature.has_custom_distance]:
        log_warning(f"this method treats text as categories, and coordinates as two numbers: {format_list(names)}")
    weights = parse_feature_weights(rows.schema, params.feature_weights)
    return build_axes(rows, weights, fit_column_scaling(rows, params.scale or "standard"))


def _to_binary(rows: Dataset) -> Floats:
    points = np.array(rows.points, order="F")
    for index, feature in enumerate(rows.features):
        values = points[:, rows.schema.get_column_slice(index)]
        values[:] = feature.to_indicators(values)
        if ((values != 0) & (values != 1) & ~np.isnan(values)).any():
            raise DataError(
                f"jaccard needs 0/1 or yes/no columns, and {feature.name} is not one",
                Advice("leave it out with -C", requires="-C"),
                Advice("declare a set with --tags or --bits", requires="--tags --bits"),
            )
    return points


def resolve_neighborhood(params: SearchOptions, candidate_count: int, default_k: int = DEFAULT_K) -> Neighborhood:
    """Return the k and radius that `params` specify. `candidate_count` rows are eligible as neighbours."""
    if candidate_count < 1:
        raise DataError(
            "there are too few rows to find a neighbour among",
            "give more rows",
            Advice("name others with --train", requires="--train"),
        )
    if params.radius is not None and not params.k:
        return Neighborhood(radius=params.radius)
    if params.k and params.k > candidate_count:
        cause = f"-k {params.k} is more than the {format_count(candidate_count, 'row')} to choose from"
        raise UsageError(cause, Advice(f"use -k {candidate_count} or less", requires="-k"))
    return Neighborhood(
        min(params.k or default_k, candidate_count), params.radius, breaks_ties_by_order=params.ties == "first"
    )


def resolve_scale(params: SearchOptions, default: str = "standard") -> str:
    """Return the name of the scaling to use. `default` applies where the metric's default is standard."""
    metric_default = METRICS[params.metric].default_scale
    return params.scale or (default if metric_default == "standard" else metric_default)


def log_search(
    params: SearchOptions, rows: Dataset, neighborhood: Neighborhood, default_scale: str = "standard"
) -> None:
    """Log the metric, the scaling and the size of the neighbourhood."""
    sizes = [f"k = {neighborhood.k}"] if neighborhood.k else []
    sizes += [] if neighborhood.radius is None else [f"radius {neighborhood.radius:g}"]
    features = format_count(len(rows.features), "feature")
    log_info(
        f"{params.metric} distance over {features}, scale {resolve_scale(params, default_scale)}, {', '.join(sizes)}"
    )


@dataclass(frozen=True)
class PreparedSearch:
    """Queries and training rows as points of one metric space."""

    rows: Dataset
    index: NeighborIndex
    queries: Floats | None
    """None for leave-one-out, where each training row is compared with the others."""
    is_perturbed: bool = False
    """Whether the queries are the training rows with some cells changed."""

    @property
    def points(self) -> Floats:
        """The (rows, columns) query points."""
        return self.index.points if self.queries is None else self.queries

    def search(self, neighborhood: Neighborhood, visit: NeighborCallback, only: Ints | None = None) -> None:
        """Call `visit` with the neighbours of each block of queries. `only` restricts the search to those indices."""
        if self.is_perturbed:
            self.index.search_perturbed(self.points, neighborhood, visit, only)
        else:
            self.index.search(self.queries, neighborhood, visit, only)

    def compute_contributions(self, query_rows: Ints, stored_rows: Ints) -> Floats:
        """Return each feature's contribution to each pair's distance, of shape (pairs, features)."""
        unique_queries, query = np.unique(query_rows, return_inverse=True)
        space = self.index.space
        return self.rows.schema.sum_by_feature(
            space.compute_contributions(self.points[unique_queries], query, space.points, stored_rows)
        )


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """The training rows under one distance. The index is built on first use, and cached."""

    rows: Dataset
    params: SearchOptions
    weights: Floats
    """The (features,) weights of --feature-weights."""
    scaling: Scaling
    holdout_groups: Ints | None = field(default=None, compare=False)
    """Rows with the same value are left out together. Not stored in a model file."""

    @classmethod
    def fit(cls, rows: Dataset, params: SearchOptions, default_scale: str = "standard") -> "NeighborSearch":
        """Fit the scaling to `rows`, and return the search over them."""
        if params.rank and params.rank > rows.points.shape[1]:
            raise UsageError(f"--rank {params.rank} is more than the {format_count(rows.points.shape[1], 'feature')}")
        weights = parse_feature_weights(rows.schema, params.feature_weights)
        metric = get_metric(params.metric, params.p, params.rank)
        norm = 2 if metric.is_angular else metric.norm
        return cls(rows, params, weights, fit_column_scaling(rows, resolve_scale(params, default_scale), norm))

    @lazy
    def metric(self) -> Metric:
        """The metric that the options specify."""
        return get_metric(self.params.metric, self.params.p, self.params.rank)

    @lazy
    def _set_distances(self) -> dict[int, tuple[SetDistance, int]]:
        """By column, the distance of each set-valued feature, and the number of columns that it represents."""
        rows = self.rows
        distances = {
            start: feature.build_set_distance(rows.get_feature_values(index), self.metric, resolve_scale(self.params))
            for index, (start, feature) in enumerate(zip(rows.schema.starts.tolist(), rows.features, strict=True))
        }
        return {start: distance for start, distance in distances.items() if distance}

    @property
    def _is_single_set(self) -> bool:
        """Whether an angular metric applies to a set that is the only feature, and so is the whole distance."""
        return self.metric.is_angular and any(
            distance.form == self.metric.combine for distance, _ in self._set_distances.values()
        )

    def _get_points(self, rows: Dataset) -> Floats:
        return _to_binary(rows) if self.metric.combine == "jaccard" and not self._is_single_set else rows.points

    def _with_special_columns(self, axes: Axes) -> Axes:
        """Return `axes` adjusted for geographic coordinates, times of day and vectors."""
        columns = dict(zip(self.rows.schema.starts.tolist(), self.rows.features, strict=True))
        geo_columns = [column for axis in (0, 1) for column, feature in columns.items() if feature.sphere_axis == axis]
        axes = replace(axes, geo_columns=geo_columns) if len(geo_columns) == 2 else axes
        if not self.metric.is_angular:
            axes = replace(
                axes, periods={column: feature.period for column, feature in columns.items() if feature.period}
            )
        for column, feature in columns.items():
            if feature.is_scaled_jointly and self.metric.norm:
                axes.column_counts[column + 1 : column + feature.width] = 0
        if self.metric.is_angular and (axes.set_distances or axes.geo_columns):
            cause = f"{self.params.metric} cannot measure text or coordinates"
            raise UsageError(cause, Advice("drop --metric", requires="--metric"))
        if axes.geo_columns:
            spread = compute_geo_moments(self.rows.points[:, geo_columns])[1] or 1
            unit = {"none": 1, "minmax": RANGE_IN_DEVIATIONS * spread}.get(resolve_scale(self.params), spread)
            axes.factors[geo_columns] = self.weights[self.rows.schema.feature_indices[geo_columns[0]]] / unit, 0
            axes.column_counts[geo_columns[1]] = False
        return axes

    @lazy
    def index(self) -> NeighborIndex:
        """The index of the training rows, in the space defined by the metric and the feature types."""
        axes = build_axes(self.rows, self.weights, self.scaling)
        metric = self.metric
        for column, (distance, column_count) in self._set_distances.items():
            axes.set_distances[column] = distance
            axes.column_counts[column] = column_count
        if self._is_single_set:
            axes = replace(axes, factors=np.ones(1))
            metric = replace(metric, combine="sum")
        elif metric.combine == "jaccard":
            factors = self.weights[self.rows.schema.feature_indices]
            axes = replace(axes, is_categorical=np.zeros_like(axes.is_categorical), factors=factors)
        elif not metric.is_matching:
            axes = self._with_special_columns(axes)
        return NeighborIndex(make_space(self._get_points(self.rows), axes, metric), units=self.holdout_groups)

    def extend_vocabulary(self, queries: Dataset) -> "NeighborSearch":
        """Return a search extended with the set members and texts that occur only in `queries`."""
        indices = self.rows.schema.find_new_member_indices(queries.schema)
        pairs = zip(self.rows.features, queries.features, strict=True)
        if not len(indices) and all(old.categories == new.categories for old, new in pairs if old.has_custom_distance):
            return self
        features, search = self._extension_cache
        if features is not queries.features:  # explanations query the same rows dozens of times
            scaling = Scaling(np.insert(self.scaling.shift, indices, 0), np.insert(self.scaling.spread, indices, 1))
            rows = self.rows.recode(replace(self.rows.schema, features=queries.features))
            search = replace(self, rows=rows, scaling=scaling)
            self._extension_cache[:] = queries.features, search
        return cast(NeighborSearch, search)

    @lazy
    def _extension_cache(self) -> list[Any]:
        return [None, None]

    def prepare_queries(self, queries: Dataset) -> PreparedSearch:
        """Return the prepared search of `queries` against the training rows."""
        search = self.extend_vocabulary(queries)
        return PreparedSearch(search.rows, search.index, search.index.space.prepare_queries(self._get_points(queries)))

    def prepare_leave_one_out(self) -> PreparedSearch:
        """Return the prepared search of each training row against the others."""
        return PreparedSearch(self.rows, self.index, None)
