"""Formatting of computed numbers and generated cells as text."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Numbers, drop_nan, subsample_evenly
from mlkit.data.text import TEXT, StringArray, join_strings, select_strings, take_as_dictionary

MAX_SIGNIFICANT_DIGITS = 15
"""Any decimal with this many significant digits survives a round trip through an IEEE 754 double."""
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all exact in float64
_COMMA, _POINT, _ZERO = b",.0"


def round_significant(values: Floats, digits: int = MAX_SIGNIFICANT_DIGITS) -> Floats:
    """Round `values` to `digits` significant digits, so that their shortest representation has no more."""
    magnitudes = np.abs(values)
    magnitudes[~((magnitudes > 0) & (magnitudes < np.inf))] = 1
    decimals = digits - 1 - np.floor(np.log10(magnitudes)).astype(np.intp)
    scales = _POWERS_OF_TEN.take(decimals, mode="clip")
    rounded = np.rint(values * scales)
    rounded /= scales
    if len(values) and (decimals.min() < 0 or decimals.max() >= len(_POWERS_OF_TEN)):
        extreme = np.flatnonzero((decimals < 0) | (decimals >= len(_POWERS_OF_TEN)))
        half = decimals[extreme] // 2
        mantissas = np.rint(values[extreme] * 10.0**half * 10.0 ** (decimals[extreme] - half)).astype(np.int64)
        texts = join_strings(pa.array(mantissas), "e", pa.array(-decimals[extreme]))
        rounded[extreme] = pc.cast(texts, pa.float64())
    rounded += 0.0  # no minus sign on a zero
    return np.asarray(rounded)


def format_rows(matrix: Numbers, delimiter: str, decimal: str | None, decimals: int | None) -> StringArray:
    """Format each row of `matrix` as one string of numbers separated by `delimiter`. Missing values are empty."""
    values = np.ascontiguousarray(matrix, float).ravel()
    if not len(values):
        return pa.array([], TEXT)
    values = round_significant(values if decimals is None else np.round(values, decimals))
    # orjson prints the shortest exact form of a float four times as fast as Arrow does.
    text = np.frombuffer(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)[1:].copy()
    text[-1] = _COMMA
    ends = np.flatnonzero(text == _COMMA)
    is_missing = ~np.isfinite(values)
    is_integer = (text[ends - 1] == _ZERO) & (text[ends - 2] == _POINT)
    if decimal == ",":
        text[text == _POINT] = _COMMA
    if delimiter != ",":
        text[ends] = ord(delimiter)
    row_ends = ends[matrix.shape[1] - 1 :: matrix.shape[1]] + 1
    if is_missing.any() or is_integer.any():
        keep = np.ones(len(text), bool)
        for mask, length in ((is_integer, len(".0")), (is_missing, len("null"))):
            keep[ends[mask][:, None] - np.arange(1, length + 1)] = False
        text = text[keep]
        row_ends -= np.cumsum(2 * is_integer + 4 * is_missing)[matrix.shape[1] - 1 :: matrix.shape[1]]
    offsets = np.append(0, row_ends).astype(np.int64)
    rows = pa.Array.from_buffers(pa.large_binary(), len(matrix), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    return pc.binary_slice(rows, 0, -1).view(TEXT)


def format_numbers(values: Numbers, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
    """Format `values` as text. Missing values are empty."""
    return format_rows(values[:, None], ",", decimal, decimals)


def format_compact(values: Floats, digits: int = 4) -> StringArray:
    """Format `values` for display with `digits` significant digits. Integer parts keep all their digits."""
    return format_numbers(
        np.where(np.abs(values) < 10**digits, round_significant(values * 1.0, digits), np.rint(values))
    )


def escape_formulas(texts: StringArray) -> StringArray:
    """Prefix an apostrophe to each of `texts` that a spreadsheet would evaluate as a formula."""
    if isinstance(texts, pa.DictionaryArray):
        return take_as_dictionary(escape_formulas(texts.dictionary), texts.indices)
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, r"(?s)^[=+\-@\t\r]."),
        pc.match_substring_regex(texts, r"^[+-][\d.,]+([eE][+-]?\d+)?$"),
    )
    return select_strings(is_formula, join_strings("'", texts), texts)


def count_decimals(column: Floats) -> int:
    """Return the maximum number of decimal places among the non-missing values of `column`."""
    values = drop_nan(column)
    for decimals in range(MAX_SIGNIFICANT_DIGITS):
        if all(
            np.allclose(np.round(sample, decimals), sample, rtol=1e-14, atol=0)
            for sample in (subsample_evenly(values, 100), values)
        ):
            return decimals
    return MAX_SIGNIFICANT_DIGITS


def format_thousands(counts: Numbers) -> StringArray:
    """Format integer `counts` below a billion with commas as thousands separators."""
    texts = pc.replace_substring_regex(format_numbers(counts), r"^(\d+)(\d{3})$", r"\1,\2")
    return pc.replace_substring_regex(texts, r"^(\d+)(\d{3},)", r"\1,\2")


def format_row_counts(counts: Numbers) -> StringArray:
    """Format each of `counts` as a phrase, such as "1 row" or "1,200 rows"."""
    return join_strings(format_thousands(counts), select_strings(counts == 1, " row", " rows"))
