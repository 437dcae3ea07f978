"""Casts of new values, such as imputations and predictions, to the type of their column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.data.arrow_types import (
    TICKS_PER_SECOND,
    Array,
    DataType,
    is_binary,
    is_list,
    is_number,
    is_pandas_extension,
    is_text,
    is_time,
)
from mlkit.data.lazy_pandas import pd
from mlkit.data.levels import parse_boolean
from mlkit.data.text import StringArray, combine_chunks, nullify_empty_strings
from mlkit.data.to_text import format_array

CAST_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
"""The exceptions that `cast_to` raises for a value that the type cannot represent."""


def cast_to(values: Array, data_type: DataType) -> Array:
    """Cast `values` to `data_type`, rounding numbers and times to its precision."""
    values = combine_chunks(values)
    if values.type == data_type:
        return values
    if is_pandas_extension(data_type):
        return pa.array(pd.array(format_array(values).to_pylist(), data_type.to_pandas_dtype()))
    if isinstance(data_type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(data_type, cast_to(values, data_type.storage_type))
    if pa.types.is_dictionary(data_type):
        return cast_to(values, data_type.value_type).dictionary_encode().cast(data_type)
    if is_text(values.type) and not is_text(data_type):
        values = _parse_text(values, data_type)
    if is_list(values.type) and is_list(data_type):
        items = cast_to(values.values, data_type.value_type)
        return type(values).from_arrays(values.offsets, items, mask=values.is_null()).cast(data_type)
    if pa.types.is_floating(values.type) and pa.types.is_integer(data_type):
        return pc.round(values, round_mode="half_towards_infinity").cast(data_type)
    if pa.types.is_floating(values.type) and pa.types.is_decimal(data_type):
        return pc.round(values, data_type.scale).cast(data_type)
    if pa.types.is_timestamp(values.type) and pa.types.is_date(data_type):
        return pc.round_temporal(values, unit="day").cast(data_type)
    if pa.types.is_duration(values.type) and is_time(data_type):
        return _cast_durations(values, data_type)
    return values.cast(data_type, safe=not (pa.types.is_timestamp(values.type) or pa.types.is_floating(data_type)))


def _parse_text(texts: StringArray, data_type: DataType) -> Array:
    """Invert `format_array` for the types that Arrow's cast from string does not handle."""
    texts = nullify_empty_strings(texts)
    if pa.types.is_boolean(data_type):
        encoded = texts.dictionary_encode()
        booleans = [parse_boolean(text) for text in encoded.dictionary.to_pylist()]
        if None in booleans:
            raise ValueError(f"cannot parse {encoded.dictionary[booleans.index(None)].as_py()!r} as a boolean")
        return pa.array(booleans, data_type).take(encoded.indices)
    if is_binary(data_type):
        encoded = texts.dictionary_encode()
        values = [bytes.fromhex(text.replace("-", "")) for text in encoded.dictionary.to_pylist()]
        return pa.array(values, pa.large_binary()).take(encoded.indices)
    if is_time(data_type):
        return pa.array(pd.to_timedelta(texts.to_pandas()))
    if is_number(data_type):
        texts = pc.replace_substring(texts, ",", ".")
    return pc.replace_substring_regex(texts, r"\.0+$", "") if pa.types.is_integer(data_type) else texts


def _cast_durations(durations: Array, data_type: DataType) -> Array:
    """Cast `durations` to `data_type`: a duration type, or a time of day measured from midnight."""
    factor = TICKS_PER_SECOND[data_type.unit] / TICKS_PER_SECOND[durations.type.unit]
    ticks = np.asarray(durations.cast(pa.int64()).fill_null(0))
    ticks = ticks * int(factor) if factor >= 1 else np.rint(ticks * factor).astype(np.int64)
    if pa.types.is_time(data_type):
        ticks = ticks % (86_400 * TICKS_PER_SECOND[data_type.unit])
    integer_type = pa.int32() if pa.types.is_time32(data_type) else pa.int64()
    return pa.array(ticks, mask=np.asarray(durations.is_null())).cast(integer_type).cast(data_type)
