"""The marginal distribution of one numeric column, and the anomaly score of a value under it.

Scores are tail scores, in decades, as `ExponentialTail` defines them.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Mask, drop_nan, subsample_evenly
from mlkit.core.missing_codes import mask_missing_codes
from mlkit.core.tail import ExponentialTail

# All constants are heuristic, tuned on injected errors in public tables and false positives on clean samples.
MIN_VALUES = 5
SAMPLE_VALUES = 5000
TAIL_SAMPLE_VALUES = 20_000
MIN_VALUES_PER_SIDE = 10
"""With fewer values on each side of the median, neither tail threshold is below the two-sided threshold."""
POINT_MASS_FRACTION = 0.2
"""A value with at least this frequency, such as 0 in a zero-inflated column, is treated as a point mass."""
RARE_FRACTION = 0.005
"""Zero is also treated as a point mass if its frequency exceeds this."""
DOMINANT_FRACTION = 0.9
"""A column with a larger fraction of zeros is not scored."""
NORMALISED_INFLATION = 0.85
"""Inflation factor after a log-like transform, under which the tail is a power law, heavier than real tables need."""
STEPS_PER_DECADE = 1.5
"""Minimum decade length in grid steps. Small Poisson counts become ten times rarer over about this many."""
CERTAIN_TAIL_SCORE = 8.0
"""The tail score of a hard rule violation. It exceeds every cut-off."""
MEDIAN_TAIL_SCORE = -1.0
"""The tail score of the median."""

# The grid that the values lie on.
MAX_DECIMALS = 6
GRID_TOLERANCE = 1e-6
MAX_OFF_GRID_FRACTION = 0.01
MIN_GRID_POINTS = 5
"""Up to `MAX_OFF_GRID_FRACTION` of the values may be off the grid if the rest occupy this many grid points."""
OFF_GRID_PENALTY = 1.5
"""Added to the tail score of an off-grid value, such as a fraction among integers."""

# The transform towards a Gaussian.
MIN_VALUES_TO_NORMALISE = 20
NEAR_ZERO_WIDTHS = 10
"""0 is a candidate origin if the lowest quantile is below this multiple of the quantile range."""
MIN_GAIN = 1.5
"""Minimum factor by which a transform must reduce the misfit."""
_LEVELS = np.linspace(0.04, 0.96, 24)
_GAUSSIAN_QUANTILES = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])
_SCALES = 10.0 ** np.arange(0.5, -4, -0.5)
"""The candidate scales, as multiples of the range of the central quantiles."""

# Gross errors in a short column, which would distort its tail fit.
FENCED_VALUE_COUNTS = range(8, 60)
"""The counts of non-zero values for which a column gets fences. For longer columns, the tail rule suffices."""
VALUES_PER_GROSS_ERROR = 10
"""At most one in this many values is assumed to be a gross error."""
GROSS_RANGES = 20
"""A gross error lies beyond the other values by this multiple of their range."""
GROSS_LOG_RANGES = 1.5
"""The same multiple on a log scale, also required among values of one sign. A long tail seldom reaches it."""

# An empty interval between two modes.
MIN_VALUES_PER_MODE = 30
MODE_QUANTILES = (0.05, 0.95)
MARGIN_WIDTHS = 2
"""Margin between the interval and each mode, in widths. A width is the distance between the `MODE_QUANTILES`."""

# Zeros and negative values among positive ones.
MIN_POSITIVES = 30
MAX_WRONG_SIGN_FRACTION = 0.02
"""With a larger fraction of negative values, the column is treated as having mixed signs."""
MIN_SIGN_FLIP_FRACTION = 0.8
"""Minimum fraction of the negative values that must resemble positive values with a flipped sign."""
ZERO_SEPARATION_RATIO = 5
ZERO_SEPARATION_STEPS = 4
"""Values are separated from 0 if the lowest is within that ratio of the 10th percentile and this many steps above 0."""
MAX_ZERO_RATIO = 1000
MIN_LOG_DECADE = 0.35
"""Minimum decade length on a log scale, where 0 is at most `MAX_ZERO_RATIO` times below the 1st percentile."""


def _is_off_grid(values: Floats, step: float) -> Mask:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.abs(values / step - np.rint(values / step)) > GRID_TOLERANCE)


def _find_grid_step(values: Floats) -> float:
    """Return the step of the grid that nearly all values lie on: 1 for counts, 0.01 for prices, 0 for none."""
    sample = subsample_evenly(values, SAMPLE_VALUES)
    for unit in 10.0 ** -np.arange(MAX_DECIMALS + 1):
        is_off_grid = _is_off_grid(sample, unit)
        if is_off_grid.mean() <= MAX_OFF_GRID_FRACTION and np.abs(sample).max() < 2**53 * unit:
            distinct = np.unique(np.rint(sample[~is_off_grid] / unit)).astype(np.int64)
            if is_off_grid.any() and len(distinct) < MIN_GRID_POINTS:
                continue
            # Two values do not determine a grid: one of them may be the error.
            multiple = np.gcd.reduce(np.diff(distinct)) if len(distinct) > 2 else 1
            return float(unit * multiple)
    return 0.0


class Normaliser(NamedTuple):
    """The transform arcsinh((x - origin) / scale), which is linear near the origin and a logarithm far from it.

    With a scale of 0 it is the identity.
    """

    origin: float = 0.0
    scale: float = 0.0

    @classmethod
    def fit(cls, values: Floats, step: float) -> "Normaliser":
        """Fit the transform under which the central 92% of `values` are closest to Gaussian."""
        identity = cls()
        quantiles = np.quantile(values, _LEVELS)
        low = quantiles[0]
        median = quantiles[len(quantiles) // 2]
        width = quantiles[-1] - low
        if not width or len(values) < MIN_VALUES_TO_NORMALISE:
            return identity

        def compute_misfit(candidate: Normaliser) -> float:
            """Return 1 minus the correlation of the Q-Q plot."""
            normalised = candidate.transform(quantiles)
            if normalised[-1] > normalised[0]:
                return float(1 - np.corrcoef(normalised - normalised[0], _GAUSSIAN_QUANTILES)[0, 1])
            return 1.0

        origins = [median]
        if low < NEAR_ZERO_WIDTHS * width:
            origins.append(0.0)
        # A skewed column may have a non-zero origin, slightly below its lowest quantile.
        start = low - (median - low) / 4
        if start < 0 or start > width / 2:
            origins.append(start)
        best = min(
            (cls(origin, max(scale * width, step)) for origin in origins for scale in _SCALES), key=compute_misfit
        )
        # Chance alone gives a misfit of about 1 / n.
        return best if compute_misfit(identity) > MIN_GAIN * compute_misfit(best) + 1 / len(values) else identity

    def transform(self, values: Floats) -> Floats:
        """Return the normalised values, in the same shape."""
        if not self.scale:
            return values
        with np.errstate(over="ignore"):
            return np.asarray(np.arcsinh(np.clip((values - self.origin) / self.scale, -1e300, 1e300)))

    def inverse_transform(self, values: Floats) -> Floats:
        """Return normalised `values` in the original units, in the same shape."""
        if not self.scale:
            return values
        return np.asarray(np.sinh(np.clip(values, -300, 300)) * self.scale + self.origin)


class Marginal(NamedTuple):
    """The fitted distribution of one column."""

    normaliser: Normaliser
    step: float
    """The step of the grid that the values lie on, or 0."""
    normalised_median: float
    lower_tail: ExponentialTail
    upper_tail: ExponentialTail
    """The tails of the normalised distances from the median, on each side."""
    point_masses: Floats
    """Values that are too frequent to be errors, however far from the rest."""
    sentinels: Floats
    """The missing-value codes, such as -999, including those that only a later input may have."""
    empty_interval: Floats
    """The bounds of an almost empty interval between two modes, or an empty array."""
    wrong_sign_threshold: float
    """In a positive column, a negative value of at least this magnitude has the wrong sign. 0 if signs are mixed."""
    zero_tail_score: float
    """The tail score of 0: its distance below the other values, on a log scale."""
    fences: tuple[float, float] | None
    """In a short column, the bounds beyond which a value is an error regardless of its tail score."""

    @classmethod
    def fit(cls, column: Floats, sentinels: Floats) -> "Marginal | None":
        """Fit the distribution of a (rows,) `column` without its `sentinels`. Return None if too few values remain."""
        values = np.sort(drop_nan(column))
        values = values[~mask_missing_codes(values, sentinels)]
        if len(values) < MIN_VALUES or values[0] == values[-1]:
            return None
        distinct, counts = np.unique(values, return_counts=True)
        is_common_zero = (distinct == 0) & (counts > max(2, RARE_FRACTION * len(values)))
        point_masses = distinct[is_common_zero | (counts >= POINT_MASS_FRACTION * len(values))]
        is_dominated = counts.max() > max(len(values) - MIN_VALUES, DOMINANT_FRACTION * len(values))
        if is_dominated and 0 in point_masses:
            return None  # too few non-zero values to estimate a scale
        return cls._from_sorted(values, point_masses, sentinels)

    @classmethod
    def from_sentinels(cls, column: Floats, sentinels: Floats) -> "Marginal":
        """Return a marginal without tails, to hold the `sentinels` of a column for which `fit` returns None."""
        values = drop_nan(column[~mask_missing_codes(column, sentinels)])
        median = float(np.median(values)) if len(values) else 0.0
        tail = ExponentialTail(0.0, 1.0, np.inf, 1.0)
        empty = np.empty(0)
        return cls(Normaliser(), 0.0, median, tail, tail, empty, sentinels, empty, 0.0, MEDIAN_TAIL_SCORE, None)

    @classmethod
    def _from_sorted(cls, sorted_values: Floats, point_masses: Floats, sentinels: Floats) -> "Marginal":
        step = _find_grid_step(sorted_values)
        bulk = sorted_values
        if len(point_masses) == 1:
            others = sorted_values[sorted_values != point_masses[0]]
            if len(others) >= MIN_VALUES:
                bulk = others
        normaliser = Normaliser.fit(subsample_evenly(bulk, SAMPLE_VALUES), step)
        normalised = normaliser.transform(subsample_evenly(bulk, TAIL_SAMPLE_VALUES))
        median = float(np.median(normalised))
        lower_tail = ExponentialTail.fit(median - normalised)
        upper_tail = ExponentialTail.fit(normalised - median)
        # Each threshold is at least a third of their sum, to relax the short side of a skewed column.
        min_threshold = (lower_tail.threshold + upper_tail.threshold) / 3
        if len(bulk) < MIN_VALUES_PER_SIDE * 2:
            min_threshold = max(min_threshold, ExponentialTail.fit(np.abs(normalised - median)).threshold)
        inflation = lower_tail.inflation**0.5 * (NORMALISED_INFLATION if normaliser.scale else 1)
        lower_tail = lower_tail._replace(threshold=max(lower_tail.threshold, min_threshold), inflation=inflation)
        upper_tail = upper_tail._replace(threshold=max(upper_tail.threshold, min_threshold), inflation=inflation)
        interval = _find_empty_interval(sorted_values)
        sign_rules = _fit_sign_rules(sorted_values, step)
        return cls(
            normaliser,
            step,
            median,
            lower_tail,
            upper_tail,
            point_masses,
            sentinels,
            interval,
            *sign_rules,
            _compute_fences(sorted_values),
        )

    @property
    def has_tails(self) -> bool:
        """Whether values other than the `sentinels` can be scored."""
        return bool(np.isfinite(self.upper_tail.threshold))

    @property
    def median(self) -> float:
        """The median in the original units."""
        return float(self.normaliser.inverse_transform(np.array(self.normalised_median)))

    @property
    def normalised_step(self) -> float:
        """The normalised length of one step of the grid at the median."""
        return float(self.normaliser.transform(np.array(self.median + self.step))) - self.normalised_median

    def is_in_empty_interval(self, values: Floats) -> Mask:
        """Return which of the (rows,) `values` lie in `empty_interval`, which must be set."""
        low, high = self.empty_interval
        return np.asarray((low < values) & (values < high))

    def compute_tail_scores(self, values: Floats) -> Floats:
        """Return the tail score of each of the (rows,) `values`, with NaN for a missing value."""
        if not self.has_tails:
            return np.full(len(values), np.nan)
        offsets = self.normaliser.transform(values) - self.normalised_median
        min_decade = STEPS_PER_DECADE * self.normalised_step
        scores = np.where(
            offsets < 0,
            self.lower_tail.compute_tail_scores(-offsets, min_decade),
            self.upper_tail.compute_tail_scores(offsets, min_decade),
        )
        if self.step:
            decimal_unit = 10 ** min(0, np.floor(np.log10(self.step) + 1e-9))
            scores += OFF_GRID_PENALTY * _is_off_grid(values, decimal_unit)
        scores = np.where(values <= 0, np.maximum(scores, self.zero_tail_score), scores)
        if len(self.empty_interval):
            scores = np.where(self.is_in_empty_interval(values), CERTAIN_TAIL_SCORE, scores)
        if self.wrong_sign_threshold:
            scores = np.where(values <= -self.wrong_sign_threshold, np.maximum(scores, CERTAIN_TAIL_SCORE), scores)
        if self.fences:
            is_gross = (values < self.fences[0]) | (values > self.fences[1])
            scores = np.where(is_gross, np.maximum(scores, CERTAIN_TAIL_SCORE), scores)
        return np.where(np.isin(values, self.point_masses), np.minimum(scores, 0), scores)


def _compute_fences(sorted_values: Floats) -> tuple[float, float] | None:
    """Return `Marginal.fences`, by a spacing test like Dixon's Q test."""
    if np.count_nonzero(sorted_values) not in FENCED_VALUE_COUNTS:
        return None
    values = sorted_values[sorted_values != 0]
    # A rare zero is scored by the sign rules.
    return min(-_compute_upper_fence(-values[::-1]), 0.0), max(_compute_upper_fence(values), 0.0)


def _compute_upper_fence(sorted_values: Floats) -> float:
    """Return the threshold for a gross error, estimated from all but the highest of `sorted_values`."""
    low = sorted_values[0]
    high = sorted_values[-1 - max(1, len(sorted_values) // VALUES_PER_GROSS_ERROR)]
    if low == high:
        return np.inf
    with np.errstate(over="ignore"):
        log_fence = high * (high / low) ** GROSS_LOG_RANGES if low > 0 else -np.inf
        return float(max(high + GROSS_RANGES * (high - low), log_fence))


def _find_empty_interval(sorted_values: Floats) -> Floats:
    """Return the bounds of the widest almost empty interval, less a margin on each side, or an empty array."""
    mode_size = max(MIN_VALUES_PER_MODE, len(sorted_values) // 10)
    n_tolerated = 2 + int(RARE_FRACTION * len(sorted_values) / 2)
    inner = sorted_values[mode_size:-mode_size]
    if len(inner) <= n_tolerated:
        return np.empty(0)
    last_left = mode_size + int(np.argmax(inner[n_tolerated:] - inner[:-n_tolerated]))
    left = sorted_values[: last_left + 1]
    right = sorted_values[last_left + n_tolerated :]
    left_margin, right_margin = (MARGIN_WIDTHS * np.ptp(np.quantile(mode, MODE_QUANTILES)) for mode in (left, right))
    low = left[-1] + left_margin
    high = right[0] - right_margin
    if min(left_margin, right_margin) > 0 and low < high:
        return np.array([low, high])
    return np.empty(0)


def _fit_sign_rules(sorted_values: Floats, step: float) -> tuple[float, float]:
    """Return `Marginal.wrong_sign_threshold` and `Marginal.zero_tail_score`."""
    no_rules = (0.0, MEDIAN_TAIL_SCORE)
    negatives = sorted_values[sorted_values < 0]
    positives = sorted_values[sorted_values > 0]
    if len(positives) < MIN_POSITIVES or len(negatives) > max(1, MAX_WRONG_SIGN_FRACTION * len(sorted_values)):
        return no_rules
    percentile_1, percentile_10 = np.quantile(positives, [0.01, 0.1])
    robust_minimum = positives[min(2, len(positives) // 100)]
    zero_tail_score = MEDIAN_TAIL_SCORE
    # If the values extend down to 0, neither 0 nor a small negative value is anomalous.
    if robust_minimum > percentile_10 / ZERO_SEPARATION_RATIO and percentile_1 > ZERO_SEPARATION_STEPS * step:
        zero = max(step / 2, percentile_1 / MAX_ZERO_RATIO)
        decade = max(np.log(percentile_10 / percentile_1), MIN_LOG_DECADE)
        zero_tail_score = float(np.log(percentile_1 / zero) / decade)
    elif len(negatives) and np.mean(negatives <= -percentile_10) < MIN_SIGN_FLIP_FRACTION:
        return no_rules
    if len(negatives) and np.mean((negatives <= -percentile_1) | (negatives == -1)) < MIN_SIGN_FLIP_FRACTION:
        return no_rules
    return float(percentile_10), zero_tail_score
