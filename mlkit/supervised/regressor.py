"""Model of the regress command, with optional prediction intervals."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlkit import limits
from mlkit.core.arrays import Floats, Ints
from mlkit.core.lazy import lazy
from mlkit.core.sampling import sample_indices
from mlkit.data.dataset import Dataset
from mlkit.errors import DataError
from mlkit.log_messages import format_count
from mlkit.modeling.cross_validation import Fold, split_folds
from mlkit.supervised.additive import AdditiveModel
from mlkit.supervised.auto.calibration import HeldOutResiduals
from mlkit.supervised.auto.estimator import LearnedMetricEstimator
from mlkit.supervised.conformal import ConformalInterval, compute_critical_z, compute_min_rows
from mlkit.supervised.donors import DonorPool
from mlkit.supervised.estimator import Estimator, KNeighborsEstimator
from mlkit.supervised.options import Regress
from mlkit.supervised.prediction import Prediction, cross_val_predict, select_rows
from mlkit.supervised.predictor import PredictorModel
from mlkit.supervised.trend import TrainingRanges, fit_trend

MAX_CALIBRATION_ROWS = 5000
"""Maximum number of held-out rows per fold; more would cost time and barely change the bounds. Set by hand."""
TARGET_HELD_OUT_ROWS = 1000
"""Number of residuals at which the coverage of a 90% interval has a standard error below 0.01."""
MAX_TIME_FOLDS = 3
"""Maximum number of time folds for refitting --auto, each trained on at least a third of the rows. Set by hand."""
DONORS_PER_TAIL = 3
"""Rank, from either end, of the donor labels that bound a query with missing values. Set by hand."""


def _select_calibration_folds(rows: Dataset, seed: int) -> list[Fold]:
    """Return the fewest folds that reach `TARGET_HELD_OUT_ROWS`, with each test set subsampled."""
    folds = split_folds(rows, None, seed)
    folds = [Fold(train, test[sample_indices(len(test), MAX_CALIBRATION_ROWS, seed)]) for train, test in folds]
    return folds[: np.searchsorted(np.cumsum([len(fold.test) for fold in folds]), TARGET_HELD_OUT_ROWS) + 1]


def _compute_residuals(rows: Dataset, test_indices: Ints, prediction: Prediction) -> HeldOutResiduals:
    assert prediction.spreads is not None
    return HeldOutResiduals(rows.y_true[test_indices] - prediction.values, prediction.spreads, prediction.values)


def _predict_held_out(estimator: Estimator, rows: Dataset, params: Regress, level: float) -> HeldOutResiduals:
    """Return the residuals of predictions that used neither the row itself, nor its duplicates, nor any later row."""
    is_time_ordered = rows.times is not None and np.ptp(rows.times) > 0

    def fit_estimator(training: Dataset) -> Estimator:
        estimator_class = LearnedMetricEstimator if params.auto else KNeighborsEstimator
        return estimator_class.fit(training, replace(params, k=params.k and min(params.k, len(training))))

    if isinstance(estimator, LearnedMetricEstimator):
        folds = _select_calibration_folds(rows, params.seed)[:MAX_TIME_FOLDS] if is_time_ordered else []
        folds = [fold for fold in folds if len(fold.train) >= len(rows) / 3]
        if sum(len(fold.test) for fold in folds) >= compute_min_rows(level):
            return _compute_residuals(rows, *cross_val_predict(fit_estimator, rows, folds))
        assert estimator.held_out
        return estimator.held_out
    assert isinstance(estimator, KNeighborsEstimator)
    if is_time_ordered or rows.groups is not None:
        return _compute_residuals(
            rows, *cross_val_predict(fit_estimator, rows, _select_calibration_folds(rows, params.seed))
        )
    test_indices = sample_indices(len(rows), MAX_CALIBRATION_ROWS, params.seed)
    return _compute_residuals(
        rows, test_indices, select_rows(estimator.predict_leave_one_out(only=test_indices), test_indices)
    )


def _calibrate(estimator: Estimator, rows: Dataset, params: Regress, level: float) -> ConformalInterval:
    held_out = _predict_held_out(estimator, rows, params, level)
    if len(held_out.errors) < compute_min_rows(level):
        cause = f"--interval {level:g} needs {compute_min_rows(level):,} held-out rows"
        raise DataError(f"{cause}, and has {format_count(len(held_out.errors), 'row')}", "lower --interval")
    return ConformalInterval.fit(*held_out, level, rows.y_true)


@dataclass(frozen=True, eq=False)
class RegressorModel(PredictorModel[Regress]):
    """Model of the regress command."""

    interval: ConformalInterval | None
    trend: AdditiveModel | None = None
    """Without --auto, the trend that widens the bounds where k-NN cannot extrapolate."""

    @classmethod
    def _from_estimator(cls, estimator: Estimator, rows: Dataset, params: Regress) -> Self:
        if not params.interval:
            return cls(params, rows, estimator, None)
        trend = None if params.auto else fit_trend(rows, estimator.relevance, np.empty(0, np.intp), params.seed)[0]
        return cls(params, rows, estimator, _calibrate(estimator, rows, params, params.interval), trend)

    @lazy
    def _ranges(self) -> TrainingRanges:
        return TrainingRanges(self.rows)

    @lazy
    def _donors(self) -> DonorPool:
        assert isinstance(self.estimator, KNeighborsEstimator)
        return DonorPool(self.estimator.search)

    def _compute_donor_margins(self, queries: Dataset, values: Floats, level: float) -> Floats:
        """Return margins of shape (rows, 2) that cover the labels of the donors of each incomplete query."""
        margins = np.zeros((len(queries), 2))
        incomplete = np.flatnonzero(self._donors.mask_unusual_missing(queries).any(axis=1))
        if len(incomplete):
            # The r-th lowest and r-th highest of n labels enclose a new one with probability 1 - 2r / (n + 1).
            donor_count = min(math.ceil(2 * DONORS_PER_TAIL / (1 - level)) - 1, limits.MAX_NEIGHBORS)
            donors, _ = self._donors.find_nearest(queries.take(incomplete), donor_count)
            labels = np.sort(self._donors.rows.y_true[donors], axis=1)
            rank = max(int((labels.shape[1] + 1) * (1 - level) / 2 + 1e-9), 1)
            margins[incomplete] = np.column_stack(
                [values[incomplete] - labels[:, rank - 1], labels[:, -rank] - values[incomplete]]
            )
        return margins

    def _compute_total_margins(self, prediction: Prediction, queries: Dataset | None) -> Floats:
        assert self.interval
        assert self.params.interval
        assert prediction.spreads is not None
        level = self.params.interval
        margins = self.interval.compute_margins(prediction.values, prediction.spreads)
        if queries is None:
            return margins
        if prediction.missing_spreads is not None:
            margins = np.hypot(margins, compute_critical_z(level) * prediction.missing_spreads)
            if (has_no_neighbors := prediction.neighbor_counts == 0).any():
                quantiles = np.quantile(self.rows.y_true, [(1 - level) / 2, (1 + level) / 2])
                margins[has_no_neighbors] = np.maximum(margins, (quantiles - prediction.values[:, None]) * [-1, 1])[
                    has_no_neighbors
                ]
            return np.asarray(margins)
        margins = np.maximum(margins, self._compute_donor_margins(queries, prediction.values, level))
        if self.trend:
            trend = self.trend.predict(queries.drop_unseen_members(self.rows.schema))
            margins += (
                np.maximum(trend.extrapolated[:, None] * [-1, 1], 0)
                + compute_critical_z(level) * trend.spreads[:, None]
            )
        return np.asarray(margins)

    def add_interval(self, prediction: Prediction, queries: Dataset | None) -> Prediction:
        if queries is not None:
            self._ranges.log_out_of_range(queries)
        if self.interval is None:
            return prediction
        lows, highs = self.interval.compute_bounds(prediction.values, self._compute_total_margins(prediction, queries))
        return replace(prediction, lower_bounds=lows, upper_bounds=highs)
