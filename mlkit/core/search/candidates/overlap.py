"""An inverted index that proposes the rows sharing rare terms with a query's text (Bayardo and others, 2007).

A row at a given cosine must share a minimum term weight with the query, and therefore some of its rarest terms, which
have the highest weights. The long posting lists of common terms are not read.
"""

import numpy as np

from mlkit.core.arrays import (
    AnyArray,
    Floats,
    Ints,
    Mask,
    argsort_within_groups,
    compute_offsets,
    divide,
    enumerate_within_groups,
    pack_pairs,
    unpack_pairs,
)
from mlkit.core.distance.space import DifferenceSpace
from mlkit.core.search import costs
from mlkit.core.search.candidates.base import BatchSearch, CandidateFilter, PairIndices, check_budget

POSTINGS_BUDGET = 1 << 22
"""Maximum number of postings read per query block, which bounds its memory. Set by hand."""
FIRST_PASS_POSTINGS = 400
"""Approximate number of postings that the first pass reads per requested neighbour. Set by hand."""
FIRST_PASS_WEIGHT_FRACTION = 0.5
"""Minimum fraction of the query's weight that the first pass reads. Set by timing names, product titles and reviews."""
FIRST_PASS_EXTRA_ROWS = 4
"""Number of rows that the first pass proposes in addition to 2 * k. Set by hand."""
MAX_UNREAD_FRACTION = 0.7
"""Maximum weight of the unread terms, as a fraction of the required overlap.

Any value below 1 is exact; a lower one prunes the rows that share a term by chance. Set by timing names, product titles
and reviews.
"""
MAX_DENSE_PAIRS_PER_POSTING = 16
"""Up to this number of pairs per posting, a dense accumulator is faster than sorting the postings. Set by timing."""
LIMIT_TOLERANCE = 1e-9
"""Amount by which limits are widened, so that rounding loses no pair. Set by hand."""


class OverlapFilter(CandidateFilter):
    """A posting list per term, for the cosine distance between sets whose members are sorted by descending weight."""

    block_size = 32
    """Maximum number of queries per block. Set by timing."""

    def __init__(self, space: DifferenceSpace, points: Floats, column: int) -> None:
        self.space = space
        self.column = column
        self.distance = space.axes.set_distances[column]
        self.row_count = len(points)
        observed_rows = np.flatnonzero(~np.isnan(points[:, column]))
        codes = points[observed_rows, column].astype(np.intp)
        self.set_weights = np.zeros(self.row_count)
        self.set_weights[observed_rows] = self.distance.set_weights[codes]
        self.min_set_weight = self.set_weights[observed_rows].min(initial=self.set_weights.max())
        owner, members = self.distance.sets.gather_members(codes)
        self.postings = unpack_pairs(np.sort(pack_pairs(members, observed_rows[owner])))[1].astype(np.int32)
        self.lengths = np.bincount(members, minlength=self.distance.sets.universe_size)
        self.starts = compute_offsets(self.lengths)

    def start_search(self, queries: Floats) -> BatchSearch:
        return _OverlapSearch(self, queries)


class _OverlapSearch(BatchSearch):
    """A search whose scores bound the cosine distance. An entry is a query with one of its indexed terms."""

    def __init__(self, index: OverlapFilter, queries: Floats) -> None:
        self.index = index
        self.query_count = len(queries)
        self.observed_counts = index.space.count_present_columns(queries)
        codes = np.nan_to_num(queries[:, index.column]).astype(np.intp)
        self.set_weights = index.distance.set_weights[codes] * ~np.isnan(queries[:, index.column])
        query, members = index.distance.sets.gather_members(codes)
        is_entry = (index.lengths[members] > 0) & (self.set_weights[query] > 0)
        self.query = query[is_entry]
        self.members = members[is_entry]
        self.weights = index.distance.weights[self.members]
        self.query_starts = compute_offsets(np.bincount(self.query, minlength=self.query_count))
        self.prefix_weights = self._sum_preceding(self.weights)
        self.suffix_weights = self._sum_by_query(self.weights)[self.query] - self.prefix_weights

    def _sum_by_query(self, values: Floats | Mask) -> Floats:
        """Sum the (entries,) `values` by query, giving (queries,)."""
        sums: AnyArray = np.bincount(self.query, values, self.query_count)
        return sums

    def _sum_preceding(self, values: AnyArray) -> AnyArray:
        """Return the exclusive prefix sum of `values` within each query, as (entries,)."""
        cumulative = compute_offsets(values)
        return np.asarray(cumulative - cumulative[self.query_starts[self.query]])

    def compute_limits(self, distances: Floats) -> Floats:
        space = self.index.space
        limits = divide(
            space.distances_to_norms(distances, self.observed_counts), space.axes.factors[self.index.column], 1
        )
        return np.where(self.set_weights > 0, limits + LIMIT_TOLERANCE, 1)

    def _find_overlaps(self, is_read: Mask, min_overlap: Floats) -> tuple[Ints, Ints, Floats]:
        """Return the pairs whose overlap on the entries read may exceed the (queries,) `min_overlap`, with a bound."""
        index = self.index
        row_count = index.row_count
        members = self.members[is_read]
        lengths = index.lengths[members]
        check_budget(lengths.sum(), self.query_count, POSTINGS_BUDGET)
        self.nanoseconds += costs.POSTING_NS * lengths.sum()
        pair_count = self.query_count * row_count
        positions = np.repeat(index.starts[members] - compute_offsets(lengths), lengths)
        positions += np.arange(len(positions))
        keys: Ints = index.postings.take(positions)
        keys = keys + np.repeat(
            (self.query[is_read] * row_count).astype(np.int32 if pair_count < 2**31 else np.int64), lengths
        )
        if MAX_DENSE_PAIRS_PER_POSTING * len(keys) > pair_count:
            overlap: AnyArray = np.bincount(keys, np.repeat(self.weights[is_read], lengths), pair_count)
            keys = np.flatnonzero(overlap.reshape(self.query_count, row_count) > min_overlap[:, None])
            return keys // row_count, keys % row_count, overlap[keys]
        # Counting is faster than summing weights: n shared terms weigh at most as much as the query's top n.
        max_overlap = self.prefix_weights + self.weights
        insufficient_counts = self._sum_by_query(is_read & (max_overlap <= min_overlap[self.query]))
        repeats = int(insufficient_counts[self.query[is_read]].min(initial=len(keys)))
        keys.sort()
        keys = keys[repeats:][keys[repeats:] == keys[:-repeats]] if repeats else keys
        run_starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        query, row = np.divmod(keys[run_starts].astype(np.intp), row_count)
        return query, row, max_overlap[self.query_starts[query] + np.diff(run_starts, append=len(keys)) + (repeats - 1)]

    def find_within(self, limits: Floats) -> PairIndices:
        index = self.index
        unbounded = np.flatnonzero(limits >= 1)
        check_budget(len(unbounded) * index.row_count, self.query_count)
        # A row's weight is at least its overlap, and at least the minimum row weight.
        scaled_cosine = (1 - limits.clip(0, 1)) * np.sqrt(self.set_weights)
        required_overlap = scaled_cosine * np.maximum(scaled_cosine, np.sqrt(index.min_set_weight))
        is_read = ((limits >= 0) & (limits < 1))[self.query] & (
            self.suffix_weights > MAX_UNREAD_FRACTION * required_overlap[self.query]
        )
        unread = self._sum_by_query(self.weights * ~is_read)
        query, row, overlap = self._find_overlaps(is_read, np.maximum(required_overlap - unread, 0))
        row_weights = index.set_weights[row]
        near = np.flatnonzero(
            np.minimum(overlap + unread[query], row_weights) >= scaled_cosine[query] * np.sqrt(row_weights)
        )
        check_budget(len(near), self.query_count)
        unbounded_query = np.repeat(unbounded, index.row_count)
        unbounded_row = np.tile(np.arange(index.row_count), len(unbounded))
        return np.append(query[near], unbounded_query), np.append(row[near], unbounded_row)

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        """Return limits of -inf, which force a second pass, and the rows that share the most rare terms."""
        is_read = self._sum_preceding(self.index.lengths[self.members]) < FIRST_PASS_POSTINGS * k
        is_read |= self.prefix_weights < FIRST_PASS_WEIGHT_FRACTION * (self.prefix_weights + self.suffix_weights)
        # Most rows share one term by chance, so they are used only for a query with too few other candidates.
        matches = self._find_overlaps(is_read, self._sum_by_query(self.weights * (self.prefix_weights == 0)))
        has_too_few = np.bincount(matches[0], minlength=self.query_count) < k
        is_kept = ~has_too_few[matches[0]]
        query, row, overlap = matches[0][is_kept], matches[1][is_kept], matches[2][is_kept]
        if has_too_few.any():
            extra_query, extra_row, extra_overlap = self._find_overlaps(
                is_read & has_too_few[self.query], np.zeros(self.query_count)
            )
            query, row = np.append(query, extra_query), np.append(row, extra_row)
            overlap = np.append(overlap, extra_overlap)
        order = argsort_within_groups(query, -overlap / np.sqrt(self.index.set_weights[row]))
        best = order[enumerate_within_groups(query[order]) < 2 * k + FIRST_PASS_EXTRA_ROWS]
        return np.full(self.query_count, -np.inf), (query[best], row[best])
