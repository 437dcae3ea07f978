"""The layout of a scan's stored rows in regions that a query can prune (Wang, 2011).

A region is a shell around a k-means centroid. By the triangle inequality, the distance from a query to any of its rows
is at least the distance to the centroid minus the outer radius of the shell.
"""

import numpy as np

from mlkit.core.arrays import (
    TOLERANCE,
    Floats,
    Ints,
    argsort_within_groups,
    compute_offsets,
    concatenate_fields,
    dot_rows,
    iter_row_slices,
    subsample_evenly,
)
from mlkit.core.learn.kmeans import COARSE_ROWS_PER_CENTER, find_nearest_centers, fit_coarse_centers
from mlkit.core.parallel import parallel_map
from mlkit.core.search.candidates.embedding import Embedding

SHELL_QUANTILES = (0.6, 0.88, 0.97)
"""Quantiles of a cell's rows at which its shells end. Set by timing the awkward and published benchmark tables."""


def _compute_norms(offsets: Floats, power: float) -> Floats:
    """Return the (rows,) p-norms of the (rows, coordinates) `offsets`, for `power` 1, 2 or infinity."""
    if power == 2:
        return np.sqrt(dot_rows(offsets, offsets))
    return np.asarray(np.einsum("ij->i", np.abs(offsets)) if power == 1 else np.abs(offsets).max(axis=1))


def _arrange_in_blocks(rows: Ints, row_block_size: int) -> Ints:
    """Return `rows` as (blocks, members), padded with -1. Consecutive rows go to different blocks."""
    return np.append(rows, np.full(-len(rows) % row_block_size, -1)).reshape(row_block_size, -1).T


class ScanRegions:
    """The shells of each cell in turn, then one region of all other rows, which is never pruned.

    Without cells, that region is the only one, and gives every query its initial limit.
    """

    def __init__(
        self, embedding: Embedding, power: float, cell_count: int, row_block_size: int, min_blocks: int
    ) -> None:
        """Partition the rows, discarding any cell whose shells would have fewer than `min_blocks` row blocks."""
        self.embedding = embedding
        self.power = power
        self.centroids: Floats = np.empty((0, len(embedding.source_columns)))
        self.radii = np.empty((0, len(SHELL_QUANTILES)))
        """The outer radii, as (cells, shells)."""
        shells = self._partition(cell_count, row_block_size, min_blocks) if cell_count else []
        is_unassigned = np.ones(len(embedding.points), bool)
        for rows in shells:
            is_unassigned[rows] = False
        regions = [_arrange_in_blocks(rows, row_block_size) for rows in (*shells, np.flatnonzero(is_unassigned))]
        self.members = np.vstack(regions)
        """The rows of all regions, as (blocks, members), padded with -1."""
        stops = np.cumsum([len(region) for region in regions]).tolist()
        self.block_slices = [slice(stop - len(region), stop) for region, stop in zip(regions, stops, strict=True)]
        """The row blocks of each region."""

    def _partition(self, cell_count: int, row_block_size: int, min_blocks: int) -> list[Ints]:
        """Set the centroids and radii, and return the rows of each shell, which fill whole row blocks."""
        points = self.embedding.points
        sample = subsample_evenly(points, COARSE_ROWS_PER_CENTER * cell_count)
        centroids = fit_coarse_centers(self.embedding.embed(sample, are_queries=False), cell_count)

        def assign_cells(span: slice) -> tuple[Ints, Floats]:
            coords = self.embedding.embed(points[span], are_queries=False)
            cell, _ = find_nearest_centers(coords, centroids)
            coords -= centroids.take(cell, axis=0)
            return cell, _compute_norms(coords, self.power)

        parts = parallel_map(assign_cells, iter_row_slices(len(points), centroids.shape[1]))
        cell, radius = concatenate_fields(parts)
        order = argsort_within_groups(cell, radius)
        sizes = np.bincount(cell, minlength=len(centroids))
        block_counts = (np.outer(sizes, [0, *SHELL_QUANTILES]) // row_block_size).astype(np.intp)
        is_kept = block_counts[:, -1] >= min_blocks
        boundaries = (compute_offsets(sizes)[:, None] + row_block_size * block_counts)[is_kept]
        self.centroids = centroids[is_kept]
        self.radii = radius[order[boundaries[:, 1:] - 1]]
        return [order[start:stop] for start, stop in zip(boundaries[:, :-1].flat, boundaries[:, 1:].flat, strict=True)]

    def get_cell_regions(self, cell: int) -> range:
        """Return the regions that give the initial limit for a query whose nearest cell is `cell`."""
        return (
            range(cell * len(SHELL_QUANTILES), (cell + 1) * len(SHELL_QUANTILES)) if len(self.centroids) else range(1)
        )

    def locate(self, queries: Floats) -> tuple[Ints, Floats]:
        """Return each query's nearest cell, and (regions, queries) lower bounds on the coordinate distance."""
        min_distances = np.zeros((len(self.block_slices), len(queries)))
        if not len(self.centroids):
            return np.zeros(len(queries), np.intp), min_distances
        coords = self.embedding.embed(queries, are_queries=True)
        distances = np.array([_compute_norms(coords - centroid, self.power) for centroid in self.centroids])
        tolerance = TOLERANCE * (distances + _compute_norms(coords, self.power))
        min_distances[:-1] = (
            ((distances - tolerance)[:, None] - self.radii[:, :, None]).reshape(-1, len(queries)).clip(0)
        )
        # The bounds include a query's missing columns, which its true distances exclude.
        min_distances[:, np.isnan(queries[:, self.embedding.columns]).any(axis=1)] = 0
        return distances.argmin(axis=0), min_distances
