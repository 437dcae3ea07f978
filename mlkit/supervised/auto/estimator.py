"""--auto: a kernel smoother on a learned embedding, corrected for trends, exact matches and missing values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, divide, iter_slices
from mlkit.core.lazy import lazy
from mlkit.core.learn.scaling import scale_values
from mlkit.core.search.groups import group_rows
from mlkit.core.search.neighbors import NeighborList, Neighbors
from mlkit.data.dataset import Dataset
from mlkit.modeling.search import NeighborSearch, fit_column_scaling, resolve_neighborhood
from mlkit.options.learning import PredictOptions
from mlkit.options.shared import SearchOptions
from mlkit.supervised.associations import score_feature_associations
from mlkit.supervised.auto.calibration import (
    HeldOutResiduals,
    VoteCorrections,
    calibrate_kernel,
    compute_label_scaling,
    compute_spreads,
    is_mean_aggregate,
    resolve_class_weights,
)
from mlkit.supervised.auto.exact_matches import ExactMatchIndex
from mlkit.supervised.auto.kernel_smoother import Kernel, KernelSmoother
from mlkit.supervised.auto.learned_space import LearnedSpace
from mlkit.supervised.conformal import infer_label_bounds
from mlkit.supervised.donors import DonorPool, adjust_by_regression, compute_donor_weights, compute_semi_deviations
from mlkit.supervised.estimator import Estimator
from mlkit.supervised.options import Classify
from mlkit.supervised.prediction import SUMMARY_NEIGHBORS, NeighborEvidence, Prediction, merge_predictions, select_rows
from mlkit.supervised.trend import fit_trend
from mlkit.supervised.vote import find_thresholded_class

# Tuned on the development datasets of `benchmarks/unusual_rows.py`.
MIN_DONORS = 4
MAX_DONORS = 100
DONOR_COUNT_FACTOR = 2.2
"""A query gets this factor * sqrt(training rows) donors, scaled by its missing fraction of the feature importance."""
MAX_IMPUTED_CELLS = 1 << 22
"""Maximum number of cells of imputed rows held in memory at a time. Set by hand."""


@dataclass(frozen=True, eq=False)
class LearnedMetricEstimator(Estimator):
    """Estimator of --auto."""

    params: PredictOptions
    rows: Dataset
    space: LearnedSpace
    kernel: Kernel
    held_out: HeldOutResiduals | None
    corrections: VoteCorrections

    @classmethod
    def fit(cls, rows: Dataset, params: PredictOptions) -> "LearnedMetricEstimator":
        """Fit the embedding and the kernel on the labelled `rows`."""
        resolve_neighborhood(params, len(rows))  # reject a -k that is too large before fitting
        space, data, learners = LearnedSpace.fit(rows, params.seed)
        return cls(params, rows, space, *calibrate_kernel(rows, params, data, learners, space.relevance))

    def refit(self, rows: Dataset) -> "LearnedMetricEstimator":
        """Return the estimator for `rows`: the training rows followed by new ones. Only the trend is refitted."""
        corrections = self.corrections
        if corrections.trend:
            trend, _ = fit_trend(rows, self.relevance, np.empty(0, np.intp), self.params.seed)
            corrections = corrections._replace(trend=trend)
        return replace(self, rows=rows, space=self.space.extend(rows), corrections=corrections)

    @property
    def relevance(self) -> Floats:
        """Weight of each feature in the distance, of shape (features,)."""
        return self.space.relevance

    @lazy
    def _labels(self) -> Floats:
        """Class codes, or numeric labels minus the weighted trend."""
        if self.rows.schema.classes:
            return self.rows.y_true.astype(np.intp)
        if self.corrections.trend:
            trend = self.corrections.trend.predict(self.rows.points).in_range
            return self.rows.y_true - self.corrections.trend_weight * trend
        return self.rows.y_true

    @lazy
    def _scaling(self) -> tuple[float, float]:
        return compute_label_scaling(self._labels)

    @lazy
    def _smoother(self) -> KernelSmoother:
        labels = self._labels if self.rows.schema.classes else scale_values(self._labels, *self._scaling)
        weights = resolve_class_weights(self.rows, self.params)
        return KernelSmoother(self.space.embedding, labels, weights, self.params.seed, self.params.ties == "first")

    @lazy
    def _exact_matches(self) -> ExactMatchIndex:
        labels = self._labels if self.rows.schema.classes else self.rows.y_true
        return ExactMatchIndex(self.rows.points, labels, resolve_class_weights(self.rows, self.params))

    @lazy
    def _donors(self) -> DonorPool:
        # A feature that is redundant in the learned distance can still be a proxy for a missing one.
        scores = (self.relevance, score_feature_associations(self.rows) ** 0.5)
        weights = np.mean([divide(score, score.max(), 1) for score in scores], axis=0)
        return DonorPool(NeighborSearch(self.rows, SearchOptions(), weights, fit_column_scaling(self.rows, "standard")))

    @lazy
    def _label_bounds(self) -> tuple[float, float]:
        return infer_label_bounds(self.rows.y_true)

    def _build_classification(self, probabilities: Floats, neighbor_counts: Floats) -> Prediction:
        assert isinstance(self.params, Classify)
        is_thresholded = np.arange(probabilities.shape[1]) == find_thresholded_class(self.params, self.rows.schema)
        return Prediction(np.where(is_thresholded, -1, probabilities).argmax(axis=1), neighbor_counts, probabilities)

    def _build_regression(
        self, queries: Dataset, votes: Floats, moments: Floats, neighbor_counts: Floats
    ) -> Prediction:
        mean, deviation = self._scaling
        values = votes * deviation + mean
        spreads = compute_spreads(moments) * deviation
        values += self.corrections.bias * spreads
        if self.corrections.trend:
            trend = self.corrections.trend.predict(queries.drop_unseen_members(self.rows.schema))
            values += self.corrections.trend_weight * trend.in_range + trend.extrapolated
            spreads += trend.spreads
        values = np.clip(values, *self._label_bounds)
        values[neighbor_counts == 0] = (
            np.mean(self.rows.y_true) if is_mean_aggregate(self.params) else np.median(self.rows.y_true)
        )
        return Prediction(values, neighbor_counts, spreads=spreads, missing_spreads=np.zeros((len(values), 2)))

    def _smooth(self, queries: Dataset, explain: bool) -> Prediction:
        """Return the kernel estimate, with each missing value encoded as its column mean or as a level of its own."""
        smoother = self._smoother
        points = self.space.transform(queries)
        # Rows with no observed feature are never visited and keep these defaults.
        estimates = np.tile(smoother.prior, (len(points), 1))
        neighbor_counts = np.zeros(len(points))
        medians = None if is_mean_aggregate(self.params) else np.full(len(points), np.median(smoother.labels))
        evidence = NeighborEvidence.allocate(len(points), None, SUMMARY_NEIGHBORS) if explain else None

        def visit(neighbors: Neighbors) -> None:
            [smoothed] = smoother.smooth(neighbors, points, [self.kernel])
            estimates[neighbors.rows] = smoothed.estimates
            neighbor_counts[neighbors.rows] = neighbors.count_neighbors()
            if medians is not None:
                medians[neighbors.rows] = smoother.voters.compute_medians(neighbors, smoothed.weights)

            def compute_votes(listing: NeighborList, query_indices: Ints) -> Floats:
                votes: Floats = smoothed.weights[listing.pair] / smoothed.totals[query_indices]
                if smoother.class_weights is not None:
                    votes *= smoother.class_weights[smoother.labels[listing.neighbor]]
                return votes

            if evidence:
                evidence.record_neighbors(neighbors, self.rows, compute_votes)

        smoother.search(points, self.kernel.k, visit)
        if self.rows.schema.classes:
            return replace(self._build_classification(estimates, neighbor_counts), evidence=evidence)
        votes = estimates[:, 0] if medians is None else medians
        return replace(self._build_regression(queries, votes, estimates, neighbor_counts), evidence=evidence)

    def _smooth_imputed(self, queries: Dataset, is_missing: Mask, explain: bool) -> Prediction:
        """Average the kernel estimates over multiple imputations of each query, one per nearby donor."""
        evidence = NeighborEvidence.allocate(len(queries), None, SUMMARY_NEIGHBORS) if explain else None
        max_donors = min(math.ceil(DONOR_COUNT_FACTOR * len(self.rows) ** 0.5), MAX_DONORS, len(self.rows))
        importance = self.relevance**2
        missing_fractions = divide((is_missing * importance).sum(axis=1), importance.sum(), 1)
        requested_counts = np.ceil(max_donors * missing_fractions)
        counts = np.minimum(np.maximum(requested_counts, MIN_DONORS), max_donors).astype(np.intp)
        donors, distances = self._donors.find_nearest(queries, max(counts.max(), SUMMARY_NEIGHBORS * explain), evidence)
        query_indices, ranks = np.nonzero(np.arange(donors.shape[1]) < counts[:, None])
        weights = compute_donor_weights(distances, counts)[query_indices, ranks]
        donor_rows = self._donors.rows.take(donors[query_indices, ranks])
        donor_points = donor_rows.recode_points(queries.features)
        points = np.where(
            is_missing[:, queries.schema.feature_indices][query_indices], donor_points, queries.points[query_indices]
        )
        imputed_prediction = self._predict_deduplicated(
            Dataset.from_points(queries.schema, points), lambda rows: self._smooth(rows, False)
        )

        def average_by_query(values: Floats) -> Floats:
            return np.add.reduceat((values.T * weights).T, np.flatnonzero(ranks == 0))

        if imputed_prediction.probabilities is not None:
            return replace(
                self._build_classification(average_by_query(imputed_prediction.probabilities), counts * 1.0),
                evidence=evidence,
            )
        assert imputed_prediction.spreads is not None
        offsets = self._donors.estimate_offsets(queries, is_missing, query_indices, donor_rows)
        adjusted = adjust_by_regression(imputed_prediction.values, offsets, weights, query_indices)
        values = np.clip(average_by_query(adjusted), *self._label_bounds)
        missing_spreads = compute_semi_deviations(adjusted - values[query_indices], weights, query_indices)
        return Prediction(
            values,
            counts * 1.0,
            spreads=average_by_query(imputed_prediction.spreads),
            missing_spreads=missing_spreads,
            evidence=evidence,
        )

    @staticmethod
    def _predict_deduplicated(queries: Dataset, predict: Callable[[Dataset], Prediction]) -> Prediction:
        groups = group_rows(queries.points)
        prediction = predict(queries.take(groups.first_rows))
        return prediction if groups.has_only_singletons else select_rows(prediction, groups.group_ids)

    def _predict_from_features(self, queries: Dataset, explain: bool) -> Prediction:
        if not np.isnan(queries.points).any():
            return self._smooth(queries, explain)
        is_missing = self._donors.mask_unusual_missing(queries)
        needs_donors = is_missing.any(axis=1) & ~np.isnan(queries.points).all(axis=1)
        direct_rows = np.flatnonzero(~needs_donors)
        parts = [(direct_rows, self._smooth(queries.take(direct_rows), explain))] if len(direct_rows) else []
        incomplete_rows = np.flatnonzero(needs_donors)
        for chunk in iter_slices(len(incomplete_rows), MAX_IMPUTED_CELLS // (MAX_DONORS * queries.points.shape[1])):
            rows = incomplete_rows[chunk]
            parts.append((rows, self._smooth_imputed(queries.take(rows), is_missing[rows], explain)))
        return merge_predictions(parts, len(queries))

    def _blend_exact_matches(self, queries: Dataset, prediction: Prediction) -> Prediction:
        if self.corrections.match_pseudo_count == np.inf:
            return prediction
        points = queries.drop_unseen_members(self.rows.schema)
        pseudo_count = self.corrections.match_pseudo_count
        if prediction.probabilities is None:
            return replace(
                prediction, values=self._exact_matches.blend(points, prediction.values[:, None], pseudo_count)[:, 0]
            )
        probabilities = self._exact_matches.blend(points, prediction.probabilities, pseudo_count)
        return replace(
            self._build_classification(probabilities, prediction.neighbor_counts), evidence=prediction.evidence
        )

    def predict(self, queries: Dataset, explain: bool = False) -> Prediction:
        """Return the predictions for `queries`. Duplicate queries are predicted once."""
        return self._predict_deduplicated(
            queries, lambda rows: self._blend_exact_matches(rows, self._predict_from_features(rows, explain))
        )

    def predict_perturbed(self, queries: Dataset) -> Prediction:
        """Return the predictions without exact matches, which a perturbation of any feature would remove."""
        return self._predict_deduplicated(queries, lambda rows: self._predict_from_features(rows, False))
