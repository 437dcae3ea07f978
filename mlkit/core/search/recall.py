"""Tuning for --recall: the cheapest inverted-file plan that meets the target on a sample and beats exact search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, is_above, subsample_evenly
from mlkit.core.sampling import sample_indices
from mlkit.core.search import costs
from mlkit.core.search.candidates.inverted_file import InvertedFileFilter, ProbeParams
from mlkit.core.search.plans import FilterProvider, SearchPlan
from mlkit.core.search.recall_target import get_recall_target
from mlkit.core.search.trials import TRIAL_QUERIES, run_trial

EXPECTED_SAMPLE_MISSES = 80
"""The sample is sized so that the recall target allows this number of missed neighbours. Set by hand."""
MIN_SAMPLE_QUERIES = 300
"""With a smaller sample, the recall estimate is unreliable and the search stays exact. Set by hand."""
MAX_SAMPLE_FRACTION = 0.1
"""Maximum fraction of the queries that is searched exactly as the sample. Set by hand."""
MISS_OVERDISPERSION = 1.5
"""Variance inflation factor, since the misses of one query are correlated. Set by hand."""
MIN_SPEEDUP = 1.3
"""Minimum estimated speedup over exact search that justifies missed neighbours. Set by hand."""
CELL_COUNT_FACTOR = 2
"""The cell count is about this factor times sqrt(min(rows, queries)). Set by timing."""
MAX_OVERSAMPLING = 256
"""Maximum number of candidates per neighbour to try before falling back to exact search. Set by hand."""


class SampleNeighbors(NamedTuple):
    """The neighbours of sampled queries, as (pairs,) arrays."""

    query: Ints
    row: Ints
    distance: Floats
    weight: Floats


def _compute_recall(actual: SampleNeighbors, expected: SampleNeighbors, query_count: int) -> float:
    """Return the recall of `actual`. Any row no farther than the last `expected` neighbour counts, so ties do too."""
    cutoff = np.zeros(query_count)
    np.maximum.at(cutoff, expected.query, expected.distance)
    return float(actual.weight[~is_above(actual.distance, cutoff[actual.query])].sum() / expected.weight.sum())


def _compute_max_miss_rate(recall: float, pair_count: float) -> float:
    """Return the highest miss rate on `pair_count` sampled pairs that meets `recall` by two standard errors."""
    margin = MISS_OVERDISPERSION / pair_count
    return float((np.sqrt(margin + 1 - recall) - np.sqrt(margin)) ** 2)


def choose_approximate_plan(
    searcher: FilterProvider,
    exact_plan: SearchPlan,
    queries: Floats,
    selected: Ints,
    radius: float | None,
    search_sample: Callable[[SearchPlan, Ints], SampleNeighbors],
) -> SearchPlan:
    """Return an inverted-file plan that meets the current recall target, or else `exact_plan`."""
    target = get_recall_target()
    row_count, width = searcher.points.shape
    if target is None or exact_plan.filter_type == "overlap" or not exact_plan.columns:
        return exact_plan
    sample_size = max(MIN_SAMPLE_QUERIES, int(EXPECTED_SAMPLE_MISSES / (1 - target.recall) / max(exact_plan.k - 1, 1)))
    sample_size = min(sample_size, int(MAX_SAMPLE_FRACTION * len(selected)))
    if sample_size < MIN_SAMPLE_QUERIES:
        return exact_plan
    trial_queries = queries[subsample_evenly(selected, TRIAL_QUERIES)]
    time_budget = run_trial(searcher, exact_plan, trial_queries, radius).total_ns / MIN_SPEEDUP
    # Rounded to a power of two, so that the chunks of a long input use the same cells.
    cell_count = min(int(2 ** np.round(np.log2(CELL_COUNT_FACTOR * min(row_count, len(selected)) ** 0.5))), row_count)
    if costs.estimate_cell_build(row_count, cell_count, width) > time_budget * len(selected) / 2:
        return exact_plan
    plan = SearchPlan("cells", "float32", exact_plan.columns, (), 0, cell_count=cell_count)
    sample = selected[sample_indices(len(selected), sample_size, 0)]
    expected = search_sample(exact_plan, sample)
    max_miss_rate = _compute_max_miss_rate(target.recall, max(len(expected.row), 1))
    if max_miss_rate * len(expected.row) < 3:
        return exact_plan
    cell_filter = searcher.get_filter(plan)
    query_positions = np.searchsorted(sample, expected.query)
    assert isinstance(cell_filter, InvertedFileFilter)
    radii = cell_filter.compute_required_radii(queries[sample], query_positions, expected.row)
    oversampling = 1
    probe_miss_fraction = 0.95
    while oversampling <= MAX_OVERSAMPLING:
        probe_radius = max(
            float(
                np.quantile(
                    radii, 1 - probe_miss_fraction * max_miss_rate, weights=expected.weight, method="inverted_cdf"
                )
            ),
            0,
        )
        plan = plan._replace(k=exact_plan.k, probe_params=ProbeParams(probe_radius + 1e-3, oversampling))
        if run_trial(searcher, plan, trial_queries, radius).total_ns > time_budget:
            break
        if (recall := _compute_recall(search_sample(plan, sample), expected, len(queries))) >= 1 - max_miss_rate:
            target.measured_recalls.append(recall)
            return plan
        oversampling = 2 * oversampling
        probe_miss_fraction = 0.6  # the other allowed misses are reserved for errors in the ranking of candidates
    return exact_plan
