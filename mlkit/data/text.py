"""Operations on Arrow string arrays. Offsets are 64-bit, so that no column or result is limited to 2 GiB."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Ints, Mask

StringArray = Any
"""An Arrow array or chunked array of type `TEXT`."""

TEXT = pa.large_string()


def to_string_array(texts: Iterable[str]) -> StringArray:
    """Return Python strings as an Arrow array."""
    return pa.array(list(texts), TEXT)


def repeat_string(text: str, count: int) -> StringArray:
    """Return an array of `count` copies of `text`."""
    return pa.repeat(pa.scalar(text, TEXT), count)


def combine_chunks(texts: StringArray) -> StringArray:
    """Return `texts` as one contiguous array."""
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def is_all_ascii(texts: StringArray) -> bool:
    """Return whether `texts` has at least one non-null text, and all of them are ASCII."""
    return bool(pc.all(pc.string_is_ascii(texts)).as_py())


def match_regex(texts: StringArray, pattern: str) -> Mask:
    """Return a mask of the `texts` that contain a match of the regular expression `pattern`."""
    return np.asarray(pc.match_substring_regex(texts, pattern), bool)


def _to_large_string(text: StringArray | str) -> StringArray:
    return pa.scalar(text, TEXT) if isinstance(text, str) else text.cast(TEXT)


def join_strings(*parts: StringArray | str, separator: str = "") -> StringArray:
    """Join `parts` element-wise with `separator`. A Python string is broadcast to every row."""
    return pc.binary_join_element_wise(*map(_to_large_string, (*parts, separator)))


def join_runs(texts: StringArray, lengths: Ints, separator: str) -> StringArray:
    """Join each consecutive run of `texts` with `separator`, given the `lengths` of the runs."""
    runs = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int64), combine_chunks(texts))
    return pc.binary_join(runs, _to_large_string(separator))


def select_strings(
    condition: Mask | StringArray, if_true: StringArray | str, if_false: StringArray | str
) -> StringArray:
    """Return `if_true` where `condition` holds, and `if_false` elsewhere."""
    return pc.if_else(condition, _to_large_string(if_true), _to_large_string(if_false))


def nullify_empty_strings(texts: StringArray) -> StringArray:
    """Return `texts` with each empty string replaced by null."""
    return pc.if_else(pc.equal(texts, ""), None, texts)


def pad_with_zeros(numbers: Ints, width: int) -> StringArray:
    """Format the integers `numbers` with leading zeros to `width` characters."""
    return pc.utf8_lpad(pa.array(numbers).cast(TEXT), width, "0")


def normalize_full_width(texts: StringArray) -> StringArray:
    """Convert full-width letters and digits in `texts` to ASCII. Other compatibility forms stay: 10² is not 102."""
    return select_strings(match_regex(texts, r"^[\x{FF01}-\x{FF5E} -~]+$"), pc.utf8_normalize(texts, "NFKC"), texts)


def take_as_dictionary(texts: StringArray, rows: Ints) -> StringArray:
    """Return `texts` at the indices `rows` as a dictionary array, which stores a repeated text only once."""
    return pa.DictionaryArray.from_arrays(rows, combine_chunks(texts))


def replace_strings(cells: StringArray, rows: Ints, texts: StringArray) -> StringArray:
    """Return `cells` with `texts` at the indices `rows`, which must be ascending."""
    is_replaced = np.zeros(len(cells), bool)
    is_replaced[rows] = True
    return pc.replace_with_mask(cells, pa.array(is_replaced), combine_chunks(texts))


def get_byte_views(texts: StringArray) -> list[memoryview]:
    """Return the concatenated bytes of `texts` as one zero-copy view per chunk."""
    parts = []
    for chunk in pa.chunked_array(texts).chunks:
        _, offsets, data = chunk.buffers()
        if len(chunk) and data:
            ends = np.frombuffer(offsets, np.int64)
            parts.append(memoryview(data)[ends[chunk.offset] : ends[chunk.offset + len(chunk)]])
    return parts


def serialize_strings(texts: StringArray) -> tuple[Ints, Ints]:
    """Return the end offsets of `texts`, after a leading 0, and their concatenated UTF-8 bytes."""
    ends = np.append(0, np.cumsum(np.asarray(pc.binary_length(texts))))
    return ends, np.frombuffer(b"".join(get_byte_views(texts)), np.uint8)


def deserialize_strings(ends: Ints, data: Ints) -> StringArray:
    """Rebuild and validate a string array from the output of `serialize_strings`."""
    texts = pa.LargeStringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(data))
    texts.validate(full=True)
    return texts


def truncate_strings(texts: StringArray, max_length: int = 40) -> StringArray:
    """Truncate `texts` to `max_length` characters, ending each truncated text with an ellipsis."""
    is_long = pc.greater(pc.utf8_length(texts), max_length)
    return select_strings(is_long, join_strings(pc.utf8_slice_codeunits(texts, 0, max_length - 1), "…"), texts)


def format_by_key(keys: Ints, format_group: Callable[[int, Ints], StringArray]) -> StringArray:
    """Return one text per entry of `keys`. `format_group(key, indices)` formats all entries with the same key."""
    order = np.argsort(keys, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
    texts = [combine_chunks(format_group(int(keys[indices[0]]), indices)) for indices in runs]
    return pa.concat_arrays([to_string_array([]), *texts]).take(np.argsort(order))
