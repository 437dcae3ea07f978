"""Random folds and splits that preserve class proportions and never split a group."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, enumerate_within_groups

# Heuristic values.
MAX_EXHAUSTIVE_GROUPS = 1000
SEARCHED_GROUPS = 50
"""Above `MAX_EXHAUSTIVE_GROUPS`, leading groups are taken greedily until this many more would reach the target."""
PARTITION_ATTEMPTS = 40
"""Number of random orders tried for three or more parts, since each part's choice constrains the next."""

MIN_GROUPS = 10
"""Minimum number of groups for automatic grouping. Heuristic: two for each of five folds."""


def _find_nearest_subset(sizes: Ints, target: float, max_sum: int) -> Ints:
    """Return the indices of the earliest `sizes` whose sum, between 1 and `max_sum`, is nearest to `target`.

    Uses dynamic programming for subset sum.
    """
    n_taken = 0
    if len(sizes) > MAX_EXHAUSTIVE_GROUPS:
        n_taken = max(0, int(np.searchsorted(np.cumsum(sizes), target)) - SEARCHED_GROUPS)
    taken_sum = int(sizes[:n_taken].sum())
    target -= taken_sum
    max_sum = min(max_sum - taken_sum, int(max(2 * target, sizes.min())))
    if max_sum < 1:
        return np.arange(n_taken)

    last_added = np.full(max_sum + 1, -1)  # for each sum, the index that first reached it
    is_possible = np.arange(max_sum + 1) == 0
    useless_sizes = set()
    for index in range(n_taken, len(sizes)):
        size = int(sizes[index])
        if size > max_sum or size in useless_sizes:
            continue
        new_sums = size + np.flatnonzero(is_possible[:-size] & ~is_possible[size:])
        is_possible[new_sums] = True
        last_added[new_sums] = index
        if not len(new_sums):
            useless_sizes.add(size)
        if last_added[min(round(target), max_sum)] >= 0:
            break

    sums = np.flatnonzero(last_added >= 0)
    total = sums[np.abs(sums - target).argmin()] if len(sums) else 0
    chosen = list(range(n_taken))
    while total:
        chosen.append(last_added[total])
        total -= sizes[chosen[-1]]
    return np.array(chosen, np.intp)


def partition_groups(sizes: Ints, targets: Floats, seed: int) -> Ints:
    """Return each group's part, of shape (groups,), so that the part sizes approximate the (parts,) `targets`."""
    rng = np.random.default_rng(seed)
    attempt_count = 1 if len(targets) == 2 or len(sizes) > MAX_EXHAUSTIVE_GROUPS else PARTITION_ATTEMPTS
    attempts = []
    for attempt in range(attempt_count):
        unassigned = rng.permutation(len(sizes)) if attempt else np.arange(len(sizes))
        part_order = rng.permutation(len(targets)) if attempt else np.argsort(targets, kind="stable")
        part = np.full(len(sizes), part_order[-1])  # the last part gets the remaining groups
        for part_index in part_order[:-1]:
            if len(unassigned):
                chosen = _find_nearest_subset(sizes[unassigned], targets[part_index], sizes[unassigned].sum() - 1)
                part[unassigned[chosen]] = part_index
                unassigned = np.delete(unassigned, chosen)
        totals = np.bincount(part, sizes, len(targets))
        has_empty_part = not totals.all()
        error = np.abs(totals - targets).max()
        attempts.append((has_empty_part, error, part))
        if not has_empty_part and error < 1:
            break
    return min(attempts, key=lambda result: result[:2])[2]


def _shuffle_units(row_count: int, strata: Ints | None, groups: Ints | None, seed: int) -> tuple[Ints, Ints, Ints]:
    """Return each row's unit (its group, or itself), the units shuffled within each stratum, and their strata."""
    rng = np.random.default_rng(seed)
    unit = np.arange(row_count) if groups is None else np.unique(groups, return_inverse=True)[1]
    stratum = np.zeros(unit.max() + 1, np.intp)
    if strata is not None:
        permutation = rng.permutation(row_count)  # a mixed group takes the class of a random member
        stratum[unit[permutation]] = strata[permutation]
    order = rng.permutation(len(stratum))
    order = order[np.argsort(stratum[order], kind="stable")]
    return unit, order, stratum[order]


def assign_folds(row_count: int, fold_count: int, strata: Ints | None, groups: Ints | None, seed: int) -> Ints:
    """Return each row's fold, of shape (rows,). No fold is empty if there are at least `fold_count` groups."""
    unit, order, _ = _shuffle_units(row_count, strata, groups, seed)
    fold = np.empty(len(order), np.intp)
    fold[order] = np.arange(len(order)) % fold_count
    return fold[unit]


def assign_parts(row_count: int, fractions: Floats, strata: Ints | None, groups: Ints | None, seed: int) -> Ints:
    """Return each row's part, of shape (rows,). Part sizes match `fractions` as closely as whole groups allow."""
    unit, order, stratum = _shuffle_units(row_count, strata, groups, seed)
    # Spacing each stratum evenly over [0, 1] gives every interval the same class proportions.
    position = (enumerate_within_groups(stratum) + 0.5) / np.bincount(stratum)[stratum]
    order = order[np.lexsort((np.random.default_rng(seed).random(len(order)), position))]
    sizes = np.bincount(unit)[order]
    part = np.empty(len(order), np.intp)
    if groups is None:
        part[order] = np.searchsorted(np.cumsum(fractions)[:-1] * row_count, np.cumsum(sizes) - sizes / 2)
    else:
        part[order] = partition_groups(sizes, fractions * row_count, seed)
    return part[unit]


def find_time_boundaries(times: Floats, fractions: Floats) -> Floats:
    """Return the first timestamp of each part after the first, matching `fractions` without splitting a timestamp.

    `times` must have at least as many distinct values as there are parts.
    """
    timestamps, counts = np.unique(times, return_counts=True)
    rows_before = np.cumsum(counts) - counts
    boundaries = [0]
    for part_index, target_rows in enumerate(np.cumsum(fractions)[:-1] * len(times), 1):
        # Every earlier and every later part must keep at least one timestamp.
        first = boundaries[-1] + 1
        stop = len(timestamps) - (len(fractions) - 1 - part_index)
        boundaries.append(first + int(np.abs(rows_before[first:stop] - target_rows).argmin()))
    return timestamps[boundaries[1:]]
