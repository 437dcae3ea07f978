"""Output streams, and files that are replaced together or not at all, even if a signal ends the process."""

import errno
import gzip
import io
import os
import secrets
import shutil
import signal
import stat
import sys
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import BinaryIO, NamedTuple

from mlkit.errors import ClosedPipeError, DataError, GateError
from mlkit.log_messages import log_warning
from mlkit.streams import STDOUT, DescriptorStream, resolve_descriptor

_FATAL_SIGNAL_NAMES = ("SIGBREAK", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGXCPU")
_FATAL_SIGNALS = [signal_number for signal_number in signal.Signals if signal_number.name in _FATAL_SIGNAL_NAMES]
"""Selected by name, since no platform defines all of them."""

_cleanup_stacks: list[ExitStack] = []
"""The main thread's cleanup stacks, from the outermost to the innermost."""

ByteChunks = Iterable[bytes | memoryview]

REPLACE_RETRY_DELAYS = (0.01, 0.03, 0.1, 0.3, 1.0)
"""Seconds to wait before each retry of a denied replacement. Set by hand, to outlast a short-lived reader."""
_ACL_ATTRIBUTE = "system.posix_acl_access"


def _handle_fatal_signal(signal_number: int, frame: FrameType | None) -> None:
    try:
        for cleanup in reversed(_cleanup_stacks):
            cleanup.close()
    finally:
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)


@contextmanager
def open_cleanup_stack() -> Iterator[ExitStack]:
    """Yield a stack that unwinds on exit or on a fatal signal. Signal handlers of a host application are kept."""
    cleanup = ExitStack()
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():  # only it may set signal handlers
            _cleanup_stacks.append(cleanup)
            handlers.callback(_cleanup_stacks.remove, cleanup)
            for signal_number in _FATAL_SIGNALS:
                if signal.getsignal(signal_number) == signal.SIG_DFL:
                    signal.signal(signal_number, _handle_fatal_signal)
                    handlers.callback(signal.signal, signal_number, signal.SIG_DFL)
        with cleanup:
            yield cleanup


def is_stdout(path: Path | None) -> bool:
    """Return whether `path` denotes stdout, as None does."""
    return resolve_descriptor(path, STDOUT) == STDOUT


def is_terminal(path: Path | None) -> bool:
    """Return whether `path` denotes stdout and stdout is a terminal."""
    return is_stdout(path) and sys.stdout is not None and sys.stdout.isatty()


def is_regular_destination(path: Path | None) -> bool:
    """Return whether writing to `path` creates or replaces a regular file, as opposed to a stream, pipe or device."""
    if path is None or resolve_descriptor(path, STDOUT) is not None:
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def check_writable(path: Path) -> None:
    """Raise an error if `path` is a directory, is read-only, or is in a missing or read-only directory."""
    directory = os.path.dirname(os.path.realpath(path))
    problem = None
    if os.path.isdir(path):
        problem = "it is a directory"
    elif not is_regular_destination(path):
        return
    elif not os.path.isdir(directory):
        problem = "its directory does not exist"
    elif os.path.exists(path) and not os.access(path, os.W_OK):
        problem = "it is read-only"
    elif not os.access(directory, os.W_OK):
        problem = "its directory is read-only"
    if problem:
        raise DataError(f"cannot write {path}: {problem}")


@contextmanager
def _translate_errors(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write {path or 'the output'}: {error.strerror or error}"
        if error.errno == errno.EPIPE and is_stdout(path):
            raise ClosedPipeError(cause) from error
        raise DataError(cause) from error


@contextmanager
def _open_stream(path: Path | None) -> Iterator[BinaryIO]:
    descriptor = resolve_descriptor(path, STDOUT)
    if descriptor == STDOUT:
        if sys.stdout is None:
            raise DataError("cannot write the output: stdout is closed")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with (
        open(str(path), "wb") if descriptor is None else io.BufferedWriter(DescriptorStream(descriptor, "wb")) as stream
    ):
        yield stream


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy the owner, group, mode and ACL from `old` to `new`. On file systems without owners, all ids are equal."""
    status = old.stat()
    if new.stat().st_uid != status.st_uid:
        with suppress(OSError):  # only root may change the owner
            shutil.chown(new, user=status.st_uid)
    try:
        if new.stat().st_gid != status.st_gid:
            shutil.chown(new, group=status.st_gid)
    except OSError as error:
        if (status.st_mode & stat.S_IRWXG) >> 3 != status.st_mode & stat.S_IRWXO:
            raise PermissionError(errno.EPERM, "its group, which has distinct permissions, cannot be kept") from error
    with suppress(OSError, AttributeError):
        os.removexattr(new, _ACL_ATTRIBUTE)  # the ACL inherited from the directory
    with suppress(PermissionError):  # file systems such as FAT have no permissions
        shutil.copystat(old, new)


def _remove_file(path: Path) -> None:
    with suppress(OSError):  # a failed cleanup must not mask the run's outcome
        path.unlink()


def _replace_file(new: Path, old: Path) -> None:
    """Replace `old` with `new`, with retries: Windows denies it while a reader or virus scanner has the file open."""
    for delay in REPLACE_RETRY_DELAYS:
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(delay)
    new.replace(old)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`, if it is an existing file. Block until other processes release it.

    The lock is a separate file, because Windows cannot replace an open file. It is in the target's directory, where
    other users and containers also find it, and is deleted on exit.
    """
    if not (is_regular_destination(path) and os.path.isfile(path)):
        yield
        return
    from filelock import FileLock

    target = Path(os.path.realpath(path))
    key = zlib.crc32(os.fsencode(target.name.casefold()))
    lock_path = target.with_name(f".mlkit-lock-{key:08x}.tmp")
    lock = FileLock(lock_path, mode=0o666)  # empty; anyone who may update the target must be able to open it
    with open_cleanup_stack() as cleanup:
        with _translate_errors(path):
            cleanup.enter_context(lock)
        # Deleted while still held, so that no waiter locks an unlinked file. On Windows, filelock deletes it.
        cleanup.callback(_remove_file, lock_path)
        yield


class _StagedFile(NamedTuple):
    temporary: Path
    path: Path
    """The path as the user gave it."""
    target: Path
    """The path with symlinks resolved, so that a symlink is preserved."""


class Transaction:
    """A run's output files, staged under temporary names until the run succeeds."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._staged_files: list[_StagedFile] = []
        self._cleanup = cleanup

    def _make_temporary_path(self, target: Path) -> Path:
        temporary = target.with_name(f".mlkit-{secrets.token_hex(6)}.tmp")
        self._cleanup.callback(_remove_file, temporary)
        return temporary

    @contextmanager
    def open(self, path: Path | None) -> Iterator[BinaryIO]:
        """Yield a writable file for `path`: the stream itself, or a staged file that `commit` renames."""
        with _translate_errors(path):
            if path is None or not is_regular_destination(path):
                with _open_stream(path) as stream:
                    yield stream
                return
            check_writable(path)
            target = Path(os.path.realpath(path))
            temporary = self._make_temporary_path(target)
            exists = os.path.lexists(target)
            mode = 0o600 if exists else 0o666
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                self._cleanup.callback(file.raw.close)  # Windows cannot delete an open file
                if exists:
                    _copy_permissions(target, temporary)
                yield file
                if exists:
                    file.flush()
                    os.fsync(file.fileno())  # so that a crash cannot lose both the old and the new contents
            self._staged_files.append(_StagedFile(temporary, path, target))

    def write(self, path: Path | None, parts: ByteChunks) -> None:
        """Write `parts` to `path`, with gzip compression if its name ends in .gz."""
        with self.open(path) as file:
            if path and path.suffix.lower() == ".gz":
                # Omit the name and the timestamp from the header, for reproducible output.
                with gzip.GzipFile("", "wb", 4, file, mtime=0) as compressed:
                    compressed.writelines(parts)
            else:
                file.writelines(parts)

    def commit(self) -> None:
        """Rename all staged files to their targets. If a rename fails, undo the earlier ones."""
        with ExitStack() as rollback:
            for staged in self._staged_files:
                is_new = not os.path.lexists(staged.target)
                backup = self._make_temporary_path(staged.target)
                with suppress(OSError):  # the target may be new, or the file system may lack hard links
                    backup.hardlink_to(staged.target)
                with _translate_errors(staged.path):
                    _replace_file(staged.temporary, staged.target)
                if is_new:
                    rollback.callback(_remove_file, staged.target)
                elif backup.exists():
                    rollback.callback(_replace_file, backup, staged.target)
            rollback.pop_all()

    def commit_new_files(self) -> None:
        """Commit the staged files whose target does not exist, and warn about the others."""
        for staged in self._staged_files:
            if staged.target.exists():
                log_warning(f"{staged.path} exists, and was left as it was")
        self._staged_files = [staged for staged in self._staged_files if not staged.target.exists()]
        self.commit()


@contextmanager
def open_transaction() -> Iterator[Transaction]:
    """Yield a transaction that commits on success. After a failed gate or a closed pipe, it commits only new files."""
    with open_cleanup_stack() as cleanup:
        outputs = Transaction(cleanup)
        try:
            yield outputs
        except (GateError, ClosedPipeError):
            outputs.commit_new_files()
            raise
        outputs.commit()
