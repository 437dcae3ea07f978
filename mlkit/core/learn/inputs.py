"""Network input features, derived from a matrix of numbers and category codes.

A number is standardised and softly clipped, and gets a piecewise-linear encoding over quantile bins (Gorishniy and
others, 2022). A category is one-hot. A date adds its weekday, season and hour. A missing value is mean-imputed, with an
indicator.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, concatenate_fields, divide, drop_nan, iter_row_slices
from mlkit.core.learn.one_hot import MAX_LEVELS, soft_clip
from mlkit.core.learn.scaling import compute_mean_and_std

# Heuristic values.
MIN_BINS = 4
MAX_BINS = 32
ROWS_PER_BIN = 8
REPEAT_EXPONENT = 0.65
"""In binning, a value with n rows has weight n to this power, so that 90% zeros leave bins for the other values."""
WINSOR_QUANTILES = (0.002, 0.998)
"""Values are clipped to these quantiles for their mean and deviation, so that an outlier cannot inflate the scale."""
MEAN_SAMPLE_ROWS = 4096
MAX_INPUT = 12.0
MIN_WEEKDAY_SPAN_DAYS = 14
"""Dates that span more days than this get their weekday as an input."""
HARMONICS = (1, 2, 3)
SINE_FACTOR = 0.6

DAY_SECONDS = 86_400.0
YEAR_SECONDS = 365.2425 * DAY_SECONDS
"""The mean Gregorian year."""


class Basis(IntEnum):
    """The function that an input applies to its column's value x, given its two parameters a and b."""

    STANDARDISED = 0
    """soft_clip((x - a) / b)."""
    PIECEWISE_LINEAR = 1
    """(x - a) / b, clipped to between 0 and 1."""
    LEVEL = 2
    """Whether x is a."""
    WEEKDAY = 3
    """Whether x falls on day a of the week."""
    SINE = 4
    """The sine of x with period a and phase b."""
    MISSING = 5
    """Whether x is missing."""


class _Expansion(NamedTuple):
    """The inputs that one basis derives from one column: one per entry of `a`. They share a learned scale."""

    basis: Basis
    a: Floats
    b: Floats | float = 0.0
    factor: float = 1.0


def _expand_piecewise_linear(values: Floats, n_bins: int) -> _Expansion:
    edges, repeats = np.unique(values, return_counts=True)
    if len(edges) > n_bins + 1:
        weights = repeats**REPEAT_EXPONENT
        positions = np.cumsum(weights) - weights / 2
        target_positions = np.linspace(positions[0], positions[-1], n_bins + 1)
        edges = np.unique(edges.take(np.searchsorted(positions, target_positions), mode="clip"))
    # The factor keeps the summed variance about the same for any number of bins.
    return _Expansion(Basis.PIECEWISE_LINEAR, edges[:-1], np.diff(edges), 2 / np.sqrt(len(edges) - 1))


def _expand_seasonal(period: float) -> _Expansion:
    """Return a sine and a cosine for each harmonic of `period`."""
    phases = np.tile([0, np.pi / 2], len(HARMONICS))
    return _Expansion(Basis.SINE, period / np.repeat(HARMONICS, 2), phases, SINE_FACTOR)


def _expand_calendar(seconds: Floats) -> list[_Expansion]:
    expansions = []
    if np.ptp(seconds) > MIN_WEEKDAY_SPAN_DAYS * DAY_SECONDS:
        expansions.append(_Expansion(Basis.WEEKDAY, np.arange(7.0)))
    if np.ptp(seconds) > YEAR_SECONDS:
        expansions.append(_expand_seasonal(YEAR_SECONDS))
    if np.ptp(seconds % DAY_SECONDS) > 0:
        expansions.append(_expand_seasonal(DAY_SECONDS))
    return expansions


def _expand_column(column: Floats, is_nominal: bool, is_date: bool, n_bins: int) -> list[_Expansion]:
    values = drop_nan(column)
    if not len(values):
        return []
    expansions = []
    if len(values) < len(column):
        expansions.append(_Expansion(Basis.MISSING, np.zeros(1)))
    low = values.min()
    high = values.max()
    if low == high:
        return expansions
    if is_nominal:
        counts = np.bincount(values.astype(np.intp))
        n_levels = min(MAX_LEVELS, np.count_nonzero(counts > 1))
        if n_levels:
            levels = np.argsort(-counts, kind="stable")[:n_levels]
            expansions.append(_Expansion(Basis.LEVEL, levels.astype(float)))
    elif np.isin(values, (low, high)).all():
        # Two values are then as far apart as two one-hot levels.
        expansions.append(_Expansion(Basis.PIECEWISE_LINEAR, np.full(1, low), high - low, 2**0.5))
    else:
        mean, deviation = compute_mean_and_std(np.clip(values, *np.quantile(values, WINSOR_QUANTILES)))
        deviation = deviation or compute_mean_and_std(values)[1]
        expansions.append(_Expansion(Basis.STANDARDISED, np.full(1, mean), deviation))
        if n_bins > 1:
            expansions.append(_expand_piecewise_linear(values, n_bins))
        if is_date:
            expansions += _expand_calendar(values)
    return expansions


def choose_bin_count(row_count: int) -> int:
    """Return the number of bins for a numeric column in a table of `row_count` rows."""
    return int(np.clip(row_count // ROWS_PER_BIN, MIN_BINS, MAX_BINS))


@dataclass(frozen=True)
class NetworkInputs:
    """A fitted transformer from rows to a network's inputs. Each field is (inputs,), and sorted by `basis`."""

    column: Ints
    basis: Ints
    a: Floats
    b: Floats
    factor: Floats
    mean: Floats
    scale_index: Ints
    """Inputs with the same index share one learned scale."""

    @classmethod
    def fit(cls, points: Floats, is_nominal: Mask, is_date: Mask, n_bins: Ints) -> "NetworkInputs":
        """Fit the transformer to (rows, columns) `points`, whose rows must be in random order.

        The other arguments are (columns,). A negative `n_bins` excludes a column.
        """
        expansions = [
            (column_index, expansion)
            for column_index in np.flatnonzero(n_bins >= 0).tolist()
            for expansion in _expand_column(
                points[:, column_index], is_nominal[column_index], is_date[column_index], n_bins[column_index]
            )
        ]
        if not expansions:  # a network needs at least one input
            expansions = [(0, _Expansion(Basis.MISSING, np.zeros(1)))]
        expansions.sort(key=lambda pair: pair[1].basis)
        entries = [
            np.broadcast_arrays(column_index, *expansion, index)
            for index, (column_index, expansion) in enumerate(expansions)
        ]
        column, basis, a, b, factor, scale_index = concatenate_fields(entries)
        uncentered = cls(column, basis, a, b, factor, np.zeros(len(a)), scale_index)
        with np.errstate(over="ignore"):
            sample = uncentered._apply_bases(points[:MEAN_SAMPLE_ROWS])
        mean = divide(np.nansum(sample, axis=1), (~np.isnan(sample)).sum(axis=1), 0)
        return replace(uncentered, mean=mean)

    def __len__(self) -> int:
        return len(self.column)

    def _apply_bases(self, points: Floats) -> Floats:
        """Return the uncentred (inputs, rows) values, with NaN for a missing value."""
        values = points.T.take(self.column, axis=0)
        starts = np.searchsorted(self.basis, np.arange(len(Basis) + 1))
        for basis in np.unique(self.basis):
            span = slice(starts[basis], starts[basis + 1])
            x = values[span]
            a = self.a[span, None]
            b = self.b[span, None]
            match basis:
                case Basis.STANDARDISED:
                    np.clip(soft_clip((x - a) / b), -MAX_INPUT, MAX_INPUT, out=x)
                case Basis.PIECEWISE_LINEAR:
                    x -= a
                    x /= b
                    np.clip(x, 0, 1, out=x)
                case Basis.LEVEL:
                    x[:] = 1 - np.minimum(np.abs(x - a), 1)  # unlike x == a, this keeps NaN
                case Basis.WEEKDAY:
                    x[:] = 1 - np.minimum(np.abs(np.floor(x / DAY_SECONDS) % 7 - a), 1)
                case Basis.SINE:
                    x[:] = np.sin(2 * np.pi * x / a + b)
                case Basis.MISSING:
                    x[:] = np.isnan(x)
        return values

    def transform(self, points: Floats) -> Floats:
        """Return the centred (rows, inputs) matrix in float32."""
        inputs = np.empty((len(points), len(self)), np.float32)
        for rows in iter_row_slices(*inputs.shape):
            with np.errstate(over="ignore"):
                values = self._apply_bases(points[rows])
            values -= self.mean[:, None]
            values *= self.factor[:, None]
            np.copyto(values, 0, where=np.isnan(values))
            inputs[rows] = values.T
        return inputs
