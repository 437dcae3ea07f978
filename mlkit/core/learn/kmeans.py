"""k-means with k-means++ restarts, over a one-hot matrix that is never fully materialised."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlkit.core.arrays import CACHE_CELLS, Floats, Ints, compute_offsets, divide, dot_rows, iter_slices
from mlkit.core.learn.one_hot import OneHotEncoder, fill_with_mean
from mlkit.core.parallel import parallel_imap, parallel_map
from mlkit.core.search.groups import group_rows

MAX_DENSE_WIDTH = 8
"""A column with at most this many coordinates is stored densely. Heuristic."""

MAX_ITERATIONS = 300
"""The default of scikit-learn's KMeans."""
COARSE_ITERATIONS = 4
"""Heuristic. From 2 to 8, a search of 1,000,000 rows took about the same time."""

# Heuristic values.
RESTARTS = 10
CONVERGENCE_TOLERANCE = 1e-4
"""Iteration stops when the squared shift of the centres is below this fraction of the within-cluster variance."""
SAMPLE_ROWS = 6000
SAMPLE_ROWS_PER_CLUSTER = 20
MEDIAN_SAMPLE_ROWS = 1000
COARSE_ROWS_PER_CENTER = 24
MIN_CHUNK_ROWS = 256
MIN_SCORED_ROWS = 64
ROWS_PER_JOB = 8192


@dataclass(frozen=True)
class MixedMatrix:
    """A (rows, coordinates) matrix: the dense coordinates, followed by one row of each lookup table."""

    dense_values: Floats
    """(rows, dense coordinates)."""
    indices: Ints
    """(rows, tables)."""
    tables: tuple[Floats, ...]
    """Each (levels + 2, coordinates). The last two rows are for any other level, and for a missing value."""

    @classmethod
    def from_points(cls, points: Floats, one_hot: OneHotEncoder) -> "MixedMatrix":
        """Return the one-hot encoding of (rows, columns) `points`, with missing values mean-imputed."""
        wide_columns = np.flatnonzero(np.bincount(one_hot.column) > MAX_DENSE_WIDTH)
        dense_values = fill_with_mean(
            one_hot.select_coordinates(~np.isin(one_hot.column, wide_columns)).transform(points)
        )
        indices = np.empty((len(points), len(wide_columns)), np.int8)
        tables = []
        for table_index, column in enumerate(wide_columns):
            encoder = one_hot.select_coordinates(one_hot.column == column)
            n_levels = len(encoder.level)
            examples = np.zeros((n_levels + 2, points.shape[1]))
            examples[:, column] = [*encoder.level, -1, np.nan]
            tables.append(fill_with_mean(encoder.transform(examples)))
            level_index = np.searchsorted(encoder.level, points[:, column]).clip(max=n_levels - 1)
            is_listed = encoder.level[level_index] == points[:, column]
            indices[:, table_index] = np.where(is_listed, level_index, n_levels + np.isnan(points[:, column]))
        return cls(np.ascontiguousarray(dense_values), indices, tuple(tables))

    def __len__(self) -> int:
        return len(self.dense_values)

    def __getitem__(self, rows: Ints | slice) -> "MixedMatrix":
        return replace(self, dense_values=self.dense_values[rows], indices=self.indices[rows])

    def _iter_lookups(self) -> Iterator[tuple[Floats, Ints]]:
        return zip(self.tables, self.indices.T, strict=True)

    def to_dense(self) -> Floats:
        """Return the whole (rows, coordinates) matrix."""
        return np.hstack([self.dense_values, *(table[index] for table, index in self._iter_lookups())])

    def compute_squared_norms(self) -> Floats:
        """Return the (rows,) squared Euclidean norms."""
        table_norms = (dot_rows(table, table)[index] for table, index in self._iter_lookups())
        return sum(table_norms, dot_rows(self.dense_values, self.dense_values))

    def compute_dot_products(self, vectors: Floats) -> Floats:
        """Return `vectors @ dense.T`, of shape (vectors, rows)."""
        start = self.dense_values.shape[1]
        products: Floats = vectors[:, :start] @ self.dense_values.T
        for table, index in self._iter_lookups():
            stop = start + table.shape[1]
            products += (vectors[:, start:stop] @ table.T).take(index, axis=1)
            start = stop
        return products

    def compute_weighted_sums(self, weights: Floats) -> Floats:
        """Return `weights @ dense`, of shape (sums, coordinates), for (sums, rows) weights that are mostly 0."""
        parts = [weights @ self.dense_values]
        if self.tables:
            sum_index, row = np.nonzero(weights)
            for table, index in self._iter_lookups():
                totals = np.bincount(
                    sum_index * len(table) + index[row], weights[sum_index, row], len(weights) * len(table)
                )
                parts.append(totals.reshape(len(weights), -1) @ table)
        return np.hstack(parts)


def _compute_squared_distances(points: Floats, centers: Floats) -> Floats:
    squares = dot_rows(centers, centers)[:, None] - 2 * centers @ points.T + dot_rows(points, points)
    return np.asarray(np.maximum(squares, 0))


def _init_kmeans_plus_plus(points: Floats, weights: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return (clusters, coordinates) initial centres by greedy k-means++: each is the best of a few candidates."""
    n_trials = 2 + int(np.log(n_clusters))  # as in scikit-learn
    chosen: list[int] = []
    nearest = np.full(len(points), np.inf)
    for _ in range(n_clusters):
        cumulative = np.cumsum(weights * nearest if chosen else weights)
        candidates = np.searchsorted(cumulative, rng.random(n_trials) * cumulative[-1]).clip(max=len(points) - 1)
        candidate_distances = np.minimum(_compute_squared_distances(points, points[candidates]), nearest)
        best = int((candidate_distances @ weights).argmin())
        chosen.append(candidates[best])
        nearest = candidate_distances[best]
    return points[chosen]


def _compute_scores(points: MixedMatrix, centers: Floats) -> Floats:
    """Return (centres, rows) squared distances, minus each row's squared norm."""
    scores = points.compute_dot_products(-2 * centers)
    scores += dot_rows(centers, centers)[:, None]
    return scores


def _iter_chunks(row_count: int, n_clusters: int) -> Iterator[slice]:
    return iter_slices(row_count, max(MIN_CHUNK_ROWS, CACHE_CELLS // n_clusters))


def _run_lloyd(points: MixedMatrix, weights: Floats, centers: Floats) -> tuple[float, Floats]:
    """Return the inertia and the centres after Lloyd's iteration."""
    n_clusters, width = centers.shape
    total_norm = weights @ points.compute_squared_norms()

    def assign_chunk(rows: slice) -> Floats:
        """Return (clusters, width + 2): each cluster's sum of rows, its weight, and the whole chunk's score."""
        scores = _compute_scores(points[rows], centers)
        best = scores.min(axis=0)
        membership = np.multiply(scores == best, weights[rows], out=scores)
        score = np.full(n_clusters, best @ weights[rows])
        return np.column_stack([points[rows].compute_weighted_sums(membership), membership.sum(axis=1), score])

    for _ in range(MAX_ITERATIONS):
        sums = sum(
            parallel_imap(assign_chunk, _iter_chunks(len(points), n_clusters)), np.zeros((n_clusters, width + 2))
        )
        inertia = total_norm + sums[0, -1]
        sizes = sums[:, width, None]
        previous = centers
        centers = np.where(sizes > 0, divide(sums[:, :width], sizes), previous)
        if ((centers - previous) ** 2).sum() <= CONVERGENCE_TOLERANCE * max(inertia, 0) / (weights.sum() * width):
            break
    return float(inertia), centers


def _sample_coreset(points: MixedMatrix, weights: Floats, size: int, seed: int) -> tuple[MixedMatrix, Floats]:
    """Return about `size` rows and their weights, or all rows if there are at most `size`."""
    if len(points) <= size:
        return points, weights
    # Distant rows are oversampled and down-weighted, so that a small distant cluster is not missed.
    norms = weights * points.compute_squared_norms()
    probabilities = np.minimum(size * (weights / weights.sum() + norms / norms.sum()) / 2, 1)
    is_sampled = np.random.default_rng(seed).random(len(points)) < probabilities
    return points[is_sampled], (weights / probabilities)[is_sampled]


def fit_kmeans(rows: MixedMatrix, n_clusters: int, seed: int) -> Ints:
    """Return each row's cluster, of shape (rows,). There are no more clusters than distinct rows."""
    median = np.median(rows.dense_values[:: 1 + len(rows) // MEDIAN_SAMPLE_ROWS], axis=0)
    rows = replace(rows, dense_values=rows.dense_values - median)
    groups = group_rows(np.hstack([rows.dense_values, rows.indices]) if rows.tables else rows.dense_values)
    if len(groups) <= n_clusters:
        return groups.group_ids
    points = rows if groups.has_only_singletons else rows[groups.first_rows]
    weights = groups.counts.astype(float)
    sample, sample_weights = _sample_coreset(
        points, weights, max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * n_clusters), seed
    )

    def run_restart(restart_index: int) -> tuple[float, Floats]:
        rng = np.random.default_rng([seed, restart_index])
        return _run_lloyd(
            sample, sample_weights, _init_kmeans_plus_plus(sample.to_dense(), sample_weights, n_clusters, rng)
        )

    _, centers = min(parallel_map(run_restart, range(RESTARTS)), key=lambda result: result[0])
    if sample is not points:
        _, centers = _run_lloyd(points, weights, centers)
    nearest = parallel_map(
        lambda chunk: _compute_scores(points[chunk], centers).argmin(axis=0), _iter_chunks(len(points), n_clusters)
    )
    return np.concatenate(nearest)[groups.group_ids]


def iter_center_scores(points: Floats, centers: Floats) -> Iterator[tuple[slice, Floats]]:
    """Yield row slices, each with its (rows, centres) squared distances minus each row's squared norm."""
    columns = np.vstack([-2 * centers.T, dot_rows(centers, centers)])
    for chunk in iter_slices(len(points), max(MIN_SCORED_ROWS, 4 * CACHE_CELLS // len(centers))):
        yield chunk, np.hstack([points[chunk], np.ones_like(points[chunk, :1])]) @ columns


def find_nearest_centers(points: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """Return each row's nearest centre and its squared distance from it, both of shape (rows,)."""
    nearest = np.empty(len(points), np.intp)
    squares = dot_rows(points, points)

    def assign_rows(job: slice) -> None:
        for chunk, scores in iter_center_scores(points[job], centers):
            best = scores.argmin(axis=1)
            nearest[job][chunk] = best
            squares[job][chunk] += scores[np.arange(len(best)), best]

    parallel_map(assign_rows, iter_slices(len(points), ROWS_PER_JOB))
    return nearest, np.maximum(squares, 0)


def fit_coarse_centers(points: Floats, count: int) -> Floats:
    """Return at most (`count`, coordinates) centres, from a few iterations on a sample.

    Intended for a search index, whose thousands of clusters need only be compact.
    """
    sample = points[np.random.default_rng(0).permutation(len(points))[: COARSE_ROWS_PER_CENTER * count]]
    centers = sample[:count]
    for _ in range(COARSE_ITERATIONS):
        nearest, _ = find_nearest_centers(sample, centers)
        _, sizes = np.unique(nearest, return_counts=True)
        sums = np.add.reduceat(sample[np.argsort(nearest, kind="stable")], compute_offsets(sizes))
        centers = np.ascontiguousarray(sums / sizes[:, None], points.dtype)
    return centers
