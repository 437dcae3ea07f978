"""How two texts differ, and whether that looks like a slip of the finger."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints, Mask, pack_pairs
from mlkit.data.text import StringArray, match_regex

_BETWEEN_WORDS = r"[\s_/,.:;()&'|]+|\b-\b"


def lengths_of(texts: StringArray) -> Ints:
    """Return each text's number of characters."""
    return np.asarray(pc.utf8_length(texts))


def edit_distances(first: StringArray, second: StringArray) -> Ints:
    """Return how many characters must be added, dropped, changed or swapped in each pair, whatever their case."""
    if not len(first):
        return np.empty(0, np.intp)
    from rapidfuzz.distance import OSA
    from rapidfuzz.process import cpdist

    return np.asarray(cpdist(pc.utf8_lower(first).to_pylist(), pc.utf8_lower(second).to_pylist(), scorer=OSA.distance))


def differ_in_numbers_alone(first: StringArray, second: StringArray) -> Mask:
    """Return which pairs are like Ward 3 and Ward 4: the same letters, and other numbers."""

    def are_equal_without(pattern: str, filler: str, is_asked: Mask) -> Mask:
        texts = (pc.utf8_lower(one.filter(is_asked)) for one in (first, second))
        rests = (pc.utf8_trim_whitespace(pc.replace_substring_regex(one, pattern, filler)) for one in texts)
        return np.asarray(pc.equal(*rests))

    found = match_regex(first, r"\d") | match_regex(second, r"\d")
    found[found.copy()] = ~are_equal_without(r"\D+", " ", found)
    found[found.copy()] = are_equal_without(r"[[:^alpha:]]+", "", found)
    return found


def changed_word_lengths(first: StringArray, second: StringArray) -> Floats:
    """Return the length of the words in which each pair differs. If all words agree, it is that of the whole text."""
    lists = [pc.split_pattern_regex(pc.utf8_lower(texts), _BETWEEN_WORDS) for texts in (first, second)]
    words = [one.flatten() for one in lists]
    owners = [np.asarray(pc.list_parent_indices(one)) for one in lists]
    codes = np.split(np.asarray(pa.concat_arrays(words).dictionary_encode().indices), [len(words[0])])
    keys = [pack_pairs(*pair) for pair in zip(owners, codes, strict=True)]
    own, other = (
        np.bincount(owners[at], lengths_of(words[at]) * ~np.isin(keys[at], keys[1 - at]), len(first)) for at in (0, 1)
    )
    return np.where(own + other > 0, np.maximum(own, other), lengths_of(second))
