"""The check of a column of numbers, amounts, dates or times."""

from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np
import pyarrow.compute as pc

from mlkit import limits
from mlkit.cleaning.findings import REPAIR_THRESHOLD, CellFindings, ProblemType
from mlkit.cleaning.quantities.amounts import SAMPLE_TEXTS, AmountSpelling
from mlkit.cleaning.quantities.base import NO_DOUBT, Span, Spelling
from mlkit.cleaning.quantities.codes import are_codes, are_lettered, are_placeholders
from mlkit.cleaning.quantities.dates import DateSpelling
from mlkit.cleaning.quantities.times import TimeSpelling
from mlkit.core.arrays import Floats, Ints, Mask, drop_nan, has_fractions, subsample_evenly
from mlkit.core.marginal import Marginal
from mlkit.core.missing_codes import find_missing_codes, mask_missing_codes
from mlkit.data.arrow_types import is_datetime, is_number, is_text, is_time
from mlkit.data.column import Column
from mlkit.data.features.base import Feature
from mlkit.data.features.date import DateFeature
from mlkit.data.features.duration import DurationFeature
from mlkit.data.features.infer import MAX_MIXED_LEVELS, infer_feature
from mlkit.data.features.numeric import NumericFeature, mask_na_values
from mlkit.data.identifiers import is_identifier_name
from mlkit.data.numbers import MIN_PARSED_FRACTION, is_parsable_limit, parse_numbers
from mlkit.data.text import (
    StringArray,
    combine_chunks,
    join_strings,
    match_regex,
    repeat_string,
    replace_strings,
    select_strings,
    to_string_array,
)
from mlkit.data.to_text import format_array

# All constants here were set by hand, and checked with benchmarks/spellings.py.
JUDGED_ROWS = 10_000
"""The distribution of a column is learned from about so many rows."""
LEVEL_SHARE = 0.05
"""A short list has levels if this share of its cells recurs and is more than another spelling, as 1 year or 3+ is."""
FEWEST_TO_EMPTY = 10
"""Beside fewer values, a cell that cannot be read is only flagged."""
GROSS_DECADES = 4.0
GROSS_RANGES = 2
"""A gross value lies so many decades into a tail, and so many ranges beyond the central values or across zero."""
GAP_CONFIDENCE = 0.97
UNREADABLE_CONFIDENCE = 0.93
FLAG_CONFIDENCE = 0.5

_PROBLEMS: tuple[ProblemType, ...] = get_args(ProblemType)
_SENTINEL_REASON = "a code for a gap, far from the other values"
_ODD_CODE = "not a code like the others"
_LIMIT_OR_RANGE = (
    r"^(?i)([<>\x{2264}\x{2265}]|under|over|(less|more) than).*\d|\d ?(\+|or (more|less))"
    r"|^\D?[\d.,]+ ?(-|to) ?\D?[\d.,]+\D*$"
)
_ONE_NUMBER = r"^[^\dA-Za-z]*[\d,]*\.?\d+\D*$"
_TELLING_WORD = (
    r"(?i)\b(trace|tr|free|none|nil|no|never|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|half"
    r"|\w+teen|\w+ty|hundred|all|(sub)?total|sum|mean|average|other|dnf|dns|dq|dsq|nd|bdl|lod|inf|infinity|unlimited"
    r"|today|now|present|current|ongoing|noon|midnight)\b|(?-i:^[A-Z]{1,4}$)|^[a-z]$|[a-z] [a-z]|^[(\[]|[^ -~]"
)


@dataclass(frozen=True)
class _Verdicts:
    """This says what is wrong with some distinct texts. Each array has an entry for each of them."""

    places: Ints
    """These are the texts' places among the column's distinct texts."""
    values: Floats
    """A text that is not surely read has NaN."""
    problems: Ints
    new: StringArray
    reasons: StringArray
    confidence: Floats


@dataclass(frozen=True)
class QuantityCheck:
    """This check knows how a column spells its values and where they lie, and finds the cells that differ."""

    spelling: Spelling
    span: Span
    is_code: bool = False
    """The cells are whole numbers that name things, such as postcodes, rather than measure them."""
    keeps_words: bool = False
    """Words recur among the values, or these are few enough to be levels, so any word may have a meaning."""
    empties: bool = True
    """There are enough values to be sure that an unreadable cell is wrong."""
    marginal: Marginal | None = None
    sentinels: Floats = field(default_factory=lambda: np.empty(0))
    """These numbers stand for a gap in this column."""

    @classmethod
    def fit(cls, column: Column, declared: Feature | None = None) -> "QuantityCheck | None":
        """Return the check, or None unless the column has mostly numbers, amounts, dates or times."""
        own_type = column.array.type
        if (values := _typed_moments(column)) is not None:
            if not len(values := drop_nan(values)):
                return None
            spelling: Spelling = TimeSpelling(DurationFeature(column.name), False, "")
            if is_datetime(own_type):
                spelling = DateSpelling.iso(values)
            return cls(spelling, Span.of(values, is_ratio_scale=False))._with_distribution(column, values, declared)
        if not is_number(own_type) and not is_text(own_type):
            return None
        if (
            column.plain_numbers
            and not isinstance(declared, DateFeature | DurationFeature)
            and not column.given_date_format
        ):
            return cls._of_plain_numbers(column, declared)
        is_value = column.is_present(among_numbers=True) & ~are_placeholders(column.distinct_texts)
        if not _are_most(column, is_value, r"^\D{0,20}\d"):
            return None
        found = _usual_spelling(column, is_value, declared)
        return cls._of_texts(column, found, is_value, declared) if found else None

    @classmethod
    def _of_plain_numbers(cls, column: Column, declared: Feature | None) -> "QuantityCheck | None":
        values = _plain_values(column)
        if not len(numbers := drop_nan(values)):
            return None
        sample = column.array.take(subsample_evenly(np.flatnonzero(np.isfinite(values)), SAMPLE_TEXTS // 10))
        decimal = column.notation.decimal
        texts = pc.utf8_trim_whitespace(combine_chunks(format_array(sample, decimal)))
        spelling = AmountSpelling(column.name).with_digits_like(texts, np.ones(len(texts)), decimal)
        is_code = declared is None and are_codes(column, values, None)
        keeps_words = len(np.unique(subsample_evenly(numbers, JUDGED_ROWS))) <= MAX_MIXED_LEVELS
        return cls(spelling, Span(0, 0, 0, 0), is_code, keeps_words)._with_distribution(column, numbers, declared)

    @classmethod
    def _of_texts(
        cls, column: Column, spelling: Spelling, is_value: Mask, declared: Feature | None
    ) -> "QuantityCheck | None":
        is_amount = isinstance(spelling, AmountSpelling)
        values = np.where(is_value, column.get_cached(spelling.usual_values), np.nan)
        is_odd = is_value & np.isnan(values)
        odd = column.distinct_texts.filter(is_odd)
        readings = spelling.readings(odd, column.notation.decimal) if len(odd) else []
        is_read = np.isfinite(values)
        is_respelled = np.zeros(len(odd), bool)
        for reading in readings:
            is_read[is_odd] |= np.isfinite(reading.values)
            is_respelled |= np.isfinite(reading.values) & (not reading.is_converted)
        if declared is None and not _is_quantity(column, spelling, is_value, is_read, is_odd, is_respelled):
            return None
        # Where the other spellings are most of the column, those that leave no choice help to show its span.
        if readings:
            options = np.array([reading.values for reading in readings])
            is_certain = np.array([np.broadcast_to(reading.doubt == NO_DOUBT, len(odd)) for reading in readings])
            is_outnumbered = column.counts[is_odd].sum() > column.counts[is_value & ~is_odd].sum()
            is_settled = np.fmin.reduce(options) == np.fmax.reduce(options)
            is_settled &= (is_certain & np.isfinite(options)).any(axis=0) | is_outnumbered
            values[is_odd] = np.where(is_settled, np.fmax.reduce(options), np.nan)
        if not len(numbers := drop_nan(column.expand_to_rows(values))):
            return None
        has_unit = isinstance(spelling, AmountSpelling) and not spelling.is_plain
        is_word = is_odd & ~match_regex(column.distinct_texts, r"\d")
        is_word[is_word.copy()] = ~spelling.are_garbled(column.distinct_texts.filter(is_word))
        check = cls(
            spelling,
            Span(0, 0, 0, 0),
            is_code=is_amount and not has_unit and declared is None and are_codes(column, values, is_odd),
            keeps_words=bool((column.counts[is_word] > 1).any() or is_read.sum() <= MAX_MIXED_LEVELS),
            empties=len(numbers) >= FEWEST_TO_EMPTY,
        )._with_distribution(column, numbers, declared)
        if not (is_odd & is_read & np.isnan(values)).any():
            return check
        verdicts = check._judge(column, is_odd, values)
        values[verdicts.places] = np.fmax(values[verdicts.places], verdicts.values)
        return replace(
            check._with_distribution(column, drop_nan(column.expand_to_rows(values)), declared), span=check.span
        )

    def _with_distribution(self, column: Column, values: Floats, declared: Feature | None) -> "QuantityCheck":
        """Return the check with the span, the distribution and the sentinels of these known values."""
        is_amount = isinstance(self.spelling, AmountSpelling)
        # No other command reads an identifier or a postcode as numbers, so none finds missing-value codes in it.
        is_nominal = self.is_code and (
            is_identifier_name(column.name) or type(infer_feature(column)) is not NumericFeature
        )
        has_sentinels = is_amount and declared is None and not is_nominal
        sentinels = find_missing_codes(values, include_absent=True) if has_sentinels else np.empty(0)
        values = values[~mask_missing_codes(values, sentinels)]
        is_judged = not self.is_code and not (isinstance(self.spelling, TimeSpelling) and self.spelling.is_time_of_day)
        marginal = Marginal.fit(subsample_evenly(values, JUDGED_ROWS), np.empty(0)) if is_judged else None
        return replace(self, span=Span.of(values, is_amount), marginal=marginal, sentinels=sentinels)

    def findings(self, column: Column) -> list[CellFindings]:
        """Return the other spellings, placeholders, sentinels and unreadable cells of a column."""
        own_type = column.array.type
        is_amount = isinstance(self.spelling, AmountSpelling)
        is_plain = isinstance(self.spelling, AmountSpelling) and self.spelling.is_plain
        if (is_amount and is_number(own_type)) or (is_plain and column.plain_numbers):
            rows = np.flatnonzero(mask_missing_codes(_plain_values(column), self.sentinels))
            assert column.plain_numbers
            huge = np.flatnonzero(np.abs(mask_na_values(column, column.plain_numbers[0])) > limits.MAX_MAGNITUDE)
            return [
                *_alike(column, "sentinel", rows, _SENTINEL_REASON, GAP_CONFIDENCE),
                *_alike(column, "unreadable", huge, "too large to calculate with", FLAG_CONFIDENCE),
            ]
        if not is_text(own_type) or not len(column):
            return []
        values = column.get_cached(self.spelling.usual_values)
        is_suspect = column.is_present(among_numbers=True) & (np.isnan(values) | np.isin(values, self.sentinels))
        found = []
        if self.is_code:  # only the row's other cells can mend a code
            is_odd = is_suspect & np.isnan(values) & ~are_placeholders(column.distinct_texts)
            is_lettered = are_lettered(column.distinct_texts)
            for some, confidence in ((is_odd & ~is_lettered, FLAG_CONFIDENCE), (is_odd & is_lettered, 0.0)):
                found += _alike(
                    column, "unreadable", np.flatnonzero(column.expand_to_rows(some)), _ODD_CODE, confidence
                )
            is_suspect &= ~is_odd
        if not is_suspect.any():
            return found
        verdicts = self._judge(column, is_suspect, values)
        per_text = np.full(len(values), -1)
        per_text[verdicts.places] = np.arange(len(verdicts.places))
        per_row = column.expand_to_rows(per_text)
        rows = np.flatnonzero(per_row >= 0)
        for problem in np.unique(verdicts.problems):
            chosen = rows[verdicts.problems[per_row[rows]] == problem]
            at = per_row[chosen]
            new, reasons = verdicts.new.take(at), verdicts.reasons.take(at)
            found.append(CellFindings(column.name, _PROBLEMS[problem], chosen, new, reasons, verdicts.confidence[at]))
        return found

    def _judge(self, column: Column, is_suspect: Mask, usual_values: Floats) -> _Verdicts:
        """Return the verdicts on the chosen distinct texts."""
        places = np.flatnonzero(is_suspect)
        texts = column.distinct_texts.take(places)
        decimal = column.notation.decimal
        readings = self.spelling.readings(texts, decimal)
        best, values, chances = self.span.best_of(readings)
        is_read = chances > 0
        rows = np.flatnonzero(is_read)
        new = repeat_string("", len(texts))
        if len(rows):
            new = replace_strings(new, rows, self.spelling.write(values[rows], texts.take(rows), decimal))
        is_sentinel = np.isin(values, self.sentinels) | np.isin(usual_values[places], self.sentinels)
        is_sentinel |= np.isin(parse_numbers(texts, decimal).values, self.sentinels)
        is_garbled = np.zeros(len(texts), bool)
        if not is_read.all():
            is_garbled[~is_read] = self._are_meaningless(texts.filter(~is_read))
            is_garbled &= np.asarray(pc.not_equal(texts, column.name))  # a repeated header
        is_bound = np.zeros(len(texts), bool)
        if isinstance(self.spelling, AmountSpelling):
            unit = self.spelling.before + self.spelling.after.strip()
            is_bound = is_parsable_limit(texts, unit, decimal)
        noun = self.spelling.noun
        respelled = join_strings(to_string_array(reading.reason for reading in readings).take(best), new, separator=" ")
        cases: list[tuple[Mask, ProblemType, StringArray | str, Floats | float]] = [
            (is_sentinel, "sentinel", _SENTINEL_REASON, GAP_CONFIDENCE),
            (are_placeholders(texts), "placeholder", f"a placeholder instead of {noun}", GAP_CONFIDENCE),
            (chances >= REPAIR_THRESHOLD, "other spelling", respelled, chances),
            (is_read, "other spelling", join_strings("perhaps ", respelled), np.maximum(chances, FLAG_CONFIDENCE)),
            (is_garbled, "unreadable", f"cannot be read as {noun}", UNREADABLE_CONFIDENCE),
            (is_bound, "limit", "a limit, which other commands read as its bound", FLAG_CONFIDENCE),
            (
                match_regex(texts, _LIMIT_OR_RANGE),
                "unreadable",
                f"a limit or a range instead of {noun}",
                FLAG_CONFIDENCE,
            ),
            (np.ones(len(texts), bool), "unreadable", f"not {noun} like the others", FLAG_CONFIDENCE),
        ]
        case = np.argmax([applies for applies, *_ in cases], axis=0)
        problems = np.array([_PROBLEMS.index(problem) for _, problem, *_ in cases])[case]
        is_respelled = problems == _PROBLEMS.index("other spelling")
        reasons = pc.choose(case, *(join_strings(reason) for _, _, reason, _ in cases))
        confidence = np.choose(case, [chance for *_, chance in cases])
        values = np.where(is_respelled & (confidence >= REPAIR_THRESHOLD), values, np.nan)
        return _Verdicts(places, values, problems, select_strings(is_respelled, new, ""), reasons, confidence)

    def _are_meaningless(self, texts: StringArray) -> Mask:
        """Return which of the texts, none of which has a reading, tell nothing that is worth keeping."""
        is_stray_word = ~match_regex(texts, r"\d") & ~match_regex(texts, _TELLING_WORD) & (not self.keeps_words)
        return np.asarray((self.spelling.are_garbled(texts) | is_stray_word) & self.empties)

    def far_values(self, column: Column) -> list[CellFindings]:
        """Return flags for the values that lie grossly far from the others."""
        if self.marginal is None or not len(column):
            return []
        values = self._values(column)
        low, high = self.span.low, self.span.high
        reach = GROSS_RANGES * (high - low)
        is_signed = isinstance(self.spelling, AmountSpelling) and low > 0
        rows = np.flatnonzero((values < low - reach) | (values > high + reach) | (is_signed & (values < 0)))
        rows = rows[self.marginal.compute_tail_scores(values[rows]) >= GROSS_DECADES]
        if not len(rows):
            return []
        ends = self.spelling.write(
            np.array([low, high]), to_string_array(["", ""]), column.notation.decimal
        ).to_pylist()
        reason = f"far from the other values, most of which lie between {ends[0]} and {ends[1]}"
        return _alike(column, "far value", rows, reason, FLAG_CONFIDENCE)

    def values(self, column: Column) -> Floats:
        """Return the value in each row, in whatever spelling. A cell that is not surely read, or a sentinel, is NaN."""
        values = self._values(column)
        if is_text(column.array.type) and not (isinstance(self.spelling, AmountSpelling) and column.plain_numbers):
            usual = column.get_cached(self.spelling.usual_values)
            if (is_odd := column.is_present(among_numbers=True) & np.isnan(usual)).any():
                per_text = np.full(len(usual), np.nan)
                per_text[is_odd] = self._judge(column, is_odd, usual).values
                values = np.fmax(values, column.expand_to_rows(per_text))
        return np.where(mask_missing_codes(values, self.sentinels), np.nan, values)

    def _values(self, column: Column) -> Floats:
        """Return the value in each row, with NaN unless it is spelled as usual."""
        if (moments := _typed_moments(column)) is not None:
            return moments
        if isinstance(self.spelling, AmountSpelling) and column.plain_numbers:
            return _plain_values(column)
        if not is_text(column.array.type):
            return np.full(len(column), np.nan)
        is_known = column.is_present(among_numbers=True)
        return column.expand_to_rows(np.where(is_known, column.get_cached(self.spelling.usual_values), np.nan))


def _alike(column: Column, problem: ProblemType, rows: Ints, reason: str, confidence: float) -> list[CellFindings]:
    """Return findings without a new text, and with one reason for all rows."""
    count = len(rows)
    found = CellFindings(
        column.name, problem, rows, repeat_string("", count), repeat_string(reason, count), np.full(count, confidence)
    )
    return [found] if count else []


def _plain_values(column: Column) -> Floats:
    """Return the value in each row of plain numbers, with NaN for one that is a gap or beyond mlkit's limit."""
    assert column.plain_numbers
    values = mask_na_values(column, column.plain_numbers[0])
    return np.where(np.abs(values) <= limits.MAX_MAGNITUDE, values, np.nan)


def _typed_moments(column: Column) -> Floats | None:
    """Return the seconds in each row if the column has a type of dates or times, else None."""
    own_type = column.array.type
    if is_time(own_type):
        return DurationFeature(column.name).encode(column).values
    return DateFeature(column.name).encode(column).values if is_datetime(own_type) else None


def _are_most(column: Column, is_value: Mask, pattern: str) -> bool:
    """Return whether the pattern is found in most of the cells that have one of the chosen distinct texts."""
    counts = np.where(is_value, column.counts, 0)
    return bool(2 * counts[match_regex(column.distinct_texts, pattern)].sum() > counts.sum())


def _usual_spelling(column: Column, is_value: Mask, declared: Feature | None) -> Spelling | None:
    """Return the usual spelling of the chosen distinct texts, of whichever kind they are."""
    if isinstance(declared, DateFeature) or column.given_date_format:
        return DateSpelling.fit(column, is_value, declared.date_format if isinstance(declared, DateFeature) else None)
    if isinstance(declared, DurationFeature):
        return TimeSpelling.fit(column, is_value)
    if isinstance(declared, NumericFeature) or _are_most(column, is_value, _ONE_NUMBER):
        return AmountSpelling.fit(column, is_value)
    return (
        TimeSpelling.fit(column, is_value) or DateSpelling.fit(column, is_value) or AmountSpelling.fit(column, is_value)
    )


def _is_quantity(
    column: Column, spelling: Spelling, is_value: Mask, is_read: Mask, is_odd: Mask, is_respelled: Mask
) -> bool:
    """Return whether enough of the distinct texts can be read, and they are no levels.

    `is_respelled` has an entry for each odd text, and tells whether it has a reading in the usual unit.
    """
    counts = np.where(is_value, column.counts, 0)
    share = counts[is_read].sum() / counts.sum()
    if not isinstance(spelling, AmountSpelling):
        return bool(share >= MIN_PARSED_FRACTION)
    odd = column.distinct_texts.filter(is_odd)
    odd_counts = counts[is_odd]
    unit = spelling.after
    if unit in ("st", "nd", "rd", "th"):
        return False
    is_lettered = len(unit) == 1 and unit.isalpha()
    if is_lettered and odd_counts[match_regex(odd, r"^\d+[A-Za-z]$")].sum() > LEVEL_SHARE * counts.sum():
        return False  # seats
    if (
        np.count_nonzero(is_value & (counts > 1)) <= MAX_MIXED_LEVELS
        and counts[counts > 1].sum() >= MIN_PARSED_FRACTION * counts.sum()
    ):
        is_singular = np.asarray(pc.equal(odd, f"1{unit[:-1]}")) & unit.endswith("s")
        is_level = (odd_counts > 1) & (~is_respelled | is_singular | match_regex(odd, r"^\d(,\d)+$") & (not unit))
        is_level &= ~spelling.are_garbled(odd)
        is_named = (unit.isupper() and unit.isalpha()) or unit == "s"
        if is_named or odd_counts[is_level].sum() > LEVEL_SHARE * counts.sum():
            return False
    if share >= MIN_PARSED_FRACTION:
        return True
    # Measurements may have many cells that are only known to lie beyond a limit.
    limited = odd_counts[match_regex(odd, r"^[<>\x{2264}\x{2265}]")].sum() / counts.sum()
    are_measured = share + limited >= MIN_PARSED_FRACTION or (
        share >= 0.5 and has_fractions(column.parsed_numbers.values)
    )
    return bool(is_read.sum() > MAX_MIXED_LEVELS and are_measured)
