"""Row-wise concatenation of result tables with the same columns, such as the rows selected from each chunk."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlkit.data.arrow_types import concat_chunked
from mlkit.data.chunks import concat_tables
from mlkit.data.fields import (
    CategoryField,
    EscapedTextField,
    NumberField,
    NumberStyle,
    PassthroughField,
    ResultField,
    TextField,
    TimeField,
)
from mlkit.data.result_table import ResultTable
from mlkit.data.storage import ArrowColumn, StoredColumn, TextColumn
from mlkit.data.table import Table
from mlkit.data.text import TEXT, StringArray, combine_chunks


def _concat_texts(parts: Sequence[StringArray]) -> StringArray:
    return concat_chunked([part.cast(TEXT) for part in parts], TEXT)


def _concat_columns(columns: Sequence[Any], style: NumberStyle) -> StoredColumn:
    first: StoredColumn = columns[0]
    if len(columns) == 1:
        return first
    types = {(type(column), None if column.typed_array is None else column.typed_array.type) for column in columns}
    if isinstance(first, ArrowColumn) and len(types) == 1:
        return replace(first, values=concat_chunked(column.typed_array for column in columns))
    return TextColumn(_concat_texts([column.to_text(style.decimal) for column in columns]))


def _concat_passthrough(fields: Sequence[PassthroughField], style: NumberStyle) -> PassthroughField:
    name = fields[0].name
    source = fields[0].table
    cells = [field.to_stored_column(style) for field in fields]
    before = [field.get_original() for field in fields]
    originals = {}
    if any(old is not None for old in before):
        before = [new if old is None else old for old, new in zip(before, cells, strict=True)]
        originals[name] = _concat_columns(before, style)
    table = Table(
        {name: _concat_columns(cells, style)},
        [name],
        source.source,
        source.notation.resolve_for_column(name, source.lookup),
        replace(source.dialect, has_quotes=True),
        index_names=source.index_names,
        originals=originals,
    )
    return PassthroughField(table, name, declared=fields[0].declared)


def concat_fields(fields: Sequence[Any], style: NumberStyle) -> ResultField:
    """Concatenate `fields` of one class, without retaining references to unselected rows."""
    first = fields[0]
    if isinstance(first, PassthroughField):
        return _concat_passthrough(fields, style)
    if isinstance(first, NumberField):
        return replace(
            first, values=np.concatenate([field.get_values(slice(None)) for field in fields]), transform=np.asarray
        )
    if isinstance(first, TimeField):
        return replace(first, seconds=np.concatenate([field.seconds for field in fields]))
    assert isinstance(first, TextField)
    texts = _concat_texts([field.cells for field in fields])
    if isinstance(first, CategoryField):
        column = first.column if first.column and first.column.has_typed_values else None
        return replace(first, cells=combine_chunks(texts).dictionary_encode(), column=column)
    if isinstance(first, EscapedTextField):
        return EscapedTextField(texts, _concat_texts([field.unescaped for field in fields]))
    return replace(first, cells=texts)


def _concat_sources(results: Sequence[ResultTable]) -> Table | None:
    """Concatenate the source rows of `results`, preserving their row numbers."""
    tables = [
        result.source_table if result.source_rows is None else result.source_table.take(result.source_rows)
        for result in results
        if result.source_table is not None
    ]
    if len(tables) < 2:
        return next(iter(tables), None)
    return replace(
        concat_tables(tables),
        encoded_values={},
        originals={},
        subset_row_numbers=np.concatenate([table.row_numbers for table in tables]),
    )


def concat_results(results: Sequence[ResultTable]) -> ResultTable:
    """Concatenate `results` without retaining unselected rows. If there are several, the input must be CSV."""
    first = results[0]
    fields = [concat_fields(column, first.style) for column in zip(*(result.fields for result in results), strict=True)]
    return replace(first, fields=fields, source_table=_concat_sources(results), source_rows=None)
