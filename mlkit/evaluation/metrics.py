"""Metrics for evaluate and tune, including expected calibration error (Naeini et al., 2015)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import TOLERANCE, Floats, Ints, Mask
from mlkit.core.metrics import (
    compute_brier_losses,
    compute_class_metrics,
    compute_classification_metrics,
    compute_interval_metrics,
    compute_log_loss,
    compute_regression_metrics,
)
from mlkit.core.parallel import map_columns
from mlkit.evaluation.roc_curve import RocCurve
from mlkit.reporting.gates import MetricSet

CALIBRATION_BINS = 10
"""Conventional bin count for the expected calibration error."""

PROBABILITY_METRICS = ("auc", "average_precision", "log_loss", "brier", "calibration_error")
LOWER_IS_BETTER = (
    "error", "log_loss", "brier", "calibration_error", "fn", "fp", "fpr",
    "mse", "rmse", "mae", "median_ae", "max_error", "mape",
)  # fmt: skip


class ReliabilityDiagram(NamedTuple):
    """Reliability diagram. Each field has one entry per non-empty bin of width 0.1 over [0, 1]."""

    predicted: Floats
    observed: Floats
    rows: Ints

    @classmethod
    def from_probabilities(cls, probabilities: Floats, outcomes: Mask) -> "ReliabilityDiagram":
        """Build the diagram from (rows,) `probabilities` and binary `outcomes`."""
        # The tolerance puts 0.3 in the same bin whether it was computed, rounded to float32 or parsed from text.
        bins = np.minimum(((probabilities + 1000 * TOLERANCE) * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)
        counts = np.bincount(bins)
        is_occupied = counts > 0
        predicted = np.bincount(bins, probabilities)[is_occupied] / counts[is_occupied]
        observed = np.bincount(bins, outcomes)[is_occupied] / counts[is_occupied]
        return cls(predicted, observed, counts[is_occupied])

    @property
    def calibration_error(self) -> float:
        """Expected calibration error."""
        return float(np.average(np.abs(self.predicted - self.observed), weights=self.rows))


def score_regression(y_true: Floats, y_pred: Floats, bounds: Floats | None = None) -> MetricSet:
    """Return regression metrics for (rows,) `y_pred`, plus interval metrics if (2, rows) `bounds` are given."""
    bound_metrics = {} if bounds is None else compute_interval_metrics(y_true, *bounds)
    return MetricSet({"n": len(y_true), **compute_regression_metrics(y_true, y_pred), **bound_metrics}, {})


def score_probabilities(y_true: Ints, probabilities: Floats, positive: int | None) -> dict[str, float]:
    """Return the `PROBABILITY_METRICS` for (rows,) class codes `y_true` and (rows, classes) `probabilities`."""
    present_codes = np.flatnonzero(np.bincount(y_true))

    def score_ranking(code: int) -> tuple[float, float]:
        curve = RocCurve.from_scores(probabilities[:, code], y_true == code)
        return curve.auc, curve.average_precision

    aucs, precisions = np.array(map_columns(score_ranking, present_codes, len(y_true))).T
    # With two classes, either probability suffices. With more, use top-label calibration.
    calibration_class = positive if positive is not None else present_codes[-1] if probabilities.shape[1] == 2 else None
    if calibration_class is None:
        reliability = ReliabilityDiagram.from_probabilities(
            probabilities.max(axis=1), probabilities.argmax(axis=1) == y_true
        )
    else:
        reliability = ReliabilityDiagram.from_probabilities(
            probabilities[:, calibration_class], y_true == calibration_class
        )
    return {
        "auc": float(aucs.mean()),
        "average_precision": float(precisions.mean()) if positive is None else score_ranking(positive)[1],
        "log_loss": compute_log_loss(y_true, probabilities),
        "brier": float(compute_brier_losses(y_true, probabilities).mean()),
        "calibration_error": reliability.calibration_error,
    }


def score_class_priors(support: Ints, positive: int | None) -> dict[str, float]:
    """Return the `PROBABILITY_METRICS` of a baseline that always predicts the class frequencies in `support`."""
    priors = support[support > 0] / support.sum()
    return {
        "auc": 0.5,
        "average_precision": float(priors.mean() if positive is None else support[positive] / support.sum()),
        "log_loss": float(-priors @ np.log(priors)),
        "brier": float(1 - priors @ priors),
        "calibration_error": np.nan,  # 0 by construction, so useless as a gate baseline
    }


def score_classification(confusion: Ints, labels: Sequence[str], probability_metrics: dict[str, float]) -> MetricSet:
    """Return the overall and per-class metrics of `confusion`, merged with `probability_metrics`."""
    per_class = {name: values.tolist() for name, values in compute_class_metrics(confusion).items()}
    by_class = {
        label: {name: values[index] for name, values in per_class.items()} for index, label in enumerate(labels)
    }
    overall = {"n": int(confusion.sum()), **compute_classification_metrics(confusion)}
    return MetricSet(overall | dict.fromkeys(PROBABILITY_METRICS, np.nan) | probability_metrics, by_class)
