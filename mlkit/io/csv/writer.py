"""The CSV writer, which formats batches of rows in parallel."""

import codecs
from collections.abc import Iterator
from itertools import groupby
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import iter_slices
from mlkit.core.parallel import parallel_imap
from mlkit.data.fields import NumberField, ResultField, TextField
from mlkit.data.formatting import format_rows
from mlkit.data.result_table import ResultTable
from mlkit.data.text import (
    TEXT,
    StringArray,
    get_byte_views,
    join_strings,
    match_regex,
    select_strings,
    to_string_array,
)

BATCH_CELLS = 1 << 17
"""Approximate number of cells per batch. Set by hand, to trade memory against call overhead."""
MAX_BATCH_BYTES = 1 << 23
"""Approximate maximum size of a batch's text. Set by hand, to bound the memory for long cells."""
MIN_BATCH_ROWS = 256
"""In a very wide table, call overhead would dominate smaller batches. Set by hand."""


def iter_row_batches(columns: list[ResultField]) -> Iterator[slice]:
    """Return the row slices of the batches in which `columns` are written."""
    batch_rows = max(MIN_BATCH_ROWS, BATCH_CELLS // len(columns))
    return iter_slices(
        len(columns[0]), min(batch_rows, MAX_BATCH_BYTES // (1 + sum(column.cell_bytes for column in columns)))
    )


def _quote_cells(texts: StringArray, delimiter: str, is_single_column: bool) -> StringArray:
    """Quote `texts` where needed. In a single column, also quote those that are empty or contain any delimiter."""
    pattern = rf'[\x{ord(delimiter):02x}"\r\n]'
    if is_single_column:
        pattern += r"|^$|[,;\t|]"
    elif not any(byte in part for part in map(bytes, get_byte_views(texts)) for byte in f'{delimiter}"\r\n'.encode()):
        return texts
    return select_strings(
        match_regex(texts, pattern), join_strings('"', pc.replace_substring(texts, '"', '""'), '"'), texts
    )


def _join_columns(columns: list[StringArray], delimiter: str) -> StringArray:
    """Join input `columns` row by row, which is faster before their offsets are widened to 64 bits."""
    if all(cells.type == pa.string() for cells in columns) and len(columns) > 1:
        return pc.binary_join_element_wise(*columns, delimiter).cast(TEXT)
    return join_strings(*columns, separator=delimiter)


def serialize_csv(result: ResultTable, with_header: bool = True) -> Iterator[bytes | memoryview]:
    """Yield `result` as the bytes of a CSV file in its dialect."""
    delimiter = result.dialect.delimiter
    style = result.style
    is_single_column = len(result.fields) == 1
    if with_header:
        names = _quote_cells(to_string_array(map(str, result.header)), delimiter, is_single_column).to_pylist()
        yield codecs.BOM_UTF8 * result.dialect.has_bom + (delimiter.join(names) + "\n").encode()
    columns = result.prepare_fields(style)

    def classify_column(index: int) -> str:
        if is_single_column:
            return "needs_quoting"
        if isinstance(columns[index], NumberField) and style.decimal != delimiter:
            return "numbers"
        return "quote_free" if result.fields[index].is_quote_free else "needs_quoting"

    groups = [
        (category, [columns[index] for index in group])
        for category, group in groupby(range(len(columns)), classify_column)
    ]

    def serialize_batch(rows: slice) -> list[memoryview]:
        parts = []
        for category, group in groups:
            if category == "numbers":
                matrix = np.stack([cast(NumberField, column).get_values(rows) for column in group], axis=1)
                parts.append(format_rows(matrix, delimiter, *style))
            elif category == "quote_free":
                parts.append(_join_columns([cast(TextField, column).cells[rows] for column in group], delimiter))
            else:
                parts += [_quote_cells(column.to_text(rows, style), delimiter, is_single_column) for column in group]
        parts[-1] = join_strings(parts[-1], "\n")
        return get_byte_views(join_strings(*parts, separator=delimiter) if len(parts) > 1 else parts[0])

    for parts in parallel_imap(serialize_batch, iter_row_batches(columns)):
        yield from parts
