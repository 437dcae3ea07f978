"""Reading of one worksheet as a grid of Python objects, starting at cell A1."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

from mlkit.core.arrays import Ints, Mask
from mlkit.data.dates import SECONDS_PER_DAY
from mlkit.data.lazy_pandas import pd
from mlkit.data.objects import ObjectArray, get_cell_types
from mlkit.data.select import NameResolver
from mlkit.data.table import SheetAnchor
from mlkit.errors import DataError, Message, UsageError
from mlkit.io.sizes import check_expansion, is_expansion_allowed
from mlkit.io.workbook.xlsx import WorksheetXml
from mlkit.log_messages import format_list, log_info, quote_text

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

MergedRange = tuple[tuple[int, int], tuple[int, int]]
"""The first and the last cell of a merged range, each as a 0-based (row, column)."""

_ODS_TABLE_NS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

BYTES_PER_CELL = 32
"""Bytes that python-calamine allocates per cell, empty or not, of the bounding box of a worksheet's values."""

_ENCRYPTION_MARKER = "EncryptedPackage".encode("utf-16-le")


def make_empty_sheet_error(name: str, source: str) -> DataError:
    """Return the error for the worksheet `name` of `source`, which has no values."""
    return DataError(f"the sheet {quote_text(name)} of {source} is empty", "name another with --sheet")


def read_ods_merges(archive: zipfile.ZipFile, name: str) -> list[MergedRange]:
    """Return the first column of each merged range that spans several rows in the ODS worksheet `name`."""
    content = archive.read("content.xml")
    if not re.search(rb'number-rows-spanned="(?!1")', content):
        return []
    sheets = ElementTree.fromstring(content).iter(f"{_ODS_TABLE_NS}table")
    sheet = next(element for element in sheets if element.get(f"{_ODS_TABLE_NS}name") == name)
    merges = []
    row = 0
    for cells in sheet.iter(f"{_ODS_TABLE_NS}table-row"):
        column = 0
        for cell in cells:
            if (height := int(cell.get(f"{_ODS_TABLE_NS}number-rows-spanned", 1))) > 1:
                merges.append(((row, column), (row + height - 1, column)))
            column += int(cell.get(f"{_ODS_TABLE_NS}number-columns-repeated", 1))
        row += int(cells.get(f"{_ODS_TABLE_NS}number-rows-repeated", 1))
    return merges


class WorksheetGrid(NamedTuple):
    """A worksheet's name, its cells starting at A1, and its merged ranges."""

    name: str
    cells: ObjectArray
    """Shape (rows, columns), with None for an empty cell."""
    merges: list[MergedRange]
    unread_content: list[str]
    """Descriptions of the workbook's content other than these cells."""


@contextmanager
def _translate_errors(data: bytes, source: str) -> Iterator[None]:
    from python_calamine import CalamineError, PasswordError

    try:
        yield
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, LookupError, OSError) as error:
        if isinstance(error, PasswordError) or _ENCRYPTION_MARKER in data:
            raise DataError(f"{source} is a workbook that is locked with a password", "save a copy without") from error
        if "limit" in str(error):
            raise DataError(f"{source} has a sheet past the limit on cells ({error})", "delete stray cells") from error
        raise DataError(f"{source} is a damaged or cut-off workbook ({error})") from error


def _open_archive(data: bytes, source: str) -> zipfile.ZipFile | None:
    """Open the workbook's zip archive after checking its members and expanded size. Return None for .xls."""
    if not data.startswith(b"PK"):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    if not any(member.lower().startswith(("xl/", "xl\\", "content.xml")) for member in archive.namelist()):
        raise DataError(f"{source} is a zip archive, but no workbook", "unpack it, and name the file inside")
    check_expansion(len(data), sum(member.file_size for member in archive.infolist()), source, "save it as CSV")
    return archive


def _select_sheet(workbook: "CalamineWorkbook", source: str, requested_sheet: str | None) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not sheets:
        raise DataError(f"{source} has no sheet of cells")
    if requested_sheet:
        by_stripped_name = {sheet.name.strip(): sheet.name for sheet in sheets}
        if not (matched_name := NameResolver(by_stripped_name, source).find(requested_sheet)):
            raise UsageError(
                f"{source} has no sheet {quote_text(requested_sheet)}", f"it has {format_list(by_stripped_name)}"
            )
        return by_stripped_name[matched_name]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or [sheets[0].name]
    if len(visible) > 1:
        log_info(Message(f"read the sheet {quote_text(visible[0])} of {source}", "--sheet names another"))
    return visible[0]


def _check_extent(data: bytes, source: str, name: str, last_row: int, last_column: int, text_bytes: int) -> None:
    last_address = SheetAnchor(name, 0).format_address(last_row + 1, last_column)
    size = BYTES_PER_CELL * (last_row + 1) * (last_column + 1) + text_bytes
    check_expansion(
        len(data), size, f"{source}, whose cells reach to {last_address},", "delete any stray cell, or save it as CSV"
    )


def _check_xml(xml: WorksheetXml, data: bytes, source: str, name: str) -> None:
    cell_count, text_bytes = xml.compute_size_bounds()
    if not is_expansion_allowed(len(data), BYTES_PER_CELL * cell_count + text_bytes):
        last_row, last_column = (int(indices.max(initial=0)) for indices in (xml.cells.rows, xml.cells.columns))
        _check_extent(data, source, name, last_row, last_column, xml.count_shared_text_bytes())
    if position := xml.find_unevaluated_formula():
        address = SheetAnchor(name, 0).format_address(position[0] + 1, position[1])
        remedy = "open the workbook in a spreadsheet program and save it, which evaluates the formulas"
        raise DataError(f"{source}, {address}: a formula has no stored result", remedy)


def _pad_with_zeros(cells: ObjectArray, padded: list[tuple[int, Ints, Ints]]) -> None:
    """Convert integers with a number format such as 00000 to the zero-padded text that the worksheet displays."""
    for width, all_rows, all_columns in padded:
        is_inside = (all_rows < cells.shape[0]) & (all_columns < cells.shape[1])
        rows, columns = all_rows[is_inside], all_columns[is_inside]
        numbers = pd.to_numeric(pd.Series(cells[rows, columns]), errors="coerce")
        is_code = ((numbers % 1 == 0) & numbers.between(0, 1e15)).to_numpy()
        cells[rows[is_code], columns[is_code]] = numbers[is_code].astype("int64").astype(str).str.zfill(width)


def _restore_negative_serials(cells: ObjectArray, is_time: Mask, xml: WorksheetXml) -> None:
    """Restore dates before 1900 and negative times, of which python-calamine returns only a time of day."""
    rows, columns = np.nonzero(is_time)
    days = xml.read_negative_serials(rows, columns)
    offsets = np.rint(np.nan_to_num(days) * SECONDS_PER_DAY * 1000).astype("timedelta64[ms]")
    for is_chosen, values in ((days <= -1, xml.epoch + offsets), (days > -1, offsets)):
        cells[rows[is_chosen], columns[is_chosen]] = values[is_chosen].astype(object)


def _check_no_early_dates(cells: ObjectArray, is_time: Mask, source: str, name: str) -> None:
    """Reject a column whose only time of day is midnight, which is how a date before 1900 is returned."""
    is_midnight = is_time & np.equal(cells, np.array(datetime.time()))
    is_suspect = is_midnight & ~(is_time & ~is_midnight).any(axis=0)
    if is_suspect.any():
        row, column = np.argwhere(is_suspect)[0].tolist()
        cause = f"{source}, {SheetAnchor(name, 0).format_address(row + 1, column)}: this may be a date before 1900"
        raise DataError(cause, "save the workbook as .xlsx or .ods, in which such dates can be read")


def read_grid(data: bytes, source: str, requested_sheet: str | None) -> WorksheetGrid:
    """Read the worksheet `requested_sheet`, or the first visible one if it is None."""
    try:
        from python_calamine import CalamineWorkbook, CellError
    except ImportError as error:
        raise UsageError(
            f"reading a workbook needs the excel extra ({error})", 'pip install "mlkit-cli[excel]"'
        ) from error
    with _translate_errors(data, source):
        archive = _open_archive(data, source)
        members = archive.namelist() if archive else []
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _select_sheet(workbook, source, requested_sheet)
        padded = []
        unread_content = [f"the sheet {quote_text(other)}" for other in workbook.sheet_names if other != name]
        is_xlsx = "xl/workbook.xml" in members
        if archive and is_xlsx:
            xml = WorksheetXml(archive, name)
            _check_xml(xml, data, source, name)
            padded = list(xml.iter_zero_padded_cells())
            unread_content += xml.list_unread_content()
            del xml
        is_ods = "content.xml" in members
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
        if sheet.end is None:
            raise make_empty_sheet_error(name, source)
        _check_extent(data, source, name, *sheet.end, 0)
        merges = read_ods_merges(archive, name) if archive and is_ods else sheet.merged_cell_ranges
        cells = np.array(sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True), object)
    cell_types = get_cell_types(cells)
    if not is_ods and (is_time := np.equal(cell_types, np.array(datetime.time))).any():
        if archive and is_xlsx:
            _restore_negative_serials(cells, is_time, WorksheetXml(archive, name))
        else:
            _check_no_early_dates(cells, is_time, source, name)
    is_error = np.equal(cell_types, np.array(CellError))
    cells[is_error] = [error.value for error in cells[is_error]]
    _pad_with_zeros(cells, padded)
    return WorksheetGrid(name, cells, merges, unread_content)
