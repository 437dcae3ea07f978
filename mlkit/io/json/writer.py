"""The JSON writer for result tables and reports."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import orjson
import pyarrow.compute as pc

from mlkit.core.parallel import map_columns, parallel_imap
from mlkit.data.column import Column
from mlkit.data.fields import InputField, NumberField, NumberStyle, PassthroughField, ResultField, TextField
from mlkit.data.formatting import MAX_SIGNIFICANT_DIGITS
from mlkit.data.identifiers import is_identifier_name, is_row_counter_ignoring_na
from mlkit.data.lossless import EXPONENT_LIKE_CODE
from mlkit.data.result_table import ResultTable
from mlkit.data.text import StringArray, get_byte_views, join_strings, match_regex, select_strings, to_string_array
from mlkit.data.to_text import quote_json_strings
from mlkit.io.csv.writer import iter_row_batches
from mlkit.io.spool import open_spool

_INTEGER = r"-?(0|[1-9]\d{0,14})"
_JSON_INTEGER = rf"^{_INTEGER}$"
"""A nominal column is written as numbers only if they are integers, since a parser equates 250.10 with 250.1."""
_JSON_NUMBER = rf"^{_INTEGER}(\.\d+)?([eE][+-]?\d\d?)?$"


def _get_missing_markers(field: ResultField, result: ResultTable) -> list[str]:
    """Return the missing-value markers of `field`. --na applies neither to identifiers nor to computed columns."""
    if isinstance(field, PassthroughField) and result.notation.na:
        column = Column(field.table, field.name)
        if not (is_identifier_name(field.name) or is_row_counter_ignoring_na(column)):
            return column.notation.get_missing_markers()
    return replace(result.notation, na=()).get_missing_markers()


def _infer_cell_types(column: ResultField, markers: StringArray, style: NumberStyle, is_nominal: bool) -> set[type]:
    """Return {str} if any non-missing cell is not a JSON number, else {float} if any is, else an empty set."""
    if isinstance(column, NumberField):
        return {float}
    types: set[type] = set()
    for rows in iter_row_batches([column]):
        texts = column.to_text(rows, style)
        is_number = match_regex(texts, _JSON_INTEGER if is_nominal else _JSON_NUMBER)
        if not (is_number | np.asarray(pc.is_in(texts, markers))).all() or match_regex(texts, EXPONENT_LIKE_CODE).any():
            return {str}
        types |= {float} if is_number.any() else set()
    return types


class JsonRowSerializer:
    """A serialiser of a result table, or of one chunk of it, to JSON objects."""

    def __init__(self, result: ResultTable) -> None:
        self._style = NumberStyle(".", result.decimals)
        typed = map_columns(lambda field: field.to_json(result.style), result.fields, len(result))
        self._is_json = [cells is not None for cells in typed]
        fields = [
            field if cells is None else TextField(cells) for field, cells in zip(result.fields, typed, strict=True)
        ]
        self._columns = replace(result, fields=fields).prepare_fields(result.style)
        self._markers = [to_string_array(_get_missing_markers(field, result)) for field in fields]
        names = [str(name).strip() or f"Unnamed: {index}" for index, name in enumerate(result.header)]
        self._keys = [
            ("," if index else ",\n{") + orjson.dumps(name).decode() + ":" for index, name in enumerate(names)
        ]
        self.cell_types = [
            set()
            if is_json
            else _infer_cell_types(column, markers, self._style, isinstance(field, InputField) and field.is_nominal)
            for field, column, markers, is_json in zip(fields, self._columns, self._markers, self._is_json, strict=True)
        ]

    def _format_values(self, index: int, rows: slice, is_numeric: bool) -> StringArray:
        column = self._columns[index]
        texts = column.to_text(rows, self._style)
        if self._is_json[index]:
            return texts
        markers = self._markers[index] if is_numeric and not isinstance(column, NumberField) else to_string_array([""])
        return select_strings(pc.is_in(texts, markers), "null", texts if is_numeric else quote_json_strings(texts))

    def serialize_objects(self, types: list[set[type]]) -> Iterator[bytes]:
        """Yield the objects, each after a comma. A column is numeric if its `types` over all chunks are {float}."""

        def serialize_batch(rows: slice) -> bytes:
            values = (
                self._format_values(index, rows, column_types == {float}) for index, column_types in enumerate(types)
            )
            return b"".join(get_byte_views(join_strings(*chain(*zip(self._keys, values, strict=True)), "}")))

        return parallel_imap(serialize_batch, iter_row_batches(self._columns))


def _join_objects(objects: Iterator[bytes], as_lines: bool) -> Iterator[bytes]:
    """Yield `objects` as a JSON array or, if `as_lines`, as JSON Lines."""
    if as_lines:
        yield from (batch.removeprefix(b",\n").replace(b",\n", b"\n") + b"\n" for batch in objects)
        return
    yield b"[" + next(objects, b"").removeprefix(b",")
    yield from objects
    yield b"\n]\n"


def serialize_json(result: ResultTable, as_lines: bool = False) -> Iterator[bytes]:
    """Serialise `result` as a JSON array of objects or, if `as_lines`, as JSON Lines."""
    serializer = JsonRowSerializer(result)
    return _join_objects(serializer.serialize_objects(serializer.cell_types), as_lines)


def serialize_json_chunks(results: Iterable[ResultTable], as_lines: bool) -> Iterator[bytes]:
    """Serialise the chunks of a long result as JSON. They are spooled until every column's type is known."""
    with open_spool() as buffer:
        chunks = [(buffer.put(serializer), serializer.cell_types) for serializer in map(JsonRowSerializer, results)]
        types = [set().union(*column) for column in zip(*(column_types for _, column_types in chunks), strict=True)]
        yield from _join_objects(
            chain.from_iterable(buffer.get(offset).serialize_objects(types) for offset, _ in chunks), as_lines
        )


def round_report(value: Any, decimals: int | None) -> Any:
    """Round the floats in the report `value` for output. Non-finite ones become None, and result tables JSON."""
    if isinstance(value, dict):
        return {key: round_report(item, decimals) for key, item in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], int):
        return [round_report(item, decimals) for item in value]
    if isinstance(value, ResultTable):
        return orjson.Fragment(b"".join(serialize_json(replace(value, decimals=decimals))).rstrip())
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return float(f"{value if decimals is None else round(value, decimals):.{MAX_SIGNIFICANT_DIGITS}g}")


def serialize_report(report: dict[str, Any], decimals: int | None) -> bytes:
    """Serialise `report` as indented JSON."""
    return orjson.dumps(round_report(report, decimals), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
