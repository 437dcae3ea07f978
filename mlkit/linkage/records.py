"""The rows of both tables as lists of words, and how rare each word and term is in the other table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlkit.core.arrays import AnyArray, Floats, Ints, Mask, compute_offsets, divide, expand_ranges
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.lazy import lazy
from mlkit.core.parallel import map_columns
from mlkit.core.search.groups import RowGroups, group_rows
from mlkit.data.table import Table
from mlkit.data.terms import TokenizedTexts, compute_term_weights, extract_word_terms
from mlkit.data.text import StringArray, combine_chunks, join_runs, match_regex
from mlkit.linkage.fields import MatchField, Values

NAMING_KINDS = ("text", "code", "count", "date", "place")
"""The words of these fields name a row, and find its candidates."""
SHORTEST_CODE = 5
"""A word with a digit and so many characters is a code, such as a model number, unless it has decimals. Set by hand."""


class TermKind(NamedTuple):
    """This holds each word's terms of one kind, and each term's weight."""

    by_word: SparseSets
    weights: Floats


class Overlap(NamedTuple):
    """These are the (pairs,) weights of the terms that two sets share, and of each set."""

    shared: Floats
    own: Floats
    other: Floats

    @property
    def cosine(self) -> Floats:
        """Return the cosine of each pair, which is 0 if either set is empty."""
        return divide(self.shared, np.sqrt(self.own * self.other), 0)


class Records:
    """The other table's rows come first, and then the input's. A table that is matched with itself stands once."""

    def __init__(self, fields: Sequence[MatchField], table: Table | None, other: Table) -> None:
        self.fields = fields
        self.stored = len(other)
        sides = [(other, 1)] if table is None else [(other, 1), (table, 0)]
        self.count = sum(len(one) for one, _ in sides)
        read = map_columns(lambda field: [field.read(*side) for side in sides], fields, self.count)
        self.numbers = [
            None if parts[0].numbers is None else np.concatenate([part.numbers for part in parts]) for parts in read
        ]
        parts: list[Values] = [part for of_field in read for part in of_field]
        words = TokenizedTexts.from_texts(pa.concat_arrays([combine_chunks(part.texts) for part in parts]))
        sizes = np.bincount(words.text_indices, minlength=words.text_count)
        plain = join_runs(words.vocabulary.take(words.codes), sizes, " ").dictionary_encode()
        value_of = np.append(np.asarray(plain.indices), -1).astype(np.int32)
        offsets = compute_offsets(np.array([len(part.texts) for part in parts]))
        codes = [
            value_of[np.where(part.codes < 0, -1, part.codes + at)] for part, at in zip(parts, offsets, strict=True)
        ]

        self.values = np.ascontiguousarray(np.concatenate(codes).reshape(len(fields), self.count).T)
        """Each (rows, fields) cell has its place among the plain texts, or -1 for a gap."""
        self.texts: StringArray = plain.dictionary
        self.vocabulary = words.vocabulary
        firsts = np.zeros(len(self.texts), np.intp)
        firsts[value_of[:-1]] = np.arange(words.text_count)
        self._words = words.codes
        self._sizes = np.append(sizes[firsts], 0)
        self._starts = np.append(compute_offsets(sizes)[firsts], 0)
        naming = [at for at, field in enumerate(fields) if field.kind in NAMING_KINDS]
        self.naming = naming or list(range(len(fields)))
        """The places of the fields whose words name a row."""
        self.originals = self._originals()
        """Each row of the other table has the place of the first that is equal to it in every field."""
        self.copies = np.bincount(self.originals, minlength=self.stored)
        self.distinct = np.flatnonzero(self.copies)
        """These rows are the first of their kind. A value that copies repeat is no commoner for that."""

    def equal_rows(self, rows: slice) -> RowGroups:
        """Return the groups of these rows that are equal in every field."""
        places = [numbers[rows] for numbers in self.numbers if numbers is not None and numbers.ndim > 1]
        return group_rows(np.column_stack([self.values[rows], *places]).astype(float))

    def _originals(self) -> Ints:
        alike = self.equal_rows(slice(self.stored))
        known = np.count_nonzero(self.values[: self.stored] >= 0, axis=1)
        is_telling = (known > 0) & (2 * known >= known.mean())  # rows that are mostly gaps are equal by chance
        return np.where(is_telling, alike.first_rows[alike.group_ids], np.arange(self.stored))

    @lazy
    def strings(self) -> Ints:
        """Return the plain texts as an array of Python strings."""
        return np.asarray(self.texts.to_numpy(zero_copy_only=False))

    @lazy
    def lengths(self) -> Ints:
        """Return how many characters each plain text has."""
        return np.asarray(pc.utf8_length(self.texts))

    def word_counts(self, values: Ints) -> Ints:
        """Return how many words each value has."""
        return self._sizes[values]

    def words_of(self, values: Ints) -> tuple[Ints, Ints]:
        """Return two (entries,) arrays for a (sets, cells) array of values: each word's set, and the word."""
        cell, at = expand_ranges(self._starts[values].ravel(), self._sizes[values].ravel())
        return cell // values.shape[1], self._words[at]

    def names_of(self, rows: Ints) -> Ints:
        """Return the values that name these rows, as (rows, naming fields)."""
        return self.values[rows][:, self.naming]

    def value_counts(self, places: Sequence[int]) -> Ints:
        """Return how often each value stands in these fields of the other table."""
        return np.bincount(self.values[self.distinct[:, None], places].ravel() + 1, minlength=len(self.texts) + 1)[1:]

    def word_frequencies(self, places: Sequence[int]) -> Floats:
        """Return how often each word stands in these fields of the other table."""
        counts = self.value_counts(places)
        used = np.flatnonzero(counts)
        value, words = self.words_of(used[:, None])
        frequencies: AnyArray = np.bincount(words, counts[used][value], len(self.vocabulary))
        return frequencies

    @lazy
    def _keyed_terms(self) -> tuple[SparseSets, Ints]:
        values = np.flatnonzero(np.bincount(self.values[:, self.naming].ravel() + 1)[1:])
        named = np.flatnonzero(np.bincount(self.words_of(values[:, None])[1]))  # prose is compared by whole words
        places, keys = extract_word_terms(self.vocabulary.take(named))
        places = named[places]
        encoded = pa.array(keys).dictionary_encode()
        return SparseSets.from_pairs(places, np.asarray(encoded.indices), len(self.vocabulary)), np.asarray(
            encoded.dictionary
        )

    def term_frequencies(self, places: Sequence[int]) -> Floats:
        """Return about how many of the other table's rows have each term in these fields."""
        by_word, keys = self._keyed_terms
        return np.minimum(by_word.count_members(self.word_frequencies(places), len(keys)), len(self.distinct))

    def terms(self, places: Sequence[int]) -> TermKind:
        """Return all the terms, weighted by how rare they are in these fields."""
        return TermKind(self._keyed_terms[0], compute_term_weights(self.term_frequencies(places), len(self.distinct)))

    def whole_words(self, places: Sequence[int], is_wanted: Mask | None = None) -> TermKind:
        """Return all the words or some of them, each as its own term."""
        is_wanted = np.ones(len(self.vocabulary), bool) if is_wanted is None else is_wanted
        by_word = SparseSets(np.flatnonzero(is_wanted), is_wanted.astype(np.intp))
        return TermKind(by_word, compute_term_weights(self.word_frequencies(places), len(self.distinct)))

    def numbers_among(self, terms: TermKind) -> TermKind:
        """Return just the terms that are whole numbers."""
        by_word, keys = self._keyed_terms
        is_number = keys[by_word.members] < 0
        sizes = np.bincount(by_word.set_ids[is_number], minlength=len(by_word.sizes))
        return TermKind(SparseSets(by_word.members[is_number], sizes), terms.weights)

    def codes(self, places: Sequence[int]) -> TermKind:
        """Return the words that are codes, each as its own term."""
        is_code = match_regex(self.vocabulary, r"^[^_]*\d[^_]*$") & (
            np.asarray(pc.utf8_length(self.vocabulary)) >= SHORTEST_CODE
        )
        return self.whole_words(places, is_code)

    def overlap(self, kind: TermKind, values: Ints, left: Ints, right: Ints) -> Overlap:
        """Return the overlaps of some pairs of the sets that a (sets, cells) array of values makes."""
        owner, words = self.words_of(values)
        entry, terms = kind.by_word.gather_members(words)
        used = pa.array(terms.astype(np.int32)).dictionary_encode()
        weights = np.rint(kind.weights[np.asarray(used.dictionary)])  # whole numbers add up exactly, in any order
        sets = SparseSets.from_pairs(owner[entry], np.asarray(used.indices), len(values))
        totals = sets.sum_weights(weights)
        return Overlap(sets.sum_intersections(left, right, weights), totals[left], totals[right])
