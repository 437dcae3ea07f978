"""The neighbour index: a filter proposes candidates, and exact distances rank them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from mlkit.core.arrays import TOLERANCE, Floats, Ints, concatenate_fields, iter_slices
from mlkit.core.distance.metrics import METRICS
from mlkit.core.distance.space import Axes, MetricSpace, make_space
from mlkit.core.distance.sparse_sets import SparseSets
from mlkit.core.lazy import lazy
from mlkit.core.parallel import get_execution_context, parallel_imap, parallel_map, track_progress
from mlkit.core.search.candidates.base import (
    PAIR_BUDGET,
    CandidateFilter,
    PairIndices,
    TooManyCandidatesError,
    check_budget,
    deduplicate_pairs,
)
from mlkit.core.search.candidates.inverted_file import InvertedFileFilter
from mlkit.core.search.groups import RowGroups, group_rows
from mlkit.core.search.neighbors import Neighborhood, NeighborPairs, Neighbors
from mlkit.core.search.planner import choose_plans
from mlkit.core.search.plans import SearchPlan, build_filter, find_tie_lists
from mlkit.core.search.pools import PooledGroups
from mlkit.core.search.recall import SampleNeighbors, choose_approximate_plan

NeighborCallback = Callable[[Neighbors], None]
BlockResult = list[tuple[Ints, NeighborPairs]]
"""The result of a block: batches of query indices, each with pairs that are complete for those queries."""

MAX_BLOCKS_PER_TASK = 8
"""Sending a remote task costs about as much as searching a block, so one task holds several. Set by hand."""
MAX_FULL_BLOCKS = 4
"""With more threads than this, blocks shrink so that total memory stays constant. Set by hand."""


class QueryBlock(NamedTuple):
    """One unit of work for a thread or a cluster worker."""

    plan: SearchPlan
    neighborhood: Neighborhood
    queries: Floats
    self_rows: Ints | None
    units: Ints | None
    """The unit of each query, whose stored rows are excluded from its neighbours; -1 excludes none."""


class BlockSearcher:
    """The distinct stored rows and their counts: all the state that a worker needs to search a block."""

    def __init__(
        self,
        space: MetricSpace,
        points: Floats,
        counts: Ints,
        units: Ints | None = None,
        pools: PooledGroups | None = None,
    ) -> None:
        self.space = space
        self.points = points
        self.counts = counts
        self.units = units
        self.pools = pools
        self._filters: dict[SearchPlan, CandidateFilter] = {}
        self._build_lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockSearcher, (self.space, self.points, self.counts, self.units, self.pools)

    @lazy
    def max_left_out(self) -> int:
        """The maximum number of distinct rows excluded for a stored row as the query, including that row."""
        return 1 if self.units is None else int(np.bincount(self.units + 1)[1:].max(initial=1))

    def get_filter(self, plan: SearchPlan) -> CandidateFilter:
        """Return the filter for `plan`, built on first use and cached until one is built on other columns."""
        key = plan._replace(k=0, probe_params=None) if plan.probe_params else plan
        with self._build_lock:
            if key not in self._filters:
                self._filters = {
                    cached_plan: cached
                    for cached_plan, cached in self._filters.items()
                    if cached_plan.columns == plan.columns
                }
                self._filters[key] = build_filter(plan, self.space, self.points)
            candidate_filter = self._filters[key]
        return (
            candidate_filter.with_probe_params(plan.probe_params)
            if plan.probe_params and isinstance(candidate_filter, InvertedFileFilter)
            else candidate_filter
        )

    def __call__(self, blocks: list[QueryBlock]) -> list[BlockResult | None]:
        """Return the result of each block, or None for a block whose candidates exceed the memory budget."""
        results: list[BlockResult | None] = []
        for block in blocks:
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    results.append(self._search_block(block))
            except TooManyCandidatesError:
                results.append(None)
        return results

    def _search_block(self, block: QueryBlock) -> BlockResult:
        candidate_filter = self.get_filter(block.plan)
        neighborhood = block.neighborhood
        search = candidate_filter.start_search(block.queries)
        all_queries = np.arange(len(block.queries))
        if neighborhood.radius is not None:
            limits = search.max_limits = search.compute_limits(
                np.full(len(all_queries), neighborhood.radius) * (1 + 2 * TOLERANCE)
            )
            if not neighborhood.k:
                return [(all_queries, self._rank(block, search.find_within(limits)).truncate(neighborhood))]
        # The initial limits may be too tight; the exact distances show which queries need a second pass.
        initial_limits, candidates = search.find_nearest(block.plan.k)
        pairs = self._rank(block, candidates)
        required_limits = search.compute_limits(pairs.compute_cutoff(neighborhood) * (1 + 2 * TOLERANCE))
        needs_retry = required_limits > initial_limits
        if not needs_retry.any():
            return [(all_queries, pairs.truncate(neighborhood))]
        retry_pairs = self._rank(block, search.find_within(np.where(needs_retry, required_limits, -np.inf)))
        return [
            (all_queries[~needs_retry], pairs.truncate(neighborhood)),
            (all_queries[needs_retry], retry_pairs.truncate(neighborhood)),
        ]

    def _rank(self, block: QueryBlock, candidates: PairIndices) -> NeighborPairs:
        query, group = self.get_filter(block.plan).add_unscored_pairs(block.queries, candidates)
        counts, points = self.counts, self.points
        if self.pools and block.plan.filter_type == "pools":
            query, group = self.pools.cover_tie_lists(*self._add_left_out(block, query, group))
            check_budget(len(query), len(block.queries))
            counts, points = self.pools.counts, self._pool_points
        count = counts[group]
        if block.self_rows is not None:
            count = count - (group == block.self_rows[query])
            if block.units is not None and self.units is not None:
                units = np.where(group < len(self.units), self.units.take(group, mode="clip"), -1)
                count[(units == block.units[query]) & (units >= 0)] = 0
            nonempty = np.flatnonzero(count)
            query, group, count = query[nonempty], group[nonempty], count[nonempty]
        distance = self.space.compute_distances(block.queries, query, points, group)
        return NeighborPairs.from_unsorted(len(block.queries), query, group, distance, count)

    @lazy
    def _pool_points(self) -> Floats:
        assert self.pools
        return self.points.take(self.pools.group_ids[self.pools.first_rows], axis=0)

    @lazy
    def _unit_members(self) -> SparseSets:
        """The rows of each unit. Set 0 is empty and corresponds to unit -1."""
        assert self.units is not None
        rows = np.flatnonzero(self.units >= 0)
        return SparseSets.from_pairs(self.units[rows] + 1, rows, self.units.max() + 2)

    def _add_left_out(self, block: QueryBlock, query: Ints, group: Ints) -> PairIndices:
        """Add the rows excluded for each query to the candidates, so that no pool includes them."""
        if block.self_rows is None:
            return query, group
        parts = [(query, group), (np.arange(len(block.self_rows)), block.self_rows)]
        if block.units is not None:
            parts.append(self._unit_members.gather_members(block.units + 1))
        return deduplicate_pairs(*concatenate_fields(parts))


class NeighborIndex:
    """A search index over the rows of `space`, or over those in `subset`.

    When the stored rows are the queries, rows with equal values in the (rows,) `units` are left out together.
    """

    def __init__(self, space: MetricSpace, subset: Ints | None = None, units: Ints | None = None) -> None:
        self.space = space
        self.points = space.points if subset is None else space.points.take(subset, axis=0)
        self.groups = group_rows(self.points)
        self.units = None
        """The unit of each row, or -1 for a row that is left out alone."""
        if units is not None:
            _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
            self.units = np.where(sizes[unit] > 1, unit, -1)
            self.groups = group_rows(np.column_stack([self.groups.group_ids, self.units]).astype(float))
        distinct_points = self.groups.take_distinct(self.points)
        tie_lists = find_tie_lists(space, distinct_points) if len(distinct_points) else None
        pools = None if tie_lists is None else PooledGroups(self.groups, tie_lists)
        self.searcher = BlockSearcher(
            space, distinct_points, self.groups.counts, self.get_units(self.groups.first_rows), pools
        )
        self._first_rows_searchers: dict[int, tuple[Ints, BlockSearcher]] = {}

    def get_units(self, rows: Ints) -> Ints | None:
        """Return the units of `rows`, or None if every row is left out alone."""
        return None if self.units is None else self.units[rows]

    def get_first_rows_searcher(self, k: int) -> tuple[Ints, BlockSearcher]:
        """Return the rows that can be among the `k` nearest when ties go by row order, and a searcher over them.

        Only the first `k + 1` duplicates of a row qualify, since one may be left out.
        """
        if k not in self._first_rows_searchers:
            kept_rows = self.groups.select_first_rows(k + 1)
            points = self.points.take(kept_rows, axis=0)
            self._first_rows_searchers[k] = (
                kept_rows,
                BlockSearcher(self.space, points, np.ones_like(kept_rows), self.get_units(kept_rows)),
            )
        return self._first_rows_searchers[k]

    def get_groups(self, neighborhood: Neighborhood) -> RowGroups:
        """Return the groups that the pairs of a search with `neighborhood` refer to."""
        if neighborhood.breaks_ties_by_order:
            return RowGroups.from_singletons(len(self.points))
        return self.searcher.pools or self.groups

    def search(
        self, queries: Floats | None, neighborhood: Neighborhood, callback: NeighborCallback, only: Ints | None = None
    ) -> None:
        """Pass the neighbours of each query row to `callback` exactly once, from any thread.

        `queries` must be transformed by the space; None runs a leave-one-out search over the stored rows. `only`
        restricts the search to those query rows and their duplicates. Rows whose values are all missing are skipped.
        """
        if len(self.points) and (queries is None or len(queries)):
            _SearchRun(self, queries, neighborhood, callback, queries is None).run(only)

    def search_perturbed(
        self, queries: Floats, neighborhood: Neighborhood, callback: NeighborCallback, only: Ints | None
    ) -> None:
        """Run `search` where query i is a perturbed copy of stored row i, which is excluded from its neighbours."""
        _SearchRun(self, queries, neighborhood, callback, excludes_self=True).run(only)


class _SearchRun:
    def __init__(
        self,
        index: NeighborIndex,
        queries: Floats | None,
        neighborhood: Neighborhood,
        callback: NeighborCallback,
        excludes_self: bool,
    ) -> None:
        self.neighborhood = neighborhood
        self.callback = callback
        self.stored_groups = index.get_groups(neighborhood)
        self.searcher = index.searcher
        self.kept_rows = None
        if neighborhood.breaks_ties_by_order and not index.groups.has_only_singletons:
            self.kept_rows, self.searcher = index.get_first_rows_searcher(neighborhood.k)
        rows = index.points if queries is None else queries
        self.has_many_ties = neighborhood.k > 0 and index.searcher.pools is not None
        self.query_groups = self.stored_groups if neighborhood.breaks_ties_by_order else index.groups
        if queries is not None:
            self.query_groups = RowGroups.from_singletons(len(rows)) if excludes_self else group_rows(rows)
        self.queries = (
            index.searcher.points if self.query_groups is index.groups else self.query_groups.take_distinct(rows)
        )
        self.self_rows: Ints | None = None
        """The index of each query among the searcher's rows, or -1."""
        self.units = index.get_units(self.query_groups.first_rows) if excludes_self else None
        if excludes_self:
            self.self_groups = self.stored_groups.group_ids[self.query_groups.first_rows]
            self.self_rows = self.self_groups
            if self.kept_rows is not None:
                positions = np.full(len(self.stored_groups), -1)
                positions[self.kept_rows] = np.arange(len(self.kept_rows))
                self.self_rows = positions[self.self_groups]
        self.cluster = get_execution_context().cluster
        self.search_blocks = partial(self.cluster.run, self.searcher) if self.cluster else self.searcher

    def run(self, only: Ints | None) -> None:
        is_requested = self.searcher.space.count_present_columns(self.queries) > 0
        if only is not None:
            is_requested &= np.bincount(self.query_groups.group_ids[only], minlength=len(is_requested)) > 0
        requested = np.flatnonzero(is_requested)
        cluster = self.cluster
        with track_progress(len(requested)) as advance, np.errstate(over="ignore", invalid="ignore"):
            for plan, selected in self._iter_plans(requested):
                blocks = self._split_into_blocks(
                    plan, self.searcher.get_filter(plan).order_queries(self.queries, selected)
                )
                blocks_per_task = min(MAX_BLOCKS_PER_TASK, len(blocks) // cluster.slot_count) if cluster else 1
                tasks = [blocks[span] for span in iter_slices(len(blocks), blocks_per_task)]
                for query_count in parallel_imap(
                    partial(self._run_task, plan), tasks, cluster.max_slot_count if cluster else None
                ):
                    advance(query_count)

    def _iter_plans(self, requested: Ints) -> Iterator[tuple[SearchPlan, Ints]]:
        radius = None if self.neighborhood.k else self.neighborhood.radius
        left_out_count = 0 if self.self_rows is None else self.searcher.max_left_out
        k = 0 if radius is not None else self.neighborhood.k + left_out_count
        if self.has_many_ties:
            yield (
                SearchPlan("earliest" if self.neighborhood.breaks_ties_by_order else "pools", "", (0,), (), k),
                requested,
            )
            return
        for plan, selected in choose_plans(self.searcher, self.queries, requested, k, radius):
            yield (
                choose_approximate_plan(self.searcher, plan, self.queries, selected, radius, self._search_sample),
                selected,
            )

    def _split_into_blocks(self, plan: SearchPlan, selected: Ints) -> list[Ints]:
        block_size = min(self.searcher.get_filter(plan).block_size, PAIR_BUDGET // (4 * max(plan.k, 1)))
        # Approximate results can depend on rounding, hence on the block size, so it must not vary with threads.
        if plan.filter_type != "cells":
            block_size //= -(-get_execution_context().threads // MAX_FULL_BLOCKS)
        return [selected[span] for span in iter_slices(len(selected), block_size)]

    def _iter_results(
        self, search_blocks: Callable[[list[QueryBlock]], list[BlockResult | None]], plan: SearchPlan, task: list[Ints]
    ) -> Iterator[tuple[Ints, Ints, NeighborPairs]]:
        """Yield the query indices of a block, the positions of the completed ones among them, and their pairs."""
        blocks = [
            QueryBlock(
                plan,
                self.neighborhood,
                self.queries.take(selected, axis=0),
                None if self.self_rows is None else self.self_rows[selected],
                None if self.units is None else self.units[selected],
            )
            for selected in task
        ]
        for selected, result in zip(task, search_blocks(blocks), strict=True):
            if result is None:
                for part in np.array_split(selected, min(4, len(selected))):
                    yield from self._iter_results(search_blocks, plan, [part])
            else:
                yield from ((selected, completed, pairs) for completed, pairs in result if len(completed))

    def _search_sample(self, plan: SearchPlan, selected: Ints) -> SampleNeighbors:
        def search_block(block: Ints) -> list[SampleNeighbors]:
            parts = []
            for query_indices, completed, pairs in self._iter_results(self.searcher, plan, [block]):
                pairs = pairs.select(np.isin(pairs.query, completed))
                parts.append(
                    SampleNeighbors(
                        query_indices[pairs.query], pairs.group, pairs.distance, pairs.tie_weight * pairs.count
                    )
                )
            return parts

        parts_by_block = parallel_map(search_block, self._split_into_blocks(plan, selected))
        return SampleNeighbors(*concatenate_fields(chain(*parts_by_block)))

    def _run_task(self, plan: SearchPlan, task: list[Ints]) -> int:
        for selected, completed, pairs in self._iter_results(self.search_blocks, plan, task):
            position, rows = self.query_groups.list_members(selected[completed])
            pairs = pairs if self.kept_rows is None else pairs.remap_groups(self.kept_rows)
            self_groups = None if self.self_rows is None else self.self_groups[selected]
            self.callback(Neighbors(pairs, self.stored_groups, rows, completed[position], self_groups))
        return sum(map(len, task))


def build_euclidean_index(points: Floats) -> NeighborIndex:
    """Build an unweighted Euclidean index over the (rows, columns) `points`."""
    return NeighborIndex(make_space(np.asarray(points, float), Axes.from_width(points.shape[1]), METRICS["euclidean"]))
