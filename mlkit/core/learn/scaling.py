"""The shared scaler: a value becomes (value - shift) / spread."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import CACHE_CELLS, Floats, drop_nan, iter_slices
from mlkit.core.parallel import map_columns

QUARTILES = (0.25, 0.5, 0.75)
DEVIATIONS_PER_RANGE = 6
"""The "tempered" scaling takes a range as three standard deviations to each side. Heuristic."""
FORMATTING_ERROR = 6e-15
"""Formatting a number to 15 digits has a relative error of up to 5e-15. The rest is a margin."""
ARITHMETIC_ERROR = 3e-16
"""A little over float64's epsilon, 2.2e-16."""


class Scaling(NamedTuple):
    """A shift and a spread for each column, both of shape (columns,)."""

    shift: Floats
    spread: Floats


ChunkReader = Callable[[], Iterable[Floats]]
"""A function that iterates over a column in chunks of any length. It can be called repeatedly."""


def _rechunk(read_chunks: ChunkReader) -> Iterator[Floats]:
    """Yield the non-missing values in fixed-size chunks, so that no sum depends on the input chunking."""
    remainder: Floats = np.empty(0)
    for part in map(drop_nan, read_chunks()):
        if len(remainder):
            shortfall = CACHE_CELLS - len(remainder)
            remainder = np.append(remainder, part[:shortfall])
            part = part[shortfall:]
            if len(remainder) < CACHE_CELLS:
                continue
            yield remainder
        full_length = len(part) - len(part) % CACHE_CELLS
        yield from (part[chunk] for chunk in iter_slices(full_length, CACHE_CELLS))
        remainder = part[full_length:]
    if len(remainder):
        yield remainder


class _Summary(NamedTuple):
    low: float
    high: float
    mean: float
    size: int

    @classmethod
    def from_chunks(cls, read_chunks: ChunkReader) -> "_Summary":
        """Return the summary of a column's non-missing values."""
        statistics = [(chunk.min(), chunk.max(), chunk.sum(), len(chunk)) for chunk in _rechunk(read_chunks)]
        if not statistics:
            return cls(0.0, 0.0, 0.0, 0)
        lows, highs, sums, sizes = zip(*statistics, strict=True)
        low = float(min(lows))
        high = float(max(highs))
        size = sum(sizes)
        mean = low if low == high else math.fsum(sums) / size
        return cls(low, high, mean, size)

    def compute_deviation(self, read_chunks: ChunkReader) -> float:
        """Return the population standard deviation. It is exact for a constant, and safe for tiny values."""
        width = self.high - self.low
        if not width:
            return 0.0
        squares = math.fsum(np.square((chunk - self.mean) / width).sum() for chunk in _rechunk(read_chunks))
        return width * math.sqrt(squares / self.size)


def compute_mean_and_std(values: Floats) -> tuple[float, float]:
    """Return the mean and the population standard deviation of the non-missing `values`."""
    summary = _Summary.from_chunks(lambda: [values])
    return summary.mean, summary.compute_deviation(lambda: [values])


def fit_column(read_chunks: ChunkReader, method: str) -> tuple[float, float]:
    """Return the shift and the spread of one column."""
    summary = _Summary.from_chunks(read_chunks)
    low, high, mean, size = summary
    if not size:
        return 0.0, 1.0
    match method:
        case "standard":
            shift = mean
            spread = summary.compute_deviation(read_chunks)
        case "minmax":
            shift = low
            spread = high - low
        case "robust":
            values = np.empty(size)
            for chunk, span in zip(_rechunk(read_chunks), iter_slices(size, CACHE_CELLS), strict=True):
                values[span] = chunk
            lower, shift, upper = np.quantile(values, QUARTILES, overwrite_input=True)
            spread = (upper - lower) or summary.compute_deviation(read_chunks)
        case "maxabs":
            shift = 0.0 if low < high else low
            spread = max(-low, high)
        case "tempered":  # between standard and minmax: a heavy-tailed column gets less weight
            shift = mean
            spread = math.sqrt(summary.compute_deviation(read_chunks)) * math.sqrt((high - low) / DEVIATIONS_PER_RANGE)
        case _:
            raise ValueError(f"unknown scaling method {method!r}")
    return shift, spread or 1.0


def fit_scaling(points: Floats, method: str) -> Scaling:
    """Fit the scaling of (rows, columns) `points`, ignoring missing values. A spread of 0 is replaced by 1."""
    if method == "none":
        return Scaling(np.zeros(points.shape[1]), np.ones(points.shape[1]))

    def fit_values(column: Floats) -> tuple[float, float]:
        values = np.ascontiguousarray(column)
        return fit_column(lambda: [values], method)

    fits = map_columns(fit_values, points.T, len(points))
    return Scaling(*np.reshape(fits, (-1, 2)).T)


def compute_indicator_spreads(one_counts: Floats, row_count: int, method: str) -> Floats:
    """Return the (columns,) spreads that `fit_scaling` would give 0/1 columns, from their `one_counts` alone."""
    frequencies = one_counts / max(row_count, 1)
    spreads = np.sqrt(frequencies * (1 - frequencies))
    if method == "robust":
        last_zero = row_count - one_counts - 1
        low, _, high = (np.clip(quantile * (row_count - 1) - last_zero, 0, 1) for quantile in QUARTILES)
        spreads = np.where(high > low, high - low, spreads)
    elif method == "tempered":
        spreads = np.sqrt(spreads / DEVIATIONS_PER_RANGE)
    elif method != "standard":
        spreads = np.ones(len(one_counts))
    return np.where(spreads > 0, spreads, 1)


def scale_values(values: Floats, shift: Floats | float, spread: Floats | float) -> Floats:
    """Return `(values - shift) / spread`."""
    return (values - shift) / spread


def unscale_values(values: Floats, shift: float, spread: float) -> Floats:
    """Invert `scale_values`, rounding away the error caused by formatting its result to 15 digits."""
    offsets = values * spread
    restored = offsets + shift
    error = FORMATTING_ERROR * np.abs(offsets) + ARITHMETIC_ERROR * (np.abs(restored) + abs(shift))
    decimals = -np.ceil(np.log10(np.maximum(2 * error, 1e-300)))
    # Negative powers of ten are inexact, so each direction has a positive one.
    multiplier = 10.0 ** np.maximum(decimals, 0)
    divisor = 10.0 ** np.maximum(-decimals, 0)
    rounded = np.rint(restored * multiplier / divisor) * divisor / multiplier
    return np.where(np.abs(rounded - restored) <= error, rounded, restored)
