"""Lossless formatting of typed values as CSV cells or as JSON."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Ints
from mlkit.data.arrow_types import (
    TICKS_PER_SECOND,
    Array,
    is_binary,
    is_list,
    is_number,
    is_time,
    map_chunks,
    normalize_layout,
)
from mlkit.data.text import TEXT, StringArray, join_runs, join_strings, pad_with_zeros, select_strings, to_string_array

_UUID_GROUPS = r"(.{8})(.{4})(.{4})(.{4})(.{12})"


def format_array(array: Array, decimal: str | None = ".") -> StringArray:
    """Format `array` as a chunked string array, in which missing values are empty and nested values are JSON."""
    unit = _find_coarsest_unit(array)
    texts = map_chunks(array, lambda chunk: _format_chunk(chunk, unit))
    if decimal == "," and is_number(array.type):
        texts = pc.replace_substring(texts, ".", ",")
    return texts.fill_null("") if texts.null_count else texts


def format_as_json(array: Array) -> StringArray:
    """Format each value of `array` as JSON, in a chunked array."""
    unit = _find_coarsest_unit(array)
    return map_chunks(array, lambda chunk: _format_json_chunk(chunk, unit))


def quote_json_strings(texts: StringArray) -> StringArray:
    """Quote and escape each of `texts` as a JSON string."""
    texts = pc.replace_substring_regex(texts, r'["\\]', r"\\\0")
    if pc.any(pc.match_substring_regex(texts, r"[\x00-\x1f]")).as_py():
        for code in range(0x20):
            texts = pc.replace_substring(texts, chr(code), f"\\u{code:04x}")
    return join_strings('"', texts, '"')


def to_ticks(array: Array) -> Ints:
    """Convert timestamps, times or durations to integer counts of their unit, with 0 for missing values."""
    integers = array.cast(pa.int32() if pa.types.is_time32(array.type) else pa.int64())
    return np.asarray(integers.fill_null(0), np.int64)


def _find_coarsest_unit(array: Array) -> str | None:
    """Return the coarsest unit that is exact for `array`: "D" if all are at midnight, None for other types."""
    if not (pa.types.is_timestamp(array.type) or is_time(array.type)):
        return None
    ticks = to_ticks(array)
    per_second = TICKS_PER_SECOND[array.type.unit]
    if pa.types.is_timestamp(array.type) and not array.type.tz and not (ticks % (86_400 * per_second)).any():
        return "D"
    return next(unit for unit, count in TICKS_PER_SECOND.items() if not (ticks % (per_second // count)).any())


def _format_chunk(array: Array, unit: str | None = None) -> StringArray:
    """Format one chunk as text, with nulls for missing values."""
    if getattr(array.type, "extension_name", "") == "arrow.uuid":
        return pc.replace_substring_regex(_format_hex(array.storage), _UUID_GROUPS, r"\1-\2-\3-\4-\5")
    array = normalize_layout(array)
    data_type = array.type
    unit = unit or _find_coarsest_unit(array)
    if pa.types.is_dictionary(data_type):
        return _format_chunk(array.dictionary).take(array.indices)
    if pa.types.is_boolean(data_type):
        return select_strings(array, "True", "False")
    if pa.types.is_floating(data_type):
        return pc.if_else(pc.is_nan(array), None, array.cast(TEXT))
    if is_binary(data_type):
        return _format_hex(array)
    if pa.types.is_timestamp(data_type) and unit:
        return _format_timestamps(array, unit)
    if unit:
        return _format_times(array, unit)
    if pa.types.is_union(data_type) or pa.types.is_interval(data_type):  # Arrow has no function that takes these
        return pa.array([None if value is None else str(value) for value in array.to_pylist()], TEXT)
    if pa.types.is_nested(data_type):
        return pc.if_else(array.is_valid(), _format_json_chunk(array), None)
    return array.cast(TEXT)


def _format_hex(array: Array) -> StringArray:
    values = array.cast(pa.large_binary())
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64)[values.offset : values.offset + len(values) + 1]
    digits = memoryview(data or b"")[ends[0] : ends[-1]].hex().encode()
    texts = pa.LargeStringArray.from_buffers(len(values), pa.py_buffer(2 * (ends - ends[0])), pa.py_buffer(digits))
    return pc.if_else(values.is_valid(), texts, None)


def _format_timestamps(array: Array, unit: str) -> StringArray:
    if unit == "D":
        return array.cast(pa.date32()).cast(TEXT)
    in_utc = array.cast(pa.timestamp(array.type.unit)).cast(pa.timestamp(unit))
    if not array.type.tz:
        return in_utc.cast(TEXT)
    # pandas bundles a time zone database, which Arrow lacks on Windows.
    in_seconds = pc.floor_temporal(in_utc, unit="second").cast(pa.timestamp("s"))
    local = pa.array(in_seconds.cast(pa.timestamp("s", array.type.tz)).to_pandas().dt.tz_localize(None))
    # An offset has no seconds, so those of local times before 1900 move into the time of day.
    minutes = (to_ticks(local) - to_ticks(in_seconds)) // 60
    shifted = pc.add(in_utc, pa.array(60 * minutes, pa.duration("s")))
    hours, offset_minutes = np.divmod(np.abs(minutes), 60)
    return join_strings(
        shifted.cast(TEXT),
        select_strings(minutes < 0, "-", "+"),
        pad_with_zeros(hours, 2),
        ":",
        pad_with_zeros(offset_minutes, 2),
    )


def _format_times(array: Array, unit: str) -> StringArray:
    """Format times of day as 06:30:00, and durations as 6:30:00 or 30:00:00."""
    ticks = to_ticks(array) // (TICKS_PER_SECOND[array.type.unit] // TICKS_PER_SECOND[unit])
    seconds, fractions = np.divmod(np.abs(ticks), TICKS_PER_SECOND[unit])
    hours = pad_with_zeros(seconds // 3600, 2 if pa.types.is_time(array.type) else 1)
    texts = join_strings(
        select_strings(ticks < 0, "-", ""),
        hours,
        ":",
        pad_with_zeros(seconds // 60 % 60, 2),
        ":",
        pad_with_zeros(seconds % 60, 2),
    )
    if unit != "s":
        texts = join_strings(texts, ".", pad_with_zeros(fractions, len(str(TICKS_PER_SECOND[unit])) - 1))
    return pc.if_else(array.is_valid(), texts, None)


def _format_json_chunk(array: Array, unit: str | None = None) -> StringArray:
    """Format one chunk as JSON, with the literal null for missing values."""
    values = normalize_layout(array)
    data_type = values.type
    if pa.types.is_dictionary(data_type):
        texts = _format_json_chunk(values.dictionary).take(values.indices)
    elif pa.types.is_boolean(data_type) or getattr(array.type, "extension_name", "") == "arrow.json":
        texts = values.cast(TEXT)
    elif is_number(data_type):
        texts = _format_chunk(values)
        if pa.types.is_floating(data_type) and pc.any(is_infinite := pc.is_inf(values)).as_py():
            texts = select_strings(is_infinite, quote_json_strings(texts), texts)  # JSON has no number for infinity
    elif pa.types.is_struct(data_type):
        keys = quote_json_strings(to_string_array(field.name for field in data_type)).to_pylist()
        members = [
            join_strings(f"{key}: ", _format_json_chunk(member))
            for key, member in zip(keys, values.flatten(), strict=True)
        ]
        texts = pc.if_else(
            values.is_valid(), join_strings("{", join_strings(*members or [""], separator=", "), "}"), None
        )
    elif pa.types.is_map(data_type):
        entries = values.cast(pa.list_(pa.struct([data_type.key_field, data_type.item_field])))
        keys, items = entries.flatten().flatten()
        texts = _enclose_items(
            "{", join_strings(quote_json_strings(_format_chunk(keys)), ": ", _format_json_chunk(items)), entries, "}"
        )
    elif is_list(data_type):
        texts = _enclose_items("[", _format_json_chunk(values.flatten()), values, "]")
    else:
        texts = quote_json_strings(_format_chunk(array, unit))
    return texts.fill_null("null")


def _enclose_items(opener: str, items: StringArray, lists: Array, closer: str) -> StringArray:
    """Join the items of each of `lists` between `opener` and `closer`. `items` is flattened across all lists."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    return pc.if_else(lists.is_valid(), join_strings(opener, join_runs(items, lengths, ", "), closer), None)
