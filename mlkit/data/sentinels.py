"""Sentinel values, such as -999, that encode a missing value."""

from dataclasses import replace

from mlkit.core.missing_codes import find_missing_codes
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.features.numeric import NumericFeature
from mlkit.errors import Advice, Message
from mlkit.log_messages import log_warning, quote_text


def detect_sentinel(encoded: EncodedColumn) -> EncodedColumn:
    """Return the column with its most frequent missing-value code, if any, as its feature's `sentinel`."""
    feature, values = encoded
    if type(feature) is not NumericFeature:
        return encoded
    codes = find_missing_codes(values)
    return EncodedColumn(replace(feature, sentinel=float(codes[0])), values) if len(codes) else encoded


def describe_sentinel(feature: Feature) -> Message | None:
    """Return a message with advice on the sentinel of `feature`, or None if it has none."""
    if not isinstance(feature, NumericFeature) or feature.sentinel is None:
        return None
    value = f"{feature.sentinel:.15g}"
    return Message(
        f"{feature.name} has {value}, far from its other values",
        f"if it means a missing value, add --na {quote_text(f'{feature.name}={value}', 200)}",
        Advice(f"--numeric {quote_text(feature.name)} says that it is real", requires="--numeric"),
    )


def warn_of_sentinel(feature: Feature) -> None:
    """Log a warning if `feature` has a sentinel."""
    if message := describe_sentinel(feature):
        log_warning(message)
