"""A view of one table column, with cached parse results that several feature types share."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mlkit.core.arrays import Floats, Ints, Mask, ScalarT
from mlkit.core.lazy import lazy
from mlkit.data.arrow_types import Array, is_number, is_text, to_chunked
from mlkit.data.dates import DateCandidate, find_date_candidates, is_date_like, parse_dates
from mlkit.data.numbers import (
    MIN_PARSED_FRACTION,
    ParsedLimits,
    ParsedNumbers,
    parse_limits,
    parse_numbers,
    parse_plain_numbers,
    split_units,
)
from mlkit.data.storage import TextColumn
from mlkit.data.table import Table
from mlkit.data.text import StringArray, combine_chunks, match_regex, to_string_array
from mlkit.data.to_text import format_array
from mlkit.errors import Advice, DataError
from mlkit.log_messages import quote_text

_Parsed = TypeVar("_Parsed")

_SERIAL_DATE = r"^[2-5]\d{4}([.,]\d+)?$"
"""Pattern of a spreadsheet serial date, which is invalid in a column of formatted dates."""


class CellError(DataError):
    """An error for a cell that cannot be parsed as its column's type."""

    cell: "tuple[Column, int] | None" = None
    """The column and row index. Not pickled, so that an error from a remote worker does not carry a table."""

    def __reduce__(self) -> tuple[type[DataError], tuple[object, ...]]:
        return DataError, self.args


class Column:
    """A parser of one column's cells. Anything but plain numbers is parsed once per distinct text."""

    def __init__(self, table: Table, name: str) -> None:
        self.table = table
        self.name = name
        self.stored = table.columns[name]
        self.notation = table.notation.resolve_for_column(name, table.lookup)
        if not self.stored.has_markers:
            self.notation = replace(self.notation, na=())
        self.markers_seen: set[str] = set()
        """The non-empty texts that were parsed as missing values."""
        self._cache: dict[object, object] = {}

    def __len__(self) -> int:
        return len(self.stored)

    @lazy
    def array(self) -> Array:
        """The cells in their native type if they have one, otherwise as text."""
        return self.table.get_array(self.name)

    @property
    def has_typed_values(self) -> bool:
        """Whether the column comes from a typed source and has at least one non-missing value."""
        if isinstance(self.stored, TextColumn):
            return False
        return not pc.all(self.array.is_null(nan_is_null=True), min_count=0).as_py()

    def get_cached(self, parse: "Callable[[Column], _Parsed]") -> _Parsed:
        """Return `parse(self)`, computed on the first call only."""
        if parse not in self._cache:
            self._cache[parse] = parse(self)
        return cast(_Parsed, self._cache[parse])

    def get_cell_text(self, row: int) -> str:
        """Return the cell at index `row` as text."""
        return str(format_array(self.array[row : row + 1])[0].as_py())

    @lazy
    def plain_numbers(self) -> tuple[Floats, StringArray | None] | None:
        """The (rows,) values and any missing-value markers, or None unless all cells are plain numbers or missing."""
        if is_number(self.array.type):
            return self.array.cast(pa.float64(), safe=False).to_numpy(), None
        if not is_text(self.array.type) or not len(self):
            return None
        notation = self.notation
        has_custom_markers = bool(notation.na or notation.no_default_na)
        return parse_plain_numbers(
            self.array, notation.decimal, notation.get_missing_markers(among_numbers=True), has_custom_markers
        )

    @lazy
    def _dictionary(self) -> tuple[StringArray, Ints]:
        array = self.array
        if not len(array):
            return to_string_array([]), np.empty(0, np.intp)
        levels = None
        if pa.types.is_dictionary(array.type):
            categories = array.combine_chunks()
            levels = format_array(categories.dictionary, self.notation.decimal)
            array = to_chunked(categories.indices)
        elif not pa.types.is_primitive(array.type) or pa.types.is_null(array.type) or pa.types.is_interval(array.type):
            array = format_array(array, self.notation.decimal)
        encoded = array.dictionary_encode("encode")
        indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
        distinct = encoded.chunks[-1].dictionary
        texts = format_array(distinct if levels is None else levels.take(distinct), self.notation.decimal)
        return pc.utf8_trim_whitespace(combine_chunks(texts)), np.asarray(indices)

    @property
    def distinct_texts(self) -> StringArray:
        """The distinct cells, trimmed, in order of first appearance."""
        return self._dictionary[0]

    def expand_to_rows(self, per_text: NDArray[ScalarT]) -> NDArray[ScalarT]:
        """Expand `per_text`, which has one value per distinct text, to one value per row."""
        return per_text.take(self._dictionary[1], axis=0)

    @lazy
    def counts(self) -> Ints:
        """The row count of each distinct text."""
        return np.bincount(self._dictionary[1])

    @lazy
    def first_rows(self) -> Ints:
        """The row index of each distinct text's first occurrence."""
        return np.unique(self._dictionary[1], return_index=True)[1]

    def find_first_row(self, text_mask: Mask) -> int:
        """Return the index of the first row whose distinct text is selected by `text_mask`."""
        return int(self.expand_to_rows(text_mask).argmax())

    def make_error(self, row: int, problem: str, *advice: str | Advice) -> DataError:
        """Return an error that locates and quotes the cell at index `row`, followed by `problem`."""
        error = CellError(
            f"{self.table.format_location(row, self.name)}: {quote_text(self.get_cell_text(row))} {problem}", *advice
        )
        error.cell = self, row
        return error

    def is_present(self, among_numbers: bool = False, keep_na: bool = False) -> Mask:
        """Return a mask of the distinct texts that are not missing-value markers."""
        markers = self.notation.get_missing_markers(among_numbers)
        if keep_na and "NA" not in self.notation.na:
            markers = [marker for marker in markers if marker != "NA"]
        return ~np.asarray(pc.is_in(self.distinct_texts, to_string_array(markers)))

    def mask_and_record_missing(self, among_numbers: bool = False, keep_na: bool = False) -> Mask:
        """Return `is_present`, and record the missing-value markers in `markers_seen` for logging."""
        is_present = self.is_present(among_numbers, keep_na)
        self.markers_seen = set(self.distinct_texts.filter(~is_present).to_pylist()) - {""}
        return is_present

    def compute_fraction(self, text_mask: Mask) -> float:
        """Return the fraction of non-missing cells whose distinct text is selected by `text_mask`."""
        is_present = self.is_present(among_numbers=True)
        return float(self.counts[text_mask & is_present].sum() / max(self.counts[is_present].sum(), 1))

    @lazy
    def parsed_numbers(self) -> ParsedNumbers:
        """The distinct texts parsed as numbers."""
        return parse_numbers(self.distinct_texts, self.notation.decimal)

    @lazy
    def numbers_and_units(self) -> tuple[StringArray, StringArray]:
        """The number and the unit of each distinct text, with nulls where it has another form."""
        return split_units(self.distinct_texts)

    @lazy
    def limits(self) -> ParsedLimits:
        """The distinct texts, with each limit such as <0.5 replaced by its bound."""
        return parse_limits(self.distinct_texts)

    @property
    def coerced_numbers(self) -> Floats:
        """The (rows,) numeric values, with NaN for any text that is not a number."""
        return self.plain_numbers[0] if self.plain_numbers else self.expand_to_rows(self.parsed_numbers.values)

    @lazy
    def given_date_format(self) -> str | None:
        """The value of --date-format if the column matches it, otherwise None."""
        date_format = self.notation.date_format
        if not date_format:
            return None
        sample = self.distinct_texts.filter(self.is_present(among_numbers=True))[:50]
        return date_format if len(sample) and np.isfinite(parse_dates(sample, date_format)).mean() > 0.5 else None

    @lazy
    def date_candidates(self) -> list[DateCandidate]:
        """The best candidate parses of the distinct texts as dates; empty if they are not dates."""
        if date_format := self.given_date_format:
            return [DateCandidate(date_format, parse_dates(self.distinct_texts, date_format))]
        is_date = is_date_like(self.distinct_texts)
        if (
            not is_date.any()
            or self.compute_fraction(is_date | match_regex(self.distinct_texts, _SERIAL_DATE)) < MIN_PARSED_FRACTION
        ):
            return []
        return find_date_candidates(self.distinct_texts)


def find_column(table: Table, name: str | None) -> Column | None:
    """Return the column `name` of `table`, or None if there is none."""
    resolved_name = table.lookup.find(name) if name else None
    return Column(table, resolved_name) if resolved_name else None
