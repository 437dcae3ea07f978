"""Which columns are compared, and each one's cells as the kind of value that they are."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.cleaning.quantities.amounts import AmountSpelling
from mlkit.cleaning.quantities.check import QuantityCheck
from mlkit.cleaning.quantities.codes import are_placeholders
from mlkit.cleaning.quantities.dates import DateSpelling
from mlkit.core.arrays import Floats, Ints, Mask, has_fractions, subsample_evenly
from mlkit.core.parallel import map_columns
from mlkit.data.arrow_types import is_binary_or_nested
from mlkit.data.column import Column
from mlkit.data.dates import SECONDS_PER_DAY, format_dates
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.formatting import format_numbers
from mlkit.data.identifiers import find_added_columns, is_identifier_name, is_row_counter, is_unnamed
from mlkit.data.table import Table
from mlkit.data.text import StringArray, join_strings, select_strings
from mlkit.errors import Advice, DataError, UsageError
from mlkit.linkage.options import Match
from mlkit.log_messages import format_list, log_info
from mlkit.options.base import split_option_items

Kind = Literal["text", "prose", "code", "count", "date", "amount", "place"]
"""A count is a whole number, which may be mistyped as a code may, and an amount is any other quantity."""

PROSE_CHARACTERS = 100
"""Text of this mean length describes a thing rather than names it. Set by hand."""
GRID_DEGREES = 0.01
"""Places in one square of this side, about a kilometre, share a word. Set by hand."""


class Values(NamedTuple):
    """This holds one table's cells of a field."""

    texts: StringArray
    codes: Ints
    """Each row has its place among the texts, or -1 for a gap."""
    numbers: Floats | None = None
    """A quantity has (rows,) values, and a place has (rows, 2)."""


def _are_values(column: Column) -> Mask:
    return column.is_present(keep_na=CategoricalFeature.has_letter_codes(column)) & ~are_placeholders(
        column.distinct_texts
    )


def filled_cells(table: Table) -> Ints:
    """Return how many cells of each row have a value."""
    columns = [Column(table, name) for name in table.names]
    return np.asarray(np.sum([column.expand_to_rows(_are_values(column)) for column in columns], axis=0))


def _words_in(column: Column) -> Values:
    is_known = _are_values(column)
    return Values(
        column.distinct_texts.filter(is_known), column.expand_to_rows(np.where(is_known, np.cumsum(is_known) - 1, -1))
    )


def _coded(keys: Floats) -> tuple[Floats, Ints]:
    """Return the distinct known keys, and each row's place among them."""
    encoded = pa.array(keys, mask=np.isnan(keys)).dictionary_encode()
    return np.asarray(encoded.dictionary), np.asarray(encoded.indices.fill_null(-1))


class MatchField(NamedTuple):
    """A field is a column of each table, or a pair of columns for a place. The input's comes first."""

    kind: Kind
    columns: tuple[tuple[str, ...], tuple[str, ...]]
    checks: tuple[tuple[QuantityCheck, ...], tuple[QuantityCheck, ...]] = ((), ())
    """These read a quantity in any spelling."""

    @property
    def name(self) -> str:
        """Return what the input calls the field."""
        return ",".join(self.columns[0])

    def read(self, table: Table, side: int) -> Values:
        """Return the cells of the input (side 0) or the other table. One that cannot be read is a gap."""
        names = [table.lookup.find(name) for name in self.columns[side]]
        if None in names:
            raise DataError(
                f"{table.source} lacks {format_list(self.columns[side])}, which the rows are matched by", "add it"
            )
        columns = [Column(table, name) for name in names if name]
        if not self.checks[side]:
            return _words_in(columns[0])
        numbers = [check.values(column) for check, column in zip(self.checks[side], columns, strict=True)]
        if self.kind == "place":
            latitudes, longitudes = np.floor(np.array(numbers) / GRID_DEGREES)
            squares, codes = _coded(latitudes * 720 / GRID_DEGREES + longitudes)
            return Values(join_strings("square", format_numbers(squares + 1e10)), codes, np.column_stack(numbers))
        distinct, codes = _coded(numbers[0])
        if self.kind != "date":
            return Values(format_numbers(distinct), codes, numbers[0])
        days = format_dates(distinct - distinct % SECONDS_PER_DAY, "%Y%m%d")
        moments = join_strings(days, format_numbers(distinct % SECONDS_PER_DAY), separator=" ")
        return Values(select_strings(distinct % SECONDS_PER_DAY > 0, moments, days), codes, numbers[0])


def _counts_up(column: Column) -> bool:
    """Return whether a column numbers its rows in order, as an index does."""
    steps = np.diff(column.plain_numbers[0]) if column.plain_numbers else np.empty(0)
    return is_unnamed(column.name) or bool(len(steps) and (steps > 0).all() and np.median(steps) == 1)


def _is_own_key(own: Column, other: Column) -> bool:
    """Return whether a column only tells its own table's rows apart."""
    is_named = is_identifier_name(own.name)
    if not (is_named or (own.plain_numbers and is_row_counter(own.name, own.plain_numbers[0]))):
        return False
    if own.table is other.table:
        return bool(own.counts[own.is_present()].max(initial=0) <= 1)
    is_shared = pc.any(pc.is_in(own.distinct_texts.filter(own.is_present()), other.distinct_texts)).as_py()
    return not is_shared or (_counts_up(own) and _counts_up(other))


def _named_pairs(table: Table, other: Table, params: Match) -> Iterator[tuple[str, str]]:
    for text in split_option_items(params.on):
        name, _, other_name = text.partition("=")
        yield table.lookup.require(name, "on"), other.lookup.require(other_name or name, "on")


def _shared_pairs(table: Table, other: Table, params: Match) -> Iterator[tuple[str, str]]:
    wanted = table.lookup.select(params.columns, "columns") if params.columns else dict.fromkeys(table.names, False)
    unwanted = {*table.lookup.select(params.exclude, "exclude"), *find_added_columns(table.names), params.target}
    keys = []
    for name in (name for name in table.names if name in wanted and name not in unwanted):
        if (found := other.lookup.find(name)) and not is_binary_or_nested(table.get_array(name).type):
            if not wanted[name] and _is_own_key(Column(table, name), Column(other, found)):
                keys.append(name)
            else:
                yield name, found
    if keys:
        log_info(f"not compared (identifier): {format_list(keys)}")


def _field(own: Column, other: Column, is_text: bool) -> MatchField:
    columns = (own.name,), (other.name,)
    theirs = None if is_text else QuantityCheck.fit(other)
    ours = theirs if own.table is other.table or not theirs else QuantityCheck.fit(own) or theirs
    if not (theirs and ours):
        texts = [
            subsample_evenly(np.asarray(pc.utf8_length(one.distinct_texts.filter(one.is_present()))), 10_000)
            for one in (own, other)
        ]
        return MatchField(
            "prose" if any(len(one) and one.mean() >= PROSE_CHARACTERS for one in texts) else "text", columns
        )
    if isinstance(theirs.spelling, DateSpelling) or isinstance(ours.spelling, DateSpelling):
        is_date = [isinstance(one.spelling, DateSpelling) for one in (ours, theirs)]
        return MatchField("date", columns, ((ours if is_date[0] else theirs,), (theirs if is_date[1] else ours,)))
    if theirs.is_code or ours.is_code:
        return MatchField("code", columns)
    is_amount = isinstance(theirs.spelling, AmountSpelling)
    # Amounts are read in the other table's unit.
    checks = (theirs if is_amount else ours,), (theirs,)
    return MatchField("count" if is_amount and not has_fractions(theirs.values(other)) else "amount", columns, checks)


def _place(table: Table, other: Table, params: Match, pairs: dict[str, str]) -> MatchField:
    names = tuple(table.lookup.select(params.geo, "geo"))
    if len(names) != 2:
        raise UsageError("--geo takes two columns", "write it like --geo lat,lon")
    others = tuple(pairs.get(name) or other.lookup.require(name, "geo") for name in names)
    checks = [QuantityCheck.fit(Column(other, name)) for name in others]
    if None in checks:
        raise DataError(f"--geo needs numbers, and {other.source} has none in {format_list(others)}")
    return MatchField("place", (names, others), (tuple(filter(None, checks)),) * 2)


def choose_fields(table: Table, other: Table, params: Match) -> tuple[MatchField, ...]:
    """Return the fields that --on names, or else those of the columns that both tables have."""
    pairs = list((_named_pairs if params.on else _shared_pairs)(table, other, params))
    places = [_place(table, other, params, dict(pairs))] if params.geo else []
    texts = {*table.lookup.select(params.text, "text"), *table.lookup.select(params.categorical, "categorical")}
    pairs = [pair for pair in pairs if not any(pair[0] in place.columns[0] for place in places)]

    def field_of(pair: tuple[str, str]) -> MatchField:
        return _field(Column(table, pair[0]), Column(other, pair[1]), pair[0] in texts)

    fields = map_columns(field_of, pairs, max(len(table), len(other)))
    if not fields + places:
        cause = f"{table.source} has no column to compare" + (f" with one of {other.source}" * (other is not table))
        raise DataError(cause, Advice("name the columns, as in --on name=title,city", requires="--on"))
    return (*fields, *places)
