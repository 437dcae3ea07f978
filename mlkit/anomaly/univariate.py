"""Univariate methods: z-score, Tukey's fences and user-defined bounds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mlkit.anomaly.detector import AttributingDetector
from mlkit.anomaly.options import Outliers
from mlkit.anomaly.reasons import Attribution
from mlkit.core.arrays import Floats, Ints, drop_nan, iter_row_slices
from mlkit.core.lazy import lazy
from mlkit.core.learn.scaling import compute_mean_and_std, fit_scaling
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.date import DateFeature
from mlkit.errors import DataError, UsageError
from mlkit.log_messages import format_list, log_info, quote_text
from mlkit.options.base import parse_finite_number


class ColumnBounds(NamedTuple):
    """The normal range of each column. Each field is (columns,); `unit` is NaN for a column that is not scored."""

    low: Floats
    high: Floats
    unit: Floats

    def compute_excess(self, points: Floats) -> Floats:
        """Return the (rows, columns) distance of each cell outside its range, in multiples of `unit`."""
        overshoot = np.maximum(self.low - points, points - self.high)
        return np.asarray(np.maximum(overshoot, 0) / self.unit)

    def compute_max_excess(self, points: Floats) -> Floats:
        """Return the (rows,) maximum excess over the columns."""
        max_excess = np.empty(len(points))
        for rows in iter_row_slices(*points.shape):
            max_excess[rows] = np.fmax.reduce(self.compute_excess(points[rows]), axis=1)
        return max_excess


def _mask_non_quantities(rows: Dataset, params: Outliers, units: Floats) -> Floats:
    """Return `units` with NaN for columns that are neither numbers nor dates, and log their names."""
    is_quantity = rows.schema.map_to_columns(lambda feature: feature.is_quantity)
    if not is_quantity.any():
        raise DataError(f"--method {params.method} needs a numeric column", "use the default method")
    if skipped_names := [feature.name for feature in rows.features if not feature.is_quantity]:
        log_info(f"--method {params.method} scores only numbers and dates, not {format_list(skipped_names)}")
    return np.where(is_quantity, units, np.nan)


def _fit_zscore_bounds(rows: Dataset, params: Outliers) -> ColumnBounds:
    mean, deviation = fit_scaling(rows.points, "standard")
    return ColumnBounds(mean, mean, _mask_non_quantities(rows, params, deviation))


def _fit_iqr_bounds(rows: Dataset, params: Outliers) -> ColumnBounds:
    def compute_bounds(column: Floats) -> tuple[float, float, float]:
        values = drop_nan(column)
        low, high = np.quantile(values, [0.25, 0.75]) if len(values) else (0.0, 1.0)
        # If the quartiles coincide, two standard deviations replace the interquartile range.
        unit = (high - low) or 2 * compute_mean_and_std(values)[1] or 1
        return low, high, unit

    low, high, unit = np.array([compute_bounds(column) for column in rows.points.T]).T
    return ColumnBounds(low, high, _mask_non_quantities(rows, params, unit))


def _parse_bound(text: str, feature: Feature) -> float:
    if not isinstance(feature, DateFeature):
        return parse_finite_number(text, "bounds")
    try:
        return float(np.datetime64(text.strip(), "s").astype(np.int64))
    except ValueError as error:
        raise UsageError(f"--bounds cannot read the date {quote_text(text)}", "write it like 2024-01-31") from error


def _parse_user_bounds(rows: Dataset, params: Outliers) -> ColumnBounds:
    schema = rows.schema
    low, high, unit = np.full((3, len(schema.feature_indices)), np.nan)
    for name, text in schema.lookup.parse_assignments(params.bounds, "bounds", "age=0:120").items():
        feature_index = schema.lookup.names.index(name)
        feature = schema.features[feature_index]
        column = schema.starts[feature_index]
        endpoints = text.split(":")
        if not feature.is_quantity or len(endpoints) != 2:
            hint = "it takes numbers or dates, like age=0:120 or age=0:"
            raise UsageError(f"--bounds cannot apply {quote_text(text)} to {name}", hint)
        low[column] = _parse_bound(endpoints[0], feature) if endpoints[0].strip() else -np.inf
        high[column] = _parse_bound(endpoints[1], feature) if endpoints[1].strip() else np.inf
        if low[column] > high[column]:
            raise UsageError(f"--bounds for {name} are reversed: {quote_text(text)}", "write the lower bound first")
        width = high[column] - low[column]
        unit[column] = width if 0 < width < np.inf else 1
    return ColumnBounds(low, high, unit)


_BOUNDS_BY_METHOD = {"zscore": _fit_zscore_bounds, "iqr": _fit_iqr_bounds, "range": _parse_user_bounds}
_CUT_OFFS = {"zscore": 3.0, "iqr": 1.5, "range": 0.0}
"""Default cut-offs: the conventional three standard deviations, and Tukey's fences."""


@dataclass(frozen=True, eq=False)
class UnivariateDetector(AttributingDetector):
    """A detector that scores a row by the maximum excess of its values over their column bounds."""

    bounds: ColumnBounds

    @classmethod
    def fit(cls, rows: Dataset, params: Outliers) -> Self:
        bounds = _BOUNDS_BY_METHOD[params.method](rows, params)
        return cls(params, rows, bounds.compute_max_excess(rows.points), bounds)

    def score(self, queries: Dataset) -> Floats:
        return self.bounds.compute_max_excess(queries.drop_unseen_members(self.rows.schema))

    @lazy
    def cut_off(self) -> float:
        """The conventional cut-off of the method."""
        return _CUT_OFFS[self.params.method]

    def compute_attribution(self, flagged: Dataset, inliers: Ints, cut_off: float) -> Attribution:
        starts = self.rows.schema.starts
        excess = np.nan_to_num(self.bounds.compute_excess(flagged.drop_unseen_members(self.rows.schema))[:, starts])
        is_responsible = (excess > cut_off) | (excess == excess.max(axis=1, keepdims=True))
        allowed = None
        if self.params.method == "range":
            allowed = np.stack([self.bounds.low, self.bounds.high])[:, starts]
        return Attribution(excess, is_responsible, user_bounds=allowed)
