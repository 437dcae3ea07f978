"""The workbook reader.

Worksheets also contain titles, footnotes and totals, so the CSV reader locates the header and the data rows in a
text copy of the worksheet. The cell values are taken from the worksheet itself, with their types.
"""

import datetime
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.data.fields import TextField
from mlkit.data.lazy_pandas import pd
from mlkit.data.objects import ObjectArray
from mlkit.data.result_table import ResultTable
from mlkit.data.storage import ObjectColumn
from mlkit.data.table import SheetAnchor, Table, normalize_header
from mlkit.io.csv.reader import allow_long_cells, read_csv
from mlkit.io.csv.sniff import sniff_layout
from mlkit.io.csv.writer import serialize_csv
from mlkit.io.typed_tables import apply_notation
from mlkit.io.workbook.grid import WorksheetGrid, make_empty_sheet_error, read_grid
from mlkit.options.shared import ReadOptions

MAX_EXACT_INTEGER = 1e15
"""A spreadsheet keeps 15 significant digits."""
HEADER_SEARCH_ROWS = 200
"""Rows searched for the header, from the first value or --skip-rows. Set by hand, to exceed the CSV sample."""


def _to_csv(cells: ObjectArray) -> bytes:
    """Serialise `cells` with one line per row, so that line numbers equal the worksheet's row numbers."""
    if not len(cells):
        return b""
    columns = (ObjectColumn.from_objects(column).to_text(".") for column in cells.T)
    fields = [TextField(pc.replace_substring_regex(texts, r"[\r\n\0]", " ").combine_chunks()) for texts in columns]
    return b"".join(serialize_csv(ResultTable(list(range(len(fields))), list(fields)), with_header=False))


def _fill_merged_cells(grid: WorksheetGrid, first_row: int) -> None:
    """Copy each merged cell's value to all of its rows. Ranges that start above `find_first_row` are unchanged."""
    for (top, column), (bottom, _) in grid.merges:
        if first_row <= top < grid.cells.shape[0] and column < grid.cells.shape[1]:
            grid.cells[top : bottom + 1, column] = grid.cells[top, column]


def _build_column(cells: ObjectArray) -> ObjectColumn:
    """Build a column, converting integral floats to integers and dates to timestamps. Workbooks distinguish neither."""
    column = ObjectColumn.from_objects(cells)
    if column.typed_array is None:
        return column
    if pa.types.is_floating(column.typed_array.type):
        numbers = column.typed_array.to_numpy()
        is_present = ~np.isnan(numbers)
        if (numbers[is_present] % 1 == 0).all() and (np.abs(numbers[is_present]) < MAX_EXACT_INTEGER).all():
            return ObjectColumn.from_objects(
                np.where(is_present, np.nan_to_num(numbers).astype(np.int64).astype(object), None)
            )
    if pa.types.is_date(column.typed_array.type):
        return ObjectColumn.from_objects(
            column.typed_array.cast(pa.timestamp("us")).to_numpy().astype(datetime.datetime)
        )
    return column


def read_workbook(data: bytes, source: str, options: ReadOptions) -> Table:
    """Read a table with typed cells from one worksheet of the workbook `data`."""
    grid = read_grid(data, source, options.sheet)
    is_filled = pd.notna(grid.cells)
    if not is_filled.any():
        raise make_empty_sheet_error(grid.name, source)
    corner = SheetAnchor(grid.name, int(is_filled.any(axis=0).argmax()))
    cells = grid.cells[:, corner.first_column :]
    csv_options = replace(options, delimiter=",", decimal=".")
    top_rows = cells[: max(int(is_filled.any(axis=1).argmax()), options.skip_rows or 0) + HEADER_SEARCH_ROWS]
    with allow_long_cells():
        layout = sniff_layout(_to_csv(top_rows), source, csv_options, ReadOptions())
    _fill_merged_cells(grid, layout.line - 1 + (options.header_rows or 1) - 1)
    # Below the header most columns have one type, which makes their conversion to text much faster.
    table = read_csv(_to_csv(top_rows) + _to_csv(cells[len(top_rows) :]), source, csv_options, ReadOptions(), corner)
    assert table.first_line is not None
    rows = table.first_line - 1 + (np.arange(len(table)) if table.positions is None else table.positions)
    header = list(table.header)
    if layout.has_header:  # the text copy has lost any line breaks in the names
        header_cells = cells[layout.header_line - 1]
        header = [
            original if isinstance(original, str) else parsed
            for original, parsed in zip(header_cells, header, strict=False)
        ]
    columns = {name: _build_column(cells[rows, index]) for index, name in enumerate(normalize_header(header, source))}
    dialect = replace(table.dialect, has_quotes=True)
    unread_content = (*grid.unread_content, *table.unread_content)
    table = replace(table, columns=columns, header=header, dialect=dialect, unread_content=unread_content)
    return apply_notation(table, options)
