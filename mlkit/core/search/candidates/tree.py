"""A k-d tree with large leaves, built level by level."""

from collections.abc import Callable

import numpy as np

from mlkit.core.arrays import Floats, Ints, iter_row_slices, iter_slices, subsample_evenly
from mlkit.core.parallel import parallel_map
from mlkit.core.search.candidates.base import BatchSearch, CandidateFilter
from mlkit.core.search.candidates.embedding import DifferenceEmbedding, Embedding
from mlkit.core.search.candidates.product import compute_rounding_tolerance
from mlkit.core.search.candidates.rare_matches import RareMatches
from mlkit.core.search.candidates.tree_search import PADDING_SCORE, TreeSearch

MAX_BASE_LEAF_SIZE = 384
"""Upper bound on the minimum leaf size, which grows with the column count. Set by hand."""


class KDTree(CandidateFilter):
    """A balanced k-d tree with leaves of equal size. Node i has children 2i and 2i + 1 on the next level."""

    block_size = 4096
    """Maximum number of queries per block. Set by hand."""
    min_mismatches = np.empty(0)
    """The minimum distance of a mismatch in each coordinate beyond `width`; those hold level codes."""

    def __init__(self, embedding: Embedding, k: int) -> None:
        self.embedding = embedding
        self.row_count = len(embedding.points)
        self.width = self._embed_stored(slice(1)).shape[1] - len(self.min_mismatches)
        # With more columns a query visits more leaves, and scoring rows is cheaper than testing boxes.
        min_leaf_size = max(2 * k, min(MAX_BASE_LEAF_SIZE, 12 << max(self.width - 1, 1), self.row_count // 16), 1)
        self.depth = max(0, int(np.log2(self.row_count / min_leaf_size)))
        self.leaf_size = -(-self.row_count // 2**self.depth)
        # Padding repeats evenly spaced rows, so that it enlarges no bounding box.
        padding = np.linspace(0, self.row_count - 1, self.leaf_size * 2**self.depth - self.row_count).astype(np.intp)
        coords = np.empty((self.row_count + len(padding), self.width + len(self.min_mismatches)))
        parallel_map(
            lambda span: np.copyto(coords[span], self._embed_stored(span)), iter_row_slices(self.row_count, self.width)
        )
        coords[self.row_count :] = coords[padding]
        self._partition(coords)
        self.tolerance = compute_rounding_tolerance(self.width + 2, "float32")
        self._store_leaves(coords)
        self.rare_matches = (
            RareMatches(embedding) if isinstance(embedding, DifferenceEmbedding) and embedding.rare_masks else None
        )

    def _embed_stored(self, rows: slice) -> Floats:
        points = self.embedding.points[rows]
        coords = self.embedding.embed(points, are_queries=False)
        slack = self.embedding.compute_slack(points)
        return np.column_stack(
            [coords, *([] if slack is None else [np.sqrt(slack.sum(axis=1))]), self.encode_levels(points)]
        )

    def embed(self, queries: Floats) -> Floats:
        """Return the coordinates of `queries` followed by any level codes, as (queries, coordinates)."""
        coords = self.embedding.embed(queries, are_queries=True)
        return np.hstack([coords, np.zeros((len(coords), self.width - coords.shape[1])), self.encode_levels(queries)])

    def encode_levels(self, rows: Floats) -> Floats:
        """Return the level codes of the categorical split columns.

        The base tree has none, so the shape is (rows, 0).
        """
        return rows[:, :0]

    def compute_deviations(self, sample: Floats) -> Floats:
        """Return the (nodes, width) mean absolute deviations of the (rows, nodes, coordinates) `sample`.

        They are less sensitive to a single outlier than the variance.
        """
        values = sample[:, :, : self.width]
        return np.asarray(np.abs(values - values.mean(axis=0)).mean(axis=0))

    def choose_split_axes(self, sample: Floats) -> Ints:
        """Return (2, nodes) axes: the coordinate to split along, and a categorical axis that takes priority, or -1."""
        return np.array([self.compute_deviations(sample).argmax(axis=1), np.full(sample.shape[1], -1)])

    def get_split_values(self, coords: Floats, starts: Ints, axes: Ints) -> Floats:
        """Return the split values of the rows at the offsets `starts` in the flattened `coords`, in that shape."""
        return np.asarray(coords.take(starts + axes[0]))

    def compute_margins(self, offsets: Floats, axes: Ints) -> Floats:
        """Return the minimum distance to a row on the other side of each query's split, as (queries,)."""
        return np.abs(offsets)

    def make_mismatch_scorer(self, coords: Floats) -> Callable[[Ints, Ints], Floats]:
        """Return a function of query indices and positions in `members` that gives the categorical score terms."""
        return lambda query, positions: np.zeros(1, np.float32)

    def _partition(self, coords: Floats) -> None:
        """Set `members`, the rows of each leaf."""
        self.splits: list[tuple[Ints, Floats]] = []
        self.members = np.arange(len(coords))[None]
        for _ in range(self.depth):
            self._split_nodes(coords)

    def _split_nodes(self, coords: Floats) -> None:
        node_count, size = self.members.shape
        axes = np.empty((2, node_count), np.intp)
        thresholds = np.empty(node_count)

        def split_span(span: slice) -> None:
            nodes = self.members[span]
            sample = coords.take(nodes[:, :: max(size // 64, min(8, size // 8), 1)].T, axis=0)
            axes[:, span] = self.choose_split_axes(sample)
            values = self.get_split_values(coords, nodes * coords.shape[1], axes[:, span, None])
            order = np.argpartition(values, size // 2) + np.arange(0, nodes.size, size)[:, None]
            thresholds[span] = values.take(order[:, size // 2])
            self.members[span] = nodes.take(order)

        parallel_map(split_span, iter_row_slices(node_count, size))
        self.splits.append((axes, thresholds))
        self.members = self.members.reshape(2 * node_count, -1)

    def _store_leaves(self, coords: Floats) -> None:
        """Store each leaf relative to its first row, which keeps float32 precise far from the origin."""
        leaf_count = len(self.members)
        self.origins = coords[self.members[:, 0], : self.width]
        self.leaves = np.ones((leaf_count, self.width + 2, self.leaf_size), np.float32)
        boxes = np.empty((leaf_count, 2 * coords.shape[1]))

        def store_span(span: slice) -> None:
            rows = np.ascontiguousarray(coords.take(self.members[span], axis=0).swapaxes(1, 2))
            boxes[span] = np.hstack([rows.min(axis=2), -rows.max(axis=2)])
            rows = rows[:, : self.width] - self.origins[span, :, None]
            squares = np.einsum("ijk,ijk->ik", rows, rows) * (1 - self.tolerance)
            self.leaves[span, :-2] = -2 * rows
            self.leaves[span, -2] = np.where(self.members[span] < self.row_count, squares, PADDING_SCORE)

        parallel_map(store_span, iter_row_slices(leaf_count, self.leaf_size * self.width))
        # Single precision halves the cost of a box test, but is too coarse for small leaves far from the origin.
        sides = boxes.reshape(leaf_count, 2, -1)[:, :, : self.width]
        is_tiny = -sides.sum(axis=1).min(axis=1) < 1e-4 * np.abs(sides).max(axis=(1, 2))
        self.box_dtype = np.float32 if is_tiny.mean() < 0.05 else np.float64
        self.boxes = [np.nextafter(boxes.astype(self.box_dtype), -np.inf)]
        """Per level, one row per node: the minimum coordinates, then the negated maximum coordinates."""
        self.code_boxes = boxes.reshape(leaf_count, 2, -1)[:, :, self.width :].reshape(leaf_count, -1)
        for _ in range(self.depth):
            self.boxes.insert(0, np.minimum(self.boxes[0][::2], self.boxes[0][1::2]))

    def find_leaves(self, coords: Floats) -> tuple[Ints, list[Floats]]:
        """Return each query's leaf, and its distance to the splitting plane on each level, all as (queries,)."""
        node = np.zeros(len(coords), np.intp)
        margins = []
        row_starts = np.arange(0, coords.size, coords.shape[1])
        for axes, thresholds in self.splits:
            node_axes = axes.take(node, axis=1)
            offsets = self.get_split_values(coords, row_starts, node_axes) - thresholds.take(node)
            node = 2 * node + (offsets > 0)  # on a tie, take the side without stored missing values
            margins.append(self.compute_margins(offsets, node_axes))
        return node, margins

    def order_queries(self, queries: Floats, selected: Ints) -> Ints:
        """Return the query indices `selected` sorted by leaf, so that the queries of a block share leaves."""
        leaves = parallel_map(
            lambda span: self.find_leaves(self.embed(queries.take(selected[span], axis=0)))[0],
            iter_slices(len(selected), 4 * self.block_size),
        )
        return selected[np.argsort(np.concatenate(leaves))]

    def start_search(self, queries: Floats) -> BatchSearch:
        return TreeSearch(self, queries)


class LexicographicTree(KDTree):
    """A tree for categorical data, where a median split divides equal values and leaves the boxes wide.

    Its leaves are runs of the rows in lexicographic order.
    """

    def _partition(self, coords: Floats) -> None:
        sample = subsample_evenly(coords, 2000)
        self._means = sample.mean(axis=0)
        self._axes = np.argsort(-sample.var(axis=0), kind="stable")[:52]
        keys = np.concatenate(
            parallel_map(lambda span: self._compute_keys(coords[span]), iter_row_slices(*coords.shape))
        )
        self.members = np.argsort(keys).reshape(2**self.depth, -1)
        self._first_keys = keys[self.members[1:, 0]]

    def _compute_keys(self, coords: Floats) -> Floats:
        return np.asarray((coords > self._means)[:, self._axes] @ 0.5 ** np.arange(len(self._axes)))

    def find_leaves(self, coords: Floats) -> tuple[Ints, list[Floats]]:
        """Return each query's leaf, and a margin of 0 for each level, all as (queries,)."""
        return np.searchsorted(self._first_keys, self._compute_keys(coords), "right"), [
            np.zeros(len(coords))
        ] * self.depth
