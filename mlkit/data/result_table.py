"""The result table: named fields, and the format of the input file."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mlkit.core.arrays import Ints
from mlkit.core.parallel import map_columns
from mlkit.data.fields import EscapedTextField, NumberField, NumberStyle, PassthroughField, ResultField, TextField
from mlkit.data.formatting import escape_formulas
from mlkit.data.lazy_pandas import pd
from mlkit.data.provenance import hash_column_names
from mlkit.data.table import Dialect, Notation, Table, normalize_header
from mlkit.data.text import StringArray, to_string_array
from mlkit.errors import Advice, DataError
from mlkit.options.shared import AddedColumnOptions


@dataclass(frozen=True)
class ResultTable:
    """The columns of a result, with the metadata needed to write them in the input's format."""

    header: list[Any]
    fields: list[ResultField]
    dialect: Dialect = field(default_factory=Dialect)
    notation: Notation = field(default_factory=Notation)
    decimals: int | None = None
    added_count: int = 0
    """The number of trailing columns that mlkit added."""
    index: "pd.Index[Any] | None" = None
    """The index of the source data frame."""
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)
    """The metadata of the source Parquet file."""
    low_priority_columns: tuple[int, ...] = ()
    """The indices of the columns to omit first on a narrow terminal."""
    source_table: Table | None = None
    """The table that the rows come from."""
    source_rows: Ints | None = None
    """The row indices in `source_table`. None means all."""
    provenance: frozenset[str] = frozenset()
    """As in `Table`."""

    def __len__(self) -> int:
        return len(self.fields[0])

    @property
    def style(self) -> NumberStyle:
        """The style in which numbers are written."""
        return NumberStyle(self.notation.decimal, self.decimals)

    def take(self, rows: Ints) -> "ResultTable":
        """Return the subset at the indices `rows`."""
        index = None if self.index is None else self.index[rows]
        source_rows = rows if self.source_rows is None else self.source_rows[rows]
        return replace(self, fields=[column.take(rows) for column in self.fields], index=index, source_rows=source_rows)

    def with_provenance(self, names: Iterable[str]) -> "ResultTable":
        """Return a copy that is marked as having cells computed from the columns `names`."""
        return replace(self, provenance=self.provenance | hash_column_names(names))

    def to_table(self) -> Table:
        """Return the rows as the next step's input, without serialising them."""
        assert self.source_table is not None, "a result without a source table cannot be the input of a step"
        fields = dict(zip(normalize_header(self.header, "the result"), self.fields, strict=True))
        columns = map_columns(lambda column: column.to_stored_column(self.style), self.fields, len(self))
        source = (
            self.source_table
            if self.source_rows is None
            else replace(self.source_table, columns={}, originals={}).take(self.source_rows)
        )
        is_quote_free = all(column.is_quote_free or isinstance(column, NumberField) for column in self.fields)
        unchanged = {
            name
            for name, column in fields.items()
            if isinstance(column, PassthroughField) and column.table is self.source_table
        }
        originals = {
            name: column.get_original() for name, column in fields.items() if isinstance(column, PassthroughField)
        }
        return replace(
            source,
            originals={name: cells for name, cells in originals.items() if cells is not None},
            encoded_values={name: values for name, values in source.encoded_values.items() if name in unchanged},
            columns=dict(zip(fields, columns, strict=True)),
            header=self.header,
            dialect=replace(self.dialect, has_quotes=not is_quote_free),
            is_decimal_given=True,
            empty_rows=None,
            provenance=self.provenance,
            fixed_features={
                name: feature
                for name, feature in source.fixed_features.items()
                if isinstance(fields.get(name), PassthroughField)
            },
        )

    def prepare_fields(self, style: NumberStyle) -> list[ResultField]:
        """Return the fields in a form that can be converted to text efficiently, one slice of rows at a time."""
        return map_columns(
            lambda column: column.materialize_text(style) if isinstance(column, PassthroughField) else column,
            self.fields,
            len(self),
        )


def escape_names(names: Iterable[str]) -> list[str]:
    """Escape the column `names` that a spreadsheet would evaluate as formulas."""
    texts: list[str] = escape_formulas(to_string_array(names)).to_pylist()
    return texts


def check_new_names(table: Table, names: Iterable[str], prefix: str, removed: Collection[str] = ()) -> None:
    """Raise DataError if `prefix` plus any of `names` clashes with a column of `table` that is not `removed`."""
    kept = set(table.names) - set(removed)
    if clashing := [name for name in escape_names(prefix + name for name in names) if name in kept]:
        raise DataError(
            f"{table.source} already has a column {clashing[0]}",
            Advice("rename the added columns with --prefix TEXT", requires="--prefix"),
        )


def build_result(
    table: Table,
    params: AddedColumnOptions | None = None,
    added: Mapping[str, ResultField] | None = None,
    changed: Mapping[str, ResultField] | None = None,
    removed: Collection[str] = (),
) -> ResultTable:
    """Return a result with the columns of `table` in order, followed by the `added` fields."""
    params = params or AddedColumnOptions()
    added = added or {}
    changed = changed or {}
    removed = set(removed)
    check_new_names(table, added, params.prefix, removed)
    kept = {name: raw_name for name, raw_name in zip(table.names, table.header, strict=True) if name not in removed}
    return ResultTable(
        [*kept.values(), *escape_names(params.prefix + name for name in added)],
        [*(changed[name] if name in changed else PassthroughField(table, name) for name in kept), *added.values()],
        table.dialect,
        table.notation,
        params.decimals,
        len(added),
        table.index,
        table.metadata,
        source_table=table,
        provenance=table.provenance,
    )


def make_escaped_field(texts: StringArray) -> TextField:
    """Return a field of generated `texts`, escaped so that a spreadsheet does not evaluate them as formulas."""
    return EscapedTextField(escape_formulas(texts), texts)


def build_report_table(columns: Mapping[str, ResultField], decimals: int | None = None) -> ResultTable:
    """Return a result that consists only of the generated `columns`."""
    return ResultTable(escape_names(columns), list(columns.values()), decimals=decimals)
