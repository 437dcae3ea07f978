"""Search of a k-d tree for one block of queries at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mlkit.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    concatenate_fields,
    dot_rows,
    expand_ranges,
    iter_slices,
    pack_pairs,
    unpack_pairs,
)
from mlkit.core.search import costs
from mlkit.core.search.candidates.base import (
    PAIR_BUDGET,
    BatchSearch,
    PairIndices,
    check_budget,
    compute_kth_scores,
    deduplicate_pairs,
)

if TYPE_CHECKING:
    from mlkit.core.search.candidates.tree import KDTree

PADDING_SCORE = 1e37
"""The score of padding rows, just below the float32 limit of 3e38. Infinity would produce NaN in a matrix product."""
MAX_SCORES_PER_BATCH = 1 << 20
"""Approximate maximum number of scores from one batch of matrix products. Set by hand."""
BOX_BOUNDS_PER_BATCH = 1 << 18
"""Approximate number of box bounds tested in one step. Set by hand."""


def _merge_pairs(scored: tuple[Ints, Ints, Floats], matches: tuple[Ints, Ints, Floats], limits: Floats) -> PairIndices:
    """Return the unique pairs of `scored` and `matches` that are within `limits`."""
    query, row, scores = concatenate_fields([scored, matches]) if len(matches[0]) else scored
    is_near = scores <= limits.take(query)
    pairs = query.compress(is_near), row.compress(is_near)
    return deduplicate_pairs(*pairs) if len(matches[0]) else pairs


class TreeSearch(BatchSearch):
    """A search that scores each query against its leaf and every leaf whose bounding box is within its limit."""

    def __init__(self, tree: "KDTree", queries: Floats) -> None:
        self.tree = tree
        self.queries = queries
        coords = tree.embed(queries)
        self._score_mismatches = tree.make_mismatch_scorer(coords)
        self.coords = np.ascontiguousarray(coords[:, : tree.width])
        self.query_leaves, self.margins = tree.find_leaves(coords)
        self._query_bounds = np.nextafter(np.hstack([coords, -coords]).astype(tree.box_dtype), np.inf)
        self._code_bounds = np.hstack([coords[:, tree.width :], -coords[:, tree.width :]])
        # Coordinates far from the origin have a larger rounding error.
        self._rounding_error = 2e-15 * np.sqrt(dot_rows(self.coords, self.coords))
        self.nanoseconds = costs.TREE_QUERY_NS * len(queries)

    def compute_limits(self, distances: Floats) -> Floats:
        return np.asarray(
            (self.tree.embedding.compute_radius(distances, self.queries) + self._rounding_error) ** 2 + 1e-30
        )

    def _find_leaves_within(self, limits: Floats) -> tuple[Ints, Ints]:
        tree = self.tree
        radius = np.sqrt(np.maximum(limits, 0)) - (limits < 0)
        query = node = np.empty(0, np.intp)
        # numpy's fast path for `maximum` needs two arrays, and a product with ones is the fastest row sum.
        bound_count = self._query_bounds.shape[1]
        zeros = np.zeros((BOX_BOUNDS_PER_BATCH // bound_count + 1, bound_count), tree.box_dtype)
        ones = np.full(bound_count, 1 - 2 * tree.tolerance, tree.box_dtype)
        max_distances = np.tile(
            np.append(np.full(tree.width, np.inf), tree.min_mismatches).astype(tree.box_dtype), (len(zeros), 2)
        )
        for level, margins in enumerate(self.margins, 1):
            crossing = np.flatnonzero(margins <= radius)
            sibling = (self.query_leaves[crossing] >> (tree.depth - level)) ^ 1
            query = np.concatenate([query, query, crossing])
            node = np.concatenate([2 * node, 2 * node + 1, sibling])
            check_budget(len(node), len(limits), 2 * PAIR_BUDGET)
            self.nanoseconds += len(node) * costs.estimate_tree_box(tree.width)
            near = np.empty(len(node), bool)
            for span in iter_slices(len(node), len(zeros)):
                distances = tree.boxes[level].take(node[span], axis=0)
                distances -= self._query_bounds.take(query[span], axis=0)
                np.maximum(distances, zeros[: len(distances)], out=distances)
                if len(tree.min_mismatches):
                    np.minimum(distances, max_distances[: len(distances)], out=distances)
                near[span] = np.square(distances, out=distances) @ ones <= limits.take(query[span])
            query, node = query.compress(near), node.compress(near)
        active = np.flatnonzero(limits >= 0)
        return np.append(query, active), np.append(node, self.query_leaves[active])

    def _score_leaves(self, query: Ints, leaf: Ints, limits: Floats) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
        """Score the pairs of `query` and `leaf` in small matrix products, each a batch of queries against one leaf.

        Yield each slot's query (-1 if empty), each batch's leaf, each slot's level penalty, and the scores minus
        `limits`.
        """
        tree = self.tree
        leaf, query = unpack_pairs(np.sort(pack_pairs(leaf, query)))
        run_starts = np.flatnonzero(np.diff(leaf, prepend=-1))
        query_counts = np.diff(run_starts, append=len(leaf))
        batch_size = int(2 ** np.clip(np.log2(len(leaf) / len(run_starts) / 2) // 1, 1, 6))
        batch_counts = -(-query_counts // batch_size)
        slots = np.full(batch_counts.sum() * batch_size, -1)
        slots[expand_ranges(compute_offsets(batch_counts) * batch_size, query_counts)[1]] = query
        batch_leaf = np.repeat(leaf[run_starts], batch_counts)
        self.nanoseconds += len(leaf) * costs.estimate_tree_leaf(tree.width, tree.leaf_size)
        limits = np.append(np.minimum(limits * (1 + tree.tolerance), PADDING_SCORE / 10), -PADDING_SCORE)
        for span in iter_slices(len(batch_leaf), MAX_SCORES_PER_BATCH // (batch_size * tree.leaf_size)):
            slot_queries = slots[span.start * batch_size : span.stop * batch_size]
            leaves = batch_leaf[span]
            offsets = self.coords.take(slot_queries, axis=0)
            slot_leaves = np.repeat(leaves, batch_size)
            offsets -= tree.origins.take(slot_leaves, axis=0)
            penalties = self._compute_level_penalties(slot_queries, slot_leaves)
            vectors = np.ones((len(slot_queries), tree.width + 2), np.float32)
            vectors[:, :-2] = offsets
            vectors[:, -1] = dot_rows(offsets, offsets) * (1 - tree.tolerance) + penalties - limits.take(slot_queries)
            yield (
                slot_queries,
                leaves,
                penalties,
                vectors.reshape(len(leaves), batch_size, -1) @ tree.leaves.take(leaves, axis=0),
            )

    def _compute_level_penalties(self, query: Ints, leaf: Ints) -> Floats:
        """Return the score that the levels of `query` add for every row of `leaf`, as (pairs,)."""
        tree = self.tree
        if not len(tree.min_mismatches):
            return np.zeros(len(query))
        is_outside = tree.code_boxes.take(leaf, axis=0) > self._code_bounds.take(query, axis=0)
        return np.asarray(is_outside @ np.tile(tree.min_mismatches**2 * (1 - 2 * tree.tolerance), 2))

    def _score_within(self, limits: Floats) -> tuple[Ints, Ints, Floats]:
        tree = self.tree
        leaf_size = self.tree.leaf_size
        parts = []
        total = 0
        for slot_queries, leaves, penalties, scores in self._score_leaves(*self._find_leaves_within(limits), limits):
            hits = np.flatnonzero(scores <= 0)
            slot = hits // leaf_size
            positions = leaves.take(slot // scores.shape[1]) * leaf_size + (hits - slot * leaf_size)
            query = slot_queries.take(slot)
            excess = scores.take(hits)
            self.nanoseconds += costs.TREE_HIT_NS * len(query)
            if len(tree.min_mismatches):
                excess = excess - penalties.take(slot) + self._score_mismatches(query, positions)
                near = np.flatnonzero(excess <= 0)
                query, positions, excess = query.take(near), positions.take(near), excess.take(near)
            parts.append((query, tree.members.take(positions), excess))
            check_budget(total := total + len(query), len(limits), 2 * PAIR_BUDGET)
        query, row, excess = concatenate_fields(parts)
        return query, row, excess + np.minimum(limits, PADDING_SCORE / 10).take(query)

    def _find_rare_matches(self, limits: Floats) -> tuple[Ints, Ints, Floats]:
        if self.tree.rare_matches is None:
            return np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
        query, row, scores, pair_count = self.tree.rare_matches.find_within(self.queries, limits)
        self.nanoseconds += costs.RARE_MATCH_NS * pair_count
        return query, row, scores

    def find_within(self, limits: Floats) -> PairIndices:
        return _merge_pairs(self._score_within(limits), self._find_rare_matches(limits), np.full(len(limits), np.inf))

    def find_nearest(self, k: int) -> tuple[Floats, PairIndices]:
        tree = self.tree
        query_count = len(self.queries)
        limits = np.full(query_count + 1, np.inf)  # empty slots write to the last element
        if k <= tree.leaf_size:
            for slot_queries, leaves, penalties, scores in self._score_leaves(
                np.arange(query_count), self.query_leaves, np.zeros(query_count)
            ):
                by_slot = scores.reshape(len(slot_queries), -1)
                if len(tree.min_mismatches):
                    by_slot += self._score_mismatches(slot_queries[:, None], np.repeat(leaves, scores.shape[1]))
                    by_slot -= penalties[:, None].astype(np.float32)
                limits[slot_queries] = np.partition(by_slot, k - 1)[:, k - 1]
        offsets = self.coords - tree.origins[self.query_leaves]
        error = (
            8 * tree.tolerance * dot_rows(offsets, offsets)
            + 4 * self._rounding_error**2
            + tree.embedding.underestimate
            + 1e-11
        )
        limits = np.minimum(np.maximum(limits[:-1], 0) * 1.002 + error, self.max_limits)
        # The limit from the query's leaf is loose, so it is tightened with the scores computed below.
        matches = self._find_rare_matches(limits)
        if len(matches[0]):
            limits = self._tighten_limits(limits, matches[0], matches[2], k, error)
        scored = self._score_within(limits)
        limits = self._tighten_limits(limits, scored[0], scored[2], k, error)
        return limits, _merge_pairs(scored, matches, limits)

    def _tighten_limits(self, limits: Floats, query: Ints, scores: Floats, k: int, error: Floats) -> Floats:
        kth = compute_kth_scores(query, scores, len(limits), k)
        return np.asarray(np.minimum(limits, kth * 1.001 + error + 4 * self.tree.tolerance * limits))
