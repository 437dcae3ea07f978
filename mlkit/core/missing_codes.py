"""Detection of numeric missing-value codes, such as -999, by a logistic model.

A candidate is a code-shaped value with only code-shaped values beyond it. The model scores it against the *inner*
values: those on its other side. benchmarks/missing_codes.py fits the coefficients and measures the result.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, drop_nan

MAX_CANDIDATES = 5
"""Maximum number of candidates at each end of a column, in one pass."""
MIN_INNER_COUNT = 5
"""Minimum number of inner cells. The model was not fitted on fewer."""
SPACING_WINDOW = 6
"""The linear distance is measured in mean spacings of this many outermost distinct inner values."""
MAX_RATIO = 100.0
"""Ratios are clipped to [1 / MAX_RATIO, MAX_RATIO], which bounds the effect of any one feature."""
MIN_PROBABILITY = 0.85
"""Decision threshold, chosen for precision on the development half of the benchmark."""
COEFFICIENTS = {
    "intercept": (-6.25, -3.3),
    "has_all_nines": (0.38, 0.85),
    "log_digit_count": (-0.86, 2.5),
    "is_round": (-0.97, -3.91),
    "is_repeated": (2.67, 1.83),
    "count_ratio": (0.2, -0.33),
    "linear_distance": (0.4, 0.02),
    "log_distance": (0.08, 0.96),
    "magnitude_ratio": (1.79, 1.19),
    "log_distinct_count": (0.16, 0.69),
    "repeated_log_distance": (0.48, -0.25),
}
"""The weights of each feature, as the benchmark prints them: (usual, sign opposite to all inner values)."""
_CONVENTIONAL_CODES = ("-999.25", "-32768", "32767", "65535", "-2147483648", "2147483647")
"""The null value of well logs, and the limits of integer types."""


def _build_shape_table() -> Floats:
    """Return rows of (code-shaped value, significant digit count, 1 if all digits are 9), sorted by value."""
    texts = [digit * length for digit in "12345678" for length in range(3, 7)]
    texts += ["7", "8", "66", "77", "88", *("9" * length for length in range(1, 13))]
    texts += ["9" * length + digit for length in range(1, 7) for digit in "5678"]
    texts += ["9" * length + fraction for length in range(1, 7) for fraction in (".9", ".99")]
    digits = {sign * float(text): text.replace(".", "") for text in texts for sign in (1, -1)}
    digits |= {-digit * 10.0**power: str(digit) for digit in range(1, 10) for power in range(5)}
    digits |= {float(text): text.strip("-").replace(".", "") for text in _CONVENTIONAL_CODES}
    # A float32 column holds the nearest value to -999.9 that it can.
    digits |= {float(np.float32(value)): text for value, text in digits.items() if np.float32(value) % 1}
    return np.array(
        [(value, len(text), set(text) == {"9"} and value % 10 != 0) for value, text in sorted(digits.items())]
    )


CODE_SHAPED_VALUES, _DIGIT_COUNTS, _IS_ALL_NINES = _build_shape_table().T
_CODE_SHAPED_SET = frozenset(CODE_SHAPED_VALUES.tolist())


class CodeCandidates(NamedTuple):
    """Code-shaped values beyond one end of the inner values, with the column's histogram.

    Both `values` and `distinct` are multiplied by `sign`, so that the end in question is always the upper one.
    """

    values: Floats
    sign: int
    distinct: Floats
    """The column's distinct values, ascending."""
    counts: Ints
    inner_size: int
    """The first `inner_size` entries of `distinct` are the inner values."""

    def compute_features(self) -> Floats:
        """Return the (candidates, 2 * features) design matrix. A candidate absent from the column counts as 1 cell."""
        values = self.values
        inner, outer = np.split(self.distinct, [self.inner_size])
        inner_counts, outer_counts = np.split(self.counts, [self.inner_size])
        shape_indices = np.searchsorted(CODE_SHAPED_VALUES, self.sign * values)

        # Codes of one magnitude, such as 997, 998 and 999, pool their counts and shapes.
        is_pooled = (outer >= values[:, None]) & (outer <= np.maximum(2 * values, values / 2)[:, None])
        counts = is_pooled @ outer_counts + ~(outer == values[:, None]).any(axis=1)
        outer_nines = _IS_ALL_NINES[np.searchsorted(CODE_SHAPED_VALUES, self.sign * outer)]
        has_all_nines = _IS_ALL_NINES[shape_indices] + is_pooled @ outer_nines > 0

        # The median of the distinct values is robust both to a point mass and to codes at the other end.
        edge = inner[-1]
        center = (inner[(len(inner) - 1) // 2] + inner[len(inner) // 2]) / 2
        magnitudes = np.abs(inner)
        unit = np.minimum(magnitudes[magnitudes > 0].min(), np.abs(values))
        with np.errstate(all="ignore"):
            log_values, log_edge, log_center = (np.arcsinh(point / unit) for point in (values, edge, center))
            ratios = [  # in the order of COEFFICIENTS
                counts / inner_counts[-1],
                (values - edge) / np.diff(inner[-SPACING_WINDOW:]).mean(),
                (log_values - log_edge) / (log_edge - log_center),
                np.maximum(np.abs(values) / max(abs(edge), abs(center)), 1),
                np.full(len(values), len(inner)),
            ]
        log_ratios = np.log(np.fmin(np.fmax(ratios, 1 / MAX_RATIO), MAX_RATIO))
        is_repeated = counts > 1
        shape = [has_all_nines, np.log(_DIGIT_COUNTS[shape_indices]), values % 10 == 0]
        features = np.column_stack(
            [np.ones(len(values)), *shape, is_repeated, *log_ratios, is_repeated * log_ratios[2]]
        )
        # A sign opposite to all inner values changes what the other features mean, so it selects other weights.
        has_opposite_sign = ((values > 0) & (edge <= 0))[:, None]
        return np.hstack([features * ~has_opposite_sign, features * has_opposite_sign])

    def predict(self) -> Mask:
        """Return which candidates are codes."""
        log_odds = self.compute_features() @ np.transpose(list(COEFFICIENTS.values())).ravel()
        return np.asarray(log_odds >= np.log(MIN_PROBABILITY / (1 - MIN_PROBABILITY)))


def _has_enough_inner_values(inner_counts: Ints) -> bool:
    return len(inner_counts) > 1 and inner_counts.sum() >= MIN_INNER_COUNT


def generate_candidates(distinct: Floats, counts: Ints) -> Iterator[CodeCandidates]:
    """Yield each candidate of a histogram with ascending `distinct` values, from each end inwards."""
    for sign in (-1, 1):
        oriented, oriented_counts = sign * distinct[::sign], counts[::sign]
        for index in range(len(distinct))[::-1][:MAX_CANDIDATES]:
            if sign * oriented[index] not in _CODE_SHAPED_SET or not _has_enough_inner_values(oriented_counts[:index]):
                break
            yield CodeCandidates(oriented[index : index + 1], sign, oriented, oriented_counts, index)


def _find_real_range(distinct: Floats, counts: Ints) -> tuple[int, int]:
    """Return the start and stop indices of the `distinct` values that are not codes."""
    start, stop = 0, len(distinct)
    # Repeat until no code is left, so that a cleaned column has none.
    while True:
        candidates = generate_candidates(distinct[start:stop], counts[start:stop])
        codes = [candidate for candidate in candidates if candidate.predict()[0]]
        if not codes:
            return start, stop
        innermost = min(codes, key=lambda candidate: candidate.inner_size)
        if innermost.sign > 0:
            stop = start + innermost.inner_size
        else:
            start = stop - innermost.inner_size


def find_missing_codes(values: Floats, include_absent: bool = False) -> Floats:
    """Return the missing-value codes among (rows,) `values`, the most frequent first. NaN is ignored.

    With `include_absent`, they are followed by each value that would be a code if one more cell had it.
    A stored model applies these to later inputs.
    """
    if not len(values):
        return np.empty(0)
    if not include_absent and _CODE_SHAPED_SET.isdisjoint((np.fmin.reduce(values), np.fmax.reduce(values))):
        return np.empty(0)
    distinct, counts = np.unique(drop_nan(values), return_counts=True)
    start, stop = _find_real_range(distinct, counts)
    indices = np.r_[:start, stop : len(distinct)]
    codes = [distinct[indices[np.argsort(-counts[indices], kind="stable")]]]
    if include_absent and _has_enough_inner_values(counts[start:stop]):
        codes.append(_find_absent_codes(distinct[:stop], counts[:stop], -1, stop - start))
        codes.append(_find_absent_codes(distinct[start:], counts[start:], 1, stop - start))
    return np.concatenate(codes)


def _find_absent_codes(distinct: Floats, counts: Ints, sign: int, inner_size: int) -> Floats:
    """Return the values that are not in `distinct`, but would be codes at the lower (`sign` -1) or upper (1) end."""
    oriented = sign * distinct[::sign]
    values = sign * CODE_SHAPED_VALUES
    values = values[(values > oriented[inner_size - 1]) & ~np.isin(values, oriented[inner_size:])]
    is_beyond_code = values > oriented[inner_size:].min(initial=np.inf)
    is_code = is_beyond_code | CodeCandidates(values, sign, oriented, counts[::sign], inner_size).predict()
    return np.asarray(sign * values[is_code])


def mask_missing_codes(values: Floats, codes: Floats) -> Mask:
    """Return `np.isin(values, codes)`. Dropping the codes outside the range of `values` first avoids a sort."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return np.isin(values, codes[(low <= codes) & (codes <= high)])
