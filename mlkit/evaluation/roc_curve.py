"""ROC curve, its metrics, and a bootstrap estimate of the optimism of a selected threshold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlkit.core.arrays import TOLERANCE, Floats, Ints, Mask, divide
from mlkit.core.lazy import lazy
from mlkit.core.metrics import Z_95

POINTS_PER_SIDE = 200
"""Points kept on each side of the selected point when bootstrapping a curve. Heuristic, to bound the run time."""
OPTIMISM_FACTOR = 1.5
"""Correction for the bootstrap's underestimate: resamples overlap the sample. Fitted in benchmarks/chosen_scores.py."""


@dataclass(frozen=True)
class RocCurve:
    """ROC curve. Point i predicts positive for scores strictly above `thresholds[i]`; the last, for all rows."""

    thresholds: Floats
    true_positives: Ints
    false_positives: Ints

    @classmethod
    def from_scores(cls, scores: Floats, is_positive: Mask) -> "RocCurve":
        """Build the curve of (rows,) `scores`, with one point per distinct score plus a final point."""
        # Two plain sorts are several times faster than one argsort.
        sorted_scores = np.sort(scores)
        positive_scores = np.sort(scores.compress(is_positive))
        last_indices = np.flatnonzero(np.append(sorted_scores[1:] != sorted_scores[:-1], True))
        distinct = sorted_scores[last_indices]
        predicted_positives = np.append(len(scores) - 1 - last_indices[::-1], len(scores))
        true_positives = np.append(
            len(positive_scores) - np.searchsorted(positive_scores, distinct, "right")[::-1], len(positive_scores)
        )
        return cls(np.append(distinct[::-1], np.nan), true_positives, predicted_positives - true_positives)

    @lazy
    def tpr(self) -> Floats:
        """True positive rates, of shape (points,)."""
        return divide(self.true_positives, self.true_positives[-1])

    @lazy
    def fpr(self) -> Floats:
        """False positive rates, of shape (points,)."""
        return divide(self.false_positives, self.false_positives[-1])

    @lazy
    def precision(self) -> Floats:
        """Precisions, of shape (points,); NaN where no row is predicted positive."""
        return divide(self.true_positives, self.true_positives + self.false_positives)

    @lazy
    def auc(self) -> float:
        """Area under the curve."""
        return float(np.trapezoid(self.tpr, self.fpr))

    @property
    def auc_interval(self) -> list[float]:
        """Bounds of DeLong's 95% confidence interval for the AUC."""
        positives = self.true_positives[-1]
        negatives = self.false_positives[-1]
        if min(positives, negatives) < 2:
            return [np.nan, np.nan]
        negatives_below = 1 - (self.fpr[1:] + self.fpr[:-1]) / 2
        positives_above = (self.tpr[1:] + self.tpr[:-1]) / 2
        variance = np.diff(self.tpr) @ (negatives_below - self.auc) ** 2 / (positives - 1)
        variance += np.diff(self.fpr) @ (positives_above - self.auc) ** 2 / (negatives - 1)
        half_width = Z_95 * float(np.sqrt(variance))
        return [max(0.0, self.auc - half_width), min(1.0, self.auc + half_width)]

    @property
    def average_precision(self) -> float:
        """Mean of the precisions, weighted by the increase in recall at each point."""
        return float(np.diff(self.tpr) @ self.precision[1:])

    @lazy
    def positive_rate(self) -> Floats:
        """Fraction of rows predicted positive, of shape (points,)."""
        counts = self.true_positives + self.false_positives
        return np.asarray(counts / counts[-1])

    @property
    def lift(self) -> Floats:
        """Precision divided by the prevalence, of shape (points,)."""
        return divide(self.precision, self.precision[-1])

    def compute_costs(self, fn: float, fp: float) -> Floats:
        """Return the (points,) total costs, at `fn` per false negative and `fp` per false positive."""
        return np.asarray(fn * (self.true_positives[-1] - self.true_positives) + fp * self.false_positives)

    def find_best_point(self, gains: Floats | None = None) -> int:
        """Return the point that maximises `gains`, by default Youden's index. Ties go to the highest threshold."""
        gains = np.nan_to_num(self.tpr - self.fpr) if gains is None else gains
        return int(np.argmax(gains >= gains.max() - 1e-12 * max(1, abs(gains.max()))))

    def find_point(self, metric: str, value: float) -> int | None:
        """Return the first point with recall `value`, or the highest recall subject to precision or fpr `value`.

        Return None if no point satisfies the constraint on `metric`.
        """
        if metric == "recall":
            is_met = self.tpr >= value - TOLERANCE
            return int(is_met.argmax()) if is_met.any() else None
        is_met = self.precision >= value - TOLERANCE if metric == "precision" else self.fpr <= value + TOLERANCE
        return self.find_best_point(np.where(is_met, self.true_positives, -1)) if is_met.any() else None

    def get_threshold(self, point: int) -> float:
        """Return the threshold of `point`. For the last point, it is just below the minimum score."""
        if point < len(self.thresholds) - 1:
            return float(self.thresholds[point])
        return float(self.thresholds[-2] - 1e-6 * (abs(self.thresholds[-2]) or 1))

    def round_threshold(self, point: int) -> float:
        """Return the threshold with the fewest decimals that gives the same predictions as `point`."""
        threshold = self.get_threshold(point)
        for decimals in range(15):
            factor = 10.0**decimals
            # The inner rounding keeps floating-point error from turning 0.3 into 0.4.
            rounded_up = np.ceil(np.round(threshold * factor, 6)) / factor
            rounded = float(np.round(rounded_up, decimals))
            if self.locate_thresholds(np.array([rounded]))[0] == point:
                return rounded + 0.0  # never -0.0
        return threshold

    def locate_thresholds(self, thresholds: Floats) -> Ints:
        """Return the point index for each of `thresholds`."""
        return np.searchsorted(-self.thresholds[:-1], -(thresholds + TOLERANCE * np.abs(thresholds)))


def _subsample_around(curve: RocCurve, point: int) -> tuple[RocCurve, int]:
    """Return `curve` subsampled geometrically away from `point`, and the new index of `point`."""
    point_count = len(curve.thresholds)
    offsets = np.geomspace(1, point_count, POINTS_PER_SIDE).round().astype(np.intp)
    kept = np.unique(np.clip([0, point, *(point - offsets), *(point + offsets)], 0, point_count - 1))
    subsampled = RocCurve(curve.thresholds[kept], curve.true_positives[kept], curve.false_positives[kept])
    return subsampled, int(np.searchsorted(kept, point))


def _resample_counts(cumulative: Ints, resample_count: int, rng: np.random.Generator) -> Ints:
    """Return (resample_count, points) bootstrap resamples of the `cumulative` counts."""
    probabilities = divide(np.diff(cumulative), cumulative[-1], 0)
    return np.pad(rng.multinomial(cumulative[-1], probabilities, resample_count).cumsum(axis=1), ((0, 0), (1, 0)))


def _compute_column_means(values: Floats) -> Floats:
    """Return the column means of `values`, ignoring NaN; 0 for an all-NaN column."""
    return divide(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0), 0)


def estimate_optimism(
    curve: RocCurve,
    point: int,
    select: Callable[[RocCurve], int | None],
    compute_metrics: Callable[[RocCurve], Floats],
    resample_count: int,
) -> Floats:
    """Estimate the (metrics,) amounts by which the metrics at `point` exceed their values on new rows.

    `select` picks a curve's point, and `compute_metrics` returns its (points, metrics) values. Each resample selects
    its own point, where its metrics are compared with those of the full sample.
    """
    curve, point = _subsample_around(curve, point)
    rng = np.random.default_rng(0)
    original = compute_metrics(curve)
    excess_at_selected = np.full((resample_count, original.shape[1]), np.nan)
    excess_at_point = excess_at_selected.copy()
    true_positives = _resample_counts(curve.true_positives, resample_count, rng)
    false_positives = _resample_counts(curve.false_positives, resample_count, rng)
    for index in range(resample_count):
        resample = RocCurve(curve.thresholds, true_positives[index], false_positives[index])
        excess = compute_metrics(resample) - original
        excess_at_point[index] = excess[point]
        if (selected := select(resample)) is not None:
            # A threshold is the highest score predicted negative, so skip points absent from this resample.
            excess_at_selected[index] = excess[
                resample.positive_rate.searchsorted(resample.positive_rate[selected], "right") - 1
            ]
    # The excess at a fixed point is pure resampling noise, so it serves as a control variate.
    return np.asarray(
        OPTIMISM_FACTOR * (_compute_column_means(excess_at_selected) - _compute_column_means(excess_at_point))
    )
