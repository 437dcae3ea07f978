"""Dates and timestamps, encoded as seconds since the Unix epoch in UTC."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from mlkit.core.arrays import Floats, Mask, drop_nan
from mlkit.data.arrow_types import Array, is_datetime, is_text
from mlkit.data.column import Column
from mlkit.data.dates import (
    ISO_FORMAT,
    SECONDS_PER_DAY,
    DateCandidate,
    extract_years,
    find_middle_year,
    format_dates,
    infer_output_format,
    parse_dates,
    shift_century,
    to_timestamps,
)
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.features.drift import DistributionChange, detect_tail_changes
from mlkit.data.text import StringArray


@dataclass(frozen=True)
class DateFeature(Feature):
    """A feature of dates or timestamps, encoded as seconds since the Unix epoch in UTC."""

    date_format: str | None = None
    """Format of the date part, which resolves an ambiguous order of day and month."""
    output_format: str = "%Y-%m-%d"
    """The strftime format that reproduces the column's cells."""
    pivot_year: int | None = None
    """A two-digit year resolves to the year nearest to this one."""

    type_name = "date"
    is_quantity = True
    natural_unit = SECONDS_PER_DAY

    def fit(self, column: Column) -> EncodedColumn:
        feature, seconds = self.encode(column)
        assert isinstance(feature, DateFeature)
        if not len(years := extract_years(drop_nan(seconds))):
            return EncodedColumn(feature, seconds)
        if "%y" not in (feature.date_format or ""):
            return EncodedColumn(replace(feature, pivot_year=int(years.min() + years.max() + 1) // 2), seconds)
        pivot_year = find_middle_year(years)
        return EncodedColumn(replace(feature, pivot_year=pivot_year), shift_century(seconds, pivot_year))

    def encode(self, column: Column) -> EncodedColumn:
        """Encode `column` as seconds. The returned feature adopts the column's format, for writing imputed values."""
        if is_datetime(column.array.type):
            seconds = _to_seconds(column.array)
            time_format = (
                " %H:%M:%S.%f"
                if (seconds % 1 > 0).any()
                else " %H:%M:%S"
                if (seconds % SECONDS_PER_DAY > 0).any()
                else ""
            )
            return EncodedColumn(
                self
                if self.date_format
                else replace(self, date_format=ISO_FORMAT, output_format=f"%Y-%m-%d{time_format}"),
                seconds,
            )
        is_present = column.mask_and_record_missing(among_numbers=True)
        if not is_present.any():
            return EncodedColumn(self, np.full(len(column), np.nan))
        date_format, seconds = self._choose_candidate(column, is_present)
        seconds = np.where(is_present, seconds, np.nan)
        if "%y" in date_format and self.pivot_year:
            seconds = shift_century(seconds, self.pivot_year)
        if date_format == self.date_format:
            return EncodedColumn(self, column.expand_to_rows(seconds))
        # After the fit, the first date is the example, so that an imputed cell does not depend on later rows.
        has_time = (seconds % SECONDS_PER_DAY > 0) & (self.date_format is None)
        example = column.distinct_texts[int(np.argmax(is_present.astype(int) + has_time))].as_py()
        return EncodedColumn(
            replace(self, date_format=date_format, output_format=infer_output_format(example, date_format)),
            column.expand_to_rows(seconds),
        )

    def with_format_from(self, other: Feature | None) -> Self:
        return (
            replace(self, date_format=other.date_format, output_format=other.output_format)
            if isinstance(other, DateFeature)
            else self
        )

    def _choose_candidate(self, column: Column, is_present: Mask) -> DateCandidate:
        default_format = self.date_format or ISO_FORMAT
        candidates = column.date_candidates or [
            DateCandidate(default_format, parse_dates(column.distinct_texts, default_format))
        ]
        if (is_unparsed := is_present & np.isnan(candidates[0].seconds)).any():
            row = column.find_first_row(is_unparsed)
            raise column.make_error(
                row,
                "is not a date like the rest of its column",
                "use one spelling, and name it with --date-format",
                "read the cell as missing with --na",
                self.categorical_advice,
            )
        if len(candidates) == 1:
            return candidates[0]
        preferred_formats = find_other_date_formats(column) & {candidate.date_format for candidate in candidates} or {
            default_format
        }
        chosen = [candidate for candidate in candidates if candidate.date_format in preferred_formats]
        if len(chosen) != 1:
            row = column.find_first_row(is_present & (candidates[0].seconds != candidates[1].seconds))
            remedy = "say which with " + " or ".join(
                f"--date-format {candidate.date_format}" for candidate in candidates
            )
            raise column.make_error(row, "could be day first or month first", remedy)
        return chosen[0]

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        """Yield the changes, and mark the overall one if the dates only advanced, as they do in any later batch."""
        changes = super().detect_drift(reference, current, alpha)
        old = drop_nan(reference[:, 0])
        new = drop_nan(current[:, 0])
        is_within_or_later = len(old) and len(new) and new.min() >= old.min() and new.max() >= old.max()
        yield next(changes)._replace(is_time_progression=bool(is_within_or_later and np.median(new) > np.median(old)))
        yield from changes

    def detect_partial_changes(self, old: Floats, new: Floats, alpha: float) -> Iterator[DistributionChange]:
        """Yield only an increase in dates in or below the lower tail. Later or repeated dates are normal in a batch."""
        if len(old) and len(new) and new[0] < old[0]:
            yield from detect_tail_changes(
                old, new, False, lambda threshold: f"before {self.format_value(threshold)}", alpha
            )

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        return format_dates(values[:, 0], self.output_format)

    def to_arrow(self, values: Floats) -> Array:
        return pa.array(to_timestamps(values[:, 0], self.output_format).tz_localize(None))


def _to_seconds(timestamps: Array) -> Floats:
    """Convert typed dates or timestamps to seconds since the Unix epoch in UTC."""
    microseconds = timestamps.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(np.asarray(microseconds.cast(pa.float64(), safe=False)) / 1e6)


def find_other_date_formats(column: Column) -> set[str]:
    """Return the date formats of the table's other columns, where they are unambiguous."""
    others = (Column(column.table, name) for name in column.table.names if name != column.name)
    column_candidates = [
        other.date_candidates for other in others if is_text(other.array.type) and not other.plain_numbers
    ]
    return {candidates[0].date_format for candidates in column_candidates if len(candidates) == 1}
