"""Chunked reading of a long CSV input. The layout is detected on the first chunk."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlkit import limits
from mlkit.data.table import Table
from mlkit.io.csv.footers import find_content_end
from mlkit.io.csv.quoting import check_quotes
from mlkit.io.csv.reader import allow_long_cells, parse_table
from mlkit.io.csv.sniff import DELIMITERS, sniff_layout
from mlkit.io.source import Utf8Source, get_line_number
from mlkit.options.shared import ReadOptions

SAMPLE_BYTES = 1 << 20
"""Size of the leading sample from which the chunk size is estimated. Set by hand, to cover many rows."""
CHUNK_MEMORY = 150 << 20
"""Target memory per chunk, in bytes. Set by hand, to trade memory against the overhead per chunk."""
MEMORY_PER_BYTE = 3
"""Rough estimate of the peak memory of parsing and encoding, in bytes per byte of text."""
MEMORY_PER_CELL = 20
"""Rough estimate of the additional peak memory, in bytes per cell."""


class ChunkSizing(NamedTuple):
    """A command's memory use per row, and the input size above which it reads in chunks."""

    memory_per_row: int
    """Bytes per row, in addition to those of its cells."""
    min_chunks: float = 1.5
    min_rows: int = 0
    """An input is chunked only if it exceeds both `min_chunks` and `min_rows`."""

    def compute_sizes(self, sample: bytes) -> tuple[int, int]:
        """Return the chunk size and the maximum size of an unchunked input, in bytes, estimated from `sample`."""
        row_count = get_line_number(sample, len(sample))
        cell_count = row_count + max(sample.count(delimiter.encode()) for delimiter in DELIMITERS)
        memory = MEMORY_PER_BYTE * len(sample) + MEMORY_PER_CELL * cell_count + self.memory_per_row * row_count
        chunk_bytes = CHUNK_MEMORY * len(sample) // memory
        return chunk_bytes, max(int(self.min_chunks * chunk_bytes), self.min_rows * len(sample) // row_count)


def _find_line_end(data: bytes, start: int) -> int:
    """Return the offset after the first line break at or after `start`, or 0 if there is none."""
    return data.find(b"\n", start) + 1 or data.find(b"\r", start, len(data) - 1) + 1


def read_csv_chunks(
    source: Utf8Source, data: bytes, chunk_bytes: int, options: ReadOptions, hints: ReadOptions
) -> Iterator[Table]:
    """Yield one table per chunk, starting with `data`. The last chunk is large enough to contain the whole footer."""
    with allow_long_cells():
        layout = sniff_layout(data, source.name, options, hints)
    first_chunk = None
    window = chunk_bytes
    while True:
        requested = layout.start + window + chunk_bytes // 4
        data = source.read(data, layout.line if layout.start == 0 else 1, requested)
        # Blank rows belong to the following chunk, and do not count towards the size of the last chunk.
        content_end = find_content_end(data, layout.delimiter)
        is_last = source.is_exhausted and content_end <= requested
        if not is_last and content_end <= requested - chunk_bytes // 8:
            window *= 2
            continue
        last_value_end = find_content_end(data[: layout.start + window], layout.delimiter)
        chunk = data if is_last else data[: _find_line_end(data, last_value_end)]
        # A quote that stays open beyond the line length limit is an error.
        quoting = check_quotes(
            chunk, layout, source.name, is_partial=not is_last and window < limits.MAX_LINE_BYTES + chunk_bytes
        )
        chunk = chunk[: quoting.last_record_end]
        if find_content_end(chunk, layout.delimiter) <= layout.start and not is_last:
            window *= 2
            continue
        with allow_long_cells():
            table, line_count = parse_table(chunk, layout, quoting, source.name, options, hints, first_chunk, is_last)
        if quoting.has_line_breaks:
            line_count = get_line_number(chunk, len(chunk)) - get_line_number(chunk, layout.start)
        data = data[len(chunk) :]
        layout = replace(layout, start=0, line=layout.line + line_count)
        window = chunk_bytes
        del chunk
        if first_chunk is None:
            first_chunk = table.take(np.empty(0, np.intp))
        if len(table):
            yield table
        if is_last:
            return
