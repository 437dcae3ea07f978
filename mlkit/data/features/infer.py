"""Feature type inference from a column's name and cells."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, drop_nan, has_fractions
from mlkit.data.arrow_types import is_binary_or_nested, is_datetime, is_list, is_text, is_time
from mlkit.data.column import Column
from mlkit.data.features.base import EncodedColumn, Feature
from mlkit.data.features.categorical import CategoricalFeature, OrdinalFeature
from mlkit.data.features.date import DateFeature
from mlkit.data.features.duration import DurationFeature, is_time_column, wrap_at_midnight
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.features.sets import SparseTagsFeature, is_tag_list_column
from mlkit.data.features.text import TextFeature
from mlkit.data.features.vector import VectorFeature, is_vector_column
from mlkit.data.numbers import MIN_PARSED_FRACTION, has_leading_zeros, is_parsable_limit
from mlkit.data.text import is_all_ascii, match_regex, to_string_array
from mlkit.log_messages import format_list, log_info, log_warning

MAX_MIXED_LEVELS = 12
"""Up to this many distinct texts may be levels, even if most are numbers. Set by hand, for months and ratings."""
MAX_INTEGER_CLASSES = 20
"""A target with more distinct integers is a regression target. Set by hand: few tasks have more numbered classes."""
MIN_ZIP_CODE = 501
"""The lowest US ZIP code is 00501, from which a spreadsheet drops the zeros."""

_TYPOGRAPHIC_TO_ASCII = {"[\u2018\u2019]": "'", "[\u201c\u201d]": '"', "[\u2013\u2014]": "-"}
_POSTCODE_NAME = re.compile(
    r"(.*[_ .-])?(zip|plz|fips|cep|postleitzahl|code[_ ]postal|(zip|post|postal|pin|area|fips)[_ .-]?code)s?[_ ]?\d?",
    re.IGNORECASE,
)
_BOUNDED_LEVEL = r"^(?i)[<>]=? ?\d+$|^\d+ ?(\+|-\d+|(or )?more)$"


def is_integer_class_target(values: Floats) -> bool:
    """Return whether the `values` of an ambiguous target are a few distinct integers, and therefore class labels."""
    return not has_fractions(values) and len(np.unique(drop_nan(values))) <= MAX_INTEGER_CLASSES


def is_continuous(values: Floats) -> bool:
    """Return whether `values` are measurements rather than class labels."""
    values = drop_nan(values)
    distinct_count = len(np.unique(values))
    if has_fractions(values):
        return distinct_count > 20 or distinct_count > max(4, len(values) / 2)
    return distinct_count > max(20, len(values) / 5)


def is_postcode_column(name: str, values: Floats) -> bool:
    """Return whether `name` is like zip and `values` are integers of equal width or in the range of ZIP codes."""
    snake_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    if not _POSTCODE_NAME.fullmatch(snake_name) or has_fractions(values) or not len(values := drop_nan(values)):
        return False
    low, high = values.min(), values.max()
    has_fixed_width = low >= 100 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(has_fixed_width or (low >= MIN_ZIP_CODE and high <= 99_999))


def _has_mixed_levels(column: Column) -> bool:
    """Return whether `column` mixes a few integers and words as levels, as in 0, 1, 2, 3+."""
    is_present = column.is_present(among_numbers=True)
    is_word = is_present & ~column.parsed_numbers.is_numberlike
    if is_present.sum() > MAX_MIXED_LEVELS or not is_word.any() or has_fractions(column.parsed_numbers.values):
        return False
    return bool((match_regex(column.distinct_texts, _BOUNDED_LEVEL) | (column.counts > 1))[is_word].all())


def _has_units(column: Column) -> bool:
    if column.compute_fraction(match_regex(column.distinct_texts, r"^[^\d]{0,6}\d")) < MIN_PARSED_FRACTION:
        return False
    is_present = column.is_present(among_numbers=True)
    units = column.numbers_and_units[1]
    distinct = set(units.filter(is_present).drop_null().unique().to_pylist()) - {""}
    if distinct <= {"st", "nd", "rd", "th"} or (
        len(distinct) > 1 and all(re.fullmatch("[A-Z]", unit) for unit in distinct)
    ):
        return False
    if is_present.sum() <= min(MAX_MIXED_LEVELS, column.counts[is_present].sum() / 2):
        # "6 months" and "1 year" are levels, and so are 4G and 5G.
        is_shared = len(distinct) == 1 and column.compute_fraction(match_regex(units.fill_null(""), ".")) == 1
        return is_shared and not match_regex(column.distinct_texts.filter(is_present), r"^\d+([A-Z]+|s)$").all()
    return len(distinct) <= 3 and column.compute_fraction(np.asarray(units.is_valid())) >= MIN_PARSED_FRACTION


def _has_limits(column: Column, numeric_fraction: float) -> bool:
    """Return whether `column` contains measurements of which many are censored at a limit, such as <0.5."""
    if column.parsed_numbers.is_numberlike.sum() <= MAX_MIXED_LEVELS:
        return False
    is_limit = is_parsable_limit(column.distinct_texts, "", column.notation.decimal)
    return numeric_fraction + column.compute_fraction(is_limit) >= MIN_PARSED_FRACTION or (
        numeric_fraction >= 0.5 and has_fractions(column.parsed_numbers.values)
    )


def _has_units_row(column: Column) -> bool:
    is_word = column.is_present(among_numbers=True) & ~column.parsed_numbers.is_numberlike
    is_bracketed = match_regex(column.distinct_texts[:1], r"^[(\[].*[)\]]$|^[a-z%]{1,3}$")[0]
    return bool(
        is_word[0]
        and column.counts[is_word].sum() == 1
        and is_bracketed
        and column.parsed_numbers.is_numberlike.sum() > 1
    )


def infer_feature(column: Column) -> Feature | None:
    """Return an unfitted feature for `column`, or None if all is missing. Encoding may still reject a cell."""
    name = column.name
    data_type = column.array.type
    if pa.types.is_dictionary(data_type) and column.array.null_count < len(column):
        return CategoricalFeature(name)
    if is_vector_column(column):
        return VectorFeature(name)
    if is_binary_or_nested(data_type) and not is_list(data_type):
        return CategoricalFeature(name)
    if is_time(data_type):
        return DurationFeature(name)
    if is_datetime(data_type) or column.given_date_format:
        return DateFeature(name)
    if column.plain_numbers:
        values = column.plain_numbers[0]
        if not np.isnan(values).all():
            has_codes = is_text(data_type) and has_leading_zeros(column.array, values)
            return CategoricalFeature(name) if has_codes or is_postcode_column(name, values) else NumericFeature(name)
    if not column.is_present(among_numbers=True).any():
        return None
    if is_tag_list_column(column):
        return SparseTagsFeature(name)
    numeric_fraction = column.compute_fraction(column.parsed_numbers.is_numberlike)
    if numeric_fraction >= MIN_PARSED_FRACTION:
        if has_leading_zeros(column.distinct_texts, column.parsed_numbers.values) or is_postcode_column(
            name, column.parsed_numbers.values
        ):
            return CategoricalFeature(name)
        if not _has_mixed_levels(column):
            return NumericFeature(name)
    elif is_time_column(column):
        return DurationFeature(name)
    elif column.date_candidates:
        return DateFeature(name)
    elif _has_units(column):
        return NumericFeature(name, unit=None)
    elif _has_limits(column, numeric_fraction) or _has_units_row(column):
        return NumericFeature(name)
    if numeric_fraction >= 0.5:
        words = column.distinct_texts.filter(column.is_present() & ~column.parsed_numbers.is_numberlike)
        log_info(f"{name} mixes numbers with {format_list(words[:4].to_pylist(), 3)}, so it is read as categories")
    return CategoricalFeature(name)


def encode_quantity(column: Column) -> EncodedColumn:
    """Fit and encode a `column` that must contain numbers, in any unit, or times."""
    if not column.plain_numbers and is_time_column(column):
        return wrap_at_midnight(column, DurationFeature(column.name).fit(column))
    return NumericFeature(column.name, unit=None).fit(column)


def parse_quantities(column: Column) -> Floats:
    """Return the (rows,) values of a `column` that must contain numbers or times."""
    return encode_quantity(column).values


def log_similar_categories(feature: Feature) -> None:
    """Log categories of `feature` that differ only in case or punctuation, and may be meant as one."""
    if isinstance(feature, OrdinalFeature | TextFeature) or not feature.categories:
        return
    folded = pc.utf8_rtrim(pc.utf8_lower(to_string_array(feature.categories)), ".")
    if not is_all_ascii(folded):
        for pattern, replacement in _TYPOGRAPHIC_TO_ASCII.items():
            folded = pc.replace_substring_regex(folded, pattern, replacement)
    codes = np.asarray(folded.dictionary_encode().indices)
    counts = np.bincount(codes)
    if counts.max() > 1:
        variants = [feature.categories[index] for index in np.flatnonzero(codes == counts.argmax())]
        log = log_warning if len(variants[0]) <= 2 else log_info
        log(
            f"{feature.name} has categories that differ only in case or punctuation, kept apart: "
            f"{format_list(variants)}"
        )
