"""Durations and times of day, encoded as seconds. Times on both sides of midnight are cyclic."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, drop_nan
from mlkit.core.lazy import lazy
from mlkit.data.arrow_types import TICKS_PER_SECOND, Array, is_time
from mlkit.data.column import Column
from mlkit.data.dates import SECONDS_PER_DAY
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.numbers import MIN_PARSED_FRACTION, parse_numbers
from mlkit.data.text import StringArray, join_strings, match_regex, pad_with_zeros, select_strings, to_string_array
from mlkit.data.to_text import to_ticks
from mlkit.log_messages import quote_text

_TIME_PATTERN = (
    r"^(?:(?P<days>-?\d{1,6})(?P<word> days?,? )\+?)?"
    r"(?P<sign>-?)(?P<first>\d{1,7}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?:[.,](?P<fraction>\d+))? ?(?P<half>(?i:[ap]\.?m\.?)?)$"
)
_DOTTED_TIME_PATTERN = r"^([01]\d|2[0-3])\.[0-5]\d\.[0-5]\d$"
MAX_DISTINCT_RATIOS = 12
"""Up to this many distinct cells like 16:10 may be ratios rather than times. Set by hand: few ratios are common."""

HOUR = 3600
LATE_EVENING_START = 20 * HOUR
"""Times from here on count as shortly before midnight. Set by hand."""
EARLY_MORNING_END = 6 * HOUR
"""Times up to here count as shortly after midnight. Set by hand."""
MIN_MIDNIGHT_FRACTION = 0.02
"""Fraction of times required on each side of midnight. Set by hand, so that one 23:00 does not make a column cyclic."""

_DURATION_NAME = re.compile(r"duration|elapsed|took|length|(?<![a-z])(lap|wait|hours|spent)", re.IGNORECASE)


def _normalize_times(texts: StringArray) -> StringArray:
    """Rewrite forms such as 19.00.00 and 2 days with colons, to match `_TIME_PATTERN`."""
    texts = pc.replace_substring_regex(texts, r"^-?\d+ days?$", r"\0 0:00:00")
    return select_strings(match_regex(texts, _DOTTED_TIME_PATTERN), pc.replace_substring(texts, ".", ":"), texts)


def is_time_column(column: Column) -> bool:
    """Return whether `column` contains times, rather than ratios (16:10, 1:20) or versions (1.10.12)."""
    if is_time(column.array.type):
        return True
    has_colons = match_regex(column.distinct_texts, _TIME_PATTERN)
    has_points = match_regex(column.distinct_texts, _DOTTED_TIME_PATTERN)
    if has_colons.any():
        has_colons |= match_regex(column.distinct_texts, r"^-?\d+ days?$")
    if column.compute_fraction(has_points) == 1:
        has_dates = any(np.isfinite(candidate.seconds[has_points]).all() for candidate in column.date_candidates)
        return not has_dates and bool(match_regex(column.distinct_texts, r"\.0\d").any())
    if column.compute_fraction(has_colons) < MIN_PARSED_FRACTION:
        return False
    return has_time_evidence(column.distinct_texts.filter(has_colons))


def has_time_evidence(times: StringArray) -> bool:
    """Return whether the distinct `times`, which match the time pattern, are times rather than ratios."""
    return bool(
        match_regex(times, r"^0|:0|:.*[:.,]|[Mm]").any()
        or (len(times) > MAX_DISTINCT_RATIOS and not match_regex(times, "^1:").all())
    )


def _parse_parts(texts: StringArray) -> dict[str, Floats]:
    """Return the parts of each time by name, with NaN for absent parts. `half` is 0 for AM and 12 for PM."""
    match = pc.extract_regex(_normalize_times(texts), _TIME_PATTERN)
    fields = {
        name: pc.struct_field(match, name).fill_null("")
        for name in ("days", "sign", "first", "second", "third", "fraction", "half")
    }
    fields["fraction"] = select_strings(pc.equal(fields["fraction"], ""), "", join_strings("0.", fields["fraction"]))
    parts = {name: parse_numbers(fields[name], ".").values for name in ("days", "first", "second", "third", "fraction")}
    half = np.where(match_regex(fields["half"], "^$"), np.nan, 12.0 * match_regex(fields["half"], "^[Pp]"))
    return parts | {"half": half, "sign": 1 - 2.0 * match_regex(fields["sign"], "-")}


def _choose_pair_seconds(parts: dict[str, Floats]) -> int:
    leading = parts["first"]
    is_pair = np.isnan(parts["third"]) & ~np.isnan(leading)
    # Race times look like 59:30 and 1:02:10; times of day have no hour over 24 and no fractions.
    is_race = (leading[is_pair] > 24).any() or (parts["fraction"][is_pair] >= 0).any()
    if len(hours := drop_nan(leading[~is_pair])):
        is_race = hours.max() < 10 and (leading[is_pair] > hours.max()).all() and np.isnan(parts["half"]).all()
    return 1 if is_race else 60


def infer_pair_seconds(texts: StringArray) -> int:
    """Return `DurationFeature.pair_seconds` for a column with the distinct `texts`."""
    return _choose_pair_seconds(_parse_parts(texts))


def parse_seconds(texts: StringArray, pair_seconds: int) -> Floats:
    """Parse `texts` as times in seconds, with NaN for any other text."""
    parts = _parse_parts(texts)
    first = np.where(np.isnan(parts["half"]), parts["first"], parts["first"] % 12 + parts["half"])
    pairs = 60 * first + parts["second"]
    seconds = np.where(np.isnan(parts["third"]), pairs * pair_seconds, 60 * pairs + parts["third"])
    return np.asarray(
        SECONDS_PER_DAY * np.nan_to_num(parts["days"]) + parts["sign"] * (seconds + np.nan_to_num(parts["fraction"]))
    )


@dataclass(frozen=True)
class DurationFeature(NumericFeature):
    """A feature of durations or times of day, encoded as seconds."""

    pair_seconds: int = 60
    """Seconds per unit of the last part of a two-part cell such as 19:05: 60 for H:MM, or 1 for M:SS."""
    example: str = "0:00:00"
    """The cell whose format is used for output."""

    type_name = "time"
    is_plain_number = False

    def fit(self, column: Column) -> EncodedColumn:
        if is_time(column.array.type):
            seconds = _to_seconds(column.array)
            example = "00:00:00" if pa.types.is_time(column.array.type) else "0:00:00"
            fractions = drop_nan(seconds % 1)
            digits = 0 if not fractions.any() else 3 if np.allclose(fractions, fractions.round(3), 0, 1e-7) else 6
            return EncodedColumn(replace(self, example=f"{example}.{'0' * digits}".rstrip(".")), seconds)
        parts = _parse_parts(column.distinct_texts)
        leading = parts["first"]
        is_pair = np.isnan(parts["third"]) & ~np.isnan(parts["first"])
        # The example is the most detailed cell: by days, three parts, a fraction, then visible padding of hours.
        detail_scores = np.where(np.isnan(leading), 0, 1 + 4 * ~is_pair + 2 * (parts["fraction"] >= 0) + (leading < 10))
        detail_scores += 8 * (~np.isnan(parts["days"]) & match_regex(column.distinct_texts, ":"))
        example = column.distinct_texts[int(detail_scores.argmax())].as_py() if detail_scores.any() else self.example
        return replace(self, pair_seconds=_choose_pair_seconds(parts), example=example).encode(column)

    def _read_texts(self, column: Column) -> Floats:
        is_present = column.mask_and_record_missing(among_numbers=True)
        seconds = parse_seconds(column.distinct_texts, self.pair_seconds)
        if (is_unparsed := is_present & np.isnan(seconds)).any():
            row = column.find_first_row(is_unparsed)
            remedy = f"read it as missing with --na {quote_text(column.get_cell_text(row))}"
            problem = f"is not a time like {self.example}"
            raise column.make_error(row, problem, remedy, self.categorical_advice)
        return np.where(is_present, seconds, np.nan)

    def encode(self, column: Column) -> EncodedColumn:
        """Encode `column` as seconds. Plain numbers are taken as seconds."""
        if is_time(column.array.type):
            return EncodedColumn(self, _to_seconds(column.array))
        return (
            super().encode(column)
            if column.plain_numbers
            else EncodedColumn(self, column.expand_to_rows(self._read_texts(column)))
        )

    @lazy
    def _example_match(self) -> "re.Match[str]":
        match = re.fullmatch(_TIME_PATTERN, _normalize_times(to_string_array([self.example]))[0].as_py())
        assert match
        return match

    @property
    def resolution(self) -> float:
        """The value of a cell's last digit, in seconds."""
        example = self._example_match
        return float((1 if example["third"] else self.pair_seconds) / 10 ** len(example["fraction"] or ""))

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        example = self._example_match
        fraction_digits = len(example["fraction"] or "")
        ticks = np.rint(np.abs(np.nan_to_num(values[:, 0])).clip(max=1e9) / self.resolution).astype(np.int64)
        leading, fraction = np.divmod(ticks, 10**fraction_digits)
        parts: list[StringArray] = []
        for _ in range(2 if example["third"] else 1):
            leading, part = np.divmod(leading, 60)
            parts.insert(0, pad_with_zeros(part, 2))
        prefix = select_strings(values[:, 0] < 0, "-", "")
        suffix: list[StringArray | str] = (
            [decimal or ".", pad_with_zeros(fraction, fraction_digits)] if fraction_digits else []
        )
        if example["days"]:
            days = np.where(values[:, 0] < 0, 0, leading // 24)
            leading = leading - 24 * days
            prefix = join_strings(pad_with_zeros(days, 1), example["word"], prefix)
        if example["half"]:
            suffix.append(select_strings(leading % 24 < 12, " AM", " PM"))
            leading = (leading - 1) % 12 + 1
        width = len(example["first"]) if example["first"].startswith("0") or ":" not in self.example else 1
        time_texts = join_strings(pad_with_zeros(leading, width), *parts, separator=":" if ":" in self.example else ".")
        return select_strings(np.isnan(values[:, 0]), "", join_strings(prefix, time_texts, *suffix))

    def format_for_display(self, values: Floats) -> StringArray:
        return self.format_cells(values)

    def to_arrow(self, values: Floats) -> Array:
        seconds = np.rint(values[:, 0] / self.resolution) * self.resolution
        return pa.array(np.rint(seconds * 1e6).astype(np.int64), pa.duration("us"))

    def compute_statistics(self, sorted_values: Floats) -> dict[str, Any]:
        return Feature.compute_statistics(self, sorted_values)


def _to_seconds(times: Array) -> Floats:
    """Convert typed durations or times of day to seconds."""
    return np.where(np.asarray(times.is_null()), np.nan, to_ticks(times) / TICKS_PER_SECOND[times.type.unit])


def _is_cyclic(column: Column, feature: DurationFeature, seconds: Floats) -> bool:
    """Return whether `column` contains times of day for which the distance across midnight is the shorter one."""
    seconds = drop_nan(seconds)
    if (
        not len(seconds)
        or seconds.min() < 0
        or seconds.max() > SECONDS_PER_DAY
        or np.ptp(seconds) <= SECONDS_PER_DAY / 2
    ):
        return False
    if pa.types.is_time(column.array.type) or feature.example.rstrip(".")[-1] in "Mm":
        return True
    if pa.types.is_duration(column.array.type) or _DURATION_NAME.search(column.name):
        return False
    fractions = np.mean(seconds <= EARLY_MORNING_END), np.mean(seconds >= LATE_EVENING_START)
    return bool(min(fractions) >= MIN_MIDNIGHT_FRACTION)


def _find_day_start(seconds: Floats) -> float:
    """Return the midpoint of the longest interval of the day that contains almost none of `seconds`."""
    sorted_values = np.sort(drop_nan(seconds) % SECONDS_PER_DAY)
    step = 1 + int(MIN_MIDNIGHT_FRACTION * len(sorted_values))
    spans = np.append(sorted_values[step:], sorted_values[:step] + SECONDS_PER_DAY) - sorted_values
    window = np.append(sorted_values, sorted_values + SECONDS_PER_DAY)[spans.argmax() :][: step + 1]
    widest = np.diff(window).argmax()
    return float((window[widest] + window[widest + 1]) / 2 % SECONDS_PER_DAY)


@dataclass(frozen=True)
class TimeOfDayFeature(DurationFeature):
    """A cyclic feature of times of day that span midnight, encoded as seconds."""

    day_start: float = 0.0
    """Earlier times belong to the next day, so that 00:30 follows 23:30."""

    period = SECONDS_PER_DAY

    def wrap_to_period(self, values: Floats) -> Floats:
        return np.asarray(values - SECONDS_PER_DAY * np.floor((values - self.day_start) / SECONDS_PER_DAY))

    def encode(self, column: Column) -> EncodedColumn:
        seconds = super().encode(column).values
        return EncodedColumn(self, seconds if column.plain_numbers else self.wrap_to_period(seconds))

    def _to_time_of_day(self, values: Floats) -> Floats:
        """Return seconds since midnight, rounded first so that a time just before midnight is not written as 24:00."""
        return np.asarray(np.rint(values / self.resolution) * self.resolution % SECONDS_PER_DAY)

    def format_cells(self, values: Floats, decimal: str | None = ".", decimals: int | None = None) -> StringArray:
        return super().format_cells(self._to_time_of_day(values), decimal, decimals)

    def to_arrow(self, values: Floats) -> Array:
        return super().to_arrow(self._to_time_of_day(values))


def wrap_at_midnight(column: Column, encoded: EncodedColumn) -> EncodedColumn:
    """Re-encode times that span midnight as a `TimeOfDayFeature` whose day starts where they are sparsest."""
    feature, seconds = encoded
    if type(feature) is not DurationFeature or not _is_cyclic(column, feature, seconds):
        return encoded
    time_of_day = TimeOfDayFeature(
        feature.name, pair_seconds=feature.pair_seconds, example=feature.example, day_start=_find_day_start(seconds)
    )
    return EncodedColumn(time_of_day, time_of_day.wrap_to_period(seconds))
