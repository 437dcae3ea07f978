"""Parsing of numbers with thousands separators, decimal commas, units and limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Mask, has_fractions
from mlkit.data.text import TEXT, StringArray, is_all_ascii, join_strings, match_regex, normalize_full_width

MIN_PARSED_FRACTION = 0.8
"""A column with this fraction of numbers is numeric, and its other cells are invalid. Heuristic."""

PRECHECK_ROWS = 5000
"""Row count above which cheap checks precede a cast, because a failing cast is slow. Heuristic."""

GROUPING_CHARACTERS = r" \x{A0}\x{202F}\x{2009}'\x{2019}"
PLAIN_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_INFINITY = r"^(?i)[+-]?inf(inity)?$"
_CURRENCY = r"[$\x{A3}\x{A5}\x{20A0}-\x{20BF}]"
_AREA_OR_VOLUME = r"(?:\pL{1,3}/)?(?:[mcdk]?m|ft|in|yd)\^?[23]|(?:sq|cu)\.? \pL{1,6}\.?"
NUMBER_WITH_UNIT = (
    rf"^(?P<sign>[+-]?) ?(?P<before>(?:[A-Z]{{0,2}}{_CURRENCY}|(?:USD|EUR|GBP|CHF) )?)\s*"
    rf"(?P<number>[+-]?(?:\d[\d.,{GROUPING_CHARACTERS}]*\d|\d|\.\d+))[\s\x{{A0}}]*"
    rf"(?P<after>(?:[\p{{L}}%\x{{B0}}\p{{So}}]|{_CURRENCY})[\p{{L}}/.\x{{B2}}\x{{B3}}]{{0,11}}|{_AREA_OR_VOLUME})?$"
)
_LIMIT = r"^[<>\x{2264}\x{2265}]=? ?(\D{0,4}\d.*)$|^(\D{0,4}\d[\d.,]*[A-Za-z]?) ?\+(\D*)$"
_WITH_ASCII_UNIT = NUMBER_WITH_UNIT.replace(r"\pL", "[A-Za-z]").replace(r"\p{L}", "A-Za-z").replace(r"\p{So}", "")
"""The ASCII-only variant of `NUMBER_WITH_UNIT`. Compiling the Unicode classes takes 10 ms per call."""


def build_number_pattern(mark: str) -> str:
    """Return a regular expression for a number with the decimal `mark` and optional thousands separators."""
    separator = f"[{',' if mark == '.' else '.'}{GROUPING_CHARACTERS}]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    integer_part = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+{lakhs})"
    return rf"^[+-]?({integer_part}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


def has_substring(texts: StringArray, substring: str) -> bool:
    """Return whether any of `texts` contains `substring`."""
    return bool(pc.any(pc.match_substring(texts, substring)).as_py())


def normalize_signs(texts: StringArray) -> StringArray:
    """Convert typographic minus signs, full-width digits and accounting negatives in `texts` to plain ASCII."""
    if not is_all_ascii(texts):
        texts = pc.replace_substring(normalize_full_width(texts), "\N{MINUS SIGN}", "-")
    if pc.any(pc.or_(pc.ends_with(texts, ")"), pc.ends_with(texts, "-"))).as_py():
        texts = pc.replace_substring_regex(texts, r"^\((\d[^)]*)\)$|^(\d[\d.,]*)-$", r"-\1\2")
    return texts


def split_units(texts: StringArray) -> tuple[StringArray, StringArray]:
    """Split each of `texts` into its number and its unit, with nulls where it has another form."""
    signed = pc.replace_substring_regex(texts, r"^\((.*\d.*)\)$|^\x{2212}(.*)$", r"-\1\2")
    parts = pc.extract_regex(signed, _WITH_ASCII_UNIT if is_all_ascii(texts) else NUMBER_WITH_UNIT)
    sign, before, number, after = (pc.struct_field(parts, name) for name in ("sign", "before", "number", "after"))
    return join_strings(sign, number), join_strings(before, after)


class ParsedLimits(NamedTuple):
    """Texts with the signs of limits such as <0.5, >20 and 3+ removed. Each array has an entry per text."""

    bounds: StringArray
    is_limit: Mask
    directions: Floats
    """-1 where the true value lies below the bound, 1 where it may lie above, and otherwise 0."""


def parse_limits(texts: StringArray) -> ParsedLimits:
    """Return the bound of each text that is a limit, and every other text unchanged."""
    is_limit = match_regex(texts, _LIMIT)
    directions = np.zeros(len(texts))
    if not is_limit.any():
        return ParsedLimits(texts, is_limit, directions)
    directions[is_limit] = np.where(match_regex(texts.filter(is_limit), r"^[<\x{2264}]"), -1, 1)
    return ParsedLimits(pc.replace_substring_regex(texts, _LIMIT, r"\1\2\3"), is_limit, directions)


class ParsedNumbers(NamedTuple):
    """Texts parsed as numbers. Each array has an entry per text."""

    values: Floats
    """NaN for a text that is not a number under the file's decimal mark."""
    is_numberlike: Mask
    """True for a text that is a number under either decimal mark."""


def parse_numbers(texts: StringArray, decimal: str | None) -> ParsedNumbers:
    """Parse arbitrary trimmed `texts` as numbers with the `decimal` mark."""
    texts = normalize_signs(texts)
    fits = {mark: match_regex(texts, build_number_pattern(mark)) for mark in ".,"}
    is_infinite = match_regex(texts, _INFINITY)
    is_parsable = fits[decimal] if decimal else fits["."] & fits[","] & ~match_regex(texts, AMBIGUOUS_NUMBER)
    values = np.where(is_infinite, np.inf, np.nan)
    digits = pc.replace_substring_regex(
        texts.filter(is_parsable), f"[{'.' if decimal == ',' else ','}{GROUPING_CHARACTERS}]", ""
    )
    values[is_parsable] = pc.cast(pc.replace_substring(digits, ",", "."), pa.float64())
    return ParsedNumbers(values, fits["."] | fits[","] | is_infinite)


def is_parsable_limit(texts: StringArray, unit: str, decimal: str | None) -> Mask:
    """Return a mask of the `texts` that are limits with a numeric bound, either without a unit or in `unit`."""
    bounds, is_limit, _ = parse_limits(texts)
    if not is_limit.any():
        return is_limit
    numbers, units = split_units(bounds)
    has_unit = np.asarray(pc.is_in(units, pa.array(["", unit], units.type)))
    return np.asarray(is_limit & has_unit & np.isfinite(parse_numbers(numbers.fill_null(""), decimal).values))


def parse_number_chunks(chunks: Sequence[StringArray], decimal: str | None) -> Floats:
    """Parse each cell of `chunks` as a number, with NaN where parsing fails."""
    return parse_numbers(pc.utf8_trim_whitespace(pa.chunked_array(chunks)), decimal).values


def parse_plain_numbers(
    cells: StringArray, decimal: str | None, markers: list[str], has_custom_markers: bool
) -> tuple[Floats, StringArray | None] | None:
    """Return the values and any missing-value markers, or None unless all `cells` are plain numbers or missing."""
    # On this fast path a failing cast is slow and runs to the end, so try a prefix of a long column first.
    if len(cells) > PRECHECK_ROWS and parse_plain_numbers(cells[:500], decimal, markers, has_custom_markers) is None:
        return None
    cells = cells.fill_null("") if cells.null_count else cells
    if decimal != "." and has_substring(cells, "."):
        return None
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    if not has_custom_markers and (values := _try_cast_to_float(cells)) is not None:
        is_missing = np.isnan(values)
        return values, cells.filter(is_missing) if is_missing.any() else None
    cells = pc.ascii_trim_whitespace(cells)
    is_marker = pc.is_in(cells, pa.array(markers, cells.type))
    values = _try_cast_to_float(cells.filter(pc.invert(is_marker)))
    if values is None or np.isnan(values).any():
        return None
    all_values = np.full(len(cells), np.nan)
    all_values[~np.asarray(is_marker)] = values
    return all_values, cells.filter(is_marker)


def _try_cast_to_float(cells: StringArray) -> Floats | None:
    if len(cells) > PRECHECK_ROWS and pc.min(pc.binary_length(cells)).as_py() == 0:
        return None
    try:
        # Cast each chunk into numpy's memory: Arrow's allocator would retain a second copy.
        values = np.empty(len(cells))
        start = 0
        for chunk in cells.chunks:
            values[start : start + len(chunk)] = chunk.cast(pa.float64())
            start += len(chunk)
    except pa.ArrowInvalid:
        return None
    return values


def has_leading_zeros(cells: StringArray, values: Floats) -> bool:
    """Return whether integer `cells` have leading zeros, like postcodes, which marks them as codes."""
    if has_fractions(values):
        return False
    may_be_padded = pc.and_(
        pc.less(pc.binary_slice(cells.cast(TEXT).fill_null("").cast(pa.large_binary()), 0, 1), b"1"),
        pa.array(values > 0),
    )
    return bool(match_regex(cells.filter(may_be_padded), r"^\s*0\d+\s*$").any())
