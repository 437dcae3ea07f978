"""The reader for CSV and space-aligned text, which produces a table of string cells."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from mlkit import limits
from mlkit.core.arrays import Ints, Mask
from mlkit.core.parallel import get_execution_context
from mlkit.data.numbers import PLAIN_NUMBER
from mlkit.data.table import Dialect, Notation, SheetAnchor, Table, normalize_header, to_text_columns
from mlkit.data.text import StringArray
from mlkit.errors import DataError
from mlkit.io.csv.checks import check_extra_header_rows, check_totals_row
from mlkit.io.csv.footers import find_content_end, find_table_end
from mlkit.io.csv.quoting import QuoteInfo, check_quotes
from mlkit.io.csv.sniff import CsvLayout, iter_records, sniff_layout
from mlkit.io.sizes import check_cell_sizes
from mlkit.io.typed_tables import log_column_decimals
from mlkit.log_messages import format_count, log_info, quote_text
from mlkit.options.shared import ReadOptions

ALIGNMENT_SAMPLE_BYTES = 1 << 16
"""Number of bytes sampled to detect space-aligned columns. Set by hand, to keep the check cheap."""
ALIGNMENT_SAMPLE_LINES = 40
"""Maximum number of lines sampled to detect space-aligned columns. Set by hand, to keep the check cheap."""
_CELL = re.compile(rb'"[^"]*"|\S+')
_NUMBER = re.compile(PLAIN_NUMBER.encode())

MAX_BLOCK_BYTES = 2**31 - 2
"""Arrow's CSV reader takes its block size as a signed 32-bit integer."""
_PADDING = re.compile(rb"(?<=[\r\n])[\s\x1a]*\Z|\x1a\Z")
_BLANK_LINE = re.compile(rb"(?:\A|\n)[ \t]*\r?\n\s*[^\s,;|]|\r\r")

_field_limit_lock = Lock()


def is_aligned(data: bytes) -> bool:
    """Return whether `data` is space-aligned. Names and dates have spaces too, but rarely in runs or among numbers."""
    lines = data[:ALIGNMENT_SAMPLE_BYTES].splitlines()[: -1 if len(data) > ALIGNMENT_SAMPLE_BYTES else None]
    lines = [line.strip() for line in lines if line.strip() and not line.startswith(b"#")][:ALIGNMENT_SAMPLE_LINES]
    if len(lines) < 2 or any(re.search(rb"[,;|\t]", re.sub(rb'"[^"]*"', b"", line)) for line in lines[:2]):
        return False
    header, *rows = map(_CELL.findall, lines)
    width = len(rows[0])
    if width < 2 or sum(len(row) == width for row in rows) < 0.9 * len(rows) or len(header) not in (width, width - 1):
        return False
    numeric_columns = sum(
        sum(map(bool, map(_NUMBER.fullmatch, cells))) > len(rows) / 2 for cells in zip(*rows, strict=False)
    )
    has_space_runs = sum(b"  " in line for line in lines) > len(lines) / 2
    return (has_space_runs and numeric_columns > 0 and len(header) > 1) or (
        len(header) == width and numeric_columns >= min(3, width)
    )


def replace_spaces_with_tabs(data: bytes) -> bytes:
    """Replace each run of spaces between the cells of `data` with a tab."""
    data = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", data)
    # A # before the header is not a column name.
    data = re.sub(rb"\A((?:#.*\n)*)#[ \t]+(?=.*\n[^#])", rb"\1#", data)
    outside_quotes = rb'(?=(?:[^"\n]*"[^"\n]*")*[^"\n]*$)' if b'"' in data else b""
    return re.sub(rb"(?m)[ \t]+" + outside_quotes, b"\t", data)


@contextmanager
def allow_long_cells() -> Iterator[None]:
    """Raise the csv module's field size limit inside the block, under a lock, since the limit is process-wide."""
    with _field_limit_lock:
        previous_limit = csv.field_size_limit(limits.MAX_CELL_BYTES)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def is_space_delimited(data: bytes, options: ReadOptions) -> bool:
    """Return whether spaces delimit the columns, according to `options` or else as detected in `data`."""
    return options.separator == " " or (options.separator is None and is_aligned(data))


@allow_long_cells()
def read_csv(
    data: bytes, name: str, options: ReadOptions, hints: ReadOptions, corner: SheetAnchor | None = None
) -> Table:
    """Read a table from UTF-8 `data`. `hints` are defaults that apply only where they are consistent with it."""
    if has_space_delimiter := is_space_delimited(data, options):
        log_info(f"{name} has columns delimited by spaces")
        data = replace_spaces_with_tabs(data)
        options = replace(options, delimiter="tab")
    layout = sniff_layout(data, name, options, hints)
    table, _ = parse_table(data, layout, check_quotes(data, layout, name), name, options, hints, corner=corner)
    return replace(table, dialect=Dialect(",", layout.has_bom)) if has_space_delimiter else table


def parse_table(
    data: bytes,
    layout: CsvLayout,
    quoting: QuoteInfo,
    name: str,
    options: ReadOptions,
    hints: ReadOptions,
    first_chunk: Table | None = None,
    is_last: bool = True,
    corner: SheetAnchor | None = None,
) -> tuple[Table, int]:
    """Return the table in `data` and its record count. `first_chunk` is given for later chunks of a long input."""
    stop = find_table_end(data, layout, quoting, name, options, corner) if is_last else len(data)
    try:
        columns = _parse_rows(data, stop, layout, quoting, name, is_last)
    except pa.ArrowException as error:
        if "Failed to launch" in str(error):  # Arrow could not start a thread
            raise MemoryError from error
        raise
    record_count = columns.num_rows
    skipped_count = 0 if first_chunk is not None else int(options.units_row) + (options.header_rows or 1) - 1
    positions = _find_data_rows(columns, skipped_count)
    if positions is not None:
        columns = columns.filter(np.bincount(positions, minlength=record_count) > 0)
    if not columns.num_rows and first_chunk is None:
        raise DataError(f"{name} has a header but no rows")
    header = _trim_header(columns, layout, name, first_chunk)
    remedy = "if this line is not the header, use --no-header or --skip-rows"
    names = normalize_header(header, f"{name}, line {layout.header_line}", remedy)
    skipped_content = {
        "the lines above the header": layout.has_preamble,
        "the skipped rows under the header": skipped_count > 0,
        "the lines under the table": stop < find_content_end(data, layout.delimiter),
    }
    table = Table(
        to_text_columns(columns.select(range(len(header))).rename_columns(names)),
        header,
        name,
        Notation.from_options(options, options.decimal or "."),
        Dialect(layout.delimiter, layout.has_bom, quoting.has_quotes),
        is_decimal_given=options.decimal is not None,
        decimal_hint=hints.decimal,
        first_line=layout.line,
        anchor=corner,
        positions=positions,
        empty_rows=_find_blank_rows(positions, first_chunk is None, None if is_last else record_count),
        has_blank_lines=positions is not None and bool(_BLANK_LINE.search(data, layout.start - 1, stop)),
        unread_content=tuple(description for description, is_present in skipped_content.items() if is_present),
    )
    has_commas = quoting.has_quotes if layout.delimiter == "," else data.find(b",", layout.start) >= 0
    if first_chunk is not None:
        table = table.with_decimal(first_chunk.notation.decimal)
    elif not options.decimal and (has_commas or layout.delimiter == ";"):
        table = table.with_decimal(table.choose_decimal_mark(table.collect_decimal_evidence()))
    if table.notation.decimal == "," and not (options.decimal or hints.decimal):
        log_info(f"{name} has decimal commas")
    if corner is None:  # the workbook reader does this on the typed cells
        table = log_column_decimals(table.detect_column_decimals())
    if len(data) > limits.MAX_CELL_BYTES:
        check_cell_sizes(table)
    if options.skip_footer is None and is_last:
        check_totals_row(table, is_unchunked=first_chunk is None)
    if layout.has_header and first_chunk is None and not (options.header_rows or options.units_row):
        check_extra_header_rows(table, layout.has_second_header_row)
    return table, record_count


def _trim_header(columns: pa.Table, layout: CsvLayout, name: str, first_chunk: Table | None) -> list[str]:
    """Return the header without the trailing columns that have neither a name nor a value."""
    header = list(layout.header)
    while len(header) > (1 if first_chunk is None else len(first_chunk.header)):
        if not _is_blank_column(columns.column(len(header) - 1), header[-1], layout):
            break
        header.pop()
    if first_chunk is not None and len(header) > len(first_chunk.header):
        cause = f"{name}, after line {layout.line}: column {len(header)} has values, but no name and none above"
        raise DataError(cause, "give it a name in the header")
    return header


def _parse_rows(data: bytes, stop: int, layout: CsvLayout, quoting: QuoteInfo, name: str, is_last: bool) -> pa.Table:
    # Trailing blank lines are not rows, even in a single-column file.
    padding = _PADDING.search(data, max(layout.start - 1, stop - 1024), stop)
    stop = padding.start() if padding and is_last else stop
    if stop <= layout.start:
        raise DataError(f"{name} has a header but no rows")
    # Arrow loses the line feed of a quoted CRLF that straddles two blocks.
    block_bytes = MAX_BLOCK_BYTES if quoting.has_carriage_returns else max(1 << 21, 2000 * layout.row_bytes)
    if not layout.has_spaced_quotes:
        try:
            return _parse_blocks(pa.py_buffer(data)[layout.start : stop], layout, quoting, block_bytes)
        except pa.ArrowInvalid:
            pass  # Arrow reports no line numbers and rejects rows of another width
    return _parse_blocks(
        pa.py_buffer(_normalize_row_widths(data, layout, stop, name)), layout, quoting, MAX_BLOCK_BYTES
    )


def _parse_blocks(text: pa.Buffer, layout: CsvLayout, quoting: QuoteInfo, block_bytes: int) -> pa.Table:
    names = [str(number) for number in range(len(layout.header))]
    return arrow_csv.read_csv(
        text,
        arrow_csv.ReadOptions(
            column_names=names,
            block_size=min(block_bytes, MAX_BLOCK_BYTES, len(text) + 1),
            use_threads=get_execution_context().threads > 1,
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if quoting.has_quotes or len(names) == 1 else False,
            newlines_in_values=quoting.has_line_breaks,
            ignore_empty_lines=False,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )


def _normalize_row_widths(data: bytes, layout: CsvLayout, stop: int, name: str) -> bytes:
    """Pad or trim rows that differ from the header's width only by blank cells. Reject any other mismatch."""
    width = len(layout.header)
    line = layout.line
    named_width = max((index + 1 for index, text in enumerate(layout.header) if text.strip()), default=width)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=layout.delimiter)
    try:
        for record in iter_records(data, layout.start, line, layout.delimiter, stop, layout.has_spaced_quotes):
            cells = record.cells
            line = record.line + 1
            if len(cells) != width:
                if record.trimmed_width > width or (record.trimmed_width and len(cells) < named_width):
                    raise _make_width_error(f"{name}, line {record.line}", cells, layout)
                cells = (cells + [""] * width)[:width]
            writer.writerow(cells)
    except csv.Error as error:
        raise DataError(
            f"{name}, line {line}: a cell is over the limit of {limits.MAX_CELL_BYTES >> 20} MiB"
        ) from error
    return text.getvalue().encode()


def _make_width_error(location: str, cells: list[str], layout: CsvLayout) -> DataError:
    remedy = "add the missing cells, or remove the line"
    row_text = quote_text(layout.delimiter.join(cells))
    if len(cells) > len(layout.header):
        remedy = f"quote any cell that holds {quote_text(layout.delimiter)}"
    return DataError(
        f"{location}: {format_count(len(cells), 'cell')}, but the header has {len(layout.header)} ({row_text})",
        remedy,
        "-d names another delimiter, and --skip-rows another header line",
    )


def _is_blank(cells: StringArray) -> Mask:
    return np.asarray(pc.equal(pc.binary_length(pc.ascii_trim_whitespace(cells)), 0))


def _is_blank_column(cells: StringArray, name: str, layout: CsvLayout) -> bool:
    return (not layout.has_header or not name.strip()) and bool(_is_blank(cells).all())


def _find_data_rows(columns: pa.Table, skipped_count: int) -> Ints | None:
    blank_rows = np.flatnonzero(_is_blank(columns.column(0)) & (columns.num_columns > 1))
    for cells in columns.columns[1:]:
        if len(blank_rows):
            blank_rows = blank_rows[_is_blank(cells.take(blank_rows))]
    if not (len(blank_rows) or skipped_count):
        return None
    return np.delete(np.arange(columns.num_rows), blank_rows)[skipped_count:]


def _find_blank_rows(positions: Ints | None, is_first: bool, stop: int | None) -> Ints | None:
    """Return the indices of the skipped records between data rows. Arrow also reads a blank line as a record."""
    if positions is None or not len(positions):
        return None
    skipped_rows = np.setdiff1d(
        np.arange(positions[0] * is_first, stop or positions[-1]), positions, assume_unique=True
    )
    return skipped_rows if len(skipped_rows) else None
