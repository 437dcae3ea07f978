"""Sort keys for --sort: amounts by value across units, then text in natural order, then missing values."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints
from mlkit.data import units
from mlkit.data.arrow_types import Array, is_datetime, is_text, is_time
from mlkit.data.column import Column
from mlkit.data.dates import parse_dates
from mlkit.data.features.base import Feature
from mlkit.data.features.categorical import OrdinalFeature
from mlkit.data.features.date import DateFeature
from mlkit.data.features.duration import DurationFeature, infer_pair_seconds, parse_seconds
from mlkit.data.features.infer import infer_feature
from mlkit.data.fields import CategoryField, NumberField, PassthroughField, ResultField, TimeField
from mlkit.data.formatting import round_significant
from mlkit.data.levels import find_levels
from mlkit.data.numbers import MIN_PARSED_FRACTION, parse_numbers, split_units
from mlkit.data.result_table import ResultTable
from mlkit.data.storage import PandasColumn, StoredColumn
from mlkit.data.table import Notation, Table
from mlkit.data.text import TEXT, StringArray, match_regex
from mlkit.errors import DataError
from mlkit.log_messages import capture_logs

PLAIN_SCALE = "numbers and text"
"""The scale of bare numbers, money, and suffixes such as k and M."""
MAX_UNITS = 50
"""Only this many of a column's most frequent units are looked up, which bounds the time on free text."""

_CURRENCY = re.compile(r"^([A-Z]{0,2}[$£¥\u20a0-\u20bf]|(USD|EUR|GBP|CHF) )")
_UPPER_BOUND = r" ?(?:-|\x{2013}|to) ?\D?\d[\d.,]*"
_CONVERTED = "amounts converted to"
_ABBREVIATIONS = {"m": "minute", "min": "minute", "mo": "month", "mos": "month"}
_SUFFIXES = units.SCALES | {"": 1.0, "b": 1e9, "G": 1e9, "T": 1e12, "tn": 1e12, "trillion": 1e12}

PADDED_DIGITS = 40
"""Maximum digits of a number within text that is compared by value. Covers any 128-bit integer."""
MAX_EXACT_INTEGER = 2**53
"""Magnitude above which float64 cannot represent every integer, so the text breaks ties."""


class Conversion(NamedTuple):
    """A linear map from one unit to a common scale."""

    factor: float
    offset: float = 0.0


def _find_plain_conversion(unit: str) -> Conversion | None:
    """Return the multiplier of a currency or a suffix, such as $k, or None for any other unit."""
    key = units.normalize_unit(_CURRENCY.sub("", unit))
    factor = 1.0 if key in units.CURRENCIES else _SUFFIXES.get(unit) or _SUFFIXES.get(key)
    return None if factor is None else Conversion(factor)


def _find_physical_conversions(unit: str) -> dict[str, Conversion]:
    """Return a conversion for each scale that the unit may belong to: m is metres beside km, and minutes beside h."""
    key = units.normalize_unit(unit)
    conversions = {f"amounts in {key}": Conversion(1.0)}
    for variant in (unit, unit[:1].lower() + unit[1:], key, _ABBREVIATIONS.get(key, key)):
        if (root := units.find_root_unit(variant)) is not None:
            name, factor, offset = root
            conversions.setdefault(f"{_CONVERTED} {name}", Conversion(factor, offset))
    return conversions


def _choose_scale(cell_counts: Counter[str]) -> tuple[str, dict[str, Conversion]]:
    """Return the scale that covers the most cells, with a conversion for each of its units. "" means no unit."""
    named_units = [unit for unit, _ in cell_counts.most_common(MAX_UNITS) if unit]
    plain_conversions = {unit: conversion for unit in cell_counts if (conversion := _find_plain_conversion(unit))}
    if len(plain_conversions) == len(cell_counts):
        return PLAIN_SCALE, plain_conversions
    if len(named_units) == 1:  # nothing to convert, so Pint need not be loaded
        return f"amounts in {named_units[0]}", dict.fromkeys(cell_counts, Conversion(1.0))
    scales = {PLAIN_SCALE: plain_conversions}
    for unit in named_units:
        for scale, conversion in _find_physical_conversions(unit).items():
            scales.setdefault(scale, {})[unit] = conversion
    return max(scales.items(), key=lambda item: sum(cell_counts[unit] for unit in item[1]))


def _normalize_amounts(column: Column) -> StringArray:
    """Return the distinct texts with limits and ranges replaced by a bound, and any currency sign moved first."""
    texts = column.limits.bounds
    if column.limits.is_limit.any():  # ranges between <18 and 65+ sort by their lower bounds
        texts = pc.replace_substring_regex(texts, rf"^(\D{{0,4}}\d[\d.,]* ?\pL{{1,2}}){_UPPER_BOUND}\D*$", r"\1")
        texts = pc.replace_substring_regex(texts, rf"^(\D{{0,4}}\d[\d.,]*){_UPPER_BOUND}(\D*)$", r"\1\2")
    return pc.replace_substring_regex(texts, r"^(.*\d\pL*) ?(\p{Sc})$", r"\2\1")


def parse_amounts(column: Column) -> tuple[Floats, str]:
    """Return each row's amount, NaN where it has none, and the name of the scale that the amounts are on.

    In a column of codes or words, such as seats 1A and 1B or film titles, only bare numbers are amounts.
    """
    texts = _normalize_amounts(column)
    numbers, unit_texts = split_units(texts)
    values = parse_numbers(numbers.fill_null(""), column.notation.decimal).values
    encoded = unit_texts.fill_null("").dictionary_encode()
    unit_indices = np.asarray(encoded.indices)
    is_bare = ~np.isnan(column.parsed_numbers.values)
    is_parsed = ~np.isnan(values) & ~is_bare
    if not is_parsed.any():
        return column.coerced_numbers, PLAIN_SCALE
    names = encoded.dictionary.to_pylist()
    totals = np.bincount(unit_indices, column.counts * (is_parsed | is_bare), len(names))
    scale, conversions = _choose_scale(
        Counter({name: int(total) for name, total in zip(names, totals, strict=True) if total})
    )
    factors, offsets = np.array([conversions.get(name, Conversion(np.nan)) for name in names])[unit_indices].T
    amounts = np.where(is_bare, column.parsed_numbers.values * factors, round_significant(values * factors + offsets))
    beyond_bounds = np.nextafter(amounts, np.copysign(np.inf, column.limits.directions))  # so that <5 precedes 5
    amounts = np.where(column.limits.is_limit, beyond_bounds, amounts)
    is_amount = ~np.isnan(amounts)
    if any(map(_CURRENCY.match, conversions)) or (scale.startswith(_CONVERTED) and len(conversions) > 1):
        are_amounts = column.compute_fraction(is_amount) >= MIN_PARSED_FRACTION * column.compute_fraction(
            match_regex(texts, r"\d")
        )
    else:  # a bare suffix could equally be part of a code or a name
        are_amounts = column.compute_fraction(is_amount) >= 0.5 and not (match_regex(texts, r"^\d") & ~is_amount).any()
    return (column.expand_to_rows(amounts), scale) if are_amounts else (column.coerced_numbers, "text")


class SortKey(NamedTuple):
    """The sort key of one column. A missing value is null in both arrays."""

    values: Array
    texts: StringArray
    """Secondary key, for cells without an exact numeric value."""
    interpretation: str | None
    """How the cells were parsed, or None if all are missing. Keys are comparable only if this is equal."""


def _make_collation_keys(texts: StringArray) -> StringArray:
    """Return collation keys for `texts` that ignore case and accents and sort item 2 before item 10."""
    normalized = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(texts, "NFKD")), r"\p{Mn}", "")
    padded = pc.replace_substring_regex(normalized, r"(\d+)", "0" * PADDED_DIGITS + r"\1")
    return pc.replace_substring_regex(padded, rf"0*(\d{{{PADDED_DIGITS}}})", r"\1").cast(TEXT)


def _build_numeric_key(values: Floats, interpretation: str = PLAIN_SCALE) -> SortKey:
    return SortKey(
        pa.array(values, pa.float64(), from_pandas=True),
        pa.nulls(len(values), TEXT),
        None if np.isnan(values).all() else interpretation,
    )


def _parse_dates(column: Column) -> tuple[Floats, str]:
    try:
        feature, seconds = DateFeature(column.name).fit(column)
    except DataError:
        if len(column.date_candidates) != 1:  # the day/month order is ambiguous
            raise
        return column.expand_to_rows(
            column.date_candidates[0].seconds
        ), f"dates like {column.date_candidates[0].date_format}"
    assert isinstance(feature, DateFeature)
    interpretation = f"dates like {feature.date_format}"
    if feature.date_format and "%y" in feature.date_format and not is_datetime(column.array.type):
        default_seconds = column.expand_to_rows(parse_dates(column.distinct_texts, feature.date_format))
        if (default_seconds != seconds)[~np.isnan(seconds)].any():  # the century was inferred from this column's years
            interpretation += f" around {feature.pivot_year}"
    return seconds, interpretation


def _parse_quantities(column: Column) -> tuple[Floats, str]:
    """Return each row's numeric value, NaN where it has none, and a description of how the values were parsed."""
    original = column
    is_word = column.is_present(among_numbers=True) & ~(
        match_regex(column.distinct_texts, r"\d") | column.parsed_numbers.is_numberlike
    )
    if is_word.any() and is_text(column.array.type):  # words must not affect type inference, however frequent
        without_words = column.stored.with_missing(np.flatnonzero(column.expand_to_rows(is_word)))
        column = Column(column.table.with_edited_columns({column.name: without_words}), column.name)
    with capture_logs():  # these log messages apply only to features
        feature = infer_feature(column)
        if isinstance(feature, DateFeature):
            return _parse_dates(column)
        if isinstance(feature, DurationFeature):
            if is_time(column.array.type):
                return feature.fit(column).values, "times"
            return column.expand_to_rows(
                parse_seconds(column.distinct_texts, infer_pair_seconds(column.distinct_texts))
            ), "times"
    return parse_amounts(original)


def _get_ordered_codes(cells: StoredColumn) -> Floats | None:
    """Return each row's category code in an ordered pandas or Parquet categorical, or None for other columns."""
    if isinstance(cells, PandasColumn):
        is_ordered = getattr(cells.series.dtype, "ordered", False)
    else:
        is_ordered = cells.typed_array is not None and getattr(cells.typed_array.type, "ordered", False)
    if not is_ordered or cells.typed_array is None:
        return None
    return np.asarray(cells.typed_array.combine_chunks().indices.cast(pa.float64()))


def _parse_ranks(column: Column, ordinal: OrdinalFeature) -> tuple[Floats, str]:
    """Return each row's rank among the levels of --ordinal, or NaN for an unlisted value."""
    return column.expand_to_rows(
        find_levels(column.distinct_texts, ordinal.levels, column.notation.keep_case)
    ), "levels"


def _build_column_key(column: Column, declared: Feature | None) -> SortKey:
    ordinal = declared if isinstance(declared, OrdinalFeature) else None
    if not ordinal and (codes := _get_ordered_codes(column.stored)) is not None:
        return _build_numeric_key(codes)
    plain_numbers = None if ordinal or column.notation.na or column.given_date_format else column.plain_numbers
    if plain_numbers and not (np.abs(plain_numbers[0]) >= MAX_EXACT_INTEGER).any():
        return _build_numeric_key(plain_numbers[0])
    is_present = column.expand_to_rows(column.is_present(among_numbers=True))
    if not is_present.any():
        return _build_numeric_key(np.full(len(column), np.nan))
    values, interpretation = _parse_ranks(column, ordinal) if ordinal else _parse_quantities(column)
    values = np.where(is_present, values, np.nan)
    needs_text = is_present & ~(np.abs(values) < MAX_EXACT_INTEGER)
    texts = _make_collation_keys(column.distinct_texts).take(
        pa.array(column.expand_to_rows(np.arange(len(column.distinct_texts))), mask=~needs_text)
    )
    return SortKey(pa.array(values, pa.float64(), from_pandas=True), texts, interpretation)


def build_sort_key(field: ResultField, table: ResultTable, name: str) -> SortKey:
    """Return the sort key of `field`, a field of `table`. `name` is used in error messages."""
    if isinstance(field, NumberField):
        return _build_numeric_key(
            round_significant(field.get_values(slice(None)).astype(float))
        )  # values that print equal tie
    if isinstance(field, TimeField):
        return _build_numeric_key(field.seconds)
    if isinstance(field, PassthroughField):
        key = _build_column_key(Column(field.table, field.name), field.declared)
        return key if field.rows is None else SortKey(key.values.take(field.rows), key.texts.take(field.rows), key[2])
    is_typed = isinstance(field, CategoryField) and field.to_json(table.style) is not None
    cells = field.to_typed_column(table.style) if is_typed else field.to_stored_column(table.style)
    notation = Notation(table.notation.decimal, date_format=table.notation.date_format)
    column = Column(Table({name: cells}, [name], "the result", notation), name)
    return _build_column_key(column, field.declared if isinstance(field, CategoryField) else None)


def build_key_table(keys: Sequence[SortKey]) -> pa.Table:
    """Combine `keys` into an Arrow table with two columns per key."""
    arrays = [array for key in keys for array in (key.values, key.texts)]
    return pa.table(arrays, names=list(map(str, range(len(arrays)))))


def argsort_keys(keys: pa.Table, descending: Sequence[bool]) -> Ints:
    """Return the row indices that stably sort `keys`, given one `descending` value per key."""
    directions = ["descending" if descending[index // 2] else "ascending" for index in range(keys.num_columns)]
    return np.asarray(pc.sort_indices(keys, list(zip(keys.column_names, directions, strict=True)))).astype(np.intp)
