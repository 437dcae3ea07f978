"""Direct access to an .xlsx worksheet's XML, for what python-calamine reports too late or not at all."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints
from mlkit.core.lazy import lazy
from mlkit.data.text import StringArray, match_regex

MAX_WORKSHEET_ROWS = 1 << 20
"""Excel's limit of 1,048,576 rows."""

_ZERO_PADDED_FORMAT = re.compile(r"0{2,}")
_CONTENT_ELEMENTS = {
    "formulas": "f",
    "links": "hyperlink",
    "validation rules": "dataValidation",
    "comments": "legacyDrawing",
    "charts or pictures": "drawing",
    "table definitions": "tablePart",
}
"""Sheet content that mlkit neither reads nor writes, with the name of its XML element."""


def _find_elements(archive: zipfile.ZipFile, part: str, path: str) -> list[ElementTree.Element]:
    if part not in archive.namelist():
        return []
    return ElementTree.fromstring(archive.read(part)).findall(path)


def _find_sheet_part(archive: zipfile.ZipFile, name: str) -> str:
    """Return the path of the archive member that contains the worksheet `name`."""
    [sheet] = (
        element for element in _find_elements(archive, "xl/workbook.xml", ".//{*}sheet") if element.get("name") == name
    )
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    targets = {
        element.get("Id"): element.get("Target", "")
        for element in _find_elements(archive, "xl/_rels/workbook.xml.rels", "*")
    }
    return posixpath.normpath(posixpath.join("/xl", targets[relationship_id])).lstrip("/")


def _to_string_array(xml: bytes) -> StringArray:
    return pa.LargeStringArray.from_buffers(1, pa.py_buffer(np.array([0, len(xml)], np.int64)), pa.py_buffer(xml))


def _split_at_tag(xml: bytes, tag: str) -> StringArray:
    """Return the text after each opening `tag` in `xml`, up to the next one."""
    prefix = re.search(rb"<(\w+:)?(?:worksheet|sst)\b", xml[:4096])
    opening_tag = f"<{(prefix[1] or b'').decode() if prefix else ''}{tag}"
    return pc.split_pattern(_to_string_array(xml), opening_tag).flatten()[1:]


def _extract_group(texts: StringArray, pattern: str) -> StringArray:
    """Return the first capture group of `pattern` in each of `texts`, or null."""
    return pc.struct_field(pc.extract_regex(texts, pattern), 0)


def _parse_integers(texts: StringArray) -> Ints:
    return np.asarray(texts.cast(pa.int64()).fill_null(0))


def _get_column_index(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(reversed(letters))) - 1


class FilledCells(NamedTuple):
    """The cells that contain a value or a formula, with 0-based rows and columns."""

    xml: StringArray
    """Each cell's XML, starting after the name of its opening tag."""
    rows: Ints
    columns: Ints


class WorksheetXml:
    """Queries on a worksheet's XML.

    Parsing the cells takes half as long as loading them, so the queries first try a cheap search of the raw text.
    """

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        self._xml = archive.read(_find_sheet_part(archive, name))

    def _contains(self, pattern: str) -> bool:
        return bool(pc.match_substring_regex(_to_string_array(self._xml), pattern)[0].as_py())

    @lazy
    def cells(self) -> FilledCells:
        """The cells that contain a value or a formula."""
        cells = _split_at_tag(self._xml, "c ")
        address = pc.extract_regex(cells, r'^(?:[^>]* )?r="(?P<letters>[A-Z]{1,3})(?P<row>\d{1,9})"[^>/]*>\s*<[^/]')
        cells = cells.filter(address.is_valid())
        letters, rows = address.drop_null().flatten()
        letters = letters.dictionary_encode()
        column_indices = np.array([_get_column_index(label) for label in letters.dictionary.to_pylist()], np.intp)
        return FilledCells(cells, _parse_integers(rows) - 1, column_indices[np.asarray(letters.indices)])

    @lazy
    def _shared_lengths(self) -> Ints:
        part = "xl/sharedStrings.xml"
        texts = _split_at_tag(self._archive.read(part) if part in self._archive.namelist() else b"", "si>")
        return np.append(pc.binary_length(texts), 0)

    def compute_size_bounds(self) -> tuple[int, int]:
        """Return upper bounds on the cell count of the bounding box and on the total bytes of shared strings."""
        last_address = re.compile(rb' r="[A-Z]*(\d+)"').match(self._xml, max(self._xml.rfind(b' r="'), 0))
        letter_count = 1 + sum(self._contains(f' r="[A-Z]{{{count}}}') for count in (2, 3))
        cell_count = (int(last_address[1]) if last_address else MAX_WORKSHEET_ROWS) * (
            _get_column_index("Z" * letter_count) + 1
        )
        return cell_count, self._xml.count(b't="s"') * int(self._shared_lengths.max())

    def count_shared_text_bytes(self) -> int:
        """Return the total bytes of the shared strings after each cell gets a separate copy."""
        texts = self.cells.xml.filter(pc.match_substring(self.cells.xml, 't="s"'))
        return int(
            self._shared_lengths.take(
                _parse_integers(_extract_group(texts, r"v>(?P<index>\d{1,9})<")), mode="clip"
            ).sum()
        )

    def find_unevaluated_formula(self) -> tuple[int, int] | None:
        """Return the (row, column) of the first formula without a cached result, or None."""
        if not self._contains(r"(</(\w+:)?f>|<(\w+:)?f [^>]*/>)\s*(<(\w+:)?v ?/>|<(\w+:)?v></|</(\w+:)?c>)"):
            return None
        has_formula = match_regex(self.cells.xml, r"^[^>]*>\s*<(\w+:)?f[ />]")
        has_result = match_regex(self.cells.xml, r'<(\w+:)?v[^>/]*>[^<]|^[^>]*t="(str|inlineStr)"')
        indices = np.flatnonzero(has_formula & ~has_result)
        return (int(self.cells.rows[indices[0]]), int(self.cells.columns[indices[0]])) if len(indices) else None

    def read_negative_serials(self, rows: Ints, columns: Ints) -> Floats:
        """Return the stored number of each cell at (`rows`, `columns`) if it is negative, and otherwise NaN."""
        if not self._contains("v>-"):
            return np.full(len(rows), np.nan)
        cells = self.cells
        indices = pc.index_in(
            rows * MAX_WORKSHEET_ROWS + columns, pa.array(cells.rows * MAX_WORKSHEET_ROWS + cells.columns)
        )
        numbers = _extract_group(cells.xml.take(indices), r"v>(?P<number>-\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)<")
        return np.asarray(numbers.cast(pa.float64()))

    @property
    def epoch(self) -> np.datetime64:
        """The day that negative date serials count back from."""
        properties = _find_elements(self._archive, "xl/workbook.xml", "./{*}workbookPr")
        is_1904 = any(element.get("date1904") in ("1", "true") for element in properties)
        return np.datetime64("1904-01-01" if is_1904 else "1899-12-30", "ms")

    def list_unread_content(self) -> list[str]:
        """Return a description of each type of content that the sheet has besides values and formats."""
        definitions = _find_elements(self._archive, "xl/workbook.xml", ".//{*}definedName")
        names = (element.get("name", "") for element in definitions)
        content = [f"the defined name {name}" for name in names if not name.startswith("_xlnm.")]
        if self._contains(rf"<(\w+:)?({'|'.join(_CONTENT_ELEMENTS.values())})[ />]"):
            content += [
                f"its {name}" for name, tag in _CONTENT_ELEMENTS.items() if self._contains(rf"<(\w+:)?{tag}[ />]")
            ]
        return content

    def iter_zero_padded_cells(self) -> Iterator[tuple[int, Ints, Ints]]:
        """Yield the width, rows and columns of the cells with each number format such as 00000."""
        formats = _find_elements(self._archive, "xl/styles.xml", "./{*}numFmts/*")
        codes = {element.get("numFmtId"): element.get("formatCode", "") for element in formats}
        styles = _find_elements(self._archive, "xl/styles.xml", "./{*}cellXfs/*")
        padding = {
            index: code
            for index, element in enumerate(styles)
            if _ZERO_PADDED_FORMAT.fullmatch(code := codes.get(element.get("numFmtId"), ""))
        }
        if padding:
            cell_styles = _parse_integers(_extract_group(self.cells.xml, r'^(?:[^>]* )?s="(?P<style>\d{1,9})"'))
            for style, code in padding.items():
                yield len(code), self.cells.rows[cell_styles == style], self.cells.columns[cell_styles == style]
