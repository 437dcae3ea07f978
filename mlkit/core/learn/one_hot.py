"""One-hot encoding of mixed-type rows as centred coordinates, for methods based on linear algebra."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, count_codes, drop_nan
from mlkit.core.distance.space import Axes

MAX_LEVELS = 64
"""Only this many of a category's most frequent levels get a coordinate. Heuristic."""
SOFT_CLIP_SCALE = 1.5
"""The approximate number of standard deviations beyond which `soft_clip` shrinks a value. Heuristic."""


def find_frequent_levels(column: Floats) -> Ints:
    """Return the codes of the most frequent levels, by descending frequency: at least 1, at most `MAX_LEVELS`."""
    counts = count_codes(column, 1)
    n_levels = np.clip(np.count_nonzero(counts), 1, MAX_LEVELS)
    return np.argsort(-counts, kind="stable")[:n_levels]


@dataclass(frozen=True)
class OneHotEncoder:
    """A fitted transformer from rows to centred and scaled coordinates. Each field is (coordinates,)."""

    column: Ints
    level: Floats
    """The category that the coordinate indicates; NaN for a number."""
    other_level: Floats
    """The second level, where one coordinate encodes a binary column; otherwise NaN."""
    center: Floats
    factor: Floats

    @classmethod
    def fit(cls, points: Floats, axes: Axes) -> "OneHotEncoder":
        """Fit the encoder to (rows, columns) `points`, with the column types and factors from `axes`."""
        entries: list[tuple[Any, ...]] = []
        for index, factor in enumerate(axes.factors):
            values = drop_nan(points[:, index])
            factor = factor if len(values) else 0.0
            if not axes.is_categorical[index]:
                entries.append((index, np.nan, np.nan, values.mean() if len(values) else 0, factor))
                continue
            frequencies = np.bincount(values.astype(np.intp), minlength=1) / max(len(values), 1)
            levels = find_frequent_levels(values)
            if len(levels) <= 2:
                entries.append((index, levels[0], levels[-1], frequencies.max(), factor))
            else:
                # A mismatch moves two coordinates, and should count as 1.
                entries += [(index, level, np.nan, frequencies[level], factor * 0.5**0.5) for level in np.sort(levels)]
        column, *rest = np.array(entries).T
        return cls(column.astype(np.intp), *rest)

    def select_coordinates(self, coordinates: Mask) -> "OneHotEncoder":
        """Return the encoder restricted to the `coordinates` mask."""
        return OneHotEncoder(*(values[coordinates] for values in vars(self).values()))

    def transform(self, points: Floats) -> Floats:
        """Return (rows, coordinates). 0 is the mean; NaN is a missing value, or a third level in a binary column."""
        encoded = points.T.take(self.column, axis=0)
        for index in np.flatnonzero(~np.isnan(self.level)):
            is_level = encoded[index] == self.level[index]
            is_valid = (
                ~np.isnan(encoded[index])
                if np.isnan(self.other_level[index])
                else encoded[index] == self.other_level[index]
            )
            encoded[index] = np.where(is_level | is_valid, is_level, np.nan)
        encoded -= self.center[:, None]
        encoded *= self.factor[:, None]
        return encoded.T


def soft_clip(encoded: Floats) -> Floats:
    """Return standardised values with their tails shrunk by arcsinh, so that no single value dominates a distance."""
    return np.asarray(SOFT_CLIP_SCALE * np.arcsinh(encoded / SOFT_CLIP_SCALE))


def fill_with_mean(encoded: Floats) -> Floats:
    """Return a copy of the centred `encoded` values with NaN replaced by 0, their mean."""
    return np.where(np.isnan(encoded), 0, encoded)
