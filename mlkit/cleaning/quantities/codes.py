"""Cells that are no measurements: placeholders for missing values, and numbers that are identifiers."""

import re

import numpy as np
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Mask, drop_nan, has_fractions
from mlkit.data.column import Column
from mlkit.data.features.infer import is_postcode_column
from mlkit.data.identifiers import is_identifier_name
from mlkit.data.numbers import has_leading_zeros
from mlkit.data.text import StringArray, match_regex, to_string_array

# Set by hand, and checked with benchmarks/spellings.py.
_PLACEHOLDERS = (
    "unknown", "unk", "unkn", "missing", "miss", "empty", "blank", "na", "nan", "null", "nodata", "noinfo",
    "novalue", "noanswer", "tbd", "tba", "tbc", "undefined", "unavailable", "unspecified", "unreported",
    "notavailable", "notapplicable", "notknown", "notgiven", "notrecorded", "notreported", "notprovided",
    "notspecified", "notstated", "notmeasured", "notset", "dontknow", "error", "err", "invalid", "xx", "xxx",
    "xxxx",
)  # fmt: skip
_FIRST_LETTERS = "|".join(sorted({"[^a-z]*".join(word[:3]) for word in _PLACEHOLDERS}))
_MAY_BE_PLACEHOLDER = rf"^(?i)[^a-z\d]*(?:(?:{_FIRST_LETTERS})\D*)?$"
"""This is a quick first test, by the first letters."""

LONG_CODE_DIGITS = 7
"""Whole numbers of one width, and of at least so many digits, are codes. Set by hand: phone numbers."""
ROUND_SHARE = 0.5
"""They are amounts after all if this share of them ends in 0. Set by hand: among codes, a tenth does."""
FEWEST_LETTERED = 3
"""So many distinct cells like 85123A or 12b show a column of codes. Set by hand: fewer may be slips."""

_CODE_NAME = re.compile(
    r".*#|(.*[_ .-])?"
    r"(no|nr|num|number|key|code|zip|(tele)?phone|tel|fax|mobile|invoice|sku|isbn|ean|upc|ssn|serial)\.?",
    re.IGNORECASE | re.DOTALL,
)
_LETTERED = r"^[A-Z]{1,3}-?\d+[A-Z]?$|^\d+[ -]?[A-HJLNP-Za-f]$"


def are_placeholders(texts: StringArray) -> Mask:
    """Return which of the texts say no more than that a value is missing."""
    is_placeholder = match_regex(texts, _MAY_BE_PLACEHOLDER)
    words = texts.filter(is_placeholder)
    letters = pc.replace_substring_regex(pc.utf8_lower(words), r"[ ./_'#()<>\[\]?!-]", "")
    is_listed = np.asarray(pc.is_in(letters, to_string_array(_PLACEHOLDERS)))
    is_placeholder[is_placeholder.copy()] = is_listed | match_regex(words, r"^(\?+|-{2,}|_+|#{2,}|\.{2,})$")
    return is_placeholder


def are_lettered(texts: StringArray) -> Mask:
    """Return which texts are well-formed codes with letters, such as 85123A or C536379."""
    return match_regex(texts, _LETTERED) & ~match_regex(texts, r"^[OI]\d+$|^(USD|EUR|GBP|CHF)")


def are_codes(column: Column, values: Floats, is_odd: Mask | None) -> bool:
    """Return whether a column's numbers name things. `is_odd` tells which of its distinct texts are no numbers."""
    numbers = drop_nan(values)
    if not len(numbers) or has_fractions(numbers):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.name)
    if is_identifier_name(column.name) or _CODE_NAME.fullmatch(words) or is_postcode_column(column.name, numbers):
        return True
    low, high = (len(f"{end:.0f}") for end in (numbers.min(), numbers.max()))
    if numbers.min() > 0 and low == high >= LONG_CODE_DIGITS and np.mean(numbers % 10 == 0) < ROUND_SHARE:
        return True
    if is_odd is None:
        return not column.has_typed_values and has_leading_zeros(column.array, values)
    is_lettered = are_lettered(column.distinct_texts.filter(is_odd))
    return has_leading_zeros(column.distinct_texts, values) or bool(is_lettered.sum() >= FEWEST_LETTERED)
