"""What the usual spellings of numbers, dates and times share: readings of an odd cell, and the choice among them."""

from typing import NamedTuple, Protocol

import numpy as np
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints, Mask, Numbers, divide
from mlkit.data.column import Column
from mlkit.data.text import StringArray, match_regex, select_strings

# All constants here were set by hand, and checked with benchmarks/spellings.py.
FEWEST_SHAPED = 0.25
"""In a column of dates or times, at least this share has a shape that every command reads."""
CENTRAL_SHARE = 0.99
NEAR_WEIGHT = 0.05
FAR_WEIGHT = 0.001
"""A value near the central ones, or far from them, is this likely beside one that lies among them."""
NO_DOUBT = 1e-5
SOME_DOUBT = 0.004
MUCH_DOUBT = 0.05
"""These weigh the chance that no reading is right. They let a reading pass anywhere, near the others, or among them."""
HIGHEST_CONFIDENCE = 0.99


class ParseCandidate(NamedTuple):
    """This is one way to read some texts. An array has an entry for each text."""

    values: Floats
    """A text that cannot be read this way has NaN."""
    doubt: Floats | float = SOME_DOUBT
    weight: Floats | float = 1.0
    """This says how likely the reading is beside the others, before its value is compared with the column's."""
    reason: str = "another spelling of"
    is_converted: bool = False
    """The texts are in another unit than the column's."""


class Spelling(Protocol):
    """This is how most cells of a column write their values."""

    @property
    def noun(self) -> str:
        """Return what a cell should be, such as "a number"."""

    def usual_values(self, column: Column) -> Floats:
        """Return the value of each distinct text, with NaN unless it is spelled as usual."""

    def readings(self, texts: StringArray, decimal: str | None) -> list[ParseCandidate]:
        """Return the ways to read texts that are not spelled as usual."""

    def write(self, values: Floats, texts: StringArray, decimal: str | None) -> StringArray:
        """Return the values, which were read from these texts, in the usual spelling."""

    def are_garbled(self, texts: StringArray) -> Mask:
        """Return which of the texts, none of which has a reading, are damaged values rather than remarks."""


class Span(NamedTuple):
    """A span says where a column's values lie."""

    low: float
    high: float
    """The central values lie between these."""
    near_low: float
    near_high: float

    @classmethod
    def of(cls, values: Floats, is_ratio_scale: bool) -> "Span":
        """Return the span of known values. On a ratio scale, a value near positive ones is not many times smaller."""
        low = float(np.quantile(values, (1 - CENTRAL_SHARE) / 2, method="lower"))
        high = float(np.quantile(values, (1 + CENTRAL_SHARE) / 2, method="higher"))
        width = high - low
        if not is_ratio_scale:
            return cls(low, high, low - width, high + width)
        width = max(width, abs(high) / 2)
        near_low = low - width if low < 0 else max(low - width, low / 4)
        return cls(low, high, min(near_low, float(values.min())), max(high + width, float(values.max())))

    def weights(self, values: Floats) -> Floats:
        """Return how likely each value is in this column, beside a central one. A gap gets 0."""
        is_central = (self.low <= values) & (values <= self.high)
        is_near = (self.near_low <= values) & (values <= self.near_high)
        return np.select([is_central, is_near, np.isfinite(values)], [1.0, NEAR_WEIGHT, FAR_WEIGHT], 0.0)

    def best_of(self, readings: list[ParseCandidate]) -> tuple[Ints, Floats, Floats]:
        """Return for each text the place of its likeliest reading, that reading's value, and its chance to be right."""
        values = np.array([reading.values for reading in readings])
        weights = np.array([self.weights(reading.values) * reading.weight for reading in readings])
        doubts = np.array([np.broadcast_to(reading.doubt, values.shape[1]) for reading in readings])
        best = weights.argmax(axis=0)
        chosen = best, np.arange(len(best))
        rivals = np.where(values == values[chosen], 0, weights).sum(axis=0)
        chances = divide(weights[chosen], weights[chosen] + rivals + doubts[chosen], 0)
        return best, values[chosen], np.minimum(chances, HIGHEST_CONFIDENCE)


def with_digits_for_letters(texts: StringArray) -> StringArray:
    """Return the texts with 0 for O, and 1 for l or I, where such letters stand in a run of digits."""
    has_such = match_regex(texts, r"[\d.,][OolI]|[OolI][\d.,]|^O$")
    if not has_such.any():
        return texts
    mended = pc.replace_substring_regex(texts, "^O$", "0")
    for _ in range(3):
        for letters, digit in (("Oo", "0"), ("lI", "1")):
            # At the end of a number, an l is rather a litre.
            before_digit = rf"(^|[^A-Za-z])[{letters}]([.,:/-]?\d)"
            mended = pc.replace_substring_regex(mended, before_digit, rf"\1{digit}\2")
        mended = pc.replace_substring_regex(mended, r"(\d[.,:/-]?)[Oo]([Oo]*(?:$|[^A-Za-z]))", r"\10\2")
    return select_strings(has_such, mended, texts)


def commonest(texts: StringArray, counts: Numbers) -> str:
    """Return the text with the highest total count. There must be one."""
    encoded = texts.dictionary_encode()
    return str(encoded.dictionary[int(np.bincount(np.asarray(encoded.indices), counts).argmax())].as_py())


def fields_of(texts: StringArray, pattern: str) -> dict[str, StringArray]:
    """Return the named groups of a regular expression, which are empty where it does not match."""
    found = pc.extract_regex(texts, pattern)
    return {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}


def whole_numbers(digits: StringArray) -> Floats:
    """Return runs of digits as numbers, with NaN for an empty text."""
    return np.asarray(select_strings(pc.equal(digits, ""), "nan", digits).cast("float64"))
