"""Secondary modes: groups of extreme values in a column that form a mode rather than errors.

Modes are detected in the log distances from the column median, separately on each side.
"""

from collections.abc import Iterator

import numpy as np

from mlkit.core.arrays import Floats, Mask

MIN_MODE_ROWS = 10
"""Minimum values in a mode. Set by hand: fewer errors can cluster by chance."""
MIN_MODE_FRACTION = 0.005
"""Minimum fraction of the column in a mode. Set by hand, since a larger table has more errors."""
MIN_DISTINCT_VALUES = 5
"""Minimum distinct values in a mode, which excludes missing-value codes. Set by hand."""
MAX_LOG_STEP = np.log(2)
"""A value more than twice as far from the median as its predecessor starts a new run. Set by hand."""
MAX_LOG_IQR = np.log(2.5)
"""A mode's upper quartile is at most 2.5 times as far from the median as its lower quartile. Set by hand."""
MAX_DIP_FRACTION = 0.2
"""Maximum rows in the interval before a mode, relative to its size. A true mode gives 0.02, and a tail over 0.5."""
IQR_MARGIN = 2.5
"""Extent of a mode beyond its quartiles, in interquartile ranges: four standard deviations of a Gaussian."""
RANK_STANDARD_ERRORS = 3.0
"""Tolerance, in standard errors, for rescaled values to rank like the inliers. The conventional three."""
RANK_MARGIN = 0.03
"""Rank margin added to that tolerance, since only the more extreme scale errors are observed. Set by hand."""


def _is_scale_error(values: Floats, inliers: Floats) -> bool:
    """Return whether `values` are distributed like the sorted `inliers`, up to sign and a power of ten."""
    median = np.median(inliers)
    candidate_median = np.median(values)
    if not median or not candidate_median:
        return False
    ratio = candidate_median / median
    rescaled = values / (np.sign(ratio) * 10 ** np.rint(np.log10(abs(ratio))))
    left_ranks, right_ranks = (np.searchsorted(inliers, rescaled, side) for side in ("left", "right"))
    ranks = (left_ranks + right_ranks) / (2 * len(inliers)) - 0.5
    # Centred uniform ranks have variance 1/12; their absolute values have mean 1/4 and half the standard deviation.
    tolerance = RANK_STANDARD_ERRORS / np.sqrt(12 * len(values)) + RANK_MARGIN
    return bool(abs(ranks.mean()) < tolerance and abs(np.abs(ranks).mean() - 0.25) < tolerance / 2)


def find_secondary_modes(values: Floats, is_extreme: Mask) -> Iterator[tuple[float, float]]:
    """Yield the (low, high) range of each secondary mode among the (rows,) `values` where `is_extreme` is true."""
    is_known = ~np.isnan(values)
    min_count = max(MIN_MODE_ROWS, MIN_MODE_FRACTION * is_known.sum())
    if is_extreme.sum() < min_count or not (is_known & ~is_extreme).any():
        return
    inliers = np.sort(values[is_known & ~is_extreme])
    median = np.median(inliers)
    for sign in (-1, 1):
        offsets = sign * (values - median)
        log_offsets = np.log(offsets[offsets > 0])
        extreme_offsets = np.sort(log_offsets[is_extreme[offsets > 0]])
        runs = np.split(extreme_offsets, np.flatnonzero(np.diff(extreme_offsets) > MAX_LOG_STEP) + 1)
        for run in (run for run in runs if len(run) >= min_count and len(np.unique(run)) >= MIN_DISTINCT_VALUES):
            lower, upper = np.quantile(run, [0.25, 0.75])
            width = upper - lower
            dip_count = np.count_nonzero((lower - 2 * width <= log_offsets) & (log_offsets < lower - width))
            is_mode = 0 < width <= MAX_LOG_IQR and dip_count <= MAX_DIP_FRACTION * len(run)
            if is_mode and not _is_scale_error(median + sign * np.exp(run), inliers):
                # Quartiles of small samples are noisy, so their margin is wider.
                margin = IQR_MARGIN * width * (1 + MIN_MODE_ROWS / len(run))
                low, high = np.sort(median + sign * np.exp([lower - margin, upper + margin])).tolist()
                yield low, high
