"""Array type aliases, and helpers for ragged lists stored as flat arrays."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Numbers = Floats | Ints
"""An array of floats or of integers, such as counts that may be weighted."""

AnyArray = NDArray[Any]
"""An array that takes several dtypes, such as a target of class codes or of floats. Mypy does not check its dtype.

It also overrides a wrong dtype in numpy's stubs, which declare that a weighted `np.bincount` returns integers.
"""

ScalarT = TypeVar("ScalarT", bound=np.generic)
"""The dtype of an array, in a function that preserves it."""

_NumbersT = TypeVar("_NumbersT", Ints, Floats)

TOLERANCE = 1e-9
"""Relative tolerance for equal distances, votes and thresholds. Heuristic, far above float64 rounding error."""

CACHE_CELLS = 1 << 17
"""Cells per chunk: 1 MiB of float64, so that a few temporaries stay in cache. Heuristic."""


def iter_slices(length: int, step: int) -> Iterator[slice]:
    """Return consecutive slices of `step` items (at least 1) that cover `length` items."""
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def iter_row_slices(row_count: int, width: int) -> Iterator[slice]:
    """Return cache-sized slices that cover the rows of a (`row_count`, `width`) matrix."""
    return iter_slices(row_count, CACHE_CELLS // max(width, 1))


def iter_budgeted_slices(costs: Ints, budget: int) -> Iterator[slice]:
    """Return consecutive slices of the (items,) `costs`, each summing to about `budget`."""
    boundaries = np.flatnonzero(np.diff(compute_offsets(costs) // budget)) + 1
    return (slice(start, stop) for start, stop in pairwise([0, *boundaries, len(costs)]))


def concatenate_fields(parts: Iterable[Iterable[AnyArray]]) -> list[AnyArray]:
    """Concatenate tuples of arrays field by field: `[(a1, b1), (a2, b2)]` gives `[a1 then a2, b1 then b2]`."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def compute_offsets(lengths: _NumbersT) -> _NumbersT:
    """Return the (runs,) start offsets of concatenated runs with the given `lengths`."""
    starts: _NumbersT = np.cumsum(lengths) - lengths
    return starts


def expand_ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Concatenate integer ranges, and return each element's range index and its value, both (elements,)."""
    range_ids = np.repeat(np.arange(len(lengths)), lengths)
    return range_ids, np.arange(len(range_ids)) + (starts - compute_offsets(lengths)).take(range_ids)


def enumerate_within_groups(group_ids: Ints) -> Ints:
    """Return the (items,) indices 0, 1, 2, ..., restarting at each new value of the sorted `group_ids`."""
    indices: Ints = np.arange(len(group_ids)) - compute_offsets(np.bincount(group_ids))[group_ids]
    return indices


def argsort_within_groups(group_ids: Ints, values: Numbers) -> Ints:
    """Return the (items,) order by `group_ids`, then by `values`. Several times faster than `np.lexsort`."""
    by_value = np.argsort(values)
    keys = (group_ids[by_value].astype(np.int64) << 32) | np.arange(len(values))
    keys.sort()
    order: Ints = by_value[keys & 0xFFFFFFFF]
    return order


def divide(numerator: Numbers, denominator: Numbers | float, fill_value: float = np.nan) -> Floats:
    """Return the broadcast quotients, with `fill_value` where `denominator` is 0."""
    result = np.full(np.broadcast(numerator, denominator).shape, fill_value, float)
    with np.errstate(over="ignore"):
        np.divide(numerator, denominator, out=result, where=np.not_equal(denominator, 0))
    return result


def dot_rows(left: Floats, right: Floats) -> Floats:
    """Return the (rows,) row-wise dot products of two (rows, width) matrices.

    Unlike in a BLAS product, a row's summation order does not depend on its position.
    """
    dots: Floats = np.einsum("ij,ij->i", left, right)
    return dots


def wrap_differences(differences: Floats, period: float) -> Floats:
    """Wrap signed circular `differences` to the range [-period / 2, period / 2]."""
    return np.asarray(differences - period * np.rint(differences / period))


def is_above(values: Floats | float, threshold: Floats | float) -> Mask:
    """Return the broadcast mask of `values` that exceed `threshold` by more than the relative `TOLERANCE`."""
    return np.asarray(values > threshold + TOLERANCE * np.abs(threshold))


def drop_nan(column: Floats) -> Floats:
    """Return the non-NaN values of a (rows,) `column`, without copying if it has no NaN."""
    is_missing = np.isnan(column)
    return column[~is_missing] if is_missing.any() else column


def has_fractions(values: Floats) -> bool:
    """Return whether any of `values` is not an integer. NaN is ignored."""
    return any(bool((subset > np.floor(subset)).any()) for subset in (values[:100], values))


def take_rows(matrix: NDArray[ScalarT], rows: Ints) -> NDArray[ScalarT]:
    """Return `matrix[rows]` in the memory order of `matrix`. Taking across that order would first copy all of it."""
    return matrix.T.take(rows, axis=1).T if matrix.flags.f_contiguous else matrix.take(rows, axis=0)


def subsample_evenly(values: NDArray[ScalarT], max_rows: int) -> NDArray[ScalarT]:
    """Return a view of at most `max_rows` evenly spaced rows."""
    return values[:: max(1, -(-len(values) // max_rows))]


def count_codes(codes: Floats, min_length: int = 0) -> Ints:
    """Return the count of each code, in an array of at least `min_length` entries. NaN is ignored."""
    return np.bincount(drop_nan(codes).astype(np.intp), minlength=min_length)


def compute_ranks(values: Numbers) -> Ints:
    """Return the (values,) zero-based ascending ranks. Ties are broken by position."""
    return np.argsort(np.argsort(values, kind="stable"))


def map_codes(codes: Floats, table: Numbers) -> Floats:
    """Return `table[code]` for each code, in the shape of `codes`. NaN is preserved."""
    return np.asarray(np.append(table, np.nan)[np.nan_to_num(codes, nan=len(table)).astype(np.intp)])


def pack_pairs(first: Ints, second: Ints) -> Ints:
    """Pack each pair of codes into one int64 key, which sorts by `first`."""
    return np.asarray((first.astype(np.int64, copy=False) << 32) + second)


def pack_unordered_pairs(first: Ints, second: Ints) -> Ints:
    """Pack each pair of codes into a key that is symmetric in `first` and `second`."""
    return pack_pairs(np.minimum(first, second), np.maximum(first, second))


def unpack_pairs(keys: Ints) -> tuple[Ints, Ints]:
    """Return the first and second code of each key. The codes must be non-negative."""
    return keys >> 32, keys & 0xFFFFFFFF


def sort_unique(keys: Ints) -> Ints:
    """Return the distinct integer `keys`, ascending. Several times faster than `np.unique` on long arrays."""
    keys = np.sort(keys)
    return np.asarray(keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]])


def broadcast_group_max(group_ids: Ints, values: Floats) -> Floats:
    """Return, for each of the (items,), the maximum of `values` within its group."""
    maxima = np.full(group_ids.max(initial=0) + 1, -np.inf)
    np.maximum.at(maxima, group_ids, values)
    return np.asarray(maxima[group_ids])
