"""Replacement cells for an input column, in that column's type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints
from mlkit.data.arrow_types import Array, is_text
from mlkit.data.casting import CAST_ERRORS
from mlkit.data.column import Column
from mlkit.data.features.base import Feature
from mlkit.data.levels import make_level_keys
from mlkit.data.storage import ArrowColumn, PandasColumn, StoredColumn, TextColumn
from mlkit.data.text import StringArray, nullify_empty_strings
from mlkit.data.to_text import format_array
from mlkit.errors import DataError
from mlkit.log_messages import format_list


def convert_categories(column: Column, texts: StringArray) -> StoredColumn:
    """Convert the category names `texts` to the type of `column`. An empty string is a missing value."""
    stored = column.stored
    if isinstance(stored, TextColumn):
        return TextColumn(texts)
    values = nullify_empty_strings(texts)
    if stored.typed_array is not None and is_text(stored.typed_array.type):
        return _cast_to_column(column, values)
    # Copying an existing cell works for every type, including those that cannot be parsed from text.
    indices = pc.index_in(make_level_keys(values), make_level_keys(column.distinct_texts), skip_nulls=True)
    if indices.null_count > values.null_count:
        return _cast_to_column(column, values)
    cells = stored.take(column.first_rows[np.asarray(indices.fill_null(0))])
    return cells.with_missing(np.flatnonzero(indices.is_null())) if indices.null_count else cells


def convert_values(column: Column, feature: Feature, values: Floats, decimals: int | None) -> StoredColumn:
    """Convert the (rows, width) `values` of `feature` to the type of `column`."""
    typed = column.stored.typed_array
    is_textual = isinstance(column.stored, TextColumn) or (typed is not None and is_text(column.array.type))
    if is_textual or (array := feature.to_arrow(values)) is None:
        return convert_categories(column, feature.format_cells(values, column.notation.decimal, decimals))
    if decimals is not None and pa.types.is_floating(array.type):
        array = pc.round(array, decimals)
    return _cast_to_column(column, array)


def _cast_to_column(column: Column, values: Array) -> StoredColumn:
    stored = column.stored
    try:
        if column.has_typed_values or not _is_placeholder_type(column.array.type, values.type):
            return stored.cast_values(values)
    except CAST_ERRORS as error:
        cause = f"{column.table.source}, column {column.name}: its type, {column.array.type}, cannot hold the new cells"
        examples = format_list(format_array(values).unique()[:4].to_pylist(), 3)
        raise DataError(f"{cause} ({examples})", "give the column the type that the training rows have") from error
    if isinstance(stored, PandasColumn):
        series = values.to_pandas()
        return type(stored)(series.astype(object) if stored.series.dtype == object else series)
    return ArrowColumn(values)


def _is_placeholder_type(column_type: pa.DataType, value_type: pa.DataType) -> bool:
    """Return whether `column_type` is merely the default of pandas or Arrow for an all-missing column."""
    return bool(
        pa.types.is_null(column_type) or (pa.types.is_floating(column_type) and not pa.types.is_floating(value_type))
    )


def replace_column_cells(column: Column, rows: Ints, cells: StoredColumn) -> StoredColumn:
    """Return `column` with `cells`, from `convert_categories` or `convert_values`, at the indices `rows`."""
    stored = column.stored
    if not isinstance(stored, TextColumn) and not column.has_typed_values:
        # An empty column takes the type of its new cells.
        stored = cells.take(np.zeros(len(stored), np.intp)).with_missing(np.arange(len(stored)))
    return stored.with_cells(rows, cells)
