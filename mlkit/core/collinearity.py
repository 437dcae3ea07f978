"""Detection of highly correlated columns, which mask each other's importance."""

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, divide

MIN_CORRELATION = 0.9
"""Minimum absolute correlation of redundant columns: the default cutoff of caret's findCorrelation."""
MIN_ROWS = 10
"""Minimum number of rows, or pairs of rows, for a correlation to count. Heuristic."""
SAMPLE_PAIRS = 20_000
"""Number of random row pairs on which categorical columns are compared. Heuristic, to bound the run time."""


def _compute_centered_ranks(column: Floats) -> Floats:
    """Return the (rows,) mid-ranks minus their mean, with 0 for a missing value."""
    sorted_values = np.sort(column[~np.isnan(column)])
    ranks = (sorted_values.searchsorted(column) + sorted_values.searchsorted(column, "right") - len(sorted_values)) / 2
    return np.where(np.isnan(column), 0, ranks)


def _is_rank_correlated(values: Floats) -> Mask:
    """Return a (columns, columns) mask of pairs with a high Spearman correlation on pairwise complete rows."""
    ranks = np.column_stack([_compute_centered_ranks(column) for column in values.T])
    is_present = (~np.isnan(values)).astype(float)
    squares = (ranks**2).T @ is_present
    correlations = divide(ranks.T @ ranks, np.sqrt(squares * squares.T), 0)
    overlap_counts = is_present.T @ is_present
    min_overlap = np.maximum(overlap_counts.diagonal() / 2, MIN_ROWS)
    return np.asarray(
        (np.abs(correlations) >= MIN_CORRELATION) & (overlap_counts >= np.maximum.outer(min_overlap, min_overlap))
    )


def _has_similar_partition(values: Floats, is_selected: Mask, seed: int) -> Mask:
    """Return a (selected columns, columns) mask of column pairs that are equal in nearly the same pairs of rows.

    For two binary columns, the correlation over pairs is the square of that over rows.
    """
    first, second = np.random.default_rng(seed).integers(len(values), size=(2, SAMPLE_PAIRS))
    is_pair = first != second
    is_equal = np.column_stack([column[first[is_pair]] == column[second[is_pair]] for column in values.T])
    counts = is_equal.sum(axis=0)
    # Small counts are exact in float32.
    joint_counts = is_equal[:, is_selected].T.astype(np.float32) @ is_equal.astype(np.float32)
    deviations = np.sqrt(counts * (1 - counts / len(is_equal)))
    covariances = joint_counts - np.outer(counts[is_selected], counts) / len(is_equal)
    correlations = divide(covariances, np.outer(deviations[is_selected], deviations), 0)
    return np.asarray((correlations >= MIN_CORRELATION**2) & (joint_counts >= MIN_ROWS))


def group_correlated_columns(values: Floats, is_nominal: Mask, seed: int) -> list[Ints]:
    """Partition the columns of (rows, columns) `values` into groups: one column and those correlated with it.

    Groups are not closed transitively, since a chain of correlations can link unrelated columns.
    """
    is_linked = np.eye(values.shape[1], dtype=bool)
    if not is_nominal.all():
        is_linked[np.ix_(~is_nominal, ~is_nominal)] |= _is_rank_correlated(values[:, ~is_nominal])
    if is_nominal.any() and len(values) >= MIN_ROWS:
        is_linked[is_nominal] |= _has_similar_partition(values, is_nominal, seed)
    is_linked |= is_linked.T
    is_unassigned = np.ones(len(is_linked), bool)
    groups = []
    for center in np.argsort(-is_linked.sum(axis=1), kind="stable"):
        if is_unassigned[center]:
            groups.append(np.flatnonzero(is_linked[center] & is_unassigned))
            is_unassigned[groups[-1]] = False
    return sorted(groups, key=lambda columns: columns[0])
