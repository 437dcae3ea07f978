"""Matching of texts to category levels, including class labels as other tools write them."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints
from mlkit.data.text import (
    StringArray,
    combine_chunks,
    is_all_ascii,
    match_regex,
    normalize_full_width,
    select_strings,
    to_string_array,
)

KeyFunction = Callable[[Sequence[str]], Sequence[object]]


def make_level_keys(texts: StringArray) -> StringArray:
    """Return keys that ignore outer whitespace and the encoding of spaces and accents, and equate 1.0 with 1."""
    if not is_all_ascii(texts):
        texts = pc.replace_substring_regex(pc.utf8_normalize(normalize_full_width(texts), "NFD"), r"\p{Zs}", " ")
    texts = pc.utf8_trim_whitespace(texts)
    if pc.any(pc.ends_with(texts, "0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)(\.0+|,00?)$", r"\1")
    return texts


def make_caseless_keys(texts: StringArray) -> StringArray:
    """Return keys that also ignore case and a final full stop. One or two letters keep their case: Aa is not aa."""
    keys = make_level_keys(texts)
    # Compiling the Unicode classes takes milliseconds on every call.
    letter_or_mark, letter = ("[A-Za-z]", "[A-Za-z]") if is_all_ascii(keys) else (r"[\pL\pM]", r"\pL\pM*")
    folded = pc.replace_substring_regex(pc.utf8_lower(keys), rf"({letter_or_mark})\.$", r"\1")
    return select_strings(match_regex(keys, f"^({letter}){{1,2}}$") & ~match_regex(folded, "^no$"), keys, folded)


def find_levels(texts: StringArray, levels: Sequence[str], keep_case: bool = True) -> Floats:
    """Return the index in `levels` of each of `texts`, or NaN if there is no match."""
    codes = np.array(pc.index_in(make_level_keys(texts), make_level_keys(to_string_array(levels))).cast(pa.float64()))
    if levels and not keep_case and len(unmatched := np.flatnonzero(np.isnan(codes))):
        codes[unmatched] = pc.index_in(
            make_caseless_keys(texts.take(unmatched)), make_caseless_keys(to_string_array(levels))
        ).cast(pa.float64())
    return codes


def extend_levels(
    texts: StringArray, levels: tuple[str, ...], keep_case: bool = True, counts: Ints | None = None
) -> tuple[Floats, tuple[str, ...]]:
    """Return the codes of `texts`, and `levels` with new ones appended in text order. `counts` is rows per text."""
    codes = find_levels(texts, levels, keep_case)
    new = np.flatnonzero(np.isnan(codes))
    if not len(new):
        return codes, levels
    variants = texts.take(new)
    keys = combine_chunks(make_level_keys(variants))
    exact_codes = np.asarray(keys.dictionary_encode().indices)
    level_codes = (
        exact_codes
        if keep_case
        else np.asarray(combine_chunks(make_caseless_keys(variants)).dictionary_encode().indices)
    )
    frequencies = np.bincount(exact_codes, None if counts is None else counts[new])[exact_codes]
    # The canonical variant has the most frequent case, then the fewest bytes: 1 before 1.0, NFC before NFD.
    order = np.arange(len(new))
    if level_codes.max() + 1 < len(new):
        ranked = pa.table(
            [level_codes, -frequencies, pc.binary_length(variants), variants], ["level", "rows", "size", "text"]
        )
        order = np.asarray(pc.sort_indices(ranked, [(name, "ascending") for name in ranked.column_names]))
    canonical = order[np.append(True, np.diff(level_codes[order]) > 0)]
    by_text = np.asarray(pc.sort_indices(keys.take(canonical)))
    codes[new] = len(levels) + np.argsort(by_text)[level_codes]
    return codes, levels + tuple(variants.take(canonical[by_text]).to_pylist())


def rank_levels(levels: Sequence[str]) -> Ints:
    """Return the rank of each of `levels` in lexicographic order."""
    return np.argsort(np.asarray(pc.sort_indices(to_string_array(levels))))


def argsort_for_display(levels: Sequence[str]) -> list[int]:
    """Return the codes of `levels` in display order: numeric if all are numbers, otherwise lexicographic."""
    try:
        values: Sequence[float] | Sequence[str] = [float(level) for level in levels]
    except ValueError:
        values = levels
    return sorted(range(len(levels)), key=lambda code: values[code])


def parse_boolean(level: str) -> bool | None:
    """Parse `level` as 0/1, yes/no or true/false; return None for any other text."""
    word = level.strip().casefold().removesuffix(".0")
    return True if word in ("1", "y", "yes", "t", "true") else False if word in ("0", "n", "no", "f", "false") else None


def to_level_indices(codes: Floats, levels: Sequence[str]) -> Ints:
    """Convert `codes` to integer indices, with `len(levels)` for a missing value."""
    return np.asarray(np.nan_to_num(codes, nan=len(levels)).astype(np.intp))


def decode_levels(codes: Floats, levels: Sequence[str]) -> StringArray:
    """Return the level of each of `codes`, with an empty string for a missing value."""
    return to_string_array([*levels, ""]).take(to_level_indices(codes, levels))


def _make_exact_keys(labels: Sequence[str]) -> Sequence[object]:
    return list(make_level_keys(to_string_array(labels)).to_pylist())


def _make_loose_keys(labels: Sequence[str]) -> Sequence[object]:
    return list(make_caseless_keys(to_string_array(labels)).to_pylist())


def _make_boolean_keys(labels: Sequence[str]) -> Sequence[object]:
    return [parse_boolean(label) for label in labels]


def _make_r_name_keys(labels: Sequence[str]) -> Sequence[object]:
    """Return keys invariant to R's make.names, which replaces invalid characters by "." and prefixes X to a digit."""
    return [re.sub(r"^X(?=[\d._])", "", re.sub(r"[^\w.]", ".", label)) for label in labels]


def match_labels(labels: Sequence[str], classes: Sequence[str]) -> Floats:
    """Return each label's index in `classes` under the strictest rule with a unique match, otherwise NaN."""
    rules: list[KeyFunction] = [_make_exact_keys, _make_loose_keys, _make_r_name_keys]
    if None not in _make_boolean_keys(classes):
        rules.append(_make_boolean_keys)
    codes = np.full(len(labels), np.nan)
    for make_keys in rules:
        index_by_key: dict[object, float] = {}
        for index, key in enumerate(make_keys(classes)):
            index_by_key[key] = np.nan if key in index_by_key else index
        codes = np.where(np.isnan(codes), [index_by_key.get(key, np.nan) for key in make_keys(labels)], codes)
    return codes
