"""Detection of rows that must be held out together: duplicates, and rows that share an identifier."""

from collections.abc import Sequence

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, count_codes, divide
from mlkit.core.folds import MIN_GROUPS
from mlkit.core.learn.target_encoding import encode_label_vectors
from mlkit.core.sampling import sample_indices
from mlkit.core.search.groups import RowGroups, compute_row_hashes, find_connected_components, group_rows

MAX_EXPECTED_COUNT = 0.5
"""A repeated row is coincidental if independent columns would produce it this often per table. Heuristic."""
MIN_EXCESS_RATIO = 2
"""Ratio of observed to chance repeats above which duplication is the likelier cause."""
SAMPLE_ROWS = 5000
"""Sample size for estimating the rate of chance repeats. Heuristic, to bound the run time."""
NEAR_MISS_COLUMNS = 12
"""Number of columns (the label and the most uniform) used to count near misses. Heuristic: each costs a sort."""


def _count_occurrences(values: Ints, rows: Ints) -> Ints:
    """Return how often each of `values[rows]` occurs in `values`."""
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values[rows], "right") - ordered.searchsorted(values[rows]))


def _estimate_chance_repeats(table: Floats, row_groups: RowGroups, rows: Ints, frequencies: Floats) -> Floats:
    """Return (selected columns, rows) expected counts of equal rows, given (columns, rows) value `frequencies`.

    Where rows repeat by chance, other rows differ from them in exactly one cell. Unlike the product of the frequencies,
    the count of these near misses is valid for dependent columns.
    """
    hashes = compute_row_hashes(table)
    equal_counts = row_groups.counts[row_groups.group_ids[rows]]
    uniformity = (frequencies * (1 - frequencies)).sum(axis=1)
    uniformity[-1] = np.inf  # the label
    columns = np.argsort(-uniformity, kind="stable")[:NEAR_MISS_COLUMNS].tolist()
    misses = [
        _count_occurrences(hashes - compute_row_hashes(table[:, column_index : column_index + 1], column_index), rows)
        - equal_counts
        for column_index in columns
    ]
    return divide(np.array(misses) * frequencies[columns], 1 - frequencies[columns], 0)


def _is_duplicated(table: Floats, row_groups: RowGroups, repeated: Ints) -> Mask:
    """Return which `repeated` groups are true duplicates: the least likely ones, while they exceed the chance count."""
    sample = sample_indices(len(table), SAMPLE_ROWS, 0)
    log_expected = np.full(len(repeated) + len(sample), np.log(len(table)))
    scored_rows = np.append(row_groups.first_rows[repeated], sample)
    sample_frequencies = np.empty((table.shape[1], len(sample)))
    for column_index, column in enumerate(table.T):
        frequencies = _count_occurrences(column, scored_rows) / len(table)
        log_expected += np.log(frequencies)
        sample_frequencies[column_index] = frequencies[len(repeated) :]
    is_unlikely = log_expected < np.log(MAX_EXPECTED_COUNT)
    if not is_unlikely[: len(repeated)].any():
        return np.zeros(len(repeated), bool)
    near_misses = _estimate_chance_repeats(table, row_groups, sample, sample_frequencies)
    probabilities = -np.expm1(-np.vstack([np.exp(log_expected[len(repeated) :]), near_misses]))  # Poisson: at least one
    probability = probabilities[(probabilities @ is_unlikely[len(repeated) :]).argmax()]
    excess = np.append(row_groups.counts[repeated], -MIN_EXCESS_RATIO * probability * len(table) / len(sample))
    # Rounding keeps rows of equal likelihood together, whatever the summation order.
    _, level = np.unique(log_expected.round(9), return_inverse=True)
    level_count = np.append(0, np.cumsum(np.bincount(level, excess * is_unlikely))).argmax()
    return np.asarray(level[: len(repeated)] < level_count)


def find_duplicate_groups(points: Floats, labels: Floats, is_original: Mask | None = None) -> Ints | None:
    """Return the (rows,) index of the first row that each row duplicates, or None if there are no duplicates.

    Rows that would repeat by chance, such as equal answers to two yes/no questions, do not count: new rows will have
    such exact matches too. The (rows,) mask `is_original` marks rows that are known not to repeat by chance.
    """
    if not points.size or group_rows(points).has_only_singletons:
        return None
    table = np.column_stack([points, labels])
    row_groups = group_rows(table)
    if row_groups.has_only_singletons:
        return None
    repeated = np.flatnonzero(row_groups.counts > 1)
    is_duplicate = np.isin(row_groups.group_ids, repeated[_is_duplicated(table, row_groups, repeated)])
    if is_original is not None:
        is_duplicate |= is_original & (row_groups.counts[row_groups.group_ids] > 1)
    return (
        np.where(is_duplicate, row_groups.first_rows[row_groups.group_ids], np.arange(len(table)))
        if is_duplicate.any()
        else None
    )


def merge_groups(groups: Ints, originals: Ints) -> Ints:
    """Return the (rows,) `groups`, merged so that row i shares a group with row `originals[i]`."""
    _, groups = np.unique(groups, return_inverse=True)
    return find_connected_components(groups.max() + 1, groups, groups[originals])[groups]


def mask_placeholder(codes: Floats) -> Floats:
    """Return the (rows,) `codes` with NaN for a majority value, such as the customer ID 0 of every guest."""
    counts = count_codes(codes, 1)
    return np.where(codes == counts.argmax(), np.nan, codes) if counts.max() > len(codes) / 2 else codes


def _is_class_proxy(codes: Ints, classes: Ints) -> bool:
    """Return whether most rows' class occurs in only one group, so that holding it out would remove the class."""
    pairs = group_rows(np.column_stack([codes, classes]).astype(float))
    return bool((np.bincount(classes[pairs.first_rows])[classes] == 1).mean() > 0.5)


def compute_intraclass_correlation(codes: Ints, targets: Floats) -> float:
    """Return the fraction of the centred `targets`' variance that is shared within groups, less two standard errors.

    Singleton groups contribute nothing.
    """
    peer_counts = np.bincount(codes)[codes] - 1
    weights = (peer_counts > 0) / np.maximum(peer_counts, 1)
    peer_sums = np.column_stack([np.bincount(codes, column)[codes] - column for column in targets.T])
    correlation = weights @ (peer_sums * targets).sum(axis=1) / ((targets**2).sum() or 1)
    return float(correlation - 2 * np.sqrt(2 * weights.sum()) / len(codes))


def select_grouping(candidates: Sequence[Floats], labels: Floats | None, are_classes: bool) -> int | None:
    """Return the index of the candidate (rows,) codes most associated with `labels`, or None if none is usable.

    Without `labels`, select the candidate with the most repeated values.
    """
    scores = {}
    for index, values in enumerate(candidates):
        is_labelled = np.ones(len(values), bool) if labels is None else ~np.isnan(labels)
        labelled_values = values[is_labelled]
        _, codes, sizes = np.unique(labelled_values, return_inverse=True, return_counts=True, equal_nan=False)
        if len(np.unique(labelled_values[~np.isnan(labelled_values)])) < MIN_GROUPS or sizes.max() < 2:
            continue
        if labels is None:
            scores[index] = float(np.count_nonzero(sizes > 1))
            continue
        valid_labels = labels[is_labelled]
        if not are_classes:
            scores[index] = compute_intraclass_correlation(
                codes, encode_label_vectors(valid_labels[:, None] / (np.abs(valid_labels).max() or 1), 0)
            )
        elif not _is_class_proxy(codes, valid_labels.astype(np.intp)):
            scores[index] = compute_intraclass_correlation(codes, encode_label_vectors(valid_labels.astype(np.intp), 0))
    return max(scores, key=scores.__getitem__, default=None)
