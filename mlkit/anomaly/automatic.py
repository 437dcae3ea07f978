"""The default method, which combines cell-level and distance-based anomaly scores."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mlkit.anomaly.cell_scores import CellScorer, CellScores
from mlkit.anomaly.detector import mask_cells
from mlkit.anomaly.distance_based import DistanceDetector
from mlkit.anomaly.expectations import compute_expectation
from mlkit.anomaly.neighbor_scores import NeighborGraph, compute_global_distances, sample_inliers
from mlkit.anomaly.options import Outliers
from mlkit.anomaly.reasons import Attribution, ReasonCells
from mlkit.anomaly.secondary_modes import find_secondary_modes
from mlkit.core.arrays import Floats, Ints, Mask, divide
from mlkit.core.lazy import lazy
from mlkit.core.marginal import MEDIAN_TAIL_SCORE
from mlkit.core.missing_codes import mask_missing_codes
from mlkit.core.sampling import sample_indices
from mlkit.core.tail import DISTANCE_TAIL_CUTOFF, ExponentialTail, compute_tail_cutoff
from mlkit.data.dataset import Dataset
from mlkit.data.text import join_strings, select_strings
from mlkit.modeling.search import NeighborSearch

CELL_WEIGHT = 6.0
"""Weight, in standard deviations of a distance, of one tail-score unit of a suspect cell in ranking unflagged rows.

Chosen on planted errors and AUC.
"""
MIN_SUSPECT_MARGINAL = 1.2
"""Marginal tail score above which a cell raises the rank of its row. Chosen on planted errors and AUC."""
MIN_SUSPECT_CONDITIONAL = 0.7
"""Conditional tail score above which a cell raises the rank of its row. Chosen on planted errors and AUC."""

MAX_NEIGHBOR_ROWS = 20_000
"""Maximum rows in the neighbour search. Larger tables are sampled, to keep the time linear. Set by hand."""
BASELINE_COLUMN_COUNT = 10
"""Column count above which the suspect-cell thresholds rise, to correct for multiple comparisons. Set by hand."""
MAX_DIMENSIONS = 4
"""Maximum dimensionality assumed when estimating the k-th distance among duplicates. Set by hand."""
MIN_CONTRAST = 2
"""Minimum ratio of a row's k-th distance to its neighbours' for the row to be flagged as isolated. Set by hand."""
RANK_SCALE = 4
"""Rank score, in standard deviations, that maps to an outlier score of 0.75. Set by hand."""
MAX_EXCESS = 1e9
"""Upper bound on the excess over the cut-off, which keeps scores finite. Set by hand."""
MIN_REPORTED_TAIL_SCORE = 1.5
"""Tail score above which a row flagged only by --top or --threshold reports its highest-scoring cell. Set by hand."""
MODE_CUT_OFF_FRACTION = 0.5
"""Fraction of the cut-off where a secondary mode may begin, so that none is truncated at the cut-off. Set by hand."""


class SecondaryMode(NamedTuple):
    """The value range of a secondary mode of one feature."""

    feature_index: int
    low: float
    high: float


class DistanceScores(NamedTuple):
    """Four distance-based anomaly measures. Each field is a (rows,) array, or the `ExponentialTail` fitted to one."""

    global_distance: Any
    """Mean distance to the nearest eighth of a small sample of inliers."""
    local_distance: Any
    """Distance to the k-th neighbour."""
    contrast: Any
    """Log ratio of `local_distance` to its mean over the neighbours."""
    normalised_distance: Any
    """`global_distance` on normalised columns. The raw one ranks rare row types better, but flags clean long tails."""


@dataclass(frozen=True, eq=False)
class AutoDetector(DistanceDetector):
    """The default detector. Flagged rows score above 1, and the others between 0 and 1."""

    cell_scorer: CellScorer
    reference: Ints
    """Indices of the inlier sample within `search.rows`."""
    kth_distances: Floats
    """The k-th neighbour distance of each row of `search`."""
    tails: DistanceScores
    normalised_search: NeighborSearch
    normalised_reference: Ints
    """Counterparts of `search` and `reference` on normalised columns."""
    secondary_modes: tuple[SecondaryMode, ...]
    """Cells within these ranges do not flag their rows."""
    is_multivariate: bool
    """If false, rows are flagged by marginal cell scores only."""

    default_scale = "tempered"

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        return cls._fit(rows, params, is_multivariate=True)

    def fit_subset(self, rows: Dataset, is_multivariate: bool) -> Self:
        """Fit a detector to a subset of the training rows, reusing the missing-value codes of the full table.

        Unless `is_multivariate`, only marginal cell scores flag a row.
        """
        return self._fit(rows, self.params, is_multivariate, self.cell_scorer)

    @classmethod
    def _fit(cls, rows: Dataset, params: Outliers, is_multivariate: bool, parent: CellScorer | None = None) -> Self:
        cls.get_neighborhood(rows, params)  # validates -k before the expensive steps
        sample = sample_indices(len(rows), MAX_NEIGHBOR_ROWS, params.seed)
        search = NeighborSearch.fit(rows.take(sample), params, cls.default_scale)
        # A matching metric treats numbers as nominal codes, which have no extreme values.
        is_scored = (search.weights > 0) & (not search.metric.is_matching)
        scorer = CellScorer.fit(rows, is_scored, params.seed, is_multivariate, parent)
        normalised_search = NeighborSearch.fit(_normalise_rows(search.rows, scorer, params), params, cls.default_scale)
        reference = sample_inliers(search.index.space, params.seed)
        normalised_reference = sample_inliers(normalised_search.index.space, params.seed)

        neighborhood = cls.get_neighborhood(search.rows, params)
        graph = NeighborGraph(search.index, None, neighborhood)
        radii, duplicate_counts = graph.compute_distinct_radii()
        # Duplicates get the k-th distance that they would have if spread uniformly.
        dimensions = min(len(rows.features), MAX_DIMENSIONS)
        kth_distances = radii * divide(np.full(1, neighborhood.k), duplicate_counts, 1) ** (1 / dimensions)
        sample_distances = DistanceScores(
            global_distance=compute_global_distances(search.index.space, reference),
            local_distance=graph.kth_distances,
            contrast=_compute_contrast(graph, kth_distances),
            normalised_distance=compute_global_distances(normalised_search.index.space, normalised_reference),
        )
        tails = DistanceScores(*map(ExponentialTail.fit, sample_distances))
        cell_scores = scorer.score(rows)[0]
        modes = _fit_secondary_modes(scorer, cell_scores)
        unscored = cls(
            params,
            rows,
            np.empty(0),
            search,
            scorer,
            reference,
            kth_distances,
            tails,
            normalised_search,
            normalised_reference,
            modes,
            is_multivariate,
        )

        other_rows = np.setdiff1d(np.arange(len(rows)), sample, assume_unique=True)
        distances = np.empty((len(sample_distances), len(rows)))
        distances[:, sample] = sample_distances
        distances[:, other_rows] = unscored._compute_distances(rows.take(other_rows))
        return replace(unscored, scores=unscored._combine_scores(rows, cell_scores, DistanceScores(*distances)))

    def _compute_distances(self, rows: Dataset) -> DistanceScores:
        comparison = self.search.prepare_queries(rows)
        normalised = self.normalised_search.prepare_queries(_normalise_rows(rows, self.cell_scorer, self.params))
        graph = NeighborGraph(
            comparison.index, comparison.queries, self.get_neighborhood(self.search.rows, self.params)
        )
        return DistanceScores(
            global_distance=compute_global_distances(comparison.index.space, self.reference, comparison.queries),
            local_distance=graph.kth_distances,
            contrast=_compute_contrast(graph, self.kth_distances),
            normalised_distance=compute_global_distances(
                normalised.index.space, self.normalised_reference, normalised.queries
            ),
        )

    def score(self, queries: Dataset) -> Floats:
        cell_scores = self.cell_scorer.score(queries)[0]
        return self._combine_scores(queries, cell_scores, self._compute_distances(queries))

    def _mask_secondary_modes(self, rows: Dataset) -> Mask:
        """Return the (rows, columns) mask of the cells within a secondary mode."""
        is_in_mode = np.zeros(rows.points.shape, bool)
        for index, low, high in self.secondary_modes:
            column = rows.schema.starts[index]
            is_in_mode[:, column] |= (low <= rows.points[:, column]) & (rows.points[:, column] <= high)
        return is_in_mode

    def _combine_scores(self, rows: Dataset, cell_scores: CellScores, distances: DistanceScores) -> Floats:
        """Return (rows,) scores, derived from the excess for flagged rows and from the rank score for the others."""
        excess = self._compute_excess(cell_scores, distances)
        if self.secondary_modes:
            is_in_mode = self._mask_secondary_modes(rows)
            if len(rescored := np.flatnonzero((excess > 1) & is_in_mode.any(axis=1))):
                masked_rows = mask_cells(rows.take(rescored), is_in_mode[rescored])
                excess[rescored] = self._compute_excess(
                    self.cell_scorer.score(masked_rows)[0], self._compute_distances(masked_rows)
                )
        flagged_scores = 1 + np.log(np.clip(excess, 1, MAX_EXCESS))
        unflagged_scores = 0.5 + np.arctan(self._compute_rank_scores(cell_scores, distances) / RANK_SCALE) / np.pi
        return np.where(excess > 1, flagged_scores, unflagged_scores)

    def _compute_excess(self, cell_scores: CellScores, distances: DistanceScores) -> Floats:
        """Return each row's maximum ratio of a score to its cut-off."""
        cell_excess: Floats = np.fmax.reduce(cell_scores.tail_scores, axis=1) / self.cell_scorer.cut_off
        if not self.is_multivariate:
            return cell_excess
        marginals = self.cell_scorer.marginals
        step = _compute_max_step(self.search, [marginal.step if marginal else 0 for marginal in marginals])
        normalised_step = step
        if not _has_custom_distance(self.params):
            normalised_step = _compute_max_step(
                self.normalised_search, [marginal.normalised_step if marginal else 0 for marginal in marginals]
            )
        local_scores = self.tails.local_distance.compute_tail_scores(distances.local_distance, step)
        contrast = self.tails.contrast.compute_tail_scores(
            distances.contrast, np.log(MIN_CONTRAST) / DISTANCE_TAIL_CUTOFF
        )
        global_scores = self.tails.normalised_distance.compute_tail_scores(
            distances.normalised_distance, normalised_step
        )
        row_excess = np.maximum(global_scores, np.minimum(local_scores, contrast)) / DISTANCE_TAIL_CUTOFF
        return np.asarray(np.fmax(row_excess, cell_excess))

    def _compute_rank_scores(self, cell_scores: CellScores, distances: DistanceScores) -> Floats:
        """Return each row's robust z-score of distance, plus a penalty for its most suspect cell."""
        penalty = np.fmax(
            cell_scores.marginal - MIN_SUSPECT_MARGINAL, cell_scores.conditional - MIN_SUSPECT_CONDITIONAL
        )
        penalty -= max(0, self.cell_scorer.cut_off - compute_tail_cutoff(BASELINE_COLUMN_COUNT))
        global_scores = self.tails.global_distance.standardize(distances.global_distance)
        local_scores = self.tails.local_distance.standardize(distances.local_distance)
        return np.asarray(
            np.maximum(global_scores, local_scores) + CELL_WEIGHT * np.fmax.reduce(penalty, axis=1, initial=0)
        )

    @lazy
    def cut_off(self) -> float:
        """The constant 1, which the scores of flagged rows exceed."""
        return 1.0

    def explain_rows(self, flagged: Dataset, inliers: Ints, cut_off: float, violates_constant: Mask) -> ReasonCells:
        """Return the anomalous cells or, for a row without any, the cells that contribute most to its distance."""
        if self.secondary_modes:
            # Rows flagged only by --top or --threshold stay unmasked, since the mode may be their only reason.
            exceeds_cut_off = self.score(flagged) > self.cut_off
            flagged = mask_cells(flagged, self._mask_secondary_modes(flagged) & exceeds_cut_off[:, None])
        cell_scores, points = self.cell_scorer.score(flagged)
        tail_scores = np.nan_to_num(cell_scores.tail_scores, nan=MEDIAN_TAIL_SCORE)
        is_highest = tail_scores == tail_scores.max(axis=1, keepdims=True)
        is_anomalous = (tail_scores > self.cell_scorer.cut_off) | (is_highest & (tail_scores > MIN_REPORTED_TAIL_SCORE))
        is_anomalous &= ~violates_constant.any(axis=1, keepdims=True)
        parts = []
        for feature_index in np.flatnonzero(is_anomalous.any(axis=0)).tolist():
            indices = np.flatnonzero(is_anomalous[:, feature_index])
            rows = flagged.take(indices)
            feature = rows.features[feature_index]
            expected = compute_expectation(
                self.cell_scorer,
                rows,
                points[indices],
                feature_index,
                self.rows.get_feature_values(feature_index)[inliers, 0],
            )
            value = feature.format_for_display(rows.get_feature_values(feature_index))
            if feature.is_nominal:
                value = join_strings('"', value, '"')
            phrases = join_strings(feature.name, " is ", value, " (", expected.descriptions, ")")
            prefixes = select_strings(expected.is_out_of_range, "out of range: ", "")
            feature_indices = np.full(len(indices), feature_index)
            parts.append(
                ReasonCells(
                    indices, feature_indices, tail_scores[indices, feature_index], phrases, expected.values, prefixes
                )
            )
        other_rows = np.flatnonzero(~is_anomalous.any(axis=1))
        if len(other_rows):
            reasons = super().explain_rows(flagged.take(other_rows), inliers, cut_off, violates_constant[other_rows])
            parts.append(reasons._replace(rows=other_rows[reasons.rows]))
        return ReasonCells.from_parts(parts)

    def compute_attribution(self, flagged: Dataset, inliers: Ints, cut_off: float) -> Attribution:
        # The search may hold only a sample, so indices are mapped to it and back.
        search_rows = np.searchsorted(self.rows.row_numbers, self.search.rows.row_numbers)
        search_inliers = np.flatnonzero(np.isin(search_rows, inliers))
        if not len(search_inliers):
            search_inliers = np.arange(len(search_rows))
        attribution = super().compute_attribution(flagged, search_inliers, cut_off)
        return replace(attribution, nearest_inliers=search_rows[attribution.nearest_inliers])


def _fit_secondary_modes(scorer: CellScorer, cell_scores: CellScores) -> tuple[SecondaryMode, ...]:
    """Return the secondary modes of all numeric columns, given the `cell_scores` of the training rows."""
    rows = scorer.rows
    modes: list[SecondaryMode] = []
    for index, (column, marginal) in enumerate(zip(rows.schema.starts.tolist(), scorer.marginals, strict=True)):
        if marginal and (cell_scores.marginal[:, index] > scorer.cut_off).any():
            values = rows.points[:, column]
            values = np.where(mask_missing_codes(values, marginal.sentinels), np.nan, values)
            is_extreme = (cell_scores.marginal[:, index] > MODE_CUT_OFF_FRACTION * scorer.cut_off) & ~np.isnan(values)
            modes += [SecondaryMode(index, low, high) for low, high in find_secondary_modes(values, is_extreme)]
    return tuple(modes)


def _has_custom_distance(params: Outliers) -> bool:
    """Return whether --scale or --metric overrides the default distance, which disables normalisation."""
    return params.scale is not None or params.metric != "euclidean"


def _normalise_rows(rows: Dataset, scorer: CellScorer, params: Outliers) -> Dataset:
    return rows if _has_custom_distance(params) else replace(rows, points=scorer.normalise_points(rows))


def _compute_max_step(search: NeighborSearch, steps: list[float]) -> float:
    """Return the largest distance caused by a one-step change in one column, given the per-feature `steps`."""
    if search.metric.is_angular:
        return 0.0
    if search.metric.is_matching:
        return 1.0
    lengths = np.where([feature.is_quantity for feature in search.rows.features], steps, 1)
    return float(np.max(lengths[search.rows.schema.feature_indices] * search.index.space.axes.factors))


def _compute_contrast(graph: NeighborGraph, kth_distances: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(graph.kth_distances / graph.compute_neighbor_means(kth_distances), 1)))
