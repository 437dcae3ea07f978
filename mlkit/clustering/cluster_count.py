"""Selection of the cluster count by silhouette (Rousseeuw, 1987), tested against unclustered reference tables.

A reference preserves the skew, tails and correlations of the numeric columns through a Gaussian copula, with each
marginal made unimodal. Categorical columns keep their frequencies, and are independent of all other columns.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlkit.clustering.options import Cluster
from mlkit.core.arrays import Floats, Ints, divide, dot_rows, drop_nan, iter_row_slices
from mlkit.core.learn.kmeans import MixedMatrix, fit_kmeans
from mlkit.core.learn.one_hot import OneHotEncoder, fill_with_mean, soft_clip
from mlkit.core.parallel import map_with_progress
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.errors import Advice, Message
from mlkit.log_messages import log_info, log_warning
from mlkit.modeling.centroids import Centroids
from mlkit.modeling.search import fit_axes

REFERENCE_COUNT = 6
"""Number of reference tables. Set by hand, to bound the time."""
MAX_REFERENCE_ROWS = 1000
"""Maximum rows per reference table. Set by hand, to bound the time."""
MIN_MARGIN = 0.02
"""Minimum margin of the silhouette over the references'. Set on the tables of benchmarks/false_clusters.py."""
SMALL_SAMPLE_MARGIN = 0.4
"""For small samples, the minimum margin is this divided by sqrt(rows). Set on uniform tables of 20 to 100 rows."""
RELATIVE_MARGIN = 0.07
"""Fraction of the references' silhouette added to the margin, for copula misfit. Set on the same tables."""
MARGIN_DEVIATIONS = 2
"""Standard deviations of the references' silhouettes added to the margin, for sampling noise. Set by hand."""
MAX_RATING_LEVELS = 11
"""Maximum evenly spaced values, such as 0 to 10, of a rating scale, whose frequencies a reference preserves."""
MAX_STEP_RATIO = 2.5
"""Upper bound on the ratio of a rating scale's largest step to its smallest, which allows one skipped level."""
MODE_FRACTION = 0.2
"""The mode is the middle of the shortest interval that contains this fraction of the values. Set by hand."""
MAX_NUMERIC_COLUMNS = 64
"""Maximum numeric columns; more are reduced to this many principal components. Set by hand, to bound the time."""
CORRECTION_ROUNDS = 3
"""Iterations that correct the copula's correlations for attenuation by skew and ties. Set by hand."""

MAX_SAMPLE_ROWS = 3000
"""Maximum rows for the silhouette, which takes quadratic time. Set by hand."""


def compute_silhouette(points: Floats, labels: Ints) -> float:
    """Return the mean Euclidean silhouette of (rows, coordinates) `points` with cluster `labels`.

    A row in a singleton cluster scores 0, and a single cluster gives NaN.
    """
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return float("nan")
    order = np.argsort(labels, kind="stable")
    points = (points - points.mean(axis=0))[order]
    labels = labels[order]
    rows = np.arange(len(points))
    squared_norms = dot_rows(points, points)
    sums = np.empty((len(points), len(sizes)))
    for chunk in iter_row_slices(len(points), len(points)):
        distances = np.sqrt(np.maximum(squared_norms[chunk, None] + squared_norms - 2 * points[chunk] @ points.T, 0))
        sums[chunk] = np.add.reduceat(distances, np.cumsum(sizes) - sizes, axis=1)
    intra_distances = divide(sums[rows, labels], sizes[labels] - 1, 0)
    sums[rows, labels] = np.inf
    inter_distances = (sums / sizes).min(axis=1)
    row_scores = divide(inter_distances - intra_distances, np.maximum(intra_distances, inter_distances), 0)
    return float(np.mean(row_scores * (sizes[labels] > 1)))


def _fit_isotonic(values: Floats) -> Floats:
    """Return the isotonic regression of `values`, pooling all adjacent violators in each pass until none is left."""
    sums = values
    sizes = np.ones(len(values), np.intp)
    while not (is_start := np.diff(sums / sizes, prepend=-np.inf) > 0).all():
        sums, sizes = (np.add.reduceat(array, np.flatnonzero(is_start)) for array in (sums, sizes))
    return np.repeat(sums / sizes, sizes)


def make_unimodal(sorted_values: Floats) -> Floats:
    """Return `sorted_values` adjusted so that the density falls on both sides of the mode (Grenander's estimator)."""
    spacings = np.diff(sorted_values)
    steps = spacings[spacings > 0]
    if not len(steps) or (len(steps) < MAX_RATING_LEVELS and steps.max() < MAX_STEP_RATIO * steps.min()):
        return sorted_values
    window = max(1, int(MODE_FRACTION * len(sorted_values)))
    widths = sorted_values[window:] - sorted_values[:-window]
    shortest = np.flatnonzero(widths == widths.min())
    mode = shortest[len(shortest) // 2] + window // 2
    spacings = np.append(_fit_isotonic(spacings[:mode][::-1])[::-1], _fit_isotonic(spacings[mode:]))
    # Round to the original step, since ties also affect the silhouette.
    step = max(steps.min(), 1e-9 * steps.max())
    return np.asarray(sorted_values[0] + step * np.rint(np.append(0, np.cumsum(spacings)) / step))


def _compute_correlations(numeric: Floats) -> Floats:
    centred = fill_with_mean(numeric - np.nanmean(numeric, axis=0))
    unit_vectors = divide(centred, np.linalg.norm(centred, axis=0), 0)
    return np.asarray(unit_vectors.T @ unit_vectors)


def _compute_matrix_sqrt(matrix: Floats) -> Floats:
    """Return the symmetric square root of the positive semi-definite matrix nearest to `matrix`."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T)


def _generate_references(numeric: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield tables with the missing values and correlations of (rows, columns) `numeric`, and unimodal marginals."""
    is_missing = np.isnan(numeric)
    marginals = np.sort(numeric, axis=0)
    for column in marginals.T:
        values = drop_nan(column)
        column[: len(values)] = make_unimodal(values)
    target_correlations = _compute_correlations(numeric)
    for _ in range(REFERENCE_COUNT):
        noise = rng.normal(size=numeric.shape)
        left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
        uncorrelated = left @ right
        latent = target_correlations
        table = np.empty_like(numeric)
        for _ in range(CORRECTION_ROUNDS + 1):
            order = np.argsort(np.where(is_missing, np.nan, uncorrelated @ _compute_matrix_sqrt(latent)), axis=0)
            np.put_along_axis(table, order, marginals, axis=0)
            latent = latent + target_correlations - _compute_correlations(table)
        yield table


def _reduce_dimensions(numeric: Floats) -> Floats:
    """Return the centred (rows, columns) `numeric`, reduced by PCA if it exceeds `MAX_NUMERIC_COLUMNS`."""
    if numeric.shape[1] <= MAX_NUMERIC_COLUMNS:
        return numeric
    left, singular_values, _ = np.linalg.svd(fill_with_mean(numeric), full_matrices=False)
    return np.asarray((left * singular_values)[:, :MAX_NUMERIC_COLUMNS])


def _score_kmeans(numeric: Floats, levels: Floats, cluster_count: int, seed: int) -> float:
    """Return the k-means silhouette on `numeric` and `levels`. Tails are soft-clipped, so no outlier is a cluster."""
    spreads = np.nanstd(numeric, axis=0)
    clipped = soft_clip(numeric / np.where(spreads > 0, spreads, 1)) * spreads
    points = fill_with_mean(np.hstack([clipped - np.nanmean(clipped, axis=0), levels]))
    return compute_silhouette(
        points, fit_kmeans(MixedMatrix(points, np.empty((len(points), 0), np.int8), ()), cluster_count, seed)
    )


def has_clusters(encoded: Floats, one_hot: OneHotEncoder, cluster_count: int, seed: int) -> bool:
    """Return whether (rows, coordinates) `encoded`, with NaN for missing, clusters clearly better than references."""
    encoded = encoded[sample_indices(len(encoded), MAX_REFERENCE_ROWS, seed)]
    steps = (np.diff(np.sort(encoded, axis=0), axis=0) > 0).sum(axis=0)
    if not steps.any():
        return False
    is_number = np.isnan(one_hot.level) & (steps > 1)
    is_level = ~is_number & (steps > 0)
    numeric = _reduce_dimensions(encoded[:, is_number])
    levels = encoded[:, is_level]
    columns, column_indices = np.unique(one_hot.column[is_level], return_inverse=True)
    rng = np.random.default_rng(seed)

    def score_reference(table: Floats) -> float:
        permutations = np.argsort(rng.random((len(levels), len(columns))), axis=0)
        return _score_kmeans(
            table, np.take_along_axis(levels, permutations[:, column_indices], axis=0), cluster_count, seed
        )

    reference_scores = np.array([score_reference(table) for table in _generate_references(numeric, rng)])
    min_margin = max(MIN_MARGIN, SMALL_SAMPLE_MARGIN / np.sqrt(len(encoded)))
    margin = min_margin + RELATIVE_MARGIN * reference_scores.mean() + MARGIN_DEVIATIONS * reference_scores.std(ddof=1)
    return bool(_score_kmeans(numeric, levels, cluster_count, seed) > reference_scores.mean() + margin)


class SilhouetteSample(NamedTuple):
    """A sample of rows on which clusterings are scored."""

    rows: Dataset
    one_hot: OneHotEncoder
    encoded: Floats
    """(rows, coordinates) in the one-hot space of k-means, with NaN for missing values."""

    @classmethod
    def from_rows(cls, rows: Dataset, training: Dataset, params: Cluster) -> "SilhouetteSample":
        """Return a sample of the `rows` that are not all-missing, with the scaling fitted on `training`."""
        usable = np.flatnonzero(~np.isnan(rows.points).all(axis=1))
        rows = rows.take(usable[sample_indices(len(usable), MAX_SAMPLE_ROWS, params.seed)])
        one_hot = OneHotEncoder.fit(training.points, fit_axes(training, params))
        return cls(rows, one_hot, one_hot.transform(rows.drop_unseen_members(training.schema)))

    @property
    def points(self) -> Floats:
        """The coordinates, with missing values imputed by the mean."""
        return fill_with_mean(self.encoded)

    def compute_silhouette(self, centroids: Centroids) -> float:
        """Return the sample's mean silhouette with each row assigned to the nearest of `centroids`."""
        labels, _ = centroids.find_nearest(self.rows)
        return compute_silhouette(self.points, labels.astype(np.intp))


class ClusterCountResult(NamedTuple):
    """The selected centroids, and the results of comparing cluster counts."""

    centroids: Centroids
    silhouettes: dict[int, float]
    """Silhouette by cluster count; empty unless a range was given."""
    has_clusters: bool | None
    """None unless a range was given."""


def select_centroids(rows: Dataset, params: Cluster) -> ClusterCountResult:
    """Return the centroids with the best silhouette, and warn if a range finds no clusters. Ties favour fewer."""
    counts = params.cluster_counts
    if len(counts) < 2:
        return ClusterCountResult(Centroids.fit(rows, params, counts[0] if counts else None, params.seed), {}, None)
    counts = counts[: max(1, len(rows) - counts[0])]
    fits = map_with_progress(lambda count: Centroids.fit(rows, params, count, params.seed), counts, threads=1)
    sample = SilhouetteSample.from_rows(rows, rows, params)
    scores = np.array([sample.compute_silhouette(centroids) for centroids in fits])
    best = int(np.nan_to_num(scores.round(9), nan=-1).argmax())
    log_info(f"of {counts[0]} to {counts[-1]} clusters, {counts[best]} have the highest silhouette, {scores[best]:.2f}")
    is_clustered = has_clusters(sample.encoded, sample.one_hot, counts[best], params.seed)
    if not is_clustered:
        advice = Advice("choose fewer columns with -c", requires="-c")
        message = (
            "the rows form no clear clusters: a reference table without clusters has about the same silhouette, "
            "so the partition is arbitrary"
        )
        log_warning(Message(message, advice))
    return ClusterCountResult(fits[best], dict(zip(counts, scores.tolist(), strict=True)), is_clustered)
