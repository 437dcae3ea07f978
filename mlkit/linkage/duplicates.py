"""Duplicate detection within one table, by average-linkage clustering of the likely pairs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, compute_offsets, expand_ranges, pack_pairs, pack_unordered_pairs
from mlkit.core.search.candidates.base import deduplicate_pairs
from mlkit.linkage.agreement import Comparer
from mlkit.linkage.candidates import FEWEST_CANDIDATES, CandidateFinder, budget_for
from mlkit.linkage.pairs import Choices, greedy_matching, spaced_pairs
from mlkit.linkage.records import Records
from mlkit.linkage.weights import Agreement, MatchWeights, probability_of

# Tuned on the development sets of benchmarks/matches.py.
MAX_SAMPLED_MEMBERS = 4
"""Maximum number of members sampled from each group when two groups are compared."""
LOG_ODDS_RANGE = (-7.0, 5.0)
"""Clipping range of a pair's log odds; asymmetric, so that a certain non-match outweighs a certain match."""
MIN_MULTI_MERGE_SIZE = 4
"""Minimum size at which a group may absorb several smaller groups in one round."""

MAX_SEARCHES = 3
"""Search rounds. A large group can fill its rows' candidate lists, so representatives are searched again. Heuristic."""


def _compute_mean_log_odds(
    groups: Ints, first: Ints, second: Ints, score_pairs: Callable[[Ints, Ints], Floats]
) -> Floats:
    """Return the mean log odds between evenly spaced members of each pair of groups."""
    members = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    starts = compute_offsets(sizes)
    counts = [np.minimum(sizes[side], MAX_SAMPLED_MEMBERS) for side in (first, second)]
    pair_index, offset = expand_ranges(np.zeros(len(first), np.intp), counts[0] * counts[1])
    left, right = (
        members[starts[side[pair_index]] + position * sizes[side[pair_index]] // count[pair_index]]
        for side, count, position in zip((first, second), counts, np.divmod(offset, counts[1][pair_index]), strict=True)
    )
    return np.asarray(np.bincount(pair_index, score_pairs(left, right).clip(*LOG_ODDS_RANGE)) / (counts[0] * counts[1]))


def _select_merges(first: Ints, second: Ints, sizes: Ints) -> Ints:
    """Return the links to try in one round. Links must be sorted strongest first, with the larger group in `first`."""
    selected = greedy_matching(first, second, -np.arange(len(first)))
    is_absorbed = np.zeros(len(sizes), bool)
    is_absorbed[second[selected]] = True
    is_involved = is_absorbed.copy()
    is_involved[first] = True
    is_extra = (
        (sizes[first] >= MIN_MULTI_MERGE_SIZE)
        & (sizes[second] < MIN_MULTI_MERGE_SIZE)
        & ~is_absorbed[first]
        & ~is_involved[second]
    )
    extra = np.flatnonzero(is_extra)
    return np.append(selected, extra[np.unique(second[extra], return_index=True)[1]])


def merge_groups(
    groups: Ints,
    left: Ints,
    right: Ints,
    log_odds: Floats,
    min_log_odds: float,
    score_pairs: Callable[[Ints, Ints], Floats],
) -> Ints:
    """Merge linked `groups` whose mean pairwise log odds reach `min_log_odds`, and return the (rows,) group labels.

    A group's label is the index of one of its rows. `score_pairs` returns the log odds of arbitrary row pairs.
    """
    order = np.argsort(-log_odds, kind="stable")[: np.count_nonzero(log_odds >= min_log_odds)]
    left, right = left[order], right[order]
    min_log_odds = float(np.clip(min_log_odds, *LOG_ODDS_RANGE))
    while True:
        sizes = np.bincount(groups, minlength=len(groups))
        left_group, right_group = groups[left], groups[right]
        is_larger = (sizes[left_group] > sizes[right_group]) | (
            (sizes[left_group] == sizes[right_group]) & (left_group < right_group)
        )
        first, second = np.where(is_larger, left_group, right_group), np.where(is_larger, right_group, left_group)
        links = np.sort(np.unique(pack_pairs(first, second), return_index=True)[1])
        links = links[first[links] != second[links]]
        if not len(links):
            return groups
        left, right, first, second = left[links], right[links], first[links], second[links]
        attempted = _select_merges(first, second, sizes)
        is_merged = sizes[first[attempted]] == 1
        checked = attempted[~is_merged]
        is_merged[~is_merged] = (
            _compute_mean_log_odds(groups, first[checked], second[checked], score_pairs) >= min_log_odds
        )
        targets = np.arange(len(groups))
        targets[second[attempted[is_merged]]] = first[attempted[is_merged]]
        groups = targets[groups]
        left, right = np.delete(left, attempted), np.delete(right, attempted)


class DuplicateGroups(NamedTuple):
    """Duplicate group of each row, and its most probable duplicate."""

    groups: Ints
    """Group labels from 0, in order of first occurrence."""
    weights: MatchWeights
    choices: Choices
    agreement: Agreement
    """Agreement of the pairs that `choices.pair` indexes."""


def _find_candidates(records: Records, rows: Ints) -> tuple[Ints, Ints]:
    return CandidateFinder(records, rows, budget_for(records.count)).find(rows, are_stored=True)


def _deduplicate_pairs(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    return deduplicate_pairs(np.minimum(left, right), np.maximum(left, right))


def find_duplicates(records: Records, threshold: float) -> DuplicateGroups:
    """Group the rows of `records` whose average match probability, in log odds, reaches `threshold`."""
    comparer = Comparer(records)
    distinct_count = len(records.distinct)
    queries, candidates = _find_candidates(records, records.distinct)
    left, right = _deduplicate_pairs(queries, candidates)
    pair_indices = np.searchsorted(pack_pairs(left, right), pack_unordered_pairs(queries, candidates))
    query_indices = np.searchsorted(records.distinct, queries)
    sampled, row_count = spaced_pairs(query_indices, distinct_count)
    fit = partial(MatchWeights.fit, left=query_indices[sampled], rows=row_count, stored=distinct_count, posterior=None)
    agreement, weights = comparer.learn(left, right, pair_indices[sampled], fit)

    def score_pairs(first: Ints, second: Ints) -> Floats:
        return weights.log_odds(comparer.compare(first, second, weights), distinct_count)

    with np.errstate(divide="ignore"):
        min_log_odds = float(np.log(threshold) - np.log(1 - threshold))
    log_odds = weights.log_odds(agreement, distinct_count)
    groups = merge_groups(np.arange(records.count), left, right, log_odds, min_log_odds, score_pairs)
    for _ in range(MAX_SEARCHES - 1):
        large_groups = np.flatnonzero(np.bincount(groups) > FEWEST_CANDIDATES)
        if len(large_groups) < 2:
            break
        first, second = _deduplicate_pairs(*_find_candidates(records, large_groups))
        previous = groups
        groups = merge_groups(previous, first, second, score_pairs(first, second), min_log_odds, score_pairs)
        if np.array_equal(groups, previous):
            break
    groups = groups[records.originals]

    # Pair each exact duplicate with its first occurrence, in both directions like every other pair.
    exact_duplicates = np.flatnonzero(records.originals != np.arange(records.count))
    left, right = np.append(left, records.originals[exact_duplicates]), np.append(right, exact_duplicates)
    agreement = agreement.followed_by(comparer.compare(records.originals[exact_duplicates], exact_duplicates, weights))
    probabilities = np.append(probability_of(log_odds), np.ones(len(exact_duplicates)))
    is_match = np.tile(groups[left] == groups[right], 2)
    choices = Choices.of(
        records.count, np.append(left, right), np.append(right, left), np.tile(probabilities, 2), is_match
    )
    choices = choices._replace(pair=np.where(choices.pair < 0, -1, choices.pair % max(len(left), 1)))
    _, first_rows, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return DuplicateGroups(np.argsort(np.argsort(first_rows))[inverse], weights, choices, agreement)
