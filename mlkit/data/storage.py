"""Columns in their source representation: text, an Arrow array, a pandas series or Python objects.

Conversion happens on read. A column that no command modifies is written from the original.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Ints
from mlkit.core.lazy import lazy
from mlkit.data.arrow_types import (
    Array,
    DataType,
    concat_chunked,
    is_pandas_extension,
    is_text,
    map_chunks,
    normalize_layout,
    to_chunked,
)
from mlkit.data.casting import CAST_ERRORS, cast_to
from mlkit.data.formatting import format_numbers, round_significant
from mlkit.data.lazy_pandas import pd
from mlkit.data.objects import format_objects, format_objects_as_json, get_cell_types, to_typed_array
from mlkit.data.text import TEXT, StringArray, combine_chunks, repeat_string, replace_strings
from mlkit.data.to_text import format_array, format_as_json

Series: TypeAlias = "pd.Series[Any]"


class StoredColumn(ABC):
    """An input column in its source representation."""

    has_markers = True
    """Whether a cell can be a missing-value marker of --na."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def typed_array(self) -> Array | None:
        """The values as a chunked array of their native type, or None if they have no single type."""

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """Return the subset at the indices `rows`."""

    @abstractmethod
    def cast_values(self, values: Array) -> Self:
        """Return `values` as a column of this type, or raise one of `CAST_ERRORS`."""

    @abstractmethod
    def with_cells(self, rows: Ints, cells: Self) -> Self:
        """Return a copy with `cells` at the indices `rows`, which must be ascending."""

    @abstractmethod
    def with_missing(self, rows: Ints) -> Self:
        """Return a copy with missing values at the indices `rows`."""

    def to_text(self, decimal: str | None) -> StringArray:
        """Return the cells as CSV text with the `decimal` mark."""
        return format_array(self.typed_array, decimal)

    def to_json(self) -> StringArray | None:
        """Return each cell as JSON, or None if the cells are untyped text."""
        return None if self.typed_array is None else format_as_json(self.typed_array)

    def to_array(self, decimal: str | None) -> Array:
        """Return a chunked array for the feature types to parse."""
        return self.to_text(decimal) if self.typed_array is None else self._normalized

    def get_string_cells(self) -> StringArray | None:
        """Return the cells if they are strings, which may contain formatted numbers; otherwise None."""
        values = self.to_array(".")
        return values if is_text(values.type) else None

    @lazy
    def _normalized(self) -> Array:
        return map_chunks(self.typed_array, normalize_layout)


def _build_replacement_indices(length: int, rows: Ints) -> Ints:
    """Return each row's index into the concatenation of the `length` old cells and the replacements for `rows`."""
    indices = np.arange(length)
    indices[rows] = length + np.arange(len(rows))
    return indices


@dataclass(frozen=True, eq=False)
class TextColumn(StoredColumn):
    """A column of a CSV file, whose type must be inferred from its text."""

    cells: StringArray

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def typed_array(self) -> None:
        return None

    def to_text(self, decimal: str | None) -> StringArray:
        return to_chunked(self.cells).cast(TEXT)

    def to_array(self, decimal: str | None) -> Array:
        return to_chunked(self.cells)

    def take(self, rows: Ints) -> Self:
        return replace(self, cells=self.to_text(None).take(rows))

    def cast_values(self, values: Array) -> Self:
        return replace(self, cells=format_array(values))

    def with_cells(self, rows: Ints, cells: Self) -> Self:
        return replace(self, cells=replace_strings(self.to_text(None), rows, cells.to_text(None)))

    def with_missing(self, rows: Ints) -> Self:
        return self.with_cells(rows, replace(self, cells=repeat_string("", len(rows))))


@dataclass(frozen=True, eq=False)
class ArrowColumn(StoredColumn):
    """A column stored as an Arrow array, such as one from a Parquet file."""

    values: Array
    field: Any = None
    """The Arrow field with the column's name, metadata and nullability in the source file."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def typed_array(self) -> Array:
        return to_chunked(self.values)

    def take(self, rows: Ints) -> Self:
        return replace(self, values=_take_rows(self.values, pa.array(rows)))

    def cast_values(self, values: Array) -> Self:
        return replace(self, values=cast_to(values, self.values.type))

    def with_cells(self, rows: Ints, cells: Self) -> Self:
        combined = concat_chunked([self.typed_array, cells.typed_array])
        return replace(self, values=_take_rows(combined, pa.array(_build_replacement_indices(len(self), rows))))

    def with_missing(self, rows: Ints) -> Self:
        indices = np.arange(len(self))
        return replace(self, values=_take_rows(self.values, pa.array(indices, mask=np.isin(indices, rows))))


@dataclass(frozen=True, eq=False)
class ComputedColumn(ArrowColumn):
    """Numbers computed by an earlier step, rounded to the digits that they would have in a CSV file."""

    has_markers = False

    @classmethod
    def from_array(cls, values: Array) -> Self:
        """Return a column of numeric or boolean `values`."""
        if pa.types.is_floating(values.type):
            values = pa.array(round_significant(np.asarray(values, float)), from_pandas=True)
        return cls(values)

    def to_array(self, decimal: str | None) -> Array:
        return self.typed_array.cast(pa.float64())

    def to_text(self, decimal: str | None) -> StringArray:
        return to_chunked(format_numbers(np.asarray(self.to_array(decimal)), decimal))

    def to_json(self) -> None:
        return None

    def cast_values(self, values: Array) -> Self:
        return self.from_array(super().cast_values(values).values)


def _take_rows(values: Array, rows: Array) -> Array:
    if values.type in (pa.string_view(), pa.binary_view()):  # Arrow has no take kernel for views
        return map_chunks(values, normalize_layout).take(rows).cast(values.type)
    return values.take(rows)


@dataclass(frozen=True, eq=False)
class PandasColumn(StoredColumn):
    """A column of a data frame."""

    series: Series

    def __len__(self) -> int:
        return len(self.series)

    @lazy
    def typed_array(self) -> Array | None:
        series = self.series
        if isinstance(series.dtype, pd.SparseDtype):
            series = pd.Series(np.asarray(series))
        if isinstance(series.dtype, pd.CategoricalDtype):
            levels = PandasColumn(pd.Series(series.cat.categories))
            values = (
                levels.to_text(".")
                if levels.typed_array is None or is_pandas_extension(levels.typed_array.type)
                else levels.typed_array
            )
            codes = series.cat.codes.to_numpy()
            return to_chunked(pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), combine_chunks(values)))
        if series.dtype == object:
            return to_typed_array(series.to_numpy())
        with suppress(*CAST_ERRORS):  # Arrow supports neither complex numbers nor most third-party dtypes
            return to_chunked(pa.array(series, from_pandas=True))
        return None

    def to_text(self, decimal: str | None) -> StringArray:
        if self.typed_array is None:
            return format_objects(self.series.to_numpy(object), decimal)
        return super().to_text(decimal)

    def to_json(self) -> StringArray:
        if self.typed_array is None or (self.series.dtype == object and pa.types.is_nested(self.typed_array.type)):
            return format_objects_as_json(self.series.to_numpy(object))
        return format_as_json(self.typed_array)

    def get_string_cells(self) -> StringArray | None:
        if self.series.dtype.kind in "biufcmM":
            return None
        if self.typed_array is None:  # numeric cells are no evidence of the format of the string cells
            is_string = np.equal(get_cell_types(self.series.to_numpy(object)), np.array(str))
            return to_chunked(pa.array(self.series.to_numpy(object), TEXT, mask=~is_string))
        return super().get_string_cells()

    def take(self, rows: Ints) -> Self:
        return replace(self, series=self.series.take(rows))

    def _get_value_type(self) -> DataType | None:
        """Return the type that new values must have, or None if they may have any."""
        if self.typed_array is None:
            return None
        data_type = self.typed_array.type
        return data_type.value_type if pa.types.is_dictionary(data_type) else data_type

    def cast_values(self, values: Array) -> Self:
        data_type = self._get_value_type()
        dtype = self.series.dtype
        if pd.api.types.is_object_dtype(dtype):
            # An object column can hold 1.5 alongside integers.
            skips_cast = data_type is None or (pa.types.is_floating(values.type) and pa.types.is_integer(data_type))
            return replace(
                self, series=pd.Series((values if skips_cast else cast_to(values, data_type)).to_pylist(), dtype=object)
            )
        values = values if data_type is None else cast_to(values, data_type)
        if isinstance(dtype, pd.CategoricalDtype):
            return replace(self, series=_to_categorical(values, dtype, self.typed_array))
        if isinstance(dtype, pd.ArrowDtype):
            return replace(self, series=pd.Series(values, dtype=dtype))
        series = values.to_pandas(integer_object_nulls=True)
        return replace(self, series=series.astype(_to_nullable_dtype(dtype) if values.null_count else dtype))

    def with_cells(self, rows: Ints, cells: Self) -> Self:
        old = self.series
        if isinstance(old.dtype, pd.CategoricalDtype):
            old = old.cat.set_categories(cells.series.cat.categories)
        combined = pd.concat([old, cells.series], ignore_index=True)
        return replace(self, series=combined.take(_build_replacement_indices(len(self), rows)))

    def with_missing(self, rows: Ints) -> Self:
        series = self.series.astype(_to_nullable_dtype(self.series.dtype))
        indices = np.arange(len(self))
        indices[rows] = -1
        return replace(self, series=pd.Series(series.array.take(indices, allow_fill=True), dtype=series.dtype))


def _to_nullable_dtype(dtype: Any) -> Any:
    """Return pandas' nullable dtype for an integer or boolean `dtype`, whose values a cast to float would alter."""
    dense = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    return pd.array(np.empty(0, dense)).dtype if isinstance(dense, np.dtype) and dense.kind in "biu" else dtype


def _to_categorical(values: Array, dtype: "pd.CategoricalDtype", column: Array) -> Series:
    """Return `values` as a categorical with the categories of `dtype`, followed by any new ones."""
    existing = column.chunks[0].dictionary
    new = pc.drop_null(values.filter(pc.invert(pc.is_in(values, existing)))).unique()
    codes = pc.index_in(values, pa.concat_arrays([existing, new])).fill_null(-1)
    categories = dtype.categories.append(pd.Index(new.to_pandas())) if len(new) else dtype.categories
    return pd.Series(pd.Categorical.from_codes(np.asarray(codes), categories, bool(dtype.ordered)))


@dataclass(frozen=True, eq=False)
class ObjectColumn(PandasColumn):
    """A column from a workbook or JSON, whose cells may differ in type."""

    @classmethod
    def from_objects(cls, cells: Any) -> Self:
        """Return a column of the Python objects `cells`."""
        return cls(pd.Series(cells, dtype=object, copy=False))
