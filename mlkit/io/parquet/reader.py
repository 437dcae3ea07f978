"""The reader for Parquet files and directories of them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlkit.core.parallel import get_execution_context
from mlkit.data.lazy_pandas import pd
from mlkit.data.provenance import PROVENANCE_ATTRIBUTE
from mlkit.data.storage import ArrowColumn, StoredColumn, TextColumn
from mlkit.data.table import Table
from mlkit.data.text import repeat_string
from mlkit.errors import DataError
from mlkit.io.parquet.sizes import check_parquet_size
from mlkit.io.provenance import ProvenanceLookup
from mlkit.io.sizes import check_cell_sizes
from mlkit.io.source import detect_input_format, join_chunks, read_chunks
from mlkit.io.typed_tables import build_typed_table
from mlkit.log_messages import quote_text
from mlkit.options.shared import ReadOptions

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
BATCH_VALUES = 1 << 19
"""Values per batch. Embeddings load four times as fast as in one batch, in which Arrow's buffers keep growing."""
_HIVE_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SCHEMA_METADATA = re.compile(rb"pandas$|PANDAS_ATTRS$|geo$|ARROW:|org\.apache\.|parquet\.|writer\.")
"""Metadata keys that only describe the schema or the writing program."""


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowMemoryError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise DataError(f"{name} uses a part of Parquet that Arrow cannot read ({error})") from error
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{name} is a damaged or cut-off Parquet file ({str(error).strip()})") from error


def _get_batch_rows(metadata: Any) -> int:
    """Return the number of rows that contain about `BATCH_VALUES` values in the column with the longest lists."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    max_values = max(group.column(index).num_values for index in range(group.num_columns))
    return max(1, int(BATCH_VALUES * group.num_rows // max(max_values, 1)))


def _read_arrow_table(content: bytes, name: str) -> pa.Table:
    data = pa.py_buffer(content)

    def open_file(int96_unit: str) -> pq.ParquetFile:
        source = pa.BufferReader(data)
        return pq.ParquetFile(source, coerce_int96_timestamp_unit=int96_unit, page_checksum_verification=True)

    with _translate_errors(name):
        # Spark's timestamps overflow in nanoseconds after the year 2262.
        file = open_file("us")
        if any(b"pandas." in (field.metadata or {}).get(b"ARROW:extension:name", b"") for field in file.schema_arrow):
            pa.array(pd.PeriodIndex([], freq="D").array)  # makes pandas register its extension types with Arrow
            file = open_file("us")
        check_parquet_size(data, file.metadata, name)
        batches = file.iter_batches(_get_batch_rows(file.metadata), use_threads=get_execution_context().threads > 1)
        columns = pa.Table.from_batches(batches, file.schema_arrow)
        for leaf in map(file.schema.column, range(file.metadata.num_columns)):
            if leaf.physical_type == "INT96" and leaf.path in columns.column_names:
                columns = _restore_nanoseconds(columns, open_file("ns").read([leaf.path]))
        columns.validate(full=True)  # invalid UTF-8 would otherwise fail much later
    return columns


def _restore_nanoseconds(columns: pa.Table, nanoseconds: pa.Table) -> pa.Table:
    """Replace a timestamp column with its `nanoseconds` version, if that is more precise and did not overflow."""
    field = nanoseconds.schema.field(0)
    floored = pc.floor_temporal(nanoseconds[0], unit="microsecond")
    if floored.equals(nanoseconds[0]) or not floored.cast(columns[field.name].type).equals(columns[field.name]):
        return columns
    return columns.set_column(columns.column_names.index(field.name), field, nanoseconds[0])


def _move_index_first(columns: pa.Table) -> tuple[pa.Table, int]:
    """Return `columns` with the stored pandas index first, and the number of index levels."""
    levels = (columns.schema.pandas_metadata or {}).get("index_columns", [])
    if levels and isinstance(levels[0], dict):  # a RangeIndex is stored as start, stop and step
        index_values = np.arange(levels[0]["start"], levels[0]["stop"], levels[0]["step"])
        name = levels[0]["name"] or "__index_level_0__"
        is_default = not levels[0]["name"] and np.array_equal(index_values, np.arange(len(index_values)))
        if is_default or len(index_values) != len(columns) or name in columns.column_names:
            return columns, 0
        return columns.add_column(0, str(name), pa.array(index_values)), 1
    positions = [columns.column_names.index(level) for level in levels if level in columns.column_names]
    return columns.select(
        [*positions, *(index for index in range(columns.num_columns) if index not in positions)]
    ), len(positions)


def _build_table(columns: pa.Table, partitions: list[str], name: str, options: ReadOptions) -> Table:
    if not len(columns):
        raise DataError(f"{name} has no rows")
    columns, level_count = _move_index_first(columns)
    stored: list[StoredColumn] = [
        TextColumn(values.fill_null("")) if field.name in partitions else ArrowColumn(values, field)
        for field, values in zip(columns.schema, columns.columns, strict=True)
    ]
    # An unnamed index gets an empty name, as in the CSV files that pandas writes.
    header = ["" if UNNAMED_INDEX.fullmatch(column_name) else column_name for column_name in columns.column_names]
    table = build_typed_table(header, stored, name, options)
    check_cell_sizes(table)
    metadata = columns.schema.metadata or {}
    attributes = json.loads(metadata.get(b"PANDAS_ATTRS", b"{}"))
    provenance = frozenset(attributes.pop(PROVENANCE_ATTRIBUTE, "").split())
    custom_keys = [*attributes, *(key.decode(errors="replace") for key in metadata if not _SCHEMA_METADATA.match(key))]
    unread_content = tuple(f"the metadata {quote_text(key)}" for key in custom_keys)
    index_names = tuple(table.names[:level_count])
    return replace(
        table,
        identifiers=index_names,
        index_names=index_names,
        metadata=metadata,
        unread_content=unread_content,
        provenance=provenance,
    )


def read_parquet(data: bytes, name: str, options: ReadOptions) -> Table:
    """Read a table from the bytes of a Parquet file."""
    return _build_table(_read_arrow_table(data, name), [], name, options)


def _get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    """Return a sort key that orders part-2 before part-10."""
    return [(int(digits or 0), text) for digits, text in re.findall(r"(\d*)(\D*)", path.as_posix())]


def read_parquet_directory(directory: Path, options: ReadOptions) -> Table:
    """Read all part files under `directory`. A Hive partition such as year=2024 adds a column to its parts."""
    if (directory / "_delta_log").is_dir():
        raise DataError(f"{directory} is a Delta table, whose parts may hold deleted rows", "export it as Parquet")
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    names = sorted(
        (file for file in files if not any(part[0] in "._" for part in file.parts)), key=_get_natural_sort_key
    )
    if not names:
        raise DataError(f"{directory} is a directory with no Parquet files in it")
    parts = []
    partitions = []
    lookup = ProvenanceLookup()
    for name in names:
        chunks = lookup.track_chunks(read_chunks(directory / name))
        head = next(chunks, b"")
        if detect_input_format(head, str(directory / name)) != "parquet":
            raise DataError(f"{directory} is a directory, and {name} in it is not a Parquet file", "name one file")
        part = _read_arrow_table(join_chunks(head, chunks), str(directory / name))
        for key, equals, value in (unquote(level).partition("=") for level in name.parent.parts):
            if equals and key not in part.column_names:
                part = part.append_column(key, repeat_string("" if value == _HIVE_NULL_PARTITION else value, len(part)))
                partitions.append(key)
        parts.append(part)
    try:
        columns = pa.concat_tables(parts, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"the parts of {directory} have columns of different types ({error})") from error
    table = _build_table(columns, partitions, str(directory), options)
    return replace(table, provenance=table.provenance | lookup.column_hashes)
