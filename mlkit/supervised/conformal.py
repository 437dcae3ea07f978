"""Split conformal prediction intervals, with residuals normalised by the local spread (Lei et al., 2018)."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats

MIN_ROWS_PER_TAIL = 5
"""Minimum number of held-out residuals per tail for asymmetric bounds; below it they are symmetric. Set by hand."""
SPREAD_FLOOR_FRACTION = 0.5
"""Fraction of the mean spread added to every spread, to avoid division by zero. Set by hand."""
MIN_ROWS_PER_BIN_TAIL = 10
MAX_PREDICTION_BINS = 5
"""Predictions are binned and calibrated per bin: minimum residuals per tail, and maximum bin count. Set by hand."""
MIN_POINT_MASS_FRACTION = 0.02
MIN_POINT_MASS_ROWS = 5
"""The minimum or maximum label is a hard bound if it reaches both this fraction and this row count. Set by hand."""


def infer_label_bounds(labels: Floats) -> tuple[float, float]:
    """Return the hard bounds of `labels`: an extreme with a point mass, else 0, 1 for proportions, or infinity."""
    low = float(labels.min())
    high = float(labels.max())
    lower_bound = 0.0 if low >= 0 else -math.inf
    upper_bound = 0.0 if high <= 0 else 1.0 if low >= 0 and high <= 1 else math.inf
    min_count = max(MIN_POINT_MASS_ROWS, MIN_POINT_MASS_FRACTION * len(labels))
    return low if (labels == low).sum() >= min_count else lower_bound, high if (
        labels == high
    ).sum() >= min_count else upper_bound


def compute_min_rows(level: float) -> int:
    """Return the minimum number of held-out rows whose largest residual guarantees the coverage `level`."""
    return math.ceil(level / (1 - level) - 1e-9)


def _compute_conformal_quantile(scores: Floats, level: float) -> float:
    rank = max(math.ceil((len(scores) + 1) * level - 1e-9), 1)
    return float(np.sort(scores)[rank - 1])


def _compute_factors(scores: Floats, level: float) -> tuple[float, float]:
    if len(scores) * (1 - level) / 2 < MIN_ROWS_PER_TAIL:
        return (_compute_conformal_quantile(np.abs(scores), level),) * 2
    one_sided_level = (1 + level) / 2
    return max(_compute_conformal_quantile(-scores, one_sided_level), 0), max(
        _compute_conformal_quantile(scores, one_sided_level), 0
    )


class ConformalInterval(NamedTuple):
    """Interval from `lower_factors` and `upper_factors` times `spread + floor`, clipped to the label bounds.

    The factors are calibrated per prediction bin and interpolated between the bins' `centres`.
    """

    lower_factors: Floats
    upper_factors: Floats
    floor: float
    lower_bound: float
    upper_bound: float
    centres: Floats

    @classmethod
    def fit(
        cls, residuals: Floats, spreads: Floats, y_pred: Floats, level: float, labels: Floats
    ) -> "ConformalInterval":
        """Calibrate on held-out `residuals` (`y_true` minus `y_pred`) and `spreads`, each of shape (rows,)."""
        floor = float(spreads.mean()) * SPREAD_FLOOR_FRACTION or 1.0
        scores = residuals / (spreads + floor)
        bin_count = int(np.clip(len(scores) * (1 - level) / 2 / MIN_ROWS_PER_BIN_TAIL + 1e-9, 1, MAX_PREDICTION_BINS))
        # Tied predictions stay in one bin; a bin that becomes too small is merged with the next.
        edges = np.unique(np.sort(y_pred)[np.arange(1, bin_count) * len(y_pred) // bin_count])
        cumulative_counts = np.searchsorted(np.sort(y_pred), edges)
        edges = edges[np.diff(cumulative_counts, prepend=0) >= len(y_pred) / bin_count / 2]
        bins = np.searchsorted(edges, y_pred, "right")
        bin_masks = [bins == bin_index for bin_index in range(len(edges) + 1)]
        lower_factors, upper_factors = np.array([_compute_factors(scores[mask], level) for mask in bin_masks]).T
        centres = np.array([np.median(y_pred[mask]) for mask in bin_masks])
        return cls(lower_factors, upper_factors, floor, *infer_label_bounds(labels), centres)

    def compute_margins(self, y_pred: Floats, spreads: Floats) -> Floats:
        """Return the distances from `y_pred` to their lower and upper bounds, of shape (rows, 2)."""
        factors = [np.interp(y_pred, self.centres, side) for side in (self.lower_factors, self.upper_factors)]
        return np.asarray(np.column_stack(factors) * (spreads + self.floor)[:, None])

    def compute_bounds(self, y_pred: Floats, margins: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds, each of shape (rows,)."""
        return np.maximum(y_pred - margins[:, 0], self.lower_bound), np.minimum(
            y_pred + margins[:, 1], self.upper_bound
        )


def compute_critical_z(level: float) -> float:
    """Return the two-sided critical value of the standard normal distribution for the coverage `level`."""
    return NormalDist().inv_cdf((1 + level) / 2)
