"""The stored-model container: an uncompressed zip of a JSON manifest and plain arrays, with no executable code."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mlkit.core.arrays import AnyArray
from mlkit.errors import DataError, UsageError

MANIFEST_NAME = "mlkit-model.json"
NamedArrays = dict[str, AnyArray]

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile, EOFError, OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError, UsageError,
)  # fmt: skip


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a file that starts with the signature of a stored model."""
    if not os.path.isfile(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        head = file.read(64)
        return head.startswith(b"PK") and MANIFEST_NAME.encode() in head
    return False


def write_archive(file: BinaryIO, manifest: dict[str, Any], arrays: NamedArrays) -> None:
    """Write `manifest` and `arrays` to `file` as an uncompressed zip."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST_NAME), json.dumps(manifest | {"arrays": list(arrays)}, indent=1))
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


@contextmanager
def translate_corruption_errors(path: str) -> Iterator[None]:
    """Convert the exceptions that a corrupt model raises inside the block to a `DataError`."""
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        remedy = "store it again with mlkit COMMAND --save"
        raise DataError(f"{path} is damaged or is not an mlkit model ({error})", remedy) from error


def read_archive(data: bytes, path: str, max_format: int) -> tuple[dict[str, Any], NamedArrays]:
    """Return a stored model's manifest and arrays. Reject a corrupt model, or a format above `max_format`."""
    with translate_corruption_errors(path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it was repacked")
        manifest = json.loads(archive.read(MANIFEST_NAME))
        if manifest["format"] > max_format:
            cause = f"{path} has model format {manifest['format']}, and this mlkit reads up to {max_format}"
            raise DataError(cause, "upgrade mlkit")
        if sorted(archive.namelist()) != sorted([MANIFEST_NAME, *(f"{name}.npy" for name in manifest["arrays"])]):
            raise ValueError("parts are missing")
        members = {name: io.BytesIO(archive.read(f"{name}.npy")) for name in manifest["arrays"]}
        return manifest, {name: np.load(members.pop(name), allow_pickle=False) for name in manifest["arrays"]}
