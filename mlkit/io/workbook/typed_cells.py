"""Conversion of result columns to worksheet cells: numbers, booleans, dates and times if lossless, else text."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, drop_nan
from mlkit.data.arrow_types import (
    TICKS_PER_SECOND,
    Array,
    is_datetime,
    is_number,
    is_time,
    map_chunks,
    normalize_layout,
)
from mlkit.data.column import Column
from mlkit.data.dates import SECONDS_PER_DAY
from mlkit.data.features.duration import has_time_evidence, infer_pair_seconds, parse_seconds
from mlkit.data.fields import EscapedTextField, NumberField, NumberStyle, PassthroughField, ResultField, TimeField
from mlkit.data.formatting import MAX_SIGNIFICANT_DIGITS, count_decimals
from mlkit.data.lazy_pandas import pd
from mlkit.data.lossless import extract_significant_digits
from mlkit.data.objects import ObjectArray, get_cell_types
from mlkit.data.result_table import ResultTable
from mlkit.data.storage import ComputedColumn, PandasColumn, TextColumn
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, match_regex, nullify_empty_strings, to_string_array
from mlkit.data.to_text import format_array, to_ticks

GENERAL_FORMAT = "General"
TEXT_FORMAT = "@"
"""The number format that keeps a cell as text, even after it is edited."""
UNIX_EPOCH_SERIAL = 25_569
"""Date serial, in days, of 1970-01-01."""
MIN_DATE_SERIAL = 61
"""Date serial of 1900-03-01. Programs disagree on earlier dates, since Excel treats 1900 as a leap year."""
END_DATE_SERIAL = 2_958_466
"""Date serial of the day after 9999-12-31, the last date that a workbook can display."""
COMPUTED_DECIMALS = 3
"""Decimals displayed for a probability, a score or a distance. Set by hand, for a tenth of a percent."""
GENERAL_WIDTH = 11
"""Maximum number of characters that Excel displays of a number in the General format."""

_TIME = r"^\d{1,5}:[0-5]\d(:[0-5]\d)?$"


class WorksheetColumn(NamedTuple):
    """A worksheet column's values and number format."""

    values: np.ndarray[Any, Any]
    """Floats with NaN for a missing value, or objects with None."""
    number_format: str
    width: int
    """Number of characters in the widest cell."""
    cell_formats: ObjectArray | None = None
    """Number format of each cell, if the column has mixed types."""


def _get_max_length(texts: StringArray) -> int:
    return int(pc.max(pc.utf8_length(texts)).as_py() or 0)


def _convert_texts(texts: StringArray) -> WorksheetColumn:
    texts = texts.cast(TEXT)
    values = nullify_empty_strings(texts).to_numpy(zero_copy_only=False)
    return WorksheetColumn(values, TEXT_FORMAT, _get_max_length(texts))


def _convert_floats(values: Floats, decimals: int | None) -> WorksheetColumn:
    """Convert `values` to cells that display `decimals` decimals, or as many as needed if it is None."""
    is_infinite = np.isinf(values)
    finite = drop_nan(values[~is_infinite])
    shown_decimals = min(count_decimals(finite), GENERAL_WIDTH) if decimals is None else decimals
    width = max(len(f"{bound:.{shown_decimals}f}") for bound in (finite.min(initial=0), finite.max(initial=0)))
    cells = values
    if is_infinite.any():  # a workbook cannot store infinity
        cells = values.astype(object)
        cells[is_infinite] = values[is_infinite].astype(str)
    if decimals is None or np.abs(finite).max(initial=0) >= 10**MAX_SIGNIFICANT_DIGITS:
        return WorksheetColumn(cells, GENERAL_FORMAT, min(width, GENERAL_WIDTH))
    return WorksheetColumn(cells, f"{0:.{decimals}f}", width)


def _convert_numbers(array: Array) -> WorksheetColumn | None:
    """Convert a numeric `array`, or return None if an integer or decimal exceeds a spreadsheet's precision."""
    if array.type == pa.float64():
        return _convert_floats(array.to_numpy(), None)
    if pa.types.is_floating(array.type):  # via text, a float32 of 0.1 stays 0.1
        return _convert_floats(array.cast(TEXT).cast(pa.float64()).to_numpy(), None)
    if pa.types.is_integer(array.type):
        values = array.cast(pa.float64(), safe=False).to_numpy()
        return None if (np.abs(values) >= 10**MAX_SIGNIFICANT_DIGITS).any() else _convert_floats(values, 0)
    texts = array.cast(TEXT)
    if _get_max_length(extract_significant_digits(texts)) > MAX_SIGNIFICANT_DIGITS:
        return None
    values = texts.cast(pa.float64()).to_numpy()
    return _convert_floats(values, array.type.scale if 0 <= array.type.scale <= COMPUTED_DECIMALS else None)


def _choose_time_format(seconds: Floats) -> str:
    """Return the part of the number format after the hours, with the precision that `seconds` needs."""
    return ":mm:ss.000" if (seconds % 1).any() else ":mm:ss" if (seconds % 60).any() else ":mm"


def _convert_times(seconds: Floats, is_duration: bool) -> WorksheetColumn | None:
    """Convert durations or times of day, or return None if any is negative, which Excel cannot display."""
    present = drop_nan(seconds)
    if (present < 0).any():
        return None
    if is_duration:
        number_format = "[h]" + (":mm:ss.000" if (present % 1).any() else ":mm:ss")
    else:
        number_format = "hh" + _choose_time_format(present)
    hours = int(present.max(initial=0) // 3600)
    return WorksheetColumn(seconds / SECONDS_PER_DAY, number_format, len(number_format) + len(str(hours)))


def _convert_timestamps(seconds: Floats) -> WorksheetColumn | None:
    """Convert timestamps, or return None if any is outside a workbook's date range."""
    days = seconds / SECONDS_PER_DAY + UNIX_EPOCH_SERIAL
    if ((days < MIN_DATE_SERIAL) | (days >= END_DATE_SERIAL)).any():
        return None
    present = drop_nan(seconds)
    number_format = "yyyy-mm-dd" + (" hh" + _choose_time_format(present) if (present % SECONDS_PER_DAY).any() else "")
    return WorksheetColumn(days, number_format, len(number_format))


def _convert_temporal(array: Array) -> WorksheetColumn | None:
    """Convert dates or times, or return None for a time zone or sub-millisecond precision, which workbooks lack."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"))
    ticks_per_second = TICKS_PER_SECOND[array.type.unit]
    ticks = to_ticks(array)
    if getattr(array.type, "tz", None) or (ticks % max(ticks_per_second // 1000, 1)).any():
        return None
    whole, fraction = np.divmod(ticks, ticks_per_second)
    seconds = np.where(np.asarray(array.is_null()), np.nan, whole + fraction / ticks_per_second)
    return (
        _convert_timestamps(seconds)
        if is_datetime(array.type)
        else _convert_times(seconds, pa.types.is_duration(array.type))
    )


def _parse_time_texts(texts: StringArray) -> WorksheetColumn | None:
    """Convert `texts` such as 19:05 or 26:10:00 to times. Return None if any is not a time or may be M:SS."""
    for sample in (texts[:100], texts):  # the first rows rule out nearly every column
        distinct = sample.drop_null().unique()
        if not match_regex(distinct, _TIME).all():
            return None
    if not has_time_evidence(distinct) or (
        infer_pair_seconds(distinct) != 60 and not match_regex(distinct, ":.*:").all()
    ):
        return None
    seconds = np.append(parse_seconds(distinct, 60), np.nan)
    indices = np.asarray(pc.index_in(texts, distinct).fill_null(-1))
    return _convert_times(seconds[indices], is_duration=bool((seconds >= SECONDS_PER_DAY).any()))


def _convert_typed(array: Array) -> WorksheetColumn | None:
    """Convert `array` to cells of its type, or return None if a workbook cannot represent them."""
    array = map_chunks(array, normalize_layout)
    if pa.types.is_dictionary(array.type):
        return _convert_typed(map_chunks(array, lambda chunk: chunk.dictionary.take(chunk.indices)))
    if pa.types.is_boolean(array.type):
        return WorksheetColumn(array.to_numpy().astype(object), GENERAL_FORMAT, len("FALSE"))
    if is_number(array.type):
        return _convert_numbers(array)
    return _convert_temporal(array) if is_datetime(array.type) or is_time(array.type) else None


def _convert_mixed(cells: ObjectArray, style: NumberStyle) -> WorksheetColumn:
    """Convert mixed-type `cells`, such as numbers with remarks, so that each cell keeps its type."""
    values = np.full(len(cells), None, object)
    formats = np.full(len(cells), GENERAL_FORMAT, object)
    width = 0
    codes, _ = pd.factorize(get_cell_types(cells))
    is_present = ~pd.isna(cells)
    for code in np.unique(codes[is_present]):
        rows = np.flatnonzero((codes == code) & is_present)
        same_type = PandasColumn(pd.Series(cells[rows], dtype=object))
        column = (None if same_type.typed_array is None else _convert_typed(same_type.typed_array)) or _convert_texts(
            same_type.to_text(style.decimal)
        )
        values[rows] = column.values
        formats[rows] = column.number_format
        width = max(width, column.width)
    return WorksheetColumn(values, GENERAL_FORMAT, width, formats)


def _convert_computed(values: Floats, decimals: int | None) -> WorksheetColumn:
    """Convert computed `values`, which are stored at full precision and displayed with few decimals."""
    if decimals == MAX_SIGNIFICANT_DIGITS:  # the target was itself computed, so it has no fixed precision
        decimals = None
    if decimals is None:
        finite = values[np.isfinite(values)]
        if not 0 < np.abs(finite).max(initial=0) < 10 ** (1 - COMPUTED_DECIMALS):  # else all would show as 0.00
            decimals = min(count_decimals(finite), COMPUTED_DECIMALS)
    return _convert_floats(values, decimals)


def _convert_input_field(field: PassthroughField, style: NumberStyle) -> WorksheetColumn:
    stored = field.to_stored_column(style)
    if isinstance(stored, PandasColumn) and stored.typed_array is None:
        return _convert_mixed(stored.series.to_numpy(object), style)
    typed = field.to_typed_column(style).typed_array
    assert typed is not None
    if isinstance(stored, ComputedColumn) and pa.types.is_floating(typed.type):
        return _convert_computed(typed.to_numpy(), style.decimals)
    if column := _convert_typed(typed):
        return column
    if isinstance(stored, TextColumn) and typed.type == TEXT:
        if field.is_nominal:
            return _convert_texts(typed)
        is_missing = pc.is_in(typed, to_string_array(Column(field.table, field.name).notation.get_missing_markers()))
        return _parse_time_texts(pc.if_else(is_missing, None, typed)) or _convert_texts(typed)
    return _convert_texts(pc.if_else(typed.is_null(), "", stored.to_text(style.decimal)))


def to_worksheet_column(field: ResultField, result: ResultTable) -> WorksheetColumn:
    """Convert `field` of `result` to a worksheet column."""
    style = result.style
    if isinstance(field, EscapedTextField):
        return _convert_texts(field.unescaped)
    if isinstance(field, PassthroughField):
        return _convert_input_field(field, style)
    if isinstance(field, TimeField) and not (field.training_type and is_time(field.training_type)):
        return _convert_input_field(
            PassthroughField(Table({"cells": field.to_stored_column(style)}, ["cells"], "", result.notation), "cells"),
            style,
        )
    typed = field.to_typed_column(style).typed_array
    assert typed is not None
    if isinstance(field, NumberField) and pa.types.is_floating(typed.type):
        return _convert_computed(typed.to_numpy(), field.display_decimals if style.decimals is None else style.decimals)
    return _convert_typed(typed) or _convert_texts(format_array(typed, style.decimal))
