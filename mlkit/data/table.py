"""An input table, with the metadata needed to write it back and to cite a row's location."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints
from mlkit.core.lazy import lazy
from mlkit.data.arrow_types import Array
from mlkit.data.decimal_mark import DecimalEvidence, find_column_marks, has_ambiguous_number
from mlkit.data.lazy_pandas import pd
from mlkit.data.select import NameResolver
from mlkit.data.storage import StoredColumn, TextColumn
from mlkit.data.text import StringArray, to_string_array
from mlkit.errors import DataError
from mlkit.log_messages import protect_strings, quote_text
from mlkit.options.shared import ReadOptions

if TYPE_CHECKING:
    from mlkit.data.features.base import Feature

MISSING_MARKERS = (
    "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "Null", "?", "<NA>", "NaT", "\\N",
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!",
)  # fmt: skip
NUMERIC_MISSING_MARKERS = (
    "-",
    "--",
    "---",
    ".",
    "..",
    "...",
    "\N{HORIZONTAL ELLIPSIS}",
    "\N{EN DASH}",
    "\N{EM DASH}",
    "NAN",
    "na",
)
_COLUMN_MARKER = re.compile(r"([^=]*\w[^=]*)=(.+)")


@dataclass(frozen=True)
class Dialect:
    """The delimiter, byte order mark and quoting of a CSV file, so that a result can be written the same way."""

    delimiter: str = ","
    has_bom: bool = False
    has_quotes: bool = True
    """False if no cell of the file needs quoting."""


@dataclass(frozen=True)
class Notation:
    """The conventions for parsing cells: decimal mark, missing-value markers, date format and case sensitivity."""

    decimal: str | None = "."
    """The decimal mark, or None if it is ambiguous."""
    na: tuple[str, ...] = ()
    no_default_na: bool = False
    date_format: str | None = None
    keep_case: bool = False
    column_decimals: tuple[tuple[str, str | None], ...] = ()
    """The name and decimal mark of each column that does not use `decimal`. The mark is None if it is ambiguous."""

    @classmethod
    def from_options(cls, options: ReadOptions, decimal: str | None) -> "Notation":
        """Return the notation given by the read `options`, with the `decimal` mark."""
        return cls(decimal, tuple(options.na or ()), options.no_default_na, options.date_format, options.keep_case)

    @property
    def marker_columns(self) -> list[str]:
        """The columns that have a column-specific missing-value marker, as in --na smoke=9."""
        return [match[1] for match in map(_COLUMN_MARKER.fullmatch, self.na) if match]

    def resolve_for_column(self, name: str, names: NameResolver) -> "Notation":
        """Return the notation with the decimal mark and the missing-value markers of the column `name`."""
        if not (self.marker_columns or self.column_decimals):
            return self
        pairs = [
            (match[1], match[2]) if (match := _COLUMN_MARKER.fullmatch(text)) else (name, text) for text in self.na
        ]
        na = tuple(text for column, text in pairs if names.find(column) == name)
        return replace(self, na=na, decimal=self.get_decimal(name), column_decimals=())

    def get_decimal(self, name: str) -> str | None:
        """Return the decimal mark of the column `name`."""
        return dict(self.column_decimals).get(name, self.decimal)

    def get_missing_markers(self, among_numbers: bool = False) -> list[str]:
        """Return the texts that denote a missing value. `among_numbers` adds those of numeric columns."""
        markers = [""]
        if not self.no_default_na:
            markers += MISSING_MARKERS + NUMERIC_MISSING_MARKERS if among_numbers else MISSING_MARKERS
        return markers + [marker.strip() for marker in self.na]


class SourceFile(NamedTuple):
    """The file that a table was read from."""

    identity: object
    """A value that is equal for all names of one regular file."""
    format: str
    """One of csv, json, jsonl, parquet and xlsx."""


class SheetAnchor(NamedTuple):
    """The position of a table in a workbook."""

    sheet: str
    first_column: int
    """The 0-based index of the table's first column."""

    def format_address(self, row: int, column: int) -> str:
        """Return a cell address such as Sales!C8. `row` is 1-based; `column` is 0-based within the table."""
        letters = ""
        number = self.first_column + column + 1
        while number:
            number, letter = divmod(number - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{self.sheet}!{letters}{row}"


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of an input in their source representation, with each row's location in the input."""

    columns: Mapping[str, StoredColumn]
    """The columns by normalised, unique name."""
    header: list[Any]
    """The column names as they appear in the input."""
    source: str
    notation: Notation = field(default_factory=Notation)
    dialect: Dialect = field(default_factory=Dialect)
    is_decimal_given: bool = False
    decimal_hint: str | None = None
    """The decimal mark from the environment, used for ambiguous cells."""
    first_line: int | None = None
    """The line number of the first row, if the format has lines."""
    anchor: SheetAnchor | None = None
    positions: Ints | None = None
    """The rows' indices among the file's records, if any records were skipped."""
    empty_rows: Ints | None = None
    """The record indices of skipped empty rows that lie between other rows."""
    has_blank_lines: bool = False
    """Whether a skipped row may have been a blank line rather than a delimiter-only row."""
    subset_row_numbers: Ints | None = None
    """The rows' 1-based numbers in the whole input, if the table is a subset of it."""
    fixed_features: "Mapping[str, Feature]" = field(default_factory=dict)
    """Features inferred from the whole input, by column name, so that a subset of its rows gets the same types."""
    encoded_values: Mapping[str, Floats] = field(default_factory=dict)
    """Cached (rows, width) values of some of `fixed_features`, which need not be parsed again."""
    excluded_columns: tuple[str, ...] = ()
    """The columns that a pipeline's options exclude from the features of every step."""
    index: "pd.Index[Any] | None" = None
    """The index of the source data frame."""
    identifiers: tuple[str, ...] = ()
    """The columns known to identify rows, such as those that a Parquet file stores as pandas' index."""
    index_names: tuple[str, ...] = ()
    """The columns that a Parquet file stores as pandas' index."""
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)
    """The key-value metadata of the source Parquet file."""
    originals: Mapping[str, StoredColumn] = field(default_factory=dict)
    """The original of each column in which a command filled, repaired or cleared cells."""
    provenance: frozenset[str] = frozenset()
    """Hashes of the names of the columns from which earlier commands computed any of these cells."""
    file: SourceFile | None = None
    unread_content: tuple[str, ...] = ()
    """Descriptions of what the file holds besides this table, such as "the sheet 'Notes'"."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @lazy
    def names(self) -> list[str]:
        """The normalised column names, in order."""
        return list(self.columns)

    @lazy
    def lookup(self) -> NameResolver:
        """A resolver of user input to column names."""
        return NameResolver(self.names, self.source)

    @property
    def row_numbers(self) -> Ints:
        """Each row's 1-based number in the whole input, as logs cite it."""
        return np.arange(1, len(self) + 1) if self.subset_row_numbers is None else self.subset_row_numbers

    @property
    def sheet_rows(self) -> Ints | None:
        """The number that a spreadsheet shows for each row, or None unless the table is from a workbook."""
        if self.anchor is None or self.first_line is None:
            return None
        return self.first_line + (np.arange(len(self)) if self.positions is None else self.positions)

    @property
    def cited_rows(self) -> Ints:
        """The number by which an explanation cites each row."""
        return self.row_numbers if self.sheet_rows is None else self.sheet_rows

    def with_sheet_rows(self, sheet_rows: Ints | None) -> "Table":
        """Return a table of stored rows that cites them by their numbers in a workbook, if they came from one."""
        if sheet_rows is None:
            return self
        return replace(self, anchor=SheetAnchor("Sheet", 0), first_line=0, positions=sheet_rows)

    def get_array(self, name: str) -> Array:
        """Return the column `name` as a chunked array: of its native type if it has one, otherwise of text."""
        return self.columns[name].to_array(self.notation.get_decimal(name))

    def get_text(self, name: str) -> StringArray:
        """Return the column `name` as text."""
        return self.columns[name].to_text(self.notation.get_decimal(name))

    def with_columns(self, columns: Mapping[str, StoredColumn]) -> "Table":
        """Return a copy in which `columns` replace the columns of the same names."""
        return replace(self, columns={**self.columns, **columns})

    def with_edited_columns(self, columns: Mapping[str, StoredColumn]) -> "Table":
        """Return a copy with changed `columns`, which must be parsed again and may need quoting."""
        if not columns:
            return self
        values = {name: values for name, values in self.encoded_values.items() if name not in columns}
        return replace(
            self.with_columns(columns), encoded_values=values, dialect=replace(self.dialect, has_quotes=True)
        )

    def collect_decimal_evidence(self) -> DecimalEvidence:
        """Return the evidence for each decimal mark in the string cells."""
        texts = (column.get_string_cells() for column in self.columns.values())
        return DecimalEvidence.from_columns([cells for cells in texts if cells is not None], self.dialect.delimiter)

    def choose_decimal_mark(self, evidence: DecimalEvidence, training_mark: str | None = None) -> str | None:
        """Return the mark that `evidence` supports. If it is ambiguous, use `training_mark`, then `decimal_hint`."""
        mark = evidence.choose_mark(self.dialect.delimiter, self.decimal_hint)
        return mark if training_mark in (None, mark) else evidence.choose_mark(self.dialect.delimiter, training_mark)

    def with_decimal(self, decimal: str | None) -> "Table":
        """Return a copy with the `decimal` mark."""
        return replace(self, notation=replace(self.notation, decimal=decimal))

    def detect_column_decimals(self, training: Notation | None = None) -> "Table":
        """Return a copy with a decimal mark for each column that does not use the table's mark."""
        decimal = self.notation.decimal
        training_marks = {self.lookup.find(name): mark for name, mark in training.column_decimals} if training else {}
        has_no_comma = self.dialect.delimiter == "," and not self.dialect.has_quotes
        if decimal is None or (decimal == "." and has_no_comma and not training_marks):
            return self
        string_cells = {name: column.get_string_cells() for name, column in self.columns.items()}
        texts = {name: cells for name, cells in string_cells.items() if cells is not None}
        default = decimal if self.is_decimal_given or training else None
        if training and training_marks and not self.is_decimal_given:  # the file's majority mark may have changed
            default = training.decimal
        marks = find_column_marks(texts, decimal, {name: training_marks.get(name) or default for name in texts})
        return replace(self, notation=replace(self.notation, column_decimals=tuple(marks.items())))

    def merge_notation(self, training: Notation) -> "Table":
        """Return a copy that also uses the missing-value markers, date format and case sensitivity of `training`."""
        current = self.notation
        notation = Notation(
            current.decimal,
            tuple(dict.fromkeys(training.na + current.na)),
            current.no_default_na or training.no_default_na,
            current.date_format or training.date_format,
            current.keep_case or training.keep_case,
            current.column_decimals,
        )
        return replace(self, notation=notation)

    def apply_training_notation(self, training: Notation) -> "Table":
        """Return a copy with the markers of `training` added, and with its decimal mark where cells are ambiguous."""
        table = self.merge_notation(training)
        if training.decimal not in (None, self.notation.decimal) and not self.is_decimal_given:
            table = table.with_decimal(self.choose_decimal_mark(self.collect_decimal_evidence(), training.decimal))
        elif not (training.column_decimals or self.notation.column_decimals):
            return table
        return table.detect_column_decimals(training)

    def take(self, rows: Ints) -> "Table":
        """Return the subset at the indices `rows`, preserving each row's location in the input."""
        return replace(
            self,
            columns={name: column.take(rows) for name, column in self.columns.items()},
            originals={name: column.take(rows) for name, column in self.originals.items()},
            positions=rows if self.positions is None else self.positions[rows],
            encoded_values={name: values[rows] for name, values in self.encoded_values.items()},
            subset_row_numbers=rows + 1 if self.subset_row_numbers is None else self.subset_row_numbers[rows],
            empty_rows=None,
            index=None if self.index is None else self.index[rows],
        )

    def with_empty_rows(self) -> "Table":
        """Return a copy with the skipped delimiter-only rows restored as rows of missing values."""
        if self.positions is None or self.empty_rows is None:
            return self
        positions = np.append(self.positions, self.empty_rows)
        order = np.argsort(positions)
        restored = np.flatnonzero(order >= len(self))
        rows = np.minimum(order, len(self) - 1)
        columns = {name: column.take(rows).with_missing(restored) for name, column in self.columns.items()}
        return replace(self, columns=columns, positions=positions[order], empty_rows=None)

    def format_location(self, row: int, column: str | None = None) -> str:
        """Return the location of a row or cell in its format's terms: a row number, cell address or line number."""
        position = int(row if self.positions is None else self.positions[row])
        if self.first_line is None:
            location = f"row {position + 1}"
        elif self.anchor:
            location = self.anchor.format_address(self.first_line + position, self.names.index(column) if column else 0)
        else:
            location = f"line {self.first_line + position + self._count_line_breaks_before(row)}"
        return f"{self.source}, {location}, column {column}" if column else f"{self.source}, {location}"

    def _count_line_breaks_before(self, row: int) -> int:
        if not self.dialect.has_quotes:
            return 0
        counts = (pc.count_substring_regex(self.get_text(name)[:row], r"\r\n?|\n") for name in self.names)
        return sum(pc.sum(count).as_py() or 0 for count in counts)


def to_text_columns(columns: pa.Table) -> dict[str, StoredColumn]:
    """Return the columns of an Arrow table of text, by name."""
    return {name: TextColumn(cells) for name, cells in zip(columns.column_names, columns.columns, strict=True)}


def normalize_header(header: Iterable[Any], location: str, *advice: str) -> list[str]:
    """Trim the names in `header`, and name blank ones as pandas does. A duplicate raises DataError with `advice`."""
    names = [
        unicodedata.normalize("NFC", str(name).strip()) or f"Unnamed: {index}" for index, name in enumerate(header)
    ]
    protect_strings(names)
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{location}: the column name {quote_text(duplicates[0])} is repeated", "rename one", *advice)
    return names


def build_inline_table(rows: list[dict[str, str]], source: str, options: ReadOptions, training: Notation) -> Table:
    """Return a table of `rows` that the user entered directly, such as those of --set."""
    columns = pa.table({name: to_string_array(cells[name] for cells in rows) for name in rows[0]})
    is_ambiguous = any(has_ambiguous_number(cells) for cells in columns.columns)
    # As in a semicolon file, neither mark is presumed; a row without any is written with points.
    evidence = DecimalEvidence.from_columns(columns.columns, ";")
    decimal = options.decimal or evidence.choose_mark(";", training.decimal if is_ambiguous else ".")
    notation = Notation.from_options(options, decimal)
    table = Table(to_text_columns(columns), list(rows[0]), source, notation, is_decimal_given=True, first_line=1)
    return table.detect_column_decimals().apply_training_notation(training)
