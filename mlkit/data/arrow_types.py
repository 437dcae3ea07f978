"""Predicates on Arrow types, and conversion of any array to a layout that compute kernels support."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mlkit.data.lazy_pandas import pd
from mlkit.data.text import TEXT

Array = Any
"""An Arrow array or chunked array of any type."""
DataType = Any

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_text(data_type: DataType) -> bool:
    """Return whether `data_type` is a string type."""
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def is_number(data_type: DataType) -> bool:
    """Return whether `data_type` is an integer, floating-point or decimal type."""
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def is_datetime(data_type: DataType) -> bool:
    """Return whether `data_type` is a date or a timestamp."""
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def is_time(data_type: DataType) -> bool:
    """Return whether `data_type` is a duration or a time of day."""
    return bool(pa.types.is_duration(data_type) or pa.types.is_time(data_type))


def is_list(data_type: DataType) -> bool:
    """Return whether `data_type` is a list of fixed or variable length."""
    return bool(
        pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    )


def is_binary(data_type: DataType) -> bool:
    """Return whether `data_type` is binary, of fixed or variable length."""
    return bool(
        pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type) or pa.types.is_fixed_size_binary(data_type)
    )


def is_binary_or_nested(data_type: DataType) -> bool:
    """Return whether `data_type` is binary or nested."""
    return is_binary(data_type) or bool(pa.types.is_nested(data_type))


def is_pandas_extension(data_type: DataType) -> bool:
    """Return whether `data_type` is pandas' period or interval extension, which only pandas can interpret."""
    return isinstance(data_type, pa.BaseExtensionType) and data_type.extension_name.startswith("pandas.")


def to_chunked(array: Array) -> Array:
    """Return `array` as a chunked array, without a copy."""
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def concat_chunked(arrays: Iterable[Array], data_type: DataType | None = None) -> Array:
    """Concatenate `arrays` into one chunked array, without a copy. `data_type` is required if there are no chunks."""
    return pa.chunked_array([chunk for array in arrays for chunk in to_chunked(array).chunks], data_type)


def map_chunks(array: Array, convert: Any) -> Array:
    """Return a chunked array of `convert(chunk)` for each chunk, correctly typed even if `array` is empty."""
    return pa.chunked_array([convert(chunk) for chunk in to_chunked(array).chunks or [pa.nulls(0, array.type)]])


def normalize_layout(array: Array) -> Array:
    """Convert `array` from layouts with few compute kernels, such as views and extension types, to standard ones."""
    data_type = array.type
    if is_pandas_extension(data_type):
        return pa.array(pd.Series(array.to_pandas()).astype("str"), TEXT)
    if isinstance(data_type, pa.BaseExtensionType):
        return (
            normalize_layout(array.storage)
            if data_type.extension_name != "arrow.bool8"
            else array.storage.cast(pa.bool_())
        )
    if pa.types.is_run_end_encoded(data_type):
        return normalize_layout(pc.run_end_decode(array))
    if pa.types.is_list_view(data_type) or pa.types.is_large_list_view(data_type):
        ends = pc.cumulative_sum(array.value_lengths().fill_null(0).cast(pa.int64()))
        offsets = pa.concat_arrays([pa.array([0]), ends])
        return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())
    plain_types = {
        pa.float16(): pa.float32(),
        pa.date64(): pa.date32(),
        pa.string_view(): TEXT,
        pa.binary_view(): pa.large_binary(),
    }
    return array.cast(plain_types[data_type], safe=False) if data_type in plain_types else array
