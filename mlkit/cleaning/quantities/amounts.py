"""The usual spelling of a column of numbers or amounts, and readings of its other spellings."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit import limits
from mlkit.cleaning.quantities.base import (
    CENTRAL_SHARE,
    MUCH_DOUBT,
    NO_DOUBT,
    SOME_DOUBT,
    ParseCandidate,
    commonest,
    fields_of,
    with_digits_for_letters,
)
from mlkit.core.arrays import Floats, Ints, Mask, subsample_evenly
from mlkit.data import units
from mlkit.data.column import Column
from mlkit.data.formatting import format_numbers, round_significant
from mlkit.data.numbers import GROUPING_CHARACTERS, MIN_PARSED_FRACTION, normalize_signs, parse_numbers, split_units
from mlkit.data.text import (
    TEXT,
    StringArray,
    combine_chunks,
    join_strings,
    match_regex,
    select_strings,
    to_string_array,
)

# All constants here were set by hand, and checked with benchmarks/spellings.py.
SAMPLE_TEXTS = 2000
"""The usual spelling is learned from about so many distinct texts."""
MOST_UNITS = 8
"""In a column of amounts, so many spellings of units cover most cells. Street addresses have more."""
FEWEST_LARGE = 8
"""Fewer numbers above 999 do not show that a column parts its thousands."""
SHORT_SHARE = 0.05
"""A column pads its numbers to so many decimals that no more than this share of them has fewer."""
OFF_GRID_WEIGHT = 0.02
"""A reading with more decimals than any usual cell has is this likely."""
NOISE_FREE_DIGITS = 12
"""A number whose next digits are all zeros or nines, as in 0.052000000000000005, ends here but for rounding noise."""
LARGEST_SHARE = 5
"""In a column of shares or ratios, most numbers are below this."""
CONVERTED_DIGITS = 3
"""A converted amount keeps at least so many significant digits."""

_AMOUNT = (
    r"^(?P<sign>[+-]?)(?P<before>[^\d+.,-]{0,6}|Rs\. ?)"
    rf"(?P<number>[+-]?(?:\d[\d.,{GROUPING_CHARACTERS}]*\d|\d|[.,]\d+)(?:[eE][+-]?\d+)?)(?P<after>\D*|\D*[mtnd^][23])$"
)
_GROUP = {".": rf"[,{GROUPING_CHARACTERS}]", ",": rf"[.{GROUPING_CHARACTERS}]"}
_TIME_UNIT = r"(sec(ond)?|min(ute)?|h|hour|d|day|wk|week|mo|month|y|year)s?"


class _Parts(NamedTuple):
    """These are the parts of texts such as -$12 and 12 oz. All are empty for a text of another shape."""

    numbers: StringArray
    affixes: StringArray
    """Each has the text before the number, a 0, and the text after it."""

    @classmethod
    def of(cls, texts: StringArray) -> "_Parts":
        """Return the parts of each text."""
        signed = pc.replace_substring_regex(normalize_signs(texts), r"^\(([^\d(]{1,3}\d[^)]*)\)$", r"-\1")
        found = fields_of(signed, _AMOUNT)
        affixes = select_strings(pc.equal(found["number"], ""), "", join_strings(found["before"], "0", found["after"]))
        return cls(join_strings(found["sign"], found["number"]), affixes)


class _Meaning(NamedTuple):
    """This says how the texts beside a number turn it into the column's unit."""

    factor: float = 1.0
    offset: float = 0.0
    doubt: float = SOME_DOUBT
    is_converted: bool = False


def _unit_of(affixes: str) -> str:
    """Return the key of the unit in a number's affixes. $400 USD has but one."""
    before, _, after = affixes.partition("0")
    return " ".join(dict.fromkeys(filter(None, (units.normalize_unit(before), units.normalize_unit(after)))))


def _counts_by_unit(affixes: StringArray, counts: Ints) -> dict[str, Counter[str]]:
    """Return for each unit how many cells have each of its affixes, the commonest unit first."""
    encoded = affixes.dictionary_encode()
    totals = np.bincount(np.asarray(encoded.indices), counts)
    found: dict[str, Counter[str]] = {}
    for spelled, total in zip(encoded.dictionary.to_pylist(), totals, strict=True):
        if spelled:
            found.setdefault(_unit_of(spelled), Counter())[spelled] = int(total)
    return dict(sorted(found.items(), key=lambda item: -item[1].total()))


@dataclass(frozen=True)
class AmountSpelling:
    """This is how most cells of a column write a number."""

    name: str
    """The column's name may tell its unit."""
    before: str = ""
    after: str = ""
    """These texts stand before and after the number."""
    decimal: str = "."
    """This mark serves where a file leaves its own open."""
    group: str = ""
    """This mark parts the thousands."""
    fewest_decimals: int = 0
    most_decimals: int = 0
    may_be_shares: bool = False
    """The numbers are so small that 5% may stand for 0.05."""
    rival_units: tuple[str, ...] = ()
    """Some of the column's plain numbers have these units, which cannot all be the column's own."""

    @classmethod
    def fit(cls, column: Column, is_value: Mask) -> "AmountSpelling | None":
        """Return the usual spelling of the chosen distinct texts, or None if they have none that mlkit reads."""
        is_bare = is_value & column.parsed_numbers.is_numberlike
        bare = subsample_evenly(np.flatnonzero(is_bare), SAMPLE_TEXTS)
        others = subsample_evenly(np.flatnonzero(is_value & ~is_bare), SAMPLE_TEXTS)
        places = np.concatenate([bare, others])
        counts = column.counts[places].astype(float)
        for part, is_chosen in ((counts[: len(bare)], is_bare), (counts[len(bare) :], is_value & ~is_bare)):
            part *= column.counts[is_chosen].sum() / max(part.sum(), 1)
        parts = _Parts.of(column.distinct_texts.take(places))
        by_unit = _counts_by_unit(parts.affixes, counts)
        totals = [spellings.total() for spellings in by_unit.values()]
        if not totals or sum(totals[:MOST_UNITS]) < MIN_PARSED_FRACTION * sum(totals):
            return None
        affixes = next(iter(by_unit.values())).most_common(1)[0][0]
        if not split_units(to_string_array([affixes]))[0][0].is_valid:
            return None
        before, _, after = affixes.partition("0")
        is_usual = np.asarray(pc.equal(parts.affixes, affixes))
        spelling = cls(column.name, before, after)
        spelling = spelling.with_digits_like(parts.numbers.filter(is_usual), counts[is_usual], column.notation.decimal)
        return spelling if affixes != "0" else replace(spelling, rival_units=spelling._rivals(by_unit))

    def with_digits_like(self, numbers: StringArray, counts: Floats, decimal: str | None) -> "AmountSpelling":
        """Return the spelling with the marks and the decimals of these numbers, of which there are so many each."""
        mark = decimal or max(".,", key=lambda one: counts[match_regex(numbers, rf"[{one}](\d\d?|\d{{4,}})$")].sum())
        values = parse_numbers(numbers, mark).values
        is_read = np.isfinite(values) & ~match_regex(numbers, "[eE]")
        found = fields_of(numbers.filter(is_read), rf"^[+-]?(?P<whole>[^{mark}]*)[{mark}]?(?P<fraction>\d*)$")
        counts = counts[is_read]
        if not len(counts):
            return replace(self, decimal=mark)
        decimals = np.asarray(pc.utf8_length(found["fraction"]))
        is_large = np.asarray(pc.utf8_length(found["whole"])) > 3
        groups = fields_of(found["whole"].filter(is_large), r"(?P<group>\D)")["group"]
        cumulated = np.cumsum(np.bincount(decimals, counts))
        return replace(
            self,
            decimal=mark,
            group=commonest(groups, counts[is_large]) if counts[is_large].sum() >= FEWEST_LARGE else "",
            may_be_shares=bool(
                np.average(np.abs(values[is_read]) < LARGEST_SHARE, weights=counts) >= MIN_PARSED_FRACTION
            ),
            fewest_decimals=int(np.argmax(cumulated > SHORT_SHARE * cumulated[-1])),
            most_decimals=int(np.argmax(cumulated >= CENTRAL_SHARE * cumulated[-1])),
        )

    def _rivals(self, by_unit: dict[str, Counter[str]]) -> tuple[str, ...]:
        """Return the units beside plain numbers that must not be dropped, since other cells have another."""
        totals = {
            unit: spellings.total()
            for unit, spellings in by_unit.items()
            if unit not in ("", units.PERCENT, *units.SCALES) and self._beside_plain_numbers(next(iter(spellings)))
        }
        if len(totals) < 2:
            return ()
        first = next(iter(totals))
        are_currencies = totals.keys() <= units.CURRENCIES.keys()
        same = {unit for unit in totals if unit == first or (not are_currencies and _are_same(unit, first))}
        is_settled = sum(totals[unit] for unit in same) >= MIN_PARSED_FRACTION * sum(totals.values())
        return tuple(unit for unit in totals if not is_settled or unit not in same)

    @property
    def noun(self) -> str:
        unit = f"{self.before} {self.after}".strip()
        return f"an amount in {unit}" if unit else "a number"

    @property
    def is_plain(self) -> bool:
        """Return whether the usual cell is a number as a program writes it."""
        return not (self.before or self.after or self.group)

    def usual_values(self, column: Column) -> Floats:
        mark = column.notation.decimal or self.decimal
        numbers = column.distinct_texts
        if self.before or self.after:
            head, tail = (rf"\Q{affix}\E" for affix in (self.before, self.after))
            numbers = pc.replace_substring_regex(numbers, rf"^\(({head}.*)\)$", r"-\1")
            found = fields_of(numbers, rf"^(?P<sign>[+\x{{2212}}-]?){head}(?P<number>.*\d){tail}$")
            numbers = join_strings(found["sign"], found["number"])
        is_read_already = numbers is column.distinct_texts and column.notation.decimal
        values = (column.parsed_numbers if is_read_already else parse_numbers(numbers, mark)).values
        group = self.group if self.group != mark else ""
        is_regrouped = match_regex(numbers, _GROUP[mark])
        if group:
            is_regrouped = (np.abs(values) >= 1000) & ~np.asarray(pc.match_substring(numbers, group))
        return np.where(is_regrouped | (np.abs(values) > limits.MAX_MAGNITUDE), np.nan, values)

    def readings(self, texts: StringArray, decimal: str | None) -> list[ParseCandidate]:
        mended = with_digits_for_letters(texts)
        parts = _Parts.of(mended)
        encoded = combine_chunks(parts.affixes).dictionary_encode()
        meanings = [self._meanings(affixes) if affixes else [] for affixes in encoded.dictionary.to_pylist()]
        own_mark = decimal or self.decimal
        own, other = (parse_numbers(parts.numbers, mark).values for mark in (own_mark, "," if own_mark == "." else "."))
        is_padded = match_regex(parts.numbers, r"^0\d") & np.asarray(pc.equal(mended, texts))
        least_doubt = np.where(np.asarray(pc.equal(mended, texts)), NO_DOUBT, SOME_DOUBT)
        is_ambiguous = np.isfinite(own) & np.isfinite(other) & (own != other)
        has_own_point = match_regex(parts.numbers, f"[{own_mark}]") & bool(decimal)
        found = []
        for choice in range(max([1, *map(len, meanings)])):
            table = np.array([some[choice] if choice < len(some) else _Meaning(np.nan) for some in meanings], float)
            factor, offset, doubt, is_converted = table.reshape(-1, 4)[np.asarray(encoded.indices)].T
            for numbers, is_own in ((own, True), (np.where(own == other, np.nan, other), False)):
                values = np.where((np.abs(numbers) < 2**53) & ~is_padded, numbers, np.nan) * factor + offset
                values = self._rounded(values, is_converted > 0)
                is_off_grid = np.abs(np.round(values, self.most_decimals) - values) > 1e-9 * np.abs(values)
                weight = np.where(is_ambiguous & is_off_grid, OFF_GRID_WEIGHT, 1.0)
                if not is_own:
                    # Among whole numbers, 4,6 may be a list.
                    weight = np.where(is_off_grid & (self.most_decimals == 0), OFF_GRID_WEIGHT, weight)
                    weight *= np.where(is_ambiguous & has_own_point, OFF_GRID_WEIGHT, 1.0)
                doubts = np.maximum(doubt, least_doubt if is_own else SOME_DOUBT)
                found.append(ParseCandidate(np.where(is_converted > 0, np.nan, values), doubts, weight))
                if is_converted.any():
                    converted = np.where(is_converted > 0, values, np.nan)
                    found.append(
                        ParseCandidate(converted, doubts, weight, "in another unit, the same as", is_converted=True)
                    )
        return found

    def _rounded(self, values: Floats, is_converted: Mask) -> Floats:
        """Return the values without rounding noise, and converted ones about as precise as the column's."""
        is_known = np.isfinite(values)
        numbers = values[is_known]
        short = round_significant(numbers, NOISE_FREE_DIGITS)
        numbers = np.where((short == round_significant(numbers)) & (numbers % 1 != 0), short, numbers)
        if is_converted.any():
            like_others = np.round(numbers, self.most_decimals)
            is_precise = np.abs(like_others) * 10.0**self.most_decimals >= 10 ** (CONVERTED_DIGITS - 1)
            converted = np.where(is_precise, like_others, round_significant(numbers, CONVERTED_DIGITS))
            numbers = np.where(is_converted[is_known], converted, numbers)
        rounded = np.full(len(values), np.nan)
        rounded[is_known] = numbers
        return rounded

    def _meanings(self, affixes: str) -> list[_Meaning]:
        """Return what a number with these affixes may mean in this column."""
        usual_affixes = f"{self.before}0{self.after}"
        unit = _unit_of(affixes)
        usual = _unit_of(usual_affixes)
        before, _, after = (part.strip() for part in affixes.partition("0"))
        if unit == usual:
            # The case of a letter parts milli from mega, and bits from bytes.
            is_case_telling = after[:1] + self.after.strip()[:1] in ("mM", "Mm") or usual.endswith("b")
            is_doubtful = is_case_telling and affixes != usual_affixes
            return [_Meaning(doubt=SOME_DOUBT if is_doubtful else NO_DOUBT)]
        if not unit:
            return [_Meaning(), _Meaning(100)] if usual == units.PERCENT else [_Meaning()]
        scale = units.SCALES.get(units.normalize_unit(after))
        if scale and not self.after and _unit_of(f"{before}0") in ("", usual, *(() if usual else units.CURRENCIES)):
            return [_Meaning(scale), _Meaning()] if after == "m" and not before else [_Meaning(scale)]
        if not usual:
            return [] if unit in self.rival_units else self._beside_plain_numbers(affixes)
        if before or self.before or usual in units.CURRENCIES:
            return []
        name, _, remark = re.sub(r"[,;(]", " ", after).partition(" ")
        return [] if units.has_qualifier(remark) else self._in_usual_unit(name, bool(remark))

    def _in_usual_unit(self, name: str, has_remark: bool) -> list[_Meaning]:
        """Return what a number before this word may mean among amounts with another word."""
        usual = self.after.strip()
        if units.normalize_unit(name) == units.normalize_unit(usual) or units.is_misspelling(name, usual):
            return [_Meaning(doubt=SOME_DOUBT if has_remark else NO_DOUBT)]
        if units.normalize_unit(usual) in (units.PERCENT, "k") or not (found := units.find_conversion(name, usual)):
            return []
        if np.allclose(found, (1, 0)):
            return [_Meaning(doubt=SOME_DOUBT if has_remark else NO_DOUBT)]
        return [] if has_remark else [_Meaning(*found, is_converted=True)]

    def _beside_plain_numbers(self, affixes: str) -> list[_Meaning]:
        """Return what a number with these affixes may mean in a column that has none."""
        unit = _unit_of(affixes)
        if unit == units.PERCENT:
            return [_Meaning(), _Meaning(0.01)] if self.may_be_shares else [_Meaning()]
        if unit in units.CURRENCIES:
            return [_Meaning()]
        before, _, after = affixes.partition("0")
        if before or not re.fullmatch(r" ?°?[^\W\d_²³]+(/[^\W\d_]+)?[23²³]?\.?", after):
            return []
        words = [units.normalize_unit(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", self.name)]
        if len(unit) > 1 and unit in words:
            return [_Meaning()]
        is_attached = after[0].isalpha()
        if units.has_qualifier(after) or re.fullmatch(rf"st|nd|rd|th|x+|{_TIME_UNIT}", unit):
            return []  # 6 months among ages is not 6
        if is_attached and ((len(unit) < 2 and unit != "g") or not after.islower() or not units.parse_unit(after)):
            return []
        if len(words) > 1 and (found := units.find_conversion(after, words[-1])) and not np.allclose(found, (1, 0)):
            return [_Meaning(*found, is_converted=True)]
        return [_Meaning(doubt=MUCH_DOUBT)]

    def write(self, values: Floats, texts: StringArray, decimal: str | None) -> StringArray:
        mark = decimal or self.decimal
        sizes = np.abs(values)
        digits = select_strings(round_significant(sizes) == sizes, format_numbers(sizes), pa.array(sizes).cast(TEXT))
        found = fields_of(digits, r"^(?P<whole>\d+)\.?(?P<fraction>\d*)$")
        whole = found["whole"]
        for _ in range(5 if self.group not in ("", mark) else 0):
            whole = pc.replace_substring_regex(whole, r"^(\d+)(\d{3})", rf"\1{self.group}\2")
        fraction = pc.utf8_rpad(found["fraction"], self.fewest_decimals, "0")
        number = select_strings(pc.equal(fraction, ""), whole, join_strings(whole, mark, fraction))
        number = select_strings(pc.equal(whole, ""), pc.replace_substring(digits, ".", mark), number)
        return join_strings(select_strings(values < 0, "-", ""), self.before, number, self.after)

    def are_garbled(self, texts: StringArray) -> Mask:
        head, tail = (rf"(?:\Q{affix}\E)?" for affix in (self.before, self.after))
        numbers = fields_of(texts, rf"^-?{head}(?P<number>\S+?){tail}$")["number"]
        has_affix = np.asarray(pc.utf8_length(numbers)) < np.asarray(pc.utf8_length(pc.utf8_ltrim(texts, "-")))
        has_slips = match_regex(numbers, r"^[\d.,]*([A-Za-z#?][\d.,]*){1,2}$|^[\d.,x]*x[\d.,x]*$")
        has_slips &= match_regex(numbers, r"\d") | has_affix
        # A letter at either end may be a unit or part of a code, as in 5l or 12b, and 1h30 is a time.
        is_inside = match_regex(numbers, r"\d[.,]?[A-Za-z#?]+[.,]?\d") & ~match_regex(
            numbers, r"^\d+(h|m|ft|lb)\d+[a-z]?$"
        )
        has_fraction = match_regex(numbers, r"^[A-Za-z][.,]\d|\d[.,]\d*[A-Za-z]$") & ~match_regex(
            numbers, r"\d[gkKlLmMst]$"
        )
        is_before_unit = has_affix & bool(self.after) & ~match_regex(numbers, r"\d[kKmMcd]$")
        return has_slips & (is_inside | has_fraction | is_before_unit | match_regex(numbers, r"^[\d.,x#]+$"))


def _are_same(unit: str, other: str) -> bool:
    found = units.find_conversion(unit, other)
    return bool(found and np.allclose(found, (1, 0)))
