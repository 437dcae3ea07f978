"""Conversion of columns of Python objects, from workbooks, JSON and pandas, whose cells may differ in type."""

import datetime
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mlkit.data.arrow_types import Array, concat_chunked, to_chunked
from mlkit.data.lazy_pandas import pd
from mlkit.data.text import TEXT, StringArray, to_string_array
from mlkit.data.to_text import format_array, format_as_json

ObjectArray = np.ndarray[Any, np.dtype[np.object_]]

_CONTAINERS = (list, tuple, set, frozenset, dict, np.ndarray)
_HOMOGENEOUS_DTYPES = ("string", "floating", "integer", "boolean")
"""Results of pandas' fast `infer_dtype` that indicate a single cell type."""
_FAMILIES = {"number": (float, np.floating, int, np.integer), "datetime": (datetime.date, np.datetime64)}


def get_cell_types(cells: ObjectArray) -> ObjectArray:
    """Return the Python type of each cell, in an array of the same shape."""
    return np.asarray(np.frompyfunc(type, 1, 1)(cells), object)


def _get_type_family(cell_type: type) -> object:
    """Return a key that is equal for types that can share an Arrow column."""
    if issubclass(cell_type, bool | np.bool_):
        return bool
    if issubclass(cell_type, list | tuple | np.ndarray):
        return list
    return next((name for name, members in _FAMILIES.items() if issubclass(cell_type, members)), cell_type)


def to_typed_array(cells: ObjectArray) -> Array | None:
    """Convert `cells` to one Arrow type, or return None if no type represents them all unchanged."""
    if pd.api.types.infer_dtype(cells) in _HOMOGENEOUS_DTYPES:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return to_chunked(pa.array(cells, from_pandas=True))
    present = cells[~pd.isna(cells)]
    cell_types = set(map(type, present))
    if len(set(map(_get_type_family, cell_types))) > 1:
        return None
    if cell_types == {dict} and (len(set(map(frozenset, present))) > 1 or not present[0]):
        return None  # a struct would give each cell the keys of all the others
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        if len(cell_types) > 1 and datetime.date in cell_types:  # Arrow would drop the times of day
            return to_chunked(pa.array(pd.to_datetime(pd.Series(cells))))
        return to_chunked(pa.array(cells, from_pandas=True))
    return None


def _to_jsonable(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


def _convert_by_type(
    cells: ObjectArray, convert: Callable[[ObjectArray], StringArray], missing_text: str
) -> StringArray:
    """Apply `convert` to the `cells` of each type, and return the texts in the original order."""
    codes, _ = pd.factorize(get_cell_types(cells))
    codes[pd.isna(cells)] = -1
    order = np.argsort(codes, kind="stable")
    missing, *groups = np.split(cells[order], np.searchsorted(codes[order], np.arange(codes.max(initial=-1) + 1)))
    parts = [to_string_array([missing_text] * len(missing)), *(convert(group) for group in groups if len(group))]
    return concat_chunked(parts, TEXT).take(np.argsort(order))


def _dump_json(cells: ObjectArray) -> StringArray:
    return to_string_array(map(partial(json.dumps, default=_to_jsonable, ensure_ascii=False), cells))


def format_objects(cells: ObjectArray, decimal: str | None) -> StringArray:
    """Format `cells` as text, with the `decimal` mark in numbers."""

    def convert(group: ObjectArray) -> StringArray:
        if isinstance(group[0], _CONTAINERS):
            return _dump_json(group)
        array = to_typed_array(group)
        return to_string_array(map(str, group)) if array is None else format_array(array, decimal)

    return _convert_by_type(cells, convert, "")


def format_objects_as_json(cells: ObjectArray) -> StringArray:
    """Format each of `cells` as JSON according to its type."""

    def convert(group: ObjectArray) -> StringArray:
        array = None if isinstance(group[0], _CONTAINERS) else to_typed_array(group)
        return _dump_json(group) if array is None else format_as_json(array)

    return _convert_by_type(cells, convert, "null")
