"""Conversion of data frames to tables, and of result tables to data frames."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mlkit.data.arrow_types import DataType, is_pandas_extension, is_text
from mlkit.data.fields import NumberStyle, PassthroughField, ResultField
from mlkit.data.lazy_pandas import pd
from mlkit.data.provenance import PROVENANCE_ATTRIBUTE
from mlkit.data.result_table import ResultTable
from mlkit.data.storage import ArrowColumn, ObjectColumn, PandasColumn, Series
from mlkit.data.table import Table
from mlkit.io.sizes import check_column_count
from mlkit.io.typed_tables import build_typed_table
from mlkit.options.shared import ReadOptions

MAX_EXACT_FLOAT = 2**53
"""An IEEE 754 double represents every integer up to this one exactly."""


def read_frame(frame: "pd.DataFrame", source: str, options: ReadOptions) -> Table:
    """Return a table with the columns and the index of `frame`."""
    check_column_count(len(frame.columns), source)
    columns = [PandasColumn(series) for _, series in frame.items()]
    table = build_typed_table(list(frame.columns), columns, source, options)
    return replace(table, index=frame.index, provenance=frozenset(frame.attrs.get(PROVENANCE_ATTRIBUTE, "").split()))


def _get_nullable_dtype(data_type: DataType) -> Any:
    """Return the nullable pandas dtype that holds every value of `data_type`, or None for Arrow's default."""
    if pa.types.is_integer(data_type) or pa.types.is_boolean(data_type) or data_type in (pa.float32(), pa.float64()):
        return pd.array(pa.array([], data_type).to_numpy(zero_copy_only=False)).dtype
    if is_text(data_type):
        return pd.StringDtype(na_value=np.nan)
    if pa.types.is_timestamp(data_type) or pa.types.is_duration(data_type):
        return None
    return None if pa.types.is_dictionary(data_type) or is_pandas_extension(data_type) else pd.ArrowDtype(data_type)


def _to_series(field: ResultField, style: NumberStyle) -> Series:
    column = field.to_frame_column(style)
    if isinstance(column, PandasColumn) and (type(column) is not ObjectColumn or column.typed_array is None):
        return column.series
    values = column.typed_array
    assert values is not None
    is_from_parquet = isinstance(field, PassthroughField) and type(field.table.columns[field.name]) is ArrowColumn
    series: Series = values.to_pandas(types_mapper=_get_nullable_dtype)
    if is_from_parquet or series.dtype.kind not in "biuf" or isinstance(series.dtype, pd.ArrowDtype):
        return series
    # Use the dtypes of pandas.read_csv, unless an integer would lose precision or a boolean column has nulls.
    if values.null_count and (series.dtype.kind == "b" or not series.abs().max() <= MAX_EXACT_FLOAT):
        return series
    return pd.Series(values.to_numpy())


def to_data_frame(result: ResultTable) -> "pd.DataFrame":
    """Convert `result` to a data frame, with the index of the input frame, if any."""
    index = pd.RangeIndex(len(result)) if result.index is None else result.index
    columns = {
        position: _to_series(field, result.style).reset_index(drop=True) for position, field in enumerate(result.fields)
    }
    frame = pd.DataFrame(columns, copy=False).set_axis(result.header, axis="columns").set_axis(index)
    frame.attrs = {PROVENANCE_ATTRIBUTE: " ".join(sorted(result.provenance))} if result.provenance else {}
    return frame
