"""The shared cut-off rule: peaks over a threshold, with an exponential tail.

The threshold is the 95th percentile of inlier scores. From their median to the threshold, the survival function falls
tenfold, so that distance is called a *decade*. A *tail score* is the number of decades beyond the threshold. The rule
assumes a further tenfold fall per decade. Gaussian and uniform tails fall faster, so clean data gets fewer flags.
"""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, divide

TAIL_FRACTION = 0.05
"""The fraction of scores above the threshold: a tenth of that above the median."""
MAD_TO_DEVIATION = 1.4826
"""A Gaussian's standard deviation over its median absolute deviation."""

# Heuristic values.
FALSE_ALARM_RATE = 1 / 2000
"""The default method flags a row only if a clean row is as anomalous with a lower probability than this."""
DISTANCE_TAIL_CUTOFF = 4.0
"""The tail score cut-off for methods that have a single score: 1 clean row in 200,000."""
SMALL_SAMPLE_SIZE = 6
"""The threshold lies below the two highest scores, or only below the highest in a sample of at most this size."""
MARGIN_ROWS = 3
"""With n scores, the threshold is at least the median times 1 + MARGIN_ROWS / n."""
INFLATION_ROWS = 25
"""With n scores, a decade is lengthened by the factor 1 + INFLATION_ROWS / n."""


def compute_tail_cutoff(check_count: int) -> float:
    """Return the tail score cut-off that maintains `FALSE_ALARM_RATE` with `check_count` checks per row."""
    return float(np.log10(TAIL_FRACTION * max(check_count, 1) / FALSE_ALARM_RATE))


class ExponentialTail(NamedTuple):
    """The fitted upper tail of inlier scores."""

    median: float
    deviation: float
    """A robust estimate of the standard deviation."""
    threshold: float
    """The start of the tail: the 95th percentile, or lower if that would be one of the two highest scores."""
    inflation: float
    """A factor on the length of a decade, since a small sample gives a noisy threshold."""

    @classmethod
    def fit(cls, scores: Floats) -> "ExponentialTail":
        """Fit the tail to the finite values of the (rows,) `scores`."""
        sorted_scores = np.sort(scores[np.isfinite(scores)])
        count = len(sorted_scores)
        if not count:
            return cls(0.0, 1.0, 0.0, 1.0)
        median = float(np.median(sorted_scores))
        deviation = (
            MAD_TO_DEVIATION * float(np.median(np.abs(sorted_scores - median))) or float(sorted_scores.std()) or 1.0
        )
        n_above = max(2 if count > SMALL_SAMPLE_SIZE else 1, int(count * TAIL_FRACTION))
        percentile = float(sorted_scores[max(0, count - 1 - n_above)])
        threshold = max(median, percentile, median * (1 + MARGIN_ROWS / count))
        return cls(median, deviation, threshold, 1 + INFLATION_ROWS / count)

    def compute_cutoff(self, tail_score: float = DISTANCE_TAIL_CUTOFF) -> float:
        """Return the raw score that lies `tail_score` decades beyond the threshold."""
        return float(self.threshold + tail_score * self.inflation * (self.threshold - self.median))

    def compute_tail_scores(self, scores: Floats, min_decade: float = 0.0) -> Floats:
        """Return how many decades beyond the threshold each score lies. A decade is at least `min_decade` long."""
        decade = self.inflation * max(self.threshold - self.median, min_decade)
        if not decade:
            return np.where(scores > self.threshold, np.inf, scores * 0)  # the product keeps NaN
        return divide(scores - self.threshold, decade, 0)

    def standardize(self, scores: Floats) -> Floats:
        """Return the robust z-score of each score."""
        return np.asarray((scores - self.median) / self.deviation)
