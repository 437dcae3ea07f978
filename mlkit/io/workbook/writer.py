"""The .xlsx writer, with a frozen header, fitted column widths, and highlighting of changed cells."""

import io
import re
import shutil
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxturbo

from mlkit import limits
from mlkit.core.parallel import map_columns
from mlkit.data.concatenation import concat_results
from mlkit.data.fields import PassthroughField, ResultField
from mlkit.data.lazy_pandas import pd
from mlkit.data.objects import ObjectArray, get_cell_types
from mlkit.data.result_table import ResultTable
from mlkit.data.table import SheetAnchor
from mlkit.data.text import TEXT, StringArray, match_regex, to_string_array
from mlkit.errors import DataError
from mlkit.io.sizes import check_worksheet_size
from mlkit.io.workbook.typed_cells import GENERAL_FORMAT, WorksheetColumn, to_worksheet_column

CHANGED_FILL = "#FFF2CC"
"""Light yellow, one of Excel's standard fills."""
HEADER_FORMAT = {"bold": True, "bg_color": "#F2F2F2", "num_format": "@"}
CELL_MARGIN = 2
"""Extra column width, in characters. Set by hand, since glyphs differ in width."""
HEADER_MARGIN = 4
"""Extra header width, in characters, for bold type and the filter button. Set by hand."""
MAX_COLUMN_WIDTH = 60
"""In characters. Set by hand, so that other columns remain visible."""
COMPRESSION_LEVEL = 3
"""zlib's higher levels take much longer on a sheet's XML, and gain little."""
MAX_SHEET_NAME_LENGTH = 31
"""Excel's limit, in characters."""

_DEFAULT_ORIGIN = SheetAnchor("Sheet1", 0)
_PROPERTIES_PART = "docProps/core.xml"


def _extract_strings(values: ObjectArray) -> StringArray:
    return pa.array(values, TEXT, mask=np.not_equal(get_cell_types(values), np.array(str))).fill_null("")


def _check_lengths(texts: StringArray, name: str) -> None:
    # Excel counts a character beyond the Basic Multilingual Plane, such as an emoji, as two.
    rows = np.flatnonzero(np.asarray(pc.binary_length(texts)) > limits.MAX_SHEET_CELL_CHARS)
    long_texts = texts.take(rows)
    lengths = np.asarray(
        pc.add(pc.utf8_length(long_texts), pc.count_substring_regex(long_texts, r"[\x{10000}-\x{10FFFF}]"))
    )
    if (is_too_long := lengths > limits.MAX_SHEET_CELL_CHARS).any():
        row = int(rows[is_too_long.argmax()])
        location = f"row {row:,} of the column {name}" if row else "a column's name"
        cause = f"a workbook's cell holds {limits.MAX_SHEET_CELL_CHARS:,} characters, and {location} has more"
        raise DataError(cause, "write the result as .csv or .parquet")


def _get_column_letters(column: int) -> str:
    return _DEFAULT_ORIGIN.format_address(0, column).removeprefix(f"{_DEFAULT_ORIGIN.sheet}!").removesuffix("0")


def _build_cell_overrides(field: ResultField, column: WorksheetColumn, letters: str) -> dict[str, Any]:
    """Return, by address, the cells that were changed or whose number format differs from their column's."""
    is_changed = field.is_changed() if isinstance(field, PassthroughField) else np.zeros(len(field), bool)
    formats = np.full(len(field), column.number_format, object) if column.cell_formats is None else column.cell_formats
    rows = np.flatnonzero(is_changed | (formats != column.number_format))
    fills = {True: {"bg_color": CHANGED_FILL}, False: {}}
    cells = zip(rows.tolist(), column.values[rows].tolist(), formats[rows], is_changed[rows].tolist(), strict=True)
    return {
        f"{letters}{row + 2}": {"value": value, "format": {"num_format": number_format, **fills[is_marked]}}
        for row, value, number_format, is_marked in cells
    }


def _split_markup_texts(texts: StringArray, letters: str) -> dict[str, Any]:
    """Return, by address, the `texts` that xlsxturbo would treat as raw XML, each split into two rich-text runs."""
    rows = np.flatnonzero(match_regex(texts, r"(?s)^<r>.*</r>$"))
    pairs = zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True)
    return {f"{letters}{row + 1}": [text[:1], text[1:]] for row, text in pairs}


def _strip_timestamps(workbook: io.BytesIO) -> memoryview:
    """Return `workbook` without the timestamps in its properties, so that equal results give identical files."""
    file = io.BytesIO()
    with (
        zipfile.ZipFile(workbook) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=COMPRESSION_LEVEL) as stripped,
    ):
        for member in source.infolist():
            is_large = member.file_size > zipfile.ZIP64_LIMIT
            with source.open(member) as old, stripped.open(member.filename, "w", force_zip64=is_large) as new:
                if member.filename == _PROPERTIES_PART:
                    new.write(re.sub(rb"<dcterms:(created|modified)\b.*?</dcterms:\1>", b"", old.read()))
                else:
                    shutil.copyfileobj(old, new)
    return file.getbuffer()


def _choose_sheet_name(result: ResultTable) -> str:
    """Return the input sheet's name, within Excel's limits, which other spreadsheet programs do not enforce."""
    corner = (None if result.source_table is None else result.source_table.anchor) or _DEFAULT_ORIGIN
    return re.sub(r"[][:*?/\\]", "_", corner.sheet)[:MAX_SHEET_NAME_LENGTH].strip("'") or _DEFAULT_ORIGIN.sheet


def serialize_workbook(results: Iterable[ResultTable]) -> memoryview:
    """Serialise the chunks in `results` as a workbook with one worksheet."""
    chunks = list(results)
    result = concat_results(chunks) if len(chunks) > 1 else chunks[0]  # formats depend on whole columns
    check_worksheet_size("the result", len(result), len(result.fields))
    columns = map_columns(lambda field: to_worksheet_column(field, result), result.fields, len(result))
    cells: dict[str, Any] = {}
    rich_texts: dict[str, Any] = {}
    widths = {}
    for index, (name, field, column) in enumerate(zip(map(str, result.header), result.fields, columns, strict=True)):
        letters = _get_column_letters(index)
        texts = to_string_array([name])
        if column.values.dtype == object:
            texts = pa.concat_arrays([texts, _extract_strings(column.values)])
        _check_lengths(texts, name)
        rich_texts |= _split_markup_texts(texts, letters)
        cells[f"{letters}1"] = {"value": name, "format": HEADER_FORMAT}
        cells |= _build_cell_overrides(field, column, letters)
        widths[index] = min(max(column.width + CELL_MARGIN, len(name) + HEADER_MARGIN), MAX_COLUMN_WIDTH)
    # xlsxturbo treats names as patterns, so columns are keyed by index and the header is written as cells.
    values = {
        str(index): pd.Series(column.values, dtype=column.values.dtype, copy=False)
        for index, column in enumerate(columns)
    }
    workbook = io.BytesIO()
    xlsxturbo.df_to_xlsx(
        pd.DataFrame(values, copy=False),
        workbook,
        sheet_name=_choose_sheet_name(result),
        freeze_panes=True,
        autofilter=True,
        column_widths=widths,
        column_formats={
            str(index): {"num_format": column.number_format}
            for index, column in enumerate(columns)
            if column.number_format != GENERAL_FORMAT
        },
        cells={address: cell for address, cell in cells.items() if address not in rich_texts},
        rich_text=rich_texts,
        compression_level=1,
    )
    return _strip_timestamps(workbook)
