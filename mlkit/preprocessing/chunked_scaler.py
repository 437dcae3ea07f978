"""`scale` for chunked input: chunks are spooled until every column's type and statistics are known.

If all chunks parse a column the same way, the full table would too. Any other column is parsed again in full.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from mlkit.core.arrays import Floats
from mlkit.core.learn.scaling import Scaling, fit_column
from mlkit.core.parallel import parallel_map
from mlkit.data.chunks import concat_tables, enforce_decimal_mark
from mlkit.data.column import Column
from mlkit.data.dataset import Dataset
from mlkit.data.features.base import EncodedColumn
from mlkit.data.features.date import DateFeature
from mlkit.data.features.duration import DurationFeature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.roles import EMPTY, ColumnRole, assign_roles, find_target, log_roles
from mlkit.data.schema import Schema
from mlkit.data.storage import TextColumn
from mlkit.data.table import Notation, Table
from mlkit.data.text import repeat_string
from mlkit.errors import DataError
from mlkit.io.csv.chunks import ChunkSizing
from mlkit.io.spool import Spool, open_spool
from mlkit.modeling.base import StepResult
from mlkit.preprocessing.options import Scale
from mlkit.preprocessing.scaler import Scaler, find_numeric_indices

CHUNK_SIZING = ChunkSizing(0, min_chunks=3.4)
"""Spooling is slow, so an input is read in full up to about 500 MB of memory."""


@dataclass
class _SpooledColumn:
    role: ColumnRole
    """The column's role, without its values."""
    cell_handles: list[int] = field(default_factory=list)
    """Spool handle of the cells of each chunk."""
    value_handles: dict[int, int] = field(default_factory=dict)
    """Spool handle of the parsed values, by chunk index, for chunks that are numeric."""
    parse_types: set[object] = field(default_factory=set)
    """The distinct ways in which chunks were parsed."""
    error: DataError | None = None
    max_counter: float = -np.inf
    """Maximum value so far, if the column looks like a row counter."""

    @property
    def needs_reparse(self) -> bool:
        """Whether the column must be parsed again in full. Always true of durations, whose format depends on all."""
        return len(self.parse_types) > 1 or self.error is not None or DurationFeature in self.parse_types

    def record_chunk(self, column: Column, role: ColumnRole) -> None:
        self.error = self.error or role.error
        if role.exclusion_reason == EMPTY:
            return
        feature = role.encoded.feature if role.encoded else None
        if isinstance(feature, DurationFeature):
            self.parse_types.add(DurationFeature)
        elif isinstance(feature, NumericFeature):
            self.parse_types.add((NumericFeature, feature.unit))
        elif isinstance(feature, DateFeature):
            self.parse_types.add((DateFeature, feature.date_format))
        elif role.is_inferred_identifier and column.plain_numbers:
            # Chunks that are row counters form one row counter if their ranges do not overlap.
            counter_values = column.plain_numbers[0]
            self.parse_types.add("counter" if counter_values.min() > self.max_counter else len(self.cell_handles))
            self.max_counter = max(self.max_counter, counter_values.max())
        else:
            self.parse_types.add("not a number")
        encoded = EncodedColumn(feature, np.empty(0)) if feature else None
        self.role = replace(role, encoded=encoded, markers=self.role.markers | role.markers)


class _SpooledInput:
    def __init__(self, storage: Spool, params: Scale) -> None:
        self._storage = storage
        self._params = params
        self._headers: list[Table] = []
        """The chunks without their columns."""
        self.lengths: list[int] = []
        self.columns: dict[str, _SpooledColumn] = {}

    def _store_values(self, column: _SpooledColumn, index: int, role: ColumnRole, rows: slice) -> None:
        if role.encoded and isinstance(role.encoded.feature, NumericFeature):
            column.value_handles[index] = self._storage.put(role.encoded.values[rows])

    def add_chunk(self, chunk: Table) -> None:
        for role in assign_roles(chunk, self._params, find_target(chunk, self._params)):
            column = self.columns.setdefault(role.name, _SpooledColumn(ColumnRole(role.name, EMPTY)))
            column.record_chunk(Column(chunk, role.name), role)
            column.cell_handles.append(self._storage.put(chunk.columns[role.name]))
            self._store_values(column, len(self.lengths), role, slice(None))
        self._headers.append(replace(chunk, columns={}))
        self.lengths.append(len(chunk))

    def _load_columns(self, index: int, names: Collection[str]) -> Table:
        return replace(
            self._headers[index],
            columns={name: self._storage.get(self.columns[name].cell_handles[index]) for name in names},
        )

    def load_chunk(self, index: int, skipped_names: Collection[str]) -> Table:
        """Return the chunk at `index`, with the columns `skipped_names` blank."""
        return self._add_blank_columns(
            self._load_columns(index, self.columns.keys() - skipped_names), self.lengths[index]
        )

    def _add_blank_columns(self, table: Table, row_count: int) -> Table:
        blank = TextColumn(repeat_string("", row_count))
        return replace(table, columns={name: table.columns.get(name, blank) for name in self.columns})

    def reparse_columns(self) -> None:
        ambiguous = [name for name, column in self.columns.items() if column.needs_reparse]
        if not ambiguous:
            return
        # Other date columns can determine the day/month order.
        features = {name: column.role.encoded.feature for name, column in self.columns.items() if column.role.encoded}
        needed = {*ambiguous, *(name for name, feature in features.items() if isinstance(feature, DateFeature))}
        full_table = concat_tables([self._load_columns(index, needed) for index in range(len(self.lengths))])
        full_table = self._add_blank_columns(full_table, len(full_table))
        resolved = {name: column.role for name, column in self.columns.items() if name not in ambiguous}
        stops = np.cumsum(self.lengths)
        for role in assign_roles(full_table, self._params, find_target(full_table, self._params), settled=resolved):
            column = self.columns[role.name]
            if role.error:
                raise column.error or role.error  # a chunk's line numbers allow for multi-line cells
            if role.name in ambiguous:
                column.role = role
                column.value_handles.clear()
                for index, (stop, length) in enumerate(zip(stops, self.lengths, strict=True)):
                    self._store_values(column, index, role, slice(stop - length, stop))

    def load_values(self, name: str, index: int) -> Floats:
        handle = self.columns[name].value_handles.get(index)
        return np.full(self.lengths[index], np.nan) if handle is None else self._storage.get(handle)


def scale_chunks(chunks: Iterator[Table], resolve_params: Callable[[Table], Scale]) -> Iterator[StepResult]:
    """Yield each of `chunks`, scaled with the statistics of the full input. The first chunk resolves the options."""
    first_chunk = next(chunks)
    params = resolve_params(first_chunk)
    chunks = chain([first_chunk], chunks)
    del first_chunk
    with open_spool() as storage:
        spooled = _SpooledInput(storage, params)
        for chunk in enforce_decimal_mark(chunks):
            spooled.add_chunk(chunk)
            del chunk
        spooled.reparse_columns()
        roles = [column.role for column in spooled.columns.values()]
        log_roles(roles)
        features = [role.encoded.feature for role in roles if role.encoded]
        schema = Schema(tuple(features[index] for index in find_numeric_indices(features)), Notation())
        names = schema.lookup.names
        chunk_indices = range(len(spooled.lengths))

        def fit_feature(name: str) -> tuple[float, float]:
            return fit_column(lambda: (spooled.load_values(name, index) for index in chunk_indices), params.method)

        # Quartiles need a full column in memory, so columns are fitted sequentially.
        fits = list(map(fit_feature, names)) if params.method == "robust" else parallel_map(fit_feature, names)
        model = Scaler(params, Dataset.from_points(schema), Scaling(*np.reshape(fits, (-1, 2)).T))
        for index in chunk_indices:
            points = np.reshape(
                [spooled.load_values(name, index) for name in names], (len(names), spooled.lengths[index])
            )
            yield model.transform(spooled.load_chunk(index, names), Dataset.from_points(schema, points.T))
