"""Records of the columns from which an output's computed cells were derived, used to reject label leakage.

CSV has no metadata, so the writer stores a record in the user's cache directory, keyed by a hash of the output's
bytes, and a reader looks up the hash of its input. A record contains only hashes of column names.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import xxhash
from platformdirs import user_cache_path

from mlkit.io.destination import ByteChunks
from mlkit.log_messages import log_info

EXPIRY_SECONDS = 180 * 24 * 3600
"""A record that has not been used for this long is deleted."""


def _get_record_path(content_hash: str) -> Path:
    # Subdirectories keep the scan for expired records short.
    return user_cache_path("mlkit", appauthor=False) / "provenance" / content_hash[:2] / content_hash


def _delete_expired_records(directory: Path) -> None:
    for path in directory.iterdir():
        with suppress(FileNotFoundError):  # a concurrent run deleted it
            if path.stat().st_mtime < time.time() - EXPIRY_SECONDS:
                path.unlink()


def _store_record(content_hash: str, column_hashes: Collection[str]) -> None:
    path = _get_record_path(content_hash)
    if not column_hashes:
        with suppress(OSError):  # an earlier run may have produced the same bytes from other columns
            path.unlink()
        return
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _delete_expired_records(path.parent)
        temporary = path.with_suffix(f".{os.getpid()}.tmp")
        temporary.write_text("\n".join(sorted(column_hashes)), "ascii")
        temporary.replace(path)
    except OSError as error:
        log_info(f"later commands cannot check this output for label leakage: {error.filename}: {error.strerror}")


def record_provenance(parts: ByteChunks, column_hashes: Collection[str]) -> ByteChunks:
    """Yield `parts`, and store their record before the output is closed, and so before a reader sees its end.

    `column_hashes` is read only after the last part, so it may grow while the parts are generated.
    """
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part)
        yield part
    _store_record(digest.hexdigest(), column_hashes)


class ProvenanceLookup:
    """A collector of the provenance records of the files that pass through `track_chunks`."""

    def __init__(self) -> None:
        self.column_hashes: frozenset[str] = frozenset()

    def track_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield one file's chunks, and look up its record after the last."""
        digest = xxhash.xxh3_128()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        path = _get_record_path(digest.hexdigest())
        with suppress(OSError):
            self.column_hashes |= frozenset(path.read_text("ascii", "ignore").split())
            os.utime(path)
