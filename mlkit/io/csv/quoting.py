"""Validation of a CSV file's quotes before parsing, since Arrow silently merges the rows after an unbalanced quote."""

from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Ints
from mlkit.errors import DataError, Message
from mlkit.io.csv.sniff import CsvLayout
from mlkit.io.source import get_line_number
from mlkit.log_messages import log_warning

QUOTE, SPACE, LINE_FEED, CARRIAGE_RETURN = b'" \n\r'
SEGMENT_BYTES = 1 << 19
"""Approximate size of the segments in which quotes are checked. Set by hand, to keep the temporary arrays small."""


class QuoteInfo(NamedTuple):
    """Whether a file has quotes, and which line breaks its quoted cells contain."""

    has_quotes: bool = False
    has_line_feeds: bool = False
    has_carriage_returns: bool = False
    last_record_end: int | None = None
    """End offset of the last complete record, if partial data ends inside a quoted cell."""

    @property
    def has_line_breaks(self) -> bool:
        """Whether any quoted cell spans several lines."""
        return self.has_line_feeds or self.has_carriage_returns


def _skip_spaces(text: Ints, offsets: Ints, step: int) -> Ints:
    """Return the first non-space byte from each of `offsets` in direction `step`, or a line feed if out of bounds."""
    next_bytes = np.full(len(offsets), SPACE, np.uint8)
    pending = np.arange(len(offsets))
    for _ in range(256):
        next_bytes[pending] = np.where(
            (offsets >= 0) & (offsets < len(text)), text.take(offsets, mode="clip"), LINE_FEED
        )
        is_space = next_bytes[pending] == SPACE
        pending = pending[is_space]
        offsets = offsets[is_space] + step
        if not len(pending):
            break
    return next_bytes


class _Segment:
    """The quoted cells in a segment of the file that starts outside quotes."""

    def __init__(self, text: Ints, layout: CsvLayout) -> None:
        self.text = text
        is_boundary = np.zeros(256, bool)
        is_boundary[[ord(layout.delimiter), LINE_FEED, CARRIAGE_RETURN]] = True
        is_quote = text == QUOTE
        starts, stops = np.flatnonzero(np.diff(is_quote, prepend=False, append=False)).reshape(-1, 2).T
        before = _skip_spaces(text, starts - 1, -1) if layout.has_spaced_quotes else text.take(starts - 1)
        is_cell_start = is_boundary.take(before) | (starts == 0)
        # An even run of quotes changes nothing. An odd run flips the state at the start of a cell,
        # and elsewhere ends outside quotes: it either closes a cell or is literal, as in 5'11".
        is_odd = (stops - starts) & 1 == 1
        flips = np.cumsum(is_odd & is_cell_start)
        inside = (flips - np.maximum.accumulate(flips * (is_odd & ~is_cell_start))) & 1 == 1
        was_inside = np.append(False, inside)[:-1]
        self.open_offsets = starts.compress(is_cell_start & ~was_inside)
        self.close_offsets = stops.compress(~inside & (was_inside | is_cell_start))
        """Offset after each closing quote. One shorter than `open_offsets` if the last cell is still open."""
        after = text.take(self.close_offsets, mode="clip")
        if layout.delimiter != " " and (after == SPACE).any():
            after = _skip_spaces(text, self.close_offsets, 1)
        self.stray_indices = np.flatnonzero(~is_boundary.take(after) & (self.close_offsets < len(text)))

    def find_cells_containing(self, byte: int) -> Ints:
        """Return the cell's index for each occurrence of `byte` inside a closed quoted cell."""
        offsets = np.flatnonzero(self.text == byte)
        cell = np.searchsorted(self.close_offsets, offsets, "right")
        return np.asarray(cell[offsets > np.append(self.open_offsets[: len(self.close_offsets)], len(self.text))[cell]])

    def find_last_record_end(self) -> int:
        """Return the end offset of the last complete record, or 0 if none ends in this segment."""
        if len(self.open_offsets) == len(self.close_offsets):
            return len(self.text)
        ends = np.flatnonzero((self.text == LINE_FEED) | (self.text == CARRIAGE_RETURN))
        is_unquoted = np.searchsorted(self.open_offsets, ends) == np.searchsorted(self.close_offsets, ends, "right")
        return int(ends[is_unquoted].max(initial=-1)) + 1


def check_quotes(data: bytes, layout: CsvLayout, name: str, is_partial: bool = False) -> QuoteInfo:
    """Return how `data` uses quotes, and reject a stray quote. If `is_partial`, the last cell may still be open."""
    if data.find(b'"', layout.start) < 0:
        return QuoteInfo()

    def get_line(offset: int) -> int:
        return layout.line + get_line_number(data, offset) - get_line_number(data, layout.start)

    start = layout.start
    size = SEGMENT_BYTES
    record_end = layout.start
    has_line_feeds = has_carriage_returns = has_warned = False
    while start < len(data):
        stop = data.find(b"\n", start + size) + 1 or len(data)
        segment = _Segment(np.frombuffer(data, np.uint8, stop - start, start), layout)
        is_open = len(segment.open_offsets) > len(segment.close_offsets)
        if len(segment.stray_indices):
            opening_line, stray_line = (
                get_line(start + offsets[segment.stray_indices[0]])
                for offsets in (segment.open_offsets, segment.close_offsets)
            )
            cause = "a stray quote, with text after it in the same cell"
            if opening_line < stray_line:
                cause = f"a quote opens here and is not closed before a stray quote on line {stray_line}"
            remedy = 'close the quote, and write any quote inside a quoted cell twice ("")'
            raise DataError(f"{name}, line {opening_line}: {cause}", remedy)
        if is_partial and (end := segment.find_last_record_end()):
            record_end = start + end
        if is_open and stop == len(data):
            if is_partial:
                return QuoteInfo(True, True, True, record_end)
            location = f"{name}, line {get_line(start + segment.open_offsets[-1])}"
            raise DataError(f"{location}: a quote opens here and is never closed", "close or remove it")
        multiline_cells = segment.find_cells_containing(LINE_FEED)
        if not has_warned and len(suspects := _find_embedded_rows(segment, multiline_cells, layout)):
            location = f"{name}, line {get_line(start + suspects[0])}"
            has_warned = True
            log_warning(Message(f"{location}: a quoted cell holds what look like whole rows", "check for stray quotes"))
        has_line_feeds |= bool(len(multiline_cells))
        has_carriage_returns |= bool(len(segment.find_cells_containing(CARRIAGE_RETURN)))
        resume = start + int(segment.open_offsets[-1]) if is_open else stop
        size = SEGMENT_BYTES if resume > start else 2 * size
        start = resume
    return QuoteInfo(True, has_line_feeds, has_carriage_returns)


def _find_embedded_rows(segment: _Segment, multiline_cells: Ints, layout: CsvLayout) -> Ints:
    """Return the offsets of quoted cells that seem to contain whole rows, as between two ditto marks in a column."""
    if not len(multiline_cells):
        return multiline_cells
    line_feeds = np.bincount(multiline_cells, minlength=len(segment.close_offsets))
    delimiters = np.bincount(segment.find_cells_containing(ord(layout.delimiter)), minlength=len(line_feeds))
    return segment.open_offsets[
        np.flatnonzero((delimiters > 0) & (delimiters == line_feeds * (len(layout.header) - 1)))
    ]
