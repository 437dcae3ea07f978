"""Fixed-length numeric vectors, such as embeddings, with one matrix column per coordinate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit import limits
from mlkit.core.arrays import Floats, Ints, compute_offsets, dot_rows, drop_nan, iter_row_slices
from mlkit.core.parallel import parallel_map
from mlkit.core.search.groups import group_rows
from mlkit.core.statistics import compute_ks_statistic
from mlkit.data.arrow_types import Array, is_list, is_number, is_text
from mlkit.data.column import Column
from mlkit.data.features.base import EncodedColumn, Feature, compute_histogram
from mlkit.data.features.drift import (
    PARTIAL_ALPHA_FRACTION,
    DistributionChange,
    describe_numeric_shift,
    detect_missing_changes,
    detect_numeric_changes,
    make_overall_change,
    trim_nan,
)
from mlkit.data.formatting import format_compact, format_rows, round_significant
from mlkit.data.numbers import MIN_PARSED_FRACTION, PLAIN_NUMBER
from mlkit.data.text import StringArray, join_strings, match_regex, select_strings, to_string_array
from mlkit.data.to_text import format_array
from mlkit.errors import DataError
from mlkit.log_messages import format_for_display

SAMPLE_ROWS = 200
"""Number of cells sampled to detect lists of numbers in text. Set by hand, to keep the check cheap."""
MIN_EMBEDDING_LENGTH = 8
"""From this length on, a few lists of another length are errors; shorter lists may legitimately vary. Set by hand."""
MAX_DISPLAYED_COORDINATES = 2
"""Maximum number of coordinates in a message. Set by hand, to keep it short."""
NORM_DIGITS = 2
"""Significant digits of the norms in the drift test, so that rounding in unit vectors is ignored. Set by hand."""

_LIST_OF_NUMBERS = rf"^\s*\[\s*{PLAIN_NUMBER}([,\s]+{PLAIN_NUMBER})*\s*\]\s*$"


def _parse_lists(column: Column) -> Array:
    """Return `column` as a chunked list array, whose items may still be strings. A missing value is null."""
    if is_list(column.array.type):
        return column.array
    cells = pc.utf8_trim_whitespace(format_array(column.array))
    is_missing = pc.is_in(cells, to_string_array(column.notation.get_missing_markers(among_numbers=True)))
    column.markers_seen = set(cells.filter(is_missing).unique().to_pylist()) - {""}
    items = pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[] \r\n")
    return pc.ascii_split_whitespace(pc.if_else(pc.or_(is_missing, pc.equal(items, "")), None, items))


def _get_lengths(lists: Array) -> Ints:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _has_values(column: Column, cells: StringArray) -> bool:
    is_missing = pc.is_in(
        pc.utf8_trim_whitespace(cells.drop_null()),
        to_string_array(column.notation.get_missing_markers(among_numbers=True)),
    )
    return not pc.all(is_missing, min_count=0).as_py()


def is_vector_column(column: Column) -> bool:
    """Return whether `column` contains equal-length lists of numbers, typed or as text such as [0.1, 0.2]."""
    data_type = column.array.type
    if is_text(data_type):
        nonempty_cells = next(
            (cells for cells in (column.array[:SAMPLE_ROWS], column.array) if _has_values(column, cells)), None
        )
        if nonempty_cells is None or not pc.any(pc.starts_with(nonempty_cells, "[")).as_py():
            return False
        is_bracketed = pc.starts_with(column.array, "[").fill_null(False)
        sample = column.array.take(np.flatnonzero(is_bracketed)[:SAMPLE_ROWS])
        unbracketed = column.array.filter(pc.invert(is_bracketed))
        if match_regex(sample, _LIST_OF_NUMBERS).mean() < MIN_PARSED_FRACTION or _has_values(column, unbracketed):
            return False
    elif not (is_list(data_type) and is_number(data_type.value_type)):
        return False
    counts = np.bincount(_get_lengths(column.get_cached(_parse_lists)))[1:]
    if not counts.any():
        return False
    fraction = counts.max() / counts.sum()
    return bool(fraction == 1 or (fraction >= MIN_PARSED_FRACTION and counts.argmax() + 1 >= MIN_EMBEDDING_LENGTH))


def _parse_coordinates(column: Column, vectors: Array, rows: Ints) -> Floats:
    """Return the (rows, length) coordinates of the non-null `vectors`. An all-NaN vector is a missing value."""
    if not len(rows):
        return np.empty(0)
    items = vectors.flatten()
    try:
        numbers = np.asarray(items.cast(pa.float64(), safe=False)).reshape(len(rows), -1)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        is_invalid = ~match_regex(format_array(items), f"^{PLAIN_NUMBER}$").reshape(len(rows), -1).all(axis=1)
        raise column.make_error(int(rows[is_invalid.argmax()]), "is not a list of numbers") from error
    if not -limits.MAX_MAGNITUDE <= numbers.min() <= numbers.max() <= limits.MAX_MAGNITUDE:
        is_invalid = ~(np.abs(numbers) <= limits.MAX_MAGNITUDE).all(axis=1) & ~np.isnan(numbers).all(axis=1)
        if is_invalid.any():
            problem = "has a missing or infinite coordinate"
            raise column.make_error(int(rows[is_invalid.argmax()]), problem, "empty the whole cell")
    return numbers


@dataclass(frozen=True)
class VectorFeature(Feature):
    """A feature of fixed-length numeric vectors, with one matrix column per coordinate."""

    length: int = 0

    type_name = "vector"
    is_multi_column = True
    is_scaled_jointly = True

    @property
    def width(self) -> int:
        return self.length

    def encode(self, column: Column) -> EncodedColumn:
        lists = column.get_cached(_parse_lists)
        lengths = _get_lengths(lists)
        length = self.length or int(np.bincount(lengths, lengths > 0).argmax())
        if length > limits.MAX_COLUMNS:
            raise DataError(
                f"column {self.name} has vectors of {length:,} numbers; the limit is {limits.MAX_COLUMNS:,}"
            )
        if (has_wrong_length := (lengths > 0) & (lengths != length)).any():
            row = int(has_wrong_length.argmax())
            raise column.make_error(row, f"has {lengths[row]:,} items, and the other vectors have {length:,} numbers")
        coordinates = np.empty((len(column), length))
        starts = compute_offsets(np.array([len(chunk) for chunk in lists.chunks], np.intp))
        blocks = [
            (start + span.start, chunk[span])
            for start, chunk in zip(starts.tolist(), lists.chunks, strict=True)
            for span in iter_row_slices(len(chunk), length)
        ]

        def parse_block(block: tuple[int, Array]) -> None:
            start, vectors = block
            rows = start + np.flatnonzero(lengths[start : start + len(vectors)])
            if len(rows) < len(vectors):
                coordinates[start : start + len(vectors)] = np.nan
            coordinates[rows] = _parse_coordinates(column, vectors, rows).reshape(-1, length)

        parallel_map(parse_block, blocks)
        return EncodedColumn(replace(self, length=length), coordinates)

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        numbers = pc.replace_substring(format_rows(values, ",", ".", decimals), ",", ", ")
        return select_strings(np.isnan(values[:, 0]), "", join_strings("[", numbers, "]"))

    def format_for_display(self, values: Floats) -> StringArray:
        coordinates = [format_compact(column, 3) for column in values.T[:MAX_DISPLAYED_COORDINATES]]
        ellipsis = ["…"] if self.length > MAX_DISPLAYED_COORDINATES else []
        return select_strings(
            np.isnan(values[:, 0]), "", join_strings("[", join_strings(*coordinates, *ellipsis, separator=", "), "]")
        )

    def to_arrow(self, values: Floats) -> Array:
        return pa.LargeListArray.from_arrays(np.arange(len(values) + 1) * self.length, values.ravel())

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        """Yield the change of the most shifted coordinate, then the changes in the missing rate and the norms."""
        columns = list(zip(np.sort(reference.T), np.sort(current.T), strict=True))
        shifts = [compute_ks_statistic(old, new, alpha / self.width) for old, new in columns]
        index = shifts.index(max(shifts))
        description = describe_numeric_shift(
            trim_nan(columns[index][0]), trim_nan(columns[index][1]), format_for_display
        )
        yield make_overall_change(shifts[index], f"coordinate {index + 1}: {description}", reference, current)
        yield from detect_missing_changes(reference, current, alpha * PARTIAL_ALPHA_FRACTION)
        old, new = (
            np.sort(round_significant(drop_nan(compute_norms(values)), NORM_DIGITS)) for values in (reference, current)
        )
        for change in detect_numeric_changes(old, new, format_for_display, alpha * PARTIAL_ALPHA_FRACTION):
            yield change._replace(description=f"length {change.description}")

    def summarize(self, values: Floats) -> dict[str, Any]:
        return {
            "distinct": len(group_rows(values)),
            "length": self.length,
            "min": float(values.min()),
            "max": float(values.max()),
            "histogram": compute_histogram(np.sort(compute_norms(values))),
        }


def compute_norms(vectors: Floats) -> Floats:
    """Return the Euclidean norm of each row of `vectors`."""
    return np.sqrt(dot_rows(vectors, vectors))
