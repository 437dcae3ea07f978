"""The candidate filter interface.

A filter scores each pair of a query and a stored row. Invariant: a pair at distance d either scores at most
`compute_limits(d)`, including rounding error, or is added by `add_unscored_pairs`. Only the inverted file of --recall
is exempt.
"""

from abc import ABC, abstractmethod

import numpy as np

from mlkit.core.arrays import Floats, Ints, compute_offsets, pack_pairs, sort_unique, unpack_pairs

PAIR_BUDGET = 1 << 19
"""Maximum number of candidates per query block, which bounds the memory of a search. Set by hand."""

PairIndices = tuple[Ints, Ints]
"""Query indices and stored row indices, each (pairs,)."""


class TooManyCandidatesError(Exception):
    """The query block exceeds its candidate budget and must be split."""


def check_budget(pair_count: int, query_count: int, budget: int = PAIR_BUDGET) -> None:
    """Raise `TooManyCandidatesError` if `pair_count` exceeds `budget` and the block can still be split."""
    if pair_count > budget and query_count > 1:
        raise TooManyCandidatesError


def deduplicate_pairs(query: Ints, row: Ints) -> PairIndices:
    """Return the unique pairs, sorted by query and then by row."""
    return unpack_pairs(sort_unique(pack_pairs(query, row)))


def compute_kth_scores(query: Ints, scores: Floats, query_count: int, k: int) -> Floats:
    """Return the `k`-th lowest score of each query, as (queries,), or infinity if it has fewer than `k`.

    Scores are rounded to float32 and clipped below at 0.
    """
    keys = np.sort(pack_pairs(query, np.maximum(scores, 0).astype(np.float32).view(np.uint32)))
    lengths = np.bincount(query, minlength=query_count)
    kth = np.full(query_count, np.inf)
    has_k_scores = lengths >= k
    kth[has_k_scores] = keys[compute_offsets(lengths)[has_k_scores] + k - 1].astype(np.uint32).view(np.float32)
    return kth


class BatchSearch(ABC):
    """The state of a filter's search for one block of queries."""

    nanoseconds: float = 0.0
    """A rough, deterministic estimate of the time spent so far, used to compare filters."""
    max_limits: Floats | float = np.inf
    """Upper bound on the limits that `find_nearest` needs to return."""

    @abstractmethod
    def compute_limits(self, distances: Floats) -> Floats:
        """Return the highest possible score of a row at each of the (queries,) `distances`."""

    @abstractmethod
    def find_within(self, limits: Floats) -> PairIndices:
        """Return a superset of the pairs whose score is at most their query's value in `limits`."""

    @abstractmethod
    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        """Return (queries,) limits that probably include the `k` nearest rows, and the pairs within them."""


class CandidateFilter(ABC):
    """The stored rows in a form that is cheap to score, against up to `block_size` queries at a time."""

    block_size: int

    @abstractmethod
    def start_search(self, queries: Floats) -> BatchSearch:
        """Return the search state for one (queries, columns) block."""

    def order_queries(self, queries: Floats, selected: Ints) -> Ints:
        """Return the query indices `selected` in the order in which to search them."""
        return selected

    def add_unscored_pairs(self, queries: Floats, candidates: PairIndices) -> PairIndices:
        """Return `candidates` plus the pairs for which the score is not a valid bound."""
        return candidates


class BruteForce(CandidateFilter, BatchSearch):
    """A filter that proposes every pair, for very small jobs and for metrics without a lower bound."""

    def __init__(self, row_count: int, query_count: int = 0) -> None:
        self.row_count = row_count
        self.query_count = query_count
        self.block_size = max(1, PAIR_BUDGET // row_count)

    def start_search(self, queries: Floats) -> BatchSearch:
        return BruteForce(self.row_count, len(queries))

    def compute_limits(self, distances: Floats) -> Floats:
        return distances

    def find_within(self, limits: Floats) -> PairIndices:
        return np.divmod(np.arange(self.query_count * self.row_count), self.row_count)

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        limits = np.full(self.query_count, np.inf)
        return limits, self.find_within(limits)
