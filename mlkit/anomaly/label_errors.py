"""--method labels: scores each label against the --auto prediction from the other rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlkit.anomaly.detector import OutlierMethod
from mlkit.anomaly.options import Outliers
from mlkit.anomaly.reasons import TARGET_INDEX, ReasonCells
from mlkit.core.arrays import Floats, Ints, Mask
from mlkit.core.lazy import lazy
from mlkit.core.tail import ExponentialTail, compute_tail_cutoff
from mlkit.data.dataset import Dataset
from mlkit.data.formatting import format_compact, round_significant
from mlkit.data.text import join_strings, repeat_string
from mlkit.modeling.cross_validation import map_folds, select_labelled, split_folds
from mlkit.supervised.auto.estimator import LearnedMetricEstimator
from mlkit.supervised.options import Classify, Regress
from mlkit.supervised.prediction import Prediction, merge_folds
from mlkit.supervised.vote import count_classes

MIN_PROBABILITY_RATIO = 10
"""Minimum ratio of the highest class probability to the label's for a row to be flagged. Set by hand."""
MIN_PRIOR_RATIO = 4
"""Minimum ratio of the label's prior to its predicted probability for a row to be flagged. Set by hand."""


def _to_matrix(prediction: Prediction) -> Floats:
    """Return (rows, classes) probabilities, or (rows, 2) values and spreads."""
    if prediction.probabilities is not None:
        return prediction.probabilities
    assert prediction.spreads is not None
    return np.column_stack([prediction.values, prediction.spreads])


@dataclass(frozen=True, eq=False)
class LabelErrorDetector(OutlierMethod):
    """A detector that scores the disagreement between a row's label and an out-of-fold prediction."""

    estimator: LearnedMetricEstimator
    predictions: Floats
    """Out-of-fold predictions of the training rows, as returned by `_to_matrix`."""
    spread_offset: float
    tail: ExponentialTail
    """For regression, the tail of the absolute errors, each divided by its spread plus `spread_offset`."""

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        auto_params = replace(params, threshold=None).convert_to(
            Classify if rows.schema.classes else Regress, auto=True
        )
        has_label = ~np.isnan(rows.y_true)
        labelled_rows = select_labelled(rows)
        folds = split_folds(labelled_rows, None, params.seed)

        def predict_fold(training: Dataset, test: Dataset) -> tuple[LearnedMetricEstimator, Prediction]:
            estimator = LearnedMetricEstimator.fit(training, auto_params)
            return replace(estimator), estimator.predict(test)  # the copy has no search index

        estimators, fold_predictions = zip(*map_folds(labelled_rows, folds, predict_fold, learns=True), strict=True)
        out_of_fold = _to_matrix(merge_folds(folds, fold_predictions)[1])
        predictions = np.full((len(rows), out_of_fold.shape[1]), np.nan)
        predictions[has_label] = out_of_fold
        spread_offset = float(out_of_fold[:, -1].mean()) / 2 or 1.0
        tail = ExponentialTail.fit(np.abs(rows.y_true - predictions[:, 0]) / (predictions[:, -1] + spread_offset))
        # New rows are scored with the first fold's learned distance and all labelled rows as neighbours.
        estimator = estimators[0].refit(labelled_rows.take(np.append(*folds[0])))
        unscored = cls(params, rows, np.empty(0), estimator, predictions, spread_offset, tail)
        return replace(unscored, scores=unscored._compute_scores(rows.y_true, predictions))

    def _get_label_proba(self, labels: Floats, predictions: Floats) -> Floats:
        """Return the (rows,) predicted probabilities of `labels`, with 0 for an unseen class."""
        codes = np.nan_to_num(labels).astype(np.intp)
        probabilities = predictions[np.arange(len(codes)), np.minimum(codes, predictions.shape[1] - 1)]
        return np.where(np.isnan(labels), np.nan, probabilities * (codes < predictions.shape[1]))

    def _compute_scores(self, labels: Floats, predictions: Floats) -> Floats:
        if not self.rows.schema.classes:
            errors = np.abs(labels - predictions[:, 0]) / (predictions[:, 1] + self.spread_offset)
            return np.asarray(errors / (self.tail.compute_cutoff(compute_tail_cutoff(1)) or 1))
        probabilities = self._get_label_proba(labels, predictions)
        priors = count_classes(self.estimator.rows) / len(self.estimator.rows)
        label_priors = self._get_label_proba(labels, np.broadcast_to(priors, predictions.shape))
        return np.asarray(
            1
            - probabilities
            + (
                (predictions.max(axis=1) >= MIN_PROBABILITY_RATIO * probabilities)
                & (label_priors >= MIN_PRIOR_RATIO * probabilities)
            )
        )

    def score(self, queries: Dataset) -> Floats:
        return self._compute_scores(queries.y_true, _to_matrix(self.estimator.predict(queries)))

    @lazy
    def cut_off(self) -> float:
        """The constant 1, which the scores of flagged rows exceed."""
        return 1.0

    def explain_rows(self, flagged: Dataset, inliers: Ints, cut_off: float, violates_constant: Mask) -> ReasonCells:
        target = flagged.schema.target
        labels = flagged.y_true
        assert target
        if flagged.schema is self.rows.schema:  # the training rows themselves
            predictions = self.predictions[np.searchsorted(self.rows.row_numbers, flagged.row_numbers)]
        else:
            predictions = _to_matrix(self.estimator.predict(flagged))
        value = target.format_for_display(labels[:, None])
        if self.rows.schema.classes:
            alternatives = np.where(np.arange(predictions.shape[1]) == labels[:, None], -1, predictions)
            expected = target.format_cells(alternatives.argmax(axis=1)[:, None] * 1.0)
            label_text, best_text = (
                format_compact(probabilities, 2)
                for probabilities in (
                    self._get_label_proba(labels, predictions),
                    np.maximum(alternatives.max(axis=1), 0),
                )
            )
            phrases = join_strings(
                target.name, ' is "', value, '" (probability ', label_text, '; "', expected, '" has ', best_text, ")"
            )
        else:
            expected = target.format_cells(
                round_significant(predictions[:, 0], 4)[:, None], flagged.schema.notation.decimal
            )
            margin = self.tail.threshold * (predictions[:, 1] + self.spread_offset)
            label_range = np.quantile(self.estimator.rows.y_true, [0, 1])
            low, high = (
                format_compact(np.clip(predictions[:, 0] + shift, *label_range), 3) for shift in (-margin, margin)
            )
            phrases = join_strings(target.name, " is ", value, " (rows like it have ", low, " to ", high, ")")
        row_count = len(flagged)
        return ReasonCells(
            np.arange(row_count),
            np.full(row_count, TARGET_INDEX),
            np.ones(row_count),
            phrases,
            expected,
            repeat_string("", row_count),
        )
