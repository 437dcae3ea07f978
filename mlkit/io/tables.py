"""The entry point for reading a table from a file or a stream."""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from mlkit.data.table import SourceFile, Table
from mlkit.io.csv import chunks as csv_chunks
from mlkit.io.csv.chunks import ChunkSizing
from mlkit.io.csv.reader import is_space_delimited, read_csv
from mlkit.io.json.reader import is_json, is_json_array, read_json
from mlkit.io.provenance import ProvenanceLookup
from mlkit.io.source import Utf8Source, detect_input_format, get_source_name, join_chunks, read_chunks
from mlkit.io.spool import open_spool
from mlkit.options.shared import ReadOptions
from mlkit.streams import STDIN, get_file_identity

MAX_STREAMED_FOOTER_ROWS = 100
"""An input with a longer footer is not chunked, since the footer might not fit in the last chunk. Set by hand."""


def _is_utf8(chunks: Iterable[bytes]) -> bool:
    with suppress(UnicodeError):
        return not any("\0" in text for text in codecs.iterdecode(chunks, "utf-8"))
    return False


def _open_text_source(
    chunks: Iterator[bytes], name: str, options: ReadOptions, hints: ReadOptions, stack: ExitStack
) -> Utf8Source:
    codec = options.codec or "utf-8"
    if hints.codec:
        # Like every hint, the encoding applies to the user's files, not to the output of an earlier pipe stage.
        buffer = stack.enter_context(open_spool())
        buffer.write(chunks)
        codec = codec if _is_utf8(buffer.iter_chunks()) else hints.codec
        chunks = buffer.iter_chunks()
    return Utf8Source(chunks, codec, name)


@contextmanager
def open_table(
    path: Path | None, options: ReadOptions, hints: ReadOptions, sizing: ChunkSizing | None
) -> Iterator[Table | Iterator[Table]]:
    """Yield the table at `path`, or an iterator of chunks if it is a long CSV input and `sizing` is given.

    `hints` are default read options, which apply only where they are consistent with the file.
    """
    name = get_source_name(path)
    lookup = ProvenanceLookup()

    def attach_file(table: Table, file_format: str) -> Table:
        file = SourceFile(get_file_identity(path, STDIN), file_format)
        # The lookup needs the whole input, so of several chunks only the last ones get its result.
        return replace(table, file=file, provenance=table.provenance | lookup.column_hashes)

    # The Parquet and workbook readers are imported lazily, to keep the start-up fast for CSV input.
    if path and os.path.isdir(path):
        from mlkit.io.parquet.reader import read_parquet_directory

        yield read_parquet_directory(path, options)
        return
    chunks = lookup.track_chunks(read_chunks(path))
    head = next(chunks, b"")
    match detect_input_format(head, name):
        case "parquet":
            from mlkit.io.parquet.reader import read_parquet

            yield attach_file(read_parquet(join_chunks(head, chunks), name, options), "parquet")
        case "workbook":
            from mlkit.io.workbook.reader import read_workbook

            yield attach_file(read_workbook(join_chunks(head, chunks), name, options), "xlsx")
        case "text":
            with ExitStack() as stack:
                source = _open_text_source(chain([head], chunks), name, options, hints, stack)
                sample = source.read(size=csv_chunks.SAMPLE_BYTES)
                if is_json(sample):
                    json_format = "json" if is_json_array(sample) else "jsonl"
                    yield attach_file(read_json(source.read(sample), name, options), json_format)
                elif isinstance(table := _read_csv_or_chunks(source, sample, options, hints, sizing), Table):
                    yield attach_file(table, "csv")
                else:
                    yield map(partial(attach_file, file_format="csv"), table)


def _read_csv_or_chunks(
    source: Utf8Source, data: bytes, options: ReadOptions, hints: ReadOptions, sizing: ChunkSizing | None
) -> Table | Iterator[Table]:
    if sizing and not (
        source.is_exhausted
        or is_space_delimited(data, options)
        or (options.skip_footer or 0) > MAX_STREAMED_FOOTER_ROWS
    ):
        chunk_bytes, max_unchunked_bytes = sizing.compute_sizes(data)
        data = source.read(data, size=max_unchunked_bytes)
        if not source.is_exhausted:
            return csv_chunks.read_csv_chunks(source, data, chunk_bytes, options, hints)
    return read_csv(source.read(data), source.name, options, hints)


def read_table(path: Path | None, options: ReadOptions, hints: ReadOptions | None = None) -> Table:
    """Read the whole table from a file, a directory of Parquet files, or stdin."""
    with open_table(path, options, hints or ReadOptions(), None) as table:
        assert isinstance(table, Table)
        return table
