"""Unit names: synonyms, misspellings and conversion."""

import re
from functools import cache
from typing import Any

CURRENCIES = {
    "usd": r"\$|us ?\$|usd|(us )?dollars?",
    "eur": "€|eur|euros?",
    "gbp": "£|gbp",
    "jpy": "¥|jpy|yen",
    "inr": "₹|inr|rs|rupees?",
    "chf": "chf",
}
PERCENT = "%"
SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "mn": 1e6, "mio": 1e6, "million": 1e6, "bn": 1e9, "billion": 1e9}
LETTERS_PER_TYPO = 3
"""A misspelt unit has at most one edit per this many letters. Heuristic: litres and metres stay distinct."""
MIN_WORD_LENGTH = 5
"""A shorter name is a symbol, in which one changed letter gives a different unit. Heuristic."""

_SYNONYMS = CURRENCIES | {PERCENT: "%|pct|per ?cent", "year": "yrs?", "hour": "hrs?", "lb": "lbs", "kg": "kgs|kilos?"}
_TEMPERATURES = {"°c": "degC", "°f": "degF", "celsius": "degC", "fahrenheit": "degF"}
_QUALIFIER = re.compile(
    r"[+<>/]|\b(or|and|to|more|less|over|under|above|below|plus|minus|max|least|most|up|per|each|half|not|ago|bce?"
    r"|hundred|thousand|million|billion|dozen|lakh|crore|squared?|sq|cubic)s?\b",
    re.IGNORECASE,
)


def normalize_unit(name: str) -> str:
    """Return a key for the unit `name` that ignores case, a final full stop, plurals and synonyms."""
    name = name.strip().lower().rstrip(".")
    for key, pattern in _SYNONYMS.items():
        if re.fullmatch(pattern, name):
            return key
    return name.removesuffix("s") if len(name) > 3 and name.isalpha() else name


def has_qualifier(words: str) -> bool:
    """Return whether the `words` after a number, such as "or more", change its meaning."""
    return bool(_QUALIFIER.search(words))


def is_misspelling(name: str, expected: str) -> bool:
    """Return whether `name` is a misspelling of the long unit name `expected`, rather than a different unit."""
    from rapidfuzz.distance import OSA  # --sort imports this module in every run

    name = name.lower()
    expected = expected.lower()
    edit_distance = OSA.distance(name, expected)
    if len(expected) < MIN_WORD_LENGTH or edit_distance > min(len(name), len(expected)) // LETTERS_PER_TYPO:
        return False
    return edit_distance == 1 or parse_unit(expected) is None or parse_unit(name) is None


@cache
def _get_registry() -> Any:
    import pint

    return pint.UnitRegistry()


@cache
def parse_unit(name: str) -> Any:
    """Return the Pint unit called `name`, or None if there is none."""
    name = name.strip().rstrip(".")
    if not re.fullmatch(r"°?[^\W\d_]{1,20}(/[^\W\d_]{1,20})?[²³23]?", name):
        return None
    expression = re.sub("([23])$", r"**\1", name)
    lowercase = [expression.lower()] if len(name) > 1 else []
    for candidate in (_TEMPERATURES.get(name.lower(), expression), *lowercase):
        try:
            return _get_registry().Unit(candidate)
        except Exception:  # Pint's parser raises errors of many types.
            continue
    return None


def find_conversion(name: str, target_name: str) -> tuple[float, float] | None:
    """Return the factor and offset that convert from the unit `name` to `target_name`, or None if there are none."""
    source = parse_unit(name)
    target = parse_unit(target_name)
    if source is None or target is None or source.dimensionless != target.dimensionless:
        return None
    try:
        offset, converted_one = (
            float(_get_registry().Quantity(amount, source).to(target).magnitude) for amount in (0.0, 1.0)
        )
    except (TypeError, ValueError, ArithmeticError):
        return None
    return converted_one - offset, offset


def find_root_unit(name: str) -> tuple[str, float, float] | None:
    """Return the root unit of the same dimension, such as gram, with the factor and offset that convert to it."""
    if (unit := parse_unit(name)) is None:
        return None
    converted_zero, converted_one = (_get_registry().Quantity(amount, unit).to_root_units() for amount in (0.0, 1.0))
    return (
        str(converted_one.units),
        float(converted_one.magnitude - converted_zero.magnitude),
        float(converted_zero.magnitude),
    )
