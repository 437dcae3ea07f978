"""Text features: distance by term overlap, and vocabulary drift."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import Floats, Ints, count_codes, divide, drop_nan, map_codes
from mlkit.core.distance.metrics import Metric
from mlkit.core.distance.sparse_sets import SetDistance, SparseSets
from mlkit.core.lazy import lazy
from mlkit.core.sampling import sample_indices
from mlkit.core.statistics import compute_ks_statistic
from mlkit.data.features.categorical import CategoricalFeature
from mlkit.data.features.drift import (
    PARTIAL_ALPHA_FRACTION,
    DistributionChange,
    SampleCounts,
    detect_frequency_changes,
    detect_missing_changes,
    detect_tail_changes,
    make_overall_change,
    trim_nan,
)
from mlkit.data.terms import build_term_sets, compute_term_weights, fold_text
from mlkit.data.text import StringArray, combine_chunks, join_strings, select_strings, to_string_array
from mlkit.log_messages import quote_text

MAX_DRIFT_ROWS = 20_000
"""Maximum number of rows per sample in the vocabulary drift test. Set by hand, to bound the run time."""

_UNSPACED_LETTER = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"

STEM_LENGTH = 4
"""Length of the prefix that approximates a word's stem. Set by hand, to avoid a stemmer per language."""


def normalize_texts(texts: StringArray) -> StringArray:
    """Lowercase `texts` and strip accents and punctuation. A text of only punctuation keeps it."""
    texts = fold_text(texts)
    normalized = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[^\pL\pM\pN ]+", " "))
    return select_strings(pc.equal(normalized, ""), join_strings(texts, "?"), normalized)


def _build_word_sets(texts: StringArray) -> tuple[SparseSets, StringArray]:
    """Return each text's set of words, and the vocabulary. In scripts without spaces, each letter is a word."""
    spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(normalize_texts(texts), _UNSPACED_LETTER, r" \1 "))
    lists = pc.utf8_split_whitespace(combine_chunks(spaced))
    words = lists.flatten().dictionary_encode()
    text_indices = np.asarray(pc.list_parent_indices(lists))
    return SparseSets.from_pairs(text_indices, np.asarray(words.indices), len(texts)), words.dictionary


def detect_word_changes(
    levels: StringArray, reference: Floats, current: Floats, alpha: float
) -> Iterator[DistributionChange]:
    """Yield the changes in a text column, given two samples of (rows, 1) codes into `levels`.

    A text's familiarity is the mean log frequency of its words in one half of the reference rows. The other half and
    the current rows are both held out from those counts, so their familiarities differ only if the column has changed.
    """
    old, new = (values[sample_indices(len(values), MAX_DRIFT_ROWS, 0), 0] for values in (reference, current))
    used_codes = np.unique(drop_nan(np.append(old, new)))
    sets, words = _build_word_sets(levels.take(used_codes.astype(np.intp)))
    old, new = (np.where(np.isnan(codes), np.nan, np.searchsorted(used_codes, codes)) for codes in (old, new))

    def count_rows_per_word(codes: Floats) -> Floats:
        return sets.count_members(count_codes(codes, len(used_codes)), len(words))

    held_out, vocabulary_codes = np.array_split(np.random.default_rng(0).permutation(old), 2)
    familiarity = divide(sets.sum_weights(np.log1p(count_rows_per_word(vocabulary_codes))), sets.sizes, 0)
    old_scores, new_scores = (np.sort(map_codes(codes, familiarity)) for codes in (held_out, new))
    yield make_overall_change(compute_ks_statistic(old_scores, new_scores, alpha), "other words", reference, current)
    alpha *= PARTIAL_ALPHA_FRACTION
    yield from detect_missing_changes(reference, current, alpha)
    old_scores, new_scores = trim_nan(old_scores), trim_nan(new_scores)
    if len(old_scores) and len(new_scores):
        yield from detect_tail_changes(old_scores, new_scores, False, lambda _: "unfamiliar words", alpha)
        counts = SampleCounts(count_rows_per_word(old), len(drop_nan(old)), count_rows_per_word(new), len(new_scores))
        yield from detect_frequency_changes(counts, lambda index: quote_text(words[index].as_py()), alpha)


@dataclass(frozen=True)
class TextFeature(CategoricalFeature):
    """A feature of names or free text, whose levels are compared by similarity."""

    type_name = "text"
    has_custom_distance = True

    @lazy
    def _term_sets(self) -> SparseSets:
        return build_term_sets(to_string_array(self.levels))

    @lazy
    def terms(self) -> tuple[Ints, StringArray]:
        """The level code and the text of every word, stem and word bigram."""
        lists = pc.utf8_split_whitespace(normalize_texts(to_string_array(self.levels)))
        words = lists.flatten()
        text_indices = np.asarray(pc.list_parent_indices(lists))
        bigram_starts = np.flatnonzero(text_indices[1:] == text_indices[:-1])
        stems = join_strings(pc.utf8_slice_codeunits(words, 0, STEM_LENGTH), "-")
        bigrams = join_strings(words.take(bigram_starts), words.take(bigram_starts + 1), separator=" ")
        return np.concatenate([text_indices, text_indices, text_indices[bigram_starts]]), pa.concat_arrays(
            [words, stems, bigrams]
        )

    def build_set_distance(self, values: Floats, metric: Metric, scale: str) -> tuple[SetDistance, int] | None:
        """Return the cosine distance between term sets, with term weights from the training `values` only."""
        if metric.is_matching or metric.combine == "jaccard":
            return None
        level_counts = count_codes(values[:, 0], len(self.levels))
        frequencies = self._term_sets.count_members(level_counts, self._term_sets.universe_size)
        weights = compute_term_weights(np.sort(frequencies), level_counts.sum())
        return SetDistance(self._term_sets.renumber_members(frequencies), "cosine", weights), 1

    def detect_drift(self, reference: Floats, current: Floats, alpha: float) -> Iterator[DistributionChange]:
        return detect_word_changes(to_string_array(self.levels), reference, current, alpha)

    def summarize(self, values: Floats) -> dict[str, Any]:
        return super().summarize(values) | {"kind": self.type_name, "rare": {}, "rare_count": 0}
