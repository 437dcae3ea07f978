"""Two-sample drift tests for one column, each with a description of the change that it detects.

Every test takes its false-positive rate `alpha`. `Feature.detect_drift` first yields the overall change, and then
the partial changes, in subsets of the rows, whose false-positive rates sum to less than another `alpha`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, Numbers, subsample_evenly
from mlkit.core.statistics import ShiftStatistic, compute_ks_statistic, has_increased, has_rate_changed
from mlkit.log_messages import quote_text

MIN_DRIFT_SIZE = 0.1
"""A smaller shift is not drift, however significant it is. Set by hand."""
PARTIAL_ALPHA_FRACTION = 1 / 6
"""Fraction of a column's `alpha` that each partial test gets. No column has more than five such tests."""
MAX_LOW_CARDINALITY = 10
"""In a column with at most this many distinct values, every value is tested, however rare. Set by hand."""
MIN_TESTED_FREQUENCY = 0.02
"""In other columns, a value needs this frequency in either sample to be tested. Rarer ones fluctuate. Set by hand."""
TAIL_FRACTIONS = (0, 0.001, 0.01)
"""Tail thresholds, as fractions of the reference sample. Those above 0 tolerate outliers in it. Set by hand."""
MIN_DOMINANT_FREQUENCY = 0.3
"""If the mode, usually 0, has at least this frequency, the other rows are also compared separately. Set by hand."""
GRID_POINTS = 200
"""Approximate number of quantiles searched for frequent numbers, dense enough to miss no tested value."""

ValueFormatter = Callable[[float], str]
"""A function that formats a value for a message."""


class DistributionChange(NamedTuple):
    """One difference between two samples of a column."""

    size: float
    """Effect size from 0 to 1: approximately the fraction of rows that would have to change."""
    is_drift: bool
    description: str
    is_time_progression: bool = False
    """Whether the change is only the progression of time, which every later batch shows."""

    @classmethod
    def from_shift(cls, shift: ShiftStatistic, description: str) -> "DistributionChange":
        """Return the change for `shift`, which is drift if it is both large and significant."""
        return cls(shift.size, shift.size > max(MIN_DRIFT_SIZE, shift.critical_value), description)


def _format_percent(fraction: float) -> str:
    return (
        f"{100 * fraction:.2g}%"
        if 0.0001 < fraction < 0.0995
        else f"{fraction:.1%}"
        if 0.99 < fraction < 1
        else f"{fraction:.0%}"
    )


def describe_frequency(subject: str, reference: float, current: float) -> str:
    """Return a phrase such as "gaps in 12% of rows, was 1.5%"."""
    return f"{subject} in {_format_percent(current)} of rows, was {_format_percent(reference)}"


class SampleCounts(NamedTuple):
    """The number of rows in which each item occurs, and the total number of rows, in both samples."""

    reference: Numbers
    reference_total: float
    current: Numbers
    current_total: float

    @classmethod
    def from_masks(cls, reference: Mask, current: Mask) -> "SampleCounts":
        """Return the counts of one item, given a mask per sample of the rows that contain it."""
        return cls(
            np.array([np.count_nonzero(reference)]), len(reference), np.array([np.count_nonzero(current)]), len(current)
        )

    @property
    def increases(self) -> Floats:
        """The increase in each item's relative frequency."""
        return np.asarray(self.current / self.current_total - self.reference / self.reference_total)

    def get_change(self, index: int, subject: str, is_drift: bool = True) -> DistributionChange:
        """Return the change in the relative frequency of the item at `index`."""
        description = describe_frequency(
            subject, self.reference[index] / self.reference_total, self.current[index] / self.current_total
        )
        return DistributionChange(abs(float(self.increases[index])), is_drift, description)

    def find_largest_change(self, mask: Mask, get_name: Callable[[int], str]) -> Iterator[DistributionChange]:
        """Yield the largest change among the items in `mask`, if any. An increase wins a tie."""
        if mask.any():
            index = int(np.lexsort((self.increases, np.abs(self.increases).round(9), mask))[-1])
            yield self.get_change(index, get_name(index))


def detect_missing_changes(reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
    """Yield the change in the missing rate of two (rows, width) samples, if it has changed by a large factor."""
    counts = SampleCounts.from_masks(np.isnan(reference[:, 0]), np.isnan(current[:, 0]))
    if counts.reference[0] or counts.current[0]:
        yield from counts.find_largest_change(has_rate_changed(*counts, alpha), lambda _: "gaps")


def make_overall_change(
    shift: ShiftStatistic, description: str, reference: Floats, current: Floats
) -> DistributionChange:
    """Return the overall change of two (rows, width) samples. If missing values dominate `shift`, describe those."""
    old, new = (np.count_nonzero(np.isnan(values[:, 0])) / len(values) for values in (reference, current))
    return DistributionChange.from_shift(
        shift, describe_frequency("gaps", old, new) if abs(new - old) > shift.size / 2 else description
    )


def detect_frequency_changes(
    counts: SampleCounts, get_name: Callable[[int], str], alpha: float, distinct_count: int = 0
) -> Iterator[DistributionChange]:
    """Yield the largest change in a value's frequency. `distinct_count` includes the values not in `counts`."""
    distinct_count = max(distinct_count, int(np.count_nonzero(counts.reference + counts.current)), 1)
    frequencies = np.maximum(counts.reference / counts.reference_total, counts.current / counts.current_total)
    is_tested = (frequencies >= MIN_TESTED_FREQUENCY) | (distinct_count <= MAX_LOW_CARDINALITY)
    yield from counts.find_largest_change(is_tested & has_rate_changed(*counts, alpha / distinct_count), get_name)


def detect_unseen_changes(
    is_singleton: Mask, is_unseen: Mask, subject: str, alpha: float
) -> Iterator[DistributionChange]:
    """Yield an increase in the rate of unseen values over the reference sample's rate of singleton values.

    The singleton rate is the Good-Turing estimate of the unseen rate. Its variance is up to twice that of a count of
    independent rows, so the reference counts are halved.
    """
    counts = SampleCounts.from_masks(is_singleton, is_unseen)
    counts = counts._replace(reference=counts.reference / 2, reference_total=counts.reference_total / 2)
    yield from counts.find_largest_change(has_increased(*counts, alpha), lambda _: subject)


def make_level_formatter(levels: Sequence[str]) -> Callable[[int], str]:
    """Return a function that maps a code to its quoted name in `levels`."""
    return lambda code: quote_text(levels[code])


def trim_nan(sorted_values: Floats) -> Floats:
    """Return a view of `sorted_values` without the trailing NaNs."""
    return sorted_values[: np.searchsorted(sorted_values, np.nan)]


def _get_quantiles(sorted_values: Floats, *fractions: float) -> Floats:
    return sorted_values[np.rint(np.multiply(fractions, len(sorted_values) - 1)).astype(np.intp)]


def describe_numeric_shift(old: Floats, new: Floats, to_text: ValueFormatter) -> str:
    """Describe how two sorted samples without NaN differ: in their median, or else in their spread."""
    if not len(old) or not len(new):
        return ""
    old_low, old_median, old_high = _get_quantiles(old, 0.1, 0.5, 0.9)
    low, median, high = _get_quantiles(new, 0.1, 0.5, 0.9)
    if low == high != old_median or new[0] == new[-1]:
        qualifier = "always" if new[0] == new[-1] else "mostly"
        return f"{qualifier} {to_text(median)}, was {to_text(old_low)} to {to_text(old_high)}"
    if 4 * abs(median - old_median) > abs((high - low) - (old_high - old_low)) or median > old_high or median < old_low:
        return f"median {to_text(median)}, was {to_text(old_median)}"
    return f"mostly {to_text(low)} to {to_text(high)}, was {to_text(old_low)} to {to_text(old_high)}"


def detect_tail_changes(
    old: Floats, new: Floats, is_upper: bool, describe_tail: ValueFormatter, alpha: float
) -> Iterator[DistributionChange]:
    """Yield an increase in the fraction of `new` in or beyond one tail of `old`. Both are sorted, without NaN.

    `describe_tail` returns the description of the tail, given its threshold.
    """
    depths = np.unique(np.multiply(TAIL_FRACTIONS, len(old)).astype(np.intp))
    thresholds = old[-1 - depths] if is_upper else old[depths]
    reference, current = (
        len(sample) - np.searchsorted(sample, thresholds, "right") if is_upper else np.searchsorted(sample, thresholds)
        for sample in (old, new)
    )
    counts = SampleCounts(reference, len(old), current, len(new))
    # Ties at a threshold hide reference rows of the tail, so the test uses the counts expected without ties.
    is_significant = has_increased(depths, len(old), current, len(new), alpha / 2 / len(depths))
    is_reportable = is_significant & (counts.increases >= counts.increases[is_significant].max(initial=0) / 2)
    if is_reportable.any():
        index = int(is_reportable.argmax())
        yield counts.get_change(index, describe_tail(thresholds[index]))


def _count_occurrences(sorted_values: Floats, values: Floats) -> Ints:
    return np.asarray(np.searchsorted(sorted_values, values, "right") - np.searchsorted(sorted_values, values))


def _detect_non_mode_changes(
    mode: float, old: Floats, new: Floats, format_value: ValueFormatter, alpha: float
) -> Iterator[DistributionChange]:
    """Yield the changes in the frequency and in the distribution of the sorted values other than `mode`."""
    subject = f"other than {format_value(mode)}"
    counts = SampleCounts.from_masks(old != mode, new != mode)
    yield from counts.find_largest_change(has_rate_changed(*counts, alpha / 2), lambda _: subject)
    if counts.reference[0] and counts.current[0]:
        reference, current = old[old != mode], new[new != mode]
        change = DistributionChange.from_shift(
            compute_ks_statistic(reference, current, alpha), describe_numeric_shift(reference, current, format_value)
        )
        yield change._replace(
            size=change.size * len(current) / len(new), description=f"where {subject}: {change.description}"
        )


def detect_numeric_changes(
    old: Floats, new: Floats, format_value: ValueFormatter, alpha: float
) -> Iterator[DistributionChange]:
    """Yield the partial changes between two sorted samples without NaN. Their tests use 3.5 * `alpha` in total."""
    if not len(old) or not len(new):
        return
    yield from detect_tail_changes(old, new, True, lambda threshold: f"above {format_value(threshold)}", alpha)
    yield from detect_tail_changes(old, new, False, lambda threshold: f"below {format_value(threshold)}", alpha)
    grid = np.union1d(subsample_evenly(old, GRID_POINTS), subsample_evenly(new, GRID_POINTS))
    counts = SampleCounts(_count_occurrences(old, grid), len(old), _count_occurrences(new, grid), len(new))
    distinct_count = max(np.count_nonzero(sample[1:] != sample[:-1]) + 1 for sample in (old, new))
    yield from detect_frequency_changes(counts, lambda index: format_value(grid[index]), alpha, int(distinct_count))
    if counts.reference.max() >= MIN_DOMINANT_FREQUENCY * len(old) and distinct_count > 1:
        yield from _detect_non_mode_changes(grid[counts.reference.argmax()], old, new, format_value, alpha)
