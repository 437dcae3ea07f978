"""Additive model: a penalised piecewise-linear spline per numeric feature, and an effect per category level.

A neighbour average cannot leave the range of the training labels. This model extrapolates a significant trend beyond
that range, and estimates how far a query differs from its neighbours along the trend.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide, drop_nan, subsample_evenly
from mlkit.core.learn.inputs import DAY_SECONDS, MIN_WEEKDAY_SPAN_DAYS, WINSOR_QUANTILES, YEAR_SECONDS

# Set by hand.
KNOT_COUNT = 8
MAX_TERM_LEVELS = 24
"""Maximum number of levels with their own effect, by frequency. All other levels share one effect."""
MAX_DISCRETE_KNOTS = 13
"""A numeric column with at most this many distinct values, such as a month, gets a knot at every value."""
PENALTIES = 10.0 ** np.arange(-2, 4.5, 0.5)
"""Grid of penalty strengths, searched by generalised cross-validation."""
CURVE_RIDGE = 0.01
LEVEL_RIDGE = 0.3
"""L2 penalties on the effects, relative to the curvature penalty of a spline."""
TAIL_FRACTION = 1 / 3
"""Fraction of the rows at either end of a column over which the slope is estimated."""
MIN_TREND_KNOTS = 4
MIN_SLOPE_Z_SCORE = 3.0
"""Number of standard errors by which a slope must differ from 0 to be extrapolated."""
MAX_LINEAR_WIDTHS = 1.5
"""Extrapolation is linear for this many widths of the training range, and logarithmic beyond."""
LABEL_MARGIN = 0.5
"""Fraction of the label range by which summed effects may exceed it, as a seasonal peak at the latest date does."""
MIN_COLLINEAR_CORRELATION = 0.95
MAX_COLLINEAR_DEVIATIONS = 4.0
"""A value is clipped to this many residual standard deviations from the value that a collinear column implies."""
EXTRAPOLATION_RELATIVE_ERROR = 0.3
"""Standard deviation of an extrapolated amount, as a fraction of that amount."""
MIN_SEASONAL_YEARS = 1.5


class TermType(IntEnum):
    """Basis in which a term represents its column."""

    CURVE = 0
    """Spline that may be extrapolated beyond the training range."""
    BOUNDED_CURVE = 1
    LEVEL = 2
    WEEKDAY = 3
    MONTH = 4
    HOUR = 5


def _extract_values(term_type: int, column: Floats) -> Floats:
    if term_type == TermType.WEEKDAY:
        weekdays: Floats = np.floor(column / DAY_SECONDS) % 7
        return weekdays
    if term_type == TermType.HOUR:
        return np.floor(column / 3600) % 24
    if term_type == TermType.MONTH:
        months = np.nan_to_num(column).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
        return np.where(np.isnan(column), np.nan, months.astype(np.int64) % 12)
    return column


def select_calendar_terms(seconds: Floats) -> list[TermType]:
    """Return the calendar cycles that the timestamps `seconds` cover with enough span and resolution."""
    timestamps = np.unique(drop_nan(seconds))
    if len(timestamps) < 2:
        return []
    span = timestamps[-1] - timestamps[0]
    is_daily = np.median(np.diff(timestamps)) < 7 * DAY_SECONDS
    coverage = {
        TermType.WEEKDAY: span > MIN_WEEKDAY_SPAN_DAYS * DAY_SECONDS and is_daily,
        TermType.MONTH: span > MIN_SEASONAL_YEARS * YEAR_SECONDS,
        TermType.HOUR: np.ptp(timestamps % DAY_SECONDS) > 0,
    }
    return [term_type for term_type, is_covered in coverage.items() if is_covered]


class CollinearColumn(NamedTuple):
    """Linear fit on a nearly collinear column, which distinguishes an erroneous value from a true extrapolation."""

    column: int
    intercept: float
    slope: float
    tolerance: float

    def clip_values(self, values: Floats, points: Floats) -> Floats:
        """Clip `values`, of shape (rows,), to within `tolerance` of the values that this column of `points` implies."""
        implied = self.intercept + self.slope * points[:, self.column]
        return np.asarray(np.fmin(np.fmax(values, implied - self.tolerance), implied + self.tolerance))


def _find_collinear_columns(points: Floats, columns: list[int]) -> dict[int, CollinearColumn]:
    """Map each of `columns` to its most correlated other column, if the two are nearly collinear."""
    values = points[:, columns]
    values = values[~np.isnan(values).any(axis=1)]
    if len(columns) < 2 or len(values) <= KNOT_COUNT:
        return {}
    values = np.clip(values, *np.quantile(values, WINSOR_QUANTILES, axis=0))
    means = values.mean(axis=0)
    deviations = values.std(axis=0)
    z_scores = divide(values - means, deviations, 0)
    correlations = z_scores.T @ z_scores / len(z_scores)
    np.fill_diagonal(correlations, 0)
    collinear = {}
    for index, other_index in enumerate(np.abs(correlations).argmax(axis=1)):
        correlation = float(correlations[index, other_index])
        if abs(correlation) >= MIN_COLLINEAR_CORRELATION:
            slope = correlation * float(deviations[index] / deviations[other_index])
            tolerance = MAX_COLLINEAR_DEVIATIONS * float(deviations[index]) * max(1 - correlation**2, 0) ** 0.5
            collinear[columns[index]] = CollinearColumn(
                columns[other_index], float(means[index] - slope * means[other_index]), slope, tolerance
            )
    return collinear


class AdditiveTerm(NamedTuple):
    """Effect of one column. `effects` has one entry per knot or level, then one for missing or other values."""

    column: int
    term_type: int
    knots: Floats
    effects: Floats
    low_slope: float = 0.0
    high_slope: float = 0.0
    collinear: CollinearColumn | None = None

    @classmethod
    def from_column(cls, points: Floats, column: int, term_type: TermType) -> "AdditiveTerm":
        """Create a term with knots or levels from `points[:, column]` and zero effects."""
        values = drop_nan(_extract_values(term_type, points[:, column]))
        knots, counts = np.unique(values, return_counts=True)
        if term_type >= TermType.LEVEL:
            knots = np.sort(knots[np.argsort(-counts, kind="stable")[:MAX_TERM_LEVELS]])
        elif len(knots) > MAX_DISCRETE_KNOTS:
            inner_knots = np.quantile(
                subsample_evenly(values, 5000), np.linspace(0, 1, KNOT_COUNT)[1:-1], method="lower"
            )
            knots = np.unique([knots[0], *inner_knots, knots[len(knots) // 2], knots[-1]])
        return cls(column, int(term_type), knots, np.zeros(len(knots) + 1))

    def _locate_values(self, column: Floats) -> tuple[Ints, Floats]:
        """Return, for each value, its index in `effects` and the interpolation weight of the next effect."""
        values = _extract_values(self.term_type, column)
        if self.term_type < TermType.LEVEL:
            positions = np.nan_to_num(np.interp(values, self.knots, np.arange(len(self.knots))), nan=len(self.knots))
            return positions.astype(np.intp), positions % 1
        indices = np.searchsorted(self.knots, values)
        return np.where(self.knots.take(indices, mode="clip") == values, indices, len(self.knots)), np.zeros(
            len(values)
        )

    def build_design(self, column: Floats) -> Floats:
        """Return the design matrix of `column`, of shape (rows, effects)."""
        indices, weights = self._locate_values(column)
        matrix = np.zeros((len(column), len(self.effects) + 1))
        matrix[np.arange(len(column)), indices] = 1 - weights
        matrix[np.arange(len(column)), indices + 1] = weights
        return matrix[:, :-1]

    def compute_effects(self, column: Floats) -> Floats:
        """Return the effect of each value, held constant outside the training range."""
        indices, weights = self._locate_values(column)
        return np.asarray((1 - weights) * self.effects[indices] + weights * self.effects.take(indices + 1, mode="clip"))

    def compute_excess(self, column: Floats) -> Floats:
        """Return the signed distance of each value from the training range: negative below it, 0 within it."""
        return np.asarray(np.nan_to_num(column - np.clip(column, self.knots[0], self.knots[-1])))

    def build_penalty(self) -> Floats:
        """Return the penalty matrix, of shape (effects, effects): spline curvature plus an L2 term."""
        identity = np.eye(len(self.effects))
        if self.term_type >= TermType.LEVEL:
            return LEVEL_RIDGE * identity
        steps = np.diff(self.knots)[:, None]
        curvature = np.diff(np.diff(identity[:-1], axis=0) / steps, axis=0) * np.minimum(steps[1:], steps[:-1])
        return np.asarray(curvature.T @ curvature + CURVE_RIDGE * identity)

    def fit_slopes(self, column: Floats, covariance: Floats) -> "AdditiveTerm":
        """Return the term with its significant boundary slopes set, given the `covariance` of its effects."""
        if self.term_type != TermType.CURVE or len(self.knots) < MIN_TREND_KNOTS:
            return self
        knots = self.knots
        lower, upper = np.quantile(drop_nan(column), [TAIL_FRACTION, 1 - TAIL_FRACTION])
        slopes = []
        for start, last_knot, end in (
            (max(lower, knots[2]), knots[1], knots[0]),
            (min(upper, knots[-3]), knots[-2], knots[-1]),
        ):
            start_basis, last_knot_basis, end_basis = self.build_design(np.array([start, last_knot, end]))
            contrast = end_basis - start_basis
            change = contrast @ self.effects
            # A change confined to the last segment may come from a few outliers.
            is_consistent = change * ((last_knot_basis - start_basis) @ self.effects) > 0
            is_significant = is_consistent and change**2 > MIN_SLOPE_Z_SCORE**2 * (contrast @ covariance @ contrast)
            slopes.append(float(change / (end - start)) if is_significant else 0.0)
        return self._replace(low_slope=slopes[0], high_slope=slopes[1])


class TrendPrediction(NamedTuple):
    """Components of an additive model's prediction, each of shape (rows,)."""

    in_range: Floats
    """Prediction with every numeric feature clipped to its training range."""
    extrapolated: Floats
    """Amount that the significant slopes add outside the training range."""
    spreads: Floats
    """Standard deviation of the additional error due to extrapolation."""


class _RidgeSolver:
    """Penalised least squares for a centred design matrix of shape (rows, effects), at any penalty strength."""

    def __init__(self, design: Floats, penalty: Floats) -> None:
        whitening = np.linalg.inv(np.linalg.cholesky(penalty)).T
        eigenvalues, eigenvectors = np.linalg.eigh(whitening.T @ (design.T @ design) @ whitening)
        self._eigenvalues = np.maximum(eigenvalues, 0)
        self._basis = whitening @ eigenvectors
        self._scores = design @ self._basis

    def solve(self, labels: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the coefficients for the centred `labels`, their covariance, and the leave-one-out predictions."""
        row_count = len(labels)
        shrinkages = 1 / (self._eigenvalues + PENALTIES[:, None])
        moments = labels @ self._scores
        squared_errors = ((self._scores @ (moments * shrinkages).T - labels[:, None]) ** 2).sum(axis=0)
        residual_dof = np.maximum(row_count - 1 - shrinkages @ self._eigenvalues, 1e-9)
        best = np.argmin(squared_errors / residual_dof**2)
        weights = moments * shrinkages[best]
        leverages = np.minimum(self._scores**2 @ shrinkages[best] + 1 / row_count, 1 - 1e-9)
        loo_predictions = labels - (labels - self._scores @ weights) / (1 - leverages)
        covariance = (self._basis * shrinkages[best]) @ self._basis.T * squared_errors[best] / residual_dof[best]
        return self._basis @ weights, covariance, loo_predictions


@dataclass(frozen=True)
class AdditiveModel:
    """Sum of terms that predicts the label, or its logarithm if `is_multiplicative`."""

    terms: tuple[AdditiveTerm, ...]
    intercept: float
    is_multiplicative: bool
    loo_rmse: float
    """Root mean square of the leave-one-out errors."""
    label_range: tuple[float, float]
    """Bounds to which predictions within the training ranges are clipped."""

    @classmethod
    def fit(cls, points: Floats, labels: Floats, terms: Sequence[AdditiveTerm]) -> tuple["AdditiveModel", Floats]:
        """Fit `terms` to `labels`. Return the model and its leave-one-out predictions, of shape (rows,)."""
        collinear = _find_collinear_columns(points, [term.column for term in terms if term.term_type == TermType.CURVE])
        terms = [term._replace(collinear=collinear.get(term.column)) for term in terms]
        designs = [term.build_design(points[:, term.column]) for term in terms]
        stops = np.cumsum([len(term.effects) for term in terms])
        blocks = [slice(stop - len(term.effects), stop) for term, stop in zip(terms, stops, strict=True)]
        penalty = np.zeros((stops[-1], stops[-1]))
        for term, block in zip(terms, blocks, strict=True):
            penalty[block, block] = term.build_penalty()
        design = np.hstack(designs)
        design_means = design.mean(axis=0)
        design -= design_means
        ridge = _RidgeSolver(design, penalty)
        margin = LABEL_MARGIN * float(np.ptp(labels))
        min_label = float(labels.min())
        label_range = min_label * LABEL_MARGIN if min_label > 0 else min_label - margin, float(labels.max()) + margin

        def fit_on_scale(is_multiplicative: bool) -> tuple[AdditiveModel, Floats]:
            targets = np.log(labels) if is_multiplicative else labels
            intercept = targets.mean()
            scale = np.abs(targets - intercept).max() or 1.0
            effects, covariance, loo_predictions = ridge.solve((targets - intercept) / scale)
            fitted = []
            for term, block in zip(terms, blocks, strict=True):
                term_effects = effects[block] - effects[block] @ design_means[block]
                term_effects[-1] *= design_means[block][-1] > 0  # a level absent from training gets the mean effect
                fitted.append(term._replace(effects=term_effects * scale))
            fitted = [
                term.fit_slopes(points[:, term.column], covariance[block, block] * scale**2)
                for term, block in zip(fitted, blocks, strict=True)
            ]
            predictions = intercept + loo_predictions * scale
            if is_multiplicative:
                predictions = np.exp(np.clip(predictions, targets.min() - 1, targets.max() + 1))
                smearing = labels.sum() / predictions.sum()  # corrects the downward bias of the log transform
                predictions *= smearing
                intercept += np.log(smearing)
            predictions = np.clip(predictions, *label_range)
            loo_rmse = float(np.sqrt(np.mean((labels - predictions) ** 2)))
            return cls(tuple(fitted), float(intercept), is_multiplicative, loo_rmse, label_range), predictions

        fits = map(fit_on_scale, (False, True) if labels.min() > 0 else (False,))
        return min(fits, key=lambda fit: fit[0].loo_rmse)

    def predict(self, points: Floats) -> TrendPrediction:
        """Return the prediction components for `points`, of shape (rows, columns)."""
        in_range = np.full(len(points), self.intercept)
        damped = np.zeros(len(points))
        linear = np.zeros(len(points))
        distances = np.zeros(len(points))
        for term in self.terms:
            column = points[:, term.column]
            in_range += term.compute_effects(column)
            if term.term_type == TermType.CURVE:
                excess = term.compute_excess(column)
                change = excess * np.where(excess < 0, term.low_slope, term.high_slope)
                widths = np.abs(excess) / np.ptp(term.knots)
                plausibility = np.ones(len(points))
                if term.collinear:
                    plausibility = np.clip(
                        divide(term.compute_excess(term.collinear.clip_values(column, points)), excess, 0), 0, 1
                    )
                damping = np.maximum(plausibility * widths / MAX_LINEAR_WIDTHS, 1)
                linear += change
                damped += plausibility * change * (1 + np.log(damping)) / damping
                np.maximum(distances, widths, out=distances)
        if self.is_multiplicative:
            in_range = np.exp(np.clip(in_range, *np.log(self.label_range)))
            # Increases are linear, since compounding would diverge. Decreases are exponential, so never pass 0.
            damped, linear = (
                in_range * (np.maximum(amount, 0) + np.expm1(np.minimum(amount, 0))) for amount in (damped, linear)
            )
        spreads = EXTRAPOLATION_RELATIVE_ERROR * np.abs(damped) + np.abs(linear - damped) + distances * self.loo_rmse
        return TrendPrediction(np.clip(in_range, *self.label_range), damped, spreads)
