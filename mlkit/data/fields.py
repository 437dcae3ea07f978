"""The columns of a result, converted to text or to typed values only when a writer requests them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import AnyArray, Floats, Ints, Mask
from mlkit.data.arrow_types import Array, DataType, is_datetime, is_time
from mlkit.data.casting import CAST_ERRORS, cast_to
from mlkit.data.column import Column
from mlkit.data.edits import convert_categories
from mlkit.data.features.base import Feature
from mlkit.data.formatting import format_numbers
from mlkit.data.identifiers import is_identifier_name, is_unnamed
from mlkit.data.lazy_pandas import pd
from mlkit.data.levels import to_level_indices
from mlkit.data.lossless import convert_for_file, convert_for_frame
from mlkit.data.storage import ArrowColumn, ComputedColumn, ObjectColumn, PandasColumn, StoredColumn, TextColumn
from mlkit.data.table import Notation, Table
from mlkit.data.text import TEXT, StringArray, nullify_empty_strings, to_string_array
from mlkit.errors import DataError

MAX_COMPACT_BYTES = 1 << 30
"""Maximum text size kept with Arrow's 32-bit offsets: half of their range, as a safety margin."""


class NumberStyle(NamedTuple):
    """The decimal mark and the number of decimal places with which numbers are written."""

    decimal: str | None = "."
    decimals: int | None = None


class ResultField(ABC):
    """One column of a result, available to a writer as text or as typed values."""

    is_quote_free = False
    """True if no cell can need quoting."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def to_text(self, rows: slice, style: NumberStyle) -> StringArray:
        """Return the slice `rows` as CSV cells."""

    @abstractmethod
    def to_typed_column(self, style: NumberStyle) -> StoredColumn:
        """Return all rows for a typed format. The result is never a `TextColumn`."""

    @abstractmethod
    def take(self, rows: Ints) -> "ResultField":
        """Return the subset at the indices `rows`."""

    def to_frame_column(self, style: NumberStyle) -> StoredColumn:
        """Return all rows for a data frame."""
        return self.to_typed_column(style)

    def to_stored_column(self, style: NumberStyle) -> StoredColumn:
        """Return all rows as a column of the next step's input."""
        return TextColumn(self.to_text(slice(None), style))

    def to_json(self, style: NumberStyle) -> StringArray | None:
        """Return each cell as JSON, or None if the type must be inferred from the text."""
        return None

    @property
    def cell_bytes(self) -> int:
        """The approximate size of a cell's text, in bytes."""
        return 0


@dataclass(frozen=True)
class NumberField(ResultField):
    """A field of computed numbers."""

    values: AnyArray
    transform: Callable[[AnyArray], AnyArray] = np.asarray
    """A function applied one slice at a time, so that a large table is never held twice."""
    display_decimals: int | None = None
    """The decimal places that a workbook displays (it stores every digit). None uses the writer's default."""

    def __len__(self) -> int:
        return len(self.values)

    def get_values(self, rows: slice) -> AnyArray:
        """Return the transformed values of the slice `rows`."""
        return self.transform(self.values[rows])

    def to_text(self, rows: slice, style: NumberStyle) -> StringArray:
        return format_numbers(self.get_values(rows), *style)

    def to_typed_column(self, style: NumberStyle) -> StoredColumn:
        numbers = self.get_values(slice(None))
        if style.decimals is not None and numbers.dtype != bool:
            numbers = numbers.round(style.decimals)
        return PandasColumn(pd.Series(numbers, copy=np.may_share_memory(numbers, self.values)))

    def to_stored_column(self, style: NumberStyle) -> StoredColumn:
        return ComputedColumn.from_array(self.to_typed_column(style).typed_array)

    def take(self, rows: Ints) -> ResultField:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class IntegerField(NumberField):
    """A field of integers, stored as floats to allow missing values."""

    def to_typed_column(self, style: NumberStyle) -> StoredColumn:
        return PandasColumn(pd.Series(self.values).astype("Int64" if np.isnan(self.values).any() else "int64"))


@dataclass(frozen=True)
class TextField(ResultField):
    """A field of generated text."""

    cells: StringArray

    def __len__(self) -> int:
        return len(self.cells)

    def to_text(self, rows: slice, style: NumberStyle) -> StringArray:
        return self.cells[rows].cast(TEXT)

    def to_typed_column(self, style: NumberStyle) -> StoredColumn:
        return ArrowColumn(nullify_empty_strings(self.cells.cast(TEXT)))

    def take(self, rows: Ints) -> ResultField:
        return replace(self, cells=self.cells.take(rows))

    @property
    def cell_bytes(self) -> int:
        distinct = self.cells.dictionary if isinstance(self.cells, pa.DictionaryArray) else self.cells
        return int(distinct.get_total_buffer_size() // max(len(distinct), 1))


@dataclass(frozen=True)
class EscapedTextField(TextField):
    """A text field in which formula-like cells are escaped with a leading apostrophe."""

    unescaped: StringArray
    """The unescaped texts, for workbooks, where a text cell is never evaluated as a formula."""

    def take(self, rows: Ints) -> ResultField:
        return replace(self, cells=self.cells.take(rows), unescaped=self.unescaped.take(rows))


class InputField(ResultField):
    """A field whose cells are copies of an input column's cells."""

    name: str
    """The name of the input column."""
    declared: Feature | None
    """The feature type that an option such as --categorical declares for that column."""

    @property
    def is_nominal(self) -> bool:
        """Whether the cells are identifiers or declared labels, which stay text even if they look like numbers."""
        if self.declared:
            return not self.declared.is_quantity
        return is_identifier_name(self.name) and not is_unnamed(self.name)

    @abstractmethod
    def _convert(self, style: NumberStyle, convert_text: Callable[[Column, bool], Array]) -> StoredColumn:
        """Return all rows with a type, which `convert_text` chooses if the cells have none."""

    def to_typed_column(self, style: NumberStyle) -> StoredColumn:
        return self._convert(style, convert_for_file)

    def to_frame_column(self, style: NumberStyle) -> StoredColumn:
        return self._convert(style, convert_for_frame)


@dataclass(frozen=True)
class CategoryField(InputField, TextField):
    """A field whose cells index a dictionary of input texts, such as predicted classes.

    In a typed format they take the type of the input column; failing that, their type in the training rows;
    failing that, the type inferred from their text.
    """

    name: str
    column: Column | None = None
    training_type: DataType | None = None
    declared: Feature | None = None

    @classmethod
    def from_levels(
        cls, feature: Feature, codes: Floats, column: Column | None, training_type: DataType
    ) -> "CategoryField":
        """Return a field with the levels of `feature` that `codes` denote."""
        indices = to_level_indices(codes, feature.categories)
        cells = pa.DictionaryArray.from_arrays(indices, to_string_array([*feature.categories, ""]))
        return cls(cells, feature.name, column, training_type)

    def _cast_to_known_type(self) -> StoredColumn | None:
        texts = self.cells.dictionary
        indices = np.asarray(self.cells.indices)
        used, indices = np.unique(indices, return_inverse=True)
        texts = texts.take(used)
        if self.column and self.column.has_typed_values:
            with suppress(DataError):
                return convert_categories(self.column, texts).take(indices)
        if self.training_type is not None:
            with suppress(*CAST_ERRORS):
                values = nullify_empty_strings(texts)
                return ArrowColumn(cast_to(values, self.training_type).take(indices))
        return None

    def _convert(self, style: NumberStyle, convert_text: Callable[[Column, bool], Array]) -> StoredColumn:
        def convert(cells: StoredColumn) -> StoredColumn:
            if not isinstance(cells, TextColumn):
                return cells
            table = Table({"cells": cells}, ["cells"], "", Notation(style.decimal, no_default_na=True))
            return ArrowColumn(convert_text(Column(table, "cells"), self.is_nominal))

        if (typed := self._cast_to_known_type()) is not None:
            return convert(typed)
        return convert(TextColumn(self.cells.dictionary)).take(np.asarray(self.cells.indices))

    def to_json(self, style: NumberStyle) -> StringArray | None:
        typed = self._cast_to_known_type()
        return None if typed is None else typed.to_json()


@dataclass(frozen=True)
class PassthroughField(InputField):
    """An input column, in which some cells may have been filled or cleared."""

    table: Table
    name: str
    rows: Ints | None = None
    """The indices of the rows to write. None means all."""
    declared: Feature | None = None

    @classmethod
    def from_edited_cells(cls, table: Table, name: str, cells: StoredColumn) -> "PassthroughField":
        """Return the column `name` of `table` with new `cells`, which may need quoting even if the old did not."""
        originals = {name: table.columns[name], **table.originals}
        return cls(replace(table.with_edited_columns({name: cells}), originals=originals), name)

    def get_original(self) -> StoredColumn | None:
        """Return the cells as they were before any command changed them, or None if none did."""
        cells = self.table.originals.get(self.name)
        return cells if cells is None or self.rows is None else cells.take(self.rows)

    def is_changed(self) -> Mask:
        """Return a mask of the rows whose cell a command has filled, repaired or cleared."""
        if (old := self.get_original()) is None:
            return np.zeros(len(self), bool)
        new = self.to_stored_column(NumberStyle())
        if old.typed_array is not None and new.typed_array is not None and old.typed_array.type == new.typed_array.type:
            data_type = new.typed_array.type
            if is_datetime(data_type) or is_time(data_type):  # one new cell can add seconds to the text of all
                differs = pc.not_equal(old.typed_array, new.typed_array)
                return np.asarray(pc.coalesce(differs, pc.xor(old.typed_array.is_null(), new.typed_array.is_null())))
        decimal = self.table.notation.decimal
        return np.asarray(pc.not_equal(old.to_text(decimal), new.to_text(decimal)))

    def __len__(self) -> int:
        return len(self.table if self.rows is None else self.rows)

    @property
    def is_quote_free(self) -> bool:  # type: ignore[override]
        """Whether no cell can need quoting."""
        return not self.table.dialect.has_quotes and isinstance(self._stored, TextColumn)

    @property
    def _stored(self) -> StoredColumn:
        return self.table.columns[self.name]

    def to_stored_column(self, style: NumberStyle) -> StoredColumn:
        return self._stored if self.rows is None else self._stored.take(self.rows)

    def materialize_text(self, style: NumberStyle) -> TextField:
        """Convert all rows to text at once, since taking rows from a chunked array copies the whole array."""
        stored = self._stored
        # Widening the offsets costs time and memory, so the file's text is left as is where possible.
        if isinstance(stored, TextColumn) and stored.cells.get_total_buffer_size() <= MAX_COMPACT_BYTES:
            return TextField(stored.cells if self.rows is None else stored.cells.take(self.rows))
        return TextField(self.to_stored_column(style).to_text(style.decimal))

    def to_text(self, rows: slice, style: NumberStyle) -> StringArray:
        if isinstance(self._stored, TextColumn):
            return self.materialize_text(style).to_text(rows, style)
        return self.take(np.arange(len(self))[rows]).materialize_text(style).cells

    def _convert(self, style: NumberStyle, convert_text: Callable[[Column, bool], Array]) -> StoredColumn:
        stored = self._stored
        if isinstance(stored, TextColumn) or (isinstance(stored, ObjectColumn) and stored.typed_array is None):
            stored = ArrowColumn(convert_text(Column(self.table, self.name), self.is_nominal))
        return stored if self.rows is None else stored.take(self.rows)

    def to_json(self, style: NumberStyle) -> StringArray | None:
        return None if isinstance(self._stored, TextColumn) else self.to_stored_column(style).to_json()

    def take(self, rows: Ints) -> "PassthroughField":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])


@dataclass(frozen=True)
class TimeField(ResultField):
    """A field of predicted durations or times of day, in the format and, if any, the type of the labels."""

    feature: Feature
    seconds: Floats
    training_type: DataType | None

    def __len__(self) -> int:
        return len(self.seconds)

    def to_text(self, rows: slice, style: NumberStyle) -> StringArray:
        return self.feature.format_cells(self.seconds[rows, None], *style)

    def to_typed_column(self, style: NumberStyle) -> StoredColumn:
        if self.training_type is None or not is_time(self.training_type):
            return TextField(self.to_text(slice(None), style)).to_typed_column(style)
        return ArrowColumn(cast_to(self.feature.to_arrow(self.seconds[:, None]), self.training_type))

    def take(self, rows: Ints) -> ResultField:
        return replace(self, seconds=self.seconds[rows])
