"""Data for cluster --report and --plot: each cluster's size, centre and distinguishing traits."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mlkit.clustering.cluster_count import SilhouetteSample, select_centroids
from mlkit.clustering.model import ClusterModel
from mlkit.clustering.options import Cluster
from mlkit.clustering.traits import find_traits, to_report_value
from mlkit.core.arrays import TOLERANCE, Floats, Ints, divide, drop_nan
from mlkit.core.collinearity import group_correlated_columns
from mlkit.core.learn.pca import Pca
from mlkit.data.dataset import Dataset
from mlkit.data.encoding import encode_queries, encode_target
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.features.sets import MultiHotFeature
from mlkit.data.features.vector import VectorFeature
from mlkit.data.roles import parse_declared_types
from mlkit.data.table import Table
from mlkit.data.target_checks import check_missing_codes
from mlkit.errors import DataError
from mlkit.log_messages import log_info
from mlkit.modeling.base import StepResult
from mlkit.modeling.centroids import Centroids, compute_centers
from mlkit.reporting.effects import compute_group_means, count_classes_by_group, infer_positive_class

MAX_AXIS_TERMS = 2
"""Maximum columns named in an axis label. Set by hand, so that the label fits the plot."""
MAX_AXIS_CANDIDATES = 10
"""Maximum candidate columns for an axis label, among which near-duplicates are skipped.

Set by hand, to bound the time.
"""
MIN_RELATIVE_LOADING = 0.5
"""Minimum loading, relative to the largest, for a column to be named. Set by hand."""


class ClusterProjection(NamedTuple):
    """A sample of rows projected to (rows, 2) points, with their cluster labels and the axis names."""

    points: Floats
    labels: Ints
    axis_names: tuple[str, str]


@dataclass(frozen=True)
class ClusteringResult:
    """A fitted clustering with its output rows, report data and 2-D projection."""

    model: ClusterModel
    result: StepResult | None
    """The output rows, or None if only the report is requested."""
    report: dict[str, Any]
    projection: ClusterProjection


def _summarise_clusters(rows: Dataset, cluster_count: int, labels: Floats) -> list[dict[str, Any]]:
    schema = rows.schema
    assigned = rows.take(np.flatnonzero(~np.isnan(labels)))
    cluster_indices = drop_nan(labels).astype(np.intp)
    traits = find_traits(assigned, cluster_indices, cluster_count)
    # Recomputed from the final assignment, which categories or missing values make differ slightly from k-means'.
    centres = compute_centers(
        assigned.points, schema.map_to_columns(lambda feature: feature.is_nominal), cluster_indices, cluster_count
    )
    entries = []
    for index, size in enumerate(np.bincount(cluster_indices, minlength=cluster_count).tolist()):
        centre = {
            feature.name: to_report_value(feature, centres[index, schema.get_column_slice(feature_index)])
            for feature_index, feature in enumerate(schema.features)
        }
        entry = {"cluster": index + 1, "size": size, "share": size / len(cluster_indices), "centre": centre}
        entries.append(entry | {"set_apart_by": traits[index]})
    return entries


def _compute_outcomes(table: Table, params: Cluster, labels: Floats, entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the report fields about the target, with each cluster's outcome added to its entry.

    An outcome is the mean of the target, or the fraction in class `positive`. With more than two classes, `positive` is
    each cluster's most frequent class.
    """
    name = table.lookup.find(params.target) if params.target and params.report else None
    if name is None:
        return {}
    try:
        target, y_true = encode_target(table, name, "either", parse_declared_types(table.lookup, params).get(name))
        check_missing_codes(target, y_true, params)
    except DataError as error:
        log_info(f"the clusters have no outcome, since {error}")
        return {}
    is_scored = ~np.isnan(y_true) & ~np.isnan(labels)
    if not is_scored.any():
        return {}
    y_true = y_true[is_scored]
    cluster_indices = labels[is_scored].astype(np.intp)
    sizes = np.bincount(cluster_indices, minlength=len(entries))
    classes = target.categories
    positive = infer_positive_class(classes, y_true)
    outcomes = y_true if positive is None else (y_true == positive).astype(float)
    means = compute_group_means(cluster_indices, outcomes, len(entries))
    overall = float(outcomes.mean())
    positive_name = None if positive is None else classes[positive]
    names = [positive_name] * len(entries)
    if classes and positive is None:
        counts = count_classes_by_group(cluster_indices, y_true, len(entries), len(classes))
        means = divide(counts.max(axis=1), sizes)
        names = [classes[code] if size else None for code, size in zip(counts.argmax(axis=1), sizes, strict=True)]
        overall = np.nan
    added = zip(entries, means.tolist(), names, sizes.tolist(), strict=True)
    clusters = [
        entry | {"outcome": mean, "positive": class_name, "labelled": size} for entry, mean, class_name, size in added
    ]
    return {"clusters": clusters, "target": name, "positive": positive_name, "outcome": overall}


def _describe_coordinate(sample: SilhouetteSample, coordinate: int, is_increasing: bool) -> str:
    """Return a short description of the rows at the high end of `coordinate`, or the low end unless `is_increasing`."""
    schema = sample.rows.schema
    column = sample.one_hot.column[coordinate]
    feature_index = schema.feature_indices[column]
    feature = schema.features[feature_index]
    if isinstance(feature, VectorFeature):
        return feature.name
    if isinstance(feature, MultiHotFeature):
        member = feature.members[column - np.searchsorted(schema.feature_indices, feature_index)]
        return f"{feature.name} {'with' if is_increasing else 'without'} {member}"
    level = sample.one_hot.level[coordinate]
    if np.isnan(level):
        return f"{'high' if is_increasing else 'low'} {feature.name}"
    opposite = sample.one_hot.other_level[coordinate]
    if not is_increasing and np.isnan(opposite):
        return f"{feature.name} not {feature.format_value(level)}"
    return f"{feature.name} {feature.format_value(level if is_increasing else opposite)}"


def _format_axis_name(sample: SilhouetteSample, loadings: Floats, variance_ratio: float) -> str:
    """Return the label of a principal component, from the largest of its (coordinates,) `loadings`."""
    magnitudes = np.abs(loadings)
    if not (variance_ratio > TOLERANCE and magnitudes.max() > TOLERANCE):
        return "no further variation"
    coordinates = np.argsort(-magnitudes.round(9), kind="stable")
    coordinates = coordinates[magnitudes[coordinates] >= MIN_RELATIVE_LOADING * magnitudes.max()]
    _, first_indices = np.unique(sample.one_hot.column[coordinates], return_index=True)
    coordinates = coordinates[np.sort(first_indices)][:MAX_AXIS_CANDIDATES]
    correlated_groups = group_correlated_columns(sample.encoded[:, coordinates], np.zeros(len(coordinates), bool), 0)
    selected = [coordinates[group[0]] for group in correlated_groups[:MAX_AXIS_TERMS]]
    terms = dict.fromkeys(_describe_coordinate(sample, index, loadings[index] > 0) for index in selected)
    return f"towards {', '.join(terms)} ({variance_ratio:.0%} of the variation)"


def _project_sample(sample: SilhouetteSample, centroids: Centroids) -> ClusterProjection:
    labels = centroids.find_nearest(sample.rows)[0].astype(np.intp)
    features = sample.rows.features
    if len(features) == 2 and all(type(feature) is NumericFeature for feature in features):
        return ClusterProjection(sample.rows.points, labels, (features[0].name, features[1].name))
    centred = np.pad(sample.points - sample.points.mean(axis=0), ((0, 1), (0, 1)))  # ensures at least two components
    pca = Pca.fit([centred], 2)
    first, second = (
        _format_axis_name(sample, pca.directions[:-1, index], pca.variance_ratios[index]) for index in range(2)
    )
    return ClusterProjection(centred[:-1] @ pca.directions, labels, (first, second))


def fit_clustering(table: Table, training: Table | None, params: Cluster) -> ClusteringResult:
    """Cluster `table` and build its report. The centroids are fitted on `training` if it is given."""
    rows = queries = ClusterModel.read_dataset(table if training is None else training, params)
    centroids, silhouettes, has_clusters = select_centroids(rows, params)
    model = ClusterModel(params, rows, centroids)
    if training is not None:
        table, queries = encode_queries(table, rows)
        model.check_queries(queries)
    if np.isnan(queries.points).all():
        raise DataError(f"no row of {table.source} has a known feature")
    sample = SilhouetteSample.from_rows(queries, rows, params)
    labels = centroids.find_nearest(queries)[0]
    report: dict[str, Any] = {
        "n": len(queries),
        "silhouette": sample.compute_silhouette(centroids),
        "has_clusters": has_clusters,
        "clusters": _summarise_clusters(queries, len(centroids), labels),
    }
    report |= _compute_outcomes(table, params, labels, report["clusters"])
    report["tried"] = [
        {"clusters": count, "silhouette": score}
        for count, score in (silhouettes or {len(centroids): report["silhouette"]}).items()
    ]
    if params.report:
        centroids.log_summary(params)
    return ClusteringResult(
        model, None if params.report else model.transform(table, queries), report, _project_sample(sample, centroids)
    )
