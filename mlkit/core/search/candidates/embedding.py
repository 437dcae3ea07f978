"""Embeddings of rows as coordinates whose distance is a lower bound on the metric."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from mlkit.core.arrays import (
    TOLERANCE,
    Floats,
    Ints,
    Mask,
    compute_offsets,
    concatenate_fields,
    count_codes,
    divide,
    dot_rows,
    expand_ranges,
    subsample_evenly,
)
from mlkit.core.distance.metrics import to_cartesian
from mlkit.core.distance.space import AngleSpace, CategoricalDistribution, DifferenceSpace, MetricSpace
from mlkit.core.lazy import lazy
from mlkit.core.search.candidates.base import PairIndices, check_budget, deduplicate_pairs

MAX_COORDINATE = 1e15
"""Coordinates are clipped here, so that squares (1e30) and their sums stay below float32's limit of 3e38.

Clipping only shortens distances.
"""

RARE_LEVEL_FREQUENCY = 0.01
"""Levels below this frequency get no coordinate; their few rows are proposed directly. Set by hand."""

MAX_RARE_MATCHES = 200
"""If that would propose more rows per query than this, a scan hashes rare levels into buckets. Set by timing."""
RARE_LEVEL_BUCKETS = 30
"""Number of coordinates into which rare levels are then hashed. Set by timing."""
MAX_COLLISION_FACTOR = 16
"""Upper bound on `collision_factor`, and hence on the widening of a scan's first pass. Set by hand."""
ANGLE_BUCKETS = 32
"""Maximum number of coordinates per categorical column under cosine and jaccard. Set by hand."""


def _replace_norm_term(norms: Floats, old: Floats, new: Floats, power: float) -> Floats:
    """Bound the (queries,) p-norms from above after one difference of at least `old` is replaced by `new`."""
    if np.isinf(power):
        return np.asarray(np.maximum(norms, new))
    return np.asarray(np.maximum(norms**power * (1 + TOLERANCE) - old**power + new**power, 0) ** (1 / power))


class Embedding(ABC):
    """A mapping from `columns` of the stored rows and of the queries to coordinates."""

    def __init__(self, space: MetricSpace, points: Floats, columns: Ints) -> None:
        self.points = points
        self.columns = columns
        self.numeric = np.setdiff1d(columns[~space.is_categorical[columns]], space.axes.geo_columns).astype(np.intp)
        self.has_geo = bool(space.axes.geo_columns) and space.axes.geo_columns[0] in columns
        self.categorical = columns[space.is_categorical[columns]]

    def _list_source_columns(self, tables: dict[int, Floats]) -> Ints:
        widths = [table.shape[1] for table in tables.values()]
        return np.append(self.numeric, np.repeat(self.categorical, widths))

    source_columns: Ints
    """The source column of each coordinate."""
    collision_factor = 1
    """Approximate number of rows that appear near in coordinates per row that is near."""
    underestimate = 0.0
    """Approximate amount by which a typical squared distance is too low."""

    @abstractmethod
    def embed(self, rows: Floats, are_queries: bool) -> Floats:
        """Return the (rows, coordinates) matrix. A query's missing value maps to 0, and the filter must mask it."""

    @abstractmethod
    def compute_slack(self, rows: Floats) -> Floats | None:
        """Return squares whose sum may be added to any squared distance from a stored row, or None if there are none.

        The shape is (rows, columns), or (rows, 1) if they belong to no particular column.
        """

    @abstractmethod
    def compute_radius(self, distances: Floats, queries: Floats) -> Floats:
        """Return the maximum coordinate distance of a row at each of the (queries,) `distances`."""

    def add_unscored_pairs(self, queries: Floats, candidates: PairIndices) -> PairIndices:
        """Return `candidates` plus the pairs for which the coordinates give no lower bound."""
        return candidates

    def count_rare_matches(self, queries: Floats) -> Ints:
        """Return a lower bound on the number of rows that `add_unscored_pairs` adds per query, as (queries,)."""
        return np.zeros(len(queries), np.intp)


class DifferenceEmbedding(Embedding):
    """An embedding whose coordinates are compared by the p-norm with p = `power`."""

    def __init__(
        self, space: DifferenceSpace, points: Floats, columns: Ints, power: float, coded: tuple[int, ...] | None = None
    ) -> None:
        """Embed `columns` except for `coded`, the categorical columns that a tree splits on."""
        super().__init__(space, points, columns)
        self.coded_columns = np.array(coded or (), np.intp)
        self._can_bucket_rare_levels = coded is None and len(self.numeric) > 0
        self.categorical = np.setdiff1d(self.categorical, self.coded_columns)
        self.space = space
        self.power = power
        self.norm = space.metric.norm or power
        factors = space.axes.factors
        # Differences of 0 or 1 are unchanged by any power, so purely categorical data converts exactly.
        self._is_converted = not (len(self.numeric) or self.has_geo) and np.isfinite([power, self.norm]).all()
        if self._is_converted:
            factors = factors ** (self.norm / power)
        self._centers = np.array([space.numeric_distributions[column].center for column in self.numeric])
        sample = (
            np.abs(space.fold_periodic(subsample_evenly(points, 255))[:, self.numeric] - self._centers)
            * factors[self.numeric]
        )
        magnitudes = np.append(sample[sample > 0], factors[self.categorical])
        if self.has_geo:
            magnitudes = np.append(magnitudes, factors[space.axes.geo_columns[0]] * space.geo_moments[1])
        self._scale = 1 / (float(np.median(magnitudes)) or 1) if len(magnitudes) else 1.0
        self.factors = factors * self._scale
        self._means, self._slack = np.zeros((2, len(factors)))
        for column in self.numeric[space.has_missing[self.numeric]]:
            mean, variance = space.numeric_distributions[column].moments
            self._means[column] = mean * self.factors[column]
            self._slack[column] = variance * self.factors[column] ** 2
        self._stored_tables: dict[int, Floats] = {}
        self._query_tables: dict[int, Floats] = {}
        self.rare_masks: dict[int, Floats] = {}
        for column in self.categorical:
            self._build_level_tables(column, space.categorical_distributions[column])
        self.source_columns = np.append(
            self._list_source_columns(self._stored_tables), np.repeat(space.axes.geo_columns[:1], 3 * self.has_geo)
        ).astype(np.intp)

    def _build_level_tables(self, column: int, profile: CategoricalDistribution) -> None:
        """Build coordinate tables with one row per level, then one for unseen values and one for missing values."""
        frequencies = profile.frequencies
        factor = self.factors[column]
        common = np.flatnonzero(frequencies >= RARE_LEVEL_FREQUENCY)
        rare = (frequencies > 0) & (frequencies < RARE_LEVEL_FREQUENCY)
        buckets = np.arange(len(common))
        if self._can_bucket_rare_levels and len(self.points) * (frequencies[rare] ** 2).sum() > MAX_RARE_MATCHES:
            # Collisions between levels in one bucket can only shorten distances.
            buckets = np.append(buckets, len(common) + np.arange(rare.sum()) % RARE_LEVEL_BUCKETS)
            common = np.append(common, np.flatnonzero(rare))
            rare = np.zeros_like(rare)
            collisions = np.bincount(buckets, frequencies[common])[buckets] / frequencies[common]
            self.collision_factor = max(
                self.collision_factor, min(round(1.5 * float(frequencies[common] @ collisions)), MAX_COLLISION_FACTOR)
            )
        if len(common) <= 2 and not rare.any():
            stored = np.zeros((len(frequencies) + 2, 1))
            stored[common, 0] = [-factor / 2, factor / 2][: len(common)]
            queries = stored.copy()
            magnitude = factor / 2
        else:
            magnitude = factor * 0.5 ** (1 / self.power)
            stored = np.zeros((len(frequencies) + 2, buckets.max(initial=-1) + 1 + 2 * rare.any()))
            stored[common, buckets] = magnitude
            queries = stored.copy()
        stored[-1] = frequencies @ stored[:-2]
        if rare.any():
            # Rare stored levels share one axis and rare query levels another, so they always mismatch.
            # Both are shortened by the small probability that a stored missing value matches a rare query level.
            match_probability = frequencies[rare].max() * self.space.has_missing[column]
            stored[:-2, -2] = magnitude * rare
            stored[-1, -2] = magnitude * (frequencies[rare].sum() - match_probability)
            queries[:-1, -1] = (
                magnitude * (1 - 2 * match_probability) * np.append(frequencies < RARE_LEVEL_FREQUENCY, True)
            )
            self.underestimate += 4 * match_probability * magnitude**2
            self.rare_masks[column] = np.append(rare, [False, False])
        self._stored_tables[column] = stored
        self._query_tables[column] = queries
        self._slack[column] = max(magnitude**2 - stored[-1] @ stored[-1], 0)

    def embed_numeric(self, rows: Floats, are_queries: bool) -> Floats:
        """Return the centred and scaled numeric columns, as (rows, numeric columns).

        A missing value becomes 0 in a query, and the column mean in a stored row.
        """
        rows = self.space.fold_periodic(rows)
        is_all_numeric = len(self.numeric) == rows.shape[1]
        values = (rows if is_all_numeric else rows.take(self.numeric, axis=1)) - self._centers
        values *= self.factors[self.numeric]
        if are_queries or self.space.has_missing.any():
            np.copyto(values, 0 if are_queries else self._means[self.numeric], where=np.isnan(values))
        return np.asarray(np.clip(values, -MAX_COORDINATE, MAX_COORDINATE, out=values))

    def embed(self, rows: Floats, are_queries: bool) -> Floats:
        values = self.embed_numeric(rows, are_queries)
        tables = self._query_tables if are_queries else self._stored_tables
        one_hot = [
            table.take(self.space.categorical_distributions[column].to_indices(rows[:, column]), axis=0)
            for column, table in tables.items()
        ]
        if self.has_geo:
            # A chord is never longer than its arc, but for p < 2 the p-norm of its 3 components can exceed it.
            geo_columns = self.space.axes.geo_columns
            factor = self.factors[geo_columns[0]] * 3 ** min(0, 0.5 - 1 / self.power)
            one_hot.append(np.nan_to_num(to_cartesian(rows[:, geo_columns]) - self.space.geo_moments[0]) * factor)
        return np.hstack([values, np.clip(np.hstack(one_hot), -MAX_COORDINATE, MAX_COORDINATE)]) if one_hot else values

    def compute_missing_excess(self, queries: Floats, columns: Ints) -> Floats:
        """Return how much the difference to a stored missing value exceeds its L1 bound, as (queries, columns).

        If there are no missing values, the result has no columns.
        """
        sentinels = self.space.compute_missing_differences(queries) if len(columns) else None
        if sentinels is None:
            return queries[:, :0]
        missing_coords = self.embed(np.full((1, queries.shape[1]), np.nan), are_queries=False)
        embedded = np.abs(self.embed(queries, are_queries=True) - missing_coords) @ (
            self.source_columns[:, None] == columns
        )
        return np.asarray(np.clip((sentinels * self.factors)[:, columns] * (1 - 1e-6) - embedded, 0, MAX_COORDINATE))

    def compute_slack(self, rows: Floats) -> Floats | None:
        averages_squares = self.power == 2 and (self._is_converted or self.space.metric.power == 2)
        if not averages_squares or not self.space.has_missing[self.columns].any():
            return None
        return np.asarray(np.isnan(rows) * np.minimum(self._slack, MAX_COORDINATE**2))

    def _bound_embedded_norms(self, norms: Floats, queries: Floats) -> Floats:
        """Bound the (queries,) `norms` from above in the embedding, where an embedded set column is categorical.

        If a set column is not embedded and no stored row has the query's set, every norm contains a term that the
        coordinates omit.
        """
        embedded = norms
        for column in self.space.categorical_sets:
            mismatch = self.space.axes.factors[column] * ~np.isnan(queries[:, column])
            min_mismatch = (
                mismatch * np.minimum(self.space.compute_min_mismatch(column, queries[:, column]), 1) * (1 - TOLERANCE)
            )
            if column in self.columns:
                embedded = np.where(
                    norms < min_mismatch, embedded, _replace_norm_term(embedded, min_mismatch, mismatch, self.norm)
                )
            else:
                is_unseen = self.space.categorical_distributions[column].get_frequencies(queries[:, column]) == 0
                embedded = _replace_norm_term(embedded, min_mismatch * is_unseen, np.zeros(1), self.norm)
        return embedded

    def compute_radius(self, distances: Floats, queries: Floats) -> Floats:
        norms = self._bound_embedded_norms(
            self.space.distances_to_norms(distances, self.space.count_present_columns(queries)), queries
        )
        if self._is_converted:
            return np.asarray(norms ** (self.norm / self.power) * self._scale)
        return np.asarray(norms * self._scale * max(1, len(self.columns) ** (1 / self.power - 1 / self.norm)))

    @lazy
    def _rare_rows(self) -> dict[int, tuple[Ints, Ints, Ints]]:
        """Per column, the stored rows with a rare level, sorted by level, and each level's start and count."""
        rare_rows: dict[int, tuple[Ints, Ints, Ints]] = {}
        for column, rare in self.rare_masks.items():
            rows = np.flatnonzero(self.is_rare(column, self.points))
            counts = count_codes(self.points[rows, column], len(rare))
            rare_rows[column] = (
                rows[np.argsort(self.points[rows, column], kind="stable")],
                compute_offsets(counts),
                counts,
            )
        return rare_rows

    def iter_rare_runs(self, queries: Floats) -> Iterator[tuple[int, Ints, Ints, Ints]]:
        """Yield each column that has rare levels, with the stored rows that have one, sorted by level.

        Two (queries,) arrays follow: the start of each query's level among those rows, and its row count.
        """
        for column, (rows, starts, counts) in self._rare_rows.items():
            slots = self.space.categorical_distributions[column].to_indices(queries[:, column])
            yield column, rows, starts[slots], counts[slots]

    def is_rare(self, column: int, queries: Floats) -> Mask:
        """Return the (queries,) mask of the rows that have a rare level in `column`."""
        return np.asarray(
            self.rare_masks[column][self.space.categorical_distributions[column].to_indices(queries[:, column])]
        )

    def count_rare_matches(self, queries: Floats) -> Ints:
        """Return the largest number of stored rows that share one rare level with each query, as (queries,)."""
        counts = [lengths for *_, lengths in self.iter_rare_runs(queries)]
        return np.asarray(np.max([super().count_rare_matches(queries), *counts], axis=0))

    def add_unscored_pairs(self, queries: Floats, candidates: PairIndices) -> PairIndices:
        """Return `candidates` plus every pair that shares a rare level."""
        parts = [candidates]
        for _, rows, starts, lengths in self.iter_rare_runs(queries):
            check_budget(sum(len(query) for query, _ in parts) + lengths.sum(), len(queries))
            query, position = expand_ranges(starts, lengths)
            parts.append((query, rows.take(position)))
        if not any(len(query) for query, _ in parts[1:]):
            return candidates
        return deduplicate_pairs(*concatenate_fields(parts))


class AngleEmbedding(Embedding):
    """An embedding as unit vectors, whose squared distance is at most twice the cosine distance."""

    def __init__(self, space: AngleSpace, points: Floats, columns: Ints) -> None:
        super().__init__(space, points, columns)
        self.space = space
        self._tables: dict[int, Floats] = {}
        for column in self.categorical:
            # Collisions between levels in one bucket can only shorten distances.
            frequencies = space.categorical_distributions[column].frequencies
            levels = np.arange(len(frequencies))
            table = self._tables[column] = np.zeros((len(frequencies) + 2, min(len(frequencies), ANGLE_BUCKETS)))
            table[levels, levels % ANGLE_BUCKETS] = 1
            table[-1] = frequencies @ table[:-2]
        self.source_columns = np.append(self._list_source_columns(self._tables), -1)

    def compute_directions(self, rows: Floats, are_queries: bool) -> tuple[Floats, Floats]:
        """Return (rows, coordinates) directions and (rows, columns) squares, which sum to 1 or 0 in each row."""
        values, squares = self.space.compute_vectors(rows, are_queries)
        one_hot = [
            table[self.space.categorical_distributions[column].to_indices(rows[:, column])] * values[:, column, None]
            for column, table in self._tables.items()
        ]
        squares = squares.take(self.columns, axis=1)
        inverse = divide(np.ones(1), squares.sum(axis=1, keepdims=True), 0)
        return np.hstack([values.take(self.numeric, axis=1), *one_hot]) * np.sqrt(inverse), squares * inverse

    def embed(self, rows: Floats, are_queries: bool) -> Floats:
        directions, squares = self.compute_directions(rows, are_queries)
        return np.column_stack([directions, ~squares.any(axis=1)])  # zero vectors get a separate axis

    def compute_slack(self, rows: Floats) -> Floats | None:
        if not self.space.has_missing[self.columns].any():
            return None
        coords = self.embed(rows, are_queries=False)
        return np.asarray(np.maximum(1 - dot_rows(coords, coords), 0))[:, None]

    def compute_radius(self, distances: Floats, queries: Floats) -> Floats:
        if self.space.metric.combine == "jaccard":
            # The cosine is at least the Dice coefficient, 2J / (1 + J).
            distances = np.minimum(distances, 1) / (2 - np.minimum(distances, 1))
        return np.asarray(np.sqrt(2 * (distances + 2e-12)))
