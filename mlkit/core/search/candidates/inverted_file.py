"""An inverted file of k-means cells for --recall (Sivic and Zisserman, 2003): the only approximate filter."""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mlkit.core.arrays import (
    Floats,
    Ints,
    concatenate_fields,
    divide,
    dot_rows,
    iter_row_slices,
    iter_slices,
    pack_pairs,
    unpack_pairs,
)
from mlkit.core.learn.kmeans import find_nearest_centers, fit_coarse_centers, iter_center_scores
from mlkit.core.parallel import parallel_map
from mlkit.core.search import costs
from mlkit.core.search.candidates.base import (
    PAIR_BUDGET,
    BatchSearch,
    CandidateFilter,
    PairIndices,
    check_budget,
    compute_kth_scores,
)
from mlkit.core.search.candidates.embedding import Embedding

REGION_COUNT = 128
"""Number of regions into which cells are clustered. A region's queries share a block, hence cells. Set by hand."""
MAX_SCORES_PER_PRODUCT = 1 << 19
"""Approximate maximum number of scores from one matrix product. Set by hand."""
TIE_TOLERANCE = 1e-3
"""Relative tolerance within which scores may belong to rows at the same distance. Set by hand."""


class ProbeParams(NamedTuple):
    """The parameters that control how widely a query probes the cells."""

    radius: float
    """How far a probed centroid's squared distance may exceed the nearest one's, in variances of the nearest cell."""
    oversampling: int = 1
    """Number of candidates per neighbour, for a metric that the coordinates only approximate."""


def _iter_runs(keys: Ints) -> Iterator[tuple[int, slice]]:
    """Return each distinct value of the sorted `keys` with the slice that it occupies."""
    offsets = [*np.flatnonzero(np.diff(keys, prepend=-1)).tolist(), len(keys)]
    return ((keys[start], slice(start, stop)) for start, stop in pairwise(offsets))


class InvertedFileFilter(CandidateFilter):
    """An inverted file of [-2x, |x|^2, 1] by cell, so that a product with [q, 1, offset] scores a cell's queries."""

    block_size = 16384
    """Maximum number of queries per block. Set by hand."""
    probe_params = ProbeParams(0)

    def __init__(self, embedding: Embedding, cell_count: int) -> None:
        self.embedding = embedding
        points = embedding.points
        coords = np.empty((len(points), len(embedding.source_columns)), np.float32)
        slack = np.zeros(len(points), np.float32)

        def embed_rows(span: slice) -> None:
            coords[span] = embedding.embed(points[span], are_queries=False)
            if (row_slack := embedding.compute_slack(points[span])) is not None:
                slack[span] = row_slack.sum(axis=1)

        parallel_map(embed_rows, iter_row_slices(*coords.shape))
        self.centroids = fit_coarse_centers(coords, cell_count)
        self.region_centroids = fit_coarse_centers(self.centroids, min(REGION_COUNT, len(self.centroids)))
        self.centroids = self.centroids[
            np.argsort(find_nearest_centers(self.centroids, self.region_centroids)[0], kind="stable")
        ]
        self.cell_ids, squares = find_nearest_centers(coords, self.centroids)
        self.sizes = np.bincount(self.cell_ids, minlength=len(self.centroids))
        self.cell_offsets = np.append(0, np.cumsum(self.sizes))
        variances = divide(np.bincount(self.cell_ids, squares, len(self.centroids)), self.sizes, 0)
        self.variances = np.maximum(variances, np.quantile(variances, 0.1) + 1e-20).astype(np.float32)
        self.rows = np.argsort(self.cell_ids, kind="stable")
        self.stored = np.ones((coords.shape[1] + 2, len(points)), np.float32)

        def store_rows(span: slice) -> None:
            rows = coords.take(self.rows[span], axis=0)
            self.stored[:-2, span] = -2 * rows.T
            self.stored[-2, span] = dot_rows(rows, rows) + slack[self.rows[span]]

        parallel_map(store_rows, iter_row_slices(*coords.shape))

    def with_probe_params(self, probe_params: ProbeParams) -> Self:
        """Return a filter that shares these cells and searches them with `probe_params`."""
        tuned = copy(self)
        tuned.probe_params = probe_params
        return tuned

    def embed(self, queries: Floats) -> Floats:
        """Return the float32 coordinates of `queries`, as (queries, coordinates)."""
        return self.embedding.embed(queries, are_queries=True).astype(np.float32)

    def compute_required_radii(self, queries: Floats, query: Ints, row: Ints) -> Floats:
        """Return the minimum probe radius at which each `query` probes the cell of its `row`, as (pairs,)."""
        coords = self.embed(queries)
        nearest_cell, nearest_squares = find_nearest_centers(coords, self.centroids)
        offsets = coords[query] - self.centroids[self.cell_ids[row]]
        return np.asarray((dot_rows(offsets, offsets) - nearest_squares[query]) / self.variances[nearest_cell[query]])

    def order_queries(self, queries: Floats, selected: Ints) -> Ints:
        """Return the query indices `selected` sorted by region."""

        def assign_regions(span: slice) -> Ints:
            return find_nearest_centers(self.embed(queries.take(selected[span], axis=0)), self.region_centroids)[0]

        return selected[
            np.argsort(
                np.concatenate(parallel_map(assign_regions, iter_slices(len(selected), self.block_size))), kind="stable"
            )
        ]

    def start_search(self, queries: Floats) -> BatchSearch:
        return _InvertedFileSearch(self, queries)

    def add_unscored_pairs(self, queries: Floats, candidates: PairIndices) -> PairIndices:
        """Return `candidates` plus the pairs that the embedding adds."""
        return self.embedding.add_unscored_pairs(queries, candidates)


class _InvertedFileSearch(BatchSearch):
    def __init__(self, index: InvertedFileFilter, queries: Floats) -> None:
        self.index = index
        self.queries = queries
        coords = index.embed(queries)
        self.squares = dot_rows(coords, coords)
        self.vectors = np.hstack([coords, np.ones_like(coords[:, :1]), self.squares[:, None]])
        self.nearest_cell = np.empty(len(queries), np.intp)
        probes = []
        cell_count = len(index.centroids)
        for span, scores in iter_center_scores(coords, index.centroids):
            nearest_cell = self.nearest_cell[span] = scores.argmin(axis=1)
            max_scores = (
                scores[np.arange(len(nearest_cell)), nearest_cell]
                + np.float32(index.probe_params.radius) * index.variances[nearest_cell]
            )
            query, cell = np.divmod(np.flatnonzero(scores <= max_scores[:, None]), cell_count)
            probes.append(pack_pairs(cell, query + span.start))
            check_budget(sum(map(len, probes)), len(queries), 4 * PAIR_BUDGET)
        self.probed_cells, self.probe_queries = unpack_pairs(np.sort(np.concatenate(probes)))
        pair_count = len(queries) * cell_count + index.sizes[self.probed_cells].sum()
        self.nanoseconds = pair_count * costs.estimate_cell_pair(self.vectors.shape[1])

    def compute_limits(self, distances: Floats) -> Floats:
        return np.asarray(self.index.embedding.compute_radius(distances, self.queries) ** 2)

    def _compute_tolerance(self, limits: Floats) -> Floats:
        return np.asarray(TIE_TOLERANCE * np.abs(limits) + 1e-5 * self.squares + 1e-11)

    def _score_within(self, limits: Floats) -> tuple[Ints, Ints, Floats]:
        index = self.index
        vectors = self.vectors.copy()
        probe_queries = self.probe_queries
        limits = np.minimum(limits + self._compute_tolerance(limits), 1e30)
        vectors[:, -1] -= limits
        hits = [np.empty(0, np.intp)]
        excess = [np.empty(0)]
        origins = [(0, 0, 1)]
        total = 0
        offsets = index.cell_offsets.tolist()
        for cell, run in _iter_runs(self.probed_cells):
            stored = index.stored[:, offsets[cell] : offsets[cell + 1]]
            for first in range(run.start, run.stop, step := max(1, MAX_SCORES_PER_PRODUCT // (stored.shape[1] + 1))):
                scores = (vectors.take(probe_queries[first : min(first + step, run.stop)], axis=0) @ stored).ravel()
                hits.append((scores <= 0).nonzero()[0])
                excess.append(scores.take(hits[-1]))
                origins.append((first, offsets[cell], stored.shape[1]))
                check_budget(total := total + len(hits[-1]), len(limits), 4 * PAIR_BUDGET)
        first_probes, first_rows, sizes = np.repeat(np.array(origins).T, list(map(len, hits)), axis=1)
        probe, member = np.divmod(np.concatenate(hits), sizes)
        query = probe_queries.take(first_probes + probe)
        self.nanoseconds += costs.TREE_HIT_NS * total
        return query, index.rows.take(first_rows + member), np.concatenate(excess) + limits.take(query)

    def find_within(self, limits: Floats) -> PairIndices:
        query, row, _ = self._score_within(limits)
        check_budget(len(query), len(limits))
        return query, row

    def _score_nearest_cells(self, queries: Ints, candidate_count: int) -> Iterator[tuple[Ints, int, Floats]]:
        """Yield batches of query indices, an offset into the stored rows, and the scores of the rows from there.

        The rows are those of the queries' nearest cell, extended into adjacent cells if it is small.
        """
        index = self.index
        order = queries[np.argsort(self.nearest_cell[queries], kind="stable")]
        for cell, run in _iter_runs(self.nearest_cell[order]):
            size = min(max(index.sizes[cell], 8 * candidate_count), len(index.rows))
            start = min(index.cell_offsets[cell], len(index.rows) - size)
            for span in iter_slices(run.stop - run.start, MAX_SCORES_PER_PRODUCT // size):
                yield order[run][span], start, self.vectors[order[run][span]] @ index.stored[:, start : start + size]

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        """Return infinite limits, which rule out a second pass, and the best pairs in the probed cells."""
        candidate_count = min(k * self.index.probe_params.oversampling, len(self.index.rows))
        query_count = len(self.queries)
        check_budget(candidate_count * query_count, query_count)
        limits = np.empty(query_count)
        for query_indices, _, scores in self._score_nearest_cells(np.arange(query_count), candidate_count):
            limits[query_indices] = np.partition(scores, candidate_count - 1)[:, candidate_count - 1]
        query, row, scores = self._score_within(limits)
        kth = compute_kth_scores(query, scores, query_count, candidate_count)
        near = np.flatnonzero(
            (scores <= (kth + self._compute_tolerance(kth)).take(query)) & np.isfinite(kth).take(query)
        )
        check_budget(len(near), query_count)
        parts = [(query[near], row[near])]
        for query_indices, start, scores in self._score_nearest_cells(np.flatnonzero(np.isinf(kth)), candidate_count):
            best = np.argpartition(scores, candidate_count - 1)[:, :candidate_count]
            parts.append((np.repeat(query_indices, candidate_count), self.index.rows[start + best.ravel()]))
        query, row = concatenate_fields(parts)
        return np.full(query_count, np.inf), (query, row)
