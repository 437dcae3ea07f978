"""The scorer for tune --score, and the optimism correction for the best of many scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mlkit.core.arrays import TOLERANCE, AnyArray, Floats, Ints, divide, drop_nan
from mlkit.core.folds import assign_folds
from mlkit.core.metrics import compute_accuracy_and_error, compute_confusion_matrix, compute_rmse_and_error
from mlkit.data.select import find_class
from mlkit.errors import UsageError
from mlkit.evaluation.metrics import (
    LOWER_IS_BETTER,
    PROBABILITY_METRICS,
    score_classification,
    score_probabilities,
    score_regression,
)
from mlkit.evaluation.options import Tune
from mlkit.supervised.prediction import Prediction

ScoreValue = TypeVar("ScoreValue", float, Floats)

ERROR_BATCHES = 10
"""Number of batches for the batch-means standard error of a metric with no closed form. Heuristic."""
_ERROR_FORMULAS: dict[str, Callable[[AnyArray, AnyArray], tuple[float, float]]] = {
    "accuracy": compute_accuracy_and_error,
    "rmse": compute_rmse_and_error,
}
_COUNT_METRICS = ("tp", "fp", "fn", "tn")
_CONSTANT_OPTIMAL_METRICS = ("bias", "calibration_error", "fp", "fpr", "tn")

SELECTION_FOLDS = 5
"""Number of folds for cross-validating the selection; the same default as elsewhere."""
MAX_REPEATS = 6
"""Maximum number of repeated partitions, which reduce the variance on small data. Heuristic."""
REPEAT_ROW_BUDGET = 30_000
"""Approximate total of rows scored over all repeats. Heuristic, to bound the run time."""


@dataclass(frozen=True)
class Scorer:
    """One of evaluate's metrics, callable on a candidate's predictions for the held-out rows."""

    name: str
    y_true: AnyArray
    classes: tuple[str, ...]
    positive: int | None

    @classmethod
    def from_options(cls, params: Tune, y_true: Floats, classes: tuple[str, ...]) -> "Scorer":
        """Build the scorer named by --score; by default accuracy for classification and RMSE for regression."""
        positive = None if params.positive is None else find_class(params.positive, classes, "--positive")
        name = (params.score or ("accuracy" if classes else "rmse")).strip()
        if name.partition(":")[0] in ("n", "support", "baseline", "coverage", "interval_width"):
            raise UsageError(f"--score {name} is the same for all candidates", "choose a metric such as auc or mae")
        if name in ("precision", "recall", "f1", "tpr", "fpr", *_COUNT_METRICS) and positive is not None:
            name = f"{name}:{classes[positive]}"
        return cls(name, y_true.astype(np.intp) if classes else y_true, classes, positive)

    @property
    def _metric_name(self) -> str:
        return self.name.partition(":")[0]

    @property
    def needs_probabilities(self) -> bool:
        """Whether the metric is computed from probabilities rather than predicted labels."""
        return bool(self.classes) and self.name in PROBABILITY_METRICS

    @property
    def is_count(self) -> bool:
        """Whether the metric is a sum over rows rather than a mean."""
        return self._metric_name in _COUNT_METRICS

    @property
    def can_beat_baseline(self) -> bool:
        """Whether a candidate can outperform a constant prediction on this metric."""
        return self._metric_name not in _CONSTANT_OPTIMAL_METRICS

    @property
    def shape(self) -> tuple[int, ...]:
        """Shape of one row's prediction: (classes,) for probabilities, otherwise ()."""
        return (len(self.classes),) if self.needs_probabilities else ()

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """Prediction dtype. Like the written output, float32 ties probabilities that differ only by rounding."""
        return np.dtype("float32" if self.needs_probabilities else "int16" if self.classes else "float64")

    def extract_predictions(self, prediction: Prediction) -> Floats:
        """Return the array to score from `prediction`: (rows, classes) probabilities or (rows,) values."""
        if not self.needs_probabilities or prediction.probabilities is None:
            return prediction.values
        unseen_count = len(self.classes) - prediction.probabilities.shape[1]
        return np.pad(prediction.probabilities, ((0, 0), (0, unseen_count)))

    def to_utility(self, value: ScoreValue) -> ScoreValue:
        """Return `value` oriented so that higher is better."""
        return -abs(value) if self._metric_name in (*LOWER_IS_BETTER, "bias") else value

    def __call__(self, y_pred: AnyArray) -> float:
        if not self.classes:
            return score_regression(self.y_true, y_pred).get_metric(self.name, "score")
        if self.needs_probabilities:
            return score_probabilities(self.y_true, y_pred.astype(float), self.positive)[self.name]
        confusion = compute_confusion_matrix(self.y_true, y_pred, len(self.classes))
        return score_classification(confusion, self.classes, {}).get_metric(self.name, "score")

    def score_subsets(self, y_pred: AnyArray, subsets: Sequence[Ints]) -> Floats:
        """Return the (subsets,) scores of `y_pred` on each array of row indices in `subsets`."""
        if formula := _ERROR_FORMULAS.get(self.name):
            return np.array([formula(self.y_true[rows], y_pred[rows])[0] for rows in subsets])
        return np.array([replace(self, y_true=self.y_true[rows])(y_pred[rows]) for rows in subsets], float)

    def score_with_error(self, y_pred: AnyArray) -> tuple[float, float]:
        """Return the score of `y_pred` and its standard error."""
        if formula := _ERROR_FORMULAS.get(self.name):
            return formula(self.y_true, y_pred)
        # Stratify, so that a rare class is spread over all batches.
        order = np.argsort(self.y_true, kind="stable") if self.classes else np.arange(len(y_pred))
        batches = [order[offset::ERROR_BATCHES] for offset in range(min(ERROR_BATCHES, len(order)))]
        values = drop_nan(self.score_subsets(y_pred, batches))
        error = values.clip(-1e150, 1e150).std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
        return self(y_pred), float(error * (len(batches) if self.is_count else 1))


def make_repeated_folds(scorer: Scorer, groups: Ints | None, seed: int) -> list[list[Ints]]:
    """Return repeated partitions of the scored rows into folds, stratified by class, keeping (rows,) `groups` whole."""
    row_count = len(scorer.y_true)
    fold_count = min(SELECTION_FOLDS, row_count if groups is None else len(np.unique(groups)))
    strata = scorer.y_true if scorer.classes else None
    repeats = int(np.clip(REPEAT_ROW_BUDGET // row_count, 1, MAX_REPEATS))
    partitions = (assign_folds(row_count, fold_count, strata, groups, seed + repeat) for repeat in range(repeats))
    return [[np.flatnonzero(assignments == fold) for fold in range(fold_count)] for assignments in partitions]


def find_best_candidate(scorer: Scorer, values: Floats, sizes: Floats) -> Ints:
    """Return the index of the best candidate along axis 0 of `values`. Ties go to the largest of `sizes`."""
    utilities = np.nan_to_num(scorer.to_utility(values), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
    max_utility = utilities.max(axis=0)
    # Among ties, the smoothest setting is the least likely to overfit.
    return np.asarray(
        np.where((utilities >= max_utility - TOLERANCE * np.abs(max_utility)).T, sizes, -1).T.argmax(axis=0)
    )


def estimate_corrected_score(scorer: Scorer, values: Floats, fold_scores: Floats, sizes: Floats) -> float:
    """Estimate the best candidate's score on new rows, correcting for selection bias.

    `values` has shape (candidates,) and `fold_scores` (candidates, repeats, folds). In each fold, the best candidate
    is replaced by the one that the other folds select.
    """
    best = int(find_best_candidate(scorer, values, sizes))
    is_finite = np.isfinite(fold_scores)
    filled = np.where(is_finite, fold_scores, 0)
    out_of_fold = divide(filled.sum(axis=2, keepdims=True) - filled, is_finite.sum(axis=2, keepdims=True) - is_finite)
    selected = np.take_along_axis(fold_scores, find_best_candidate(scorer, out_of_fold, sizes)[None], axis=0)[0]
    differences = drop_nan((selected - fold_scores[best]).ravel())
    if not len(differences):
        return float(values[best])
    correction = differences.mean() * (fold_scores.shape[2] if scorer.is_count else 1)
    expected = np.clip(values[best] + correction, np.nanmin(values), np.nanmax(values))
    return float(expected if scorer.to_utility(expected) < scorer.to_utility(values[best]) else values[best])
