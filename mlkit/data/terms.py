"""Text terms for similarity: the character trigrams of words, and entire numbers. Rare terms have more weight."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints, compute_offsets, expand_ranges
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.data.lazy_pandas import pd
from mlkit.data.text import (
    StringArray,
    combine_chunks,
    get_byte_views,
    is_all_ascii,
    join_strings,
    match_regex,
    select_strings,
)

_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ŧ": "t", "\N{LATIN SMALL LETTER DOTLESS I}": "i"}
_PLAIN_LETTERS |= {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th", "ς": "\N{GREEK SMALL LETTER SIGMA}"}
"""Letters that Unicode does not decompose into a base letter and an accent."""


def fold_text(texts: StringArray) -> StringArray:
    """Return `texts` in lower case and without accents."""
    texts = pc.utf8_lower(texts)
    if pc.all(pc.string_is_ascii(texts)).as_py() is not False:
        return texts
    texts = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(texts, "NFKD")), r"[\x{300}-\x{36F}]", "")
    for letter, plain in _PLAIN_LETTERS.items():
        texts = pc.replace_substring(texts, letter, plain)
    return texts


def _replace_where(texts: StringArray, mask: StringArray, substitutions: list[tuple[str, str]]) -> StringArray:
    """Apply the regex `substitutions` only to the `texts` selected by `mask`, since they are too slow for all."""
    selected = texts.filter(mask)
    for pattern, replacement in substitutions if len(selected) else ():
        selected = pc.replace_substring_regex(selected, pattern, replacement)
    return pc.replace_with_mask(texts, mask, selected)


def _strip_punctuation(tokens: StringArray) -> StringArray:
    """Return case-folded `tokens` as space-separated words.

    I.B.M. and KP-36 are joined, but Jean-Paul and 1/2 are split. 1.50 becomes 1_5, which is one word.
    """
    is_ascii = is_all_ascii(tokens)
    letter, separator = ("[a-z]", "[^a-z0-9_]+") if is_ascii else (r"\pL", r"[^\pL\pM\pN_]+")
    substitutions = [
        ("_", " "),
        (r"(\d),(\d{3})(?:,(\d{3}))?(?:,(\d{3}))?(?:,(\d{3}))?\b", r"\1\2\3\4\5"),
        (r"(\d)(?:[.,]00?|([.,]\d*[1-9])0+)($|[^\d.,])", r"\1\2\3"),
        *[(r"(\d)[.,](\d)", r"\1_\2")] * 2,
        *[(rf"({letter}{{3}})[-/.]({letter}{{3}})|(\b\d\d?)[-/](\d\d?\b)", r"\1\3 \2\4")] * 2,
        (r"[-/.'\x{2019}\x{AD}]", ""),
        (separator, " "),
    ]
    return _replace_where(tokens, pc.invert(pc.utf8_is_alnum(tokens)), substitutions)


class TokenizedTexts(NamedTuple):
    """The words of several texts, in order. `text_indices` and `codes` have one entry per word occurrence."""

    text_indices: Ints
    codes: Ints
    vocabulary: StringArray
    text_count: int
    """The number of texts, including those without words."""

    @classmethod
    def _split_on_whitespace(cls, texts: StringArray) -> "TokenizedTexts":
        lists = pc.utf8_split_whitespace(combine_chunks(texts))
        words = lists.flatten()
        is_word = pc.not_equal(words, "")
        encoded = words.filter(is_word).dictionary_encode()
        text_indices = np.asarray(pc.list_parent_indices(lists).filter(is_word))
        return cls(text_indices, np.asarray(encoded.indices), encoded.dictionary, len(texts))

    @classmethod
    def from_texts(cls, texts: StringArray) -> "TokenizedTexts":
        """Tokenise `texts`, removing case, accents and punctuation. A punctuation-only text keeps its tokens."""
        tokens = cls._split_on_whitespace(texts)
        stripped = _strip_punctuation(fold_text(tokens.vocabulary))
        has_word = match_regex(stripped, r"\S")
        is_punctuation_only = np.bincount(tokens.text_indices, has_word[tokens.codes], tokens.text_count) == 0
        # Otherwise all punctuation-only texts would be equal.
        words = cls._split_on_whitespace(select_strings(has_word, stripped, tokens.vocabulary))
        is_kept = has_word[tokens.codes] | is_punctuation_only[tokens.text_indices]
        token_indices, codes = words.gather_words(tokens.codes[is_kept])
        return cls(tokens.text_indices[is_kept][token_indices], codes, words.vocabulary, len(texts))

    def gather_words(self, text_indices: Ints) -> tuple[Ints, Ints]:
        """Return two (entries,) arrays: the position in `text_indices` of each word's text, and the word's code."""
        sizes = np.bincount(self.text_indices, minlength=self.text_count)
        positions, entries = expand_ranges(compute_offsets(sizes)[text_indices], sizes[text_indices])
        return positions, self.codes[entries]


def _extract_trigrams(words: StringArray) -> tuple[Ints, Ints]:
    """Return the word index and the key of each character trigram of `words`, padded with a space on each side."""
    padded = join_strings(" ", words, " ")
    code_points = np.frombuffer(b"".join(get_byte_views(padded)).decode().encode("utf-32-le"), np.uint32).astype(
        np.int64
    )
    middles = np.flatnonzero(code_points != ord(" "))
    keys = (code_points[middles - 1] << 42) | (code_points[middles] << 21) | code_points[middles + 1]
    return np.repeat(np.arange(len(padded)), np.asarray(pc.utf8_length(padded)))[middles], keys


def hash_words(words: StringArray) -> Ints:
    """Return a deterministic key for each of `words`. It is negative, unlike the key of a trigram."""
    return ~(pd.util.hash_array(np.asarray(words, object), categorize=False) >> np.uint64(1)).astype(np.int64)


def extract_word_terms(vocabulary: StringArray) -> tuple[Ints, Ints]:
    """Return two (entries,) arrays: the index of a word in `vocabulary`, and the key of one of its terms.

    A code such as kp36ip has the trigrams of its parts kp, 36 and ip as well as its own. An entire number is also a
    term, since 1000 and 10000 have the same trigrams.
    """
    digit_indices = np.flatnonzero(match_regex(vocabulary, r"\d"))
    digit_words = vocabulary.take(digit_indices)
    spaced = _replace_where(digit_words, pc.invert(pc.ascii_is_decimal(digit_words)), [(r"[\d_]+", r" \0 ")])
    lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    parts = lists.flatten()
    part_words = digit_indices[np.asarray(pc.list_parent_indices(lists))]
    is_number = match_regex(parts, r"^\d")
    is_part = np.asarray(pc.not_equal(parts, vocabulary.take(part_words)))
    word_indices, keys = _extract_trigrams(vocabulary)
    part_indices, part_keys = _extract_trigrams(parts.filter(is_part))
    return (
        np.concatenate([word_indices, part_words[is_part][part_indices], part_words[is_number]]),
        np.concatenate([keys, part_keys, hash_words(parts.filter(is_number))]),
    )


def build_term_sets(texts: StringArray) -> SparseSets:
    """Return the term set of each of `texts`, with terms numbered in ascending order of frequency."""
    words = TokenizedTexts.from_texts(texts)
    word_indices, keys = extract_word_terms(words.vocabulary)
    by_word = SparseSets.from_pairs(
        word_indices, np.asarray(pa.array(keys).dictionary_encode().indices), len(words.vocabulary)
    )
    occurrences, terms = by_word.gather_members(words.codes)
    return SparseSets.from_pairs_by_frequency(words.text_indices[occurrences], terms, len(texts))


def compute_term_weights(frequencies: Floats, document_count: float) -> Floats:
    """Return the squares of the inverse document frequencies, smoothed as in scikit-learn's TfidfVectorizer."""
    return np.asarray((1 + np.log((1 + document_count) / (1 + frequencies))) ** 2)
