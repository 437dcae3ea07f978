"""Detection of the footer below a table: the lines of --skip-footer, and footnotes such as "Source: survey"."""

import csv
import re
from contextlib import suppress
from itertools import pairwise

from mlkit.data.table import SheetAnchor
from mlkit.errors import DataError
from mlkit.io.csv.quoting import QuoteInfo, check_quotes
from mlkit.io.csv.sniff import NUMBER_PATTERN, CsvLayout, CsvRecord, iter_records
from mlkit.io.source import get_line_number
from mlkit.log_messages import format_count, log_info, quote_text
from mlkit.options.shared import ReadOptions

TAIL_BYTES = 1 << 12
"""Initial size of the window searched for the last records. Set by hand; it only affects speed."""
MAX_FOOTNOTES = 30
"""A longer run of single-cell lines is read as data. Set by hand: footnotes are few."""

_FOOTNOTE_PREFIX = re.compile(
    r"(?i)\s*((sources?|notes?|footnotes?|remarks?|quellen?|fuentes?|key|legend)\s*[:.]"
    r"|[*\N{DAGGER}\N{COPYRIGHT SIGN}]+\s*\w+\s|# |\(?\d\)\s+\w+\s|copyright\s|\(\d+ rows?( affected)?\))"
)


def find_content_end(data: bytes, delimiter: str) -> int:
    """Return the end offset of `data`, excluding trailing blank lines and rows of only delimiters."""
    stop = len(data)
    blanks = f' \t\r\n\x1a"{delimiter}'.encode()
    while stop and not (stripped := data[max(0, stop - TAIL_BYTES) : stop].rstrip(blanks)):
        stop = max(0, stop - TAIL_BYTES)
    return max(0, stop - TAIL_BYTES) + len(stripped) if stop else 0


def _read_last_records(data: bytes, layout: CsvLayout, quoting: QuoteInfo, count: int) -> list[CsvRecord]:
    """Return the trailing records up to the last non-blank one: more than `count` non-blank ones, or else all."""
    end = find_content_end(data, layout.delimiter)
    stop = match.end() if (match := re.compile(rb"[\r\n]").search(data, end)) else len(data)
    stop = len(data) if quoting.has_line_breaks else stop
    window = TAIL_BYTES + 2 * count * layout.row_bytes
    while True:
        window_start = max(0, end - window)
        start = max(layout.start, data.rfind(b"\n", 0, window_start) + 1, data.rfind(b"\r", 0, window_start) + 1)
        if quoting.has_line_breaks and start > layout.start:  # that line may begin inside a cell
            cut = check_quotes(data[:start], layout, "", is_partial=True).last_record_end
            start = start if cut is None else cut
        tail = list(iter_records(data, start, 0, layout.delimiter, stop))
        if start == layout.start or sum(record.filled_count > 0 for record in tail) > count:
            return tail
        window *= 4


def _find_footnotes(tail: list[CsvRecord], width: int) -> tuple[list[CsvRecord], bool]:
    """Return the last records of `tail` that look like footnotes, and whether a blank line precedes them."""
    footer: tuple[list[CsvRecord], bool] = [], False
    lines: list[CsvRecord] = []
    for above, record in reversed(list(pairwise(tail))):
        if not record.filled_count:
            continue
        text = next(cell for cell in record.cells if cell.strip())
        is_labelled = bool(_FOOTNOTE_PREFIX.match(text))
        # "Source:" may have its text in the next cell.
        if record.filled_count > 1 + (is_labelled and text.strip().endswith(":")) or len(lines) == MAX_FOOTNOTES:
            break
        lines.insert(0, record)
        has_words = bool(re.search(r"[^\W\d]{2}", text)) and not NUMBER_PATTERN.fullmatch(text)
        if not above.filled_count and has_words and (record.cells[0].strip() or len(record.cells) < width):
            footer = list(lines), True
        elif is_labelled and not footer[1]:
            footer = list(lines), False
    return footer


def _can_have_footnotes(data: bytes, layout: CsvLayout) -> bool:
    """Return False if the last line is clearly a data row, so that most files skip the search for footnotes."""
    end = find_content_end(data, layout.delimiter)
    line = data[max(layout.start, data.rfind(b"\n", 0, end) + 1, end - TAIL_BYTES) : end].splitlines()[-1:]
    with suppress(csv.Error):
        return all(
            record.filled_count <= 2
            for text in line
            for record in iter_records(text, 0, 0, layout.delimiter, len(text))
        )
    return False


def find_table_end(
    data: bytes, layout: CsvLayout, quoting: QuoteInfo, name: str, options: ReadOptions, corner: SheetAnchor | None
) -> int:
    """Return the footer's offset, or `len(data)`. Raise an error for lines that could be either rows or footnotes."""
    width = len(layout.header)
    if options.skip_footer == 0 or (
        options.skip_footer is None and (width < 2 or not _can_have_footnotes(data, layout))
    ):
        return len(data)
    try:
        tail = _read_last_records(data, layout, quoting, options.skip_footer or MAX_FOOTNOTES)
    except csv.Error:  # an overlong cell, which the reader reports
        return len(data)
    if options.skip_footer:
        footer = [record for record in tail if record.filled_count][-options.skip_footer :]
        return footer[0].start if footer else len(data)
    footnotes, follows_blank_line = _find_footnotes(tail, width)
    if not footnotes:
        return len(data)
    text = next(cell for cell in footnotes[0].cells if cell.strip())
    if follows_blank_line and _FOOTNOTE_PREFIX.match(text):
        log_info(
            f"skipped {format_count(len(footnotes), 'line')} of notes under the table in {name}, "
            f"from {quote_text(text)}"
        )
        return footnotes[0].start
    line = layout.line + get_line_number(data, footnotes[0].start) - get_line_number(data, layout.start)
    raise DataError(
        f"{name}, {corner.format_address(line, 0) if corner else f'line {line}'}: "
        f"{quote_text(text)} looks like a note, not a row",
        f"leave out what follows with --skip-footer {len(footnotes)}, or keep it with --skip-footer 0",
    )
