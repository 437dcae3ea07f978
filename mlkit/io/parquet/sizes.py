"""Estimation of a Parquet file's size in memory, before it is read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlkit.data.arrow_types import Array
from mlkit.io.sizes import check_column_count, check_expansion, is_expansion_allowed

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}
"""Bytes per value by physical type; any other type takes 8. For a string, this is the size of its offset."""
_REMEDY = "if that is expected, write it without compression and dictionaries, or as CSV"


def _iter_dictionaries(array: Array) -> Iterator[Array]:
    """Yield the dictionary arrays in `array`, at any nesting depth."""
    if pa.types.is_dictionary(array.type):
        yield array
    elif isinstance(array, pa.ExtensionArray):
        yield from _iter_dictionaries(array.storage)
    elif pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from _iter_dictionaries(member)
    elif pa.types.is_nested(array.type):
        yield from _iter_dictionaries(array.values)


def _count_text_bytes(file: pq.ParquetFile, group: int, chunk: Any, is_exact: bool) -> int:
    """Return the decoded size in bytes of a dictionary-encoded string `chunk`: an upper bound unless `is_exact`.

    Reading the first row loads the whole dictionary, whose longest entry gives the bound.
    """
    total = 0
    for batch in file.iter_batches(1 << 16 if is_exact else 1, [group], [chunk.path_in_schema], use_threads=False):
        for array in (dictionary for column in batch.columns for dictionary in _iter_dictionaries(column)):
            lengths = pc.binary_length(array.dictionary)
            if is_exact:
                total += pc.sum(lengths.take(array.indices)).as_py() or 0
            else:
                total += chunk.num_values * (pc.max(lengths).as_py() or 0)
        if total and not is_exact:
            break
    return total


def check_parquet_size(data: pa.Buffer, metadata: Any, name: str) -> None:
    """Raise an error if the file has too many columns, or if its decoded values would exceed the expansion limit."""
    check_column_count(metadata.num_columns, name)
    widths = [
        column.length or _VALUE_BYTES.get(column.physical_type, 8)
        for column in map(metadata.schema.column, range(metadata.num_columns))
    ]
    size = 0
    dictionary_chunks = []
    for group in range(metadata.num_row_groups):
        for width, chunk in zip(widths, map(metadata.row_group(group).column, range(len(widths))), strict=True):
            size += max(chunk.num_values * width, chunk.total_uncompressed_size)
            if chunk.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings):
                dictionary_chunks.append((group, chunk))
    check_expansion(data.size, size, name, _REMEDY)
    # No string is longer than its column chunk. This bound passes most files without reading any values.
    if is_expansion_allowed(
        data.size,
        size + np.sum([1.0 * chunk.num_values * chunk.total_uncompressed_size for _, chunk in dictionary_chunks]),
    ):
        return
    paths = list({chunk.path_in_schema for _, chunk in dictionary_chunks})
    file = pq.ParquetFile(
        pa.BufferReader(data), metadata=metadata, read_dictionary=paths, arrow_extensions_enabled=False
    )
    if not is_expansion_allowed(
        data.size, size + sum(_count_text_bytes(file, *entry, is_exact=False) for entry in dictionary_chunks)
    ):
        size += sum(_count_text_bytes(file, *entry, is_exact=True) for entry in dictionary_chunks)
        check_expansion(data.size, size, name, _REMEDY)
