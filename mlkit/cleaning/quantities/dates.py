"""The usual spelling of a column of dates, and readings of its other spellings."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from mlkit.cleaning.quantities.base import (
    FEWEST_SHAPED,
    NO_DOUBT,
    SOME_DOUBT,
    ParseCandidate,
    Span,
    fields_of,
    whole_numbers,
    with_digits_for_letters,
)
from mlkit.cleaning.quantities.times import times_of_day
from mlkit.core.arrays import Floats, Ints, Mask, drop_nan
from mlkit.data.column import Column
from mlkit.data.dates import (
    ISO_FORMAT,
    MONTHS,
    SECONDS_PER_DAY,
    extract_years,
    find_date_candidates,
    find_middle_year,
    format_dates,
    infer_output_format,
    is_date_like,
    match_date_pattern,
    parse_dates,
    shift_century,
)
from mlkit.data.features.date import find_other_date_formats
from mlkit.data.numbers import parse_numbers
from mlkit.data.text import StringArray, match_regex, select_strings, to_string_array

SERIAL_OF_1970 = 25_569
"""A spreadsheet counts so many days up to 1 January 1970."""
PRIOR_VOTES = 0.1
"""Day first and month first each start with so many votes. Set by hand: a column seldom mixes both in one shape."""

_SERIAL = r"^\d{5}([.,]\d+)?$"
_SEPARATORS = "/-. "
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_CLOCK = r"(?:(?:,? |T| at )(?P<clock>\d\d?[:h]\d\d.*|\d\d? ?[AaPp][Mm]))?$"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = r"(?P<month>[A-Za-z]{3,9})\.?"
_IN_ONE_ORDER = (
    r"^(?P<year>\d{4})[-/. ] ?(?P<month>\d\d?|[A-Za-z]{3,9})[-/. ] ?(?P<day>\d\d?)\.?",
    r"^(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)",
    rf"^{_DAY}(?:\.? |[-/.]| of )?{_NAME},?[-/ ]?{_YEAR}",
    rf"^{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
)
_IN_EITHER_ORDER = rf"^(?P<day>\d\d?)(?P<separator>[-/. ]) ?(?P<month>\d\d?)[-/. ] ?{_YEAR}"
_SHORT_YEAR_FIRST = r"^(?P<year>\d\d)-(?P<month>\d\d)-(?P<day>\d\d)"
_MONTH_NAMES = [name[:length] for name in MONTHS for length in range(3, 10)]


def _months(texts: StringArray) -> Floats:
    """Return the number of each month, which is given by number or by the start of its name."""
    by_name = np.asarray(pc.index_in(pc.utf8_lower(texts), to_string_array(_MONTH_NAMES)).cast("float64")) // 7 + 1
    return np.where(np.isnan(by_name), whole_numbers(select_strings(pc.ascii_is_decimal(texts), texts, "")), by_name)


@dataclass(frozen=True)
class DateSpelling:
    """This is how most cells of a column write a date."""

    spelling: str
    layout: str
    middle_year: int
    """These three are as in `DateFeature`."""
    is_padded: bool = True
    """A day or a month below 10 has a leading zero."""
    is_settled: bool = True
    """This is false if the usual cells may as well have the day first as the month."""
    day_first_shares: tuple[float, ...] = (0.5, 0.5, 0.99, 0.5)
    """For each of the separators, this is the chance that a date in another spelling has its day first."""

    noun = "a date"

    @classmethod
    def iso(cls, seconds: Floats) -> "DateSpelling":
        """Return the spelling for known moments that came with a type, and so have none of their own."""
        layout = "%Y-%m-%d %H:%M:%S" if (seconds % SECONDS_PER_DAY).any() else "%Y-%m-%d"
        return cls(ISO_FORMAT, layout, int(np.median(extract_years(seconds))))

    @classmethod
    def fit(cls, column: Column, is_value: Mask, spelling: str | None = None) -> "DateSpelling | None":
        """Return the usual spelling of the chosen distinct texts, or None if they are not dates."""
        options = column.date_candidates
        if not options:
            is_shaped = is_value & is_date_like(column.distinct_texts)
            if column.counts[is_shaped].sum() < FEWEST_SHAPED * column.counts[is_value].sum():
                return None
            options = find_date_candidates(select_strings(is_shaped, column.distinct_texts, ""))
        if len(options) > 1:
            settled = {spelling} if spelling else find_other_date_formats(column)
            options = [option for option in options if option.date_format in settled] or options
        spelling, seconds = options[0]
        is_usual = np.isfinite(seconds)
        if not is_usual.any():
            return None
        texts = column.distinct_texts.filter(is_usual)
        counts = column.counts[is_usual]
        lengths = np.asarray(pc.utf8_length(texts))
        layout = infer_output_format(
            texts[int(np.argmax(lengths == np.bincount(lengths, counts).argmax()))].as_py(), spelling
        )
        years = extract_years(drop_nan(seconds))
        middle = find_middle_year(years) if "%y" in spelling else int(np.median(years))
        padded, unpadded = (counts[match_regex(texts, rf"^(\w+[-/. ])?{day}[-/., ]")].sum() for day in (r"0\d", r"\d"))
        found = cls(spelling, layout, middle, bool(padded >= unpadded), len(options) == 1)
        is_odd = is_value & ~is_usual
        span = Span.of(drop_nan(found._in_century(seconds)), is_ratio_scale=False)
        return found._with_order_of(column.distinct_texts.filter(is_odd), span) if is_odd.any() else found

    def _with_order_of(self, texts: StringArray, span: Span) -> "DateSpelling":
        """Return the spelling with the votes of those dates that are near the others in only one order."""
        separators, day_first, month_first = self._in_either_order(texts)
        lead = np.sign(span.weights(day_first) - span.weights(month_first))
        shares = []
        for place, prior in enumerate(self.day_first_shares):
            for_day, for_month = (np.sum((separators == place) & (lead == side)) for side in (1, -1))
            shares.append(float((for_day + PRIOR_VOTES * prior) / (for_day + for_month + PRIOR_VOTES)))
        return replace(self, day_first_shares=tuple(shares))

    def _in_century(self, seconds: Floats) -> Floats:
        return shift_century(seconds, self.middle_year) if "%y" in self.spelling else seconds

    def usual_values(self, column: Column) -> Floats:
        for spelling, seconds in column.date_candidates:
            if spelling == self.spelling:
                return self._in_century(seconds)
        return self._read(column.distinct_texts)

    def _read(self, texts: StringArray) -> Floats:
        fits = match_date_pattern(texts, self.spelling)
        seconds = np.full(len(texts), np.nan)
        seconds[fits] = parse_dates(texts.filter(fits), self.spelling)
        return self._in_century(seconds)

    def _seconds(self, found: dict[str, StringArray]) -> Floats:
        """Return the moments that these years, months, days and clocks make, with NaN where there is no such."""
        years = whole_numbers(found["year"])
        years = np.where(years < 100, years + (self.middle_year - years + 50) // 100 * 100, years)
        months = _months(found["month"])
        days = whole_numbers(found["day"])
        month = np.nan_to_num((years - 1970) * 12 + months - 1).astype(np.int64).astype("datetime64[M]")
        first, following = ((month + step).astype("datetime64[D]").astype(np.int64) for step in (0, 1))
        exists = (years >= 1000) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= following - first)
        clocks = np.where(match_regex(found["clock"], "."), times_of_day(found["clock"]), 0)
        return np.where(exists, (first + days - 1) * SECONDS_PER_DAY + clocks, np.nan)

    def _in_either_order(self, texts: StringArray) -> tuple[Ints, Floats, Floats]:
        """Return the place of each text's separator, and its moment with the day first and with the month first."""
        found = fields_of(texts, _IN_EITHER_ORDER + _CLOCK)
        separators = np.asarray(pc.index_in(found["separator"], to_string_array(_SEPARATORS)).fill_null(0))
        return separators, self._seconds(found), self._seconds(found | {"day": found["month"], "month": found["day"]})

    def _all_readings(self, texts: StringArray) -> list[ParseCandidate]:
        mended = pc.replace_substring_regex(with_digits_for_letters(texts), _WEEKDAY, "")
        doubt = np.where(match_regex(texts, r"\d{4}") & ~match_regex(texts, r"^\d+$"), NO_DOUBT, SOME_DOUBT)
        in_one_order = np.fmax.reduce([self._seconds(fields_of(mended, shape + _CLOCK)) for shape in _IN_ONE_ORDER])
        separators, day_first, month_first = self._in_either_order(mended)
        shares = np.where(np.isfinite(day_first + month_first), np.take(self.day_first_shares, separators), 0.5)
        serials = parse_numbers(
            select_strings(match_regex(texts, _SERIAL), pc.replace_substring(texts, ",", "."), ""), "."
        ).values
        return [
            ParseCandidate(in_one_order, doubt),
            ParseCandidate(day_first, doubt, 2 * shares),
            ParseCandidate(month_first, doubt, 2 - 2 * shares),
            ParseCandidate(self._seconds(fields_of(mended, _SHORT_YEAR_FIRST + _CLOCK))),
            ParseCandidate(np.rint((serials - SERIAL_OF_1970) * SECONDS_PER_DAY), reason="a spreadsheet's number for"),
        ]

    def readings(self, texts: StringArray, decimal: str | None) -> list[ParseCandidate]:
        found = []
        # Among times with a zone, one without is not known to be in UTC.
        lacks_zone = match_regex(texts, r"\d:\d") & bool(re.search(r"%z|Z$|\+00:00$", self.layout))
        for reading in self._all_readings(texts):
            values = reading.values
            if len(rows := np.flatnonzero(np.isfinite(values))):
                values = np.full(len(texts), np.nan)
                read_back = self._read(self.write(reading.values[rows], texts.take(rows), decimal))
                values[rows] = np.where((read_back == reading.values[rows]) & ~lacks_zone[rows], read_back, np.nan)
            found.append(reading._replace(values=values, doubt=reading.doubt if self.is_settled else 1.0))
        return found

    def write(self, values: Floats, texts: StringArray, decimal: str | None) -> StringArray:
        day_layout = re.sub(r",?[ T]%[HI].*", "", self.layout)
        has_time = (values % SECONDS_PER_DAY > 0) | (match_regex(texts, r"\d:\d") & (day_layout != self.layout))
        written = format_dates(values, day_layout)
        if has_time.any():
            written = select_strings(has_time, format_dates(values, self.layout), written)
        if self.is_padded or self.spelling == ISO_FORMAT:
            return written
        written = pc.replace_substring_regex(written, r"^(\w+[-/. ])0(\d[-/., ])", r"\1\2")
        return pc.replace_substring_regex(written, r"^0(\d\D)", r"\1")

    def are_garbled(self, texts: StringArray) -> Mask:
        with_slips = pc.replace_substring_regex(texts, r"[x#?]", "1")
        has_shape = is_date_like(with_slips) | match_regex(texts, r"^\w{4}-\w\w-\w\w$") & match_regex(
            texts, r"(\d.*){6}"
        )
        days = pc.replace_substring_regex(texts, r",?[ T]\d\d?:\d\d.*", "")
        is_day = np.any([np.isfinite(reading.values) for reading in self._all_readings(days)], axis=0)
        # A month or a quarter is true as far as it goes, and so is 1950-00-00 or 1950-03-??.
        is_partial = ~match_regex(days, r"\w+\W+\w+\W+\w") | match_regex(days, r"^[12]\d{3}\W.*\W(00|\?\?|xx)$")
        return np.asarray(has_shape & ~is_day & ~is_partial)
