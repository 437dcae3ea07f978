"""The exact distance between a query and a stored row. No other module defines a metric.

Rows are float64 with NaN for a missing value; a categorical column holds non-negative codes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mlkit.core.arrays import (
    Floats,
    Ints,
    Mask,
    divide,
    dot_rows,
    drop_nan,
    iter_row_slices,
    subsample_evenly,
    wrap_differences,
)
from mlkit.core.distance.metrics import Metric, compute_geo_moments, compute_great_circles, to_cartesian
from mlkit.core.distance.sparse_sets import SetDistance
from mlkit.core.lazy import lazy
from mlkit.core.parallel import parallel_map

COSINE_EPSILON = 1e-12
"""A smaller cosine or jaccard distance is rounding error, and counts as 0. Heuristic."""
MAX_CATEGORICAL_SETS = 3000
MIN_ROWS_PER_SET = 5
"""Filters treat a text or tag column as categorical if its distinct sets are within both limits. Heuristic."""


class NumericDistribution:
    """The distribution of a numeric column's non-missing values."""

    def __init__(self, column: Floats) -> None:
        self._column = column

    @lazy
    def center(self) -> float:
        """The median of a sample. Subtracting it preserves precision under a large offset."""
        sample = drop_nan(subsample_evenly(self._column, 255))
        sample = np.sort(sample if len(sample) else drop_nan(self._column))
        return float(sample[len(sample) // 2]) if len(sample) else 0.0

    @lazy
    def moments(self) -> tuple[float, float]:
        """The mean, relative to `center`, and the variance."""
        values = drop_nan(self._column) - self.center
        return (float(values.mean()), float(values.var())) if len(values) else (0.0, 0.0)

    @lazy
    def _distribution(self) -> tuple[Floats, Floats]:
        values, counts = np.unique(drop_nan(self._column) - self.center, return_counts=True)
        return values, counts / max(counts.sum(), 1)

    @lazy
    def _cumulative_sums(self) -> tuple[Floats, Floats]:
        values, frequencies = self._distribution
        return np.append(0, np.cumsum(frequencies)), np.append(0, np.cumsum(frequencies * values))

    def compute_expected_difference(self, queries: Floats, power: float) -> Floats:
        """Return the (queries,) power mean of the absolute differences between each query and the column's values."""
        queries = queries - self.center
        if power == 2:
            mean, variance = self.moments
            return np.asarray(np.sqrt((queries - mean) ** 2 + variance))
        values, frequencies = self._distribution
        if power == 1:
            fraction_below, sum_below = self._cumulative_sums
            indices = np.searchsorted(values, queries)
            return np.asarray(
                np.abs(queries * (2 * fraction_below[indices] - 1) + sum_below[-1] - 2 * sum_below[indices])
            )
        expected = np.empty(len(queries))
        for rows in iter_row_slices(len(queries), len(values)):
            expected[rows] = compute_p_norm(np.abs(queries[rows, None] - values), power, frequencies)
        return expected


class CategoricalDistribution:
    """The relative frequency of each level among a categorical column's non-missing values."""

    def __init__(self, column: Floats) -> None:
        codes = drop_nan(column).astype(np.intp)
        self.frequencies = np.bincount(codes) / max(len(codes), 1)

    def to_indices(self, codes: Floats) -> Ints:
        """Return the (rows,) `codes` as indices into `frequencies`, extended by one for unseen and one for missing."""
        unseen = len(self.frequencies)
        return np.where(np.isnan(codes), unseen + 1, np.minimum(codes, unseen)).astype(np.intp)

    def get_frequencies(self, codes: Floats) -> Floats:
        """Return the (rows,) frequency of each code's level, or 0 for an unseen or missing value."""
        return np.append(self.frequencies, [0, 0])[self.to_indices(codes)]

    def compute_expected_difference(self, queries: Floats, power: float) -> Floats:
        """Return the (queries,) probability of a mismatch with a stored value, raised to 1 / `power`."""
        return np.asarray((1 - self.get_frequencies(queries)) ** (1 / power))


def compute_p_norm(magnitudes: Floats, power: float, weights: Floats | float = 1.0) -> Floats:
    """Return the (rows,) p-norms of (rows, columns) `magnitudes`, whose terms are multiplied by `weights`.

    Each row is divided by its largest entry first, so that no power overflows.
    """
    largest = magnitudes.max(axis=1, initial=0)
    terms = (magnitudes / np.where(largest > 0, largest, 1)[:, None]) ** power
    return np.asarray(largest * (terms * weights).sum(axis=1) ** (1 / power))


@dataclass(frozen=True)
class Axes:
    """The per-column parameters of a distance. Every array is (columns,)."""

    is_categorical: Mask
    factors: Floats
    """The multiplier of a column's difference: its weight divided by its spread."""
    shifts: Floats
    """The origin, which affects only cosine."""
    column_counts: Ints
    """How many columns each represents. Set members that no stored row has add to a sum, but not to its divisor."""
    set_distances: dict[int, SetDistance] = field(default_factory=dict)
    """The distances of the categorical columns whose codes represent sets."""
    geo_columns: list[int] = field(default_factory=list)
    """Empty, or the latitude column, which carries the great-circle distance, and the uncounted longitude column."""
    periods: dict[int, float] = field(default_factory=dict)
    """The period of each cyclic numeric column. Its differences are wrapped to at most half the period."""

    @classmethod
    def from_width(cls, width: int) -> "Axes":
        """Return the axes of `width` numeric columns that are neither scaled nor shifted."""
        return cls(np.zeros(width, bool), np.ones(width), np.zeros(width), np.ones(width, np.intp))


def _to_row_major(points: Floats) -> Floats:
    """Return `points` in row-major order. Transposing in cache-sized chunks is several times faster than at once."""
    if points.flags.c_contiguous:
        return points
    rows = np.empty(points.shape)
    parallel_map(
        lambda chunk: np.copyto(rows[chunk], points[chunk]), iter_row_slices(len(points), min(points.shape[1], 512))
    )
    return rows


class MetricSpace(ABC):
    """A metric, with the statistics that it needs of the (rows, columns) stored points."""

    def __init__(self, points: Floats, axes: Axes, metric: Metric) -> None:
        self.metric = metric
        self.axes = axes
        self.is_categorical = axes.is_categorical | metric.is_matching
        recoded = np.flatnonzero(self.is_categorical & ~axes.is_categorical)
        self._levels = {column: np.unique(drop_nan(points[:, column])) for column in recoded}
        points = self._recode(points)
        self.has_missing: Mask = np.isnan(points.min(axis=0))
        self.is_all_missing = self.has_missing.copy()
        self.is_all_missing[self.has_missing] = np.isnan(points[:, self.has_missing]).all(axis=0)
        self.width = int(axes.column_counts.sum())
        self.points = _to_row_major(points)
        self._fold_origins = {
            index: NumericDistribution(points[:, index]).center - period / 4 for index, period in axes.periods.items()
        }
        folded = self.fold_periodic(points)
        self.numeric_distributions = {
            int(index): NumericDistribution(folded[:, index]) for index in np.flatnonzero(~self.is_categorical)
        }
        self.categorical_distributions = {
            int(index): CategoricalDistribution(points[:, index]) for index in np.flatnonzero(self.is_categorical)
        }

    def _recode(self, points: Floats) -> Floats:
        if self.axes.geo_columns and (is_partial := np.isnan(points[:, self.axes.geo_columns]).sum(axis=1) == 1).any():
            points = points.copy()
            points[np.ix_(is_partial, self.axes.geo_columns)] = np.nan
        if not self._levels:
            return points
        points = np.array(points, order="F")
        for index, levels in self._levels.items():
            column = points[:, index]
            codes = np.searchsorted(levels, column)
            is_seen = np.append(levels, np.nan)[codes] == column
            points[:, index] = np.where(np.isnan(column), np.nan, np.where(is_seen, codes, len(levels)))
        return points

    def fold_periodic(self, rows: Floats) -> Floats:
        """Return `rows` with each periodic value replaced by its circular distance from a fixed origin.

        Two folded values never differ by more than their circular distance, so filters can use them as a lower bound.
        Differences are preserved exactly within the half circle around the median of the stored values.
        """
        rows = rows.copy("K") if self._fold_origins else rows
        for column, origin in self._fold_origins.items():
            rows[:, column] = np.abs(wrap_differences(rows[:, column] - origin, self.axes.periods[column]))
        return rows

    def prepare_queries(self, queries: Floats) -> Floats:
        """Return the (queries, columns) `queries` in the form that the other methods take."""
        queries = _to_row_major(self._recode(queries))
        return np.where(self.is_all_missing, np.nan, queries) if self.is_all_missing.any() else queries

    def count_present_columns(self, queries: Floats) -> Ints:
        """Return the (queries,) number of columns that count in each query, excluding its missing values."""
        is_missing = np.isnan(queries)
        if not is_missing.any():
            return np.full(len(queries), self.width)
        return np.asarray(~is_missing @ self.axes.column_counts)

    def compute_distances(self, queries: Floats, query: Ints, stored: Floats, row: Ints) -> Floats:
        """Return the distance of each pair (queries[query[i]], stored[row[i]]), as (pairs,)."""
        return np.concatenate([np.empty(0), *self._iter_distances(queries, query, stored, row, False)])

    def compute_contributions(self, queries: Floats, query: Ints, stored: Floats, row: Ints) -> Floats:
        """Return each column's contribution to each pair's distance, as (pairs, columns). They sum to the distance."""
        return np.concatenate([stored[:0], *self._iter_distances(queries, query, stored, row, True)])

    @abstractmethod
    def _iter_distances(
        self, queries: Floats, query: Ints, stored: Floats, row: Ints, by_column: bool
    ) -> Iterator[Floats]:
        """Yield distances, or per-column contributions if `by_column`, for each cache-sized chunk of pairs."""


class DifferenceSpace(MetricSpace):
    """The space for metrics that combine one difference per column."""

    def distances_to_norms(self, distances: Floats, present_counts: Ints) -> Floats:
        """Convert `distances` to p-norms over each query's non-missing columns. All arrays are (queries,)."""
        if self.metric.combine in ("max", "rank"):
            return distances
        if self.metric.combine == "mean":
            return np.asarray(distances * present_counts)
        unscaled = (present_counts / self.width) ** (1 / self.metric.power)
        return np.asarray(unscaled * (distances if self.metric.takes_root else distances ** (1 / self.metric.power)))

    @lazy
    def categorical_sets(self) -> dict[int, Floats]:
        """For each column with few distinct stored sets, a cache that `compute_min_mismatch` fills."""
        row_count = len(self.points)
        level_counts = {
            column: np.count_nonzero(self.categorical_distributions[column].frequencies)
            for column in self.axes.set_distances
        }
        columns = [
            column
            for column, count in level_counts.items()
            if 0 < count <= min(MAX_CATEGORICAL_SETS, row_count / MIN_ROWS_PER_SET)
        ]
        return {column: np.full(len(self.axes.set_distances[column].set_weights), np.nan) for column in columns}

    def compute_min_mismatch(self, column: int, codes: Floats) -> Floats:
        """Return the minimum difference between each of the (queries,) sets and a different or missing stored value."""
        cache = self.categorical_sets[column]
        query_sets = np.nan_to_num(codes).astype(np.intp)
        uncached = np.unique(query_sets[np.isnan(cache[query_sets])])
        cache[uncached] = self.axes.set_distances[column].compute_min_differences(
            uncached, np.flatnonzero(self.categorical_distributions[column].frequencies)
        )
        return np.asarray(
            np.minimum(
                cache[query_sets],
                self.axes.set_distances[column].compute_missing_differences(codes)
                if self.has_missing[column]
                else np.inf,
            )
        )

    @lazy
    def geo_moments(self) -> tuple[Floats, float]:
        """The (3,) Cartesian mean of the stored coordinates, and their spread around it, in kilometres."""
        return compute_geo_moments(self.points[:, self.axes.geo_columns])

    def compute_missing_differences(self, queries: Floats) -> Floats | None:
        """Return the (queries, columns) differences to use where either value is missing, or None if none is."""
        is_missing = np.isnan(queries)
        if not (self.has_missing.any() or is_missing.any()):
            return None
        differences = np.zeros(queries.shape)
        queries = self.fold_periodic(queries)
        for column in np.flatnonzero(self.has_missing & ~self.is_all_missing).tolist():
            distribution = (
                self.categorical_distributions[column]
                if self.is_categorical[column]
                else self.numeric_distributions[column]
            )
            differences[:, column] = distribution.compute_expected_difference(queries[:, column], self.metric.power)
        for column, set_distance in self.axes.set_distances.items():
            differences[:, column] = set_distance.compute_missing_differences(queries[:, column])
        if geo_columns := self.axes.geo_columns:
            center, spread = self.geo_moments
            differences[:, geo_columns[0]] = np.hypot(
                np.linalg.norm(to_cartesian(queries[:, geo_columns]) - center, axis=1), spread
            )
        differences[is_missing] = 0
        return differences

    def _iter_distances(
        self, queries: Floats, query: Ints, stored: Floats, row: Ints, by_column: bool
    ) -> Iterator[Floats]:
        missing_differences = self.compute_missing_differences(queries)
        present_counts = self.count_present_columns(queries)
        caps = np.where(self.is_categorical, 1, np.inf)
        for pairs in iter_row_slices(len(row), stored.shape[1]):
            query_indices = query[pairs]
            # Subtracting before scaling keeps equal differences between large values exactly equal.
            differences = stored.take(row[pairs], axis=0)
            differences -= queries.take(query_indices, axis=0)
            np.abs(differences, out=differences)
            for column, period in self.axes.periods.items():
                differences[:, column] = np.abs(wrap_differences(differences[:, column], period))
            if self.categorical_distributions:
                np.minimum(differences, caps, out=differences)
            for column, set_distance in self.axes.set_distances.items():
                mismatches = np.flatnonzero(differences[:, column] > 0)
                codes = queries[query_indices[mismatches], column], stored[row[pairs][mismatches], column]
                differences[mismatches, column] = set_distance.compute_differences(
                    *(side.astype(np.intp) for side in codes)
                )
            if geo_columns := self.axes.geo_columns:
                differences[:, geo_columns[0]] = compute_great_circles(
                    queries[query_indices[:, None], geo_columns], stored[row[pairs, None], geo_columns]
                )
            if missing_differences is not None:
                np.copyto(differences, missing_differences.take(query_indices, axis=0), where=np.isnan(differences))
            differences *= self.axes.factors
            if self.metric.combine == "rank":
                differences[np.isnan(queries.take(query_indices, axis=0)) | (self.axes.column_counts == 0)] = np.inf
            distances = self._combine(differences, present_counts[query_indices])
            yield self._split_by_column(differences, distances) if by_column else distances

    def _combine(self, differences: Floats, present_counts: Ints) -> Floats:
        metric = self.metric
        if metric.combine == "max":
            return np.asarray(differences.max(axis=1))
        if metric.combine == "rank":
            ranks = np.minimum(metric.rank, present_counts) if metric.rank else (present_counts + 1) // 2
            return np.asarray(np.sort(differences, axis=1)[np.arange(len(differences)), ranks - 1])
        rescale_factor = (1 if metric.combine == "mean" else self.width) / present_counts
        if metric.power == 1:
            return np.asarray(np.einsum("ij->i", differences) * rescale_factor)
        if metric.power == 2:
            squares = dot_rows(differences, differences) * rescale_factor
            return np.asarray(np.sqrt(squares) if metric.takes_root else squares)
        return np.asarray(compute_p_norm(differences, metric.power) * rescale_factor ** (1 / metric.power))

    def _split_by_column(self, differences: Floats, distances: Floats) -> Floats:
        if self.metric.combine in ("max", "rank"):
            terms = (differences == distances[:, None]).astype(float)
        else:
            terms = divide(differences, differences.max(axis=1, keepdims=True), 0) ** self.metric.power
        return np.asarray(terms * divide(distances, terms.sum(axis=1), 0)[:, None])


class AngleSpace(MetricSpace):
    """The space for cosine and jaccard, which compare a dot product with the two rows' norms."""

    @lazy
    def multipliers(self) -> Floats:
        """The (columns,) multipliers of the values. Jaccard weights counts, which are the squares of these."""
        return np.sqrt(self.axes.factors) if self.metric.combine == "jaccard" else self.axes.factors

    @lazy
    def _fill_moments(self) -> tuple[Floats, Floats]:
        means, variances = np.zeros((2, len(self.has_missing)))
        for column in np.flatnonzero(self.has_missing & ~self.is_categorical).tolist():
            mean, variances[column] = self.numeric_distributions[column].moments
            means[column] = self.numeric_distributions[column].center - self.axes.shifts[column] + mean
        means *= self.multipliers
        return means, means**2 + variances * self.multipliers**2

    def compute_vectors(self, rows: Floats, are_queries: bool) -> tuple[Floats, Floats]:
        """Return the scaled values and their squares, each (rows, columns).

        A category is replaced by its multiplier. A missing value is 0 in a query, and the column mean in a stored row.
        """
        values = (rows - self.axes.shifts) * self.multipliers
        values[:, self.is_categorical] = self.multipliers[self.is_categorical]
        squares = values**2
        if are_queries:
            is_missing = np.isnan(rows)
            values[is_missing] = squares[is_missing] = 0
        elif self.has_missing.any():
            is_missing = np.isnan(values)
            means, mean_squares = self._fill_moments
            np.copyto(values, means, where=is_missing)
            np.copyto(squares, mean_squares, where=is_missing)
        return values, squares

    def _iter_distances(
        self, queries: Floats, query: Ints, stored: Floats, row: Ints, by_column: bool
    ) -> Iterator[Floats]:
        query_values, query_squares = self.compute_vectors(queries, are_queries=True)
        is_missing = np.isnan(queries)
        for pairs in iter_row_slices(len(row), stored.shape[1]):
            query_indices = query[pairs]
            rows = stored.take(row[pairs], axis=0)
            products, squares = self.compute_vectors(rows, are_queries=False)
            products *= query_values.take(query_indices, axis=0)
            for column, distribution in self.categorical_distributions.items():
                query_codes = queries[query_indices, column]
                products[:, column] *= np.where(
                    np.isnan(rows[:, column]), distribution.get_frequencies(query_codes), rows[:, column] == query_codes
                )
            if is_missing.any():
                squares[is_missing.take(query_indices, axis=0)] = 0
            yield self._combine(products, query_squares.take(query_indices, axis=0), squares, by_column)

    def _combine(self, products: Floats, left: Floats, right: Floats, by_column: bool) -> Floats:
        product, left_size, right_size = (np.einsum("ij->i", terms) for terms in (products, left, right))
        if self.metric.combine == "jaccard":
            union = left_size + right_size - product
            if by_column:
                return divide(left + right - 2 * products, union[:, None], 0)
            distances = divide(union - product, union, 0)
        else:
            norm_products = np.sqrt(left_size) * np.sqrt(right_size)
            if by_column:
                square_fractions = divide(left, left_size[:, None], 0) + divide(right, right_size[:, None], 0)
                return np.where(
                    norm_products[:, None] > 0,
                    square_fractions / 2 - divide(products, norm_products[:, None], 0),
                    square_fractions,
                )
            distances = np.where(left_size + right_size > 0, 1 - divide(product, norm_products, 0), 0)
        return np.where(distances < COSINE_EPSILON, 0, distances)


def make_space(points: Floats, axes: Axes, metric: Metric) -> MetricSpace:
    """Return the space that measures `metric` against the (rows, columns) stored `points`."""
    return (AngleSpace if metric.is_angular else DifferenceSpace)(points, axes, metric)
