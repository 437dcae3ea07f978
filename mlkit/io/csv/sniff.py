"""Detection of a CSV file's delimiter, header and first data row from its first records."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile, zip_longest
from typing import NamedTuple

from mlkit import limits
from mlkit.data.table import MISSING_MARKERS
from mlkit.errors import DataError
from mlkit.io.sizes import check_column_count
from mlkit.log_messages import format_count, log_info, quote_text
from mlkit.options.shared import ReadOptions

DELIMITERS = "\t;,|"
"""In order of precedence: if both tabs and commas give a consistent width, the delimiter is a tab."""
SAMPLE_RECORDS = 60
"""Number of records sampled to detect the layout. Set by hand, so that data rows outnumber title lines."""
MAX_SCANNED_RECORDS = 10_000
"""Maximum number of records scanned for the sample. Set by hand, to bound the time on a file of blank lines."""
SAMPLE_BYTES = 2 * limits.MAX_LINE_BYTES
"""Enough for a header and a row that both have the maximum line length."""

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_COMMENTS = re.compile(rb'(?:"?#[^\r\n]*+(?:\r\n?|\n)(?:\r?\n)*+)++')
NUMBER_PATTERN = re.compile(r"^\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\s*$")


class CsvRecord(NamedTuple):
    """One row's cells, with its line number and its byte offsets in the file."""

    cells: list[str]
    line: int
    start: int
    end: int

    @property
    def filled_count(self) -> int:
        """Number of non-blank cells."""
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def trimmed_width(self) -> int:
        """Number of cells, excluding trailing blank ones."""
        return next((width for width in range(len(self.cells), 0, -1) if self.cells[width - 1].strip()), 0)


@dataclass(frozen=True)
class CsvLayout:
    """The delimiter and header of a CSV file, and the position of its first data row."""

    delimiter: str
    has_bom: bool
    header: list[str]
    """The names as written, padded or trimmed to the width of the rows."""
    start: int
    """Byte offset of the first data row."""
    line: int
    """Line number of the first data row."""
    row_bytes: int
    has_spaced_quotes: bool
    has_header: bool
    header_line: int
    has_second_header_row: bool
    """Whether the first data row looks like the second row of the header."""
    has_preamble: bool
    """Whether titles, comments or other text above the header were skipped."""


def iter_records(
    data: bytes, start: int, line: int, delimiter: str, stop: int, skip_spaces: bool = True
) -> Iterator[CsvRecord]:
    """Yield the records of `data[start:stop]` with their line numbers. Slow: for samples and irregular files only."""
    end = start

    def iter_lines() -> Iterator[str]:
        nonlocal end
        for match in _LINE.finditer(data, start, stop):
            end = match.end()
            yield match[0].decode(errors="replace")

    reader = csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=skip_spaces and delimiter != " ")
    record_start = start
    first_line = line
    for cells in reader:
        yield CsvRecord(cells, line, record_start, end)
        record_start = end
        line = first_line + reader.line_num


def _sample_records(data: bytes, start: int, line: int, delimiter: str) -> list[CsvRecord]:
    sample: list[CsvRecord] = []
    with suppress(csv.Error):  # an overlong cell, which the reader reports if this delimiter is chosen
        scanned = islice(iter_records(data, start, line, delimiter, start + SAMPLE_BYTES), MAX_SCANNED_RECORDS)
        for record in islice((record for record in scanned if any(map(str.strip, record.cells))), SAMPLE_RECORDS):
            sample.append(record)
            if len(record.cells) > limits.MAX_COLUMNS or (len(sample) > 10 and record.end - start > 200_000):
                break
    return sample


def _mark_numbers(record: CsvRecord) -> list[bool]:
    return [bool(NUMBER_PATTERN.fullmatch(cell)) for cell in record.cells[:200]]


def _is_header_continuation(above: CsvRecord, header: CsvRecord) -> bool:
    """Return whether `header` is the second row of a header that starts in the adjacent, sparser record `above`."""
    pairs = list(zip(above.cells, header.cells, strict=False))
    fills_blanks = any(upper.strip() and not lower.strip() for upper, lower in pairs)
    is_adjacent = header.start == above.end and len(above.cells) == len(header.cells)
    return (
        is_adjacent
        and (above.filled_count > 2 or (above.filled_count == 2 and fills_blanks))
        and above.filled_count < header.filled_count
    )


def _is_two_row_header(upper: CsvRecord, lower: CsvRecord, row: CsvRecord) -> bool:
    """Return whether `upper` and `lower` form one header, in which a name such as Sales spans 2022 and 2023."""
    pairs = [
        (bool(above.strip()), bool(below.strip()))
        for above, below in zip_longest(upper.cells, lower.cells, fillvalue="")
    ]
    has_spanning_name = any(left == (True, True) and right == (False, True) for left, right in pairwise(pairs))
    if lower.start != upper.end or not has_spanning_name or (True, False) not in pairs or any(_mark_numbers(upper)):
        return False
    if any(_mark_numbers(lower)):
        return sum(_mark_numbers(lower)) > 1 and _has_numeric_names(lower)
    return any(
        is_number and cell.strip() not in ("", *MISSING_MARKERS)
        for is_number, cell in zip(_mark_numbers(row), lower.cells, strict=False)
    )


def _find_header_index(sample: list[CsvRecord], delimiter: str) -> int:
    """Return the number of title records above the header. A line is skipped only on evidence that it is a title."""
    width = Counter(record.trimmed_width for record in reversed(sample)).most_common(1)[0][0]
    width = max(width, *(record.filled_count for record in sample[len(sample) // 2 :]))
    for index, (header, row) in enumerate(pairwise(sample[1:25]), 1):
        has_only_titles = all(title.filled_count == 1 for title in sample[: index - 1])
        if has_only_titles and _is_two_row_header(sample[index - 1], header, row):
            return index - 1
        if header.filled_count < max(2, width - 1) or header.trimmed_width < width:
            continue
        if any(_mark_numbers(header)) and not _has_numeric_names(header):
            continue
        if _is_header_continuation(sample[index - 1], header):
            return index - 1 if has_only_titles else 0
        above = sample[index - 1]
        max_filled = max(title.filled_count for title in sample[:index])
        follows_blank_line = header.start > above.end
        is_above_numbers = any(
            lower > upper for upper, lower in zip(_mark_numbers(header), _mark_numbers(row), strict=False)
        )
        if max_filled >= header.filled_count or any(
            record.trimmed_width >= width and record.filled_count >= width - 1 > 1 for record in sample[:index]
        ):
            # A full-width line is a title only if all the evidence agrees.
            is_named = not {cell.strip() for cell in header.cells} & set(MISSING_MARKERS)
            return index if index == 1 and follows_blank_line and is_above_numbers and is_named else 0
        if is_above_numbers or follows_blank_line or (max_filled == 1 and width > 2 and delimiter != "|"):
            return index
    return 0


def _has_numeric_names(header: CsvRecord) -> bool:
    """Return whether the numbers in `header` could be column names: 0, 1, 2, or years, or wavelengths."""
    try:
        numbers = [
            float(cell) for cell, is_number in zip(header.cells, _mark_numbers(header), strict=False) if is_number
        ]
    except ValueError:
        return False
    steps = {round(after - before, 6) for before, after in pairwise(numbers)}
    is_enumeration = steps <= {1} and numbers[:1] in ([0], [1])
    is_series = len(numbers) > (2 if len(steps) == 1 else 5) and (min(steps) > 0 or max(steps) < 0)
    return is_enumeration or is_series or all(number in range(1800, 2200) for number in numbers)


def _score_delimiter(sample: list[CsvRecord], header_index: int) -> float:
    """Return the fraction of the records in `sample` that have the header's width."""
    if not sample or len(sample[header_index].cells) < 2:
        return 0
    header = sample[header_index]
    widths = (len(header.cells), header.trimmed_width)
    return sum(len(record.cells) in widths or record.trimmed_width in widths for record in sample[header_index:]) / len(
        sample
    )


def _detect_delimiter(
    data: bytes, start: int, line: int, delimiters: str, skip_titles: bool
) -> tuple[str, list[CsvRecord], int]:
    candidates = []
    for delimiter in delimiters:
        if len(delimiters) == 1 or data.find(delimiter.encode(), start, start + (1 << 20)) >= 0:
            sample = _sample_records(data, start, line, delimiter)
            candidates.append(
                (delimiter, sample, _find_header_index(sample, delimiter) if sample and skip_titles else 0)
            )
    best = max(candidates, key=lambda candidate: _score_delimiter(*candidate[1:]), default=None)
    if best and (len(delimiters) == 1 or _score_delimiter(*best[1:])):
        return best
    # Single column: commas inside its numbers are not delimiters.
    sample = _sample_records(data, start, line, ";")
    has_commas = any("," in record.cells[0] for record in sample[1:]) and all(
        _mark_numbers(record)[0] for record in sample[1:]
    )
    return (
        (";", sample, 0)
        if has_commas and data.find(b'"', start) < 0
        else (",", _sample_records(data, start, line, ","), 0)
    )


def _skip_lines(data: bytes, start: int, count: int) -> int:
    ends = [match.end() for match in islice(_LINE.finditer(data, start), min(count, len(data)))]
    return ends[-1] if ends else start


def _count_comment_lines(data: bytes, start: int, line: int, delimiters: str, no_header: bool) -> int:
    """Return the number of leading comment lines. A line with # may also be the header, or a row such as #fff,1."""
    comments = _COMMENTS.match(data, start)
    if not comments or not data[comments.end() : comments.end() + 4096].strip():
        return 0
    lines = _LINE.findall(comments[0])
    delimiter, sample, _ = _detect_delimiter(data, comments.end(), line, delimiters, False)
    if not sample:
        return 0
    first = sample[0]
    is_numeric = _mark_numbers(sample[0])
    if any(lower > upper for row in sample[1:4] for upper, lower in zip(is_numeric, _mark_numbers(row), strict=False)):
        return len(lines)  # the first uncommented line is above numbers, so it is the header
    above = (next(iter_records(text, 0, 1, delimiter, len(text))) for text in reversed(lines))
    same_width = list(takewhile(lambda record: len(record.cells) == len(first.cells), above))
    if any(is_numeric) and not _has_numeric_names(first):
        row_count = len(list(takewhile(lambda record: _mark_numbers(record) == is_numeric, same_width)))
        return len(lines) - row_count - (len(same_width) > row_count and not no_header)
    # Among text rows, only the space after # distinguishes a comment that has the table's width.
    if len(lines) == 1 and len(first.cells) > 1:
        return 1 - len(same_width)
    return len(lines) - len(list(takewhile(lambda record: not record.cells[0].startswith("# "), same_width)))


def _align_header(header: list[str], rows: list[CsvRecord]) -> list[str]:
    """Resize `header` to match `rows`, if they differ only by trailing delimiters or R's row names."""
    widths = {len(row.cells) for row in rows}
    width = widths.pop() if len(widths) == 1 else len(header)
    if width < len(header) and not "".join(header[width:]).strip():
        return header[:width]
    if width > len(header) >= max(row.trimmed_width for row in rows):
        return header + [""] * (width - len(header))
    if width == len(header) + 1 > 2 and all(row.cells[0].isdecimal() and len(row.cells[0]) < 10 for row in rows):
        numbers = [int(row.cells[0]) for row in rows]
        if len(numbers) > 2 and all(0 < after - before <= 10 for before, after in pairwise([0, *numbers])):
            log_info("the header is one name short, so the first column is read as row numbers")
            return ["", *header]
    return header


def _is_header_underline(record: CsvRecord) -> bool:
    """Return whether `record` underlines the header, as in SQL shells and Markdown. One dash may mean missing."""
    dashes = r"-{3,}|={3,}" if len(record.cells) == 1 else r"-+|={2,}"
    inner_cells = record.cells[not record.cells[0] : record.trimmed_width]  # Markdown has a bar at each end
    is_dashed = all(re.fullmatch(rf"\s*:?({dashes}):?\s*", cell) for cell in inner_cells)
    return is_dashed and len(inner_cells) >= min(2, len(record.cells))


def _check_is_header(header: CsvRecord, rows: list[CsvRecord], name: str) -> None:
    is_numeric = _mark_numbers(header)
    if any(is_numeric) and rows and is_numeric == _mark_numbers(rows[0]) and not _has_numeric_names(header):
        example = quote_text(header.cells[is_numeric.index(True)])
        raise DataError(
            f"{name}, line {header.line}: this looks like data, not a header ({example})",
            f"use --no-header, or --skip-rows {header.line - 1} if these are the column names",
        )


def sniff_layout(data: bytes, name: str, options: ReadOptions, hints: ReadOptions) -> CsvLayout:
    """Detect the layout of `data` from `options`, `hints` and its first records, and log any skipped lines."""
    has_bom = data[:3] == codecs.BOM_UTF8
    start = len(codecs.BOM_UTF8) if has_bom else 0
    line = 1
    delimiters = options.separator or hints.separator or DELIMITERS
    if hints.separator and data.find(delimiters[0].encode(), 0, _skip_lines(data, 0, 1)) < 0:
        delimiters = "".join(dict.fromkeys(delimiters + DELIMITERS))
    if sep_line := re.match(rb'"?sep=([ -~\t])"?[,;\t]*(\r\n?|\n)', data[start : start + 4096], re.IGNORECASE):
        log_info("skipped Excel's sep= line")
        start = start + sep_line.end()
        line = 2
        delimiters = delimiters if options.separator or sep_line[1] == b'"' else sep_line[1].decode()

    content_start = start
    is_auto_skip = options.skip_rows is None
    if is_auto_skip and (count := _count_comment_lines(data, start, line, delimiters, options.no_header)):
        log_info(f"skipped {format_count(count, 'line')} of comments in {name}")
        start = _skip_lines(data, start, count)
        line = line + count
    skip_rows = hints.skip_rows if is_auto_skip else options.skip_rows
    delimiter, sample, header_index = _detect_delimiter(
        data, start, line, delimiters, is_auto_skip and not (options.no_header or hints.no_header)
    )
    if skip_rows:
        skip = max(0, skip_rows + 1 - line)
        after_skip = _detect_delimiter(data, _skip_lines(data, start, skip), line + skip, delimiters, False)
        # A hint must not skip the header that an earlier pipe stage wrote.
        if not is_auto_skip or (after_skip[1] and sample and sample[0].filled_count < after_skip[1][0].filled_count):
            delimiter, sample, header_index = after_skip
    if not sample:
        if max(map(len, data[start : start + SAMPLE_BYTES].splitlines()), default=0) > limits.MAX_CELL_BYTES:
            raise DataError(f"{name}, line {line}: a cell is over the limit of {limits.MAX_CELL_BYTES >> 20} MiB")
        raise DataError(f"{name} has no header or rows{' below --skip-rows' if skip_rows else ''}")
    if header_index:
        log_info(f"skipped {format_count(sample[header_index].line - line, 'line')} above the header in {name}")
    first = sample[header_index]
    rows = sample[header_index + 1 :]
    check_column_count(len(first.cells), name)

    spaced_quote = re.escape(delimiter.encode()) + rb' +"'
    unquoted = re.sub(rb'"[^"]*"', b'"', data[first.start : sample[-1].end])
    has_spaced_quotes = bool(re.search(spaced_quote, unquoted))
    default_names = [f"c{number}" for number in range(1, len(first.cells) + 1)]
    has_header = not (options.no_header or (hints.no_header and first.cells[:1] != default_names[:1]))
    if not has_header:
        header = default_names
        start = first.start
        line = first.line
    else:
        last = first
        if rows and _is_header_underline(rows[0]) and not (options.header_rows or options.units_row):
            log_info(f"skipped the row of dashes under the header in {name}")
            last, *rows = rows
        if skip_rows is None:
            _check_is_header(first, rows, name)
        header_records = iter_records(data, first.start, first.line, delimiter, first.end, has_spaced_quotes)
        header = next(header_records).cells
        if rows:
            header = _align_header(header, rows)
        start = last.end
        line = last.line + len(_LINE.findall(data, last.start, last.end))
    row_bytes = (sample[-1].end - first.start) // (len(rows) + 1)
    has_second_header_row = has_header and len(rows) > 1 and _is_two_row_header(first, *rows[:2])
    has_preamble = bool(data[content_start : first.start].strip(f' \t\r\n"{delimiter}'.encode()))
    return CsvLayout(
        delimiter,
        has_bom,
        header,
        start,
        line,
        row_bytes,
        has_spaced_quotes,
        has_header,
        first.line,
        has_second_header_row,
        has_preamble,
    )
