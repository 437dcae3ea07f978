"""Scans by matrix product: squared distances, and angles over the observed columns of a query."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, divide, dot_rows, iter_slices
from mlkit.core.search import costs
from mlkit.core.search.candidates.embedding import AngleEmbedding, Embedding
from mlkit.core.search.candidates.scan import Scan, ScanQueries

MAX_TILE_QUERIES = 1024
"""Maximum number of queries per tile. Set by timing."""
TILE_SCORES = 3 << 18
"""Approximate number of scores per tile. Set by timing.

Smaller tiles fit a faster cache, but their calls are so short that threads contend for the GIL.
"""


def compute_rounding_tolerance(term_count: int, dtype: str) -> float:
    """Return a bound on the error of |x|^2 - 2 q.x + |q|^2, relative to |x|^2 + |q|^2."""
    return float((term_count + 8) * np.finfo(dtype).eps)


class ProductScan(Scan):
    """A scan that stores [-2x, |x|^2], so that one product with [q, 1] scores a tile.

    The squares of each of `masked_columns`, where queries may have missing values, are stored separately.
    """

    def __init__(self, embedding: Embedding, k: int, dtype: str, masked_columns: Ints, cell_count: int = 0) -> None:
        super().__init__(embedding, k, cell_count, power=2)
        self.dtype = self.score_dtype = dtype
        self.masked_columns = masked_columns
        self._to_masked = (embedding.source_columns[:, None] == masked_columns).astype(float)
        width = self._compute_width()
        self.tolerance = compute_rounding_tolerance(width, dtype)
        self.relative_error = 4 * self.tolerance
        self.pair_nanoseconds = costs.estimate_product_pair(width, np.dtype(dtype).itemsize)
        self.stored = self.build_row_blocks(width, dtype, self._store_rows)

    def _compute_width(self) -> int:
        return len(self.embedding.source_columns) + len(self.masked_columns) + 1

    def _store_rows(self, rows: Floats, out: Floats) -> None:
        coords = self.embedding.embed(rows, are_queries=False)
        slack = self.embedding.compute_slack(rows)
        np.multiply(coords, -2, out=out[:, : coords.shape[1]], casting="same_kind")
        if len(self.masked_columns):
            squares = coords**2 @ self._to_masked
            coords[:, self._to_masked.any(axis=1)] = 0
            if slack is not None:
                squares += slack[:, self.masked_columns]
                slack[:, self.masked_columns] = 0
            out[:, coords.shape[1] : -1] = squares * (1 - self.tolerance)
        # The tolerance is per row, so that one huge value does not loosen the bounds of other rows.
        out[:, -1] = (dot_rows(coords, coords) + (0 if slack is None else slack.sum(axis=1))) * (1 - self.tolerance)

    def compute_max_score(self, radius: Floats) -> Floats:
        return np.asarray(radius**2 + 1e-30)

    def prepare_queries(self, queries: Floats) -> ScanQueries:
        coords = self.embedding.embed(queries, are_queries=True)
        vectors = np.ones((len(queries), self.stored.shape[2]), self.dtype)
        vectors[:, : coords.shape[1]] = coords
        vectors[:, coords.shape[1] : -1] = ~np.isnan(queries[:, self.masked_columns])
        squares = dot_rows(coords, coords)
        return ScanQueries(vectors, squares * (1 - self.tolerance), 4 * self.tolerance * squares + 1e-11)

    def _compute_scores(self, stored: Floats, columns: Floats, out: Floats | None = None) -> Floats:
        scores: Floats = np.matmul(stored, columns, out=out)
        return scores

    def compute_minima(self, vectors: Floats, region: int) -> Floats:
        stored = self.stored[self.regions.block_slices[region]]
        minima = np.empty((len(stored), len(vectors)), self.dtype)
        for query_span in iter_slices(len(vectors), MAX_TILE_QUERIES):
            columns = np.ascontiguousarray(vectors[query_span].T)
            tile_blocks = min(TILE_SCORES // (self.row_block_size * columns.shape[1]), len(stored))
            tile = np.empty((self.row_block_size, tile_blocks, columns.shape[1]), self.dtype)
            for span in iter_slices(len(stored), tile_blocks):
                scores = self._compute_scores(stored[span].swapaxes(0, 1), columns, tile[:, : span.stop - span.start])
                np.minimum.reduce(scores, axis=0, out=minima[span, query_span])
        return minima

    def rescore(self, vectors: Floats, block: Ints) -> Floats:
        return self._compute_scores(self.stored.take(block, axis=0), vectors[:, :, None])[:, :, 0]


class MaskedAngleScan(ProductScan):
    """A cosine scan for queries with missing values, where a second product gives the norm of each stored row."""

    embedding: AngleEmbedding

    def _compute_width(self) -> int:
        self._direction_width = len(self.embedding.source_columns) - 1
        return self._direction_width + len(self.embedding.columns)

    def _store_rows(self, rows: Floats, out: Floats) -> None:
        out[:, : self._direction_width], out[:, self._direction_width :] = self.embedding.compute_directions(
            rows, are_queries=False
        )

    def compute_max_score(self, radius: Floats) -> Floats:
        return np.asarray(radius**2 / 2)

    def prepare_queries(self, queries: Floats) -> ScanQueries:
        directions, squares = self.embedding.compute_directions(queries, are_queries=True)
        is_observed = ~np.isnan(queries[:, self.embedding.columns])
        vectors = np.column_stack([-directions, is_observed]).astype(self.dtype)
        # A zero query is at distance 0 from some rows and 1 from the rest, so every row is a candidate.
        offsets = np.asarray(squares.any(axis=1)) - 2 * self.tolerance
        return ScanQueries(vectors, offsets, np.full(len(queries), 4 * self.tolerance + 1e-11))

    def _compute_scores(self, stored: Floats, columns: Floats, out: Floats | None = None) -> Floats:
        norms = np.sqrt(stored[..., self._direction_width :] @ columns[..., self._direction_width :, :])
        return divide(stored[..., : self._direction_width] @ columns[..., : self._direction_width, :], norms, 0)
