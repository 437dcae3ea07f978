"""The usual spelling of a column of times, and readings of its other spellings."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from mlkit.cleaning.quantities.base import (
    FEWEST_SHAPED,
    MUCH_DOUBT,
    NO_DOUBT,
    SOME_DOUBT,
    ParseCandidate,
    commonest,
    fields_of,
    whole_numbers,
    with_digits_for_letters,
)
from mlkit.core.arrays import Floats, Mask
from mlkit.data.column import Column
from mlkit.data.dates import SECONDS_PER_DAY
from mlkit.data.features.duration import (
    DurationFeature,
    has_time_evidence,
    infer_pair_seconds,
    is_time_column,
    parse_seconds,
)
from mlkit.data.text import StringArray, match_regex

HOUR = 3600
CLOCK_SHARE = 0.95
"""With this share of times up to 24:00, a column holds times of day. Set by hand, to allow for wrong cells."""

_HALF = r"(?P<half> ?(?i:[ap]\.? ?m\.?))$"
_TIME_OF_DAY = (
    r"^(?i)(?P<hours>\d\d?)(?:(?:[:.;]| ?h ?)?(?P<minutes>[0-5]\d)(?:[:.m](?P<seconds>[0-5]\d)s?)?)?"
    r" ?(?:(?P<half>[ap])\.? ?(?:m\.?)?|(?P<word>h|hrs?|uhr|m|min))?$"
)


def times_of_day(texts: StringArray) -> Floats:
    """Return the seconds since midnight of texts such as 19:10, 7:10 PM, 7pm, 19h10 and 1910, with NaN for others."""
    found = fields_of(texts, _TIME_OF_DAY)
    hours, minutes, seconds = (whole_numbers(found[name]) for name in ("hours", "minutes", "seconds"))
    has_half = match_regex(found["half"], ".")
    is_afternoon = match_regex(found["half"], "[Pp]")
    is_time = np.where(
        has_half, (hours <= 12) | is_afternoon, np.isfinite(minutes) | match_regex(found["word"], "[hH]")
    )
    is_time &= (hours < 24) & ~match_regex(texts, r"^[\d.]+ ?(m|min)$|^\d+\.\d+ ?h")
    hours = np.where(has_half, hours % 12 + 12 * is_afternoon, hours)
    return np.where(is_time, HOUR * hours + 60 * np.nan_to_num(minutes) + np.nan_to_num(seconds), np.nan)


@dataclass(frozen=True)
class TimeSpelling:
    """This is how most cells of a column write a time of day or a duration."""

    feature: DurationFeature
    """Its example has the usual parts."""
    is_time_of_day: bool
    half: str
    """This follows a time before noon, such as " a.m.". It is empty for the 24-hour clock."""

    noun = "a time"

    @classmethod
    def fit(cls, column: Column, is_value: Mask) -> "TimeSpelling | None":
        """Return the usual spelling of the chosen distinct texts, or None if they are not times."""
        is_time = is_value & match_regex(column.distinct_texts, r"^-?\d+(:| day|\.\d\d\.\d\d$)")
        is_time[is_time.copy()] = np.isfinite(parse_seconds(column.distinct_texts.filter(is_time), 60))
        texts = column.distinct_texts.filter(is_time)
        if column.counts[is_time].sum() < FEWEST_SHAPED * column.counts[is_value].sum() or not has_time_evidence(texts):
            return None
        if not match_regex(texts, ":").any() and not is_time_column(column):
            return None
        counts = column.counts[is_time]
        halves = fields_of(texts, _HALF)["half"]
        has_half = match_regex(halves, ".")
        is_usual = has_half == (counts[has_half].sum() > counts.sum() / 2)
        texts = texts.filter(is_usual)
        counts = counts[is_usual]
        half = commonest(
            pc.replace_substring(pc.replace_substring(halves, "p", "a"), "P", "A").filter(is_usual), counts
        )
        shapes = pc.replace_substring_regex(pc.replace_substring_regex(texts, r"^\d+", "1"), r"\d", "1")
        example = commonest(pc.replace_substring_regex(shapes, _HALF, " AM"), counts)
        is_padded = counts[match_regex(texts, r"^0\d")].sum() >= counts[match_regex(texts, r"^\d\D")].sum() + bool(half)
        is_of_day = counts[np.isfinite(times_of_day(texts)) | match_regex(texts, "^24:00")].sum()
        is_time_of_day = bool(is_of_day >= CLOCK_SHARE * counts.sum())
        pair_seconds = 60 if is_time_of_day else infer_pair_seconds(texts)
        example = f"0{example}" if is_padded or ":" not in example else example
        return cls(DurationFeature(column.name, pair_seconds=pair_seconds, example=example), is_time_of_day, half)

    def usual_values(self, column: Column) -> Floats:
        halves = fields_of(column.distinct_texts, _HALF)["half"]
        is_usual = np.asarray(pc.or_(pc.equal(halves, self.half), pc.equal(halves, self._afternoon)))
        if self.is_time_of_day:
            is_usual &= match_regex(column.distinct_texts, ":") == (":" in self.feature.example)
        return np.where(is_usual, parse_seconds(column.distinct_texts, self.feature.pair_seconds), np.nan)

    @property
    def _afternoon(self) -> str:
        return self.half.replace("a", "p").replace("A", "P")

    def readings(self, texts: StringArray, decimal: str | None) -> list[ParseCandidate]:
        mended = with_digits_for_letters(texts)
        if not self.is_time_of_day:
            seconds = parse_seconds(mended, self.feature.pair_seconds)
            return [ParseCandidate(np.where(match_regex(texts, _HALF), np.nan, self._if_shown(seconds)))]
        seconds = self._if_shown(times_of_day(mended))
        has_half = match_regex(mended, r"(?i)\d ?[ap]")
        doubt = np.select([has_half, match_regex(mended, r"^\d+$")], [NO_DOUBT, MUCH_DOUBT], SOME_DOUBT)
        may_be_afternoon = bool(self.half) & ~has_half & (seconds >= HOUR) & (seconds < 13 * HOUR)
        other_half = np.where(
            may_be_afternoon & ~match_regex(mended, "^0"), (seconds + SECONDS_PER_DAY / 2) % SECONDS_PER_DAY, np.nan
        )
        return [ParseCandidate(seconds, doubt), ParseCandidate(other_half)]

    def _if_shown(self, seconds: Floats) -> Floats:
        """Return the seconds, with NaN where the usual spelling would lose some."""
        ticks = seconds / self.feature.resolution
        return np.where(np.abs(ticks - np.rint(ticks)) < 1e-6, seconds, np.nan)

    def write(self, values: Floats, texts: StringArray, decimal: str | None) -> StringArray:
        written = self.feature.format_cells(values[:, None], decimal)
        return pc.replace_substring(pc.replace_substring(written, " PM", self._afternoon), " AM", self.half)

    def are_garbled(self, texts: StringArray) -> Mask:
        has_shape = match_regex(texts, r"^[\dA-Za-z?#]{1,2}(:[\dA-Za-z?#]{2}){1,2}( ?(?i:[ap]\.?m\.?))?$")
        is_time = np.isfinite(times_of_day(texts)) | np.isfinite(parse_seconds(texts, 60))
        return has_shape & ~is_time
