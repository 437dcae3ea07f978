"""Two-sample tests of distributions and proportions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, Numbers, divide

STRIDE = 64
"""Stride of the coarse pass that rules out most values before the exact search. Heuristic."""

MIN_ODDS_RATIO = 2
"""A proportion has changed only if its odds have at least doubled or halved. Heuristic."""
MIN_EFFECT_SIZE = 0.1
"""Minimum Cohen's h, as from 0% to 0.25% or from 1% to 2.3%. It is half of his small effect size."""
MIN_ROWS = 3
"""An increase by fewer rows is left to outlier detection. Heuristic."""


class ShiftStatistic(NamedTuple):
    """The distance between two samples, and its critical value."""

    size: float
    critical_value: float
    """The distance that two samples of one population exceed with probability below `alpha`."""


def count_levels(codes: Floats, level_count: int) -> Ints:
    """Return the (`level_count` + 1,) counts of each code, with missing values last."""
    return np.bincount(np.nan_to_num(codes, nan=level_count).astype(np.intp), minlength=level_count + 1)


def _compute_deviation_bound(reference_size: int, current_size: int, alpha: float) -> float:
    """Return Smirnov's bound on a one-sided difference, which is also McDiarmid's on a deviation from the mean."""
    return float(np.sqrt(-np.log(alpha) / 2 * (1 / reference_size + 1 / current_size)))


def _compute_max_cdf_difference(first: Floats, first_size: int, second: Floats, second_size: int) -> float:
    """Return the maximum by which the empirical CDF of sorted `first` exceeds that of sorted `second`."""

    def compute_differences(indices: Ints) -> Floats:
        return np.asarray((indices + 1) / first_size - np.searchsorted(second, first[indices], "right") / second_size)

    starts = np.arange(0, len(first), STRIDE)
    coarse = compute_differences(starts)
    # Only strides that could contain the maximum are searched.
    is_candidate = coarse + STRIDE / first_size >= coarse.max(initial=0)
    indices = (starts[is_candidate, None] + np.arange(STRIDE)).ravel()
    return float(compute_differences(indices[indices < len(first)]).max(initial=0))


def compute_ks_statistic(reference: Floats, current: Floats, alpha: float) -> ShiftStatistic:
    """Return the Kolmogorov-Smirnov statistic of two sorted samples. NaN ranks at whichever end maximises it."""
    old, new = (sample[: np.searchsorted(sample, np.nan)] for sample in (reference, current))
    presence_difference = len(new) / len(current) - len(old) / len(reference)
    highest = _compute_max_cdf_difference(new, len(current), old, len(reference))
    lowest = -_compute_max_cdf_difference(old, len(reference), new, len(current))
    # Bonferroni correction: `alpha` is divided among these four one-sided differences.
    size = max(highest, -lowest, highest - presence_difference, presence_difference - lowest)
    return ShiftStatistic(float(size), _compute_deviation_bound(len(reference), len(current), alpha / 4))


def compute_total_variation(reference: Numbers, current: Numbers, alpha: float) -> ShiftStatistic:
    """Return the total variation distance between two samples, given their (values,) counts."""
    reference_size = reference.sum()
    current_size = current.sum()
    pooled = (reference + current) / (reference_size + current_size)
    # Each value's expected difference under a random split, with one bound for frequent values and one for rare ones.
    expected = (
        np.minimum(np.sqrt(pooled * (1 - pooled) * (1 / reference_size + 1 / current_size)), 2 * pooled).sum() / 2
    )
    size = np.abs(reference / reference_size - current / current_size).sum() / 2
    return ShiftStatistic(float(size), float(expected) + _compute_deviation_bound(reference_size, current_size, alpha))


def _approximate_log_factorial(counts: Numbers) -> Floats:
    """Return log(n!) by Stirling's series, to within 0.001."""
    shifted = counts + 1.0
    return np.asarray(
        (shifted - 0.5) * np.log(shifted) - shifted + np.log(2 * np.pi) / 2 + 1 / (12 * shifted + 0.35 / shifted)
    )


def compute_increase_p_values(
    reference: Numbers,
    reference_size: float,
    current: Numbers,
    current_size: float,
    compute_log_factorial: Callable[[Numbers], Floats] = _approximate_log_factorial,
) -> Floats:
    """Return a tight upper bound on the one-sided p-value of Fisher's exact test, for each pair of counts."""

    def compute_log_binomial(total: Floats, chosen: Numbers) -> Floats:
        return compute_log_factorial(total) - compute_log_factorial(chosen) - compute_log_factorial(total - chosen)

    old, new = np.full((2, 1), [[reference_size], [current_size]], float)
    first_term = np.exp(
        compute_log_binomial(old, reference)
        + compute_log_binomial(new, current)
        - compute_log_binomial(old + new, reference + current)
    )
    # The terms of the hypergeometric tail fall at least as fast as a geometric series with their first ratio.
    ratio = reference * (new - current) / ((current + 1.0) * (old - reference + 1))
    return np.minimum(divide(first_term, np.maximum(1 - ratio, 0), 1), 1)


def has_increased(
    reference: Numbers, reference_size: float, current: Numbers, current_size: float, alpha: float
) -> Mask:
    """Return which (events,) counts have increased substantially and significantly, at level `alpha` per event."""
    reference_rate = reference / reference_size
    current_rate = current / current_size
    has_high_odds_ratio = current_rate * (1 - reference_rate) >= MIN_ODDS_RATIO * reference_rate * (1 - current_rate)
    has_large_effect = 2 * (np.arcsin(np.sqrt(current_rate)) - np.arcsin(np.sqrt(reference_rate))) >= MIN_EFFECT_SIZE
    has_enough_rows = (current - reference_rate * current_size > MIN_ROWS - 1) & (current >= MIN_ROWS)
    is_increased: Mask = has_high_odds_ratio & has_large_effect & has_enough_rows
    if is_increased.any():
        is_increased &= compute_increase_p_values(reference, reference_size, current, current_size) < alpha
    return is_increased


def has_rate_changed(
    reference: Numbers, reference_size: float, current: Numbers, current_size: float, alpha: float
) -> Mask:
    """Return which (events,) counts have changed substantially and significantly, at level `alpha` per event."""
    is_increased = has_increased(reference, reference_size, current, current_size, alpha / 2)
    return is_increased | has_increased(
        reference_size - reference, reference_size, current_size - current, current_size, alpha / 2
    )


def compute_enrichment_p_values(hits: Ints, sizes: Ints, marked: int, total: int) -> Floats:
    """Return (groups,) upper bounds on the probability that random groups of `sizes` have at least `hits` marked rows.

    Of `total` rows, `marked` are marked. The bound is exact for a group whose rows are all marked.
    """
    log_factorials = np.append(0, np.cumsum(np.log(np.arange(1, total + 1))))
    return compute_increase_p_values(
        sizes - hits, total - marked, hits, marked, lambda counts: log_factorials[counts.astype(np.intp)]
    )
