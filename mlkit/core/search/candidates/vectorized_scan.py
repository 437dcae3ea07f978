"""A vectorised scan by direct subtraction, for p-norms that cannot be expressed as a matrix product.

A SIMD instruction processes four times as many int16 values as float64 values. Integer overflow is safe, because
wrapping around only makes a difference or a sum smaller.
"""

import numpy as np

from mlkit.core.arrays import AnyArray, Floats, Ints, iter_row_slices, iter_slices, subsample_evenly
from mlkit.core.parallel import parallel_map
from mlkit.core.search import costs
from mlkit.core.search.candidates.embedding import DifferenceEmbedding
from mlkit.core.search.candidates.scan import Scan, ScanQueries

MAX_INT16_TERMS = 32
"""Number of 16-bit differences that are summed before the total is converted to float32. Set by hand."""
NO_OVERFLOW_QUANTILE = 0.999
"""Fraction of the rows that never overflow. For a query far outside them, every row is a candidate. Set by hand."""
MAX_TILE_ROWS = 8192
"""Maximum number of stored rows per tile. Set by hand."""
UFUNC_BUFFER_SIZE = 1024
"""numpy copies when broadcasting along runs shorter than its buffer, but a short buffer slows casts. Set by timing."""
TILE_BYTES = 1 << 23
"""Approximate size of the differences of one tile. Set by timing on two threads."""
MAX_RANK_SCAN_COLUMNS = 100
"""Rank selection is quadratic in the column count; above this limit, sorting is as fast. Set by hand."""


class VectorizedScan(Scan):
    """A scan that subtracts coordinates, in int16 or float32, and scores a pair by their p-norm."""

    embedding: DifferenceEmbedding
    score_dtype = "float32"

    def __init__(self, embedding: DifferenceEmbedding, k: int, dtype: str, cell_count: int = 0) -> None:
        # Even one cell separates the outlying rows, which would overflow and distort the initial limits.
        super().__init__(embedding, k, max(cell_count, dtype == "int16"), embedding.power)
        self.dtype = dtype
        self.power = embedding.power
        self.width = len(embedding.source_columns)
        self.is_quantized = dtype == "int16"
        self.block_size = self.block_size if cell_count else min(self.block_size, 256)
        self.relative_error = 4 * (self.width + 8) * float(np.finfo(np.float32).eps)
        self.pair_nanoseconds = costs.estimate_subtraction_pair(self.width, self.is_quantized, self._is_linear)
        stored = self.build_row_blocks(
            self.width, "float32", lambda rows, out: np.copyto(out, embedding.embed(rows, False))
        )
        by_member = stored.reshape(self.row_block_count, -1)
        self.low = by_member.min(axis=0).reshape(-1, self.width).min(axis=0).astype(float)
        self.high = by_member.max(axis=0).reshape(-1, self.width).max(axis=0).astype(float)
        self.quantization_step = (
            self._compute_quantization_step(stored.reshape(-1, self.width)) if self.is_quantized else 1.0
        )
        self._columns_with_missing = embedding.columns[
            embedding.space.has_missing[embedding.columns] & (self.power == 1)
        ]
        self._missing_indicators = (
            self.build_row_blocks(len(self._columns_with_missing), "float32", self._store_missing_indicators)
            if len(self._columns_with_missing)
            else stored[..., :0]
        )
        self.stored = np.concatenate(
            parallel_map(lambda span: self._quantize(stored[span]), iter_row_slices(*by_member.shape))
        )
        self._segments = [
            self._split_into_segments(self.stored[span], self._missing_indicators[span])
            for span in self.regions.block_slices
        ]

    def _split_into_segments(self, stored: Floats, missing: Floats) -> list[tuple[slice, Floats, Floats]]:
        """Return slices of a region's row blocks, with `stored` and `missing` as (columns, members, blocks)."""
        return [
            (span, np.ascontiguousarray(stored[span].T), np.ascontiguousarray(missing[span].T))
            for span in iter_slices(len(stored), MAX_TILE_ROWS // self.row_block_size)
        ]

    def _compute_quantization_step(self, coords: Floats) -> float:
        """Return the smallest step at which the difference between two non-outlying rows does not overflow."""
        magnitudes = np.abs(subsample_evenly(coords, 10_000))
        max_differences = 2 * magnitudes.max(axis=1)
        if self.power == 1:
            sums = np.add.reduceat(magnitudes, np.arange(0, self.width, MAX_INT16_TERMS), axis=1)
            max_differences = np.maximum(max_differences, sums.max(axis=1))
        return (float(np.quantile(max_differences, NO_OVERFLOW_QUANTILE, method="higher")) or 1) / 32_000

    def _store_missing_indicators(self, rows: Floats, out: Floats) -> None:
        out[:] = np.isnan(rows.take(self._columns_with_missing, axis=1))

    @property
    def _tile_depth(self) -> int:
        """The number of coordinates per tile."""
        return min(self.width, MAX_INT16_TERMS)

    @property
    def _is_linear(self) -> bool:
        return self.power in (1, np.inf)

    def _quantize(self, coords: Floats) -> Floats:
        if not self.is_quantized:
            return coords.astype(self.dtype)
        return np.asarray(
            np.rint(coords / np.float64(self.quantization_step)).clip(-1e18, 1e18).astype(np.int64).astype(self.dtype)
        )

    def compute_max_score(self, radius: Floats) -> Floats:
        return np.asarray(radius / self.quantization_step * (1 + self.relative_error) + 1e-30)

    def prepare_queries(self, queries: Floats) -> ScanQueries:
        coords = self.embedding.embed(queries, are_queries=True)
        is_observed = ~np.isnan(queries[:, self.embedding.source_columns])
        clipped = np.clip(coords, self.low, self.high)
        # Quantisation moves each operand by up to half a step, and float32 by a relative 1e-7.
        rounding = (self.is_quantized * 1.001 + 3e-7 * np.abs(clipped) / self.quantization_step) * is_observed
        error = rounding.max(axis=1) if np.isinf(self.power) else rounding.sum(axis=1)
        # Outside the stored range, the sum grows by the same amount for every row.
        out_of_range = (
            (np.abs(coords - clipped) * is_observed).sum(axis=1) / self.quantization_step if self.power == 1 else 0
        )
        excess = self.embedding.compute_missing_excess(queries, self._columns_with_missing) / self.quantization_step
        excess = np.minimum(excess, 32_000) if self.is_quantized else excess
        vectors = np.hstack([self._quantize(clipped), is_observed, excess], dtype=self.dtype, casting="unsafe")
        return ScanQueries(vectors, out_of_range - error, (1.2 * error + 1e-11) * (1 + self.relative_error))

    def _split_vectors(self, vectors: AnyArray) -> list[AnyArray]:
        """Split `vectors` into coordinates, the observed mask, and the excess per stored missing value."""
        return np.split(vectors, [self.width, 2 * self.width], axis=1)

    def _reduce_differences(self, differences: AnyArray, is_observed: AnyArray, axis: int) -> Floats:
        """Reduce the signed `differences` along `axis`, overwriting them."""
        np.abs(differences, out=differences)
        if not is_observed.all():
            differences *= is_observed
        return self._combine(differences, axis)

    def _combine(self, differences: Floats, axis: int) -> Floats:
        if np.isinf(self.power):
            return np.asarray(differences.max(axis=axis))
        if not self._is_linear:
            np.power(differences, np.float32(self.power), out=differences)
        differences = differences.view(np.uint16) if self.is_quantized else differences
        sum_dtype = differences.dtype if differences.shape[axis] <= MAX_INT16_TERMS else np.float32
        return np.asarray(np.add.reduce(differences, axis=axis, dtype=sum_dtype))

    def _take_root(self, totals: Floats) -> Floats:
        # A power that overflowed represents a finite distance of at least this value.
        return totals if self._is_linear else np.minimum(totals, 1e38) ** np.float32(1 / self.power)

    @np.errstate()
    def compute_minima(self, vectors: Floats, region: int) -> Floats:
        np.setbufsize(UFUNC_BUFFER_SIZE)  # until `errstate` ends
        minima = np.empty((len(vectors), len(self.stored[self.regions.block_slices[region]])), np.float32)
        values, is_observed, excess = self._split_vectors(vectors)
        values = values.T[:, :, None]
        is_observed = is_observed.T[:, :, None]
        excess = excess.astype(np.float32)
        merge = np.maximum if np.isinf(self.power) else np.add
        depth = self._tile_depth
        tile = np.empty(max(TILE_BYTES // vectors.itemsize, depth * MAX_TILE_ROWS), self.dtype)
        for span, by_member, missing in self._segments[region]:
            segment = by_member.reshape(self.width, 1, -1)
            for query_span in iter_slices(len(vectors), len(tile) // (depth * segment.shape[2])):
                totals = None
                for axes in iter_slices(self.width, depth):
                    shape = axes.stop - axes.start, query_span.stop - query_span.start, segment.shape[2]
                    differences = tile[: shape[0] * shape[1] * shape[2]].reshape(shape)
                    np.subtract(segment[axes], values[axes, query_span], out=differences)
                    terms = self._reduce_differences(differences, is_observed[axes, query_span], axis=0)
                    totals = terms if totals is None else merge(totals, terms, dtype=np.float32)
                assert totals is not None
                if len(missing):
                    totals = totals + excess[query_span] @ missing.reshape(len(missing), -1)
                # Halving keeps numpy's inner loops long, which a minimum over the members would not.
                while (half := totals.shape[1] // 2) >= span.stop - span.start:
                    totals = np.minimum(totals[:, :half], totals[:, half:])
                minima[query_span, span] = totals
        return np.ascontiguousarray(self._take_root(minima).T)

    def rescore(self, vectors: Floats, block: Ints) -> Floats:
        values, is_observed, excess = self._split_vectors(vectors)
        totals = self._reduce_differences(
            self.stored.take(block, axis=0) - values[:, None], is_observed[:, None], axis=2
        )
        if len(self._columns_with_missing):
            totals = (
                totals + (self._missing_indicators.take(block, axis=0) @ excess[:, :, None].astype(np.float32))[:, :, 0]
            )
        return self._take_root(totals)


class RankScan(VectorizedScan):
    """A scan that scores a pair by its `rank`-th smallest difference."""

    def __init__(self, embedding: DifferenceEmbedding, k: int, dtype: str, rank: int) -> None:
        super().__init__(embedding, k, dtype)
        self.rank = rank
        self.pair_nanoseconds *= rank

    def compute_min_scores(self, queries: Floats) -> tuple[Ints, Floats]:
        """Return the nearest cells, and limits that prune no region: a rank violates the triangle inequality."""
        nearest_cell, min_scores = super().compute_min_scores(queries)
        return nearest_cell, np.minimum(min_scores, -np.finfo(float).max)

    @property
    def _tile_depth(self) -> int:
        return self.width

    def _combine(self, differences: Floats, axis: int) -> Floats:
        slices = list(np.moveaxis(differences, axis, 0))
        buffer = np.empty_like(slices[0])
        # Partial selection sort, elementwise over all pairs: each pass moves the remaining minimum to the front.
        for front in range(self.rank - 1):
            for index in range(front + 1, len(slices)):
                np.maximum(slices[front], slices[index], out=buffer)
                np.minimum(slices[front], slices[index], out=slices[front])
                slices[index], buffer = buffer, slices[index]
        return np.asarray(np.min(slices[self.rank - 1 :], axis=0))
