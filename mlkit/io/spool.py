"""An anonymous temporary file for data that exceeds memory. It is removed however the process ends."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock
from typing import Any, BinaryIO

from mlkit.errors import DataError
from mlkit.io.destination import ByteChunks

READ_CHUNK_BYTES = 1 << 20
"""Bytes per read from a spool. Set by hand, to trade the number of calls against memory."""


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot spool the input's rows to the temporary directory: {error.strerror or error}"
        raise DataError(cause, "free disk space there, or set TMPDIR to another directory") from error


class Spool:
    """Storage for bytes or pickled objects in a temporary file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = Lock()

    def write(self, parts: ByteChunks) -> None:
        """Write `parts` to the file."""
        for part in parts:
            with _translate_errors():
                self._file.write(part)

    def iter_chunks(self) -> Iterator[bytes]:
        """Return an iterator over all written bytes, in chunks."""
        with _translate_errors():
            self._file.seek(0)
        return iter(partial(self._file.read, READ_CHUNK_BYTES), b"")

    def put(self, value: object) -> int:
        """Append the pickled `value`, and return its offset for `get`."""
        with self._lock, _translate_errors():
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        return offset

    def get(self, offset: int) -> Any:
        """Return the value that `put` stored at `offset`."""
        with self._lock, _translate_errors():
            self._file.seek(offset)
            return pickle.load(self._file)


@contextmanager
def open_spool() -> Iterator[Spool]:
    """Yield an empty spool, whose file is deleted on exit."""
    with _translate_errors():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield Spool(file)
    finally:
        with suppress(OSError):  # close() retries the flush that failed on a full disk
            file.close()
