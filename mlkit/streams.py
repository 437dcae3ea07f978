"""Streams over open file descriptors that read and write reliably in non-blocking mode."""

import errno
import io
import os
import select
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

STDIN, STDOUT, STDERR = 0, 1, 2
MAX_SYMLINKS = 40
"""Maximum length of a symlink chain on Linux."""


class DescriptorStream(io.RawIOBase):
    """A raw stream that blocks even on a non-blocking descriptor. Wrap it in a buffer to complete short writes."""

    def __init__(self, descriptor: int, mode: Literal["rb", "wb"] = "rb") -> None:
        # Unlike os.read and os.write, this translates no newlines and writes Unicode to a Windows console.
        self._raw: io.RawIOBase = open(descriptor, mode, buffering=0, closefd=False)  # noqa: SIM115

    def fileno(self) -> int:
        return self._raw.fileno()

    def isatty(self) -> bool:
        return self._raw.isatty()

    def readable(self) -> bool:
        return self._raw.readable()

    def writable(self) -> bool:
        return self._raw.writable()

    def readinto(self, buffer: Any) -> int:
        """Block until data or EOF is available, and return the number of bytes read into `buffer`."""
        while (byte_count := self._raw.readinto(buffer)) is None:
            select.select([self], [], [])
        return byte_count

    def write(self, data: Any) -> int:
        """Block until the descriptor is writable, and return the number of bytes written."""
        try:
            while (byte_count := self._raw.write(data)) is None:
                select.select([], [self], [])
        except OSError as error:
            # Windows reports a pipe without a reader as EINVAL.
            if error.errno == errno.EINVAL and stat.S_ISFIFO(os.fstat(self.fileno()).st_mode):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise
        return byte_count


class BestEffortStream(DescriptorStream):
    """A stream that ignores write errors, since a lost message must not change the exit status."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def resolve_descriptor(path: Path | None, default: int) -> int | None:
    """Return the descriptor for a `path` such as /dev/fd/3, `default` for None or "-", and otherwise None."""
    if path is None or str(path) == "-":
        return default
    fd_directories = {os.path.realpath(directory) for directory in ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")}
    for _ in range(MAX_SYMLINKS):
        if path.name.isdecimal() and len(path.name) < 10 and os.path.realpath(path.parent) in fd_directories:
            return int(path.name)
        if not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return None


def get_file_identity(path: Path | None, default: int) -> object:
    """Return a value that is equal for two paths to the same regular file, and unique for a pipe or device."""
    descriptor = resolve_descriptor(path, default)
    with suppress(OSError):
        status = os.stat(str(path) if descriptor is None else descriptor)
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else object()
    return os.path.realpath(str(path)) if descriptor is None else object()
