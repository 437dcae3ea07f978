"""Parsing and formatting of dates, represented as seconds since the Unix epoch in UTC."""

import re
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints, Mask, subsample_evenly
from mlkit.data.lazy_pandas import pd
from mlkit.data.text import StringArray, match_regex, to_string_array
from mlkit.errors import UsageError

SECONDS_PER_DAY = 86_400
ISO_FORMAT = "ISO8601"
MAX_TWO_DIGIT_YEAR = 2068
"""The latest year that a two-digit year can denote, as in POSIX strptime."""

MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip

_MONTH = f"(?i:{'|'.join(name[:3] for name in MONTHS)})[A-Za-z]*"
_TIME = r"(,?[ T]\d\d?:\d\d[\d:.]*( ?[AaPp][Mm])?( ?(Z|UTC|GMT|GMT[+-]\d\d?(:?\d\d)?|[+-]\d\d(:?\d\d)?))?)?"
_FORMATS_BY_PATTERN = {
    r"\d{4}-\d\d?-\d\d?|\d{4}-(0[1-9]|1[0-2])": [ISO_FORMAT],
    r"\d{4}[- ]?Q[1-4]": ["%Y-Q%q", "%YQ%q", "%Y Q%q"],
    r"Q[1-4][- ]\d{4}": ["Q%q %Y", "Q%q-%Y"],
    r"\d{8}T\d{6}Z?": ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"],
    r"\d{4}\. ?\d\d?\. ?\d\d?\.": ["%Y.%m.%d.", "%Y. %m. %d."],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}\.\d\d?\.\d\d?": ["%Y.%m.%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y"],
    r"\d\d-\d\d-\d\d": ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y"],
    rf"\d\d? {_MONTH} \d{{4}}": ["%d %b %Y", "%d %B %Y"],
    rf"\d\d?-{_MONTH}-\d\d(\d\d)?": ["%d-%b-%Y", "%d-%b-%y"],
    rf"{_MONTH} \d\d?,? \d{{4}}": ["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"],
    rf"{_MONTH} \d{{4}}": ["%b %Y", "%B %Y"],
}
_TIME_FORMATS = [
    "",
    " %H:%M",
    " %H:%M:%S",
    " %H:%M:%S.%f",
    " %I:%M %p",
    " %I:%M:%S %p",
    " %H:%M:%S%z",
    " %H:%M:%S %z",
    "T%H:%M:%S",
    ", %H:%M:%S",
    " %I:%M:%S %p GMT%z",
    " %H:%M:%S GMT%z",
]
_DIRECTIVE_SECONDS = {"f": 1e-3, "SXc": 1, "M": 60, "HI": 3600}


class DateCandidate(NamedTuple):
    """A candidate date format, and the epoch seconds that it yields for each text."""

    date_format: str
    seconds: Floats
    """NaN for a text that does not match the format."""


def _get_resolution(date_format: str) -> float:
    """Return the finest unit in `date_format`, in seconds."""
    directives = set(re.findall("%(.)", date_format))
    return min(
        (unit for letters, unit in _DIRECTIVE_SECONDS.items() if directives & set(letters)), default=SECONDS_PER_DAY
    )


def is_date_like(texts: StringArray) -> Mask:
    """Return a mask of the `texts` that match a known date pattern."""
    return match_regex(texts, f"^({'|'.join(_FORMATS_BY_PATTERN)}){_TIME}$")


def match_date_pattern(texts: StringArray, date_format: str) -> Mask:
    """Return a mask of the `texts` that match the pattern of `date_format`; all True for a custom format."""
    patterns = [pattern for pattern, formats in _FORMATS_BY_PATTERN.items() if date_format in formats]
    return match_regex(texts, f"^({patterns[0]}){_TIME}$" if patterns else "")


def to_epoch_seconds(timestamps: "pd.Series[Any]") -> Floats:
    """Convert `timestamps` to epoch seconds, with NaN for missing values."""
    micros = (
        timestamps.dt.tz_localize(None).dt.as_unit("us").to_numpy("datetime64[us]", na_value=np.datetime64("NaT", "us"))
    )
    return np.where(np.isnat(micros), np.nan, micros.view(np.int64) / 1e6)


def _parse_exact(texts: StringArray, date_format: str) -> Floats:
    if "%q" in date_format:
        for quarter in range(1, 5):
            texts = pc.replace_substring(texts, f"Q{quarter}", f"M{3 * quarter - 2:02}")
        date_format = date_format.replace("Q%q", "M%m")
    if "GMT%z" in date_format:
        texts = pc.replace_substring_regex(texts, r"(GMT[+-])(\d(:\d\d)?)$", r"\10\2")
        texts = pc.replace_substring_regex(texts, r"GMT[+-]\d\d$", r"\0:00")
    try:
        timestamps = pd.to_datetime(texts.to_pandas(), format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UsageError(f"--date-format cannot read '{date_format}'", "write it like %d/%m/%Y") from error
    # pandas reads "now" and "today" in any format.
    return np.where(match_regex(texts, r"\d"), to_epoch_seconds(timestamps), np.nan)


def parse_dates(texts: StringArray, date_format: str) -> Floats:
    """Parse `texts` in `date_format`, with an optional time of day, to epoch seconds; NaN where parsing fails."""
    seconds = np.full(len(texts), np.nan)
    for time_format in (
        [""] if date_format == ISO_FORMAT or _get_resolution(date_format) < SECONDS_PER_DAY else _TIME_FORMATS
    ):
        unparsed = np.flatnonzero(np.isnan(seconds))
        if (
            len(unparsed)
            and not np.isnan(_parse_exact(texts.take(subsample_evenly(unparsed, 200)), date_format + time_format)).all()
        ):
            seconds[unparsed] = _parse_exact(texts.take(unparsed), date_format + time_format)
    # A sample can miss the few dates at midnight, which spreadsheets write without a time.
    unparsed = np.flatnonzero(np.isnan(seconds))
    seconds[unparsed] = _parse_exact(texts.take(unparsed), date_format)
    return seconds


def extract_years(seconds: Floats) -> Ints:
    """Return the year of each timestamp in `seconds`, with 1970 for missing values."""
    return np.asarray(np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970)


def find_middle_year(years: Ints) -> int:
    """Return the midpoint of the shortest span that covers the two-digit `years` and ends by `MAX_TWO_DIGIT_YEAR`."""
    distinct = np.unique(years % 100)
    steps = np.diff(distinct, append=distinct[0] + 100)
    last = MAX_TWO_DIGIT_YEAR - (MAX_TWO_DIGIT_YEAR - distinct[steps.argmax()]) % 100
    return int(last - (100 - steps.max()) // 2)


def shift_century(seconds: Floats, middle_year: int) -> Floats:
    """Shift the timestamps in `seconds` by whole centuries to within 50 years of `middle_year`."""
    months = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[M]")
    shifted = months - (extract_years(seconds) - middle_year + 50) // 100 * np.timedelta64(1200, "M")
    return np.asarray(seconds + (shifted.astype("datetime64[s]") - months).astype(np.int64))


def find_date_candidates(texts: StringArray) -> list[DateCandidate]:
    """Return the candidates that parse the most `texts`. Several are returned only if their values differ."""
    sample = texts.take(subsample_evenly(np.arange(len(texts)), 100))
    pattern = max(_FORMATS_BY_PATTERN, key=lambda pattern: match_regex(sample, f"^({pattern}){_TIME}$").sum())
    is_match = match_regex(texts, f"^({pattern}){_TIME}$")
    candidates = []
    sample = sample.filter(match_regex(sample, f"^({pattern}){_TIME}$"))
    failure_counts = {
        date_format: np.isnan(parse_dates(sample, date_format)).sum() for date_format in _FORMATS_BY_PATTERN[pattern]
    }
    for date_format in (
        date_format for date_format, count in failure_counts.items() if count == min(failure_counts.values())
    ):
        seconds = np.full(len(texts), np.nan)
        seconds[is_match] = parse_dates(texts.filter(is_match), date_format)
        candidates.append(DateCandidate(date_format, seconds))
    min_failures = min(np.isnan(candidate.seconds).sum() for candidate in candidates)
    best, *others = (candidate for candidate in candidates if np.isnan(candidate.seconds).sum() == min_failures)
    return [
        best,
        *(candidate for candidate in others if not np.array_equal(candidate.seconds, best.seconds, equal_nan=True)),
    ]


def infer_output_format(example: str, date_format: str) -> str:
    """Return a strftime format that reproduces the style of `example`, in UTC if it has an offset."""
    if date_format != ISO_FORMAT:
        matching = (
            time_part
            for time_part in _TIME_FORMATS
            if not np.isnan(_parse_exact(to_string_array([example]), date_format + time_part)[0])
        )
        return date_format if _get_resolution(date_format) < SECONDS_PER_DAY else date_format + next(matching, "")
    time_part = re.search(r"([ T])\d\d?:\d\d(:\d\d)?[\d.]*(.*)", example)
    if not time_part:
        return "%Y-%m" if example.count("-") == 1 else "%Y-%m-%d"
    zone = "Z" if time_part[3] == "Z" else "+00:00" if time_part[3] else ""
    return f"%Y-%m-%d{time_part[1]}%H:%M{':%S' if time_part[2] else ''}{zone}"


def to_timestamps(seconds: Floats, output_format: str) -> "pd.DatetimeIndex":
    """Convert epoch `seconds` to UTC timestamps, rounded to the finest unit in `output_format`."""
    unit = _get_resolution(output_format)
    micros = np.round(np.nan_to_num(seconds) / unit).astype(np.int64) * round(unit * 1e6)
    timestamps = micros.astype("datetime64[us]")
    timestamps[np.isnan(seconds)] = np.datetime64("NaT", "us")
    return pd.DatetimeIndex(timestamps, tz=UTC)


def format_dates(seconds: Floats, output_format: str) -> StringArray:
    """Format epoch `seconds` with the strftime `output_format`, where %q is the quarter. Missing values are empty."""
    codes, distinct = to_timestamps(seconds, output_format).factorize(use_na_sentinel=False)
    texts = to_string_array(pd.DatetimeIndex(distinct).strftime(output_format.replace("Q%q", "Q%m")).fillna(""))
    for month in range(1, 13) if "%q" in output_format else ():
        texts = pc.replace_substring(texts, f"Q{month:02}", f"Q{(month + 2) // 3}")
    return texts.take(codes)
