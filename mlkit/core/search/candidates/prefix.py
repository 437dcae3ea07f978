"""Prefix filtering for tag sets: an inverted index sorted by set weight (Xiao and others, 2008).

A row whose first shared member is the query's i-th can share only the members from i on, which bounds the row's weight,
so only a prefix of each posting list is read. Rows of equal weight that share only that member tie; long runs of them
are proposed as tie lists and pooled.
"""

from collections.abc import Iterator

import numpy as np

from mlkit.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    concatenate_fields,
    divide,
    expand_ranges,
    iter_row_slices,
    pack_pairs,
    unpack_pairs,
)
from mlkit.core.distance.space import DifferenceSpace, MetricSpace
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.lazy import lazy
from mlkit.core.search import costs
from mlkit.core.search.candidates.base import BatchSearch, CandidateFilter, PairIndices, check_budget, deduplicate_pairs
from mlkit.core.search.candidates.levels import MIN_TIE_COUNT
from mlkit.core.search.candidates.overlap import LIMIT_TOLERANCE, POSTINGS_BUDGET

BLOCK_SIZE = 512
POOLED_BLOCK_SIZE = 2048
"""Maximum number of queries per block. Pooling leaves fewer pairs per query, so more fit. Set by timing."""
WORD_BITS = 64
"""Number of bits in a signature word, which is a uint64."""


def _hash_to_bits(members: Ints) -> Ints:
    """Hash each of `members` to one bit in each of two words, giving (2, members)."""
    return np.asarray(np.uint64(1) << (np.array(np.divmod(members, WORD_BITS)[::-1]) % WORD_BITS).astype(np.uint64))


def _compute_signatures(owner: Ints, members: Ints, set_count: int) -> Ints:
    """Return the (2, sets) bit signatures. Sets that share a member share a bit in both words."""
    words = np.zeros((2, set_count), np.uint64)
    for word, bits in zip(words, _hash_to_bits(members), strict=True):
        np.bitwise_or.at(word, owner, bits)
    return words


class PrefixFilter(CandidateFilter):
    """A posting list per member, sorted by set weight, plus one list of all rows whose set is not missing."""

    def __init__(self, space: DifferenceSpace, points: Floats, column: int, is_pooled: bool = False) -> None:
        self.space = space
        self.points = points
        self.is_pooled = is_pooled
        self.block_size = POOLED_BLOCK_SIZE if is_pooled else BLOCK_SIZE
        self.column = column
        self.distance = space.axes.set_distances[column]
        is_missing = np.isnan(points[:, column])
        sets = self.distance.sets
        codes = points[~is_missing, column].astype(np.intp)
        by_weight = np.argsort(self.distance.set_weights[codes], kind="stable")
        codes = codes[by_weight]
        rows = np.flatnonzero(~is_missing)[by_weight]
        self.missing_rows = np.flatnonzero(is_missing)
        self.set_weights = self.distance.set_weights[codes]
        rank, members = sets.gather_members(codes)
        signatures = _compute_signatures(rank, members, len(codes))
        lists = np.append(members, np.full(len(rows), sets.universe_size))
        self.postings = np.sort(pack_pairs(lists, np.append(rank, np.arange(len(rows)))))
        self.starts = compute_offsets(np.bincount(lists, minlength=sets.universe_size + 1))
        _, ranks = unpack_pairs(self.postings)
        self.posted_rows = rows[ranks]
        self.posted_signatures = signatures.take(ranks, axis=1)

    @lazy
    def run_starts(self) -> Ints:
        """The start of each run of equal weight in the posting lists, followed by the end of the last run."""
        lists, ranks = unpack_pairs(self.postings)
        is_new = (np.diff(lists) > 0) | (np.diff(self.set_weights[ranks]) > 0)
        return np.flatnonzero(np.concatenate([[True], is_new, [True]]))

    def start_search(self, queries: Floats) -> BatchSearch:
        return _PrefixSearch(self, queries)

    def count_prefix_rows(self, lists: Ints, max_weights: Floats) -> Ints:
        """Return the number of rows in each of `lists` whose weight is at most `max_weights`, as (lists,)."""
        ranks = np.searchsorted(self.set_weights, max_weights, "right")
        return np.asarray(np.searchsorted(self.postings, pack_pairs(lists, ranks)) - self.starts[lists])


def find_tied_runs(space: MetricSpace, points: Floats) -> SparseSets | None:
    """Return the tied runs of the distinct `points` if they are long, or else None. Members must have equal weights."""
    assert isinstance(space, DifferenceSpace)
    distance = space.axes.set_distances[0]
    assert distance.frequencies is not None
    if len(np.unique(distance.weights[distance.frequencies > 0])) != 1 or np.isnan(points).all():
        return None
    index = PrefixFilter(space, points, 0)
    lengths = np.diff(index.run_starts)
    with_members = lengths[index.run_starts[:-1] < index.starts[-1]]
    if (with_members**2).sum() < MIN_TIE_COUNT * len(points):
        return None
    return SparseSets.from_pairs(np.repeat(np.arange(len(lengths)), lengths), index.posted_rows, len(lengths))


class _PrefixSearch(BatchSearch):
    """A search over entries: a query with one of its members, or with the zero-weight list of all rows."""

    def __init__(self, index: PrefixFilter, queries: Floats) -> None:
        self.index = index
        self.observed_counts = index.space.count_present_columns(queries)
        distance = index.distance
        query_count = len(queries)
        self.is_observed = ~np.isnan(queries[:, index.column])
        self.codes = np.nan_to_num(queries[:, index.column]).astype(np.intp)
        query, members = distance.sets.gather_members(self.codes)
        weights = distance.weights[members]
        ends = np.cumsum(distance.sets.sizes[self.codes])
        cumulative = np.cumsum(weights)
        self.query = np.append(query, np.arange(query_count))
        self.lists = np.append(members, np.full(query_count, distance.sets.universe_size))
        self.weights = np.pad(weights, (0, query_count))
        self.suffix_weights = np.pad(cumulative[ends[query] - 1] - cumulative + weights, (0, query_count))
        entry, suffix = expand_ranges(np.arange(len(query)) + 1, ends[query] - 1 - np.arange(len(query)))
        self.suffix_signatures = _compute_signatures(entry, members[suffix], len(self.query))
        self.tolerance = LIMIT_TOLERANCE * (1 + cumulative[-1:].sum()) if distance.form == "sum" else LIMIT_TOLERANCE

    def compute_limits(self, distances: Floats) -> Floats:
        index = self.index
        norms = divide(
            index.space.distances_to_norms(distances, self.observed_counts), index.space.axes.factors[index.column]
        )
        limits = norms**index.distance.power * (1 + LIMIT_TOLERANCE) + self.tolerance
        return np.where(self.is_observed & ~np.isnan(limits), limits, np.inf)

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        """Return limits of -inf, which force a second pass, and the `k` lowest-weight rows of each list."""
        index = self.index
        lengths = np.minimum(index.count_prefix_rows(self.lists, np.full(len(self.lists), np.inf)), k)
        entry, positions = expand_ranges(index.starts[self.lists], lengths)
        return np.full(len(self.codes), -np.inf), deduplicate_pairs(self.query[entry], index.posted_rows[positions])

    def _iter_suffix_matches(self, starts: Ints, stops: Ints) -> Iterator[PairIndices]:
        """Yield the rows between the (entries,) offsets `starts` and `stops` that may also share a later member."""
        index = self.index
        lengths = (stops - starts) * (self.suffix_signatures[0] > 0)
        for span in iter_row_slices(len(lengths), int(lengths.sum()) // len(lengths) + 1):
            entry, positions = expand_ranges(index.starts[self.lists[span]] + starts[span], lengths[span])
            for row_words, query_words in zip(index.posted_signatures, self.suffix_signatures[:, span], strict=True):
                may_share = np.flatnonzero(row_words.take(positions) & query_words.take(entry) != 0)
                entry, positions = entry.take(may_share), positions.take(may_share)
            query: Ints = self.query[span][entry]
            row: Ints = index.posted_rows[positions]
            if index.is_pooled:  # each false positive would split a pool
                codes = index.points[row, index.column].astype(np.intp)
                shared = index.distance.sets.sum_intersections(self.codes[query], codes, index.distance.weights)
                query, row = (values[shared > self.weights[span][entry]] for values in (query, row))
            yield query, row

    def find_within(self, limits: Floats) -> PairIndices:
        index = self.index
        distance = self.index.distance
        query_weights = distance.set_weights[self.codes][self.query]
        limit = limits[self.query]
        can_be_first = distance.score(self.suffix_weights, query_weights, self.suffix_weights) <= limit
        lengths = (
            index.count_prefix_rows(self.lists, distance.compute_max_weights(limit, self.suffix_weights, query_weights))
            * can_be_first
        )
        check_budget(lengths.sum(), len(limits), POSTINGS_BUDGET)
        self.nanoseconds += costs.POSTING_NS * lengths.sum()
        # Beyond these offsets, a row must also share a later member.
        certain = np.minimum(
            index.count_prefix_rows(self.lists, distance.compute_max_weights(limit, self.weights, query_weights)),
            lengths,
        )
        pooled = certain * index.is_pooled
        # If rows with no shared member are in range, only they are pooled, and all other rows are exceptions.
        pooled[: -len(limits)] *= certain[-len(limits) :][self.query[: -len(limits)]] == 0
        entry, positions = expand_ranges(index.starts[self.lists], certain - pooled)
        parts = [
            (self.query[entry], index.posted_rows[positions]),
            *self._iter_suffix_matches(certain - pooled, lengths),
        ]
        if index.is_pooled:
            first, last = (np.searchsorted(index.run_starts, index.starts[self.lists] + end) for end in (0, pooled))
            entry, run = expand_ranges(first, last - first)
            parts.append((self.query[entry], len(index.points) + run))
        query, row = concatenate_fields(parts)
        missing_rows = index.missing_rows
        near_missing = np.flatnonzero(distance.missing_scores[self.codes] <= limits)
        check_budget(len(query) + len(missing_rows) * len(near_missing), len(limits))
        return deduplicate_pairs(
            np.append(query, np.repeat(near_missing, len(missing_rows))),
            np.append(row, np.tile(missing_rows, len(near_missing))),
        )
