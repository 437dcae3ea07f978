"""Selection of the fastest scan or tree, by estimated cost on a few trial queries."""

from functools import cache
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, is_above
from mlkit.core.search import costs
from mlkit.core.search.candidates.base import PAIR_BUDGET, TooManyCandidatesError
from mlkit.core.search.neighbors import NeighborPairs
from mlkit.core.search.plans import FilterProvider, SearchPlan

MAX_BRUTE_FORCE_DIFFERENCES = 50_000
"""Up to this number of differences, brute force is faster than building any filter. Set by hand."""
MIN_PAIRS_FOR_TRIAL = 3e6
TRIAL_QUERIES = 48
MIN_QUERIES_FOR_TRIAL = 4 * TRIAL_QUERIES
"""Minimum job size, in pairs and queries, that justifies trying the filters on `TRIAL_QUERIES` queries. Set by hand."""
CONTRAST_PAIRS_PER_QUERY = 4
"""Number of random rows per trial query for estimating the typical distance. Set by hand."""
MAX_EXCESS_RANKING_NS = 200
"""Other scans are tried if ranking exceeds filtering by more than this time per neighbour. Set by hand."""
MIN_TREE_ROWS = 2000
MIN_TREE_ROWS_PER_NEIGHBOR = 16
"""Minimum number of rows for a tree, in total and per requested neighbour. Set by hand."""
MAX_TREE_FIRST_COLUMNS = 3
MAX_TREE_FIRST_NS = 0.03
"""A tree is tried first if the column count and its build time per pair are within these limits. Set by hand."""
MAX_TREE_FILTERING_NS = 0.1
"""Scans are also tried if that tree's filtering time per pair exceeds this value. Set by hand."""
MIN_BUILDS_FOR_TREE = 2
MIN_EXCESS_SCAN_NS = 2000
"""A tree is tried only if the scan costs this number of tree builds, plus this time per query. Set by hand."""
LONG_JOB_BUILDS = 50
"""If the scan costs this number of tree builds, a tree is tried regardless of the contrast. Set by hand."""
MAX_NARROW_COLUMNS = 10
"""Above this column count, `MAX_WIDE_TREE_CONTRAST` applies. Set by hand."""
MAX_TREE_CONTRAST = 0.33
MAX_WIDE_TREE_CONTRAST = 0.18
"""A tree is tried if the ratio of neighbour distance to random-row distance is below this value.

Set by hand, at the break-even point on the Gaussian and clustered benchmarks.
"""
MIN_BUILDS_FOR_CELLS = 1.5
MAX_CELLS_CONTRAST = 0.33
"""The corresponding thresholds for a scan with cells. Set on the awkward and published benchmark tables."""
SCAN_CELL_COUNT_FACTOR = 0.06
"""The cell count of such a scan is this factor times sqrt(rows). Timings are flat from 0.03 to 0.1."""
MAX_SPLIT_ALL_COLUMNS = 5
"""Up to this column count, a tree may split on a categorical column with any number of levels. Set by timing."""
MAX_ONE_HOT_LEVELS = 3
MIN_MATCHES_FOR_SPLIT = 100
"""A tree may split on a column with more levels, if a row shares its level with this number of rows. Set by hand."""
MATCHES_PER_VISIT = 15
"""Number of same-level rows that can be proposed directly in the time of one visit to another level. Set by hand."""
DEFAULT_AGREEMENT = 0.9
"""The assumed `PlanTrial.agreement` for a table so narrow that the tree is tried before any scan."""


def choose_fastest_plan(
    searcher: FilterProvider, scans: list[SearchPlan], trial_queries: Floats, query_count: int, radius: float | None
) -> SearchPlan:
    """Return the fastest of `scans`, a scan with cells and a tree, for `query_count` queries like `trial_queries`."""
    best, (row_count, width) = scans[0], searcher.points.shape
    if (
        query_count * row_count * width <= MAX_BRUTE_FORCE_DIFFERENCES
        or best.k >= row_count
        or best.filter_type == "brute force"
    ):
        return best._replace(filter_type="brute force")
    if query_count * row_count < MIN_PAIRS_FOR_TRIAL or query_count < MIN_QUERIES_FOR_TRIAL:
        return best
    tree = _make_tree_plan(searcher, best, np.full(width, DEFAULT_AGREEMENT))
    has_enough_rows = row_count >= max(MIN_TREE_ROWS, MIN_TREE_ROWS_PER_NEIGHBOR * best.k)
    can_use_tree = best.filter_type != "ranks" and not best.masked_columns and has_enough_rows
    build_ns = row_count * costs.estimate_tree_row(len(best.columns)) / query_count
    is_cheap = len(best.columns) <= MAX_TREE_FIRST_COLUMNS and build_ns < row_count * MAX_TREE_FIRST_NS
    if can_use_tree and is_cheap and searcher.space.metric.norm:
        scans = [tree, *scans]  # the tree is so likely to be fastest that no scan is built first
        best, can_use_tree = tree, False
    first_trial = run_trial(searcher, best, trial_queries, radius)
    is_ranking_slow = first_trial.ranking_ns > first_trial.filtering_ns + MAX_EXCESS_RANKING_NS * best.k
    is_tree_slow = best == tree and first_trial.filtering_ns > row_count * MAX_TREE_FILTERING_NS
    trials = {best: first_trial}
    if is_ranking_slow or is_tree_slow:
        trials |= {plan: run_trial(searcher, plan, trial_queries, radius) for plan in scans[1:]}

    get_contrast = cache(lambda: _compute_contrast(searcher, trial_queries, first_trial.radii))

    def get_best_plan() -> SearchPlan:
        return min(trials, key=lambda plan: trials[plan].total_ns)

    def should_run_trial(min_builds: float, max_contrast: float) -> bool:
        """Return whether to risk building a filter: the job is very long, or the data clustered or low-rank."""
        best_ns = trials[get_best_plan()].total_ns
        if best_ns <= min_builds * build_ns + MIN_EXCESS_SCAN_NS:
            return False
        return best_ns > LONG_JOB_BUILDS * build_ns or get_contrast() < max_contrast

    is_narrow = len(best.columns) <= MAX_NARROW_COLUMNS
    scan = get_best_plan()
    has_norm = scan.filter_type == "product" or (
        scan.filter_type == "lanes" and searcher.space.metric.norm in (1, np.inf)
    )
    # With few columns, the tree prunes as well as a product scan with cells.
    can_use_cells = (
        has_norm and not scan.masked_columns and has_enough_rows and not (is_narrow and scan.filter_type == "product")
    )
    if can_use_cells and should_run_trial(MIN_BUILDS_FOR_CELLS, MAX_CELLS_CONTRAST):
        with_cells = scan._replace(cell_count=round(SCAN_CELL_COUNT_FACTOR * row_count**0.5))
        trials[with_cells] = run_trial(searcher, with_cells, trial_queries, radius)
    if can_use_tree and should_run_trial(
        MIN_BUILDS_FOR_TREE, MAX_TREE_CONTRAST if is_narrow else MAX_WIDE_TREE_CONTRAST
    ):
        tree = _make_tree_plan(searcher, tree, first_trial.agreement)
        trials[tree] = run_trial(searcher, tree, trial_queries, radius)
    return get_best_plan()


def _make_tree_plan(searcher: FilterProvider, plan: SearchPlan, agreement: Floats) -> SearchPlan:
    """Return `plan` as a tree plan, with the categorical columns that are worth splitting on.

    A split lets a query skip the other levels, unless its neighbours are there, in which case it visits all of them.
    """
    space, coded = searcher.space, []
    if not space.is_categorical[list(plan.columns)].all():
        for column in set(plan.columns) & space.categorical_distributions.keys():
            frequencies = space.categorical_distributions[column].frequencies
            matches = len(searcher.points) * (frequencies**2).sum()
            visits = (1 - agreement[column]) * len(frequencies)
            is_eligible = len(frequencies) > MAX_ONE_HOT_LEVELS or len(plan.columns) <= MAX_SPLIT_ALL_COLUMNS
            if is_eligible and matches > max(MIN_MATCHES_FOR_SPLIT, MATCHES_PER_VISIT * visits):
                coded.append(column)
    return plan._replace(filter_type="tree", dtype="float32", coded_columns=tuple(sorted(coded)))


class PlanTrial(NamedTuple):
    """Estimated nanoseconds per query, and the search radius of each trial query."""

    filtering_ns: float
    ranking_ns: float
    radii: Floats
    agreement: Floats
    """Per column, the fraction of the queries whose neighbours all have the query's value."""

    @property
    def total_ns(self) -> float:
        return self.filtering_ns + self.ranking_ns


def run_trial(searcher: FilterProvider, plan: SearchPlan, trial_queries: Floats, radius: float | None) -> PlanTrial:
    candidate_filter, points, query_count = searcher.get_filter(plan), searcher.points, len(trial_queries)
    search, radii, agreement = (
        candidate_filter.start_search(trial_queries),
        np.full(query_count, radius or 0.0),
        np.zeros(points.shape[1]),
    )
    try:
        if radius is None:
            query, row = candidate_filter.add_unscored_pairs(trial_queries, search.find_nearest(plan.k)[1])
            distance = searcher.space.compute_distances(trial_queries, query, points, row)
            radii = NeighborPairs.from_unsorted(
                query_count, query, row, distance, np.ones_like(row)
            ).compute_kth_distance(plan.k // plan.oversampling)
            radii[np.isinf(radii)] = distance.max(initial=0)
        filtering_ns = search.nanoseconds
        if radius is not None or plan.filter_type != "cells":  # approximate search has no second pass
            query, row = candidate_filter.add_unscored_pairs(
                trial_queries, search.find_within(search.compute_limits(radii))
            )
        filtering_ns, candidate_count = max(filtering_ns, search.nanoseconds - filtering_ns), len(row)
        if searcher.space.categorical_distributions:
            near = np.flatnonzero(
                ~is_above(searcher.space.compute_distances(trial_queries, query, points, row), radii[query])
            )
            for column in searcher.space.categorical_distributions:
                differing = query[near[points[row[near], column] != trial_queries[query[near], column]]]
                agreement[column] = 1 - len(np.unique(differing)) / query_count
    except TooManyCandidatesError:
        filtering_ns, candidate_count = search.nanoseconds, 2 * PAIR_BUDGET
    return PlanTrial(
        filtering_ns / query_count,
        candidate_count * costs.estimate_exact_pair(points.shape[1]) / query_count,
        radii,
        agreement,
    )


def _compute_contrast(searcher: FilterProvider, trial_queries: Floats, radii: Floats) -> float:
    """Return the ratio of the median neighbour distance to the median distance to a random row."""
    query = np.arange(CONTRAST_PAIRS_PER_QUERY * len(trial_queries)) % len(trial_queries)
    row = np.random.default_rng(0).integers(len(searcher.points), size=len(query))
    ratio = np.median(radii) / (
        np.median(searcher.space.compute_distances(trial_queries, query, searcher.points, row)) or 1
    )
    metric = searcher.space.metric
    return float(ratio ** (0.5 if metric.is_angular or (metric.power == 2 and not metric.takes_root) else 1))
