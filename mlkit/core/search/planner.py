"""Partitioning of queries into batches that can share a filter, and the choice of a plan for each batch."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mlkit.core.arrays import Floats, Ints, subsample_evenly
from mlkit.core.distance.space import DifferenceSpace
from mlkit.core.search.groups import group_rows
from mlkit.core.search.plans import FilterProvider, SearchPlan, list_valid_scans
from mlkit.core.search.trials import TRIAL_QUERIES, choose_fastest_plan, run_trial

TEXT_TRIAL_QUERIES = 8
"""Number of queries used to choose between a text filter and the filter on the other columns. Set by hand."""
MAX_OVERSAMPLING = 50
"""Maximum factor on k in the first pass for a query with an unseen text. Set by hand."""
MIN_QUERIES_PER_PATTERN = 2000
"""Number of queries with one missingness pattern that justifies a filter on their observed columns. Set by hand."""


def choose_plans(
    searcher: FilterProvider, queries: Floats, selected: Ints, k: int, radius: float | None
) -> Iterator[tuple[SearchPlan, Ints]]:
    """Yield batches of the `selected` queries, each with the plan that is estimated to be fastest."""
    space = searcher.space
    has_other_columns = len(space.is_categorical) > 1
    set_columns = (
        list(space.categorical_sets)
        if isinstance(space, DifferenceSpace) and space.metric.norm and has_other_columns
        else []
    )
    is_unseen = np.zeros(len(selected), bool)
    for column in set_columns:
        is_unseen |= (
            space.categorical_distributions[column].get_frequencies(queries[selected, column]) == 0
        ) & ~np.isnan(queries[selected, column])
    for batch in _split_by_missing_pattern(queries, selected[~is_unseen]):
        yield _choose_batch_plan(searcher, queries, batch, k, radius, set_columns), batch
    if is_unseen.any():
        # Coordinates do not show which stored set is nearest to an unseen one, so the first pass needs rows of each.
        level_count = max(
            int(np.count_nonzero(space.categorical_distributions[column].frequencies)) for column in set_columns
        )
        for batch in _split_by_missing_pattern(queries, selected[is_unseen]):
            yield (
                _choose_batch_plan(searcher, queries, batch, k, radius, [], min(2 * level_count, MAX_OVERSAMPLING)),
                batch,
            )


def _split_by_missing_pattern(queries: Floats, selected: Ints) -> list[Ints]:
    """Split `selected` into one batch per common missingness pattern and one for the rest, omitting empty ones."""
    is_missing = np.isnan(queries)[selected]
    batches = [selected]
    if is_missing.any() and len(selected) >= MIN_QUERIES_PER_PATTERN:
        patterns = group_rows(np.packbits(is_missing, axis=1).astype(float))
        is_common = patterns.counts >= MIN_QUERIES_PER_PATTERN
        batches = [selected[patterns.group_ids == pattern] for pattern in np.flatnonzero(is_common)]
        batches.append(selected[~is_common[patterns.group_ids]])
    return [batch for batch in batches if len(batch)]


def _choose_batch_plan(
    searcher: FilterProvider,
    queries: Floats,
    batch: Ints,
    k: int,
    radius: float | None,
    as_categories: list[int],
    oversampling: int = 1,
) -> SearchPlan:
    """Return the fastest plan for `batch`. Set columns get coordinates only if they are in `as_categories`."""
    is_missing = np.isnan(queries)[batch]
    missing_counts = is_missing.sum(axis=0) if is_missing.any() else np.zeros(is_missing.shape[1])
    text_columns = [
        column
        for column in searcher.space.axes.set_distances
        if missing_counts[column] < len(batch) and column not in as_categories
    ]
    missing_counts[text_columns] = len(batch)
    columns = tuple(np.flatnonzero(missing_counts < len(batch)).tolist())
    masked = tuple(np.flatnonzero((missing_counts > 0) & (missing_counts < len(batch))).tolist())
    scans = [
        SearchPlan(*scan, columns, masked, k * oversampling, oversampling=oversampling)
        for scan in list_valid_scans(searcher.space, bool(masked))
    ]
    trial_queries = queries[subsample_evenly(batch, TRIAL_QUERIES)]
    plans = [choose_fastest_plan(searcher, scans, trial_queries, len(batch), radius)] if columns else []
    if searcher.space.metric.combine != "rank":
        plans += [SearchPlan("overlap", "", (column,), (), k) for column in text_columns]
    if len(plans) > 1:
        plans.sort(key=partial(_estimate_plan_time, searcher, trial_queries, radius))
    return plans[0] if plans else scans[0]._replace(filter_type="brute force")


def _estimate_plan_time(
    searcher: FilterProvider, trial_queries: Floats, radius: float | None, plan: SearchPlan
) -> float:
    return run_trial(searcher, plan, trial_queries[:TEXT_TRIAL_QUERIES], radius).total_ns
