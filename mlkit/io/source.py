"""Byte-level input from a file or a stream: decompression, format detection and transcoding to UTF-8."""

import codecs
import gzip
import io
import math
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

from mlkit import limits
from mlkit.errors import DataError, UsageError
from mlkit.io.sizes import check_expansion
from mlkit.log_messages import protect_strings
from mlkit.streams import STDIN, DescriptorStream, resolve_descriptor

CHUNK_BYTES = 1 << 18
"""Bytes per read. Set by hand, so that a chunk is decoded within the CPU cache."""

_GZIP_MAGIC = b"\x1f\x8b"

InputFormat = Literal["parquet", "workbook", "text"]

_SUPPORTED_SIGNATURES: dict[bytes, InputFormat] = {rb"PAR1\x15": "parquet", rb"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook"}
_UNSUPPORTED_SIGNATURES = {
    rb"PARE.*\0": "an encrypted Parquet file",
    rb"ARROW1\0|FEA1\0": "an Arrow or Feather file",
    rb"ORC[\0-\x1f].*\0": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a numpy file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file",
    rb"RD[AX][23]\n|X\n\0\0": "an R data file",
    rb"%PDF-": "a PDF file",
    rb"SQLite format 3": "a database",
    rb"\xfd7zXZ": "an xz archive",
    rb"BZh\d1AY": "a bzip2 archive",
    rb"\x28\xb5\x2f\xfd": "a zstd archive",
    rb"(?i)(\s*+%[^\n]*+\n)*+\s*+@relation\s": "an ARFF file",
    rb"(?i)(\xef\xbb\xbf)?\s*+<(!doctype html|html|table)[\s>]": "an HTML page",
    rb"(\xef\xbb\xbf)?\s*+<\?xml\s": "an XML file",
}


def is_stdin(path: Path | None) -> bool:
    """Return whether `path` denotes stdin, as None does."""
    return resolve_descriptor(path, STDIN) == STDIN


def get_source_name(path: Path | None) -> str:
    """Return the name of the input `path` for messages."""
    protect_strings([str(path)])
    return "stdin" if is_stdin(path) else str(path)


def get_line_number(data: bytes, offset: int) -> int:
    """Return the 1-based number of the line of `data` that contains the byte `offset`."""
    return 1 + data.count(b"\n", 0, offset) + data.count(b"\r", 0, offset) - data.count(b"\r\n", 0, offset)


@contextmanager
def _open_input(path: Path | None) -> Iterator[BinaryIO]:
    descriptor = resolve_descriptor(path, STDIN)
    if descriptor == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("no input", "name a CSV file, or pipe one in")
        yield sys.stdin.buffer
        return
    with open(str(path), "rb") if descriptor is None else io.BufferedReader(DescriptorStream(descriptor)) as file:
        initial_status = os.fstat(file.fileno())
        yield file
        if stat.S_ISREG(initial_status.st_mode) and os.fstat(file.fileno()).st_size < initial_status.st_size:
            raise DataError(f"{path} shrank while it was being read", "run again once it is complete")


class _PrefixedReader(io.RawIOBase):
    """A reader that returns `head`, which was already read from `file`, and then the rest of `file`."""

    def __init__(self, head: bytes, file: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._file = file
        self.bytes_read = 0

    def read(self, size: int = -1) -> bytes:
        data = self._head.read(size) or self._file.read(size)
        self.bytes_read += len(data)
        return data


def _decompress(compressed: _PrefixedReader, name: str) -> Iterator[bytes]:
    try:
        with gzip.open(compressed) as file:
            while chunk := file.read(CHUNK_BYTES):
                check_expansion(compressed.bytes_read, file.tell(), name, "if that is expected, decompress it first")
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged or cut-off gzip file ({error})") from error


def read_chunks(path: Path | None) -> Iterator[bytes]:
    """Yield the bytes of `path` in chunks, decompressed if the input is gzip."""
    name = get_source_name(path)
    try:
        with _open_input(path) as file:
            head = file.read(CHUNK_BYTES)
            if head.startswith(_GZIP_MAGIC):
                yield from _decompress(_PrefixedReader(head, file), name)
                return
            yield from chain([head], iter(partial(file.read, CHUNK_BYTES), b""))
    except OSError as error:
        raise DataError(f"cannot read {name}: {error.strerror}") from error


def join_chunks(head: bytes, chunks: Iterator[bytes]) -> bytes:
    """Concatenate `head` and `chunks` without holding two copies in memory."""
    data = io.BytesIO()
    data.writelines(chain([head], chunks))
    return data.getvalue()


class Utf8Source:
    """An incremental reader that transcodes an input to UTF-8."""

    def __init__(self, chunks: Iterator[bytes], codec: str, name: str) -> None:
        self._texts = codecs.iterdecode(chunks, codec)
        self._codec = codec
        self.name = name
        self.is_exhausted = False

    def read(self, prefix: bytes = b"", line: int = 1, size: float = math.inf) -> bytes:
        """Return `prefix`, which starts on `line`, extended to more than `size` bytes or to the end of the input."""
        if self.is_exhausted or len(prefix) > size:
            return prefix
        decoded = io.BytesIO()
        decoded.write(prefix)
        remedy = "if it is text, name its encoding, such as --encoding cp1252 or --encoding utf-16"

        def format_location(data: bytes, offset: int) -> str:
            return f"{self.name}, line {line - 1 + get_line_number(data, offset)}"

        try:
            while decoded.tell() <= size and not self.is_exhausted:
                self.is_exhausted = not decoded.write(next(self._texts, "").encode())
        except UnicodeError as error:
            data = decoded.getvalue() + (error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b"")
            cause = f"{format_location(data, len(data))}: the file is binary, or not {self._codec.upper()}"
            raise DataError(cause, remedy) from error
        data = decoded.getvalue()
        if (nul := data.find(b"\0", len(prefix))) >= 0:
            raise DataError(f"{format_location(data, nul)}: a NUL byte, so the file is binary or damaged", remedy)
        if (start := _find_overlong_line(data)) is not None:
            raise DataError(f"{format_location(data, start)} is over the limit of {limits.MAX_LINE_BYTES >> 20} MiB")
        if line == 1 and self.is_exhausted and re.match(rb"(\xef\xbb\xbf)?\s*\Z", data):
            remedy = "if it comes from a pipe, an earlier stage failed" if self.name == "stdin" else ""
            raise DataError(f"{self.name} is empty", remedy)
        return data


def _find_overlong_line(data: bytes) -> int | None:
    start = 0
    while start + limits.MAX_LINE_BYTES < len(data):
        stop = start + limits.MAX_LINE_BYTES + 1
        end = data.rfind(b"\n", start, stop) + 1 or data.rfind(b"\r", start, stop) + 1
        if not end:
            return start
        start = end
    return None


def detect_input_format(head: bytes, name: str) -> InputFormat:
    """Return the format of a file that starts with `head`, or raise an error if it is unsupported."""
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise DataError(f"{name} is {description}, which mlkit does not read", "save it as CSV, Parquet or .xlsx")
    return next(
        (file_format for signature, file_format in _SUPPORTED_SIGNATURES.items() if re.match(signature, head)), "text"
    )
