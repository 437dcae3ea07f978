"""Numeric features, including the latitude and longitude of --geo."""

import re
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit import limits
from mlkit.core.arrays import Floats, Mask, drop_nan, has_fractions
from mlkit.data.arrow_types import Array, is_text
from mlkit.data.column import Column
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.formatting import format_compact, format_numbers
from mlkit.data.numbers import parse_numbers, split_units
from mlkit.data.text import StringArray, join_strings, match_regex, select_strings, to_string_array
from mlkit.errors import Advice, DataError
from mlkit.log_messages import RowCountMessage, format_count, format_list, log_info, quote_text


def _describe_limits(name: str, cell_count: int, limits: list[str]) -> str:
    return f"read {format_count(cell_count, 'limit')} in {name} as the bound itself: {format_list(limits, 3)}"


@dataclass(frozen=True)
class NumericFeature(Feature):
    """A feature of numbers, optionally with a unit."""

    unit: str | None = ""
    """The unit in the cells, such as kg. None accepts any single unit that the cells share."""

    affixes: tuple[str, ...] = ("", "")
    """The prefix and suffix around the number in a cell."""
    sentinel: float | None = None
    """An extreme value, such as -999, that probably denotes a missing value."""

    type_name = "numeric"
    is_quantity = True
    is_plain_number = True

    def fit(self, column: Column) -> EncodedColumn:
        unit = self._infer_unit(column)
        affixes = self.affixes
        if unit:
            example = column.distinct_texts[pc.index(column.numbers_and_units[1], unit).as_py()].as_py()
            prefix, *_, suffix = re.split(r"\.?(?<![a-z^])\d", re.sub(r"^[(+\N{MINUS SIGN}-] ?|\)$", "", example))
            affixes = prefix.rstrip("+-"), suffix
        encoded = replace(self, unit=unit, affixes=affixes).encode(column)
        _check_ambiguous_points(column, encoded.values, bool(unit))
        return encoded

    def _infer_unit(self, column: Column) -> str:
        """Return `self.unit` or, if that is None, the most frequent unit among the distinct cells of `column`."""
        if self.unit is not None or column.plain_numbers:
            return self.unit or ""
        units = column.numbers_and_units[1].filter(column.is_present(among_numbers=True)).drop_null()
        return (
            str(max(units.value_counts().to_pylist(), key=lambda entry: entry["counts"])["values"])
            if len(units)
            else ""
        )

    def encode(self, column: Column) -> EncodedColumn:
        if column.plain_numbers:
            values, markers = column.plain_numbers
            column.markers_seen = set() if markers is None else set(markers.unique().to_pylist()) - {""}
        else:
            values = column.expand_to_rows(self._read_texts(column))
        values = mask_na_values(column, values)
        _check_magnitude(column, values)
        return EncodedColumn(self, values)

    def _read_texts(self, column: Column) -> Floats:
        is_present = column.mask_and_record_missing(among_numbers=True)
        texts, is_limit, _ = column.limits
        has_limits = bool(is_limit.any())
        parsed = parse_numbers(texts, column.notation.decimal) if has_limits else column.parsed_numbers
        numbers = units = None
        if unit := self._infer_unit(column):
            numbers, units = split_units(texts) if has_limits else column.numbers_and_units
        if unit and (has_unit := is_present & np.asarray(pc.equal(units, unit).fill_null(False))).any():
            if (lacks_unit := is_present & ~is_limit & (np.abs(parsed.values) > 0)).any():
                problem = f"lacks the {quote_text(unit)} that other cells have"
                row = column.find_first_row(lacks_unit)
                raise column.make_error(row, problem, "write the whole column in one unit")
            parsed = parse_numbers(select_strings(has_unit, numbers, texts), column.notation.decimal)
            log_info(f"read {self.name} as numbers in {quote_text(unit)}")
        is_unparsed = is_present & np.isnan(parsed.values)
        if is_unparsed.any():
            raise self._make_parse_error(column, is_unparsed, parsed.is_numberlike[is_unparsed.argmax()])
        if (is_present_limit := is_present & is_limit).any():
            count = int(column.counts[is_present_limit].sum())
            log_info(
                RowCountMessage(
                    _describe_limits, self.name, count, column.distinct_texts.filter(is_present_limit).to_pylist()
                )
            )
        return np.where(is_present, parsed.values, np.nan)

    def _make_parse_error(self, column: Column, is_unparsed: Mask, is_numberlike: bool) -> DataError:
        row = column.find_first_row(is_unparsed)
        decimal = column.notation.decimal
        text = column.get_cell_text(row).strip()
        alternatives = (f"read it as missing with --na {quote_text(text)}", self.categorical_advice)
        if is_numberlike and decimal is None:
            remedy = "say which with --decimal . or --decimal ,"
            return column.make_error(row, "could have a decimal mark or a thousands mark", remedy)
        if is_numberlike:
            remedy = "use one mark throughout the column, and name it with --decimal"
            return column.make_error(row, f"does not fit the decimal mark '{decimal}'", remedy, *alternatives)
        if text == self.name:
            return column.make_error(row, "repeats the header", "remove the line")
        rows = np.flatnonzero(column.expand_to_rows(is_unparsed))
        is_heading = rows[-1] < 3 and len(column) > 2 * rows[-1] + 2 and not re.search(r"^\W*\d", text)
        if is_heading and len(rows) > rows[-1] - 1 and (row == 0 or not column.get_cell_text(0).strip()):
            remedy = f"skip a row of units with --units-row, or more of the header with --header-rows {rows[-1] + 2}"
            return column.make_error(row, "is text above a column of numbers", remedy, *alternatives)
        if column.numbers_and_units[1][int(is_unparsed.argmax())].as_py():
            if self.unit:
                return column.make_error(
                    row, f"is not in {quote_text(self.unit)}, the unit of this column", "convert it"
                )
            return column.make_error(row, "has a unit or symbol that the rest of the column lacks", *alternatives)
        return column.make_error(row, "is not a number", *alternatives)

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        if not any(self.affixes):
            return format_numbers(values[:, 0], decimal, decimals)
        magnitudes = format_numbers(np.abs(values[:, 0]), decimal, decimals)
        prefix, suffix = self.affixes
        return select_strings(
            np.isnan(values[:, 0]),
            "",
            join_strings(select_strings(values[:, 0] < 0, "-", ""), prefix, magnitudes, suffix),
        )

    def format_for_display(self, values: Floats) -> StringArray:
        return format_compact(values[:, 0], 6)

    def to_arrow(self, values: Floats) -> Array:
        return pa.array(values[:, 0])

    def compute_statistics(self, sorted_values: Floats) -> dict[str, Any]:
        subtype = "continuous" if has_fractions(sorted_values) else "discrete"
        # The values are already sorted, so np.quantile would be slower.
        positions = np.linspace(0, len(sorted_values) - 1, 5)
        lower, upper = (
            sorted_values[np.floor(positions).astype(np.intp)],
            sorted_values[np.ceil(positions).astype(np.intp)],
        )
        low, *quartiles, high = (lower + (upper - lower) * (positions % 1)).tolist()
        return {"kind": subtype, "min": low, "max": high, "mean": float(sorted_values.mean()), "quartiles": quartiles}


def mask_na_values(column: Column, values: Floats) -> Floats:
    """Replace the `values` that equal an --na marker numerically with NaN, so that -999 also matches -999.0."""
    if markers := [marker for marker in column.notation.na if marker.strip()]:
        localized, plain = (
            parse_numbers(to_string_array(markers), separator).values for separator in (column.notation.decimal, ".")
        )
        return np.where(np.isin(values, np.where(np.isnan(localized), plain, localized)), np.nan, values)
    return values


def _check_ambiguous_points(column: Column, values: Floats, has_unit: bool) -> None:
    """Reject a column such as 1.299 € and 980 €, in which the point may be a thousands separator."""
    if column.table.is_decimal_given or column.notation.decimal != "." or not is_text(column.array.type):
        return
    for sample in (values[:100], values):  # the first rows rule out nearly every column
        magnitudes = np.abs(drop_nan(sample))
        has_fraction = magnitudes > np.floor(magnitudes)
        has_more_decimals = np.abs(magnitudes * 1000 - np.rint(magnitudes * 1000)) > 1e-6
        if (magnitudes >= 1000).any() or (magnitudes[has_fraction] < 1).any() or has_more_decimals.any():
            return
    if not has_fraction.any() or not magnitudes[~has_fraction].max(initial=0) > max(
        100, magnitudes[has_fraction].max()
    ):
        return
    has_point = match_regex(column.distinct_texts, r"\d\.\d")
    dotted = column.distinct_texts.filter(has_point)
    # A program that writes 980 without decimals would not write 2.450 with a trailing zero.
    if match_regex(dotted, r"\.\d{3}(\D|$)").all() and (has_unit or match_regex(dotted, "0$").any()):
        problem = "could have a decimal mark or a thousands mark"
        raise column.make_error(column.find_first_row(has_point), problem, "say which with --decimal . or --decimal ,")


def _check_magnitude(column: Column, values: Floats) -> None:
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > limits.MAX_MAGNITUDE:
        row = int(np.argmax(np.abs(values) > limits.MAX_MAGNITUDE))
        problem = (
            "is not a finite number" if np.isinf(values[row]) else f"is beyond the limit of {limits.MAX_MAGNITUDE:g}"
        )
        raise column.make_error(
            row, problem, f"if it denotes a missing value, add --na={column.get_cell_text(row).strip()[:40]}"
        )


@dataclass(frozen=True)
class CoordinateFeature(NumericFeature):
    """A geographic coordinate in degrees. Values outside `bounds` are rejected."""

    bounds: ClassVar[tuple[int, int]]

    has_custom_distance = True

    def encode(self, column: Column) -> EncodedColumn:
        encoded = super().encode(column)
        low, high = self.bounds
        if (is_outside := (encoded.values < low) | (encoded.values > high)).any():
            remedy = Advice("--geo takes the latitude first, and both in degrees", requires="--geo")
            raise column.make_error(int(is_outside.argmax()), f"is not a {self.type_name} from {low} to {high}", remedy)
        return encoded


@dataclass(frozen=True)
class LatitudeFeature(CoordinateFeature):
    """A latitude, in degrees north of the equator."""

    type_name = "latitude"
    sphere_axis = 0
    bounds = (-90, 90)


@dataclass(frozen=True)
class LongitudeFeature(CoordinateFeature):
    """A longitude, in degrees east, from -180 to 180 or from 0 to 360."""

    type_name = "longitude"
    sphere_axis = 1
    bounds = (-180, 360)
