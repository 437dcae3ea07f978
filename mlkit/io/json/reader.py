"""The reader for JSON arrays of objects and for JSON Lines."""

import json
import re
from typing import Any

from mlkit.data.lazy_pandas import pd
from mlkit.data.storage import ObjectColumn
from mlkit.data.table import Table
from mlkit.errors import DataError
from mlkit.io.sizes import check_cell_sizes, check_column_count, check_expansion
from mlkit.io.typed_tables import build_typed_table
from mlkit.options.shared import ReadOptions

_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?P<array>\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:')
POINTER_BYTES = 8
"""Size of one cell of an object array on a 64-bit machine."""


def is_json(data: bytes) -> bool:
    """Return whether `data` starts with a JSON object or an array of objects."""
    return bool(_JSON_START.match(data))


def is_json_array(data: bytes) -> bool:
    """Return whether `data` starts with an array of JSON objects."""
    start = _JSON_START.match(data)
    return bool(start and start["array"])


def _parse_objects(data: bytes, name: str) -> list[Any]:
    """Parse the objects in `data` with the standard library, since faster parsers round integers beyond 64 bits."""
    text = data.decode("utf-8-sig")
    if not is_json_array(data):
        text = "[" + re.sub(r"\}(?=\s*\n\s*\{)", "},", text) + "]"
    try:
        objects: list[Any] = json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{name}, line {error.lineno}: this is not valid JSON ({error.msg})") from error
    except (RecursionError, ValueError) as error:
        raise DataError(f"{name} is JSON that cannot be read ({error})") from error
    if set(map(type, objects)) != {dict}:
        raise DataError(f"{name} is a JSON array, but not all of its items are objects")
    return objects


def read_json(data: bytes, name: str, options: ReadOptions) -> Table:
    """Read a table with one row per JSON object and one column per key."""
    objects = _parse_objects(data, name)
    key_count = len(set().union(*objects))
    check_column_count(key_count, name)
    check_expansion(
        len(data), POINTER_BYTES * key_count * len(objects), name, "its objects have too few keys in common"
    )
    frame = pd.DataFrame(objects, dtype=object)
    table = build_typed_table(list(frame.columns), [ObjectColumn(series) for _, series in frame.items()], name, options)
    check_cell_sizes(table)
    return table
