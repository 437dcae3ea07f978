"""The base of every full scan, which keeps only the minimum score of each small block of stored rows.

The k-th lowest of those minima bounds the k-th distance, and only the row blocks within that bound are rescored row by
row. This avoids partitioning whole rows of the distance matrix, which is the slow step. On clustered data, a query
takes its bound from its nearest cell and prunes the regions beyond that bound.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import TOLERANCE, Floats, Ints, concatenate_fields, iter_row_slices, iter_slices
from mlkit.core.learn.kmeans import find_nearest_centers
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
from mlkit.core.search.candidates.regions import ScanRegions

MAX_TIES_PER_NEIGHBOR = 3
"""Ties of more rows than this per neighbour are deferred until the rare matches are scored. Set by hand."""
ASSUMED_ROWS_IN_RADIUS = 64
"""Assumed number of rows within a radius, for sizing row blocks. Set by hand."""
MIN_CELL_BLOCKS_PER_NEIGHBOR = 2
"""Minimum number of row blocks in a cell per neighbour; fewer would give loose initial limits. Set by hand."""
REGION_OVERHEAD_PAIRS = 400
"""Overhead of visiting a region, as a number of scored pairs. Set by timing unclustered tables."""
DEFAULT_BLOCK_MINIMA = 1 << 20
MAX_BLOCK_MINIMA = 1 << 24
"""Approximate number of minima per query block. The maximum applies with cells, which prune many. Set by timing."""


class ScanQueries(NamedTuple):
    """Queries prepared for a scan. The score of a pair is its raw score plus the query's offset.

    `vectors` has shape (queries, width), and the other arrays (queries,).
    """

    vectors: Floats
    offsets: Floats
    error: Floats
    """Approximate amount by which rounding tolerances may have lowered a score."""


class Scan(CandidateFilter):
    """A filter that scores every row of the unpruned regions, in `row_block_count` blocks of `row_block_size` rows."""

    relative_error: float
    pair_nanoseconds: float
    score_dtype: str

    def __init__(self, embedding: Embedding, k: int, cell_count: int, power: float) -> None:
        """Partition the rows into at most `cell_count` cells, with radii in the p-norm for p = `power`."""
        self.embedding = embedding
        row_count = len(embedding.points)
        # Larger row blocks leave fewer minima to search, but more rows to rescore.
        best_size = np.sqrt(
            row_count / (max(k or ASSUMED_ROWS_IN_RADIUS, 4) * (8 + 0.75 * len(embedding.source_columns)))
        )
        self.row_block_size = int(2 ** np.clip(np.round(np.log2(best_size)), 0, 5))
        self.regions = ScanRegions(
            embedding, power, cell_count, self.row_block_size, max(MIN_CELL_BLOCKS_PER_NEIGHBOR * k, 2)
        )
        self.row_block_count = len(self.regions.members)
        block_size = (MAX_BLOCK_MINIMA if cell_count > 1 else DEFAULT_BLOCK_MINIMA) // self.row_block_count
        block_size = int(np.clip(block_size, 256, 4096)) // 256 * 256
        self.block_size = max(1, min(block_size, MAX_BLOCK_MINIMA // self.row_block_count))

    def build_row_blocks(self, width: int, dtype: str, store: Callable[[Floats, Floats], None]) -> Floats:
        """Return the stored rows as (blocks, members, width), written in chunks by `store(rows, out)`.

        Padding repeats the first row of a block, and the search discards it.
        """
        stored = np.empty((self.row_block_count, self.row_block_size, width), dtype)

        def fill_blocks(span: slice) -> None:
            members = self.regions.members[span]
            rows = np.where(members < 0, members[:, :1], members)
            store(self.embedding.points.take(rows.ravel(), axis=0), stored[span].reshape(-1, width))

        parallel_map(fill_blocks, iter_row_slices(self.row_block_count, self.row_block_size * width))
        return stored

    def compute_min_scores(self, queries: Floats) -> tuple[Ints, Floats]:
        """Return each query's nearest cell, and the (regions, queries) limits below which a region is pruned."""
        cell, min_distances = self.regions.locate(queries)
        return cell, np.where(min_distances > 0, self.compute_max_score(min_distances), -np.finfo(float).max)

    def order_queries(self, queries: Floats, selected: Ints) -> Ints:
        """Return the query indices `selected` sorted by nearest cell, so that a block prunes the same regions."""
        if len(self.regions.centroids) < 2:
            return selected

        def assign_cells(span: slice) -> Ints:
            coords = self.embedding.embed(queries.take(selected[span], axis=0), are_queries=True)
            return find_nearest_centers(coords, self.regions.centroids)[0]

        return selected[
            np.argsort(
                np.concatenate(parallel_map(assign_cells, iter_row_slices(len(selected), queries.shape[1]))),
                kind="stable",
            )
        ]

    def start_search(self, queries: Floats) -> BatchSearch:
        return ScanSearch(self, queries)

    def add_unscored_pairs(self, queries: Floats, candidates: PairIndices) -> PairIndices:
        """Return `candidates` plus the pairs that the embedding adds."""
        return self.embedding.add_unscored_pairs(queries, candidates)

    @abstractmethod
    def compute_max_score(self, radius: Floats) -> Floats:
        """Return the highest score of two points at distance `radius`, as (queries,)."""

    @abstractmethod
    def prepare_queries(self, queries: Floats) -> ScanQueries:
        """Convert the (queries, columns) `queries` to the input of `compute_minima` and `rescore`."""

    @abstractmethod
    def compute_minima(self, vectors: Floats, region: int) -> Floats:
        """Return the minimum raw score in each row block of `region`, as (blocks, queries)."""

    @abstractmethod
    def rescore(self, vectors: Floats, block: Ints) -> Floats:
        """Return the raw scores of row block `block[i]` against `vectors[i]`, as (len(block), members)."""


class _Tile(NamedTuple):
    """The (blocks, queries) minima of one region for a subset of the queries."""

    region: int
    query: Ints
    minima: Floats


class _Hits(NamedTuple):
    """The row blocks whose minimum is within a query's limit, as (hits,) arrays."""

    query: Ints
    block: Ints
    minimum: Floats


class ScanSearch(BatchSearch):
    """A search that computes the minima of a region on demand, and rescores only the row blocks within a limit."""

    def __init__(self, scan: Scan, queries: Floats) -> None:
        self.scan = scan
        self.queries = queries
        self.prepared = scan.prepare_queries(queries)
        self.nearest_cell, self._pending_bounds = scan.compute_min_scores(queries)
        self._tiles: list[_Tile] = []
        self.nanoseconds = (
            len(queries) * len(scan.regions.centroids) * costs.estimate_scan_cell(len(scan.embedding.source_columns))
        )

    def compute_limits(self, distances: Floats) -> Floats:
        return self.scan.compute_max_score(self.scan.embedding.compute_radius(distances, self.queries))

    def _scan_region(self, region: int, query: Ints) -> Floats:
        """Compute, cache and return the minima of `region` for the query indices `query`."""
        minima = self.scan.compute_minima(self.prepared.vectors.take(query, axis=0), region)
        self._pending_bounds[region, query] = np.nan
        self._tiles.append(_Tile(region, query, minima))
        self.nanoseconds += (
            len(query) * (len(minima) * self.scan.row_block_size + REGION_OVERHEAD_PAIRS) * self.scan.pair_nanoseconds
        )
        return minima

    def _add_tolerance(self, scores: Floats) -> Floats:
        return np.asarray(np.maximum(scores, 0) * (1 + self.scan.relative_error + 8 * TOLERANCE) + self.prepared.error)

    def _compute_cell_minima(self, query: Ints, cell: int, k: int) -> Floats:
        """Return the minima of `cell` as (queries, about 24 * k or fewer), each taken over several row blocks."""
        tiles = [self._scan_region(region, query) for region in self.scan.regions.get_cell_regions(cell)]
        minima = tiles[0] if len(tiles) == 1 else np.vstack(tiles)
        group_size = max(1, len(minima) // (24 * k))
        return np.ascontiguousarray(
            minima[: len(minima) // group_size * group_size].reshape(group_size, -1, len(query)).min(axis=0).T
        )

    def _estimate_limits(self, k: int) -> Floats:
        """Return the (queries,) initial limits, from the regions of each query's nearest cell."""
        offsets = self.prepared.offsets
        kth, lowest, tie_score = np.full((3, len(self.queries)), np.inf)
        has_enough = self.scan.embedding.count_rare_matches(self.queries) >= k
        for cell in np.unique(self.nearest_cell).tolist():
            query = np.flatnonzero(self.nearest_cell == cell)
            minima = self._compute_cell_minima(query, cell, k)
            if k <= minima.shape[1]:
                kth[query] = np.partition(minima, k - 1)[:, k - 1]
            if has_enough.any() and MAX_TIES_PER_NEIGHBOR * k < minima.shape[1]:
                lowest[query], tie_score[query] = np.partition(minima, [0, MAX_TIES_PER_NEIGHBOR * k])[
                    :, [0, MAX_TIES_PER_NEIGHBOR * k]
                ].T
        limits = self._add_tolerance(kth + offsets)
        # Scores ignore rare-level matches, so many rows tie. If there are enough matches, the ties are deferred.
        is_deferred = has_enough & (tie_score + offsets <= limits) & np.isfinite(tie_score)
        return np.where(is_deferred, (lowest + offsets) * (1 - 1e-3) - self.prepared.error, limits)

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        k = max(k, min(k * self.scan.embedding.collision_factor, self.scan.row_block_count // 8))
        limits = np.minimum(self._estimate_limits(k), self.max_limits)
        hits = self._find_hits(limits)
        if len(self.scan.regions.centroids) > 1:
            # The last region holds the outlying rows, whose scores may be far too low.
            inner = np.flatnonzero(hits.block < self.scan.regions.block_slices[-1].start)
            query = hits.query[inner]
            kth = compute_kth_scores(query, hits.minimum[inner] + self.prepared.offsets[query], len(limits), k)
            limits = np.minimum(limits, self._add_tolerance(kth * (1 + 1e-6)))
            is_near = hits.minimum <= self._to_raw_scores(limits)[hits.query]
            hits = _Hits(hits.query[is_near], hits.block[is_near], hits.minimum[is_near])
        return limits, self._rescore_hits(hits, limits)

    def find_within(self, limits: Floats) -> PairIndices:
        return self._rescore_hits(self._find_hits(limits), limits)

    def _to_raw_scores(self, limits: Floats) -> Floats:
        """Convert `limits` to raw scores, rounding up."""
        return np.asarray(np.nextafter((limits - self.prepared.offsets).astype(self.scan.score_dtype), np.inf))

    def _find_hits(self, limits: Floats) -> _Hits:
        needs_scan = self._pending_bounds <= limits
        for region in np.flatnonzero(needs_scan.any(axis=1)).tolist():
            self._scan_region(region, np.flatnonzero(needs_scan[region]))
        raw_limits = self._to_raw_scores(limits)
        parts = [_Hits(self.nearest_cell[:0], self.nearest_cell[:0], raw_limits[:0])]
        hit_count = 0
        for region, query, minima in self._tiles:
            indices = np.flatnonzero(minima <= raw_limits.take(query))
            hit_count += len(indices)
            check_budget(hit_count, len(limits))
            block, column = np.divmod(indices, len(query))
            parts.append(
                _Hits(query.take(column), block + self.scan.regions.block_slices[region].start, minima.take(indices))
            )
        return _Hits(*concatenate_fields(parts))

    def _rescore_hits(self, hits: _Hits, limits: Floats) -> PairIndices:
        scan = self.scan
        query, block, _ = hits
        if scan.row_block_size == 1:
            return query, scan.regions.members[block, 0]
        vectors = self.prepared.vectors
        raw_limits = self._to_raw_scores(limits)
        parts = [np.empty(0, np.intp)]
        for span in iter_slices(len(query), PAIR_BUDGET // 2 // (scan.row_block_size * vectors.shape[1])):
            scores = scan.rescore(vectors.take(query[span], axis=0), block[span])
            parts.append(np.flatnonzero(scores <= raw_limits[query[span], None]) + span.start * scan.row_block_size)
            check_budget(sum(map(len, parts)), len(limits))
        self.nanoseconds += len(query) * scan.row_block_size * costs.estimate_rescored_pair(vectors.shape[1])
        hit, member = np.divmod(np.concatenate(parts), scan.row_block_size)
        row = scan.regions.members[block[hit], member]
        return query[hit[row >= 0]], row[row >= 0]
