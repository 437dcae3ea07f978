"""The Parquet writer."""

import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlkit.core.parallel import map_columns
from mlkit.data.arrow_types import Array, DataType, is_list, map_chunks
from mlkit.data.fields import PassthroughField, ResultField
from mlkit.data.result_table import ResultTable
from mlkit.data.storage import ArrowColumn
from mlkit.data.table import normalize_header
from mlkit.errors import DataError

SAMPLE_ROWS = 5000
"""Number of rows sampled to detect repeated values in a float column. Set by hand, to keep the check cheap."""


def _drop_unused_levels(array: Array) -> Array:
    """Return the array with only the dictionary entries that its rows use, in their order, at any nesting depth."""
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        used = pc.drop_null(array.indices.unique()).sort()
        indices = pc.index_in(array.indices, used).cast(data_type.index_type)
        return pa.DictionaryArray.from_arrays(indices, array.dictionary.take(used), ordered=data_type.ordered)
    if pa.types.is_struct(data_type):
        children = list(map(_drop_unused_levels, array.flatten()))
        return pa.StructArray.from_arrays(children, fields=list(data_type), mask=array.is_null())
    if is_list(data_type) or pa.types.is_map(data_type):
        array = array.take(np.arange(len(array)))  # a slice would still hold the other rows' items
        items = _drop_unused_levels(array.values)
        return pa.Array.from_buffers(data_type, len(array), array.buffers()[: data_type.num_buffers], children=[items])
    return array


def _has_dictionary(data_type: DataType) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return bool(pa.types.is_dictionary(data_type)) or any(map(_has_dictionary, children))


def _is_unchanged(field: ResultField, result: ResultTable) -> bool:
    """Return whether `field` has all the cells of its input column, unmodified."""
    if not isinstance(field, PassthroughField) or field.table is not result.source_table:
        return False
    return field.rows is None and field.table.subset_row_numbers is None and field.get_original() is None


def _convert_column(field: ResultField, name: str, result: ResultTable) -> tuple[pa.Field, Array]:
    """Return the Arrow field and the values of `field`. A column from a Parquet input keeps its Arrow field."""
    column = field.to_typed_column(result.style)
    values = column.to_text(result.style.decimal) if column.typed_array is None else column.typed_array
    # Arrow writes a whole dictionary, whichever of its entries the rows still use.
    if _has_dictionary(values.type) and not _is_unchanged(field, result):
        values = map_chunks(values, _drop_unused_levels)
    if not (isinstance(field, PassthroughField) and isinstance(column, ArrowColumn) and column.field is not None):
        return pa.field(name, values.type), values
    return column.field.with_nullable(column.field.nullable or values.null_count > 0), values


def _copy_geo_metadata(result: ResultTable) -> bytes:
    """Return GeoParquet's metadata without bounding boxes, which are coordinates of rows that may be removed."""
    geo = json.loads(result.metadata[b"geo"])
    for column in geo.get("columns", {}).values():
        column.pop("bbox", None)
    return json.dumps(geo).encode()


def _build_metadata(result: ResultTable, schema: pa.Schema) -> dict[bytes, bytes]:
    """Return the input metadata that is still valid. Spark's copy of the schema would hide the new columns."""
    metadata = {}
    input_fields = {
        name: field
        for name, field in zip(schema.names, result.fields, strict=True)
        if isinstance(field, PassthroughField)
    }
    if b"geo" in result.metadata:
        is_unchanged = all(_is_unchanged(field, result) for field in input_fields.values())
        metadata[b"geo"] = result.metadata[b"geo"] if is_unchanged else _copy_geo_metadata(result)
    if b"pandas" in result.metadata:
        pandas_metadata = json.loads(result.metadata[b"pandas"])
        pandas_metadata["index_columns"] = [
            name for name, field in input_fields.items() if field.name in field.table.index_names
        ]
        pandas_metadata["column_indexes"] = []  # the input's names may be numbers or tuples; the output's are strings
        pandas_metadata["columns"] = [
            entry for entry in pandas_metadata["columns"] if entry.get("field_name") in input_fields
        ]
        described_names = [entry["field_name"] for entry in pandas_metadata["columns"]]
        # A RangeIndex, stored only as metadata in the input, is now a column.
        pandas_metadata["columns"] += [
            {"name": result.header[0] or None, "field_name": name, "pandas_type": "int64", "numpy_type": "int64"}
            | {"metadata": None}
            for name in pandas_metadata["index_columns"]
            if name not in described_names
        ]
        metadata[b"pandas"] = json.dumps(pandas_metadata).encode()
    return metadata


def _to_arrow_table(result: ResultTable) -> pa.Table:
    pairs = zip(result.fields, normalize_header(result.header, "the result"), strict=True)
    fields, columns = zip(
        *map_columns(lambda pair: _convert_column(pair[0], pair[1], result), pairs, len(result)), strict=True
    )
    schema = pa.schema(fields)
    return pa.Table.from_arrays(columns, schema=schema.with_metadata(_build_metadata(result, schema)))


def _should_use_dictionary(values: Array) -> bool:
    """Return whether to try dictionary encoding. On continuous floats, the attempt takes as long as the write."""
    sample = values[:SAMPLE_ROWS]
    return values.type not in (pa.float32(), pa.float64()) or len(sample.unique()) < len(sample) / 2


def serialize_parquet(results: Iterable[ResultTable]) -> memoryview:
    """Serialise `results`, which must have the same columns, as one Parquet file."""
    table = pa.concat_tables(map(_to_arrow_table, results), promote_options="permissive")
    file = pa.BufferOutputStream()
    dictionary_columns = [
        name for name, values in zip(table.column_names, table.columns, strict=True) if _should_use_dictionary(values)
    ]
    try:
        pq.write_table(table, file, use_dictionary=dictionary_columns, write_page_checksum=True)
    except pa.ArrowNotImplementedError as error:
        raise DataError(f"Parquet cannot hold the result ({error})", "write it as CSV or JSON") from error
    return memoryview(file.getvalue())
