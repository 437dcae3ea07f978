"""Candidate pairs: the rows of the other table that share most of a row's rarest terms.

Each query reads a fixed number of the index's entries, so the time grows with the rows, and not with their square.
"""

import numpy as np

from mlkit.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    enumerate_within_groups,
    expand_ranges,
    iter_slices,
    pack_pairs,
    pack_unordered_pairs,
    unpack_pairs,
)
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.parallel import map_with_progress, parallel_map
from mlkit.core.search.candidates.base import PairIndices, deduplicate_pairs
from mlkit.linkage.records import Records

WEIGHT_BITS = 8
STEPS_PER_NAT = 12
"""A term's weight travels through the sort in the lowest bits of its entry, in such steps. They reach 21 nats."""

# These were set by hand, for the recall that benchmarks/matches.py reports.
ALL_POSTINGS = 8_000_000
FEWEST_POSTINGS = 40
MOST_POSTINGS = 1000
"""A row reads its share of all the postings, within these bounds."""
POSTINGS_PER_CANDIDATE = 30
FEWEST_CANDIDATES = 3
MOST_CANDIDATES = 12
LEAST_SHARES = (0.6, 0.15)
"""A candidate scores at least this share of the best one, with the fewest candidates and with the most."""
BLOCK_POSTINGS = 1 << 19
"""One block of rows reads about so many postings, which bounds the memory."""
BLOCK_ROWS = 20_000
PAIRED_WORDS = 6
"""Each two of so many of a row's words, the rarest, are a term too."""


class RareTermIndex:
    """This lists the stored rows that have each term."""

    def __init__(self, rows: Ints, terms: Ints, norms: Floats, term_count: int) -> None:
        """Index (entries,) pairs of a row and a term. A row's score is divided by its entry in the (rows,) norms."""
        terms, rows = deduplicate_pairs(terms, rows)
        self.postings = rows.astype(np.int32)
        self.lengths = np.bincount(terms, minlength=term_count)
        self.starts = compute_offsets(self.lengths)
        self.norms = norms
        self.weights = np.ceil(STEPS_PER_NAT * np.log((len(norms) + 1) / np.maximum(self.lengths, 1))).astype(np.int64)

    def _read(self, query: Ints, terms: Ints, budget: int) -> tuple[Ints, Ints, Ints]:
        """Return the queries and terms that fit the budget, rarest first, and how many rows to read of each."""
        is_listed = self.lengths[terms] > 0
        query, terms = query[is_listed], terms[is_listed]
        # Of equally rare terms the earlier is read, which does not depend on how terms are numbered.
        firsts = np.sort(np.unique(pack_pairs(query, terms), return_index=True)[1])
        order = firsts[np.argsort(pack_pairs(query[firsts], self.lengths[terms[firsts]]), kind="stable")]
        query, terms = query[order], terms[order]
        lengths = self.lengths[terms]
        before = compute_offsets(lengths)
        before = before - before[np.arange(len(query)) - enumerate_within_groups(query)]
        is_read = (before + lengths <= budget) | (before == 0)
        return query[is_read], terms[is_read], np.minimum(lengths[is_read], budget)

    def best(
        self, query: Ints, terms: Ints, budget: int, most: int, least_share: float, first_row: int | None
    ) -> PairIndices:
        """Return up to `most` rows for each query, given (entries,) pairs of a query and a term.

        A query's rows must score at least this share of its best one's score. If the queries are
        the stored rows from `find_first_row` on, none finds itself.
        """
        query, terms, lengths = self._read(query.astype(np.int64), terms, budget)
        if not len(query):
            return query, query
        entry, at = expand_ranges(self.starts[terms], lengths)
        keys = ((query << 32 + WEIGHT_BITS) | self.weights[terms])[entry]
        keys |= self.postings[at].astype(np.int64) << WEIGHT_BITS
        keys.sort()
        pairs = keys >> WEIGHT_BITS
        firsts = np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1]))
        query, row = unpack_pairs(pairs[firsts])
        scores = np.add.reduceat(keys & (1 << WEIGHT_BITS) - 1, firsts) / self.norms[row]
        if first_row is not None:
            is_other = query + first_row != row
            query, row, scores = query[is_other], row[is_other], scores[is_other]
        if not len(query):
            return query, row
        starts = np.flatnonzero(np.diff(query, prepend=-1))
        sizes = np.diff(starts, append=len(query))
        highest = np.repeat(np.maximum.reduceat(scores, starts), sizes)
        kept = np.flatnonzero(scores >= least_share * highest)
        # Scores are positive, so their bits sort as they do. Ties go to the earlier row.
        ranks = ~scores[kept].astype(np.float32).view(np.uint32)
        order = kept[np.argsort(pack_pairs(query[kept], ranks), kind="stable")]
        order = order[enumerate_within_groups(query[order]) < most]
        return query[order], row[order]


def budget_for(rows: int) -> int:
    """Return how many postings each row may read, given the rows of the longer table."""
    return int(np.clip(ALL_POSTINGS // max(rows, 1), FEWEST_POSTINGS, MOST_POSTINGS))


class CandidateFinder:
    """This finds rows by their rare terms, their words, and pairs of their rarest words.

    In a long table all letter triples are common, and so are most names. A name together with a street is still rare.
    """

    def __init__(self, records: Records, stored: Ints, budget: int) -> None:
        self.records = records
        self.stored = stored
        self.budget = budget
        frequencies = records.term_frequencies(records.naming)
        by_word = records.terms(records.naming).by_word
        is_rare = frequencies[by_word.members] <= budget
        self._rare = SparseSets(
            by_word.members[is_rare], np.bincount(by_word.set_ids[is_rare], minlength=len(by_word.sizes))
        )
        self._first_word = len(frequencies)
        self._first_pair = self._first_word + len(records.vocabulary)
        self._word_frequencies = records.word_frequencies(records.naming).astype(np.int64)
        self.index = self._indexed()

    def _indexed(self) -> RareTermIndex:
        def read(some: slice) -> tuple[Ints, ...]:
            row, words = self.records.words_of(self.records.names_of(self.stored[some]))
            owners, terms = self._single_terms(row, words)
            pair_owners, keys = self._pair_keys(row, words)
            sizes = np.bincount(row, minlength=some.stop - some.start)
            return (
                *(one.astype(np.int32) for one in (owners + some.start, terms, pair_owners + some.start)),
                keys,
                sizes,
            )

        parts = parallel_map(read, iter_slices(len(self.stored), BLOCK_ROWS))
        owners, terms, pair_owners, keys, sizes = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = np.argsort(keys)
        keys = keys[order]
        is_first = np.diff(keys, prepend=-1) > 0
        self._pairs = np.append(keys[is_first], np.iinfo(np.int64).max)
        owners = np.append(owners, pair_owners[order])
        terms = np.append(terms, np.cumsum(is_first, dtype=np.int32) + (self._first_pair - 1))
        return RareTermIndex(owners, terms, sizes.clip(1) ** 0.5, self._first_pair + len(self._pairs))

    def _single_terms(self, row: Ints, words: Ints) -> tuple[Ints, Ints]:
        """Return the row and the number of each word, and of each of its rare terms."""
        entry, rare = self._rare.gather_members(words)
        return np.append(row, row[entry]), np.append(words + self._first_word, rare)

    def _pair_keys(self, row: Ints, words: Ints) -> tuple[Ints, Ints]:
        """Return the row and the key of each two of a row's rarest words, among those that some stored row has."""
        frequencies = self._word_frequencies[words]
        stored = np.flatnonzero(frequencies)
        order = stored[np.argsort(pack_pairs(row[stored], frequencies[stored]), kind="stable")]
        order = order[enumerate_within_groups(row[order]) < PAIRED_WORDS]
        row, words = row[order], words[order].astype(np.int64)
        first, second = expand_ranges(np.arange(len(row)) + 1, np.bincount(row)[row] - 1 - enumerate_within_groups(row))
        return row[first], pack_unordered_pairs(words[first], words[second])

    def _terms(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return two (entries,) arrays: a place among the rows, and one of that row's terms."""
        row, words = self.records.words_of(self.records.names_of(rows))
        owners, terms = self._single_terms(row, words)
        pair_owners, keys = self._pair_keys(row, words)
        order = np.argsort(keys)  # a sorted search is several times as fast
        places = np.empty(len(keys), np.intp)
        places[order] = np.searchsorted(self._pairs, keys[order])
        is_stored = self._pairs[places] == keys
        return np.append(pair_owners[is_stored], owners), np.append(places[is_stored] + self._first_pair, terms)

    def find(self, asked: Ints, are_stored: bool = False) -> PairIndices:
        """Return pairs of an asked row and a stored one, in the order of the asked rows. No row finds itself."""
        most = int(np.clip(self.budget // POSTINGS_PER_CANDIDATE, FEWEST_CANDIDATES, MOST_CANDIDATES))
        least_share = float(np.interp(most, (FEWEST_CANDIDATES, MOST_CANDIDATES), LEAST_SHARES))

        def search(some: slice) -> PairIndices:
            query, row = self.index.best(
                *self._terms(asked[some]), self.budget, most, least_share, some.start if are_stored else None
            )
            return asked[some][query], self.stored[row]

        found = map_with_progress(search, iter_slices(len(asked), BLOCK_POSTINGS // self.budget))
        left, right = (np.concatenate([np.empty(0, np.intp), *(pair[at] for pair in found)]) for at in (0, 1))
        return left, right
