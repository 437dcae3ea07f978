"""Conversion of a text column to numbers, booleans or dates for a typed format, only where it is lossless."""

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Mask
from mlkit.data.arrow_types import Array, to_chunked
from mlkit.data.column import Column
from mlkit.data.dates import to_timestamps
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.date import DateFeature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.formatting import MAX_SIGNIFICANT_DIGITS
from mlkit.data.text import TEXT, StringArray, match_regex, nullify_empty_strings
from mlkit.errors import DataError

EXPONENT_LIKE_CODE = r"^(\d+E|\d{2,}e)\d+$"
"""Pattern of codes such as 8136E1. Programs write an exponent with a sign, after a point, or as in 1e5."""
_OFFSET = r"\d:\d\d[\d:.]*(?: ?[AaPp][Mm])? ?(?P<offset>Z|UTC|GMT.*|[+-]\d\d(?::?\d\d)?)$"


def _convert_if_lossless(column: Column) -> Array | None:
    """Return the cells in their inferred type, with nulls for missing values, or None if they must stay text."""
    with suppress(DataError):
        for convert in (_convert_numbers, _convert_booleans, _convert_dates):
            if (values := convert(column)) is not None:
                return to_chunked(values)
    return None


def convert_for_file(column: Column, is_nominal: bool) -> Array:
    """Return a chunked array for Parquet or a workbook. Text keeps markers such as NA, which may be real values."""
    if not is_nominal and (values := _convert_if_lossless(column)) is not None:
        return values
    return nullify_empty_strings(column.array.cast(TEXT))


def convert_for_frame(column: Column, is_nominal: bool) -> Array:
    """Return a chunked array typed as pandas would read it, except that nominal values such as 250.10 stay text."""
    values = _convert_if_lossless(column)
    if values is not None and not (is_nominal and pa.types.is_floating(values.type)):
        return values
    is_present = column.is_present(keep_na=CategoricalFeature.has_letter_codes(column))
    return pc.if_else(column.expand_to_rows(is_present), column.array.cast(TEXT), None)


def _convert_numbers(column: Column) -> Array | None:
    if column.given_date_format or not (
        column.plain_numbers or column.compute_fraction(column.parsed_numbers.is_numberlike) == 1
    ):
        return None
    values = NumericFeature(column.name).encode(column).values
    is_missing = np.isnan(values)
    if is_missing.all():
        return None
    cells = pc.utf8_trim_whitespace(pc.if_else(is_missing, None, column.array) if is_missing.any() else column.array)
    prefixes = pc.utf8_slice_codeunits(cells, 0, 3).unique().drop_null()
    if match_regex(prefixes, r"^\+|^-?0\d").any():  # as in a telephone number or a postcode
        return None
    if not (values[~is_missing] % 1).any():
        for integer_type in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return cells.cast(integer_type)
        if match_regex(cells.drop_null(), EXPONENT_LIKE_CODE).any():
            return None
    return pa.array(values, mask=is_missing) if _preserves_digits(cells, values) else None


def extract_significant_digits(texts: StringArray) -> StringArray:
    """Return the digits of each number in `texts`, without the exponent and leading or trailing zeros."""
    return pc.utf8_trim(pc.replace_substring_regex(texts, r"[eE].*|\D", ""), "0")


def _preserves_digits(cells: StringArray, values: Floats) -> bool:
    """Return whether each of `values`, printed with as many digits as its cell, reproduces that cell's digits."""
    is_long = np.asarray(pc.binary_length(cells).fill_null(0)) > MAX_SIGNIFICANT_DIGITS
    suspects = np.flatnonzero(is_long | (np.abs(values) < np.finfo(float).tiny))
    written = cells.take(suspects).cast(TEXT)
    shortest = pa.array(values[suspects]).cast(TEXT)
    differing = np.flatnonzero(pc.not_equal(written, shortest))
    digits = extract_significant_digits(written.take(differing))
    is_mismatch = np.asarray(pc.not_equal(digits, extract_significant_digits(shortest.take(differing))))
    # Each remaining cell has lost digits, or is a float printed with excess digits, as by numpy's savetxt.
    pairs = zip(digits.filter(is_mismatch).to_pylist(), values[suspects[differing[is_mismatch]]].tolist(), strict=True)
    return all(_is_printed_float(text, value) for text, value in pairs)


def _is_printed_float(digits: str, value: float) -> bool:
    printed = f"{Decimal(abs(value)):.{len(digits) - 1}e}".partition("e")[0].replace(".", "")
    return bool(value % 1) and printed == digits


def _convert_booleans(column: Column) -> Array | None:
    is_present = column.is_present()
    if not is_present.any() or not match_regex(column.distinct_texts.filter(is_present), "^(True|False)$").all():
        return None
    return _expand_to_rows(column, pc.equal(column.distinct_texts, "True"), is_present)


def _convert_dates(column: Column) -> Array | None:
    if not column.date_candidates:
        return None
    feature, seconds = DateFeature(column.name).fit(column)
    assert isinstance(feature, DateFeature)
    if not any(
        directive in feature.output_format for directive in ("%d", "%j", "%c", "%x")
    ):  # months and quarters stay text
        return None
    is_present = column.is_present(among_numbers=True)
    texts = pc.if_else(is_present, column.distinct_texts, None)
    offsets = pc.struct_field(pc.extract_regex(texts.drop_null(), _OFFSET), "offset").unique().to_pylist()
    if len(offsets) > 1:  # one column has one time zone, so the local times would be lost
        return None
    zone = None if offsets[0] is None else _parse_time_zone(offsets[0])
    for unit in ("us", "ns"):
        with suppress(pa.ArrowInvalid):  # Arrow parses ISO 8601 exactly, whereas float seconds lose digits
            return _expand_to_rows(column, texts.cast(pa.timestamp(unit, zone)), is_present)
    if match_regex(texts.drop_null(), r":\d\d[.,]\d{4}").any():
        return None
    return pa.array(to_timestamps(seconds, "%f")).cast(pa.timestamp("us", zone))


def _parse_time_zone(offset: str) -> str:
    """Return Arrow's time zone name for an `offset` such as Z, +0530 or GMT+5:30."""
    hours, _, minutes = offset.lstrip("ZUTCGM").partition(":")
    if not hours:
        return "UTC"
    if len(hours) > len("+05"):
        hours, minutes = hours[:3], hours[3:]
    return f"{hours[0]}{hours[1:]:0>2}:{minutes or '00'}"


def _expand_to_rows(column: Column, per_text: Array, is_present: Mask) -> Array:
    return pc.if_else(is_present, per_text, None).take(column.expand_to_rows(np.arange(len(per_text))))
